package peek_test

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/samber/lo"
	"github.com/stretchr/testify/require"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/dlq"
	"github.com/spillway/spillway/internal/store"
	"github.com/spillway/spillway/internal/store/ranges"
	"github.com/spillway/spillway/internal/test/brokertest"
	"github.com/spillway/spillway/internal/test/storetest"
	"github.com/spillway/spillway/peek"
	"github.com/spillway/spillway/staging"
)

type stored struct {
	*peek.Backlog
	store *staging.Store
	spill *store.Spill
}

func inStore(t *testing.T, records ...spillway.Record) stored {
	st := brokertest.Store(t)
	sp := storetest.Pending(t, st, "shop", records...)
	return stored{storetest.Must(peek.InStore(t.Context(), st, "")), st, sp}
}

func list(t *testing.T, b *peek.Backlog, q peek.Query) *peek.Listing {
	t.Helper()
	l, err := b.List(t.Context(), q)
	require.NoError(t, err)
	return l
}

func top(t *testing.T, b *peek.Backlog, by string, q peek.Query) *peek.Ranking {
	t.Helper()
	r, err := b.Top(t.Context(), by, q)
	require.NoError(t, err)
	return r
}

func idsOf(l *peek.Listing) []string {
	return lo.Map(l.Records, func(r peek.Record, _ int) string { return r.ID().String() })
}

func id(offset int64) spillway.ID { return spillway.ID{Topic: "orders", Offset: offset} }

func notes(c peek.Coverage) string { return strings.Join(c.Notes, "\n") }

func TestAListSaysWhatHoldsEachRecord(t *testing.T) {
	records := storetest.Orders(0, 0, 6)
	for i := range records {
		records[i].Key = []byte("A17")
	}
	s := inStore(t, records...)
	part := storetest.Partitions(t, s.spill)[0].ID
	ref := func(offset int64) store.Ref { return store.Ref{Part: part, Offset: offset} }
	storetest.Kill(t, s.spill, "no stock\x1b[2J", 1, 2)
	storetest.Must(storetest.Must(dlq.Open(t.Context(), s.store, "")).Discard(t.Context(), dlq.Selection{IDs: []spillway.ID{id(1)}}, "cancelled"))
	require.NoError(t, s.spill.Update(t.Context(), store.Lock{Spill: true}, func(tx *store.Tx) error {
		tx.Settings.Forwarding = store.Forwarding{Group: "catchup", Topics: map[string]store.ForwardTopic{"wide": {Written: make([]int64, 8)}}}
		return nil
	}))
	w := storetest.Replayer(t, s.spill)
	require.NoError(t, w.Settle(t.Context(), []store.Outcome{
		{Ref: ref(0), State: spillway.Delivered},
		{Ref: ref(3), State: spillway.Held, Holder: 2},
		{Ref: ref(4), State: spillway.Forwarded, To: &spillway.Partition{Topic: "wide", Number: 7}, At: 99},
	}, 0))
	w.Leave()

	l := list(t, s.Backlog, peek.Query{Key: []byte("A17")})
	require.True(t, l.Complete && !l.Truncated && l.Matched == 6, "%+v", l.Coverage)
	for i, want := range []string{
		"delivered The target accepted it", "discarded It was a dead letter, and was discarded: cancelled.",
		`dead It is a dead letter, and holds 1 later record: no stock\x1b[2J`, "held It waits behind dead letter orders:0:2: no stock",
		"forwarded It was written to wide:7:99, and group catchup has not", "pending It is claimed, and waits for a replay. None is running.",
	} {
		require.Contains(t, fmt.Sprint(l.Records[i].State, " ", l.Records[i].Why), want)
	}
	line := string(storetest.Must(json.Marshal(l.Records[3])))
	require.Contains(t, line, `"key":"A17","value":"{\"n\":3}","headers":[],"state":"held"`)
	require.Contains(t, line, `"held_by":"orders:0:2"`)
	require.Equal(t, []string{"orders:0:2", "orders:0:3"}, idsOf(list(t, s.Backlog, peek.Query{States: []spillway.State{spillway.Held, spillway.Dead}})))
	require.Empty(t, list(t, s.Backlog, peek.Query{Key: []byte("A1")}).Records)
}

func TestPagesFollowEachOtherAndCountAll(t *testing.T) {
	s := inStore(t, append(storetest.Orders(0, 0, 9000), storetest.Orders(1, 5, 1005)...)...)
	for where, want := range map[string]int{"": 10_000, "value.n % 3 == 0": 3333} {
		q := peek.Query{Where: where, Limit: 3000}
		var all []string
		for more := true; more; {
			l := list(t, s.Backlog, q)
			require.Equal(t, []int64{10_000, int64(want), int64(want)}, []int64{l.Read, l.Matched, l.States[spillway.Pending]})
			all, q.After, more = append(all, idsOf(l)...), l.Next, l.Truncated
		}
		require.Len(t, all, want)
		require.Len(t, lo.Uniq(all), want)
		require.Equal(t, "orders:0:0", all[0])
	}

	r := top(t, s.Backlog, "partition", peek.Query{Sample: 1000})
	require.True(t, r.Sampled && !r.Complete)
	require.InDelta(t, 1000, r.Read, 10)
	require.InDelta(t, 0.9, r.Top[0].Share, 0.01)

	l := list(t, s.Backlog, peek.Query{Where: "true", Within: time.Nanosecond})
	require.False(t, l.Complete)
	require.Contains(t, notes(l.Coverage), "The rest was not looked at")
}

func TestLargeRecordsCutAListAndAValue(t *testing.T) {
	records := storetest.Orders(0, 0, 4)
	for i := range records {
		records[i].Value = append(bytes.Repeat([]byte("€"), 1<<20), byte('a'+i/3))
	}
	s := inStore(t, records...)
	l := list(t, s.Backlog, peek.Query{})
	require.Equal(t, []any{2, true, id(1)}, []any{len(l.Records), l.Truncated, l.Next})
	r := top(t, s.Backlog, "raw", peek.Query{})
	require.Equal(t, []any{int64(3), int64(1), true, ""}, []any{r.Top[0].Count, r.Top[1].Count, r.Top[0].Cut, r.Top[0].Where})
	require.Equal(t, `"`+strings.Repeat("€", 85)+`"`, string(r.Top[0].Value))
}

func TestEachValueIsCountedApartAndCanBeFoundAgain(t *testing.T) {
	var records []spillway.Record
	values := []string{`"7"`, `7`, `null`, `"null"`, `""`, `true`, `-1.5`, `123456789012345678901234567890`, `"a\"\\\n\u001b\u202e é"`, `[1]`, "\"\xff\""}
	for i, v := range values {
		for _, r := range storetest.Orders(int32(i), 0, int64(len(values)-i)) {
			r.Value = []byte(`{"v":` + v + `}`)
			records = append(records, r)
		}
	}
	s := inStore(t, records...)
	r := top(t, s.Backlog, "value.v ?? nil", peek.Query{})
	require.Len(t, r.Top, len(values))
	require.True(t, r.Complete && !r.Approximate && json.Valid(storetest.Must(json.Marshal(r))))
	for i, c := range r.Top {
		require.EqualValues(t, len(values)-i, c.Count)
		require.Greater(t, *c.OldestAgeSeconds, 86400.0)
		if i < 9 {
			require.JSONEq(t, values[i], string(c.Value))
			require.Equal(t, c.Count, list(t, s.Backlog, peek.Query{Where: c.Where}).Matched, c.Where)
		}
	}
	require.Equal(t, []any{`"7"`, "7", "", []byte{0xff}}, []any{r.Top[0].Text, r.Top[1].Text, r.Top[9].Where, r.Top[10].Exact})
}

func TestWhatCannotBeReadIsNeverTakenForAbsent(t *testing.T) {
	records := storetest.Orders(0, 0, 1030)
	records[1025].Value, records[1027].Value = []byte("\x00\x00\x00\x00\x07avro"), []byte("plain")
	s := inStore(t, records...)
	part := storetest.Partitions(t, s.spill)[0].ID
	require.NoError(t, s.spill.Update(t.Context(), store.Lock{Parts: []int64{part}}, func(tx *store.Tx) error {
		p := tx.Partition(part)
		p.Read, p.Lost = ranges.Of(spillway.Range{To: 1040}), ranges.Of(spillway.Range{From: 1030, To: 1040})
		_, err := tx.MoveRange(p, spillway.Range{To: 1024}, spillway.Delivered, spillway.Pending)
		return err
	}))
	require.EqualValues(t, 1024, storetest.Must(s.spill.Prune(t.Context(), 0)))
	storetest.Exec(t, s.spill.Store(), "DELETE FROM spillway_staged WHERE record_offset = 1026")

	l := list(t, s.Backlog, peek.Query{Where: "value.m == 3"})
	require.Equal(t, []int64{5, 0, 2, 1024, 1, 10}, []int64{l.Read, l.Matched, l.Failed.Count, l.Pruned, l.Missing, l.Expired})
	require.False(t, l.Complete)
	for _, want := range []string{"1,024 settled records had been pruned", "lost the rows of 1 record", "10 offsets expired", "failed on 2 records", "orders:0:1025", "--schema-registry", "value.m is not in the 3 records"} {
		require.Contains(t, notes(l.Coverage), want)
	}
	require.Zero(t, list(t, s.Backlog, peek.Query{States: []spillway.State{spillway.Pending}}).Pruned)

	l = list(t, s.Backlog, peek.Query{IDs: []spillway.ID{id(1024), id(3), id(1026), id(1035), id(5000), {Topic: "other"}}})
	require.Equal(t, []string{"orders:0:1024"}, idsOf(l))
	for i, want := range []string{"pruned", "verify", "expired", "not been staged", "no such partition"} {
		require.Contains(t, l.Absent[i].Why, want)
	}
}

func TestASearchByKeyCountsAPackThatIsGone(t *testing.T) {
	st := storetest.SQLite(t).Packed("").Open(t)
	sp := storetest.Pending(t, st, "shop", storetest.Orders(0, 1020, 3080)...)
	storetest.Exec(t, sp.Store(), "DELETE FROM spillway_packs WHERE first_offset IN (1020, 3072)")
	l := list(t, storetest.Must(peek.InStore(t.Context(), st, "")), peek.Query{Key: []byte("k2000")})
	require.Equal(t, []string{"orders:0:2000"}, idsOf(l))
	require.Equal(t, []int64{2048, 12}, []int64{l.Read, l.Missing})
	require.False(t, l.Complete)
}

func TestWhatExpiredBeforeAWatchCopiedItIsNotRead(t *testing.T) {
	s := inStore(t, storetest.Orders(0, 10, 12)...)
	part := storetest.Partitions(t, s.spill)[0].ID
	require.NoError(t, s.spill.Update(t.Context(), store.Lock{Parts: []int64{part}}, func(tx *store.Tx) error {
		p := tx.Partition(part)
		p.Protection, p.Lost = &store.Protection{Lost: 7, MaybeLost: 3, LostIn: spillway.Range{To: 10}}, ranges.Of(spillway.Range{From: 8, To: 10})
		return nil
	}))
	r := top(t, s.Backlog, "key", peek.Query{})
	require.Equal(t, []any{int64(10), false}, []any{r.Expired, r.Complete})
}

// registry decodes each value as its length, or fails.
type registry struct{ err error }

func (d registry) Decode(_ context.Context, r *spillway.Record) (any, bool, error) {
	return map[string]any{"size": len(r.Value)}, true, d.err
}

func TestDecodedAndCorrectedValuesAreThoseThatCount(t *testing.T) {
	s := inStore(t, storetest.Orders(0, 0, 3)...)
	storetest.Kill(t, s.spill, "wrong n", 1)
	desk := storetest.Must(dlq.Open(t.Context(), s.store, ""))
	storetest.Must(desk.Redrive(t.Context(), dlq.Selection{All: true}, dlq.Correct(dlq.Correction{Value: `{"n": 1000}`})))
	l := list(t, s.WithDecoder(registry{}), peek.Query{Where: "value.size == 10"})
	require.Contains(t, string(storetest.Must(json.Marshal(l.Records))), `"correction":{"number":1,"value":"{\"n\":1000}"},"decoded":{"value":{"size":10}}`)

	away := s.WithDecoder(registry{spillway.Unavailable.Wrap(errors.New("the registry is away"))})
	_, err := away.Top(t.Context(), "value.size", peek.Query{})
	require.ErrorContains(t, err, "the registry is away", "an outage is not the records' fault")
	require.Equal(t, "the registry is away", list(t, away, peek.Query{}).Records[2].DecodeError)
}

func TestWrongQueriesAreRefused(t *testing.T) {
	s := inStore(t, storetest.Orders(0, 0, 1)...)
	for want, q := range map[string]peek.Query{
		"no state":          {States: []spillway.State{"stuck"}},
		"is for the broker": {States: []spillway.State{peek.Waiting}},
		"not true or false": {Where: "key"},
		"no topic other":    {Topics: []string{"other"}},
		"no partition 4":    {Partitions: []int32{4}},
		"names its record":  {IDs: []spillway.ID{id(0)}, Key: []byte("k")},
		"leave out -t":      {IDs: []spillway.ID{{Topic: "other"}}, Topics: []string{"orders"}},
		"--limit":           {Limit: 10_001},
	} {
		_, err := s.List(t.Context(), q)
		require.ErrorIs(t, err, spillway.ErrUsage)
		require.ErrorContains(t, err, want)
	}
	_, err := s.Top(t.Context(), "10", peek.Query{})
	require.ErrorContains(t, err, "--top key --limit 10")
}
