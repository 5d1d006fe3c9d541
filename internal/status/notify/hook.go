package notify

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"net/url"
	"strings"
	"time"
)

// postTimeout bounds one attempt.
const postTimeout = 10 * time.Second

// Config describes a hook.
type Config struct {
	// URL is a secret, and so is RoutingKey, which is PagerDuty's integration key.
	URL, RoutingKey string
	// Format is by default that of [FormatOf].
	Format Format
	// Log is told when a notice that was given to Send is not delivered. It may be nil.
	Log func(message string)
}

// FormatOf returns the format that an address takes: PagerDuty if its path is that of the Events API, and otherwise JSON.
func FormatOf(address string) Format {
	if u, err := url.Parse(address); err == nil && strings.HasSuffix(strings.TrimSuffix(u.Path, "/"), "/v2/enqueue") {
		return PagerDuty
	}
	return JSON
}

// Hook posts notices to one address. Its methods may be called concurrently. A nil Hook tells nobody.
type Hook struct {
	config Config
	client *http.Client
	queue  queue
}

// New checks the configuration, and makes no connection. Its errors show no part of the URL.
func New(c Config) (*Hook, error) {
	c.Format = cmp.Or(c.Format, FormatOf(c.URL))
	u, err := url.Parse(c.URL)
	switch {
	case err != nil || u.Scheme != "http" && u.Scheme != "https" || u.Hostname() == "" || strings.ContainsAny(c.URL, " \t"):
		return nil, errors.New("the hook must be one URL that begins with https:// or http://. It is not shown here, since it is a secret")
	case c.Format != JSON && c.Format != PagerDuty:
		return nil, errors.New("the format must be json or pagerduty")
	case c.Format == PagerDuty && (len(c.RoutingKey) != 32 || strings.ContainsAny(c.RoutingKey, " \t\n")):
		return nil, errors.New("PagerDuty's integration key has 32 characters, and this one does not. Copy that of an Events API v2 integration; a key of the REST API will not do")
	}
	if c.Log == nil {
		c.Log = func(string) {}
	}
	return &Hook{config: c, client: &http.Client{
		// Notices are far apart, and a connection that a firewall has forgotten meanwhile would hang.
		Transport: &http.Transport{Proxy: http.ProxyFromEnvironment, DisableKeepAlives: true},
		// A redirect makes a GET of the POST, or takes the routing key to another host.
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}}, nil
}

// Format returns the format in use.
func (h *Hook) Format() Format { return h.config.Format }

// Post makes one attempt, of at most ten seconds. Its error never holds the URL or the routing key.
// [Refused] and [RetryAfter] say whether and when to try again.
func (h *Hook) Post(ctx context.Context, n Notice) error { return h.post(ctx, n, time.Now()) }

func (h *Hook) post(ctx context.Context, n Notice, at time.Time) error {
	if h == nil || n.pagerOnly && h.config.Format != PagerDuty {
		return nil
	}
	n, at = n.complete(), at.UTC().Truncate(time.Second)
	var document any = newMessage(n, at)
	if h.config.Format == PagerDuty {
		document = newPagerEvent(n, at, h.config.RoutingKey)
	}
	body, err := json.Marshal(document)
	if err != nil {
		return err
	}
	attempt, cancel := context.WithTimeout(ctx, postTimeout)
	defer cancel()
	req, err := http.NewRequestWithContext(attempt, http.MethodPost, h.config.URL, bytes.NewReader(body))
	if err != nil {
		return unreachable(err)
	}
	req.Header.Set("Content-Type", "application/json")
	req.Header.Set("User-Agent", "spillway")
	resp, err := h.client.Do(req)
	if err != nil {
		return cmp.Or(ctx.Err(), unreachable(err))
	}
	defer resp.Body.Close()
	if resp.StatusCode/100 == 2 {
		return nil
	}
	answer, _ := io.ReadAll(io.LimitReader(resp.Body, 1<<10)) // The status says enough.
	return h.notAccepted(resp, string(answer))
}
