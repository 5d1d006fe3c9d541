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
	// recountFor is how long counts that disagree are made again, since a broker may count an
	// acknowledgement or a requeue a moment after it has answered. A loss is given three times as long.
	recountFor = 750 * time.Millisecond
	// lastCountFor bounds the count of a run that has failed or is interrupted, whose broker may be away.
	lastCountFor = 3 * time.Second
)

// countBacklog returns what a [source.Counter] says of the queue, and nothing for another source.
func (q *queueState) countBacklog(ctx context.Context) (brokerCount, error) {
	counter, ok := q.queue.(source.Counter)
	if !ok {
		return brokerCount{}, nil
	}
	backlogs, err := counter.Backlog(ctx, q.opts.Group, []string{q.topic})
	c, _ := sumBacklogs(q.topic, backlogs)
	return c, err
}

// countNow counts the queue. A failure is no error of the drain's, and shows in the verdict.
func (q *queueState) countNow(ctx context.Context) brokerCount {
	c, err := q.receiver.count(ctx)
	if err != nil {
		c.failed = text.Safe(err.Error())
	}
	return c
}

// countBefore makes the first count, unless there is one.
func (q *queueState) countBefore(ctx context.Context) {
	if q.begun {
		return
	}
	if q.precounted != nil {
		q.before = *q.precounted
	} else {
		q.before = q.countNow(ctx)
		q.shared = q.shared || q.before.consumers > 0 || q.before.inFlight > 0
	}
	q.begun, q.consumersCounted = true, time.Now()
}

// track counts received records, and returns them as a batch that counts as taken once it is acknowledged.
func (q *queueState) track(records []spillway.Record, acknowledge func(context.Context) error) batch {
	if expirer, ok := q.queue.(source.Expirer); ok {
		for i := 0; i < len(records) && !q.expiring; i++ {
			q.expiring = expirer.Expires(&records[i])
		}
	}
	n := int64(len(records))
	q.unacknowledged += n
	return batch{records: records, acknowledge: func(ctx context.Context) error {
		err := acknowledge(ctx)
		if err == nil {
			q.taken, q.unacknowledged, n = q.taken+n, q.unacknowledged-n, 0
		}
		return err
	}}
}

// countAfter counts a queue until that agrees with what was taken, or has had the time to.
func (q *queueState) countAfter(ctx context.Context) Count {
	after := q.countNow(ctx)
	for began, asked := time.Now(), false; ; {
		if !asked && q.compare(after).Verdict == CountsMissing {
			q.askRetention(ctx)
			asked = true
		}
		c, wait := q.compare(after), time.Duration(0)
		switch {
		case after.estimated:
		case c.Verdict == CountsMissing:
			wait = 3 * recountFor
		case c.Verdict == CountsFewer && !q.shared, c.Verdict == CountsMore && !q.opts.Follow && growth(q.before.produced, after.produced) == 0:
			wait = recountFor
		}
		if time.Since(began) >= wait || sleep(ctx, poll) != nil {
			return c
		}
		again := q.countNow(ctx)
		if again.failed != "" {
			return c
		}
		after = again
	}
}

// askRetention finds out whether the queue's own limits can have removed messages.
func (q *queueState) askRetention(ctx context.Context) {
	q.ttlUnknown = true
	if retainer, ok := q.queue.(source.Retainer); ok {
		limits, _ := retainer.Retention(ctx, []string{q.topic}) // The verdict says that they could not be read.
		if limit, known := limits[q.topic]; known {
			q.ttlUnknown = false
			q.expiring = q.expiring || limit.Time >= 0 && (q.before.oldest.IsZero() || time.Since(q.before.oldest) >= limit.Time-limit.Time/10)
		}
	}
}

// compareAtFirstEmpty compares the counts when a run that follows first finds a queue empty, if it has taken less than was there.
func (q *queueState) compareAtFirstEmpty(ctx context.Context) error {
	if !q.begun || q.wasEmpty {
		return nil
	}
	q.wasEmpty = true
	if q.taken >= q.before.held {
		return nil
	}
	if c := q.countAfter(ctx); c.Verdict == CountsMissing {
		q.missing = &c
		return q.recordGap(ctx, c.Detail)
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
	for _, s := range q.states {
		switch {
		case s.missing != nil:
			q.counts = append(q.counts, *s.missing)
		case s.begun:
			c := s.countAfter(counting)
			q.counts = append(q.counts, c)
			if c.Verdict == CountsMissing {
				gaps = append(gaps, c.Detail)
			}
		}
	}
	for _, gap := range gaps {
		err = cmp.Or(err, q.recordGap(ctx, gap))
	}
	return err
}

// recordGap tells of messages that may be lost, and records that in the store.
func (q *queueRun) recordGap(ctx context.Context, why string) error {
	q.gaps = append(q.gaps, why)
	q.notify("%s", why)
	_, err := q.spill.Audit(ctx, "gap", map[string]string{"why": why})
	return err
}
