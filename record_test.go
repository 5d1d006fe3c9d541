package spillway_test

import (
	"encoding/json"
	"math"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/spillway/spillway"
)

func order() *spillway.Record {
	return &spillway.Record{
		Topic: "orders", Partition: 3, Offset: 1042, Timestamp: time.UnixMilli(1_700_000_000_000),
		Key: []byte{}, Value: []byte("value"), NativeID: "n",
		Headers: []spillway.Header{{Key: "a", Value: nil}, {Key: "bb", Value: []byte("ccc")}},
	}
}

func TestEqualSeesEveryDifference(t *testing.T) {
	for name, change := range map[string]func(*spillway.Record){
		"topic":              func(r *spillway.Record) { r.Topic = "Orders" },
		"partition":          func(r *spillway.Record) { r.Partition++ },
		"offset":             func(r *spillway.Record) { r.Offset++ },
		"timestamp":          func(r *spillway.Record) { r.Timestamp = r.Timestamp.Add(time.Millisecond) },
		"null for empty key": func(r *spillway.Record) { r.Key = nil },
		"value":              func(r *spillway.Record) { r.Value[0]++ },
		"native ID":          func(r *spillway.Record) { r.NativeID = "" },
		"header name":        func(r *spillway.Record) { r.Headers[0].Key = "A" },
		"empty for null":     func(r *spillway.Record) { r.Headers[0].Value = []byte{} },
		"header order":       func(r *spillway.Record) { slices.Reverse(r.Headers) },
		"header count":       func(r *spillway.Record) { r.Headers = r.Headers[:1] },
	} {
		changed := order()
		change(changed)
		if order().Equal(changed) || changed.Equal(order()) {
			t.Errorf("Equal misses a change of %s", name)
		}
	}
}

func TestEqualIgnoresWhatNoBrokerKeeps(t *testing.T) {
	a, b := order(), order()
	b.Timestamp = b.Timestamp.In(time.FixedZone("", 3600))
	a.Headers, b.Headers = nil, []spillway.Header{}
	if !a.Equal(b) {
		t.Error("a time zone, or nil for no headers, makes records differ")
	}
}

func TestSizeCountsKeyValueAndHeaders(t *testing.T) {
	r := order()
	r.Key = []byte("é")
	if got, want := r.Size(), 2+5+1+2+3; got != want {
		t.Errorf("Size = %d, want %d", got, want)
	}
}

func TestIDText(t *testing.T) {
	for text, id := range map[string]spillway.ID{
		"orders:3:1042":                    order().ID(),
		"persistent://a/b:c:0:0":           {Topic: "persistent://a/b:c"},
		"1:2:3:4":                          {Topic: "1:2", Partition: 3, Offset: 4},
		"t:2147483647:9223372036854775807": {Topic: "t", Partition: math.MaxInt32, Offset: math.MaxInt64},
	} {
		if id.String() != text {
			t.Errorf("String = %q, want %q", id, text)
		}
		for _, pasted := range []string{text, " " + text + "\r\n"} {
			if got, err := spillway.ParseID(pasted); err != nil || got != id {
				t.Errorf("ParseID(%q) = %#v, %v", pasted, got, err)
			}
		}
	}
}

func TestParseIDRefusesAndShowsTheForm(t *testing.T) {
	for _, s := range []string{
		"", "orders", "orders:3", ":3:4", "orders::4", "orders:3:", "orders:-1:4", "orders:3:-4", "orders:+3:4",
		"orders:3:0x10", "orders:3:1,042", "orders:2147483648:0", "orders:0:9223372036854775808", "\x1b[2J",
	} {
		_, err := spillway.ParseID(s)
		if err == nil || !strings.Contains(err.Error(), "topic:partition:offset") || strings.Contains(err.Error(), "\x1b") {
			t.Errorf("ParseID(%q): error %q", s, err)
		}
	}
}

func TestPartitionsSortByTopicThenNumber(t *testing.T) {
	p := []spillway.Partition{{Topic: "b"}, {Topic: "a", Number: 10}, {Topic: "a", Number: 9}}
	slices.SortFunc(p, spillway.Partition.Compare)
	if got := p[0].String() + " " + p[1].String() + " " + p[2].String(); got != "a:9 a:10 b:0" {
		t.Errorf("sorted to %s", got)
	}
}

func TestRangeLen(t *testing.T) {
	for r, want := range map[spillway.Range]int64{{From: 10, To: 500}: 490, {From: 7, To: 7}: 0, {From: 9, To: 2}: 0} {
		if r.Len() != want {
			t.Errorf("%+v.Len() = %d, want %d", r, r.Len(), want)
		}
	}
}

func TestNamesThatScriptsDependOn(t *testing.T) {
	got, err := json.Marshal([]any{
		spillway.Partition{Topic: "orders", Number: 3}, spillway.Range{From: 10, To: 500}, spillway.States(),
		[]spillway.Class{spillway.Rejected, spillway.Failed, spillway.Unavailable, spillway.Misconfigured},
	})
	const want = `[{"topic":"orders","partition":3},{"from":10,"to":500},` +
		`["unclaimed","released","pending","held","forwarded","delivered","degraded","filtered","duplicate","superseded","dead","discarded"],` +
		`["rejected","failed","unavailable","misconfigured"]]`
	if err != nil || string(got) != want {
		t.Errorf("got  %s, %v\nwant %s", got, err, want)
	}
}
