package drain

import (
	"cmp"
	"context"
	"time"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/text"
	"github.com/spillway/spillway/source"
)

const (
	// settleFor is how long counts that disagree are made again, since a broker may count an
	// acknowledgement or a requeue a moment after it has answered. A loss is given three times as long.
	settleFor = 750 * time.Millisecond
	// consumersEvery is how often a drain looks for a consumer that has come since its start.
	consumersEvery = time.Second
	// lastCountFor bounds the count of a run that has failed or is interrupted, whose broker may be away.
	lastCountFor = 3 * time.Second
)

// tally keeps the balance of one queue, from the moment at which the run first takes from it.
type tally struct {
	balance
	begun bool
	// oldest is when the oldest message was sent, or zero. looked is when consumers were last looked for.
	oldest, looked time.Time
	// next is the offset that follows this run's last batch. If the store has gone further, another drain has taken messages.
	next int64
	// emptied means that a run which follows has compared the counts, when it first found the queue empty.
	// missing is what that showed: new messages would hide it from the count at the end.
	emptied bool
	missing *Count
}

func readingOf(b source.Backlog) reading {
	r := reading{held: b.Ready + *b.InFlight + *b.Delayed, rough: b.Estimated, produced: b.Produced, consumers: *b.Consumers > 0, inFlight: *b.InFlight > 0}
	if b.AtLeast {
		r.failed = "that takes reading it all"
	}
	return r
}

// read counts a queue, and returns the time of its oldest message if the broker knows it.
func (q *queueRun) read(ctx context.Context, t *tally) (r reading, oldest time.Time) {
	_, grouped := q.queue.(source.Grouped)
	lender, lends := q.queue.(source.Lender)
	var err error
	if counter, ok := q.queue.(source.Counter); ok {
		var backlogs map[spillway.Partition]source.Backlog
		backlogs, err = counter.Backlog(ctx, q.opts.Group, []string{t.topic})
		b, _ := backlogOf(t.topic, backlogs)
		r, oldest = readingOf(b), b.Oldest
	}
	switch {
	case err != nil:
	case grouped: // A drain that holds the group is among its consumers, and then only Take tells of the others.
		r.consumers, r.inFlight = r.consumers && q.group.holds[t.topic] == nil, false
	case lends:
		r.rough = true
		if t.deadLetters != "" {
			if n, err := lender.Waiting(ctx, t.deadLetters); err == nil { // The login may lack the right, and the queue's own counts still tell.
				r.dead = &n
			}
		}
	default: // What is in flight may come from statistics that are seconds older.
		r.held, err = q.queue.Waiting(ctx, t.topic)
	}
	if err != nil {
		r.failed = text.Safe(err.Error())
	}
	return r, oldest
}

// begin makes the count from which a queue's balance starts, unless there is one.
func (q *queueRun) begin(ctx context.Context, t *tally) {
	if t.begun {
		return
	}
	if l := q.loans[t.topic]; l != nil {
		t.deadLetters = l.terms.DeadLetters
	}
	if b, ok := q.counted[t.topic]; ok {
		t.before, t.oldest = readingOf(b), b.Oldest
	} else {
		t.before, t.oldest = q.read(ctx, t)
		t.shared = t.shared || t.before.consumers || t.before.inFlight
	}
	t.begun, t.looked = true, time.Now()
}

// received notes a batch, and returns an acknowledge that notes its success.
func (q *queueRun) received(topic string, records []spillway.Record, acknowledge func(context.Context) error) func(context.Context) error {
	t, n := q.tallies[topic], int64(len(records))
	if expirer, ok := q.queue.(source.Expirer); ok {
		for i := 0; i < len(records) && !t.expiring; i++ {
			t.expiring = expirer.Expires(&records[i])
		}
	}
	t.doubtful += n
	return func(ctx context.Context) error {
		err := acknowledge(ctx)
		if err == nil {
			t.taken, t.doubtful, n = t.taken+n, t.doubtful-n, 0
		}
		return err
	}
}

// lookForConsumers finds an application that comes and goes between the two counts, as one does that keeps crashing.
// It looks twice, since the first look may find the drain's own last subscription.
func (q *queueRun) lookForConsumers(ctx context.Context, t *tally) {
	_, grouped := q.queue.(source.Grouped)
	if _, counts := q.queue.(source.Counter); !counts || grouped || q.loans != nil || t.shared || time.Since(t.looked) < consumersEvery {
		return
	}
	if first, _ := q.read(ctx, t); first.consumers && sleep(ctx, poll) == nil {
		second, _ := q.read(ctx, t)
		t.shared = second.consumers
	}
	t.looked = time.Now()
}

// settle counts a queue until that agrees with what was taken, or has had the time to.
func (q *queueRun) settle(ctx context.Context, t *tally) Count {
	after, _ := q.read(ctx, t)
	for began, asked := time.Now(), false; ; {
		if !asked && t.compare(after).Verdict == CountsMissing {
			q.askRetention(ctx, t)
			asked = true
		}
		c, wait := t.compare(after), time.Duration(0)
		switch {
		case after.rough:
		case c.Verdict == CountsMissing:
			wait = 3 * settleFor
		case c.Verdict == CountsFewer && !t.shared, c.Verdict == CountsMore && !q.opts.Follow && growth(t.before.produced, after.produced) == 0:
			wait = settleFor
		}
		if time.Since(began) >= wait || sleep(ctx, poll) != nil {
			return c
		}
		again, _ := q.read(ctx, t)
		if again.failed != "" {
			return c
		}
		after = again
	}
}

// askRetention finds out whether the queue's own limits can have removed messages.
func (q *queueRun) askRetention(ctx context.Context, t *tally) {
	t.ttlUnknown = true
	if retainer, ok := q.queue.(source.Retainer); ok {
		limits, _ := retainer.Retention(ctx, []string{t.topic}) // The verdict says that they could not be read.
		if limit, known := limits[t.topic]; known {
			t.ttlUnknown = false
			t.expiring = t.expiring || limit.Time >= 0 && (t.oldest.IsZero() || time.Since(t.oldest) >= limit.Time-limit.Time/10)
		}
	}
}

// emptied compares the counts when a run that follows first finds a queue empty, if it has taken less than was there.
func (q *queueRun) emptied(ctx context.Context, t *tally) error {
	if !t.begun || t.emptied {
		return nil
	}
	t.emptied = true
	if t.taken >= t.before.held {
		return nil
	}
	if c := q.settle(ctx, t); c.Verdict == CountsMissing {
		t.missing = &c
		return q.gap(ctx, c.Detail)
	}
	return nil
}

// compareCounts adds a Count to the result for each queue that the run took from. failed is the run's error.
func (q *queueRun) compareCounts(ctx context.Context, failed error) (err error) {
	ctx, cancel := withGrace(ctx)
	defer cancel()
	counting := ctx
	if failed != nil {
		counting, cancel = context.WithTimeout(ctx, lastCountFor)
		defer cancel()
	}
	var gaps []string
	for _, topic := range q.opts.Topics {
		switch t := q.tallies[topic]; {
		case t.missing != nil:
			q.counts = append(q.counts, *t.missing)
		case t.begun:
			c := q.settle(counting, t)
			q.counts = append(q.counts, c)
			if c.Verdict == CountsMissing {
				gaps = append(gaps, c.Detail)
			}
		}
	}
	for _, gap := range gaps {
		err = cmp.Or(err, q.gap(ctx, gap))
	}
	return err
}

// gap tells of messages that may be lost, and records that in the store.
func (q *queueRun) gap(ctx context.Context, why string) error {
	q.gaps = append(q.gaps, why)
	q.notify("%s", why)
	_, err := q.spill.Audit(ctx, "gap", map[string]string{"why": why})
	return err
}
