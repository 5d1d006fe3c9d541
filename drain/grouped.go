package drain

import (
	"context"
	"errors"
	"time"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/errkind"
	"github.com/spillway/spillway/internal/store"
	"github.com/spillway/spillway/internal/text"
	"github.com/spillway/spillway/source"
)

// checkGrouped is checkQueue for a queue with groups. Without topics, it takes those that have the group.
func (r *run) checkGrouped(ctx context.Context, queue source.Grouped) (_ map[string]int64, err error) {
	o := &r.opts
	if o.Group == "" || o.CopyOnly || o.From.kind != unset || o.Until.kind != unset || len(o.Partitions) > 0 {
		return nil, errkind.Usage("at %s, a drain takes a group's messages from the oldest on, and cannot copy without consuming. Give --group, and leave out --copy-only, --from, --until and --partition", r.address)
	}
	topics, named := o.Topics, len(o.Topics) > 0
	if !named {
		if topics, err = queue.Topics(ctx); err != nil {
			return nil, err
		}
	}
	backlogs, err := queue.Backlog(ctx, o.Group, topics)
	if missing, ok := errors.AsType[*source.UnknownTopicError](err); ok {
		return nil, r.unknown(ctx, "topic", missing.Topic, queue.Topics)
	} else if err != nil {
		return nil, err
	}
	waiting := map[string]int64{}
	r.counted = map[string]source.Backlog{}
	for _, topic := range topics {
		b, ok := backlogOf(topic, backlogs)
		if !ok && named {
			return nil, errkind.Usage("%s has no group %s: leave out that --topic", text.Safe(topic), text.Safe(o.Group))
		} else if !ok {
			continue
		}
		if waiting[topic] = b.Ready; b.InFlight != nil {
			waiting[topic] += *b.InFlight
		}
		if *b.Consumers == 0 && o.Stop == nil {
			r.counted[topic] = b
		}
		if b.AtLeast {
			r.uncounted = true
			r.notify("At least %s wait in %s. The rest were not counted, since that takes reading them.", text.Plural(b.Ready, "record"), text.Safe(topic))
		}
		if b.Consumers != nil && *b.Consumers > 0 && waiting[topic] > 0 && o.Stop == nil {
			r.notify("The group has %s on %s. Nothing is taken until it has none.", text.Plural(int64(*b.Consumers), "live consumer"), text.Safe(topic))
		}
		if !named {
			o.Topics = append(o.Topics, topic)
		}
	}
	r.tellAdvice(ctx, queue)
	return waiting, nil
}

// backlogOf adds up the counts of a topic's partitions. Of those that may be unknown, only Produced is left nil.
func backlogOf(topic string, backlogs map[spillway.Partition]source.Backlog) (all source.Backlog, found bool) {
	var inFlight, delayed, produced int64
	totalled := true
	var consumers int
	for p, b := range backlogs {
		if p.Topic != topic {
			continue
		}
		found, all.Ready, all.AtLeast = true, all.Ready+b.Ready, all.AtLeast || b.AtLeast
		if b.InFlight != nil {
			inFlight += *b.InFlight
		}
		if b.Delayed != nil {
			delayed += *b.Delayed
		}
		if b.Produced != nil {
			produced += *b.Produced
		}
		all.Estimated, totalled = all.Estimated || b.Estimated, totalled && b.Produced != nil
		if !b.Oldest.IsZero() && (all.Oldest.IsZero() || b.Oldest.Before(all.Oldest)) {
			all.Oldest = b.Oldest
		}
		if b.Consumers != nil {
			consumers = max(consumers, *b.Consumers)
		}
	}
	all.InFlight, all.Delayed, all.Consumers = &inFlight, &delayed, &consumers
	if found && totalled {
		all.Produced = &produced
	}
	return all, found
}

// groupRun is what a queueRun remembers of a queue with groups.
type groupRun struct {
	asked, said map[string]bool
	repeats     map[string]*repeats
	// since is when live consumers were first in the way.
	since time.Time
	holds map[string]func()
}

// release makes way for the application, or for another drain.
func (g *groupRun) release() {
	for _, release := range g.holds {
		release()
	}
	clear(g.holds)
}

// receive takes the next messages. Those that the broker has lost are given numbers from next on, for the ledger to count.
func (q *queueRun) receive(ctx context.Context, p *store.Partition, next *int64, limit int) ([]spillway.Record, func(context.Context) error, error) {
	queue, ok := q.queue.(source.Grouped)
	if !ok {
		records, acknowledge, err := q.queue.Receive(ctx, p.Topic, limit)
		return records, q.received(p.Topic, records, acknowledge), err
	}
	g, tally := &q.group, q.tallies[p.Topic]
	if g.asked == nil {
		g.asked, g.said, g.holds = map[string]bool{}, map[string]bool{}, map[string]func(){}
	}
	if g.repeats == nil {
		g.repeats = map[string]*repeats{}
	}
	if !g.asked[p.Topic] { // A loss may lie past the last message that was counted.
		g.asked[p.Topic], g.repeats[p.Topic] = true, &repeats{spill: q.spill, most: max(q.opts.WriteBatch, defaultWriteBatch)}
		q.left[p.Topic]++
	}
	for {
		t, err := queue.Take(ctx, q.opts.Group, p.Topic, limit)
		if err != nil {
			return nil, nil, err
		}
		if t.Release != nil {
			g.holds[p.Topic] = t.Release
		}
		for _, note := range t.Notes {
			if !g.said[note] && len(g.said) < 20 {
				g.said[note] = true
				q.notify("%s", note)
			}
		}
		if len(t.Members) > 0 {
			tally.shared = tally.shared || tally.begun
			delete(q.counted, p.Topic)
			if again, err := q.outwait(ctx, t); !again {
				return nil, nil, err
			}
			continue
		}
		for _, gap := range t.Gaps {
			if err := q.gap(ctx, gap); err != nil {
				return nil, nil, err
			}
		}
		if t.More {
			if q.left[p.Topic] = max(q.left[p.Topic], int64(len(t.Records))+1); len(t.Records) == 0 && t.Lost == 0 {
				continue
			}
		}
		q.begin(ctx, tally) // Only a Take shows that the consumers have gone. A group's backlog includes what that holds.
		if t.Lost == 0 && len(t.Records) == 0 {
			return nil, nil, nil
		}
		t.Acknowledge, tally.lost = q.received(p.Topic, t.Records, t.Acknowledge), tally.lost+t.Lost
		if t.Lost > 0 {
			lost := store.Batch{Part: p.ID, Range: spillway.Range{From: *next, To: *next + t.Lost}, Lost: true}
			if err := q.stage(ctx, []store.Batch{lost}, spillway.Pending); err != nil {
				return nil, nil, err
			}
			*next += t.Lost
		}
		// Where nothing is left to stage, the next batch is larger, as far as the sizes seen allow.
		room := 64
		if t.Unique && len(t.Records) > 0 {
			room = int(writeBytes / (weigh(t.Records)/int64(len(t.Records)) + 1))
			if t.Records, t.Acknowledge, err = g.repeats[p.Topic].drop(ctx, p, *next, t.Records, t.Acknowledge); err != nil {
				return nil, nil, err
			}
		}
		if len(t.Records) > 0 {
			return t.Records, t.Acknowledge, nil
		}
		if err := q.patiently(ctx, func() error { return t.Acknowledge(ctx) }); err != nil && !errors.Is(err, source.ErrGroupActive) {
			return nil, nil, err
		}
		limit = max(limit, min(4*limit, q.opts.WriteBatch, room))
		if most := q.opts.MaxRecords; most > 0 {
			limit = min(limit, int(most-q.progress.Done))
		}
	}
}

// outwait waits a little for live consumers to stop, if the options allow it.
func (q *queueRun) outwait(ctx context.Context, t source.Taken) (again bool, err error) {
	if q.opts.Follow { // Its next turn comes anyway.
		return false, nil
	}
	if q.group.since.IsZero() {
		q.group.since = time.Now()
	}
	wait := q.opts.Wait
	if q.stopped {
		wait = max(wait, 2*t.Timeout)
	}
	if time.Since(q.group.since) >= wait {
		q.blocked, q.members = BlockedLiveMembers, append(q.members, t.Members...)
		return false, nil
	}
	q.note("waiting for the group's consumers to fall silent")
	err = sleep(ctx, poll)
	return err == nil, err
}
