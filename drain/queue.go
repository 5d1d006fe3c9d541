package drain

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/samber/lo"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/record/fetch"
	"github.com/spillway/spillway/internal/store"
	"github.com/spillway/spillway/internal/text"
	"github.com/spillway/spillway/source"
)

// queueRun is a run on a [source.Queue]. Each queue is partition 0 of its topic.
type queueRun struct {
	*run
	queue source.Queue
	// states has an entry for each topic. unfinished are those that still get turns.
	states, unfinished []*queueState
	progress           Progress
	// uncounted means that the broker counted only a part of the backlog.
	uncounted bool
	// acknowledged means that the broker took the last acknowledgement.
	acknowledged bool
}

// queueState is the part of a run that concerns one queue.
type queueState struct {
	*queueRun
	countCheck
	receiver receiver
	// left is how many more messages to take. The drain ends by this count, since producers may never let the queue be empty.
	left int64
	// nextOffset is the offset that the next staged message gets.
	nextOffset int64
}

func (q *queueRun) addQueue(topic string, waiting int64) *queueState {
	s := &queueState{queueRun: q, countCheck: countCheck{topic: topic}, left: waiting}
	q.states = append(q.states, s)
	return s
}

func (q *queueRun) drain(ctx context.Context) error {
	if err := q.check(ctx); err != nil {
		return err
	}
	parts := lo.Map(q.opts.Topics, func(topic string, _ int) spillway.Partition { return spillway.Partition{Topic: topic} })
	resumed := q.spill != nil
	if _, err := q.create(ctx, parts); err != nil {
		return err
	}
	if err := q.stopApplication(ctx); err != nil { // Taking a message is claiming it.
		return err
	}
	if gone, err := q.awaitConsumers(ctx); !gone || err != nil {
		return err
	}
	q.tellOfConsumers(ctx)
	q.progress.Total = q.total()
	if err := q.openReceivers(ctx, resumed); err != nil {
		return err
	}
	defer q.closeReceivers(ctx)
	q.unfinished = slices.Clone(q.states)
	return q.asWorker(ctx, func(ctx context.Context) error {
		err := q.takeAll(ctx)
		if errors.Is(err, store.ErrLeaseLost) {
			return err
		}
		return cmp.Or(err, q.compareCounts(ctx, err)) // While the leases keep other drains from changing the counts.
	})
}

// total returns how many messages the run expects to take, or 0 if that is unknown.
func (q *queueRun) total() (n int64) {
	if q.uncounted {
		return 0
	}
	for _, s := range q.states {
		n += s.left
	}
	return min(n, cmp.Or(q.opts.MaxRecords, n))
}

// takeAll gives the queues turns until each is done.
func (q *queueRun) takeAll(ctx context.Context) error {
	for len(q.unfinished) > 0 {
		before := q.progress.Done
		for _, s := range slices.Clone(q.unfinished) {
			done, err := s.turn(ctx)
			if err != nil {
				return err
			}
			if done && !q.opts.Follow {
				q.unfinished = slices.DeleteFunc(q.unfinished, func(other *queueState) bool { return other == s })
			}
		}
		if len(q.unfinished) > 0 && q.progress.Done == before {
			if err := sleep(ctx, poll); err != nil {
				return err
			}
		}
	}
	return nil
}

// turn takes from the queue if its lease is free: only one drain at a time can number its messages in order.
func (q *queueState) turn(ctx context.Context) (done bool, err error) {
	snap, err := q.spill.Snapshot(ctx)
	if err != nil {
		return false, err
	}
	p := byName(snap.Partitions)[spillway.Partition{Topic: q.topic}]
	if p == nil {
		return false, q.purged()
	}
	if !q.worker.Holds(p) {
		taken, err := q.worker.Take(ctx, snap, []*store.Partition{p})
		if err != nil || len(taken) == 0 {
			q.precounted = nil
			q.report(Progress{Done: q.progress.Done, Total: q.progress.Total, WaitingFor: WaitingForOthers, Note: "another drain holds the queue"})
			return false, err
		}
		p = taken[0]
	}
	if done, err = q.take(ctx, p); err != nil || len(snap.Live(store.Drainer)) == 1 {
		return done, err
	}
	q.releaseReceivers()
	q.shared = true // The other drain takes its turn.
	return done, q.worker.Release(ctx, []int64{p.ID})
}

// take stages the queue's messages until it is empty, or as many are taken as waited at the start.
// It is not done if the store is full, or under Follow when the next queue's turn has come.
func (q *queueState) take(ctx context.Context, p *store.Partition) (done bool, err error) {
	// If the store has gone past this run's last batch, another drain has taken messages.
	q.shared = q.shared || q.begun && p.Read.End() != q.nextOffset
	q.nextOffset = p.Read.End()
	heaviest, began := int64(1), time.Now()
	q.receiver.beginTurn(ctx)
	// A queue cannot be asked for so many bytes, so the count starts small and follows the sizes seen.
	for limit := int64(1); ; limit = max(1, min(4*limit, writeBytes/heaviest, int64(q.opts.WriteBatch))) {
		wanted := q.withinMaxRecords(int(limit))
		if wanted <= 0 {
			return true, nil
		}
		if q.full() {
			q.releaseReceivers() // The wait may be long, and a hold would keep the application out.
			q.report(Progress{Done: q.progress.Done, Total: q.progress.Total, WaitingFor: WaitingForRoom, Note: noteFull})
			return false, nil
		}
		if q.opts.Follow && time.Since(began) >= claimEvery {
			return false, nil
		}
		var b batch
		if err := q.retry(ctx, func() (err error) {
			b, err = q.receiver.next(ctx, p, wanted)
			q.left = max(q.left, b.leftAtLeast)
			return err
		}); err != nil || len(b.records) == 0 {
			q.report(q.progress)
			if err == nil && q.opts.Follow {
				err = q.compareAtFirstEmpty(ctx)
			}
			return true, err
		}
		n := int64(len(b.records))
		for i := range b.records {
			b.records[i].Topic, b.records[i].Partition, b.records[i].Offset = p.Topic, p.Number, q.nextOffset+int64(i)
			heaviest = max(heaviest, fetch.Weigh(b.records[i:i+1]))
		}
		numbered := store.Batch{Part: p.ID, Range: spillway.Range{From: q.nextOffset, To: q.nextOffset + n}, Records: b.records}
		if err := q.stageAndAcknowledge(ctx, numbered, b.acknowledge); err != nil {
			return false, err
		}
		q.tellAdvice(ctx)
		q.nextOffset += n
		q.progress.Done += n
		if !q.uncounted {
			q.progress.Total = max(q.progress.Total, q.progress.Done)
		}
		q.report(q.progress)
		reached := q.countDown(ctx, n)
		if err := ctx.Err(); err != nil {
			return true, err
		}
		if reached {
			q.receiver.endByCount()
			return true, nil
		}
	}
}

// withinMaxRecords cuts a batch's size to what MaxRecords still allows.
func (q *queueRun) withinMaxRecords(limit int) int {
	if q.opts.MaxRecords == 0 {
		return limit
	}
	return int(min(int64(limit), q.opts.MaxRecords-q.progress.Done))
}

// countDown takes n staged messages off the count, and reports whether that ends the queue's backlog.
func (q *queueState) countDown(ctx context.Context, n int64) (reached bool) {
	switch {
	case q.opts.Follow:
		return false
	case q.left <= 0: // The broker counted none and yet had some, so it counts again.
		q.left, _ = q.queue.Waiting(ctx, q.topic) // After a failure it is asked again.
		return false
	}
	q.left -= n
	return q.left <= 0
}

// stageAndAcknowledge commits a batch to the store, and only then lets the broker forget it.
func (q *queueRun) stageAndAcknowledge(ctx context.Context, batch store.Batch, acknowledge func(context.Context) error) error {
	ctx, cancel := withGrace(ctx)
	defer cancel()
	if err := q.stage(ctx, []store.Batch{batch}, spillway.Pending, nil); err != nil {
		return err
	}
	if err := cmp.Or(q.at(stepStaged), ctx.Err()); err != nil {
		return err
	}
	if err := q.retry(ctx, func() error { return acknowledge(ctx) }); errors.Is(err, source.ErrGroupActive) {
		q.notify("Staged %s that the application may get as well: %s.", text.Plural(batch.Len(), "message"), err)
		return nil
	} else if err != nil {
		err = fmt.Errorf("staged %s that the broker may deliver again, since it took no acknowledgement: %w", text.Plural(batch.Len(), "message"), err)
		// Follow outlives a cut connection, but not a broker that always refuses: it would stage the same messages for ever.
		if !q.opts.Follow || !q.acknowledged || ctx.Err() != nil {
			return err
		}
		q.acknowledged = false
		q.notify("The drain %s. It goes on.", err)
		return nil
	}
	q.acknowledged = true
	q.claimed += batch.Len()
	return nil
}
