package storetest

import (
	"maps"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/samber/lo"
	"github.com/stretchr/testify/require"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/store"
	"github.com/spillway/spillway/internal/store/ranges"
)

// model is what a store of one partition should hold, kept in the plainest way.
type model struct {
	t      *testing.T
	rand   *rand.Rand
	spill  *store.Spill
	part   *store.Partition
	worker *store.Worker
	states map[int64]spillway.State
	holder map[int64]int64
	// log holds the offsets of the records that were forwarded, in the order of writing.
	log []int64
}

func randomOperations(t *testing.T, open Opener) {
	sp, p := empty(t, open)
	m := &model{t, rand.New(rand.NewPCG(1, 2)), sp, p, Replayer(t, sp), map[int64]spillway.State{}, map[int64]int64{}, nil}
	require.NoError(t, sp.Update(t.Context(), store.Lock{Spill: true}, func(tx *store.Tx) error {
		tx.Settings.Forwarding.Topics = map[string]store.ForwardTopic{wide.Topic: {Written: []int64{0}}}
		return nil
	}))
	operations := []func(){m.stage, m.claim, m.release, m.settle, m.settle, m.setAside, m.resolve, m.forward, m.skip, m.commit}
	seen := map[spillway.State]bool{}
	for step := range 300 {
		operations[m.rand.IntN(len(operations))]()
		counts := Counts{}
		for _, state := range m.states {
			counts[state]++
			seen[state] = true
		}
		if readsBack(sp, step) {
			WantLedger(t, sp, counts)
		}
	}
	want(t, "states that the run reached", len(seen), len(spillway.States()))
	want(t, "the stored records", lo.MapKeys(storedStates(t, sp), func(_ spillway.State, ref store.Ref) int64 { return ref.Offset }), m.states)
	want(t, "rows of held records", count(t, sp.Store(), "spillway_held"), int64(len(m.in(spillway.Held))))
	want(t, "dead letters", count(t, sp.Store(), "spillway_dead_letters WHERE state = 'dead'"), int64(len(m.in(spillway.Dead))))
}

// readsBack reports whether a step is followed by reading all records. From a place that takes a request for each object.
func readsBack(sp *store.Spill, step int) bool { return sp.Layout.PackTo == "" || step%10 == 9 }

// span returns a range near the edge of a block.
func (m *model) span(most int64) spillway.Range {
	from := 1024*(1+m.rand.Int64N(3)) - 150 + m.rand.Int64N(200)
	return span(from, from+m.rand.Int64N(most))
}

func (m *model) in(state spillway.State) []int64 {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(m.states)), func(offset int64) bool { return m.states[offset] != state })
}

// some returns a few offsets in the state, and a few in any.
func (m *model) some(state spillway.State, n int) []int64 {
	offsets := m.in(state)
	m.rand.Shuffle(len(offsets), func(i, j int) { offsets[i], offsets[j] = offsets[j], offsets[i] })
	return slices.Compact(slices.Sorted(slices.Values(append(offsets[:min(n, len(offsets))], m.span(1).From, m.span(1).From))))
}

func (m *model) stage() {
	r := m.span(120)
	var added int64
	for offset := r.From; offset < r.To; offset++ {
		if m.states[offset] == "" {
			m.states[offset] = spillway.Unclaimed
			added++
		}
	}
	want(m.t, "new records", stage(m.t, m.spill, batch(m.part, r.From, r.To)), added)
}

func (m *model) claim() { m.move(m.span(300), spillway.Pending, spillway.Unclaimed, spillway.Released) }
func (m *model) release() {
	m.move(m.span(30), spillway.Released, spillway.Unclaimed, spillway.Pending)
}

func (m *model) move(r spillway.Range, to spillway.State, from ...spillway.State) {
	var expected int64
	for offset := r.From; offset < r.To; offset++ {
		if slices.Contains(from, m.states[offset]) {
			m.states[offset] = to
			expected++
		}
	}
	update(m.t, m.spill, func(tx *store.Tx) error {
		moved, err := tx.MoveRange(tx.Partition(m.part.ID), r, to, from...)
		want(m.t, "moved", moved, expected)
		return err
	})
}

func (m *model) settle() {
	ends := []spillway.State{spillway.Delivered, spillway.Degraded, spillway.Filtered, spillway.Duplicate, spillway.Superseded, spillway.Dead, spillway.Held, spillway.Held}
	dead := m.in(spillway.Dead)
	var outcomes []store.Outcome
	for _, offset := range m.some(spillway.Pending, 10) {
		o := store.Outcome{Ref: at(m.part, offset), State: ends[m.rand.IntN(len(ends))]}
		if o.State == spillway.Dead || o.State == spillway.Held && len(dead) == 0 {
			o = DeadOutcome(o.Ref, "bad")
		} else if o.State == spillway.Held {
			o.Holder = dead[m.rand.IntN(len(dead))]
		}
		if m.states[offset] == spillway.Pending {
			m.states[offset], m.holder[offset] = o.State, o.Holder
		}
		outcomes = append(outcomes, o)
	}
	settle(m.t, m.worker, outcomes...)
}

var wide = &spillway.Partition{Topic: "wide"}

func (m *model) forward() {
	var outcomes []store.Outcome
	for _, offset := range m.some(spillway.Pending, 10) {
		outcomes = append(outcomes, store.Outcome{Ref: at(m.part, offset), State: spillway.Forwarded, To: wide, At: int64(len(m.log))})
		if m.states[offset] == spillway.Pending {
			m.states[offset] = spillway.Forwarded
		} else {
			offset = -1
		}
		m.log = append(m.log, offset)
	}
	settle(m.t, m.worker, outcomes...)
}

// skip also voids the record's place in the log: a commit past that must not count if it is forwarded again.
func (m *model) skip() {
	offset := m.some(spillway.Forwarded, 1)[0]
	skips := m.states[offset] == spillway.Forwarded || m.states[offset] == spillway.Pending
	require.NoError(m.t, m.spill.Update(m.t.Context(), store.Lock{Spill: true, Parts: []int64{m.part.ID}}, func(tx *store.Tx) error {
		skipped, err := tx.Skip(at(m.part, offset), "poison")
		want(m.t, "skipped", skipped, skips)
		return err
	}))
	if skips {
		m.states[offset], m.log = spillway.Dead, lo.ReplaceAll(m.log, offset, -1)
	}
}

func (m *model) commit() {
	end, expected := m.rand.Int64N(int64(len(m.log))+1), int64(0)
	for i, offset := range m.log[:end] {
		if offset >= 0 {
			m.states[offset], m.log[i] = spillway.Delivered, -1
			expected++
		}
	}
	delivered, err := m.worker.Confirm(m.t.Context(), []*store.Partition{m.part}, map[spillway.Partition]store.Proof{*wide: {Committed: ranges.Of(span(0, end)), Kept: store.All}})
	require.NoError(m.t, err)
	want(m.t, "delivered", delivered, expected)
}

func (m *model) setAside() {
	offsets := m.some(spillway.Held, 1)
	for _, offset := range offsets {
		if m.states[offset] == spillway.Held || m.states[offset] == spillway.Pending {
			m.states[offset] = spillway.Dead
		}
	}
	update(m.t, m.spill, func(tx *store.Tx) error {
		_, err := tx.SetAside(store.Refs(m.part.ID, offsets), store.Attempt{Class: spillway.Rejected})
		return err
	})
}

func (m *model) resolve() {
	offsets, to := m.some(spillway.Dead, 3), spillway.Pending
	if m.rand.IntN(3) == 0 {
		to = spillway.Discarded
	}
	var expected [2]int64
	for _, offset := range offsets {
		if m.states[offset] != spillway.Dead {
			continue
		}
		m.states[offset] = to
		expected[0]++
		for _, held := range m.in(spillway.Held) {
			if m.holder[held] == offset {
				m.states[held] = spillway.Pending
				expected[1]++
			}
		}
	}
	update(m.t, m.spill, func(tx *store.Tx) (err error) {
		var got [2]int64
		if refs := store.Refs(m.part.ID, offsets); to == spillway.Pending {
			got[0], got[1], err = tx.Redrive(refs, 1)
		} else {
			got[0], got[1], err = tx.Discard(refs, "")
		}
		want(m.t, "letters and freed records", got, expected)
		return err
	})
}
