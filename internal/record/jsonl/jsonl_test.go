package jsonl_test

import (
	"bytes"
	"encoding/json"
	"math"
	"strings"
	"testing"
	"time"
	"unicode/utf8"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/record/jsonl"
	"github.com/spillway/spillway/internal/test/seeded"
	"github.com/spillway/spillway/internal/text"
)

var (
	awkward = rapid.SampledFrom([]string{
		`"`, `\`, `\ud800`, `\\u`, "\x00", "\n", "\r", "\t", "\x1b[2J", "\x7f", "\u0085", "\u2028", "\u202e", "\ufffd", "😀", "é",
		`{"key":"`, `","value":null}`, "}]", "},", "a",
	})
	anyBytes = rapid.OneOf(
		rapid.Just[[]byte](nil),
		rapid.Just([]byte{}),
		rapid.SliceOf(rapid.Byte()),
		rapid.Map(rapid.String(), func(s string) []byte { return []byte(s) }),
		rapid.Map(rapid.StringMatching(`[a-z{}\],:]*`), func(s string) []byte { return []byte(s) }),
		rapid.Map(rapid.SliceOf(awkward), func(s []string) []byte { return []byte(strings.Join(s, "")) }),
	)
	anyRecord = rapid.Custom(func(t *rapid.T) spillway.Record {
		r := spillway.Record{
			Topic: string(anyBytes.Draw(t, "topic")), Partition: rapid.Int32().Draw(t, "partition"),
			Offset: rapid.Int64().Draw(t, "offset"), Timestamp: time.UnixMilli(rapid.Int64().Draw(t, "timestamp")),
			Key: anyBytes.Draw(t, "key"), Value: anyBytes.Draw(t, "value"), NativeID: string(anyBytes.Draw(t, "native ID")),
		}
		for range rapid.IntRange(0, 3).Draw(t, "headers") {
			r.Headers = append(r.Headers, spillway.Header{Key: string(anyBytes.Draw(t, "name")), Value: anyBytes.Draw(t, "value")})
		}
		return r
	})
)

func TestTheDocumentedForm(t *testing.T) {
	r := spillway.Record{
		Topic: "orders", Partition: 3, Offset: 1042, Timestamp: time.Date(2026, 12, 25, 4, 0, 0, 0, time.FixedZone("", 3600)),
		Key: []byte("A17"), Value: []byte(`{"orderId":"A17"}`), Headers: []spillway.Header{{Key: "trace"}},
	}
	const start = `{"id":"orders:3:1042","topic":"orders","partition":3,"offset":1042,"timestamp":"2026-12-25T03:00:00.000Z",`
	want := "kept " + start + `"key":"A17","value":"{\"orderId\":\"A17\"}","headers":[{"key":"trace","value":null}]}`
	if got := string(jsonl.AppendRecord([]byte("kept "), &r)); got != want {
		t.Errorf("got  %s\nwant %s", got, want)
	}
	r.Key, r.Value, r.NativeID = []byte{}, []byte{0xff}, "1-0"
	r.Headers = []spillway.Header{{Key: "\xfe", Value: []byte("\x00é")}}
	want = start + `"key":"","value_base64":"/w==","headers":[{"key_base64":"/g==","value":"\u0000é"}],"native_id":"1-0"}`
	if got := string(jsonl.AppendRecord(nil, &r)); got != want {
		t.Errorf("got  %s\nwant %s", got, want)
	}
}

func TestAnyRecordComesBackExactly(t *testing.T) {
	seeded.Check(t, func(t *rapid.T) {
		want := anyRecord.Draw(t, "record")
		line := jsonl.AppendRecord(nil, &want)
		if !json.Valid(line) || !utf8.Valid(line) || bytes.ContainsAny(line, "\x00\n\r\x1b\x7f\u0085\u2028\u202e") {
			t.Fatalf("not one harmless line of JSON: %q", line)
		}
		for _, form := range [][]byte{line, rewritten(t, line)} {
			got, err := jsonl.ParseRecord(form)
			clear(form) // The record must not point into it.
			if err != nil || !got.Equal(&want) {
				t.Fatalf("got %#v, %v", got, err)
			}
		}
	})
}

// rewritten returns the same JSON with other spacing, escapes and order, as jq or PostgreSQL would.
func rewritten(t *rapid.T, line []byte) []byte {
	decoder := json.NewDecoder(bytes.NewReader(line))
	decoder.UseNumber()
	var v any
	require.NoError(t, decoder.Decode(&v))
	out, err := json.MarshalIndent(v, "", " ")
	require.NoError(t, err)
	return out
}

func TestEveryTimestampComesBack(t *testing.T) {
	millis := []int64{-1, 0, math.MinInt64, math.MaxInt64, time.Time{}.UnixMilli()}
	for _, year := range []int{-10000, -400, -4, -1, 0, 1900, 2000, 9999, 10000, 10100, 12400} {
		millis = append(millis, time.Date(year, 2, 29, 23, 59, 59, 999e6, time.UTC).UnixMilli())
	}
	for _, ms := range millis {
		line := jsonl.AppendRecord(nil, &spillway.Record{Timestamp: time.UnixMilli(ms)})
		if got, err := jsonl.ParseRecord(line); err != nil || got.Timestamp.UnixMilli() != ms {
			t.Errorf("%s: got %v, %v", line, got.Timestamp, err)
		}
	}
}

func TestParseRecordIgnoresUnknownFields(t *testing.T) {
	got, err := jsonl.ParseRecord([]byte(` {"topic":"t","partition":1,"offset":9007199254740993,"value":"\ud83d\ude00",
		"timestamp":"1970-01-01T01:00:01+01:00","Value":"other","KEY":7,"error":{"value":[1]}}` + "\r\n"))
	want := spillway.Record{Topic: "t", Partition: 1, Offset: 1<<53 + 1, Timestamp: time.Unix(1, 0), Value: []byte("😀")}
	if err != nil || !got.Equal(&want) {
		t.Errorf("got %#v, %v", got, err)
	}
}

func TestParseRecordReadsDumps(t *testing.T) {
	want := spillway.Record{Topic: "t", Offset: 4, Timestamp: time.UnixMilli(5), Key: []byte("k\uFFFD"), Value: []byte("\x00\xe9\""), Headers: []spillway.Header{{Key: "a", Value: []byte("1")}, {Key: "a"}}}
	for _, headers := range []string{`["a","1","a",null]`, `{"a":["1",null]}`} {
		got, err := jsonl.ParseRecord([]byte(`{"topic":"t","partition":0,"offset":4,"tstype":"create","ts":5,"broker":1,"headers":` + headers + ",\"key\":\"k\uFFFD\",\"payload\":\"\\u0000\xe9\\\"\"}"))
		require.NoError(t, err)
		require.Equal(t, want, got, "kcat")
	}
	want.Value, want.Headers = []byte(`\ufffd`), []spillway.Header{{Key: "kafka_dlt-original-offset", Value: []byte("\uFFFD")}}
	got, err := jsonl.ParseRecord([]byte(`{"topic":"t","key":"k` + "\uFFFD" + `","value":"\\ufffd","headers":[{"key":"kafka_dlt-original-offset","value":"\ufffd"}],"timestamp":5,"partition":0,"offset":4}`))
	require.NoError(t, err)
	require.Equal(t, want, got, "rpk")
}

func TestParseRecordNamesTheFault(t *testing.T) {
	const good = `{"topic":"t","partition":1,"offset":2,"timestamp":"2026-02-28T03:00:00Z","value":"v"}`
	for _, c := range []struct{ old, new, want string }{
		{good, "", "not JSON"},
		{good, good + good, "not JSON"},
		{good, "null", "one JSON object"},
		{good, "[" + good + "]", "one JSON object"},
		{`"v"`, strings.Repeat("[", 20000), "depth"},
		{`"v"}`, `"v\`, "not JSON"},
		{`"v"`, `"C:\dir"`, "must begin an escape"},
		{`"v"`, `"\u12"`, "must begin an escape"},
		{`"topic"`, `"Topic"`, "topic is missing"},
		{`:1`, `:null`, "partition is missing"},
		{`:1`, `:2147483648`, "partition must be"},
		{`:2`, `:2.5`, "offset must be"},
		{`"2026-02-28T03:00:00Z"`, `true`, "timestamp must be"},
		{`"value":"v"`, `"payload":{"n":1},"value_schema_id":4`, "without -s"},
		{`"value":"v"`, `"payload":"v","headers":["a"]`, "in turn"},
		{`"2026-02-28T03:00:00Z","value":"v"`, `5,"value_size":1`, "--meta-only"},
		{`"2026-02-28T03:00:00Z","value":"v"`, `5`, "neither a tombstone nor an empty value"},
		{`"2026-02-28T03:00:00Z","value":"v"`, `5,"value":"\u0000\ufffd"`, "value is binary, and rpk has lost"},
		{`"2026-02-28T03:00:00Z"`, `5,"headers":[{"key":"id","value":"\ufffd"}]`, "header 1 is binary"},
		{`02-28`, `02-29`, "timestamp must be"},
		{`Z"`, `"`, "timestamp must be"},
		{`"value"`, `"vaule"`, "value is missing"},
		{`"v"`, `{"orderId":1}`, "value must be a string"},
		{`"v"`, `"v","value_base64":"dg=="`, "both value and value_base64"},
		{`"v"`, `"v","key_base64":"\u001b"`, "key_base64 must be"},
		{`"v"`, "\"\xe9\"", "not UTF-8"},
		{`"v"`, `"\udce9"`, "half of a character"},
		{`"v"`, `"\ud83d\u0041"`, "half of a character"},
		{`"v"`, `"v","headers":{}`, "headers"},
		{`"v"`, `"v","headers":[{"key":"a"},{"value":"b"}]`, "header 2 needs"},
		{`"v"`, `"v","headers":[{"key":"a","value":"","value_base64":""}]`, "header 1 has both"},
	} {
		line := strings.Replace(good, c.old, c.new, 1)
		_, err := jsonl.ParseRecord([]byte(line))
		if err == nil || !strings.Contains(err.Error(), c.want) || text.Safe(err.Error()) != err.Error() {
			t.Errorf("%.120q: error %q, want %q", line, err, c.want)
		}
	}
}

func TestParseHeaders(t *testing.T) {
	for _, none := range []string{"", "[]", "[ ]", "null"} {
		if h, err := jsonl.ParseHeaders([]byte(none)); h != nil || err != nil {
			t.Errorf("%q: got %v, %v", none, h, err)
		}
	}
	const two = `[{"key":"a","value":"1"},{"key":"a","value":"2"}]`
	for n := 1; n < len(two); n++ {
		if h, err := jsonl.ParseHeaders([]byte(two[:n])); err == nil {
			t.Errorf("%s is cut short, but reads as %v", two[:n], h)
		}
	}
	for _, lossy := range []string{"[{\"key\":\"\xff\",\"value\":null}]", `[{"key":"\ud800","value":null}]`} {
		if h, err := jsonl.ParseHeaders([]byte(lossy)); err == nil {
			t.Errorf("%q reads as %v", lossy, h)
		}
	}
	h, err := jsonl.ParseHeaders([]byte(two))
	require.NoError(t, err)
	h[0].Value = append(h[0].Value, 'x')
	if string(h[1].Value) != "2" {
		t.Errorf("growing one value changed the next to %q", h[1].Value)
	}
}
