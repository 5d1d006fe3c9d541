package sqs

import (
	"context"
	"fmt"
	"time"

	"github.com/spillway/spillway/internal/broker/adapter"
	"github.com/spillway/spillway/internal/broker/sqs/sqsconn"
	"github.com/spillway/spillway/internal/text"
	"github.com/spillway/spillway/source"
)

const (
	// inFlightQuota is about how many messages of a queue SQS lets be in flight, unless AWS has raised it.
	inFlightQuota = 120_000
	// longUnconsumed is how long nothing must be in flight before that says anything of the consumers.
	longUnconsumed = 2 * time.Second
)

// Inspect reports each queue's settings, and what SQS cannot tell.
func (s *Source) Inspect(ctx context.Context, _ string, topics []string) (seen source.Inspection, _ error) {
	seen.Facts = []source.Fact{
		{Name: "counts", Value: "approximate, and up to a minute old"},
		{Name: "unknown", Value: "consumers, rates and age (see ApproximateAgeOfOldestMessage in CloudWatch)"},
	}
	for _, topic := range topics {
		q, err := s.lastState(ctx, topic)
		if err != nil {
			return seen, err
		}
		if len(topics) > 1 && q.visible+q.inFlight+q.delayed == 0 { // An account may have hundreds.
			continue
		}
		fact := adapter.Facts(&seen, topic, len(topics) > 1)
		fact("visibility time-out", text.Duration(q.visibility))
		if q.deadLetters != "" {
			fact("redrive policy", fmt.Sprintf("to %s after %s", text.Safe(q.deadLetters), text.Plural(q.maxReceives, "receive")))
			if dead, err := s.readState(ctx, q.deadLetters); err != nil {
				fact("dead letters", "not measured: "+text.Safe(err.Error()))
			} else {
				fact("dead letters", text.Count(dead.visible))
				seen.Findings = append(seen.Findings, deadLetterFindings(topic, q, dead)...)
			}
		}
		seen.Findings = append(seen.Findings, findings(topic, q)...)
	}
	return seen, nil
}

func deadLetterFindings(topic string, q, dead state) []source.Finding {
	if dead.visible <= 0 || q.visible <= 0 {
		return nil
	}
	return []source.Finding{{
		Cause: "dead_letters",
		Evidence: fmt.Sprintf("The dead-letter queue of %s, %s, holds about %s. They may be old, or from another queue.",
			text.Safe(topic), text.Safe(q.deadLetters), text.Plural(dead.visible, "message")),
		Next: fmt.Sprintf("If it grows, the consumers fail, or take longer than the visibility time-out of %s: their log tells which. spillway dlq import takes its messages, and can send them back.", text.Duration(q.visibility)),
	}}
}

func findings(topic string, q state) (found []source.Finding) {
	name := text.Safe(topic)
	if q.unconsumed >= longUnconsumed {
		found = append(found, source.Finding{
			Cause: "no_consumers", Stops: true,
			Evidence: fmt.Sprintf("Nothing seems to consume queue %s: it has about %s, and in %s none was seen in flight and the count never fell.",
				name, text.Plural(q.visible, "visible message"), text.Duration(q.unconsumed.Truncate(time.Second))),
			Next: "Start the application or its Lambda trigger, or find out from its log why it stopped. If it cannot take the backlog, stage that with spillway drain.",
		})
	}
	if q.inFlight >= inFlightQuota*9/10 {
		found = append(found, source.Finding{
			Cause: "in_flight_limit", Stops: q.inFlight >= inFlightQuota*99/100,
			Evidence: fmt.Sprintf("Queue %s has about %s in flight. At the usual quota of %s, SQS hands out no more.", name, text.Plural(q.inFlight, "message"), text.Count(inFlightQuota)),
			Next:     fmt.Sprintf("Find out why the consumers receive messages and do not delete them: each stays in flight for %s. More consumers will not help.", text.Duration(q.visibility)),
		})
	}
	return found
}

// Examine checks the login and each queue's settings. It receives nothing.
func (s *Source) Examine(ctx context.Context, _ string, topics []string) []source.Check {
	checks := []source.Check{{Name: "Connection", Result: source.Passed, Detail: "SQS answers at " + text.Safe(s.Address())}}
	if _, err := s.Topics(ctx); err != nil {
		checks = append(checks, source.Check{Name: "List of queues", Result: source.Unchecked, Detail: text.Safe(err.Error())})
	}
	for _, topic := range topics {
		q, err := s.readState(ctx, topic)
		if err != nil {
			continue // Doctor's own check of the topic reports it.
		}
		consumers := source.Check{Name: "Consumers of " + text.Safe(topic), Result: source.Unchecked, Detail: "SQS does not know them. No message is in flight now"}
		if q.inFlight > 0 {
			consumers.Result, consumers.Detail = source.Warning, "they hold about "+text.Plural(q.inFlight, "message")
			consumers.Fix = "A drain would share the messages with them. Stop the application first"
			if sqsconn.IsFIFO(topic) {
				consumers.Fix += ": it could get a group's later messages before replay delivers the earlier ones"
			}
		}
		redrive := source.Check{Name: "Redrive policy of " + text.Safe(topic), Result: source.Passed, Detail: "it has none"}
		if q.deadLetters != "" {
			redrive.Result, redrive.Detail, redrive.Fix = source.Warning, q.redriveRisk(), "Look there after the drain, or raise maxReceiveCount before it"
		}
		checks = append(checks, consumers, redrive)
	}
	return append(checks, source.Check{
		Name: "Rights to drain", Result: source.Unchecked, Detail: "trying them would receive a message",
		Fix: "See that IAM allows sqs:ReceiveMessage, sqs:DeleteMessage and sqs:ChangeMessageVisibility, and kms:Decrypt if the queue has a KMS key",
	})
}
