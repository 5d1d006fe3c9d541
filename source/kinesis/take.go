package kinesis

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/spillway/spillway/internal/concurrent"
	"github.com/spillway/spillway/internal/text"
	"github.com/spillway/spillway/source"
)

const (
	// maxBufferedBytes is the memory above which no further page is read. Each of those being read may have 10 MiB.
	maxBufferedBytes = 32 << 20
	// entryBytes is about what an entry takes besides its key and value.
	entryBytes = 256
)

// takeState is what a group has read and not yet checkpointed. It goes through the stream
// in passes, each to the end as it stood when the pass began.
type takeState struct {
	readers map[string]*reader
	// shards and until are those of the pass. shards is nil between passes.
	shards []shard
	until  time.Time
	// reported holds the gaps that were reported.
	reported map[string]bool
}

// reader is one shard's cursor, and the records that it has read ahead.
type reader struct {
	*cursor
	// checkpoint is what the lease must say for buffered to be what follows it.
	checkpoint position
	buffered   []entry
	// done means that the pass needs no more of the shard.
	done bool
}

// Take returns the records that follow the checkpoints, of the shards whose parents are finished.
// It returns none, and no More, once it has reached the end as it stood at the first call; the next
// call begins anew. While a worker renews a lease of the stream, it takes nothing.
func (s *Source) Take(ctx context.Context, group, topic string, limit int) (source.Taken, error) {
	if err := s.checkOpen(); err != nil {
		return source.Taken{}, err
	}
	g := s.group(group, topic)
	defer g.stateMu.Unlock()
	t, err := g.take(ctx, limit)
	if errors.Is(err, source.ErrGroupActive) { // The next look tells who it was.
		return source.Taken{More: true}, nil
	}
	if err != nil || !t.More {
		g.takeState.shards = nil
	}
	return t, err
}

func (g *group) take(ctx context.Context, limit int) (t source.Taken, err error) {
	leases, err := g.readLeases(ctx)
	if err != nil {
		return t, err
	}
	switch live, unsure, _ := g.workers.classify(g.idle); {
	case len(live) > 0:
		return source.Taken{Members: members(live), Timeout: g.idle, Notes: []string{fmt.Sprintf(
			"Leaving the records of %s while the application has a live worker: one that has renewed a lease within %s.", text.Safe(g.stream), text.Duration(g.idle))}}, nil
	case len(unsure) > 0:
		g.takeState.shards = nil
		return source.Taken{More: true, Notes: []string{fmt.Sprintf(
			"Leases in %s still have an owner. The drain begins once they have gone %s without being renewed.", text.Safe(g.table), text.Duration(g.idle))}}, concurrent.Sleep(ctx, g.pollEvery())
	}
	todo, expired, err := g.pass(ctx, leases)
	if err != nil {
		return t, err
	}
	t = source.Taken{More: true, Notes: g.describeLatest(todo)}
	if len(expired) > 0 {
		t.Gaps = g.unreported(g.describeExpired(expired[0]))
		if t.Gaps != nil {
			return t, nil
		}
		return t, g.finish(ctx, expired[0], expired[0].key[len(g.prefix):], leases)
	}
	todo = slices.DeleteFunc(todo, func(job task) bool { return job.blocked })
	if err := g.fill(ctx, todo); err != nil {
		return t, err
	}
	return g.collect(ctx, t, todo, leases, limit)
}

// pollEvery is how often leases are read while their owners are watched.
func (s *Source) pollEvery() time.Duration { return min(s.idle/10, 500*time.Millisecond) }

// pass begins a pass if none is under way, and returns its tasks. The shards are listed after the leases were read, so they hold all that these name.
func (g *group) pass(ctx context.Context, leases map[string]lease) (todo []task, expired []lease, err error) {
	k := &g.takeState
	if k.shards != nil {
		if todo, expired, err = g.tasks(k.shards, leases); err == nil {
			return todo, expired, nil
		}
	}
	if k.shards, k.until, err = g.shards(ctx, g.stream); err != nil {
		return nil, nil, err
	}
	for _, sh := range k.shards {
		if r := k.readers[sh.id]; r != nil {
			r.shard, r.done = sh, false
		}
	}
	return g.tasks(k.shards, leases)
}

// unreported returns the gap if it has not been reported. A gap is reported by one call and passed by a later one, when the caller has recorded it.
func (g *group) unreported(gap string) []string {
	if gap == "" || g.takeState.reported[gap] {
		return nil
	}
	g.takeState.reported[gap] = true
	return []string{gap}
}

// fill gives each task a reader, and reads a page for those that have nothing. It waits for a call to be due only if there is nothing else to do.
func (g *group) fill(ctx context.Context, todo []task) error {
	readers, size := map[string]*reader{}, 0
	var toRead []*reader
	for _, job := range todo {
		r, checkpoint := g.takeState.readers[job.id], position{sequence: trimHorizon}
		if job.lease != nil {
			checkpoint = job.lease.checkpoint
		}
		if r == nil || r.checkpoint != checkpoint {
			r = &reader{cursor: g.cursor(job.shard, job.from, callEvery), checkpoint: checkpoint}
		}
		readers[job.id] = r
		if len(r.buffered) == 0 && !r.done && !r.ended {
			toRead = append(toRead, r)
		}
		for i := range r.buffered {
			size += entryBytes + r.buffered[i].record.Size()
		}
	}
	g.takeState.readers = readers
	if len(toRead) == 0 || size > maxBufferedBytes {
		return nil
	}
	slices.SortStableFunc(toRead, func(a, b *reader) int { return a.due.Compare(b.due) })
	soon := time.Now()
	if size == 0 && toRead[0].due.After(soon) {
		soon = toRead[0].due.Add(callEvery / 4)
	}
	var reads errgroup.Group
	for _, r := range toRead[:min(len(toRead), concurrency)] {
		if !r.due.After(soon) {
			reads.Go(func() (err error) {
				r.buffered, err = r.read(ctx)
				// Only an empty page at the tail proves the end. A closed shard is read to its own.
				r.done = !r.shard.closed && (r.caughtUp && len(r.buffered) == 0 || r.reached.After(g.takeState.until))
				return err
			})
		}
	}
	return reads.Wait()
}

// move is a checkpoint that an acknowledgement makes.
type move struct {
	task
	reader *reader
	to     position
}

// collect puts what the readers hold into t, and finishes the shards that are all staged.
func (g *group) collect(ctx context.Context, t source.Taken, todo []task, leases map[string]lease, limit int) (source.Taken, error) {
	for _, job := range todo {
		r := g.takeState.readers[job.id]
		t.Notes, r.notes = append(t.Notes, r.notes...), nil
		if len(r.buffered) > 0 || r.ended {
			t.Gaps = append(t.Gaps, g.unreported(r.gap)...)
		} else if r.gap != "" { // An idle shard looks just so, and its checkpoint stays.
			t.Notes = append(t.Notes, r.gap)
		}
	}
	if len(t.Gaps) > 0 {
		return t, nil
	}
	var moves []move
	t.More = false
	for _, job := range todo {
		r := g.takeState.readers[job.id]
		if r.ended && len(r.buffered) == 0 {
			return source.Taken{More: true, Notes: t.Notes}, g.finish(ctx, job.leaseOrNew(g.prefix), job.id, leases)
		}
		t.More = t.More || len(r.buffered) > 0 || !r.done
		part := r.buffered[:min(len(r.buffered), limit-len(t.Records))]
		for _, e := range part {
			t.Records = append(t.Records, e.record)
		}
		if len(part) > 0 {
			moves = append(moves, move{job, r, part[len(part)-1].position})
		}
	}
	if len(moves) > 0 {
		t.Unique, t.Acknowledge = true, func(ctx context.Context) error { return g.acknowledge(ctx, moves) }
	}
	return t, nil
}

// leaseOrNew returns the task's lease, or that which [group.create] makes at TRIM_HORIZON.
func (t task) leaseOrNew(prefix string) lease {
	if t.lease != nil {
		return *t.lease
	}
	return lease{key: prefix + t.id, checkpoint: position{sequence: trimHorizon}}
}

// acknowledge moves the checkpoints. It may be called again after a failure.
func (g *group) acknowledge(ctx context.Context, moves []move) error {
	if err := g.checkOpen(); err != nil {
		return err
	}
	g.stateMu.Lock()
	defer g.stateMu.Unlock()
	return concurrent.Each(concurrency, moves, func(_ int, m move) error {
		if m.reader.checkpoint == m.to {
			return nil
		}
		if m.lease == nil { // It is created where it belongs: a crash must not leave it before the start that was given.
			if err := g.create(ctx, m.shard, m.to); err != nil {
				return err
			}
		}
		if err := g.checkpoint(ctx, m.leaseOrNew(g.prefix), m.to); err != nil {
			return err
		}
		r := m.reader
		r.checkpoint, r.gap = m.to, ""
		r.buffered = slices.DeleteFunc(r.buffered, func(e entry) bool { return !e.after(m.to) })
		return nil
	})
}

// finish marks a shard as ended, once all of it is staged. The leases of its children come first, as in the KCL:
// a worker that finds the parent ended does not create them. A merged child waits for its last parent.
func (g *group) finish(ctx context.Context, l lease, id string, leases map[string]lease) error {
	shards, _, err := g.shards(ctx, g.stream) // It may have closed during the pass.
	if err != nil {
		return err
	}
	g.takeState.shards = shards
	at := slices.IndexFunc(shards, func(sh shard) bool { return sh.id == id })
	if at >= 0 && !slices.ContainsFunc(shards, func(sh shard) bool { return slices.Contains(sh.parents, id) }) { // The application would never read those keys again.
		delete(g.takeState.readers, id)
		return fmt.Errorf("%s of %s seemed to end, but Kinesis lists no shard after it: %w", text.Safe(id), text.Safe(g.stream), source.ErrUnavailable)
	}
	ended, done := maps.Clone(leases), l
	done.checkpoint = position{sequence: shardEnd}
	ended[id] = done
	todo, _, err := g.tasks(shards, ended)
	if err != nil {
		return err
	}
	if _, leased := leases[id]; !leased {
		if at < 0 { // It has just expired.
			return nil
		}
		if err := g.create(ctx, shards[at], l.checkpoint); err != nil {
			return err
		}
	}
	for _, child := range todo {
		if child.lease == nil && !child.blocked && slices.Contains(child.parents, id) {
			if err := g.create(ctx, child.shard, child.from); err != nil {
				return err
			}
		}
	}
	return g.checkpoint(ctx, l, done.checkpoint)
}
