package httptarget

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net/netip"
	"net/url"
	"strings"
	"time"

	"github.com/spillway/spillway/internal/broker/adapter/oauth"
)

const tokenTimeout = 10 * time.Second

// OAuth gets each request's bearer token with the client credentials grant.
type OAuth struct {
	TokenURL, ClientID string
	// ClientSecret counts unless ClientSecretFile names a file, which is read again when it changes.
	ClientSecret, ClientSecretFile string
	Scopes                         []string
	// Params are more parameters of the request for a token, such as "audience=inventory".
	Params []string
}

// setOAuth has the login fetch tokens. authorities, in PEM, are trusted beside the system's,
// since a private service often takes a public issuer's tokens.
func (t *Target) setOAuth(o OAuth, authorities []byte) error {
	address, err := parseURL(o.TokenURL)
	switch {
	case strings.TrimSpace(o.TokenURL) == "" || strings.TrimSpace(o.ClientID) == "":
		return errors.New("--oauth-token-url and --oauth-client-id are both needed to get a token")
	case err != nil:
		return fmt.Errorf("--oauth-token-url %w: write it like https://login.example.com/oauth/token", err)
	case address.User != nil:
		return errors.New("--oauth-token-url has a user or a password in it: leave that out")
	}
	form, err := o.form()
	if err != nil {
		return err
	}
	secret, err := o.secret()
	if err != nil {
		return err
	}
	var trust *tls.Config
	if authorities != nil {
		roots, err := x509.SystemCertPool()
		if err != nil {
			return fmt.Errorf("--oauth-token-url: read the system's authorities: %w", err)
		}
		roots.AppendCertsFromPEM(authorities)
		trust = &tls.Config{RootCAs: roots}
	}
	if ip, _ := netip.ParseAddr(address.Hostname()); address.Scheme == "http" && !ip.IsLoopback() && address.Hostname() != "localhost" {
		t.warnings = append(t.warnings, "--oauth-token-url begins with http://, so the client's secret crosses the network unencrypted. Use https:// if the endpoint has it.")
	}
	t.login.hidden = []string{secret()}
	t.login.tokens = oauth.New(oauth.Config{
		Address: address, TLS: trust, Styles: []oauth.Style{oauth.Basic, oauth.InForm}, Timeout: tokenTimeout,
		Grant: func() (oauth.Grant, error) {
			return oauth.Grant{ID: strings.TrimSpace(o.ClientID), Secret: secret(), Form: form}, nil
		},
		AddressSetting: "--oauth-token-url", TrustFix: "Name its authority's certificate in --to-ca",
	})
	return nil
}

// form quotes no parameter in its errors, since any may be a secret.
func (o OAuth) form() (url.Values, error) {
	form := url.Values{}
	for _, param := range o.Params {
		switch name, value, found := strings.Cut(param, "="); {
		case !found || !isToken(name):
			return nil, errors.New("--oauth-param is written NAME=VALUE, such as audience=inventory")
		case name == "client_id", name == "client_secret", name == "scope", name == "grant_type":
			return nil, fmt.Errorf("--oauth-param %s: Spillway sets that from the other --oauth flags, so leave it out", name)
		default:
			form.Add(name, value)
		}
	}
	if scopes := strings.Fields(strings.Join(o.Scopes, " ")); len(scopes) > 0 {
		form.Set("scope", strings.Join(scopes, " "))
	}
	return form, nil
}

// secret returns what gives the client's latest secret.
func (o OAuth) secret() (func() string, error) {
	if o.ClientSecretFile == "" && strings.TrimSpace(o.ClientSecret) == "" {
		return nil, errors.New("--oauth-client-id needs its secret: name a file that holds it with --oauth-client-secret-file, or set SPILLWAY_OAUTH_CLIENT_SECRET")
	} else if o.ClientSecretFile == "" {
		return func() string { return strings.TrimSpace(o.ClientSecret) }, nil
	}
	f := &secretFile{path: o.ClientSecretFile}
	if _, err := f.read(true); err != nil && f.seen == nil { // What was given may be the secret itself, and is not repeated.
		return nil, errors.New("--oauth-client-secret-file names no file that can be read: give the name of a file that holds the secret")
	} else if err != nil {
		return nil, fmt.Errorf("--oauth-client-secret-file: %w", err)
	}
	return func() string {
		secret, _ := f.read(true) // While the file is being written, the last secret is the best there is.
		return secret
	}, nil
}
