package drain

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"testing"

	"pgregory.net/rapid"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/store"
	"github.com/spillway/spillway/internal/store/ranges"
	"github.com/spillway/spillway/internal/test/seeded"
	"github.com/spillway/spillway/source"
	"github.com/spillway/spillway/staging"
)

// world is all that can happen around a drain, and what the application has really consumed.
type world struct {
	*rapid.T
	log      *fakeLog
	store    *staging.Store
	spill    string
	consumed [2]ranges.Set
	late     []func() error // commits that timed out, and may still take effect
	undoes   bool           // so records are released without having been consumed
}

func (w *world) upTo(n int64, label string) int64 { return rapid.Int64Range(0, n).Draw(w.T, label) }

func (w *world) changeGroup() {
	f, n := w.log, int(w.upTo(1, "partition"))
	p := &f.parts[n]
	offset, hasOffset := f.offsets[p.Partition]
	switch rapid.SampledFrom([]string{"consume", "produce", "join", "leave", "rewind", "late commit", "expire", "retention"}).Draw(w.T, "event") {
	case "consume":
		if hasOffset {
			to := offset + w.upTo(p.End-offset, "consumed")
			w.consumed[n], f.offsets[p.Partition] = w.consumed[n].Add(spillway.Range{From: offset, To: to}), to
		}
	case "produce":
		p.End += 1 + w.upTo(20, "produced")
		p.Written = p.End
	case "join":
		f.members = application
	case "leave":
		f.members = nil
	case "rewind":
		if hasOffset {
			f.offsets[p.Partition] = w.upTo(offset, "rewound")
		}
	case "late commit":
		if len(w.late) > 0 {
			_, w.late = w.late[0](), w.late[1:]
		}
	case "expire":
		delete(f.offsets, p.Partition)
	case "retention":
		p.Start = min(p.End, p.Start+w.upTo(15, "expired"))
	}
}

func (w *world) commit(apply func() error) error {
	switch w.upTo(6, "commit") {
	case 1:
		w.late = append(w.late, apply)
		return source.ErrUnavailable
	case 2:
		w.late = append(w.late, apply)
		return errCrash
	case 4: // It hangs, and the source's own retry is refused.
		w.late, w.log.members = append(w.late, apply), application
		return errors.Join(source.ErrGroupActive, source.ErrUnavailable)
	case 3: // It takes effect, its answer is lost, and the source's own retry is refused.
		_ = apply()
		w.log.members = application
		return apply()
	}
	return apply()
}

func (w *world) injectFault(step) error {
	for range w.upTo(2, "events") {
		w.changeGroup()
	}
	if w.upTo(5, "crash") == 5 {
		return errCrash
	}
	return nil
}

func (w *world) drain() {
	opts := Options{Spill: w.spill, atStep: w.injectFault}
	for range w.upTo(2, "options") {
		switch w.upTo(4, "option") {
		case 0:
			opts.MaxRecords = 1 + w.upTo(10, "max records")
		case 1:
			opts.From = position(w, strconv.FormatInt(w.upTo(60, "from"), 10))
		case 2:
			opts.Until = position(w, strconv.FormatInt(w.upTo(80, "until"), 10))
		case 3:
			opts.Partitions = []int32{int32(w.upTo(1, "only"))}
		case 4:
			opts.CopyOnly = true
		}
	}
	w.log.onFetch = nil
	if broken := w.upTo(200, "broken offset"); broken > 20 {
		w.log.onFetch = func(_ context.Context, want spillway.Range) error {
			if want.From >= broken {
				return errCrash
			}
			return nil
		}
	}
	if _, err := Run(w.Context(), w.log, w.store, opts); !errors.Is(err, errCrash) && !errors.Is(err, ErrUsage) {
		check(w, err)
	}
}

func (w *world) offsetsIn(state spillway.State) (sets [2]ranges.Set, parts []*store.Partition) {
	records, parts := contents(w, w.store, w.spill, state)
	for _, r := range records {
		sets[r.Partition] = sets[r.Partition].Add(spillway.Range{From: r.Offset, To: r.Offset + 1})
	}
	return sets, parts
}

// verify checks that each record behind the group is accounted for, and that none is released unconsumed.
func (w *world) verify() {
	pending, parts := w.offsetsIn(spillway.Pending)
	unclaimed, _ := w.offsetsIn(spillway.Unclaimed)
	released, _ := w.offsetsIn(spillway.Released)
	for n, p := range parts {
		safe := w.consumed[n].Add(pending[n]...).Add(p.Lost...).Add(w.log.gaps...)
		if p.Intent != nil {
			safe = safe.Add(unclaimed[n].Within(spillway.Range(*p.Intent))...)
		}
		if gap := safe.Missing(spillway.Range{To: w.log.offsets[p.Partition]}); len(gap) > 0 {
			w.Fatalf("%s: the group is past %v, which nobody will deliver", p.Partition, gap)
		}
		if wrong := released[n].Without(w.consumed[n]); len(wrong) > 0 && !w.undoes {
			w.Fatalf("%s: %v is released, and was never consumed", p.Partition, wrong)
		}
		if p.Lost.End() > w.log.parts[n].Start {
			w.Fatalf("%s: %v is called lost, and the broker has it", p.Partition, p.Lost)
		}
	}
}

func TestNoCrashOrMoveOfTheGroupLeavesAGap(t *testing.T) {
	st, spills := newStore(t), 0
	seeded.Check(t, func(t *rapid.T) {
		spills++
		w := &world{T: t, log: newFake(40, 5, 20), store: st, spill: fmt.Sprint("spill-", spills)}
		w.consumed = [2]ranges.Set{{{To: 5}}, {{To: 20}}}
		w.log.trip, w.log.gaps, w.log.onCommit = 16, ranges.Of(spillway.Range{From: 12, To: 15}, spillway.Range{From: 39, To: 41}), w.commit
		mustRun(t, w.log, st, Options{Spill: w.spill, Group: "app", CopyOnly: true, MaxRecords: 1})
		for range 5 {
			for range w.upTo(3, "events") {
				w.changeGroup()
			}
			w.drain()
			w.verify()
		}

		w.log.members, w.log.onCommit, w.log.onFetch = nil, nil, nil
		before, _ := w.log.Group(t.Context(), "app")
		got := mustRun(t, w.log, st, Options{Spill: w.spill, IfExpired: ExpiredClaim})
		w.verify()
		pending, parts := w.offsetsIn(spillway.Pending)
		for n, p := range parts {
			end := w.log.parts[n].End
			if offset, ok := before.Offsets[p.Partition]; ok {
				if left := pending[n].Add(p.Lost...).Add(w.log.gaps...).Missing(spillway.Range{From: offset, To: end}); len(left) > 0 {
					t.Fatalf("%s: %v lay ahead of the group, and is not pending", p.Partition, left)
				}
			}
			if offset, ok := w.log.offsets[p.Partition]; p.Intent != nil || ok && offset != end || *p.Origin != end {
				t.Fatalf("%s: the group ends at %d of %d, with checkpoint %+v", p.Partition, offset, end, p.Checkpoint)
			}
		}
		if got.Blocked != "" || got.States[spillway.Unclaimed] > 0 {
			t.Fatalf("an undisturbed drain ended with %+v", got)
		}
	})
}
