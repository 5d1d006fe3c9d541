package storetest

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"testing"
	"time"

	"github.com/samber/lo"
	"github.com/stretchr/testify/require"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/database"
	"github.com/spillway/spillway/internal/store"
	"github.com/spillway/spillway/staging"
)

// Orders returns records of topic orders at the offsets from up to to. The one
// at offset 7 has the key k7 and the value {"n":7}.
func Orders(partition int32, from, to int64) []spillway.Record {
	var records []spillway.Record
	for n := from; n < to; n++ {
		records = append(records, spillway.Record{
			Topic: "orders", Partition: partition, Offset: n, Timestamp: time.UnixMilli(1_700_000_000_000 + n),
			Key: fmt.Appendf(nil, "k%d", n), Value: fmt.Appendf(nil, `{"n":%d}`, n),
		})
	}
	return records
}

// Pending stages records, of any partitions and in any order, as pending. It
// creates the spill, as a plain copy, if need be.
func Pending(t testing.TB, s *staging.Store, spill string, records ...spillway.Record) *store.Spill {
	t.Helper()
	sp, err := store.Of(s).Create(t.Context(), spill, "", "")
	check(t, err)
	byPartition := map[spillway.Partition][]spillway.Record{}
	for _, r := range records {
		p := spillway.Partition{Topic: r.Topic, Number: r.Partition}
		byPartition[p] = append(byPartition[p], r)
	}
	parts, err := sp.AddPartitions(t.Context(), slices.Collect(maps.Keys(byPartition)))
	check(t, err)
	var batches []store.Batch
	for _, p := range parts {
		own := byPartition[p.Partition]
		slices.SortFunc(own, func(a, b spillway.Record) int { return cmp.Compare(a.Offset, b.Offset) })
		batches = append(batches, store.Batch{Part: p.ID, Records: own})
	}
	check(t, sp.Update(t.Context(), store.Lock{Parts: store.IDs(parts)}, func(tx *store.Tx) error {
		_, err := tx.Stage(batches, spillway.Pending)
		return err
	}))
	return sp
}

// DeadOutcome returns the outcome of a record that was rejected with a message.
func DeadOutcome(ref store.Ref, message string) store.Outcome {
	return store.Outcome{Ref: ref, State: spillway.Dead, Failure: &store.Failure{
		Ref: ref, Attempts: 1, History: []store.Attempt{store.NewAttempt(time.Now(), spillway.Rejected, message)},
	}}
}

// Partitions returns the spill's partitions as they stand, in order.
func Partitions(t testing.TB, sp *store.Spill) []*store.Partition {
	t.Helper()
	return snapshot(t, sp).Partitions
}

func snapshot(t testing.TB, sp *store.Spill) *store.Snapshot {
	t.Helper()
	snap, err := sp.Snapshot(t.Context())
	check(t, err)
	return snap
}

// Replayer returns a worker that has taken every free partition. It leaves when the test ends.
func Replayer(t testing.TB, sp *store.Spill) *store.Worker {
	t.Helper()
	w := join(t, sp, store.Replayer)
	snap := snapshot(t, sp)
	_, err := w.Take(t.Context(), snap, snap.Partitions)
	check(t, err)
	return w
}

func join(t testing.TB, sp *store.Spill, role store.Role) *store.Worker {
	t.Helper()
	w, err := sp.Join(t.Context(), role)
	check(t, err)
	t.Cleanup(w.Leave)
	return w
}

// Counts are the records in each state, without the states that have none.
type Counts = map[spillway.State]int64

// WantLedger fails the test unless both the ledger and the stored records have these counts.
func WantLedger(t testing.TB, sp *store.Spill, want Counts) {
	t.Helper()
	ledger, err := store.Wrap[staging.Store](sp.Store()).Ledger(t.Context(), sp.Name)
	check(t, err)
	require.Len(t, ledger.States, len(spillway.States()))
	sum := lo.Sum(lo.Values(want))
	maps.DeleteFunc(ledger.States, func(_ spillway.State, n int64) bool { return n == 0 })
	require.True(t, maps.Equal(ledger.States, want), "the ledger has %v, want %v", ledger.States, want)
	require.Equal(t, sum, ledger.Staged)
	found := Counts{}
	if sp.Layout.Packed {
		for _, state := range storedStates(t, sp) {
			found[state]++
		}
	} else {
		var state spillway.State
		var n int64
		query(t, sp.Store(), "SELECT state, count(*) FROM spillway_records WHERE spill = ? GROUP BY state", []any{sp.Name}, []any{&state, &n}, func() { found[state] = n })
	}
	require.True(t, maps.Equal(found, want), "the stored records are %v, want %v", found, want)
}

// storedStates returns the state of each record whose content the spill has.
func storedStates(t testing.TB, sp *store.Spill) map[store.Ref]spillway.State {
	t.Helper()
	states := map[store.Ref]spillway.State{}
	for _, p := range Partitions(t, sp) {
		if !sp.Layout.Packed {
			var offset int64
			var state spillway.State
			query(t, sp.Store(), "SELECT r.offset, state FROM spillway_records r WHERE spill = ? AND topic = ? AND r.partition = ?",
				[]any{sp.Name, p.Topic, p.Number}, []any{&offset, &state}, func() { states[at(p, offset)] = state })
			continue
		}
		for rest := store.All; rest.Len() > 0; {
			page, err := sp.Scan(t.Context(), p.ID, rest)
			check(t, err)
			require.Len(t, page.Rows, len(page.Cells))
			for i, cell := range page.Cells {
				states[at(p, page.Rows[i].Offset)] = cell.State
			}
			rest.From = page.To
		}
	}
	return states
}

// stored counts the records whose content the store has, in either layout.
func stored(t testing.TB, s *store.Store) (n int64) {
	t.Helper()
	query(t, s, "SELECT coalesce(sum(records), 0) FROM spillway_packs", nil, []any{&n}, func() {})
	return n + count(t, s, "spillway_staged")
}

// Exec runs a statement on the store, as a person with its SQL shell might.
func Exec(t testing.TB, s *store.Store, statement string, args ...any) {
	t.Helper()
	check(t, s.DB().Write(t.Context(), func(c *database.Conn) error {
		_, err := c.Exec(statement, args...)
		return err
	}))
}

func query(t testing.TB, s *store.Store, statement string, args, dest []any, each func()) {
	t.Helper()
	check(t, s.DB().Read(t.Context(), func(c *database.Conn) error {
		return c.Query(statement, args, dest, func() bool { each(); return true })
	}))
}

func count(t testing.TB, s *store.Store, table string) (n int64) {
	t.Helper()
	query(t, s, "SELECT count(*) FROM "+table, nil, []any{&n}, func() {})
	return n
}
