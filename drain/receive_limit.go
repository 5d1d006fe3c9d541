package drain

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/store"
	"github.com/spillway/spillway/internal/text"
	"github.com/spillway/spillway/source"
)

const (
	// receivesEvent is the audit action that holds a usedReceives. The last one for a queue counts.
	receivesEvent = "receives"
	// forgetAfter is how many times [source.Terms.Hidden] a run must work without a failure before it forgets the earlier ones.
	// What they left hidden has come back by then.
	forgetAfter = 4
)

// usedReceives is what failed tries have cost the messages of a queue that limits their receives.
// The store keeps it, so that a command which is run again and again cannot use them up either.
type usedReceives struct {
	Topic string `json:"topic"`
	// Receives is the most that a message has had, or may have had. ID names that one, if it ever arrived.
	Receives int64  `json:"receives"`
	ID       string `json:"message_id,omitempty"`
	Failures int    `json:"failures"`
	Why      string `json:"why"`
}

// receiveLimit is the part of a lenderReceiver that keeps the drain's own retries from moving a message to the dead-letter queue.
type receiveLimit struct {
	used usedReceives
	// unacked is the most received message of the batch that is not acknowledged, if there is one.
	unacked *usedReceives
	// failed is when the last failure was counted, or the run began.
	failed time.Time
	// unanswered means that this run has counted a receive without an answer.
	unanswered bool
	// maxBatch bounds a batch after a failure. Zero is none.
	maxBatch int
}

// loadUsed reads the receives that earlier runs have used.
func (l *lenderReceiver) loadUsed(ctx context.Context) error {
	l.used, l.failed = usedReceives{Topic: l.topic}, time.Now()
	if l.terms.MostReceives == 0 {
		return nil
	}
	var damaged error
	err := l.spill.EachEvent(ctx, func(e store.Event) {
		if e.Action != receivesEvent || damaged != nil {
			return
		}
		var used usedReceives
		if err := json.Unmarshal(e.Detail, &used); err != nil {
			damaged = fmt.Errorf("cannot read event %d of spill %s, which says how often messages were received: %w. Name a new spill with --spill", e.ID, l.spill.Name, err)
		} else if used.Topic == l.topic {
			l.used = used
		}
	})
	return cmp.Or(damaged, err)
}

// receive is the lender's Receive, unless that could cost a message its last receives.
func (l *lenderReceiver) receive(ctx context.Context, limit int) ([]spillway.Record, func(context.Context) error, error) {
	if l.terms.MostReceives == 0 {
		return l.lender.Receive(ctx, l.topic, limit)
	}
	if err := l.countReturned(ctx); err != nil {
		return nil, nil, err
	}
	if err := l.mayReceive(ctx); err != nil {
		return nil, nil, err
	}
	if l.used.Failures > 1 {
		limit = 1
	} else if l.maxBatch > 0 {
		limit = min(limit, l.maxBatch)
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
	l.unacked = &usedReceives{}
	for i := range records {
		if n := l.terms.Receives(&records[i]); n > l.unacked.Receives {
			l.unacked.Receives, l.unacked.ID = n, records[i].NativeID
		}
	}
	back := l.used.ID != "" && slices.ContainsFunc(records, func(r spillway.Record) bool { return r.NativeID == l.used.ID })
	return records, func(ctx context.Context) error {
		if err := acknowledge(ctx); err != nil {
			return err
		}
		l.unacked, l.maxBatch = nil, min(4*l.maxBatch, l.terms.Most)
		if back || time.Since(l.failed) > forgetAfter*l.terms.Hidden {
			l.forgetUsed(ctx)
		}
		return nil
	}, nil
}

// exhausted reports whether the next receive may move a message away, or would
// use a message's last receive after two failures.
func (l *lenderReceiver) exhausted() bool {
	left := l.terms.MostReceives - l.used.Receives
	return l.terms.MostReceives > 0 && l.used.Failures > 0 && (left < 1 || left == 1 && l.used.Failures > 1)
}

// mayReceive asks the broker first after a failure: the limit may have been raised, and a broker that is away costs nothing.
func (l *lenderReceiver) mayReceive(ctx context.Context) error {
	if !l.exhausted() && l.maxBatch != 1 {
		return nil
	}
	c, err := l.countBacklog(ctx)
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
	if c.ready+c.inFlight == 0 && !l.unanswered {
		l.forgetUsed(ctx)
		return nil
	}
	return fmt.Errorf("stopped receiving, so that no message is moved to dead-letter queue %s. %s Fix the cause, raise that limit (in SQS, maxReceiveCount in the redrive policy), and run the drain again. "+
		"To go on at that risk instead, name a new spill with --spill, and drain %[1]s afterwards", text.Safe(l.terms.DeadLetters), l.used.Why)
}

// countUnanswered counts a receive whose messages may be hidden somewhere. They
// stay so for [source.Terms.Hidden], so failures within that time cannot hit one twice.
func (l *lenderReceiver) countUnanswered(ctx context.Context, cause error) error {
	l.maxBatch = 1
	if l.unanswered && time.Since(l.failed) < l.terms.Hidden-l.terms.Hidden/10 {
		return nil
	}
	l.unanswered, l.failed = true, time.Now()
	l.used.Receives++
	l.used.Failures++
	which := "A message that never arrived, so that its ID is unknown,"
	if l.used.ID != "" {
		which = "Message " + text.Safe(l.used.ID)
	}
	l.used.Why = fmt.Sprintf("%s may have had %d of the %s that queue %s allows (%s).",
		which, l.used.Receives, text.Plural(l.terms.MostReceives, "receive"), text.Safe(l.topic), text.Clip(text.Safe(cause.Error()), 500))
	_, err := l.spill.Audit(ctx, receivesEvent, l.used)
	return err
}

// countReturned counts the unacknowledged batch, if there is one, as going back to the queue.
func (l *lenderReceiver) countReturned(ctx context.Context) error {
	if l.unacked == nil {
		return nil
	}
	if l.unacked.Receives >= l.used.Receives {
		l.used.Receives, l.used.ID = l.unacked.Receives, l.unacked.ID
		l.used.Why = fmt.Sprintf("Message %s has had %d of the %s that queue %s allows, and went back to it after a failure of the drain.",
			text.Safe(l.used.ID), l.used.Receives, text.Plural(l.terms.MostReceives, "receive"), text.Safe(l.topic))
	}
	l.unacked, l.maxBatch, l.failed = nil, 1, time.Now()
	l.used.Failures++
	l.notify("%s", l.used.Why)
	_, err := l.spill.Audit(ctx, receivesEvent, l.used)
	return err
}

// forgetUsed clears the count, once the messages that it concerns have left the queue.
func (l *lenderReceiver) forgetUsed(ctx context.Context) {
	if l.used.Failures == 0 {
		return
	}
	l.used, l.unanswered = usedReceives{Topic: l.topic, Why: "The messages that went back to queue " + text.Safe(l.topic) + " are at no more risk."}, false
	_, _ = l.spill.Audit(ctx, receivesEvent, l.used) // Without it, a later run is only more careful.
}

// close records a batch that the run leaves unacknowledged.
func (l *lenderReceiver) close(ctx context.Context) {
	_ = l.countReturned(ctx) // The store may be what failed. No run receives before it can write there again, and the next batch shows its own count.
}
