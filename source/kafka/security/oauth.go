package security

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"maps"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/spillway/spillway/internal/broker/adapter/oauth"
	"github.com/spillway/spillway/internal/broker/kafka/kafkaconn"
	"github.com/spillway/spillway/internal/text"
	"github.com/spillway/spillway/source/kafka"
)

const (
	endpointKey   = "sasl.oauthbearer.token.endpoint.url"
	urlencodeKey  = "sasl.oauthbearer.header.urlencode"
	maxTokenBytes = 1 << 20
	// tokenTimeout is shorter than the time that either client allows a whole login.
	tokenTimeout = 4 * time.Second
	// minSession is the least that a kept token has left. With less it may expire on its way to the broker.
	minSession = 3 * time.Second
)

// extension is the grammar of RFC 7628.
var extension = regexp.MustCompile(`^[A-Za-z]+=[ -~]+$`)

// tokenSource gives the token for one login. Its own errors are of type [*oauth.Error].
type tokenSource func(context.Context) (string, error)

// bearer is OAUTHBEARER.
type bearer struct {
	token tokenSource
	// extensions are name=value, each ended by a 1.
	extensions string
}

func newOAuth(s, options settings) (_ kafka.Mechanism, err error) {
	extensionPrefix, newSource := "extension_", kafkaTokens
	if isStrimzi(s, options) {
		extensionPrefix, newSource = strimziExtension, strimziTokens
	}
	var b bearer
	pairs := strings.FieldsFunc(s["sasl.oauthbearer.extensions"], func(r rune) bool { return r == ',' })
	for _, option := range slices.Sorted(maps.Keys(options)) {
		if name, ok := strings.CutPrefix(option, extensionPrefix); ok {
			pairs = append(pairs, name+"="+options[option])
			delete(options, option)
		}
	}
	for _, pair := range pairs {
		pair = strings.TrimSpace(pair)
		if !extension.MatchString(pair) || strings.HasPrefix(pair, "auth=") {
			return nil, errors.New("an OAuth extension is written name=value, with only letters in its name")
		}
		b.extensions += pair + "\x01"
	}
	_, err1 := s.choice("sasl.oauthbearer.method", "oidc")
	_, err2 := s.choice("sasl.oauthbearer.grant.type", "client_credentials")
	_, err3 := s.choice(urlencodeKey, "true", "false")
	if err := cmp.Or(err1, err2, err3); err != nil {
		return nil, err
	}
	if b.token, err = newSource(s, options); err != nil {
		return nil, err
	}
	return b, nil
}

// kafkaTokens reads the settings of Kafka's own client, and of librdkafka.
func kafkaTokens(s, options settings) (tokenSource, error) {
	if err := options.only("clientId", "clientSecret", "scope",
		"ssl.truststore.location", "ssl.truststore.password", "ssl.truststore.type", "ssl.truststore.certificates"); err != nil {
		return nil, err
	}
	if address, err := url.Parse(s[endpointKey]); err == nil && address.Scheme == "file" {
		return func(context.Context) (string, error) {
			return readToken(cmp.Or(address.Path, address.Opaque), endpointKey)
		}, nil
	}
	config, ok := endpointAt(s[endpointKey], endpointKey)
	if !ok {
		return nil, fmt.Errorf("OAUTHBEARER needs %s: an https://, http:// or file: address, with no user or password in it", endpointKey)
	}
	grant := oauth.Grant{
		ID:     cmp.Or(s["sasl.oauthbearer.client.credentials.client.id"], s["sasl.oauthbearer.client.id"], options["clientId"]),
		Secret: cmp.Or(s["sasl.oauthbearer.client.credentials.client.secret"], s["sasl.oauthbearer.client.secret"], options["clientSecret"]),
		Form:   formOf("scope", cmp.Or(s["sasl.oauthbearer.scope"], options["scope"])),
	}
	if grant.ID == "" || grant.Secret == "" {
		return nil, errors.New("OAUTHBEARER needs a client's ID and secret: give clientId and clientSecret in sasl.jaas.config, or sasl.oauthbearer.client.id and sasl.oauthbearer.client.secret")
	}
	options["ssl.ca.location"], options["ssl.ca.pem"] = s["https.ca.location"], s["https.ca.pem"]
	roots, err := options.roots()
	if err != nil {
		return nil, fmt.Errorf("the token endpoint's CA: %w", err)
	}
	config.TLS, config.TrustFix = &tls.Config{RootCAs: roots}, "Give its CA as https.ca.location, or as ssl.truststore.location inside sasl.jaas.config"
	config.Grant, config.Styles = func() (oauth.Grant, error) { return grant, nil }, []oauth.Style{oauth.BasicUnencoded}
	if strings.EqualFold(s[urlencodeKey], "true") {
		config.Styles = []oauth.Style{oauth.Basic}
	}
	return oauth.New(config).Token, nil
}

// endpointAt returns what all configurations of a token endpoint share, and whether the address can be one's.
func endpointAt(address, key string) (oauth.Config, bool) {
	u, err := url.Parse(address)
	return oauth.Config{Address: u, AddressSetting: key, Timeout: tokenTimeout, MinLeft: minSession},
		err == nil && (u.Scheme == "http" || u.Scheme == "https") && u.Host != "" && !strings.Contains(address, "@")
}

// formOf returns those pairs of a name and a value that have a value.
func formOf(pairs ...string) url.Values {
	form := url.Values{}
	for pair := range slices.Chunk(pairs, 2) {
		if pair[1] != "" {
			form.Set(pair[0], pair[1])
		}
	}
	return form
}

// readToken is called for each use, since whatever writes the file renews it. The error
// has no path, which may be the token itself.
func readToken(path, key string) (string, error) {
	token, err := text.ReadFile(path, maxTokenBytes)
	if err != nil {
		return "", &oauth.Error{Problem: fmt.Sprintf("cannot read the file in %s (%v)", key, errors.Unwrap(err)), Fix: "Check that setting", Final: true}
	}
	return strings.TrimSpace(token), nil
}

func (bearer) Name() string { return "OAUTHBEARER" }

func (b bearer) Start(ctx context.Context, _ string) ([]byte, func([]byte) ([]byte, bool, error), error) {
	token, err := b.token(ctx)
	if failure, ok := errors.AsType[*oauth.Error](err); ok {
		return nil, nil, (*kafkaconn.CredentialError)(failure)
	} else if err != nil {
		return nil, nil, err
	}
	return []byte("n,,\x01auth=Bearer " + token + "\x01" + b.extensions + "\x01"), func(challenge []byte) ([]byte, bool, error) {
		if len(challenge) > 0 { // A refusal, which the broker repeats as an error once it is acknowledged.
			return []byte{1}, false, nil
		}
		return nil, true, nil
	}, nil
}
