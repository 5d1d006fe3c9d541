package drain

import (
	"context"
	"slices"
	"time"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/errkind/outage"
	"github.com/spillway/spillway/internal/store"
	"github.com/spillway/spillway/internal/text"
	"github.com/spillway/spillway/source"
)

// BlockedInFlight means that a queue counts waiting messages and hands none out, as it does
// while others hold the messages before them. The rest is staged and claimed.
const BlockedInFlight = "in_flight"

// overdue is how long after its time a hidden message, or a true count, is still waited for.
const overdue = 3 * time.Second

// lenderReceiver receives from a [source.Lender]. It stages a message that comes
// twice once, and decides when the backlog has ended, which no single answer shows.
type lenderReceiver struct {
	baseReceiver
	receiveLimit
	lender source.Lender
	terms  source.Terms
	// began divides the backlog from new messages. moved is when some of the backlog was last taken.
	began, moved time.Time
	// What was in flight at the start is the application's, unless an earlier drain may have died with it.
	heldByApplication, heldByEarlierDrain bool

	dedup         deduplicator
	toldOfRepeats bool
}

func newLenderReceiver(ctx context.Context, q *queueState, lender source.Lender, resumed bool) (*lenderReceiver, error) {
	l := &lenderReceiver{baseReceiver: baseReceiver{q}, lender: lender, began: time.Now()}
	var c brokerCount
	if err := q.retry(ctx, func() (err error) {
		if c, err = q.countBacklog(ctx); err == nil {
			l.terms, err = lender.Terms(ctx, q.topic)
		}
		return err
	}); err != nil {
		return nil, err
	}
	if err := l.loadUsed(ctx); err != nil {
		return nil, err
	}
	l.dedup, l.deadLetters = deduplicator{run: q.run, maxBatch: l.terms.Most}, l.terms.DeadLetters
	if c.inFlight > 0 {
		l.heldByApplication, l.heldByEarlierDrain = !resumed, resumed
		unless := ""
		if resumed {
			unless = ", unless another drain received them"
		}
		q.notify("Queue %s has about %s in flight, so the application may be running%s. The drain shares the messages with it, and cannot take those that it holds. If order matters, stop the application and give --wait.",
			text.Safe(q.topic), text.Plural(c.inFlight, "message"), unless)
	}
	return l, nil
}

func (l *lenderReceiver) count(ctx context.Context) (brokerCount, error) {
	c, err := l.countBacklog(ctx)
	if err != nil {
		return c, err
	}
	c.estimated = true
	if l.deadLetters != "" {
		if n, err := l.lender.Waiting(ctx, l.deadLetters); err == nil { // The login may lack the right, and the queue's own counts still tell.
			c.dead = &n
		}
	}
	return c, nil
}

func (l *lenderReceiver) next(ctx context.Context, p *store.Partition, limit int) (batch, error) {
	if l.moved.IsZero() {
		l.moved = time.Now()
	}
	for called, empty := time.Now(), 0; ; {
		// Taken before the receive, so that the last try begins after the wait has ended, however slow the machine.
		idle, stillHidden := time.Since(l.moved), l.heldByEarlierDrain && time.Since(l.began) <= l.terms.Hidden+overdue
		records, acknowledge, err := l.receive(ctx, limit)
		if err != nil {
			return batch{}, err
		}
		b, err := l.dedup.drop(ctx, p, l.nextOffset, l.track(records, acknowledge))
		if err != nil {
			return batch{}, err
		}
		if len(b.records) < len(records) && !l.toldOfRepeats {
			l.toldOfRepeats = true
			l.notify("Queue %s has delivered staged messages again. They are acknowledged, and not staged twice.", text.Safe(l.topic))
		}
		if len(b.records) > 0 {
			old := slices.ContainsFunc(b.records, func(r spillway.Record) bool { return r.Timestamp.Before(l.began) })
			if old || stillHidden { // The backlog goes on, whatever was counted.
				b.leftAtLeast = int64(len(b.records)) + 1
			}
			acknowledge := b.acknowledge
			b.acknowledge = func(ctx context.Context) error {
				err := acknowledge(ctx)
				if old {
					l.moved = time.Now()
				}
				return err
			}
			return b, nil
		}
		empty++
		if len(records) > 0 { // All are staged already.
			empty = 0
			if err := b.acknowledge(ctx); err != nil {
				return batch{}, err
			}
			limit = l.withinMaxRecords(max(limit, min(4*len(records), 64)))
			if time.Since(called) < claimEvery || !l.opts.Follow && time.Since(l.moved) < outage.Limit {
				continue
			}
		}
		if l.opts.Follow {
			return batch{}, nil
		}
		if empty == 1 { // One answer can be empty by chance, while the counts are too old to show it.
			continue
		}
		if ended, err := l.ended(ctx, idle); ended || err != nil {
			return batch{}, err
		}
	}
}

// ended is asked after a receive that brought nothing new, and began when the backlog had not
// moved for idle. It tells the user what stays in the queue.
func (l *lenderReceiver) ended(ctx context.Context, idle time.Duration) (bool, error) {
	c, err := l.countBacklog(ctx)
	if err != nil {
		return false, err
	}
	wait, what := l.terms.Hidden+overdue, "hidden messages"
	if c.inFlight == 0 || !l.heldByApplication && !l.heldByEarlierDrain { // Nobody is known to hold any, so those counted may be the drain's own, and long deleted.
		wait, what = max(l.terms.Hidden, l.terms.CountAge)+overdue, "the queue's counts to settle"
	}
	if idle <= wait && (c.ready > 0 || c.inFlight > 0 && !l.heldByApplication) {
		l.note(WaitingForCounts, "waiting up to "+text.Duration(wait)+" for "+what)
		return false, sleep(ctx, poll)
	}
	if c.ready+c.inFlight == 0 {
		l.forgetUsed(ctx)
	}
	if c.ready > 0 {
		l.blocked = BlockedInFlight
	}
	if c.ready+c.inFlight+c.delayed > 0 {
		l.notify("Queue %s hands out no more, and still counts about %s visible, %s in flight and %s delayed. Those stay in the queue, for the application or a later drain.",
			text.Safe(l.topic), text.Count(c.ready), text.Count(c.inFlight), text.Count(c.delayed))
	}
	return true, nil
}

// endByCount tells the user why a drain ends though messages still come.
func (l *lenderReceiver) endByCount() {
	l.notify("The drain has taken as many messages as queue %s counted, and the last were sent after its start, so it ends. Older ones may remain, since the count is approximate and new messages can pass them. To see what is left, run lag.",
		text.Safe(l.topic))
}
