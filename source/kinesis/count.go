package kinesis

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/concurrent"
	"github.com/spillway/spillway/internal/text"
	"github.com/spillway/spillway/source"
)

// Kinesis counts nothing, so a backlog is counted by reading it. That takes from the application's share of each shard, and is bounded.
const (
	defaultCountFor = 5 * time.Second
	recountFor      = time.Second
	maxCounted      = 500_000
	countEvery      = 500 * time.Millisecond
	// hideTotalsFor is how long the totals are withheld once records have been consumed or produced that were not counted.
	hideTotalsFor = time.Minute
)

// countState is what a group knows of its backlog.
type countState struct {
	shardCounts map[string]*shardCount
	// todo and expired are those of the last count.
	todo            []task
	expired         []lease
	hideTotalsUntil time.Time
}

// shardCount counts one shard from its checkpoint on. Later counts read only what is new.
type shardCount struct {
	head       *cursor
	checkpoint position
	// waiting holds the user records from the checkpoint to head. The time of each is its arrival.
	waiting            []position
	consumed, produced int64
	// tail counts what arrives in a shard that head has not caught up with.
	tail *cursor
}

// Backlog counts each unfinished shard's user records, for about five seconds at most. A partition's number is that in its shard's ID.
// The first call watches leases that have an owner, for up to a fifth of [Config.Idle], to tell whether that is alive.
func (s *Source) Backlog(ctx context.Context, group string, topics []string) (map[spillway.Partition]source.Backlog, error) {
	topics, err := s.readBy(ctx, group, topics)
	if err != nil {
		return nil, err
	}
	backlogs := map[spillway.Partition]source.Backlog{}
	for _, topic := range topics {
		g := s.group(group, topic)
		err := g.count(ctx)
		if err == nil {
			g.report(backlogs)
		}
		g.stateMu.Unlock()
		if err != nil {
			return nil, err
		}
	}
	return backlogs, nil
}

// readBy returns those of the streams that the application reads, and fails if that is none, or cannot be told.
func (s *Source) readBy(ctx context.Context, table string, streams []string) ([]string, error) {
	if len(streams) == 1 && table != "" {
		return streams, nil
	}
	leases, err := s.leases(ctx, table)
	if err != nil {
		return nil, err
	}
	read := slices.DeleteFunc(slices.Clone(streams), func(stream string) bool {
		return !slices.ContainsFunc(leases, func(l lease) bool { named, _ := streamOf(l); return named == stream })
	})
	switch named, _ := streamOf(leases[0]); {
	case len(read) > 0:
		return read, nil
	case len(streams) == 0:
		return nil, fmt.Errorf("%s has no stream: check the region", s.Address())
	case named == "":
		return nil, fmt.Errorf("lease table %s is for one stream, and does not say which. Give -t one of: %s", text.Safe(table), text.Safe(text.List(streams, 10)))
	}
	return nil, fmt.Errorf("table %s has no lease for %s: check -t and the region", text.Safe(table), text.Safe(text.List(streams, 10)))
}

// watchFor is how long leases are watched for a report. By default that is over one of the KCL's renewals; a drain waits for several.
func (s *Source) watchFor() time.Duration { return s.idle / 5 }

// watch looks at the leases until each owner has renewed one, or has had the time to.
func (g *group) watch(ctx context.Context) (map[string]lease, error) {
	for {
		leases, err := g.readLeases(ctx)
		if _, unsure, _ := g.workers.classify(g.watchFor()); err != nil || len(unsure) == 0 {
			return leases, err
		}
		if err := concurrent.Sleep(ctx, g.pollEvery()/2); err != nil {
			return nil, err
		}
	}
}

// remainingTasks returns what the application has left to do.
func (g *group) remainingTasks(ctx context.Context) (todo []task, expired []lease, err error) {
	leases, errLeases := g.watch(ctx)
	if errLeases != nil && !errors.Is(errLeases, errNotRead) {
		return nil, nil, errLeases
	}
	shards, _, err := g.shards(ctx, g.stream)
	if err != nil {
		return nil, nil, err
	} else if errLeases != nil {
		return nil, nil, errLeases
	}
	return g.tasks(shards, leases)
}

// count brings the shards' counts up to now. After a first count that took a while, the checkpoints and the ends are no longer of one moment.
func (g *group) count(ctx context.Context) error {
	if g.countState.shardCounts == nil {
		began := time.Now()
		if err := g.countUpTo(ctx, g.countFor); err != nil || time.Since(began) < recountFor {
			return err
		}
	}
	return g.countUpTo(ctx, min(g.countFor, recountFor))
}

func (g *group) countUpTo(ctx context.Context, limit time.Duration) (err error) {
	c := &g.countState
	if c.todo, c.expired, err = g.remainingTasks(ctx); err != nil {
		return err
	}
	deadline, most := time.Now().Add(limit), maxCounted/max(1, len(c.todo))
	shardCounts, jumped := map[string]*shardCount{}, make([]bool, len(c.todo))
	for _, job := range c.todo {
		shardCounts[job.id] = cmp.Or(c.shardCounts[job.id], &shardCount{})
	}
	err = concurrent.Each(4*concurrency, c.todo, func(i int, job task) (err error) {
		jumped[i], err = shardCounts[job.id].update(ctx, g, job, deadline, most)
		return err
	})
	if slices.Contains(jumped, true) {
		c.hideTotalsUntil = time.Now().Add(hideTotalsFor)
	}
	c.shardCounts = shardCounts
	return err
}

// update moves the count to the task's checkpoint, and reads on. jumped means that the checkpoint has gone where it cannot follow.
func (c *shardCount) update(ctx context.Context, g *group, job task, deadline time.Time, most int) (jumped bool, err error) {
	fresh := c.head == nil
	if !fresh && job.from != c.checkpoint {
		back := !job.from.numbered() || !job.from.after(c.checkpoint)
		jumped = back || !c.head.caughtUp && job.from.after(c.head.at)
		c.head.gap = ""
	}
	if fresh || jumped {
		c.head, c.waiting = g.cursor(job.shard, job.from, countEvery), nil
	}
	c.head.shard, c.checkpoint = job.shard, job.from
	c.drop()
	// A head that is behind only has to stay well ahead of the checkpoint.
	wanted := most
	if !fresh && !c.head.caughtUp {
		wanted = min(most, pageRecords)
	}
	if !fresh && c.head.caughtUp && len(c.waiting) >= most {
		c.head.caughtUp = c.head.ended
	}
	for first := true; !c.head.ended && len(c.waiting) < wanted && (first || !c.head.caughtUp); first = false {
		if !c.head.caughtUp && (!first && time.Now().After(deadline) || c.head.due.After(deadline)) {
			break
		}
		entries, err := c.head.read(ctx)
		if err != nil {
			return jumped, err
		}
		for _, e := range entries {
			c.waiting = append(c.waiting, position{e.sequence, e.sub, e.record.Timestamp})
		}
		c.drop()
		if c.tail == nil {
			c.produced += int64(len(entries))
		}
	}
	if c.tail == nil && !c.head.caughtUp {
		c.tail = g.cursor(job.shard, position{sequence: latest}, countEvery)
		if !fresh {
			jumped = true // What arrived since the last count is not all in the total.
		}
	}
	if c.tail == nil || job.closed || c.tail.ended {
		return jumped, nil
	}
	whole, err := c.readTail(ctx, time.Now().Add(g.countFor))
	return jumped || !whole && !fresh, err
}

// readTail counts what has arrived since the last count, and reports whether that was all: it may be many pages.
func (c *shardCount) readTail(ctx context.Context, deadline time.Time) (whole bool, err error) {
	for {
		entries, err := c.tail.read(ctx)
		c.produced += int64(len(entries))
		if err != nil || c.tail.caughtUp || c.tail.due.After(deadline) {
			return c.tail.caughtUp, err
		}
	}
}

// drop counts the records up to the checkpoint as consumed.
func (c *shardCount) drop() {
	n := slices.IndexFunc(c.waiting, func(p position) bool { return p.after(c.checkpoint) })
	if n < 0 {
		n = len(c.waiting)
	}
	c.waiting, c.consumed = c.waiting[n:], c.consumed+int64(n)
}

func (g *group) report(into map[spillway.Partition]source.Backlog) {
	live, _, _ := g.workers.classify(g.watchFor())
	for id, t := range g.countState.shardCounts {
		b := source.Backlog{Ready: int64(len(t.waiting)), AtLeast: !t.head.caughtUp, Consumers: new(len(live))}
		if time.Now().After(g.countState.hideTotalsUntil) {
			b.Produced, b.Consumed = new(t.produced), new(t.consumed)
		}
		if len(t.waiting) > 0 {
			b.Oldest = t.waiting[0].at
		}
		into[spillway.Partition{Topic: g.stream, Number: number(id)}] = b
	}
}
