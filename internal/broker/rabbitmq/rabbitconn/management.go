package rabbitconn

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

// outage is why the management API gave no answer. It is not asked again for a minute.
type outage struct {
	err error
	at  time.Time
}

// Ask reads the management API's answer at /api/KIND/VHOST, followed by path. An error says what to check.
func (c *Client) Ask(ctx context.Context, kind, path string, into any) error {
	if c.Management == "" {
		return errNoManagement
	}
	if last := c.outage.Load(); last != nil && time.Since(last.at) < time.Minute {
		return last.err
	}
	base := strings.TrimSuffix(strings.TrimRight(c.Management, "/#"), "/api")
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, base+"/api/"+kind+"/"+url.PathEscape(c.VirtualHost)+path, http.NoBody)
	if err != nil { // Its text may hold a password.
		return errNoManagement
	}
	if request.URL.User == nil {
		request.SetBasicAuth(c.Login())
	}
	answer, err := c.web.Do(request)
	if err != nil {
		err = fmt.Errorf("the management API did not answer (%w): check its URL", errors.Unwrap(err))
		if ctx.Err() == nil {
			c.outage.Store(&outage{err, time.Now()})
		}
		return err
	}
	defer answer.Body.Close()
	if answer.StatusCode != http.StatusOK {
		return fmt.Errorf("the management API answered %d: check its URL and password, and that the user has the tag monitoring", answer.StatusCode)
	}
	if err := json.NewDecoder(io.LimitReader(answer.Body, 64<<20)).Decode(into); err != nil {
		return fmt.Errorf("the management API's answer cannot be read (%w): check its URL", err)
	}
	return nil
}

// QueueSettings is the part of the management API's answer that says how a queue is set up.
type QueueSettings struct {
	Arguments map[string]any `json:"arguments"`
	// Policy is an empty list where there is none, and is absent until the broker has statistics of the queue.
	Policy any `json:"effective_policy_definition"`
}

// Setting returns what the queue's arguments and its policy say of a setting, in that order.
func (q QueueSettings) Setting(name string) []any {
	policy, _ := q.Policy.(map[string]any)
	return []any{q.Arguments["x-"+name], policy[name]}
}
