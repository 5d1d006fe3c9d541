// Package oauth gets and keeps the access tokens of Kafka's logins and of the HTTP target.
// No error holds a secret, a token or the endpoint's path.
package oauth

import (
	"context"
	"crypto/tls"
	"errors"
	"net/url"
	"sync/atomic"
	"time"
)

// retryPause is the least time between two requests to an endpoint that fails, however many callers wait.
const retryPause = time.Second

// Config says where and how to get tokens.
type Config struct {
	Address *url.URL
	// TLS is nil for the system's authorities.
	TLS *tls.Config
	// Grant is called for each request, since whatever wrote a secret's file may renew it.
	Grant func() (Grant, error)
	// Styles are tried in order, for as long as the endpoint refuses the client.
	Styles []Style
	// NoAccept leaves out the Accept header.
	NoAccept bool
	// Timeout bounds the requests for one token.
	Timeout time.Duration
	// MinLeft is the least that a kept token has left. MaxLifetime, if positive, caps a token's own.
	MinLeft, MaxLifetime time.Duration
	// AddressSetting is what the user calls Address, and TrustFix says how to trust the endpoint.
	AddressSetting, TrustFix string
}

// Grant is what a token is asked for with.
type Grant struct {
	ID, Secret string
	// Form has the other parameters. Unless it has a grant_type, that is client_credentials.
	Form url.Values
}

// Error is a failure to get a token.
type Error struct {
	Problem, Fix string
	// Final means that no retry cures it.
	Final bool
}

func (e *Error) Error() string { return e.Problem + ". " + e.Fix }

// Client keeps one token for all its callers.
type Client struct {
	config Config
	kept   atomic.Pointer[kept]

	lock chan struct{} // is full while a token is fetched, and guards the fields below
	// style is the index of the style that last worked, and granted whether any has.
	style   int
	granted bool
}

// kept is a token, or why there is none, until renew.
type kept struct {
	token          string
	err            error
	renew, expires time.Time
}

// New returns a client. It connects on first use.
func New(c Config) *Client {
	client := &Client{config: c, lock: make(chan struct{}, 1)}
	client.kept.Store(new(kept))
	return client
}

// Token renews at four fifths of a token's life. While one caller does that, or if it fails, the old
// token serves for as long as it lasts. The error is an [*Error], or the context's.
func (c *Client) Token(ctx context.Context) (string, error) {
	if k, now := c.kept.Load(), time.Now(); now.Before(k.renew) || len(c.lock) > 0 && now.Add(c.config.MinLeft).Before(k.expires) {
		return k.token, k.err
	}
	select {
	case c.lock <- struct{}{}:
		defer func() { <-c.lock }()
	case <-ctx.Done():
		return "", ctx.Err()
	}
	asked := time.Now()
	if k := c.kept.Load(); asked.Before(k.renew) {
		return k.token, k.err
	}
	token, lifetime, err := c.fetch(ctx)
	old, now := c.kept.Load(), time.Now()
	next := &kept{err: err, renew: now.Add(retryPause)}
	switch {
	case err == nil:
		next = &kept{token: token, renew: asked.Add(lifetime - max(lifetime/5, c.config.MinLeft)), expires: asked.Add(lifetime)}
	case now.Before(old.expires):
		next = &kept{token: old.token, renew: now.Add(old.expires.Sub(now) / 2), expires: old.expires}
	case errors.Is(ctx.Err(), context.Canceled): // That says nothing of the endpoint.
		return "", ctx.Err()
	}
	c.kept.Store(next)
	return next.token, next.err
}

// Discard drops a token that a server has refused, unless another has already taken its place.
func (c *Client) Discard(token string) {
	if k := c.kept.Load(); k.token == token {
		c.kept.CompareAndSwap(k, new(kept))
	}
}
