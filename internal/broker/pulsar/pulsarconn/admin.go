package pulsarconn

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/spillway/spillway/internal/broker/adapter"
	"github.com/spillway/spillway/internal/text"
)

// Answers of the admin API that callers tell apart.
var (
	ErrNotFound  = errors.New("not found")
	ErrForbidden = errors.New("the login was refused, or lacks the right")
)

const adminHint = "check that this is Pulsar's admin API, and if not set SPILLWAY_PULSAR_ADMIN (for a target on another cluster, SPILLWAY_PULSAR_TARGET_ADMIN)"

// Admin reads from the admin API. None of its calls changes or creates anything.
type Admin struct {
	settings Settings
	base     *url.URL
	client   *http.Client
}

// NewAdmin does not connect yet.
func NewAdmin(s Settings) (*Admin, error) {
	base, err := s.AdminURL()
	if err != nil {
		return nil, err
	}
	return &Admin{s, base, &http.Client{
		Timeout:       time.Minute,
		Transport:     &http.Transport{TLSClientConfig: s.TLS.Clone(), MaxIdleConnsPerHost: 8, IdleConnTimeout: 20 * time.Second},
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}}, nil
}

// URL returns the API's address.
func (a *Admin) URL() string { return a.base.String() }

// Close ends the connections.
func (a *Admin) Close() { a.client.CloseIdleConnections() }

// Get decodes the answer at a path below /admin/v2/. An empty one leaves into as it is.
func (a *Admin) Get(ctx context.Context, path string, into any) error {
	response, err := a.call(ctx, http.MethodGet, "", path)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(io.LimitReader(response.Body, 256<<20))
	if err != nil {
		return a.wrap(unreachable(ctx, err, adminHint))
	}
	if len(body) > 0 && json.Unmarshal(body, into) != nil {
		return a.wrap(errors.New("the answer is not what Pulsar gives: " + adminHint))
	}
	return nil
}

// Peek describes an entry of a subscription's backlog, the oldest being 1. It consumes nothing.
func (a *Admin) Peek(ctx context.Context, t Topic, subscription string, position int64) (Summary, error) {
	response, err := a.call(ctx, http.MethodGet, "", t.Path("subscription", subscription, "position", fmt.Sprint(position)))
	if err != nil {
		return Summary{}, err
	}
	defer response.Body.Close()
	_, _ = io.CopyN(io.Discard, response.Body, 64<<10) // Only so that the connection can be used again.
	return summarize(response.Header), nil
}

// Partitions returns the topic's partitions, or else t alone if it is not partitioned, or does not exist.
func (a *Admin) Partitions(ctx context.Context, t Topic) (all []Topic, _ error) {
	var metadata struct{ Partitions int }
	if err := a.Get(ctx, t.Path("partitions")+"?checkAllowAutoCreation=false", &metadata); err != nil && !errors.Is(err, ErrNotFound) {
		return nil, err
	}
	for i := range metadata.Partitions {
		all = append(all, Topic(fmt.Sprintf("%s-partition-%d", t, i)))
	}
	if all == nil {
		return []Topic{t}, nil
	}
	return all, nil
}

// Topics returns the short names of the topics in the address's namespace, without the broker's own.
func (a *Admin) Topics(ctx context.Context) (names []string, _ error) {
	namespace := Topic(a.settings.namespace())
	var partitioned, all []Topic
	if err := cmp.Or(a.Get(ctx, namespace.Path("partitioned"), &partitioned), a.Get(ctx, namespace.Path(), &all)); err != nil {
		return nil, fmt.Errorf("cannot list the topics of namespace %s: %w. Check the namespace in the address, or name a topic with -t", text.Safe(string(namespace)), err)
	}
	for _, t := range slices.Concat(partitioned, all) {
		name := strings.TrimPrefix(string(t), namespace.URL()+"/")
		if !strings.HasPrefix(name, "__") && (t == t.Whole() || !slices.Contains(partitioned, t.Whole())) {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	return slices.Compact(names), nil
}

// Subscribe creates a subscription at the oldest message that the topic has. It fails if there is one of that name.
func (a *Admin) Subscribe(ctx context.Context, t Topic, name string) error {
	response, err := a.call(ctx, http.MethodPut, `{"ledgerId":-1,"entryId":-1,"partitionIndex":-1}`, t.Path("subscription", name))
	if err != nil {
		return err
	}
	return response.Body.Close()
}

// call follows the cluster to the broker that owns a topic, with the login, but never out of TLS.
func (a *Admin) call(ctx context.Context, method, document, path string) (*http.Response, error) {
	token, err := a.settings.token()
	if err != nil {
		return nil, err
	}
	address := a.URL() + "/admin/v2/" + path
	for range 10 {
		request, err := http.NewRequestWithContext(ctx, method, address, strings.NewReader(document))
		if err != nil {
			return nil, err
		}
		if document != "" {
			request.Header.Set("Content-Type", "application/json")
		}
		if token != "" {
			request.Header.Set("Authorization", "Bearer "+token)
		}
		response, err := a.client.Do(request)
		if err != nil {
			return nil, a.wrap(unreachable(ctx, err, adminHint))
		}
		if response.StatusCode < http.StatusMultipleChoices {
			return response, nil
		}
		body, _ := io.ReadAll(io.LimitReader(response.Body, 4096)) // The status says enough without it.
		_ = response.Body.Close()
		next, err := response.Location()
		if err != nil || response.StatusCode != http.StatusTemporaryRedirect {
			return nil, a.wrap(statusError(response.StatusCode, body, token))
		}
		if request.URL.Scheme == "https" && next.Scheme != "https" {
			return nil, a.wrap(fmt.Errorf("it redirects to %s, without TLS: give every broker a webServicePortTls", text.Safe(next.Host)))
		}
		address = next.String()
	}
	return nil, a.wrap(adapter.Unavailable("its brokers keep redirecting to each other"))
}

func (a *Admin) wrap(err error) error { return fmt.Errorf("the admin API at %s: %w", a.URL(), err) }

func statusError(status int, body []byte, token string) error {
	var answer struct{ Reason string }
	_ = json.Unmarshal(body, &answer) // A page of HTML has no reason.
	if token != "" {
		answer.Reason = strings.ReplaceAll(answer.Reason, token, "xxxxx")
	}
	reason := text.Clip(text.Safe(cmp.Or(answer.Reason, http.StatusText(status))), 200)
	switch {
	case status == http.StatusNotFound:
		return fmt.Errorf("%w (%s)", ErrNotFound, reason)
	case status == http.StatusUnauthorized || status == http.StatusForbidden:
		return fmt.Errorf("%w (%s): %s, and the role's permissions", ErrForbidden, reason, loginHint)
	case status >= http.StatusInternalServerError || status == http.StatusTooManyRequests:
		return adapter.Unavailable("HTTP %d (%s)", status, reason)
	}
	return fmt.Errorf("HTTP %d (%s)", status, reason)
}
