package security

import (
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/spillway/spillway/internal/text"
)

// supported are the keys that are acted on.
var supported = strings.Fields(`
	security.protocol
	ssl.truststore.location ssl.truststore.password ssl.truststore.type ssl.truststore.certificates ssl.ca.location ssl.ca.pem
	ssl.keystore.location ssl.keystore.password ssl.keystore.type ssl.keystore.key ssl.keystore.certificate.chain ssl.key.password
	ssl.certificate.location ssl.certificate.pem ssl.key.location ssl.key.pem
	ssl.endpoint.identification.algorithm enable.ssl.certificate.verification
	ssl.protocol ssl.enabled.protocols ssl.cipher.suites
	sasl.mechanism sasl.mechanisms sasl.jaas.config sasl.username sasl.password sasl.login.callback.handler.class sasl.client.callback.handler.class
	sasl.oauthbearer.method sasl.oauthbearer.token.endpoint.url sasl.oauthbearer.scope sasl.oauthbearer.extensions sasl.oauthbearer.header.urlencode
	sasl.oauthbearer.client.id sasl.oauthbearer.client.secret sasl.oauthbearer.client.credentials.client.id sasl.oauthbearer.client.credentials.client.secret
	sasl.oauthbearer.jwt.retriever.class sasl.oauthbearer.grant.type https.ca.location https.ca.pem`)

// harmless matches the keys that change neither whom a client trusts nor who it says it is.
// Kerberos's do nothing unless the mechanism is GSSAPI, which is refused.
var harmless = regexp.MustCompile(`^sasl\.(login\.(refresh|retry|connect|read)\.|kerberos\.|oauthbearer\.(scope|sub)\.claim\.name$)`)

// defaults are the keys that may be given only the value that they have anyway.
var defaults = map[string]string{"ssl.keymanager.algorithm": "SunX509", "ssl.trustmanager.algorithm": "PKIX"}

var (
	securityKey = regexp.MustCompile(`^((ssl|sasl|security|https|oauthbearer)[._-]|enable\.(ssl|sasl)\.)`)
	// strayOption matches what a line of sasl.jaas.config reads as when the line before lacks its backslash.
	strayOption = regexp.MustCompile(`^(username|password|clientid|clientsecret|scope|extension_.*)$`)
	plainKey    = regexp.MustCompile(`^[a-z._-]{1,80}$`)
)

// settings have keys in lower case, and values without space around them, as Kafka's client trims them.
type settings map[string]string

func newSettings(given map[string]string) (settings, error) {
	s := settings{}
	for _, key := range slices.Sorted(maps.Keys(given)) {
		s[strings.ToLower(strings.TrimSpace(key))] = strings.TrimSpace(given[key])
	}
	for _, key := range slices.Sorted(maps.Keys(s)) {
		if err := s.checkKey(key); err != nil {
			return nil, err
		}
	}
	return s, nil
}

func (s settings) checkKey(key string) error {
	value := s[key]
	switch {
	case slices.Contains(supported, key):
		if s["config.providers"] != "" && strings.Contains(value, "${") {
			return fmt.Errorf("%s refers to a config provider, which Spillway does not run: write the value itself", key)
		}
	case (strayOption.MatchString(key) || slices.Contains(strimziOptions, key)) && s["sasl.jaas.config"] != "":
		return errors.New(`an option of sasl.jaas.config stands on a line of its own: end each line before it with a \, and no space after that`)
	case harmless.MatchString(key), defaults[key] != "" && strings.EqualFold(value, defaults[key]):
	case securityKey.MatchString(key):
		// Without its = a line is all key, and may hold a secret.
		if i := slices.IndexFunc(supported, func(known string) bool { return strings.HasPrefix(key, known) }); i >= 0 {
			return fmt.Errorf("a key that begins with %s is not supported: check that line's spelling, and its =", supported[i])
		}
		if !plainKey.MatchString(key) {
			key = "a key that begins with " + securityKey.FindString(key)
		} else if near := text.Near(key, supported); len(near) > 0 {
			return fmt.Errorf("%s is not supported. Did you mean %s?", key, near[0])
		}
		return fmt.Errorf("%s is not supported, and a security setting is never ignored: remove it, if the cluster can do without", key)
	}
	return nil
}

// checkNoneUnused refuses to go on in plaintext where the settings look meant for something else.
func (s settings) checkNoneUnused() error {
	for _, key := range slices.Sorted(maps.Keys(s)) {
		switch {
		case slices.Contains(supported, key) && s[key] != "":
			return fmt.Errorf("%s is set, but security.protocol is not: set it to SSL, SASL_SSL or SASL_PLAINTEXT", key)
		case key != "security.protocol" && len(key) > 12 && strings.Contains(key, "protocol") && plainKey.MatchString(key) &&
			(strings.Contains(key, "security") || len(text.Near(key, []string{"security.protocol"})) > 0):
			return fmt.Errorf("%s is set, but security.protocol is not: write the keys as Kafka's own tools take them, with no prefix", key)
		}
	}
	return nil
}

// choice returns a key's value in lower case, which must be empty or one of the allowed.
func (s settings) choice(key string, allowed ...string) (string, error) {
	if s[key] != "" && !slices.ContainsFunc(allowed, func(a string) bool { return strings.EqualFold(a, s[key]) }) {
		return "", fmt.Errorf("%s has a value that is not supported: choose from %s", key, strings.Join(allowed, ", "))
	}
	return strings.ToLower(s[key]), nil
}

func list(value string) []string {
	return strings.FieldsFunc(value, func(r rune) bool { return r == ',' || r == ' ' })
}
