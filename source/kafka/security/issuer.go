package security

import (
	"context"
	"crypto/tls"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/spillway/spillway/internal/broker/kafka/kafkaconn"
	"github.com/spillway/spillway/internal/text"
)

const (
	maxAnswer = 1 << 20
	// tokenTimeout is shorter than the time that either client allows a whole login.
	tokenTimeout = 4 * time.Second
	// unknownLifetime is assumed of a token that does not say when it expires.
	unknownLifetime = time.Minute
	// minSession is the least that a kept token has left. With less it may expire on its way to the broker.
	minSession = 3 * time.Second
)

// oauthErrors are the codes of RFC 6749. Nothing else of an answer is shown, since it may repeat the request.
var oauthErrors = []string{"invalid_request", "invalid_client", "invalid_grant", "unauthorized_client", "unsupported_grant_type", "invalid_scope"}

// issuer gets tokens with the client credentials grant.
type issuer struct {
	address           *url.URL
	id, secret, scope string
	client            *http.Client

	lock           chan struct{} // holds a token while the fields below are in use
	current        string
	renew, expires time.Time
}

// token renews at four fifths of a token's life, and keeps the old one for as long as it lasts if that fails.
func (i *issuer) token(ctx context.Context) (string, error) {
	select {
	case i.lock <- struct{}{}:
		defer func() { <-i.lock }()
	case <-ctx.Done():
		return "", ctx.Err()
	}
	now := time.Now()
	if now.Before(i.renew) {
		return i.current, nil
	}
	token, lifetime, err := i.fetch(ctx)
	if err == nil {
		i.current, i.renew, i.expires = token, now.Add(lifetime-max(lifetime/5, minSession)), now.Add(lifetime)
	} else if !time.Now().Before(i.expires) {
		return "", err
	}
	return i.current, nil
}

func (i *issuer) fetch(ctx context.Context) (token string, lifetime time.Duration, err error) {
	ctx, cancel := context.WithTimeout(ctx, tokenTimeout)
	defer cancel()
	form := url.Values{"grant_type": {"client_credentials"}}
	if i.scope != "" {
		form.Set("scope", i.scope)
	}
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, i.address.String(), strings.NewReader(form.Encode()))
	if err != nil {
		return "", 0, i.failure(true, "has a malformed address", "Check "+endpointKey)
	}
	req.SetBasicAuth(i.id, i.secret)
	req.Header.Set("Content-Type", "application/x-www-form-urlencoded")
	req.Header.Set("Accept", "application/json")
	resp, err := i.client.Do(req)
	if bad, ok := errors.AsType[*tls.CertificateVerificationError](err); ok {
		return "", 0, i.failure(true, "is not trusted ("+text.Safe(bad.Err.Error())+")", "Give its CA as https.ca.location, or as ssl.truststore.location inside sasl.jaas.config")
	} else if err != nil {
		return "", 0, i.failure(false, "does not answer ("+text.Safe(errors.Unwrap(err).Error())+")", "Check "+endpointKey+", and that it can be reached from here")
	}
	defer resp.Body.Close()

	var answer struct {
		Token   string      `json:"access_token"`
		Expires json.Number `json:"expires_in"`
		Error   string      `json:"error"`
	}
	errBody := json.NewDecoder(io.LimitReader(resp.Body, maxAnswer)).Decode(&answer)
	status := fmt.Sprint("HTTP ", resp.StatusCode)
	if slices.Contains(oauthErrors, answer.Error) {
		status += ", " + answer.Error
	}
	switch code := resp.StatusCode; {
	case code == http.StatusBadRequest, code == http.StatusUnauthorized, code == http.StatusForbidden:
		return "", 0, i.failure(true, "refused the client ("+status+")", "Check the client's ID, secret and scope")
	case code >= 500, code == http.StatusRequestTimeout, code == http.StatusTooManyRequests, errBody != nil && ctx.Err() != nil:
		return "", 0, i.failure(false, "is failing ("+status+")", "Try again once it has recovered")
	case code != http.StatusOK || answer.Token == "":
		return "", 0, i.failure(true, "gave no token ("+status+")", "Check "+endpointKey)
	}
	return answer.Token, lifetimeOf(answer.Token, answer.Expires), nil
}

// lifetimeOf goes by the token's own expiry where that is sooner, as the broker does.
func lifetimeOf(token string, expiresIn json.Number) time.Duration {
	var lifetimes []time.Duration
	if seconds, err := expiresIn.Float64(); err == nil && seconds > 0 {
		lifetimes = append(lifetimes, time.Duration(min(seconds, 1e9)*float64(time.Second)))
	}
	if parts := strings.Split(token, "."); len(parts) == 3 {
		var claims struct{ Exp float64 }
		if b, err := base64.RawURLEncoding.DecodeString(parts[1]); err == nil && json.Unmarshal(b, &claims) == nil && claims.Exp > 0 {
			lifetimes = append(lifetimes, time.Until(time.Unix(int64(claims.Exp), 0)))
		}
	}
	if lifetimes == nil {
		return unknownLifetime
	}
	return slices.Min(lifetimes)
}

func (i *issuer) failure(final bool, problem, fix string) error {
	return &kafkaconn.CredentialError{Problem: "the token endpoint at " + text.Safe(i.address.Host) + " " + problem, Fix: fix, Final: final}
}
