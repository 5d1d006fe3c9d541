package security

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strings"

	"github.com/spillway/spillway/internal/broker/kafka/kafkaconn"
	"github.com/spillway/spillway/internal/text"
	"github.com/spillway/spillway/source/kafka"
)

const endpointKey = "sasl.oauthbearer.token.endpoint.url"

// extension is the grammar of RFC 7628.
var extension = regexp.MustCompile(`^[A-Za-z]+=[ -~]+$`)

// oauth is OAUTHBEARER.
type oauth struct {
	token func(context.Context) (string, error)
	// extensions are name=value, each ended by a 1.
	extensions string
}

func newOAuth(s, options settings) (kafka.Mechanism, error) {
	var o oauth
	pairs := strings.FieldsFunc(s["sasl.oauthbearer.extensions"], func(r rune) bool { return r == ',' })
	for _, option := range slices.Sorted(maps.Keys(options)) {
		if name, ok := strings.CutPrefix(option, "extension_"); ok {
			pairs = append(pairs, name+"="+options[option])
			delete(options, option)
		}
	}
	for _, pair := range pairs {
		pair = strings.TrimSpace(pair)
		if !extension.MatchString(pair) || strings.HasPrefix(pair, "auth=") {
			return nil, errors.New("an OAuth extension is written name=value, with only letters in its name")
		}
		o.extensions += pair + "\x01"
	}
	_, err1 := s.choice("sasl.oauthbearer.method", "oidc")
	_, err2 := s.choice("sasl.oauthbearer.grant.type", "client_credentials")
	if err := cmp.Or(err1, err2, options.only("clientId", "clientSecret", "scope",
		"ssl.truststore.location", "ssl.truststore.password", "ssl.truststore.type", "ssl.truststore.certificates")); err != nil {
		return nil, err
	}

	address, err := url.Parse(s[endpointKey])
	switch {
	case err == nil && address.Scheme == "file":
		o.token = tokenFile(cmp.Or(address.Path, address.Opaque))
	case err == nil && (address.Scheme == "http" || address.Scheme == "https") && address.Host != "" && !strings.Contains(s[endpointKey], "@"):
		issuer, err := newIssuer(address, s, options)
		if err != nil {
			return nil, err
		}
		o.token = issuer.token
	default:
		return nil, fmt.Errorf("OAUTHBEARER needs %s: an https://, http:// or file: address, with no user or password in it", endpointKey)
	}
	return o, nil
}

func newIssuer(address *url.URL, s, options settings) (*issuer, error) {
	i := &issuer{
		address: address, lock: make(chan struct{}, 1),
		id:     cmp.Or(s["sasl.oauthbearer.client.credentials.client.id"], s["sasl.oauthbearer.client.id"], options["clientId"]),
		secret: cmp.Or(s["sasl.oauthbearer.client.credentials.client.secret"], s["sasl.oauthbearer.client.secret"], options["clientSecret"]),
		scope:  cmp.Or(s["sasl.oauthbearer.scope"], options["scope"]),
	}
	if i.id == "" || i.secret == "" {
		return nil, errors.New("OAUTHBEARER needs a client's ID and secret: give clientId and clientSecret in sasl.jaas.config, or sasl.oauthbearer.client.id and sasl.oauthbearer.client.secret")
	}
	encode, err := s.choice("sasl.oauthbearer.header.urlencode", "true", "false")
	if err != nil {
		return nil, err
	}
	if encode == "true" {
		i.id, i.secret = url.QueryEscape(i.id), url.QueryEscape(i.secret)
	}
	options["ssl.ca.location"], options["ssl.ca.pem"] = s["https.ca.location"], s["https.ca.pem"]
	roots, err := options.roots()
	if err != nil {
		return nil, fmt.Errorf("the token endpoint's CA: %w", err)
	}
	i.client = &http.Client{
		Transport: &http.Transport{Proxy: http.ProxyFromEnvironment, TLSClientConfig: &tls.Config{RootCAs: roots}, DisableKeepAlives: true},
		// A redirect would take the secret somewhere that the settings do not name.
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}
	return i, nil
}

// tokenFile reads the file at each login, since whatever writes it renews it.
func tokenFile(path string) func(context.Context) (string, error) {
	return func(context.Context) (string, error) {
		token, err := text.ReadFile(path, maxAnswer)
		if err != nil {
			return "", &kafkaconn.CredentialError{Problem: "cannot " + err.Error(), Fix: "Check " + endpointKey, Final: true}
		}
		return strings.TrimSpace(token), nil
	}
}

func (oauth) Name() string { return "OAUTHBEARER" }

func (o oauth) Start(ctx context.Context, _ string) ([]byte, func([]byte) ([]byte, bool, error), error) {
	token, err := o.token(ctx)
	if err != nil {
		return nil, nil, err
	}
	return []byte("n,,\x01auth=Bearer " + token + "\x01" + o.extensions + "\x01"), func(challenge []byte) ([]byte, bool, error) {
		if len(challenge) > 0 { // A refusal, which the broker repeats as an error once it is acknowledged.
			return []byte{1}, false, nil
		}
		return nil, true, nil
	}, nil
}
