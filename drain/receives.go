package drain

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/text"
	"github.com/spillway/spillway/source"
)

const (
	// receivesEvent is the audit action that holds a spent. The last one for a queue counts.
	receivesEvent = "receives"
	// calmLoans is for how many times the length of a loan a run must work before it forgets its failures.
	// What they left hidden has come back by then.
	calmLoans = 4
)

// spent is what failed tries have cost the messages of a queue that limits their receives.
// The store keeps it, so that a command which is run again and again cannot use them up either.
type spent struct {
	Topic string `json:"topic"`
	// Receives is the most that a message has had, or may have had. ID names that one, if it ever arrived.
	Receives int64  `json:"receives"`
	ID       string `json:"message_id,omitempty"`
	Failures int    `json:"failures"`
	Why      string `json:"why"`
}

// receives is the part of a loan that keeps the drain's own retries from moving a message to the dead-letter queue.
type receives struct {
	spent spent
	// inHand is the most received message of the batch that is not acknowledged, if there is one.
	inHand *spent
	// failed is when the last failure was counted, or the run began.
	failed time.Time
	// unanswered means that this run has counted a receive without an answer.
	unanswered bool
	// ceiling bounds a batch after a failure. Zero is none.
	ceiling int
}

// loadSpent reads what earlier runs have spent.
func (l *loan) loadSpent(ctx context.Context) error {
	l.spent, l.failed = spent{Topic: l.topic}, time.Now()
	for after := int64(0); l.terms.MostReceives > 0; {
		events, err := l.spill.Events(ctx, after, 1000)
		if err != nil || len(events) == 0 {
			return err
		}
		for _, e := range events {
			var s spent
			after = e.ID
			if e.Action != receivesEvent {
				continue
			}
			if err := json.Unmarshal(e.Detail, &s); err != nil {
				return fmt.Errorf("cannot read event %d of spill %s, which says how often messages were received: %w. Name a new spill with --spill", e.ID, l.spill.Name, err)
			}
			if s.Topic == l.topic {
				l.spent = s
			}
		}
	}
	return nil
}

// receive is the lender's Receive, unless that could cost a message its last receives.
func (l *loan) receive(ctx context.Context, limit int) ([]spillway.Record, func(context.Context) error, error) {
	if l.terms.MostReceives == 0 {
		return l.lender.Receive(ctx, l.topic, limit)
	}
	if err := l.handBack(ctx); err != nil {
		return nil, nil, err
	}
	if err := l.mayReceive(ctx); err != nil {
		return nil, nil, err
	}
	if l.spent.Failures > 1 {
		limit = 1
	} else if l.ceiling > 0 {
		limit = min(limit, l.ceiling)
	}
	records, acknowledge, err := l.lender.Receive(ctx, l.topic, limit)
	if errors.Is(err, source.ErrUnanswered) {
		if err := l.countUnanswered(ctx, err); err != nil {
			return nil, nil, err
		}
	}
	if err != nil || len(records) == 0 {
		return records, acknowledge, err
	}
	l.inHand = &spent{}
	for i := range records {
		if n := l.terms.Receives(&records[i]); n > l.inHand.Receives {
			l.inHand.Receives, l.inHand.ID = n, records[i].NativeID
		}
	}
	back := l.spent.ID != "" && slices.ContainsFunc(records, func(r spillway.Record) bool { return r.NativeID == l.spent.ID })
	return records, func(ctx context.Context) error {
		if err := acknowledge(ctx); err != nil {
			return err
		}
		l.inHand, l.ceiling = nil, min(4*l.ceiling, l.terms.Most)
		if back || time.Since(l.failed) > calmLoans*l.terms.Hidden {
			l.forgetSpent(ctx)
		}
		return nil
	}, nil
}

// exhausted reports whether the next receive may move a message away, or would
// stake a message's last receive on what has already failed twice.
func (l *loan) exhausted() bool {
	left := l.terms.MostReceives - l.spent.Receives
	return l.terms.MostReceives > 0 && l.spent.Failures > 0 && (left < 1 || left == 1 && l.spent.Failures > 1)
}

// mayReceive asks the broker first after a failure: the limit may have been raised, and a broker that is away costs nothing.
func (l *loan) mayReceive(ctx context.Context) error {
	if !l.exhausted() && l.ceiling != 1 {
		return nil
	}
	ready, inFlight, _, err := l.count(ctx)
	if err != nil {
		return err
	}
	terms, err := l.lender.Terms(ctx, l.topic)
	if err != nil {
		return err
	}
	l.terms.MostReceives = terms.MostReceives
	if !l.exhausted() {
		return nil
	}
	if ready+inFlight == 0 && !l.unanswered {
		l.forgetSpent(ctx)
		return nil
	}
	return fmt.Errorf("stopped receiving, so that no message is moved to dead-letter queue %s. %s Fix the cause, raise that limit (in SQS, maxReceiveCount in the redrive policy), and run the drain again. "+
		"To go on at that risk instead, name a new spill with --spill, and drain %[1]s afterwards", text.Safe(l.terms.DeadLetters), l.spent.Why)
}

// countUnanswered counts a receive whose messages may be hidden somewhere. They
// stay so for the length of a loan, so failures within that time cannot hit one twice.
func (l *loan) countUnanswered(ctx context.Context, cause error) error {
	l.ceiling = 1
	if l.unanswered && time.Since(l.failed) < l.terms.Hidden-l.terms.Hidden/10 {
		return nil
	}
	l.unanswered, l.failed = true, time.Now()
	l.spent.Receives++
	l.spent.Failures++
	which := "A message that never arrived, so that its ID is unknown,"
	if l.spent.ID != "" {
		which = "Message " + text.Safe(l.spent.ID)
	}
	l.spent.Why = fmt.Sprintf("%s may have had %d of the %s that queue %s allows (%s).",
		which, l.spent.Receives, text.Plural(l.terms.MostReceives, "receive"), text.Safe(l.topic), text.Clip(text.Safe(cause.Error()), 500))
	_, err := l.spill.Audit(ctx, receivesEvent, l.spent)
	return err
}

// handBack counts the batch in hand, if there is one, as going back to the queue.
func (l *loan) handBack(ctx context.Context) error {
	if l.inHand == nil {
		return nil
	}
	if l.inHand.Receives >= l.spent.Receives {
		l.spent.Receives, l.spent.ID = l.inHand.Receives, l.inHand.ID
		l.spent.Why = fmt.Sprintf("Message %s has had %d of the %s that queue %s allows, and went back to it after a failure of the drain.",
			text.Safe(l.spent.ID), l.spent.Receives, text.Plural(l.terms.MostReceives, "receive"), text.Safe(l.topic))
	}
	l.inHand, l.ceiling, l.failed = nil, 1, time.Now()
	l.spent.Failures++
	l.notify("%s", l.spent.Why)
	_, err := l.spill.Audit(ctx, receivesEvent, l.spent)
	return err
}

// forgetSpent is for when the messages that failures have cost receives are gone from the queue.
func (l *loan) forgetSpent(ctx context.Context) {
	if l.spent.Failures == 0 {
		return
	}
	l.spent, l.unanswered = spent{Topic: l.topic, Why: "The messages that went back to queue " + text.Safe(l.topic) + " are at no more risk."}, false
	_, _ = l.spill.Audit(ctx, receivesEvent, l.spent) // Without it, a later run is only more careful.
}

// handBackAll records the batches that a run leaves unacknowledged as it ends.
func (q *queueRun) handBackAll(ctx context.Context) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), grace)
	defer cancel()
	for _, l := range q.loans {
		_ = l.handBack(ctx) // The store may be what failed. No run receives before it can write there again, and the next batch shows its own count.
	}
}
