package schema

import (
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/record/schema/framing"
	"github.com/spillway/spillway/internal/text"
)

const (
	mostReferences = 200
	// noSuchSchema is the registry's own code, which tells its 404 from that of a wrong URL.
	noSuchSchema = 40403
)

// registry is a server with Confluent's API, and perhaps Apicurio's.
type registry struct {
	// address holds no secret.
	address string
	user    *url.Userinfo
	client  *http.Client
	// usedID is the kind of the IDs in values, and usedIDGiven means that the URL has said so.
	usedID      framing.Kind
	usedIDGiven bool
}

func newRegistry(address, auth string) (*registry, error) {
	u, err := url.Parse(strings.TrimSpace(address))
	if err != nil || u.Scheme != "http" && u.Scheme != "https" || u.Host == "" || u.Fragment != "" || u.RawQuery != "" && !strings.HasPrefix(u.RawQuery, "use-id=") || strings.Contains(u.Path, "@") || strings.Contains(u.Host, ",") {
		return nil, errors.New("give one URL, such as http://registry:8081. A password with / ? # or % in it goes in SPILLWAY_SCHEMA_REGISTRY_AUTH, as user:password")
	}
	r := &registry{user: u.User, client: &http.Client{
		Timeout:       10 * time.Second,
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}}
	if u.RawQuery != "" {
		if r.usedID, r.usedIDGiven = usedIDs[strings.ToLower(strings.TrimPrefix(u.RawQuery, "use-id="))]; !r.usedIDGiven {
			return nil, errors.New("the URL's one option is ?use-id=, with globalId, contentId or confluent")
		}
	}
	if auth != "" && r.user == nil {
		user, password, ok := strings.Cut(strings.TrimRight(auth, "\r\n"), ":")
		if !ok {
			return nil, errors.New("SPILLWAY_SCHEMA_REGISTRY_AUTH must be user:password")
		}
		r.user = url.UserPassword(user, password)
	}
	u.User, u.RawQuery = nil, ""
	r.address = strings.TrimRight(u.String(), "/")
	return r, nil
}

// entry is a schema as the registry gives it.
type entry struct {
	Schema     string `json:"schema"`
	Type       string `json:"schemaType"`
	References []struct {
		Name    string `json:"name"`
		Subject string `json:"subject"`
		Version int    `json:"version"`
	} `json:"references"`
	Rules struct {
		Domain   []rule `json:"domainRules"`
		Encoding []rule `json:"encodingRules"`
	} `json:"ruleSet"`
	ErrorCode int `json:"error_code"`
	status    int
}

// rule is what a serializer does to each value of a schema.
type rule struct {
	Type     string `json:"type"`
	Disabled bool   `json:"disabled"`
}

func (r rule) encrypts() bool { return !r.Disabled && strings.HasPrefix(r.Type, "ENCRYPT") }

// source is a schema's text, and the name by which others refer to it.
type source struct{ name, text string }

// load returns the schema for an ID, or all those that it may stand for.
func (r *registry) load(ctx context.Context, id framing.ID) (format, error) {
	switch {
	case id.Kind == framing.LongNumber:
		return r.loadReadings(ctx, id, framing.GlobalID, framing.ContentID)
	case id.Kind == framing.Number && !r.usedIDGiven && strings.Contains(r.address, "/apis/"):
		return r.loadReadings(ctx, id, framing.Number, framing.ContentID, framing.GlobalID)
	}
	return r.loadOne(ctx, id)
}

// loadOne asks for a Protobuf schema's text first, since consumers count a value's message indexes in that. The
// registry's own parser accepts more than a compiler does, so it is asked for the descriptor where the text fails.
func (r *registry) loadOne(ctx context.Context, id framing.ID) (format, error) {
	if id.Kind.ByApicurio() {
		return r.loadApicurio(ctx, id)
	}
	root, sources, err := r.sources(ctx, id, "")
	if err != nil {
		return nil, err
	}
	f, err := r.compile(ctx, id, root.Type, sources)
	if err != nil && root.Type == "PROTOBUF" {
		_, sources, errSerialized := r.sources(ctx, id, "format=serialized")
		if errSerialized == nil {
			f, errSerialized = r.compile(ctx, id, root.Type, sources)
		}
		if errSerialized == nil || spillway.ClassOf(errSerialized) == spillway.Unavailable {
			err = errSerialized
		}
	}
	if err == nil && slices.ContainsFunc(root.Rules.Domain, rule.encrypts) {
		f = encryptedFields{f}
	}
	return f, err
}

// encryptedFields is a schema some of whose fields hold ciphertext, which is read as it is.
type encryptedFields struct{ format }

func (encryptedFields) fromJSON(framing.Frame, []byte) ([]byte, error) {
	return nil, errors.New("the schema has a rule that encrypts fields, which Spillway cannot do. Give the new bytes with --bytes-file")
}

// sources returns a schema after those that it refers to, each asked for with the query.
func (r *registry) sources(ctx context.Context, id framing.ID, query string) (root entry, sources []source, _ error) {
	path := "/schemas/ids/"
	if id.Kind == framing.GUID {
		path = "/schemas/guids/"
	} else if id.Number >= 1<<31 {
		return root, nil, r.lacks(id)
	}
	root, err := r.get(ctx, strings.TrimSuffix(path+id.String()+"?"+query, "?"))
	switch {
	// A registry from before GUIDs lacks their path, and one damaged value must not stop a replay there.
	case root.ErrorCode == noSuchSchema || id.Kind == framing.GUID && root.status == http.StatusNotFound:
		err = r.lacks(id)
	case err != nil:
	case slices.ContainsFunc(root.Rules.Encoding, rule.encrypts):
		err = r.fail(spillway.Misconfigured, "has a rule that encrypts values of schema %s, and Spillway cannot decrypt them. To send them as they are, leave out --decode and the expressions that read values", id)
	case root.Type != "JSON":
		err = r.addReferences(ctx, "schema "+id.String(), root, query, map[string]bool{}, &sources)
	}
	return root, sources, err
}

// compile takes a schema after those that it refers to.
func (r *registry) compile(ctx context.Context, id framing.ID, schemaType string, sources []source) (f format, err error) {
	switch schemaType {
	case "JSON":
		f = jsonFormat{}
	case "", "AVRO":
		f, err = compileAvro(sources)
	case "PROTOBUF":
		f, err = compileProtobuf(context.WithoutCancel(ctx), sources[len(sources)-1].name, func(name string) (string, error) {
			for _, s := range sources {
				if s.name == name {
					return s.text, nil
				}
			}
			return "", fmt.Errorf("import %s is not among its references", name)
		})
	default:
		err = fmt.Errorf("its type is %s", schemaType)
	}
	if err != nil {
		return nil, r.fail(spillway.Misconfigured, "has a schema %s that Spillway cannot read: %s. Give a copy that it can with --schema-file %[1]s=PATH", id, text.Clip(text.Safe(err.Error()), 300))
	}
	return f, nil
}

func (r *registry) lacks(id framing.ID) error {
	return r.fail(spillway.Rejected, "has no schema %s: the value is damaged, or was written with another registry", id)
}

// addReferences appends what a schema refers to, and then the schema.
func (r *registry) addReferences(ctx context.Context, name string, e entry, query string, seen map[string]bool, sources *[]source) error {
	for _, ref := range e.References {
		if seen[ref.Name] {
			continue
		}
		seen[ref.Name] = true
		if len(seen) > mostReferences {
			return r.fail(spillway.Misconfigured, "has a schema with more references than the limit of %d", mostReferences)
		}
		// Old records may refer to a version that has been deleted since.
		inner, err := r.get(ctx, strings.TrimSuffix(fmt.Sprintf("/subjects/%s/versions/%d?deleted=true&%s", url.PathEscape(ref.Subject), ref.Version, query), "&"))
		if err == nil {
			err = r.addReferences(ctx, ref.Name, inner, query, seen, sources)
		}
		if err != nil {
			return err
		}
	}
	*sources = append(*sources, source{name, e.Schema})
	return nil
}

func (r *registry) get(ctx context.Context, path string) (e entry, err error) {
	body, status, err := r.fetch(ctx, r.address, path, "application/vnd.schemaregistry.v1+json, application/json")
	if err != nil {
		return e, err
	}
	e.status = status
	if errJSON := json.Unmarshal(body, &e); status != http.StatusOK || errJSON != nil || e.Schema == "" {
		return e, r.fail(spillway.Misconfigured, "answers %s with HTTP %d and no schema of up to %s. Check --schema-registry", text.Safe(path), status, text.Bytes(largestSchema))
	}
	return e, nil
}

// fetch never quotes an answer, in which a server may repeat the credentials.
func (r *registry) fetch(ctx context.Context, base, path, accept string) (body []byte, status int, err error) {
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, base+path, nil)
	if err != nil {
		return nil, 0, r.fail(spillway.Misconfigured, "cannot be asked for %s", text.Safe(path))
	}
	req.Header.Set("Accept", accept)
	if r.user != nil {
		password, _ := r.user.Password()
		req.SetBasicAuth(r.user.Username(), password)
	}
	resp, err := r.client.Do(req)
	if err != nil {
		return nil, 0, r.unreachable(err)
	}
	defer resp.Body.Close()
	if body, err = io.ReadAll(io.LimitReader(resp.Body, 2*largestSchema)); err != nil {
		return nil, 0, r.unreachable(err)
	}
	switch status := resp.StatusCode; {
	case status == http.StatusUnauthorized || status == http.StatusForbidden:
		return nil, 0, r.fail(spillway.Misconfigured, "refuses access (HTTP %d). Give the right user:password in SPILLWAY_SCHEMA_REGISTRY_AUTH, or in the URL", status)
	case status >= 500 || status == http.StatusRequestTimeout || status == http.StatusTooManyRequests:
		return nil, 0, r.fail(spillway.Unavailable, "is unavailable (HTTP %d)", status)
	}
	return body, resp.StatusCode, nil
}

func (r *registry) unreachable(err error) error {
	if wrapped, ok := errors.AsType[*url.Error](err); ok {
		err = wrapped.Err
	}
	if _, untrusted := errors.AsType[*tls.CertificateVerificationError](err); untrusted {
		return r.fail(spillway.Misconfigured, "is not trusted: %w. Name its CA's file in SSL_CERT_FILE", err)
	}
	if errors.Is(err, http.ErrSchemeMismatch) {
		return r.fail(spillway.Misconfigured, "does not speak TLS: write http:// in --schema-registry")
	}
	return r.fail(spillway.Unavailable, "cannot be reached: %w", err)
}

func (r *registry) fail(class spillway.Class, format string, args ...any) error {
	return class.Wrap(fmt.Errorf("the schema registry at %s %w", r.address, fmt.Errorf(format, args...)))
}
