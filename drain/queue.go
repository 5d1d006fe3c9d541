package drain

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/errkind"
	"github.com/spillway/spillway/internal/store"
	"github.com/spillway/spillway/internal/text"
	"github.com/spillway/spillway/source"
)

// queueRun is a run on a [source.Queue]. Each queue is partition 0 of its topic.
type queueRun struct {
	*run
	queue source.Queue
	// left is how many messages each queue had at the start, less those taken since.
	left     map[string]int64
	progress Progress
	group    groupRun
	loans    map[string]*loan
	tallies  map[string]*tally
	// unfinished are the queues that still get turns.
	unfinished []spillway.Partition
	// acknowledged means that the broker took the last acknowledgement.
	acknowledged bool
}

// checkQueue checks the options against the broker, and returns how many messages wait in each queue.
func (r *run) checkQueue(ctx context.Context, queue source.Queue) (map[string]int64, error) {
	if r.opts.IfExpired != "" || r.opts.IfTruncated != "" {
		return nil, errkind.Usage("--if-expired and --if-truncated decide about records that are staged and not claimed, and at %s a drain claims each as it stages it: leave them out", r.address)
	}
	if grouped, ok := queue.(source.Grouped); ok {
		return r.checkGrouped(ctx, grouped)
	}
	o := r.opts
	cannotWait, errWait := r.cannotWait(ctx, queue)
	for _, option := range []struct {
		flag string
		set  bool
	}{
		{"--group", o.Group != ""}, {"--from", o.From.kind != unset}, {"--until", o.Until.kind != unset},
		{"--partition", len(o.Partitions) > 0}, {"--copy-only", o.CopyOnly}, {"--wait", cannotWait},
	} {
		if option.set {
			return nil, errkind.Usage("%s does not work with %s: a queue has no groups or offsets, and reading a message takes it. Leave it out", option.flag, r.address)
		}
	}
	if len(o.Topics) == 0 {
		return nil, errkind.Usage("spill %s has no queue yet: name one with --topic", o.Spill)
	}
	known, unlisted := queue.Topics(ctx) // Some brokers count a queue that they cannot list.
	waiting := map[string]int64{}
	for _, topic := range o.Topics {
		if unlisted == nil && !slices.Contains(known, topic) {
			return nil, r.unknown(ctx, "topic", topic, queue.Topics)
		}
		n, err := queue.Waiting(ctx, topic)
		if err != nil {
			return nil, err
		}
		waiting[topic] = n
	}
	if errWait != nil { // Only here, since the checks above say more of a queue that is not there.
		return nil, errWait
	}
	if err := r.checkFragile(ctx, queue); err != nil {
		return nil, err
	}
	r.tellAdvice(ctx, queue)
	return waiting, r.checkLender(ctx, queue)
}

// tellOfConsumers warns that a drain does not get what the application takes meanwhile.
func (r *run) tellOfConsumers(ctx context.Context, queue source.Queue) {
	counter, ok := queue.(source.Counter)
	if !ok {
		return
	}
	if _, grouped := queue.(source.Grouped); grouped { // Nothing is taken while its group has a consumer.
		return
	}
	backlogs, err := counter.Backlog(ctx, "", r.opts.Topics)
	if err != nil && ctx.Err() == nil {
		r.notify("Whether the application still consumes %s was not checked: %s.", listOf(r.opts.Topics), err)
	}
	for _, topic := range r.opts.Topics {
		if n := backlogs[spillway.Partition{Topic: topic}].Consumers; n != nil && *n > 0 {
			r.notify("Queue %s has %s. The drain shares the messages with the application, and cannot take those that it holds. %s",
				text.Safe(topic), text.Plural(int64(*n), "live consumer"), orderAdvice(ctx, queue, topic))
		}
	}
}

func (r *run) drainQueue(ctx context.Context, queue source.Queue) error {
	waiting, err := r.checkQueue(ctx, queue)
	if err != nil {
		return err
	}
	o, q := r.opts, &queueRun{run: r, queue: queue, left: waiting, tallies: map[string]*tally{}}
	var parts []spillway.Partition
	for _, topic := range o.Topics {
		q.progress.Total += waiting[topic]
		q.tallies[topic] = &tally{balance: balance{topic: topic}}
		parts = append(parts, spillway.Partition{Topic: topic})
	}
	if o.MaxRecords > 0 {
		q.progress.Total = min(q.progress.Total, o.MaxRecords)
	}
	if r.uncounted {
		q.progress.Total = 0
	}
	resumed := r.spill != nil
	if _, err := r.create(ctx, parts); err != nil {
		return err
	}
	if err := r.stopApplication(ctx); err != nil { // Taking a message is claiming it.
		return err
	}
	if gone, err := q.awaitConsumers(ctx); !gone || err != nil {
		return err
	}
	r.tellOfConsumers(ctx, queue)
	if q.loans, err = q.borrow(ctx, resumed); err != nil {
		return err
	}
	defer q.group.release()
	defer q.handBackAll(ctx)
	q.unfinished = parts
	return r.asWorker(ctx, func(ctx context.Context) error {
		err := q.takeAll(ctx)
		if errors.Is(err, store.ErrLeaseLost) {
			return err
		}
		return cmp.Or(err, q.compareCounts(ctx, err)) // While the leases keep other drains from changing the counts.
	})
}

// takeAll gives the queues turns until each is done.
func (q *queueRun) takeAll(ctx context.Context) error {
	for len(q.unfinished) > 0 {
		before := q.progress.Done
		for _, name := range slices.Clone(q.unfinished) {
			done, err := q.turn(ctx, name)
			if err != nil {
				return err
			}
			if done && !q.opts.Follow {
				q.unfinished = slices.DeleteFunc(q.unfinished, func(p spillway.Partition) bool { return p == name })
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

// turn takes from a queue if its lease is free: only one drain at a time can number its messages in order.
func (q *queueRun) turn(ctx context.Context, name spillway.Partition) (done bool, err error) {
	snap, err := q.spill.Snapshot(ctx)
	if err != nil {
		return false, err
	}
	p := byName(snap.Partitions)[name]
	if p == nil {
		return false, q.purged()
	}
	if !q.worker.Holds(p) {
		taken, err := q.worker.Take(ctx, snap, []*store.Partition{p})
		if err != nil || len(taken) == 0 {
			delete(q.counted, p.Topic)
			q.report(Progress{q.progress.Done, q.progress.Total, "another drain holds the queue"})
			return false, err
		}
		p = taken[0]
	}
	if done, err = q.take(ctx, p); err != nil || len(snap.Live(store.Drainer)) == 1 {
		return done, err
	}
	q.group.release()
	q.tallies[p.Topic].shared = true // The other drain takes its turn.
	return done, q.worker.Release(ctx, []int64{p.ID})
}

// take stages a queue's messages until it is empty, or as many are taken as waited at the start.
// It is not done if the store is full, or under Follow when the next queue's turn has come.
func (q *queueRun) take(ctx context.Context, p *store.Partition) (done bool, err error) {
	next, heaviest, began := p.Read.End(), int64(1), time.Now()
	tally := q.tallies[p.Topic]
	tally.shared = tally.shared || tally.begun && next != tally.next
	defer func() { tally.next = next }()
	if _, grouped := q.queue.(source.Grouped); !grouped {
		q.begin(ctx, tally)
	}
	// A queue cannot be asked for so many bytes, so the count starts small and follows the sizes seen.
	for limit := int64(1); ; limit = max(1, min(4*limit, writeBytes/heaviest, int64(q.opts.WriteBatch))) {
		if most := q.opts.MaxRecords; most > 0 {
			if limit = min(limit, most-q.progress.Done); limit <= 0 {
				return true, nil
			}
		}
		if q.full() {
			q.group.release() // The wait may be long, and a hold would keep the application out.
			q.report(Progress{q.progress.Done, q.progress.Total, noteFull})
			return false, nil
		}
		if q.opts.Follow && time.Since(began) >= claimEvery {
			return false, nil
		}
		q.lookForConsumers(ctx, tally)
		var records []spillway.Record
		var acknowledge func(context.Context) error
		if err := q.patiently(ctx, func() (err error) {
			if l := q.loans[p.Topic]; l != nil {
				records, acknowledge, err = l.next(ctx, p, next, int(limit))
			} else {
				records, acknowledge, err = q.receive(ctx, p, &next, int(limit))
			}
			return err
		}); err != nil || len(records) == 0 {
			q.report(q.progress)
			if err == nil && q.opts.Follow {
				err = q.emptied(ctx, tally)
			}
			return true, err
		}
		n := int64(len(records))
		for i := range records {
			records[i].Topic, records[i].Partition, records[i].Offset = p.Topic, p.Number, next+int64(i)
			heaviest = max(heaviest, weigh(records[i:i+1]))
		}
		if err := q.keep(ctx, store.Batch{Part: p.ID, Range: spillway.Range{From: next, To: next + n}, Records: records}, acknowledge); err != nil {
			return false, err
		}
		q.tellAdvice(ctx, q.queue)
		next += n
		q.progress.Done += n
		if !q.uncounted {
			q.progress.Total = max(q.progress.Total, q.progress.Done)
		}
		q.report(q.progress)
		// Where the broker counted none and yet has some, it counts again: producers may never let the queue be empty.
		counted := q.left[p.Topic] > 0
		if q.left[p.Topic] -= n; !counted && !q.opts.Follow {
			q.left[p.Topic], _ = q.queue.Waiting(ctx, p.Topic) // After a failure it is asked again.
		}
		if !q.opts.Follow && counted && q.left[p.Topic] <= 0 || ctx.Err() != nil {
			if l := q.loans[p.Topic]; l != nil && ctx.Err() == nil {
				l.overtaken()
			}
			return true, ctx.Err()
		}
	}
}

// keep stages a batch, and only then lets the broker forget it.
func (q *queueRun) keep(ctx context.Context, batch store.Batch, acknowledge func(context.Context) error) error {
	ctx, cancel := withGrace(ctx)
	defer cancel()
	if err := q.stage(ctx, []store.Batch{batch}, spillway.Pending); err != nil {
		return err
	}
	if err := cmp.Or(q.at(stepStaged), ctx.Err()); err != nil {
		return err
	}
	if err := q.patiently(ctx, func() error { return acknowledge(ctx) }); errors.Is(err, source.ErrGroupActive) {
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
