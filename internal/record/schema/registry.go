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
}

func newRegistry(address, auth string) (*registry, error) {
	u, err := url.Parse(strings.TrimSpace(address))
	if err != nil || u.Scheme != "http" && u.Scheme != "https" || u.Host == "" || u.RawQuery+u.Fragment != "" || strings.Contains(u.Path, "@") || strings.Contains(u.Host, ",") {
		return nil, errors.New("give one URL, such as http://registry:8081. A password with / ? # or % in it goes in SPILLWAY_SCHEMA_REGISTRY_AUTH, as user:password")
	}
	r := &registry{user: u.User, client: &http.Client{
		Timeout:       10 * time.Second,
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}}
	if auth != "" && r.user == nil {
		user, password, ok := strings.Cut(strings.TrimRight(auth, "\r\n"), ":")
		if !ok {
			return nil, errors.New("SPILLWAY_SCHEMA_REGISTRY_AUTH must be user:password")
		}
		r.user = url.UserPassword(user, password)
	}
	u.User = nil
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
	ErrorCode int `json:"error_code"`
	status    int
}

// source is a schema's text, and the name by which others refer to it.
type source struct{ name, text string }

func (r *registry) load(ctx context.Context, id framing.ID) (format, error) {
	path := "/schemas/ids/"
	switch {
	case id.Kind == framing.GlobalID || id.Kind == framing.ContentID:
		return r.loadApicurio(ctx, id)
	case id.Kind == framing.GUID:
		path = "/schemas/guids/"
	case id.Number >= 1<<31:
		return nil, r.lacks(id)
	}
	root, err := r.get(ctx, path+id.String())
	// A registry from before GUIDs lacks their path, and one damaged value must not stop a replay there.
	if root.ErrorCode == noSuchSchema || id.Kind == framing.GUID && root.status == http.StatusNotFound {
		return nil, r.lacks(id)
	}
	if err != nil {
		return nil, err
	}
	var sources []source
	if root.Type != "JSON" {
		if err := r.addReferences(ctx, "schema "+id.String(), root, map[string]bool{}, &sources); err != nil {
			return nil, err
		}
	}
	return r.compile(ctx, id, root.Type, sources)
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
func (r *registry) addReferences(ctx context.Context, name string, e entry, seen map[string]bool, sources *[]source) error {
	for _, ref := range e.References {
		if seen[ref.Name] {
			continue
		}
		seen[ref.Name] = true
		if len(seen) > mostReferences {
			return r.fail(spillway.Misconfigured, "has a schema with more references than the limit of %d", mostReferences)
		}
		// Old records may refer to a version that has been deleted since.
		inner, err := r.get(ctx, fmt.Sprintf("/subjects/%s/versions/%d?deleted=true", url.PathEscape(ref.Subject), ref.Version))
		if err == nil {
			err = r.addReferences(ctx, ref.Name, inner, seen, sources)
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
