package dlq_test

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/dlq"
	"github.com/spillway/spillway/internal/store"
	"github.com/spillway/spillway/internal/test/storetest"
	"github.com/spillway/spillway/internal/test/testserver"
	"github.com/spillway/spillway/staging"
)

func TestMain(m *testing.M) { os.Exit(testserver.Main(m)) }

// same compares two values as they print.
func same(t *testing.T, what string, got any, want string) {
	t.Helper()
	if fmt.Sprint(got) != want {
		t.Fatalf("%s: got %v, want %s", what, got, want)
	}
}

func refused(t *testing.T, err, kind error, words string) {
	t.Helper()
	if err == nil || kind != nil && !errors.Is(err, kind) || !strings.Contains(err.Error(), words) {
		t.Fatalf("got the error %v, want %q", err, words)
	}
}

func ids(texts ...string) (all []spillway.ID) {
	for _, text := range texts {
		all = append(all, storetest.Must(spillway.ParseID(text)))
	}
	return all
}

func where(source string) dlq.Filter { return dlq.Filter{Where: source} }

func listed(page *dlq.Page) (all []spillway.ID) {
	for _, l := range page.Letters {
		all = append(all, l.ID)
	}
	return all
}

func trail(t *testing.T, sp *store.Spill) (lines []string) {
	for _, e := range storetest.Must(sp.Events(t.Context(), 0, 100)) {
		lines = append(lines, e.Action+" "+string(e.Detail))
	}
	return lines
}

// incident has ten records in each of partitions 2 and 10. In both, 0 is
// delivered and 1 is dead and holds 2 and 3; and 10:4 is a dead tombstone.
func incident(t *testing.T, s *staging.Store) (*dlq.Desk, *store.Spill) {
	records := slices.Concat(storetest.Orders(10, 0, 10), storetest.Orders(2, 0, 10))
	records[1].Value, records[4].Value = []byte("not \x00 JSON \xff"), nil
	sp := storetest.Pending(t, s, "spill", records...)
	var outcomes []store.Outcome
	for _, p := range storetest.Partitions(t, sp) {
		at := func(offset int64) store.Ref { return store.Ref{Part: p.ID, Offset: offset} }
		outcomes = append(outcomes,
			store.Outcome{Ref: at(0), State: spillway.Delivered}, storetest.DeadOutcome(at(1), fmt.Sprintf("HTTP 422: no sku %d", p.Number)),
			store.Outcome{Ref: at(2), State: spillway.Held, Holder: 1}, store.Outcome{Ref: at(3), State: spillway.Held, Holder: 1})
		if p.Number == 10 {
			outcomes = append(outcomes, storetest.DeadOutcome(at(4), "HTTP 400: no body"))
		}
	}
	w := storetest.Replayer(t, sp)
	defer w.Leave()
	if err := w.Settle(t.Context(), outcomes, 0); err != nil {
		t.Fatal(err)
	}
	return storetest.Must(dlq.Open(t.Context(), s, "")), sp
}

var untouched = storetest.Counts{spillway.Delivered: 2, spillway.Dead: 3, spillway.Held: 4, spillway.Pending: 11}

func TestListAndGet(t *testing.T) {
	t.Parallel()
	storetest.Each(t, func(t *testing.T, s *staging.Store) {
		ctx := t.Context()
		desk, _ := incident(t, s)
		page := storetest.Must(desk.List(ctx, dlq.ListOptions{Limit: 2}))
		same(t, "the first page", []any{listed(page), page.Total, page.Next}, "[[orders:2:1 orders:10:1] 3 orders:10:1]")
		l := page.Letters[0]
		same(t, "a letter", []any{l.Class, l.Error, l.Cause, l.Attempts, l.Holds}, "[rejected HTTP 422: no sku 2 HTTP 422: no sku # 1 2]")
		page = storetest.Must(desk.List(ctx, dlq.ListOptions{Limit: 1, After: page.Next}))
		same(t, "the last page", []any{listed(page), page.Next == spillway.ID{}}, "[[orders:10:4] true]")

		page = storetest.Must(desk.List(ctx, dlq.ListOptions{Filter: where(`error contains "422" && value.n == 1`)}))
		same(t, "matches, and skipped letters", []any{listed(page), page.Skipped.Count, page.Skipped.First}, "[[orders:2:1] 1 orders:10:1]")

		detail := storetest.Must(desk.Get(ctx, ids("orders:10:1")[0]))
		same(t, "the detail", []any{detail.State, detail.Holds, detail.Held, len(detail.History)}, "[dead 2 [orders:10:2 orders:10:3] 1]")
		same(t, "its value", string(detail.Record.Value), "not \x00 JSON \xff")
		same(t, "a tombstone", storetest.Must(desk.Get(ctx, ids("orders:10:4")[0])).Record.Value == nil, "true")
		_, err := desk.Get(ctx, ids("orders:2:2")[0])
		refused(t, err, dlq.ErrWrongState, "orders:2:2 is held")
	})
}

func TestRedriveAndDiscard(t *testing.T) {
	t.Parallel()
	storetest.Each(t, func(t *testing.T, s *staging.Store) {
		ctx := t.Context()
		desk, sp := incident(t, s)
		result := storetest.Must(desk.Redrive(ctx, dlq.Selection{IDs: ids("orders:2:1", "orders:2:1")}))
		same(t, "letters and freed records", []int64{result.Letters, result.Freed}, "[1 2]")
		parts := storetest.Partitions(t, sp)
		same(t, "the letter has the event", storetest.Must(sp.Redriven(ctx, parts[0].ID, []int64{1}))[1].Redrive, fmt.Sprint(result.Event))

		storetest.Must(desk.Discard(ctx, dlq.Selection{Filter: where(`error contains "400"`)}, " a test\x00 "))
		same(t, "a running replay notices", storetest.Partitions(t, sp)[1].Revision > parts[1].Revision, "true")
		detail := storetest.Must(desk.Get(ctx, ids("orders:10:4")[0]))
		same(t, "the discarded letter", []any{detail.State, detail.Reason}, `[discarded a test\x00]`)
		storetest.Must(desk.Discard(ctx, dlq.Selection{All: true}, ""))
		same(t, "the event of a redrive of nothing", storetest.Must(desk.Redrive(ctx, dlq.Selection{All: true})).Event, "0")

		storetest.WantLedger(t, sp, storetest.Counts{spillway.Delivered: 2, spillway.Discarded: 2, spillway.Pending: 16})
		same(t, "the audit trail", strings.Join(trail(t, sp), "\n"), `redrive {"ids":["orders:2:1","orders:2:1"],"letters":1,"freed":2}
discard {"where":"error contains \"400\"","reason":"a test\\x00","letters":1,"freed":0}
discard {"all":true,"letters":1,"freed":2}`)
	})
}

func TestBadInputChangesNothing(t *testing.T) {
	t.Parallel()
	storetest.Each(t, func(t *testing.T, s *staging.Store) {
		ctx := t.Context()
		desk, sp := incident(t, s)
		for id, words := range map[string]string{
			"orders:10:0": "orders:10:0 is delivered", "orders:2:99": "orders:2:99 is not staged",
			"orders:2:9223372036854775807": "is not staged", "order:2:1": "its partitions are orders:2 and orders:10",
		} {
			_, err := desk.Redrive(ctx, dlq.Selection{IDs: ids("orders:2:1", id)})
			refused(t, err, dlq.ErrWrongState, words)
			_, err = desk.Discard(ctx, dlq.Selection{IDs: ids("orders:2:1", id)}, "")
			refused(t, err, dlq.ErrWrongState, words)
			_, err = desk.Add(ctx, ids("orders:2:5", id), "")
			refused(t, err, dlq.ErrWrongState, words)
			_, err = desk.Get(ctx, ids(id)[0])
			refused(t, err, dlq.ErrWrongState, words)
		}
		for words, which := range map[string]dlq.Selection{
			"no dead letters are picked": {}, "only one of": {All: true, Filter: where("false")}, "eror": {Filter: where(`eror == ""`)},
			"--where": {Filter: where("attempts + 1")}, "too many": {IDs: make([]spillway.ID, 10_001)},
		} {
			_, err := desk.Discard(ctx, which, "")
			refused(t, err, nil, words)
		}
		_, err := desk.Discard(ctx, dlq.Selection{All: true}, strings.Repeat("x", 1001))
		refused(t, err, nil, "shorten it")
		storetest.WantLedger(t, sp, untouched)
		same(t, "the audit trail", trail(t, sp), "[]")
	})
}

func TestAdd(t *testing.T) {
	t.Parallel()
	storetest.EachDatabase(t, func(t *testing.T, s *staging.Store) {
		ctx := t.Context()
		desk, sp := incident(t, s)
		storetest.Exec(t, sp.Store(), "DELETE FROM spillway_staged WHERE record_offset = 5")
		before := storetest.Partitions(t, sp)[0].Revision
		same(t, "added", storetest.Must(desk.Add(ctx, ids("orders:2:5", "orders:2:2"), "it hangs")).Letters, "2")
		same(t, "a running replay notices", storetest.Partitions(t, sp)[0].Revision > before, "true")
		detail := storetest.Must(desk.Get(ctx, ids("orders:2:5")[0]))
		same(t, "the letter without a row", []any{detail.State, detail.Class, detail.Error, detail.Record == nil}, "[dead rejected set aside by hand: it hangs true]")
		same(t, "what its former holder holds", storetest.Must(desk.Get(ctx, ids("orders:2:1")[0])).Held, "[orders:2:3]")
		same(t, "discarded", storetest.Must(desk.Discard(ctx, dlq.Selection{Filter: where(`error contains "hangs"`)}, "")).Letters, "2")
		same(t, "the audit trail", trail(t, sp)[0], `add {"ids":["orders:2:5","orders:2:2"],"reason":"it hangs","letters":2,"freed":0}`)
	})
}

func TestManyPagesAreOneEvent(t *testing.T) {
	t.Parallel()
	storetest.Each(t, func(t *testing.T, s *staging.Store) {
		ctx := t.Context()
		records := slices.Concat(storetest.Orders(0, 0, 1000), storetest.Orders(1, 0, 1200))
		sp := storetest.Pending(t, s, "spill", records...)
		var all, seen []spillway.ID
		for _, r := range records {
			all = append(all, r.ID())
		}
		desk := storetest.Must(dlq.Open(ctx, s, "spill"))
		storetest.Must(desk.Add(ctx, all, ""))
		for opts, more := (dlq.ListOptions{Limit: 500}), true; more; {
			page := storetest.Must(desk.List(ctx, opts))
			seen, opts.After, more = append(seen, listed(page)...), page.Next, page.Next != spillway.ID{}
		}
		same(t, "the pages hold each letter once, in order", slices.Equal(seen, all), "true")
		storetest.Must(desk.Redrive(ctx, dlq.Selection{Filter: where("value.n % 4 == 0")}))
		storetest.Must(desk.Discard(ctx, dlq.Selection{All: true}, ""))
		storetest.WantLedger(t, sp, storetest.Counts{spillway.Pending: 550, spillway.Discarded: 1650})
		same(t, "the audit trail", trail(t, sp)[1:], `[redrive {"where":"value.n % 4 == 0","letters":550,"freed":0} discard {"all":true,"letters":1650,"freed":0}]`)
	})
}
