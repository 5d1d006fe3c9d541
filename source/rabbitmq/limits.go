package rabbitmq

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/broker/rabbitmq/rabbitconn"
	"github.com/spillway/spillway/internal/text"
	"github.com/spillway/spillway/source"
)

// nearlyFull is the share of a limit of length from which a queue is reported.
const nearlyFull = 0.8

// Retention returns each queue's message-ttl. It needs the management API. A limit of length is a finding of [Source.Inspect].
func (s *Source) Retention(ctx context.Context, topics []string) (map[string]source.Retention, error) {
	all := map[string]source.Retention{}
	for _, topic := range topics {
		d, err := s.details(ctx, topic)
		if err != nil {
			return all, err
		}
		kept := source.Retention{Time: -1, Bytes: -1}
		if millis, set := d.limit("message-ttl"); set {
			kept.Time = duration(millis)
		}
		all[topic] = kept
	}
	return all, nil
}

// Expires reports whether the message has an expiration of its own.
func (s *Source) Expires(r *spillway.Record) bool { return rabbitconn.Expires(r) }

// duration converts one of the broker's times, and keeps it above zero and within range.
func duration(millis int64) time.Duration {
	return time.Duration(min(max(1, millis), 9e12)) * time.Millisecond
}

// lengths tells of a queue's limits of length, and finds whether it has nearly reached one.
func (d details) lengths(name string, ready int64, fact func(what, value string)) (found []source.Finding) {
	then := "drops its oldest messages, or dead-letters them"
	if slices.ContainsFunc(d.Setting("overflow"), func(how any) bool { return strings.HasPrefix(fmt.Sprint(how), "reject-publish") }) {
		then = "refuses new messages"
	}
	for _, l := range []struct {
		setting string
		used    int64
		show    func(int64) string
	}{{"max-length", ready, text.Count}, {"max-length-bytes", d.ReadyBytes, text.Bytes}} {
		most, set := d.limit(l.setting)
		if !set {
			continue
		}
		fact(l.setting, l.show(most))
		if l.used > 0 && float64(l.used) >= nearlyFull*float64(most) {
			found = append(found, source.Finding{
				Cause: "queue_full", Evidence: fmt.Sprintf("Queue %s holds %s, and its %s is %s. When it is full, it %s.", name, l.show(l.used), l.setting, l.show(most), then),
				Next: "Drain it now, or raise the limit if a policy sets it.",
			})
		}
	}
	return found
}
