package drain

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/store"
	"github.com/spillway/spillway/internal/test/storetest"
	"github.com/spillway/spillway/internal/test/testserver"
	"github.com/spillway/spillway/source"
	"github.com/spillway/spillway/staging"
)

// messages collects what a drain says.
type messages struct {
	mu    sync.Mutex
	lines []string
}

func (h *messages) add(s string) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.lines = append(h.lines, s)
}

func (h *messages) count(word string) int {
	h.mu.Lock()
	defer h.mu.Unlock()
	return strings.Count(strings.Join(h.lines, "\n"), word)
}

// startFollower starts a drain under Follow, and returns a function that ends it.
func startFollower(t *testing.T, src source.Source, st *staging.Store, opts Options) func() Result {
	ctx, cancel := context.WithCancel(t.Context())
	opts.Follow = true
	wait := inBackground(ctx, src, st, opts)
	stop := sync.OnceValue(func() Result {
		cancel()
		result, err := wait()
		if !errors.Is(err, context.Canceled) {
			t.Errorf("the follower ended with %v", err)
		}
		return result
	})
	t.Cleanup(func() { stop() })
	return stop
}

func awaitCount(t *testing.T, st *staging.Store, state spillway.State, n int64) {
	t.Helper()
	storetest.Eventually(t, "the ledger reaches its count of "+string(state), func() bool {
		ledger, _ := st.Ledger(t.Context(), "")
		return ledger.States[state] == n
	})
}

func onlySpill(t *testing.T, st *staging.Store) *store.Spill {
	t.Helper()
	spill, err := store.Of(st).Spill(t.Context(), "")
	check(t, err)
	return spill
}

func (f *fakeLog) grow(n int, end int64) {
	f.change(func() { f.parts[n].End, f.parts[n].Written = end, end })
}

func (f *fakeLog) awaitOffset(t *testing.T, n int, want int64) {
	t.Helper()
	storetest.Eventually(t, "the group moves", func() (there bool) {
		f.change(func() { there = f.offsets[part(n)] == want })
		return there
	})
}

func TestFollowYieldsToTheApplicationAndRestoresOffsets(t *testing.T) {
	t.Parallel()
	f, st, told := newFake(100, 10), newStore(t), &messages{}
	stop := startFollower(t, f, st, Options{Group: "app", Notify: told.add})
	awaitCount(t, st, spillway.Pending, 90)

	f.change(func() { f.members = application })
	f.grow(0, 150)
	awaitCount(t, st, spillway.Unclaimed, 50)
	f.change(func() { f.offsets[part(0)] = 120 })
	awaitCount(t, st, spillway.Released, 20)
	f.change(func() { f.members = nil })
	awaitCount(t, st, spillway.Pending, 120)

	f.change(func() { clear(f.offsets) })
	f.awaitOffset(t, 0, 150)
	got := stop()
	if told.count("the application is running") != 1 || told.count("have left") != 1 || !slices.Equal(got.Moves, []Move{{part(0), 10, 150}}) {
		t.Errorf("it said %q, and moved %v", told.lines, got.Moves)
	}
	events, err := onlySpill(t, st).Events(t.Context(), 0, 100)
	check(t, err)
	events = slices.DeleteFunc(events, func(e store.Event) bool { return e.Action != "claim" })
	if len(events) != 1 || !strings.Contains(string(events[0].Detail), `"before":10,"after":150}],"claimed":120`) {
		t.Errorf("three claims made the events %+v", events)
	}
}

func TestFullHoldsABacklogBackAndWhatIsStagedIsClaimed(t *testing.T) {
	t.Parallel()
	f, st, notes := newFake(3000, 0), newStore(t), &messages{}
	var full atomic.Bool
	f.onFetch = func(_ context.Context, want spillway.Range) error {
		full.Store(want.From == 270)
		return nil
	}
	startFollower(t, f, st, Options{Group: "app", Full: full.Load, Progress: func(p Progress) { notes.add(p.Note) }})
	awaitCount(t, st, spillway.Pending, 300)
	storetest.Eventually(t, "it stays full for some rounds", func() bool { return notes.count(noteFull) > 3 })
	f.awaitOffset(t, 0, 300)
	if staged(t, st) != 300 {
		t.Fatalf("%d are staged", staged(t, st))
	}
	full.Store(false)
	awaitCount(t, st, spillway.Pending, 3000)
}

func TestFollowersShareAndLetAnotherDrainThrough(t *testing.T) {
	t.Parallel()
	f, st := newFake(100, 0, 0, 0, 0), openStore(t, testserver.Postgres(t))
	first := startFollower(t, f, st, Options{Group: "app"})
	awaitCount(t, st, spillway.Pending, 400)
	startFollower(t, f, st, Options{Group: "app"})
	storetest.Eventually(t, "each keeps two partitions", func() bool {
		snap, err := onlySpill(t, st).Snapshot(t.Context())
		check(t, err)
		held := map[int64]int{}
		for _, p := range snap.Partitions {
			held[p.Drainer]++
		}
		return held[0] == 0 && len(held) == 2 && held[snap.Partitions[0].Drainer] == 2
	})
	f.grow(3, 110)
	wantLedger(t, mustRun(t, f, st, Options{}), "", counts{spillway.Pending: 410})
	first()
	for n := range 4 {
		f.grow(n, 200)
	}
	awaitCount(t, st, spillway.Pending, 800)
}

func TestFollowTakesTopicsAndNewPartitionsThroughAnOutage(t *testing.T) {
	t.Parallel()
	b := newBacklog(t, testserver.Kafka(t), 1, nil)
	second := &backlog{t, b.server, b.admin, b.src, b.server.Topic(t, 1, nil)}
	b.produce(b.producer(), orders(0, 20)...)
	second.produce(second.producer(), orders(0, 30)...)
	b.commit(5)
	st, away := newStore(t), &unavailableLog{Log: b.src}
	opts := Options{Group: b.name, Topics: []string{b.name, second.name}}
	_, err := Run(t.Context(), b.src, st, opts)
	wantError(t, err, true, "no offset for", second.name)
	opts.From = position(t, "earliest")
	wantLedger(t, mustRun(t, b.src, st, opts), "", counts{spillway.Pending: 45})

	widen := func(partition int32) {
		_, err := b.admin.CreatePartitions(t.Context(), 1, b.name)
		check(t, err)
		storetest.Eventually(t, "the partition is there", func() bool {
			parts, err := b.src.Partitions(t.Context(), []string{b.name})
			return err == nil && len(parts) > int(partition)
		})
		b.produce(b.producer(), orders(partition, 7)...)
	}
	widen(1) // Between two runs it needs no --from.
	wantLedger(t, mustRun(t, b.src, st, Options{}), "", counts{spillway.Pending: 52})

	stop := startFollower(t, away, st, Options{})
	second.produce(second.producer(), orders(0, 1)...)
	awaitCount(t, st, spillway.Pending, 53)
	away.calls.Store(3)
	widen(2)
	awaitCount(t, st, spillway.Pending, 60)
	stop()
	group, err := b.src.Group(t.Context(), b.name)
	check(t, err)
	if len(group.Offsets) != 4 || group.Offsets[spillway.Partition{Topic: second.name}] != 31 || group.Offsets[spillway.Partition{Topic: b.name, Number: 2}] != 7 {
		t.Errorf("the group stands at %v", group.Offsets)
	}
}

// unavailableLog fails so many calls of Partitions.
type unavailableLog struct {
	source.Log
	calls atomic.Int32
}

func (o *unavailableLog) Partitions(ctx context.Context, topics []string) ([]source.Partition, error) {
	if o.calls.Add(-1) >= 0 {
		return nil, source.ErrUnavailable
	}
	return o.Log.Partitions(ctx, topics)
}

func TestFollowAPlainCopyAndAQueue(t *testing.T) {
	t.Parallel()
	f, st := newFake(10, noOffset), newStore(t)
	startFollower(t, f, st, Options{Topics: []string{"orders"}, From: position(t, "4")})
	awaitCount(t, st, spillway.Pending, 6)
	f.grow(0, 20)
	awaitCount(t, st, spillway.Pending, 16)

	q, st, rounds := &fakeQueue{}, newStore(t), 0
	startFollower(t, q, st, Options{Topics: []string{"jobs"}, Full: func() bool {
		rounds++
		if rounds == 2 { // After it has found the queue empty.
			q.send(9)
		}
		return rounds == 3
	}})
	awaitCount(t, st, spillway.Pending, 9)
}
