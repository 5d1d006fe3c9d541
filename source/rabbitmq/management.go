package rabbitmq

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"
	"time"
)

var errNoManagement = errors.New("set SPILLWAY_RABBITMQ_MANAGEMENT to the management API's URL, such as http://host:15672")

type rate struct {
	Rate float64 `json:"rate"`
}

// details is what the management API says of a queue. Its counts are some seconds old, and absent at first.
type details struct {
	Name       string         `json:"name"`
	Type       string         `json:"type"`
	AutoDelete *bool          `json:"auto_delete"`
	Arguments  map[string]any `json:"arguments"`
	// Policy is an empty list where there is none.
	Policy         any    `json:"effective_policy_definition"`
	Unacknowledged *int64 `json:"messages_unacknowledged"`
	ReadyBytes     int64  `json:"message_bytes_ready"`
	Consumers      []struct {
		Prefetch int64 `json:"prefetch_count"`
	} `json:"consumer_details"`
	Stats struct {
		Published    *rate `json:"publish_details"`
		Acknowledged *rate `json:"ack_details"`
		Redelivered  *rate `json:"redeliver_details"`
		// Sent and Fetched need no acknowledgement.
		Sent    *rate `json:"deliver_no_ack_details"`
		Fetched *rate `json:"get_no_ack_details"`
	} `json:"message_stats"`
}

func (r *rate) value() float64 {
	if r == nil {
		return 0
	}
	return r.Rate
}

// consumed returns how many messages a second the consumers are done with.
func (d details) consumed() float64 {
	return d.Stats.Acknowledged.value() + d.Stats.Sent.value() + d.Stats.Fetched.value()
}

// settings returns what the queue's arguments and its policy say of a setting, in that order.
func (d details) settings(name string) []any {
	policy, _ := d.Policy.(map[string]any)
	return []any{d.Arguments["x-"+name], policy[name]}
}

// limit returns the stricter of the queue's own limit and its policy's.
func (d details) limit(name string) (least int64, set bool) {
	for _, setting := range d.settings(name) {
		if n, ok := setting.(float64); ok && (!set || int64(n) < least) {
			least, set = int64(n), true
		}
	}
	return least, set
}

func (s *Source) details(ctx context.Context, queue string) (d details, err error) {
	err = s.ask(ctx, "/"+url.PathEscape(queue), &d)
	return d, err
}

// Topics returns the names of the queues. It needs the management API.
func (s *Source) Topics(ctx context.Context) (names []string, err error) {
	var queues []details
	if err := s.ask(ctx, "?columns=name", &queues); err != nil {
		return nil, fmt.Errorf("AMQP cannot list queues. Name one with -t, or: %w", err)
	}
	for _, q := range queues {
		names = append(names, q.Name)
	}
	return names, nil
}

func (s *Source) ask(ctx context.Context, path string, into any) error {
	if s.client.Management == "" {
		return errNoManagement
	}
	s.mu.Lock()
	silence, retry := s.silence, s.retry
	s.mu.Unlock()
	if time.Now().Before(retry) {
		return silence
	}
	base := strings.TrimSuffix(strings.TrimRight(s.client.Management, "/#"), "/api")
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, base+"/api/queues/"+url.PathEscape(s.client.VirtualHost)+path, http.NoBody)
	if err != nil { // Its text may hold a password.
		return errNoManagement
	}
	if request.URL.User == nil {
		request.SetBasicAuth(s.client.Login())
	}
	answer, err := s.web.Do(request)
	if err != nil {
		err = fmt.Errorf("the management API did not answer (%w): check its URL", errors.Unwrap(err))
		if ctx.Err() == nil {
			s.mu.Lock()
			s.silence, s.retry = err, time.Now().Add(time.Minute)
			s.mu.Unlock()
		}
		return err
	}
	defer answer.Body.Close()
	if answer.StatusCode != http.StatusOK {
		return fmt.Errorf("the management API answered %d: check its URL, and that the user has the tag monitoring", answer.StatusCode)
	}
	if err := json.NewDecoder(io.LimitReader(answer.Body, 64<<20)).Decode(into); err != nil {
		return fmt.Errorf("the management API's answer cannot be read (%w): check its URL", err)
	}
	return nil
}
