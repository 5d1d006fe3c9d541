package security

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"net/url"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spillway/spillway/internal/broker/adapter/oauth"
	"github.com/spillway/spillway/internal/text"
)

const (
	strimziHandler   = "JaasClientOauthLoginCallbackHandler"
	strimziEndpoint  = "oauth.token.endpoint.uri"
	strimziExtension = "oauth.sasl.extension."
)

var (
	// strimziCredentials are the options of which a login needs one.
	strimziCredentials = strings.Fields(`
		oauth.access.token oauth.access.token.location oauth.refresh.token oauth.refresh.token.location
		oauth.password.grant.password oauth.client.secret oauth.client.assertion oauth.client.assertion.location`)
	// strimziTLS are the options for the token endpoint that mean what Kafka's keys do without the prefix.
	strimziTLS = strings.Fields(`
		oauth.ssl.truststore.location oauth.ssl.truststore.certificates oauth.ssl.truststore.password oauth.ssl.truststore.type
		oauth.ssl.endpoint.identification.algorithm`)
	// strimziHarmless change neither whom the client trusts nor who the broker takes it for: they
	// are its timing, its metrics, and the name that it gives itself in its own log.
	strimziHarmless = strings.Fields(`
		oauth.connect.timeout.seconds oauth.read.timeout.seconds oauth.http.retries oauth.http.retry.pause.millis
		oauth.config.id oauth.enable.metrics oauth.ssl.secure.random.implementation oauth.access.token.is.jwt oauth.tokens.not.jwt
		oauth.username.claim oauth.username.prefix oauth.fallback.username.claim oauth.fallback.username.prefix oauth.force.jsonpath.username.extraction`)
	// strimziOptions are all that Strimzi's client reads, besides the extensions.
	strimziOptions = slices.Concat(strimziCredentials, strimziTLS, strimziHarmless, strings.Fields(`
		oauth.token.endpoint.uri oauth.client.id oauth.scope oauth.audience oauth.password.grant.username
		oauth.client.assertion.type oauth.client.credentials.grant.type oauth.max.token.expiry.seconds oauth.include.accept.header`))

	// strimziName matches what is surely an option's name, and no part of a secret.
	strimziName = regexp.MustCompile(`^oauth\.[a-z.]{1,60}$`)
)

func isStrimzi(s, options settings) bool {
	return strings.HasSuffix(s["sasl.login.callback.handler.class"], strimziHandler) || slices.ContainsFunc(slices.Collect(maps.Keys(options)), strimziName.MatchString)
}

// strimziTokens reads the options of strimzi-kafka-oauth.
func strimziTokens(s, options settings) (tokenSource, error) {
	if err := options.checkStrimzi(); err != nil {
		return nil, err
	}
	options.completeFromEnvironment()
	if options.hasToken("oauth.access.token") {
		return func(context.Context) (string, error) { return options.token("oauth.access.token") }, nil
	}
	config, ok := endpointAt(options[strimziEndpoint], strimziEndpoint)
	switch {
	case !ok:
		return nil, fmt.Errorf("sasl.jaas.config needs oauth.access.token, or %s: an https:// or http:// address, with no user or password in it", strimziEndpoint)
	case options["oauth.client.id"] == "":
		return nil, errors.New("sasl.jaas.config needs oauth.client.id")
	}
	if err := options.setStrimziGrant(&config); err != nil {
		return nil, err
	}
	if seconds := options["oauth.max.token.expiry.seconds"]; seconds != "" {
		n, err := strconv.ParseInt(seconds, 10, 32)
		if err != nil {
			return nil, errors.New("oauth.max.token.expiry.seconds must be a whole number")
		}
		config.MaxLifetime = time.Duration(n) * time.Second
	}
	accept, err := options.choice("oauth.include.accept.header", "true", "yes", "y", "1", "false", "no", "n", "0")
	if err != nil {
		return nil, err
	}
	config.NoAccept = slices.Contains([]string{"false", "no", "n", "0"}, accept)

	trust := settings{"ssl.ca.location": s["https.ca.location"], "ssl.ca.pem": s["https.ca.pem"]}
	for _, name := range strimziTLS {
		if value, given := options[name]; given {
			trust[strings.TrimPrefix(name, "oauth.")] = value
		}
	}
	if config.TLS, err = trust.tls(); err != nil {
		return nil, errors.New("the token endpoint's CA: " + strings.NewReplacer("ssl.truststore.", "oauth.ssl.truststore.", "ssl.endpoint.", "oauth.ssl.endpoint.").Replace(err.Error()))
	}
	config.TrustFix = "Give its CA as oauth.ssl.truststore.location in sasl.jaas.config"
	return oauth.New(config).Token, nil
}

func (s settings) checkStrimzi() error {
	for _, name := range slices.Sorted(maps.Keys(s)) {
		switch {
		case slices.Contains(strimziOptions, name):
		case !strimziName.MatchString(name):
			return errors.New("sasl.jaas.config has an option that is not Strimzi's, whose names begin with oauth. and are in lower case: use either its options and handler, or Kafka's own")
		case len(text.Near(name, strimziOptions)) > 0:
			return fmt.Errorf("%s in sasl.jaas.config is not supported. Did you mean %s?", name, text.Near(name, strimziOptions)[0])
		default:
			return fmt.Errorf("%s in sasl.jaas.config is not supported: remove it, if it is one of the options that only a broker reads", name)
		}
	}
	return nil
}

// completeFromEnvironment reads Strimzi's variables, such as OAUTH_CLIENT_SECRET. They count only where the
// file has no credential, so that one cluster's never replace those in the file of another.
func (s settings) completeFromEnvironment() {
	if slices.ContainsFunc(strimziCredentials, func(name string) bool { return s[name] != "" }) {
		return
	}
	for _, name := range strimziOptions {
		value, set := os.LookupEnv(strings.ToUpper(strings.ReplaceAll(name, ".", "_")))
		if _, given := s[name]; set && !given {
			s[name] = strings.TrimSpace(value)
		}
	}
}

// setStrimziGrant chooses the grant in Strimzi's order.
func (s settings) setStrimziGrant(config *oauth.Config) error {
	grant := oauth.Grant{ID: s["oauth.client.id"], Secret: s["oauth.client.secret"]}
	form := []string{"scope", s["oauth.scope"], "audience", s["oauth.audience"]}
	// Strimzi encodes the ID and the secret from its release 0.18 on, and a file does not tell which it is for.
	config.Styles = []oauth.Style{oauth.Basic, oauth.BasicUnencoded}
	var tokenParameter, tokenOption string
	switch {
	case s.hasToken("oauth.refresh.token"):
		form, tokenParameter, tokenOption = append(form, "grant_type", "refresh_token", "client_id", grant.ID), "refresh_token", "oauth.refresh.token"
		if grant.Secret == "" {
			config.Styles = []oauth.Style{oauth.InForm}
		}
	case s["oauth.password.grant.username"] != "" && s["oauth.password.grant.password"] == "":
		return errors.New("oauth.password.grant.username needs oauth.password.grant.password")
	case s["oauth.password.grant.username"] != "":
		form = append(form, "grant_type", "password", "username", s["oauth.password.grant.username"], "password", s["oauth.password.grant.password"])
	case grant.Secret != "":
		form = append(form, "grant_type", s["oauth.client.credentials.grant.type"])
	case s.hasToken("oauth.client.assertion"):
		form = append(form, "grant_type", s["oauth.client.credentials.grant.type"],
			"client_assertion_type", cmp.Or(s["oauth.client.assertion.type"], "urn:ietf:params:oauth:client-assertion-type:jwt-bearer"))
		tokenParameter, tokenOption, config.Styles = "client_assertion", "oauth.client.assertion", []oauth.Style{oauth.InForm}
	default:
		return errors.New("sasl.jaas.config needs oauth.client.secret, oauth.client.assertion, oauth.refresh.token or oauth.password.grant.username; the variable OAUTH_CLIENT_SECRET will do too")
	}
	if login := grant.ID + grant.Secret; url.QueryEscape(login) == login { // Both styles would send the same.
		config.Styles = config.Styles[:1]
	}
	config.Grant = func() (oauth.Grant, error) {
		token, err := s.token(tokenOption)
		return oauth.Grant{ID: grant.ID, Secret: grant.Secret, Form: formOf(slices.Concat(form, []string{tokenParameter, token})...)}, err
	}
	return nil
}

func (s settings) hasToken(option string) bool { return s[option] != "" || s[option+".location"] != "" }

// token returns an option's value, unless its .location names a file.
func (s settings) token(option string) (string, error) {
	if path := s[option+".location"]; path != "" {
		return readToken(path, option+".location")
	}
	return s[option], nil
}
