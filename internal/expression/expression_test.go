package expression

import (
	"context"
	"errors"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/text"
)

const order = `{"id":9007199254740993,"big":18446744073709551615,"low":-18446744073709551615,"price":12.50,"n":3,
	"kind":"END","items":[{"sku":"b","qty":2},{"qty":1.0,"sku":"a"}],"none":null,"inner":"{\"id\":9007199254740993}"}`

func view(value string) *View {
	return NewView(context.Background(), &spillway.Record{
		Topic: "orders", Partition: 3, Offset: 1042, Timestamp: time.UnixMilli(1500).In(time.FixedZone("", 3600)),
		Key: []byte("A17"), Value: []byte(value),
		Headers: []spillway.Header{
			{Key: "trace", Value: []byte("1")}, {Key: "trace", Value: []byte("2")}, {Key: "null"}, {Key: "is-empty", Value: []byte{}},
		},
	}, nil)
}

func program(t testing.TB, source string) *Program {
	t.Helper()
	p, err := CompileDead(source)
	require.NoError(t, err)
	return p
}

func TestTruths(t *testing.T) {
	for _, source := range []string{
		`key == "A17" && topic == "orders" && partition == 3 && offset == 1042 && raw startsWith "{"`,
		`timestamp.UnixMilli() == 1500 && timestamp.Hour() == 0 && timestamp < now() - duration("1h")`,
		`headers.trace == "2" && headers["null"] == nil && "null" in headers && headers["is-empty"] == "" && headers.other == nil`,
		`value.id == 9007199254740993 && value.id != 9007199254740992 && value.id > 9007199254740992`,
		`value.big == 18446744073709551615 && value.big != 18446744073709551614 && value.big != "18446744073709551615"`,
		`value.big > 18446744073709551614 && value.big < 100000000000000000000 && value.big >= 5 && 1.5 < value.big`,
		`value.low == -18446744073709551615 && value.low < -18446744073709551614 && value.low < -1 && value.low <= value.big`,
		`"é" != "" && value.big in [1, 18_446_744_073_709_551_615] && value.n not in [18446744073709551615] && value.big != 1`,
		`string(value.big) == "18446744073709551615" && -9223372036854775808 < 0`,
		`fromJSON(value.inner).id == 9007199254740993 && fromJSON(value.inner).id != 9007199254740992`,
		`value.price > 12 && 1 < value.n < 4 && value.n in 1..3 && value.kind in ["START", "END"] && key > "A"`,
		`any(value.items, .qty > 1) && sum(value.items, .qty) == 3 && count(value.items, .qty >= 1) > 1`,
		`value.none == nil && value.missing?.field == nil && (value.missing ?? 7) == 7 && value?.n == 3`,
		`let v = value; v.n == 3 && {key: 1}.key == 1 && key matches "^A[0-9]+$" && key[0:1] == "A" && len(key) == 3`,
		`error contains "422" && class == "rejected" && attempts == 2`,
		"\uFEFFkey == 'A17'\r\n  && offset > 1\r\n",
	} {
		p := program(t, source)
		got, err := p.Bool(view(order).Dead("HTTP 422", spillway.Rejected, 2))
		assert.NoError(t, err, source)
		assert.True(t, got, source)
		assert.NoError(t, p.CheckBool())
		assert.Equal(t, source, p.String())
	}
}

func TestNullIsNotEmpty(t *testing.T) {
	null := NewView(t.Context(), &spillway.Record{}, nil)
	empty := NewView(t.Context(), &spillway.Record{Key: []byte{}, Value: []byte{}}, nil)
	for _, source := range []string{"key", "raw"} {
		got, err := program(t, source).Bytes(null)
		require.NoError(t, err)
		assert.Nil(t, got)
		got, err = program(t, source).Bytes(empty)
		require.NoError(t, err)
		assert.Equal(t, []byte{}, got)
	}
	for _, source := range []string{`key == "a"`, `key startsWith "a"`, `key in ["a", "b"]`, `raw contains "a"`, `key matches "a"`, `value?.id == 1`, `value != nil`} {
		got, err := program(t, source).Bool(null)
		assert.NoError(t, err, source)
		assert.False(t, got, source)
	}
}

func TestBytesAreCanonical(t *testing.T) {
	for _, c := range []struct{ source, value, want string }{
		{"value", `1000`, "1000"},
		{"value", `1e3`, "1000"},
		{"value", `1000.00`, "1000"},
		{"value", `-0e0`, "0"},
		{"value", `1e21`, "1000000000000000000000"},
		{"value", `9007199254740993.0`, "9007199254740993"},
		{"value", "\uFEFF \"a\\u0000\"\r\n", "a\x00"},
		{"value", "[\"\xff\", \"\\ud800\\n\"]", "[\"\xff\",\"\xed\xa0\x80\\n\"]"},
		{"[value.big, value.price, value.none, true]", order, "[18446744073709551615,12.5,null,true]"},
		{"value.items", order, `[{"qty":2,"sku":"b"},{"qty":1,"sku":"a"}]`},
		{"split(raw, ',')", "a,\xff", "[\"a\",\"\xff\"]"},
		{"1..2", order, "[1,2]"},
		{"timestamp", order, "1970-01-01T00:00:01.5Z"},
	} {
		got, err := program(t, c.source).Bytes(view(c.value))
		assert.NoError(t, err)
		assert.Equal(t, c.want, string(got))
	}
}

func TestDuration(t *testing.T) {
	for source, want := range map[string]time.Duration{
		`duration("20s")`: 20 * time.Second, `"20s"`: 20 * time.Second, `"7d"`: 168 * time.Hour,
		`value.n`: 3 * time.Second, `value.price`: 12500 * time.Millisecond, `value.kind == "END" ? "1m" : 0`: time.Minute,
	} {
		got, err := program(t, source).Duration(view(order))
		assert.NoError(t, err)
		assert.Equal(t, want, got, source)
	}
	for _, source := range []string{"value.id", "value.big", "value.none", "value.kind", "true", "0/0"} {
		_, err := program(t, source).Duration(view(order))
		require.Error(t, err, source)
		assert.Equal(t, spillway.Rejected, spillway.ClassOf(err))
	}
}

func TestFailuresAreRejectedShortAndSafe(t *testing.T) {
	for _, c := range []struct{ source, value, want string }{
		{"value.a", "<xml>", `decode the value: not JSON: unexpected "<" at byte 1`},
		{"value.a", `{"a":`, "ends too soon"},
		{"value.a", "", "it is empty"},
		{"value.a", "\xff\xfe{\x00", "UTF-16"},
		{"value.a", "\x00\x00\x00\x00\x01", "schema registry"},
		{"value", strings.Repeat("[", 100_000), "deeper than the limit of 200"},
		{"value", "[" + strings.Repeat("0,", maxItems) + "0]", "more items than the limit of 1,000,000"},
		{"value.a.b", "{}", "cannot fetch b from null"},
		{"value.a > 1", "{}", "null > int"},
		{"value.big + 1", order, "a number past 64 bits"},
		{"int(value.big)", order, "a number past 64 bits"},
		{"int(raw)", strings.Repeat("\x1b[2J\x00\xff", 1000), `\x1b[2J`},
		{"1/0", order, "not a finite number"},
		{"len(1..value.id)", order, "memory budget"},
	} {
		_, err := program(t, c.source).Bytes(view(c.value))
		require.ErrorContains(t, err, c.want)
		assert.Equal(t, spillway.Rejected, spillway.ClassOf(err))
		assert.Equal(t, text.Safe(err.Error()), err.Error())
		assert.Less(t, len(err.Error()), 300)
	}
	_, err := program(t, "value.missing").Bool(view(order))
	assert.EqualError(t, err, "expression `value.missing`: the result is null, not true or false")
}

func TestCompileErrors(t *testing.T) {
	for source, want := range map[string]string{
		"offset > 1 && vaule.id":       "column 15: unknown name vaule. Did you mean value?",
		"offset > 1 &&\n orderId == 1": "line 2, column 2: unknown name orderId. A field of the value is value.orderId",
		"attempts > 1":                 "Only a dead letter has that. The names are key, raw, value, headers, topic, partition, offset, timestamp and age",
		"lowr(key)":                    "Did you mean lower?",
		"key == 5":                     "mismatched types string and int",
		"headers.n == 5":               "mismatched types string and int",
		"value.a = 1":                  "Compare with ==",
		"value.a == null":              "Write nil",
		"key == “a”":                   "straight quotes",
		"key matches '('":              "error parsing regexp",
		"$env.value":                   "unknown name $env",
		"value.":                       "column 6",
		" ":                            "empty",
		"k\x00e\x00y\x00":              "UTF-8",
		strings.Repeat("(", 5000):      "limit of 64",
		strings.Repeat("1+", 2e4):      "maximum allowed nodes",
		strings.Repeat("1+", 1e5):      "limit of 64 KiB",
	} {
		_, err := Compile(source)
		if assert.ErrorContains(t, err, want) {
			assert.Less(t, len(err.Error()), 500)
		}
	}
	assert.ErrorContains(t, program(t, "offset").CheckBool(), "gives a number, not true or false")
	assert.NoError(t, program(t, "value.paid").CheckBool())
}

type decoderFunc func() (any, bool, error)

func (f decoderFunc) Decode(context.Context, *spillway.Record) (any, bool, error) { return f() }

func TestDecodesOnlyWhenReachedAndOnce(t *testing.T) {
	var calls atomic.Int32
	v := NewView(t.Context(), &spillway.Record{Value: []byte{0}}, decoderFunc(func() (any, bool, error) {
		calls.Add(1)
		return map[string]any{"n": int32(7)}, true, nil
	}))
	_, err := program(t, "key != nil && value.n == 7").Bool(v)
	require.NoError(t, err)
	require.Zero(t, calls.Load())

	p := program(t, "value.n + offset")
	var wg sync.WaitGroup
	for i := range 16 {
		wg.Go(func() {
			for want, v := range map[int]*View{7: v, 1142 + i: view(`{"n":` + strconv.Itoa(100+i) + "}")} {
				got, err := p.Eval(v)
				assert.NoError(t, err)
				assert.Equal(t, want, got)
			}
		})
	}
	wg.Wait()
	assert.EqualValues(t, 1, calls.Load())
}

func TestDecoderKeepsItsClassOrDeclines(t *testing.T) {
	down, r := errors.New("registry is down"), &spillway.Record{Value: []byte("5")}
	_, err := program(t, "value").Eval(NewView(t.Context(), r, decoderFunc(func() (any, bool, error) {
		return nil, false, spillway.Unavailable.Wrap(down)
	})))
	require.ErrorIs(t, err, down)
	assert.Equal(t, spillway.Unavailable, spillway.ClassOf(err))

	got, err := program(t, "value").Eval(NewView(t.Context(), r, decoderFunc(func() (any, bool, error) { return nil, false, nil })))
	require.NoError(t, err)
	assert.Equal(t, 5, got)
}
