package dlq_test

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/dlq"
	"github.com/spillway/spillway/internal/test/storetest"
	"github.com/spillway/spillway/replay"
	"github.com/spillway/spillway/replay/target"
	"github.com/spillway/spillway/staging"
)

func TestSummaryAndFilters(t *testing.T) {
	t.Parallel()
	storetest.Each(t, func(t *testing.T, s *staging.Store) {
		ctx := t.Context()
		desk, sp := incident(t, s)
		at := time.UnixMilli(1_800_000_000_000)
		storetest.Exec(t, sp.Store(), "UPDATE spillway_dead_letters SET first_at = CAST(? AS bigint) - part, last_at = CAST(? AS bigint) + record_offset", at.UnixMilli(), at.UnixMilli())
		sum := storetest.Must(desk.Summary(ctx, dlq.SummaryOptions{}))
		c := sum.Causes[0]
		same(t, "the summary", []any{len(sum.Causes), sum.Count, sum.Holds}, "[2 3 4]")
		same(t, "its first cause", []any{c.ID, c.Text, c.Count, c.Holds, c.Example.ID, c.First.Sub(at), c.Last.Sub(at)}, "[9f5b0dadc9c5 HTTP 422: no sku # 2 4 orders:2:1 -2ms 1ms]")
		same(t, "read letter by letter", storetest.Must(desk.Summary(ctx, dlq.SummaryOptions{Filter: where("true")})), fmt.Sprint(sum))
		sum = storetest.Must(desk.Summary(ctx, dlq.SummaryOptions{Limit: 1}))
		same(t, "with a limit", []any{len(sum.Causes), sum.MoreCauses, sum.Count}, "[1 1 3]")

		edge := at.Add(4 * time.Millisecond)
		for filter, want := range map[dlq.Filter]string{
			{Cause: strings.ToUpper(c.ID)}: "[orders:2:1 orders:10:1]", {Cause: "000000000000"}: "[]", {Key: "k4"}: "[orders:10:4]", {Key: "k2"}: "[]",
			{Since: edge}: "[orders:10:4]", {Until: edge}: "[orders:2:1 orders:10:1]", {Cause: c.ID, Key: "k1", Where: "partition == 10"}: "[orders:10:1]",
		} {
			same(t, fmt.Sprint(filter), listed(storetest.Must(desk.List(ctx, dlq.ListOptions{Filter: filter}))), want)
		}
		_, err := desk.List(ctx, dlq.ListOptions{Filter: dlq.Filter{Cause: c.ID[:6]}})
		refused(t, err, nil, "dlq summary")

		byCause := dlq.Selection{Filter: dlq.Filter{Cause: c.ID}}
		dry := storetest.Must(desk.Discard(ctx, byCause, "", dlq.DryRun()))
		same(t, "a dry run", []any{dry.Letters, dry.Freed, dry.Event, len(dry.Samples), trail(t, sp)}, "[2 4 0 2 []]")
		storetest.WantLedger(t, sp, untouched)
		began := time.Now()
		done := storetest.Must(desk.Discard(ctx, byCause, "", dlq.Rate(5)))
		same(t, "the real one, at its rate", []any{done.Letters, done.Freed, time.Since(began) >= 190*time.Millisecond}, "[2 4 true]")
		same(t, "the audit trail", trail(t, sp), `[discard {"cause":"`+c.ID+`","cause_text":"HTTP 422: no sku #","letters":2,"freed":4}]`)
		same(t, "what is left", len(storetest.Must(desk.Summary(ctx, dlq.SummaryOptions{})).Causes), "1")
	})
}

// aside returns a desk with a dead letter for each value, at offsets from 0.
func aside(t *testing.T, s *staging.Store, values ...string) *dlq.Desk {
	records := storetest.Orders(0, 0, int64(len(values)))
	var all []spillway.ID
	for i := range records {
		records[i].Value, all = []byte(values[i]), append(all, records[i].ID())
	}
	storetest.Pending(t, s, "spill", records...)
	desk := storetest.Must(dlq.Open(t.Context(), s, "spill"))
	storetest.Must(desk.Add(t.Context(), all, ""))
	return desk
}

func TestCorrections(t *testing.T) {
	t.Parallel()
	set := func(fields ...string) dlq.Correction { return dlq.Correction{Set: fields} }
	cases := []struct {
		old  string
		fix  dlq.Correction
		want string
	}{
		{` { "z" : 1.10, "qty" : 0 , "big":12345678901234567890123 } `, set("qty=value.qty + 1"), ` { "z" : 1.10, "qty" : 1 , "big":12345678901234567890123 } `},
		{`{"lines":[{"q":0},{ }]}`, set("lines.0.q=nil", `value.lines.1.s="a=" + key`), `{"lines":[{"q":null},{"s":"a=k1" }]}`},
		{"\uFEFF" + `{"a":1,"a":2}`, set("a=[value.a]", "b=value.a"), "\uFEFF" + `{"a":1,"a":[2],"b":2}`},
		{`{'a':1}`, dlq.Correction{Value: `replace(raw, "'", '"')`}, `{"a":1}`},
		{`{"a":{"b":1}}`, dlq.Correction{Value: "value.a"}, `{"b":1}`},
		{`{}`, dlq.Correction{Bytes: []byte("\x00\xff")}, "\x00\xff"},
		{`{}`, dlq.Correction{Bytes: []byte{}}, ""},
		{`{}`, dlq.Correction{Text: []byte(`{"a":}`)}, "error: --bytes-file"},
		{`{}`, dlq.Correction{Value: "value.missing"}, "error: tombstone"},
		{`{"a":"{"}`, set("a.b=1"), "error: neither an object nor an array"},
		{`{"a":[]}`, set("a.0=1"), "error: no item 0"},
		{`{}`, set("a.b=1"), "error: no field a"},
		{`<a/>`, set("a=1"), "error: --set cannot read"},
		{`{}`, set("qty"), "error: write a field's path"},
		{"\x00\x00\x00\x00\x01x", dlq.Correction{Text: []byte("{}")}, "error: --schema-registry"},
	}
	storetest.Each(t, func(t *testing.T, s *staging.Store) {
		var values []string
		for _, c := range cases {
			values = append(values, c.old)
		}
		desk := aside(t, s, values...)
		for i, c := range cases {
			id := ids(fmt.Sprint("orders:0:", i))
			_, err := desk.Redrive(t.Context(), dlq.Selection{IDs: id}, dlq.Correct(c.fix))
			l := storetest.Must(desk.Get(t.Context(), id[0]))
			same(t, "the original", string(l.Record.Value), c.old)
			if words, fails := strings.CutPrefix(c.want, "error: "); fails {
				refused(t, err, nil, words)
				same(t, c.old, []any{l.State, l.Corrections}, "[dead 0]")
			} else {
				same(t, c.old, fmt.Sprintf("%v %s %d %t %s", err, l.State, l.Corrections, l.Corrected != nil, l.Corrected), "<nil> pending 1 true "+c.want)
			}
		}
	})
}

func TestACorrectionThatFailsLeavesItsLetterDead(t *testing.T) {
	t.Parallel()
	s := storetest.SQLite(t).Open(t)
	desk, fix := aside(t, s, `{"qty":0}`, `no`, `{"qty":1}`), dlq.Correct(dlq.Correction{Set: []string{"qty=1"}})
	_, err := desk.Redrive(t.Context(), dlq.Selection{IDs: ids("orders:0:0", "orders:0:1")}, fix)
	refused(t, err, nil, "nothing was changed")
	same(t, "a dry run", storetest.Must(desk.Redrive(t.Context(), dlq.Selection{All: true}, fix, dlq.DryRun())).Samples[0], `{orders:0:0 {"qty":0} {"qty":1}}`)
	r := storetest.Must(desk.Redrive(t.Context(), dlq.Selection{All: true}, fix))
	same(t, "redriven, corrected and left", []any{r.Letters, r.Corrected, r.Uncorrected.First}, "[2 1 orders:0:1]")
	same(t, "still dead", listed(storetest.Must(desk.List(t.Context(), dlq.ListOptions{}))), "[orders:0:1]")
}

func TestACorrectedRecordKeepsItsPlaceAndGetsANewKey(t *testing.T) {
	t.Parallel()
	s, records := storetest.SQLite(t).Open(t), storetest.Orders(0, 0, 2)
	records[0].Value, records[1].Value = []byte(`{"customer":"a","qty":0}`), []byte(`{"customer":"a","qty":2}`)
	sp := storetest.Pending(t, s, "spill", records...)
	var mu sync.Mutex
	var sent, keys []string
	to := target.Func(func(_ context.Context, d *target.Delivery) error {
		mu.Lock()
		defer mu.Unlock()
		sent, keys = append(sent, string(d.Value)), append(keys, d.IdempotencyKey)
		if strings.Contains(string(d.Value), `"qty":0`) {
			return spillway.Rejected.Wrap(fmt.Errorf("no quantity"))
		}
		return nil
	})
	storetest.Must(replay.Run(t.Context(), s, to, replay.Options{OrderKey: "value.customer"}))
	desk := storetest.Must(dlq.Open(t.Context(), s, ""))
	for _, set := range []string{"qty=0", `customer="b"`, "qty=1"} {
		r := storetest.Must(desk.Redrive(t.Context(), dlq.Selection{All: true}, dlq.Correct(dlq.Correction{Set: []string{set}})))
		storetest.Must(replay.Run(t.Context(), s, to, replay.Options{Redrive: r.Event}))
	}
	same(t, "sent", sent, `[{"customer":"a","qty":0} {"customer":"a","qty":0} {"customer":"b","qty":0} {"customer":"b","qty":1} {"customer":"a","qty":2}]`)
	same(t, "only another value has another key", []any{keys[0] == keys[1], len(slices.Compact(keys))}, "[true 4]")
	storetest.WantLedger(t, sp, storetest.Counts{spillway.Delivered: 2})
	same(t, "audited", strings.Contains(strings.Join(trail(t, sp), ""), `"correction":{"set":["qty=1"]},"letters":1,"freed":1,"corrected":1`), "true")
}
