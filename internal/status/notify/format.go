package notify

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/spillway/spillway/internal/text"
)

// Format is the shape of what a hook is sent.
type Format string

const (
	// JSON is for the incoming webhooks of Slack and Mattermost, and for receivers of one's own.
	JSON Format = "json"
	// PagerDuty is that service's Events API v2.
	PagerDuty Format = "pagerduty"
)

const (
	// longestText is in characters. Slack advises no more, and Mattermost's oldest databases take no more in one post.
	longestText = 4000
	// PagerDuty's limits. They are kept in bytes, which is safe however it counts characters.
	longestSummary = 1024
	longestKey     = 255
)

// message is the format JSON. Scripts depend on its fields. It must have none named type,
// channel or priority, to which Mattermost gives a meaning.
type message struct {
	Event    string    `json:"event"`
	Group    string    `json:"group"`
	Spill    string    `json:"spill"`
	Text     string    `json:"text"`
	Key      string    `json:"key"`
	Resolved bool      `json:"resolved"`
	Severity Severity  `json:"severity"`
	Time     time.Time `json:"time"`
	// Parse keeps Slack from making a link of a name that looks like a host's.
	Parse string `json:"parse"`
}

func newMessage(n Notice, at time.Time) message {
	return message{n.Event, n.Group, n.Spill, forChat(n.Text), n.Key, n.Resolved, n.Severity, at, "none"}
}

// pagerEvent is the format PagerDuty.
type pagerEvent struct {
	RoutingKey string        `json:"routing_key"`
	Action     string        `json:"event_action"`
	DedupKey   string        `json:"dedup_key"`
	Client     string        `json:"client,omitempty"`
	Payload    *pagerPayload `json:"payload,omitempty"`
}

type pagerPayload struct {
	Summary   string            `json:"summary"`
	Source    string            `json:"source"`
	Severity  Severity          `json:"severity"`
	Timestamp time.Time         `json:"timestamp"`
	Component string            `json:"component,omitempty"`
	Group     string            `json:"group,omitempty"`
	Class     string            `json:"class,omitempty"`
	Details   map[string]string `json:"custom_details"`
}

// newPagerEvent makes a resolve of mere news, since a trigger of any severity may wake someone.
// PagerDuty drops a resolve that matches no open alert.
func newPagerEvent(n Notice, at time.Time, routingKey string) pagerEvent {
	e := pagerEvent{RoutingKey: routingKey, Action: "resolve", DedupKey: text.Safe(n.Key)}
	if len(e.DedupKey) > longestKey {
		hash := fmt.Sprintf("/%x", sha256.Sum256([]byte(n.Key)))
		e.DedupKey = clipBytes(e.DedupKey, longestKey-len(hash)) + hash
	}
	if n.Severity == Info {
		return e
	}
	host, _ := os.Hostname()
	first, _, _ := strings.Cut(strings.TrimSpace(n.Text), "\n")
	e.Action, e.Client = "trigger", "Spillway"
	e.Payload = &pagerPayload{
		Summary: clipBytes(text.Safe(cmp.Or(first, n.Event)), longestSummary), Source: cmp.Or(host, "spillway"),
		Severity: n.Severity, Timestamp: at,
		Component: text.Clip(text.Safe(n.Spill), longestKey), Group: text.Clip(text.Safe(n.Group), longestKey), Class: n.Event,
		Details: map[string]string{"event": n.Event, "group": n.Group, "spill": n.Spill, "text": text.Clip(n.Text, longestText)},
	}
	return e
}

// clipBytes is [text.Clip] for a limit in bytes.
func clipBytes(s string, limit int) string {
	if len(s) <= limit {
		return s
	}
	return strings.ToValidUTF8(s[:limit-len("…")], "") + "…"
}
