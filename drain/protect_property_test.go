package drain

import (
	"context"
	"errors"
	"flag"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/store"
	"github.com/spillway/spillway/internal/store/ranges"
	"github.com/spillway/spillway/internal/test/seeded"
	"github.com/spillway/spillway/source"
	"github.com/spillway/spillway/staging"
)

var protectAll = flag.Bool("protect.all", false, "run every case of the protection's property test, and not about a quarter")

// watched is a partition with a consumer that behaves as Kafka's do. It can act between any two calls of a pass.
type watched struct {
	*fakeLog
	t     *rapid.T
	store *staging.Store
	// position is the consumer's next offset, which runs ahead of its commit. It is noOffset until the consumer has started.
	position int64
	// handled is what the consumer has really seen, and copied what the spill has ever held.
	handled, copied ranges.Set
	// endangered means that retention has acted, or the group has been deleted.
	endangered bool
	// expires means that the topic has a retention, and during that a pass is under way.
	expires, during bool
}

func (w *watched) upTo(n int64, label string) int64 { return rapid.Int64Range(0, n).Draw(w.t, label) }

func (w *watched) act() {
	p := &w.parts[0]
	switch rapid.SampledFrom([]string{"produce", "expire and jump", "poll and commit", "poll", "commit", "retention", "restart"}).Draw(w.t, "event") {
	case "poll":
		w.poll()
	case "commit":
		w.commit()
	case "poll and commit":
		w.poll()
		w.commit()
	case "produce":
		p.End += 1 + w.upTo(30, "produced")
		p.Written = p.End
	case "retention":
		w.expire()
	case "restart":
		w.position = noOffset
	case "expire and jump":
		w.expire()
		w.poll()
		w.commit()
	}
}

func (w *watched) expire() {
	if p := &w.parts[0]; w.expires { // About where the group stands, on either side.
		p.Start = max(p.Start, min(p.End, w.offsets[p.Partition]+rapid.Int64Range(-3, 12).Draw(w.t, "expired")))
		w.endangered = true
	}
}

func (w *watched) poll() {
	p := &w.parts[0]
	if offset, ok := w.offsets[p.Partition]; ok && w.position == noOffset {
		w.position = offset
	}
	if w.position < p.Start {
		w.position = rapid.SampledFrom([]int64{p.End, p.Start}).Draw(w.t, "reset")
	}
	to := w.position + w.upTo(p.End-w.position, "polled")
	w.handled, w.position = w.handled.Add(spillway.Range{From: w.position, To: to}), to
}

func (w *watched) commit() {
	if w.position != noOffset {
		w.offsets[part(0)] = w.position
	}
}

func (w *watched) interfere() {
	if w.during {
		w.change(w.act)
	}
}

func (w *watched) Group(ctx context.Context, name string) (source.Group, error) {
	w.interfere()
	return w.fakeLog.Group(ctx, name)
}

func (w *watched) Partitions(ctx context.Context, topics []string) ([]source.Partition, error) {
	w.interfere()
	return w.fakeLog.Partitions(ctx, topics)
}

func (w *watched) offsetsIn(states ...spillway.State) (set ranges.Set) {
	spill, err := store.Of(w.store).Spill(w.t.Context(), "app")
	require.NoError(w.t, err)
	snap, err := spill.Snapshot(w.t.Context())
	require.NoError(w.t, err)
	offsets, err := spill.Offsets(w.t.Context(), snap.Partitions[0].ID, store.All, 1<<30, states...)
	require.NoError(w.t, err)
	var each []spillway.Range
	for _, offset := range offsets {
		each = append(each, spillway.Range{From: offset, To: offset + 1})
	}
	return ranges.Of(each...)
}

func (w *watched) pass(opts ProtectOptions) Protection {
	opts.Group, opts.Topics = "app", []string{"orders"}
	got, err := Protect(w.t.Context(), w, w.store, opts)
	if !errors.Is(err, errCrash) {
		require.NoError(w.t, err)
	}
	return got
}

func (w *watched) step() {
	switch rapid.SampledFrom([]string{"world", "pass", "world", "pass", "world", "crash", "rewind", "delete group", "copy-only", "drain", "missed"}).Draw(w.t, "step") {
	case "world":
		w.act()
		return
	case "pass":
		w.during = true
		w.pass(ProtectOptions{CaughtUp: w.upTo(3, "caught up") == 3, MaxStore: 150 * w.upTo(2, "room")})
		w.during = false
	case "crash":
		fetches := w.upTo(2, "fetches")
		w.onFetch = func(context.Context, spillway.Range) error {
			if fetches--; fetches < 0 {
				return errCrash
			}
			return nil
		}
		w.pass(ProtectOptions{})
		w.onFetch = nil
	case "rewind": // A rewind or a deletion that is over between two passes cannot be told from consumption.
		if offset, ok := w.offsets[part(0)]; ok {
			w.pass(ProtectOptions{CaughtUp: true})
			w.offsets[part(0)], w.position = w.upTo(offset, "rewound"), noOffset
			w.pass(ProtectOptions{})
		}
	case "delete group":
		delete(w.offsets, part(0))
		w.position, w.endangered = noOffset, true
		w.pass(ProtectOptions{})
	case "copy-only":
		w.pass(ProtectOptions{})
		if _, ok := w.offsets[part(0)]; ok {
			mustRun(w.t, w, w.store, Options{Group: "app", CopyOnly: true})
		}
	case "drain":
		if _, ok := w.offsets[part(0)]; ok {
			w.position = noOffset
			mustRun(w.t, w, w.store, Options{Group: "app"})
		}
	case "missed":
		mustRun(w.t, w, w.store, Options{Group: "app", Missed: ExpiredClaim})
	}
	held := w.offsetsIn(spillway.Unclaimed, spillway.Pending)
	w.copied = w.copied.Add(held...)
	require.Empty(w.t, w.copied.Without(w.handled).Without(held), "copies that the application never saw were deleted or released")
}

func TestNoCopyIsGivenUpThatTheApplicationHasNotSeen(t *testing.T) {
	t.Parallel()
	st := newStore(t)
	seeded.Check(t, func(t *rapid.T) {
		if !*protectAll && rapid.Uint64().Draw(t, "case")%7 != 0 { // Each case takes dozens of transactions.
			return
		}
		w := &watched{fakeLog: newFake(1020, 1000), t: t, store: st, position: noOffset, expires: rapid.SampledFrom([]bool{true, true, false, true}).Draw(t, "expires")}
		w.trip = 25
		defer func() {
			spill, err := store.Of(st).Spill(context.Background(), "app")
			require.NoError(t, err)
			require.NoError(t, spill.Remove(context.Background(), func(*store.Snapshot) (any, error) { return nil, nil }))
		}()
		w.pass(ProtectOptions{})
		w.copied = w.offsetsIn(spillway.Unclaimed)
		for range 14 {
			w.step()
		}

		got := w.pass(ProtectOptions{})
		if !w.endangered {
			require.Zero(t, got.Missed+got.Lost+got.MaybeLost, "nothing expired")
			require.Empty(t, w.offsetsIn(spillway.Unclaimed).Within(spillway.Range{To: w.offsets[part(0)]}), "consumed copies are left")
		}
		result := mustRun(t, w, st, Options{Group: "app", Missed: ExpiredClaim})
		require.Equal(t, got.Missed, result.Claimed, "the command claims what the pass called safe")
		unreadable := spillway.Range{To: max(w.parts[0].Start, w.offsets[part(0)])}
		require.Empty(t, w.copied.Without(w.handled).Within(unreadable).Without(w.offsetsIn(spillway.Pending)), "missed records are not pending")
		verified, err := Verify(t.Context(), w, st, VerifyOptions{Spill: "app"})
		require.NoError(t, err)
		require.Empty(t, verified.Faults)
	})
}
