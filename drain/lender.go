package drain

import (
	"context"
	"slices"
	"time"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/errkind"
	"github.com/spillway/spillway/internal/store"
	"github.com/spillway/spillway/internal/text"
	"github.com/spillway/spillway/source"
)

// BlockedInFlight means that a queue counts waiting messages and hands none out, as it does
// while others hold the messages before them. The rest is staged and claimed.
const BlockedInFlight = "in_flight"

// overdue is how long after its time a hidden message, or a true count, is still waited for.
const overdue = 3 * time.Second

// loan is a run on one queue of a [source.Lender]. It stages a message that comes
// twice once, and decides when the backlog has ended, which no single answer shows.
type loan struct {
	*queueRun
	lender source.Lender
	terms  source.Terms
	topic  string
	// began divides the backlog from new messages. moved is when some of the backlog was last taken.
	began, moved time.Time
	// What was in flight at the start is the application's, unless an earlier drain may have died with it.
	theirs, orphans bool

	repeats       repeats
	toldOfRepeats bool
	receives
}

// borrow returns a loan for each queue, or nil for another kind of broker. resumed means that the spill is older than this run.
func (q *queueRun) borrow(ctx context.Context, resumed bool) (map[string]*loan, error) {
	lender, ok := q.queue.(source.Lender)
	if !ok {
		return nil, nil
	}
	loans := map[string]*loan{}
	for _, topic := range q.opts.Topics {
		l := &loan{queueRun: q, lender: lender, topic: topic, began: time.Now()}
		var inFlight int64
		if err := q.patiently(ctx, func() (err error) {
			if _, inFlight, _, err = l.count(ctx); err == nil {
				l.terms, err = lender.Terms(ctx, topic)
			}
			return err
		}); err != nil {
			return nil, err
		}
		if err := l.loadSpent(ctx); err != nil {
			return nil, err
		}
		l.repeats = repeats{spill: q.spill, most: l.terms.Most}
		if l.theirs, l.orphans = inFlight > 0 && !resumed, inFlight > 0 && resumed; inFlight > 0 {
			unless := ""
			if resumed {
				unless = ", unless another drain received them"
			}
			q.notify("Queue %s has about %s in flight, so the application may be running%s. The drain shares the messages with it, and cannot take those that it holds. If order matters, stop the application and give --wait.",
				text.Safe(topic), text.Plural(inFlight, "message"), unless)
		}
		loans[topic] = l
	}
	return loans, nil
}

// checkLender passes on a lender's warnings. It refuses a spill from another address, since queues have only names to tell them apart.
func (r *run) checkLender(ctx context.Context, queue source.Queue) error {
	lender, ok := queue.(source.Lender)
	if !ok {
		return nil
	}
	if r.spill != nil && r.spill.Address != r.address {
		return errkind.Usage("spill %s came from %s, not from %s: name a new one with --spill", r.spill.Name, text.Safe(r.spill.Address), text.Safe(r.address))
	}
	for _, topic := range r.opts.Topics {
		terms, err := lender.Terms(ctx, topic)
		if err != nil {
			return err
		}
		for _, warning := range terms.Warnings {
			r.notify("%s", warning)
		}
	}
	return nil
}

func (l *loan) count(ctx context.Context) (ready, inFlight, delayed int64, err error) {
	backlogs, err := l.lender.Backlog(ctx, "", []string{l.topic})
	b := backlogs[spillway.Partition{Topic: l.topic}]
	if b.InFlight != nil {
		inFlight = *b.InFlight
	}
	if b.Delayed != nil {
		delayed = *b.Delayed
	}
	return b.Ready, inFlight, delayed, err
}

// next returns messages that are not staged yet, to be numbered from next. Unless the run follows, none means the end.
func (l *loan) next(ctx context.Context, p *store.Partition, next int64, limit int) ([]spillway.Record, func(context.Context) error, error) {
	if l.moved.IsZero() {
		l.moved = time.Now()
	}
	for called, empty := time.Now(), 0; ; {
		// Taken before the receive, so that the last try begins after the wait has ended, however slow the machine.
		idle, orphansDue := time.Since(l.moved), time.Since(l.began) > l.terms.Hidden+overdue
		records, acknowledge, err := l.receive(ctx, limit)
		if err != nil {
			return nil, nil, err
		}
		received := len(records)
		acknowledge = l.received(l.topic, records, acknowledge)
		if records, acknowledge, err = l.repeats.drop(ctx, p, next, records, acknowledge); err != nil {
			return nil, nil, err
		}
		if len(records) < received && !l.toldOfRepeats {
			l.toldOfRepeats = true
			l.notify("Queue %s has delivered staged messages again. They are acknowledged, and not staged twice.", text.Safe(l.topic))
		}
		if len(records) > 0 {
			old := slices.ContainsFunc(records, func(r spillway.Record) bool { return r.Timestamp.Before(l.began) })
			if old || l.orphans && !orphansDue { // The backlog goes on, whatever was counted.
				l.left[l.topic] = max(l.left[l.topic], int64(len(records))+1)
			}
			return records, func(ctx context.Context) error {
				err := acknowledge(ctx)
				if old {
					l.moved = time.Now()
				}
				return err
			}, nil
		}
		if empty++; received > 0 {
			empty = 0
			if err := acknowledge(ctx); err != nil {
				return nil, nil, err
			}
			if limit = max(limit, min(4*received, 64)); l.opts.MaxRecords > 0 {
				limit = min(limit, int(l.opts.MaxRecords-l.progress.Done))
			}
			if time.Since(called) < claimEvery || !l.opts.Follow && time.Since(l.moved) < patience {
				continue
			}
		}
		if l.opts.Follow {
			return nil, nil, nil
		}
		if empty == 1 { // One answer can be empty by chance, while the counts are too old to show it.
			continue
		}
		if ended, err := l.ended(ctx, idle); ended || err != nil {
			return nil, nil, err
		}
	}
}

// ended is asked after a receive that brought nothing new, and began when the backlog had not
// moved for idle. It tells the user what stays in the queue.
func (l *loan) ended(ctx context.Context, idle time.Duration) (bool, error) {
	ready, inFlight, delayed, err := l.count(ctx)
	if err != nil {
		return false, err
	}
	wait, what := l.terms.Hidden+overdue, "hidden messages"
	if inFlight == 0 || !l.theirs && !l.orphans { // Nobody is known to hold any, so those counted may be the drain's own, and long deleted.
		wait, what = max(l.terms.Hidden, l.terms.CountAge)+overdue, "the queue's counts to settle"
	}
	if idle <= wait && (ready > 0 || inFlight > 0 && !l.theirs) {
		l.note("waiting up to " + text.Duration(wait) + " for " + what)
		return false, sleep(ctx, poll)
	}
	if ready+inFlight == 0 {
		l.forgetSpent(ctx)
	}
	if ready > 0 {
		l.blocked = BlockedInFlight
	}
	if ready+inFlight+delayed > 0 {
		l.notify("Queue %s hands out no more, and still counts about %s visible, %s in flight and %s delayed. Those stay in the queue, for the application or a later drain.",
			text.Safe(l.topic), text.Count(ready), text.Count(inFlight), text.Count(delayed))
	}
	return true, nil
}

// overtaken tells the user why a drain ends though messages still come.
func (l *loan) overtaken() {
	l.notify("The drain has taken as many messages as queue %s counted, and the last were sent after its start, so it ends. Older ones may remain, since the count is approximate and new messages can pass them. To see what is left, run lag.",
		text.Safe(l.topic))
}
