package oauth

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"
	"unicode"

	"golang.org/x/oauth2"
	"golang.org/x/oauth2/clientcredentials"

	"github.com/spillway/spillway/internal/text"
)

// unknownLifetime is assumed of a token that does not say when it expires.
const unknownLifetime = time.Minute

// Style is how a request carries the client's ID and secret.
type Style int

const (
	// Basic is basic authentication with both form-encoded, as RFC 6749 has it.
	Basic Style = iota
	// BasicUnencoded has them as they are, which is what Kafka's own client sends.
	BasicUnencoded
	// InForm has them among the parameters.
	InForm
)

// errorCodes are those of RFC 6749. Nothing else of an answer is shown, since it may repeat the request.
var errorCodes = []string{"invalid_request", "invalid_client", "invalid_grant", "unauthorized_client", "unsupported_grant_type", "invalid_scope"}

// fetch asks for a token. The library's own search for a style would go on after an outage too, and report the wrong style's refusal.
func (c *Client) fetch(ctx context.Context) (string, time.Duration, error) {
	grant, err := c.config.Grant()
	if err != nil {
		return "", 0, err
	}
	ctx, cancel := context.WithTimeout(ctx, c.config.Timeout)
	defer cancel()
	var refusal error
	for n := range c.config.Styles {
		style := (c.style + n) % len(c.config.Styles)
		token, err := c.request(ctx, grant, c.config.Styles[style])
		if err == nil {
			c.style, c.granted = style, true
			return token.AccessToken, c.lifetimeOf(token), nil
		} else if !refused(err) {
			return "", 0, c.explain(err)
		} else if n == 0 {
			refusal = err
		}
	}
	return "", 0, c.explain(refusal)
}

func (c *Client) request(ctx context.Context, grant Grant, style Style) (*oauth2.Token, error) {
	config := clientcredentials.Config{
		ClientID: grant.ID, ClientSecret: grant.Secret, TokenURL: c.config.Address.String(), EndpointParams: grant.Form, AuthStyle: oauth2.AuthStyleInHeader,
	}
	if style == InForm {
		config.AuthStyle = oauth2.AuthStyleInParams
	}
	transport := &http.Transport{Proxy: http.ProxyFromEnvironment, TLSClientConfig: c.config.TLS, DisableKeepAlives: true}
	token, err := config.Token(context.WithValue(ctx, oauth2.HTTPClient, &http.Client{
		Transport: roundTripper(func(r *http.Request) (*http.Response, error) {
			r = r.Clone(ctx)
			if style == BasicUnencoded {
				r.SetBasicAuth(grant.ID, grant.Secret)
			}
			if !c.config.NoAccept {
				r.Header.Set("Accept", "application/json")
			}
			response, err := transport.RoundTrip(r)
			if err == nil && strings.HasPrefix(response.Header.Get("Content-Type"), "text/plain") {
				response.Header.Del("Content-Type") // The library would read the JSON as a form.
			}
			return response, err
		}),
		// A redirect would take the secret somewhere that the settings do not name.
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}))
	if err == nil && strings.ContainsFunc(token.AccessToken, unicode.IsControl) {
		return nil, errors.New("no header can hold the token")
	}
	return token, err
}

type roundTripper func(*http.Request) (*http.Response, error)

func (f roundTripper) RoundTrip(r *http.Request) (*http.Response, error) { return f(r) }

func refused(err error) bool {
	answer, ok := errors.AsType[*oauth2.RetrieveError](err)
	return ok && slices.Contains([]int{http.StatusBadRequest, http.StatusUnauthorized, http.StatusForbidden}, answer.Response.StatusCode)
}

func (c *Client) explain(err error) error {
	failure := func(final bool, problem, fix string) error {
		return &Error{"the token endpoint at " + text.Safe(c.config.Address.Host) + " " + problem, fix, final}
	}
	checkAddress := "Check " + c.config.AddressSetting
	if bad, ok := errors.AsType[*tls.CertificateVerificationError](err); ok {
		fix := c.config.TrustFix
		if errors.As(err, new(x509.HostnameError)) {
			fix = "Give " + c.config.AddressSetting + " a host that is among the certificate's subject alternative names, or have one issued with this host there"
		}
		return failure(true, "is not trusted ("+text.Safe(bad.Err.Error())+")", fix)
	} else if silent, ok := errors.AsType[*url.Error](err); ok { // Its own text has the whole address.
		return failure(false, "does not answer ("+text.Safe(silent.Err.Error())+")", checkAddress+", and that it can be reached from here")
	}
	// The library tells a body that broke off from one without a token only in its text.
	status, failing := "", strings.HasPrefix(err.Error(), "oauth2: cannot fetch token")
	if answer, ok := errors.AsType[*oauth2.RetrieveError](err); ok {
		code := answer.Response.StatusCode
		status, failing = fmt.Sprintf(" (HTTP %d)", code), code >= 500 || code == http.StatusRequestTimeout || code == http.StatusTooManyRequests
		if slices.Contains(errorCodes, answer.ErrorCode) {
			status = fmt.Sprintf(" (HTTP %d, %s)", code, answer.ErrorCode)
		}
	}
	switch {
	case refused(err):
		return failure(true, "refused the client"+status, "Check the client's ID, secret and scope")
	case failing, c.granted: // An address that has given tokens is right, whatever a proxy answers in the server's place.
		return failure(false, "is failing"+status, "Try again once it has recovered")
	}
	return failure(true, "gave no token"+status, checkAddress)
}

// lifetimeOf goes by the token's own expiry where that is sooner, as the server does.
func (c *Client) lifetimeOf(token *oauth2.Token) time.Duration {
	lifetimes := []time.Duration{time.Until(token.Expiry)}
	if parts := strings.Split(token.AccessToken, "."); len(parts) == 3 {
		var claims struct{ Exp float64 }
		if b, err := base64.RawURLEncoding.DecodeString(parts[1]); err == nil && json.Unmarshal(b, &claims) == nil {
			lifetimes = append(lifetimes, time.Until(time.Unix(int64(claims.Exp), 0)))
		}
	}
	// A time that has passed was not given, or shows a wrong clock. It would cost a request for each use.
	lifetimes = slices.DeleteFunc(lifetimes, func(d time.Duration) bool { return d <= 0 })
	if len(lifetimes) == 0 {
		lifetimes = append(lifetimes, unknownLifetime)
	}
	if c.config.MaxLifetime > 0 {
		lifetimes = append(lifetimes, c.config.MaxLifetime)
	}
	return slices.Min(lifetimes)
}
