package drain

import (
	"context"
	"time"

	"github.com/spillway/spillway/internal/text"
	"github.com/spillway/spillway/source"
)

// occupied reports whether the application has a consumer on the queues, or holds messages of
// theirs. counted is false for a broker that does not count consumers, or has groups to do so by.
func (r *run) occupied(ctx context.Context, queue source.Queue) (occupied, counted bool, err error) {
	counter, ok := queue.(source.Counter)
	if _, grouped := queue.(source.Grouped); grouped || !ok {
		return false, false, nil
	}
	backlogs, err := counter.Backlog(ctx, "", r.opts.Topics)
	for _, b := range backlogs {
		if _, lends := queue.(source.Lender); lends || b.Consumers != nil { // A lender's consumers show only by what they hold.
			occupied, counted = occupied || b.Consumers != nil && *b.Consumers > 0 || b.InFlight != nil && *b.InFlight > 0, true
		}
	}
	return occupied, counted, err
}

// cannotWait reports whether Wait is set, and there is no telling when the consumers have left.
func (r *run) cannotWait(ctx context.Context, queue source.Queue) (bool, error) {
	if r.opts.Wait == 0 {
		return false, nil
	}
	_, counted, err := r.occupied(ctx, queue)
	return !counted && err == nil, err
}

// awaitConsumers waits, for as long as Wait allows, until the application has left the queues, and counts
// them again. What it held goes back to their heads then, and would be staged after any message taken sooner.
func (q *queueRun) awaitConsumers(ctx context.Context) (gone bool, err error) {
	if q.opts.Wait == 0 {
		return true, nil
	}
	for ends, told := time.Now().Add(q.opts.Wait), false; ; told = true {
		var occupied, counted bool
		if err := q.patiently(ctx, func() (err error) {
			occupied, counted, err = q.occupied(ctx, q.queue)
			return err
		}); err != nil || !counted {
			return err == nil, err
		}
		switch {
		case !occupied:
			return true, q.patiently(ctx, func() error { return q.recount(ctx) })
		case !time.Now().Before(ends):
			q.blocked = BlockedLiveMembers
			return false, nil
		case !told:
			q.notify("Waiting up to %s for the application to leave %s.", text.Duration(q.opts.Wait), listOf(q.opts.Topics))
		}
		q.note("waiting for the consumers to leave")
		if err := sleep(ctx, poll); err != nil {
			return false, err
		}
	}
}

func (q *queueRun) recount(ctx context.Context) (err error) {
	q.progress.Total = 0
	for _, topic := range q.opts.Topics {
		if q.left[topic], err = q.queue.Waiting(ctx, topic); err != nil {
			return err
		}
		q.progress.Total += q.left[topic]
	}
	if most := q.opts.MaxRecords; most > 0 {
		q.progress.Total = min(q.progress.Total, most)
	}
	return nil
}
