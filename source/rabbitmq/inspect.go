package rabbitmq

import (
	"context"
	"fmt"
	"strconv"
	"time"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/broker/adapter"
	"github.com/spillway/spillway/internal/text"
	"github.com/spillway/spillway/source"
)

// Backlog counts ready messages and consumers, and with the management API unacknowledged messages and the flow.
func (s *Source) Backlog(ctx context.Context, _ string, topics []string) (map[spillway.Partition]source.Backlog, error) {
	all := map[spillway.Partition]source.Backlog{}
	for _, topic := range topics {
		q, err := s.client.Count(ctx, topic)
		if err != nil {
			return nil, s.failure("count", topic, err)
		}
		d, _ := s.details(ctx, topic) // Inspect says why there are none.
		b := source.Backlog{Ready: int64(q.Messages), Consumers: &q.Consumers, InFlight: d.Unacknowledged}
		s.mu.Lock()
		b.Produced, b.Consumed = s.flows.Get(topic).advance(time.Now(), d)
		s.mu.Unlock()
		all[spillway.Partition{Topic: topic}] = b
	}
	return all, nil
}

// Inspect reports each queue's type, prefetch and rates, or why they were not measured.
func (s *Source) Inspect(ctx context.Context, _ string, topics []string) (seen source.Inspection, _ error) {
	for _, topic := range topics {
		name := text.Safe(topic)
		fact := adapter.Facts(&seen, topic, len(topics) > 1)
		d, err := s.details(ctx, topic)
		if err != nil {
			fact("unacknowledged, prefetch and requeues", "not measured: "+err.Error())
			continue
		}
		fact("queue type", d.Type)
		if d.Unacknowledged == nil {
			fact("unacknowledged", "not measured: the broker has no statistics of the queue now")
		}
		var window int64
		unlimited := false
		for _, c := range d.Consumers {
			window, unlimited = window+c.Prefetch, unlimited || c.Prefetch == 0
		}
		if unlimited {
			fact("prefetch", "no limit for some consumers")
		} else if window > 0 {
			fact("prefetch", strconv.FormatInt(window, 10)+" in all")
		}
		perSecond := func(what string, r *rate) float64 {
			if r != nil {
				fact(what+" a second", fmt.Sprintf("%.1f", r.Rate))
			}
			return r.value()
		}
		perSecond("published", d.Stats.Published)
		acknowledged, redelivered := perSecond("acknowledged", d.Stats.Acknowledged), perSecond("redelivered", d.Stats.Redelivered)
		if redelivered > acknowledged {
			seen.Findings = append(seen.Findings, source.Finding{
				Cause: "requeues", Evidence: fmt.Sprintf("Queue %s redelivers %.1f messages a second, and %.1f are acknowledged.", name, redelivered, acknowledged),
				Next: "Find in the application's log why it gives messages back. Have it reject those without requeueing, to a dead-letter exchange.",
			})
		}
		ready, err := s.Waiting(ctx, topic)
		if err != nil {
			return seen, err
		}
		seen.Findings = append(seen.Findings, d.lengths(name, ready, fact)...)
		if d.AutoDelete != nil && *d.AutoDelete {
			fact("auto-delete", "yes: stopping the application deletes the queue with its messages")
		}
		if !unlimited && window > 0 && d.Unacknowledged != nil && *d.Unacknowledged >= window && ready > 0 {
			seen.Findings = append(seen.Findings, source.Finding{
				Cause: "prefetch_full", Evidence: fmt.Sprintf("The consumers of queue %s hold all that their prefetch allows (%d), and acknowledge %.1f a second.", name, window, acknowledged),
				Next: "If they are busy, add consumers. If they are idle, raise the prefetch. If they acknowledge nothing, find out what they wait for.",
			})
		}
	}
	return seen, nil
}

// Examine checks the login, the management API and each queue's consumers. It takes no message.
func (s *Source) Examine(ctx context.Context, _ string, topics []string) []source.Check {
	api := source.Check{Name: "Management API", Result: source.Passed, Detail: "it lists the queues"}
	if err := s.client.Ask(ctx, "queues", "?columns=name", new([]details)); err != nil {
		api.Result, api.Detail, api.Fix = source.Warning, "without it a drain can be slower, a crash can reorder one batch of a quorum queue, and unacknowledged messages, delivery limits and dead-letter routes are not known", text.Safe(err.Error())
	}
	checks := []source.Check{{Name: "Connection", Result: source.Passed, Detail: "logged in at " + s.Address()}, api}
	for _, topic := range topics {
		q, err := s.client.Count(ctx, topic)
		if err != nil {
			continue // Doctor's own check of the topic reports it.
		}
		check := source.Check{Name: "Consumers of " + text.Safe(topic), Result: source.Passed, Detail: "it has none"}
		if q.Consumers > 0 {
			check.Result, check.Detail = source.Warning, "it has "+text.Plural(int64(q.Consumers), "live consumer")
			switch outlives, err := s.OutlivesConsumers(ctx, topic); {
			case err != nil:
				check.Fix = "Before you stop the application, see that the queue is not auto-delete: " + err.Error()
			case outlives:
				check.Fix = "A drain would share the messages with them. Stop the application first if order matters"
			default:
				check.Fix = "Drain it while the application runs: the queue is auto-delete, and goes with its last consumer"
			}
		}
		checks = append(checks, check)
	}
	user, _ := s.client.Login()
	return append(checks, source.Check{
		Name: "Right to read", Result: source.Unchecked, Detail: "trying it would take a message",
		Fix: "See that the read pattern matches the queue", Command: "rabbitmqctl list_user_permissions " + text.ShellQuote(user),
	})
}
