package kinesis_test

import (
	"bytes"
	"encoding/json"
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/replay/target"
	"github.com/spillway/spillway/replay/target/kinesistarget"
	"github.com/spillway/spillway/source/kinesis"
)

func (e *emulator) target(t *testing.T) {
	a := e.stream(t, 1)
	var said []string
	open := func(stream, endpoint string) *kinesistarget.Target {
		to, err := kinesistarget.New(t.Context(), kinesistarget.Config{
			Address: "kinesis://us-east-1/" + stream + "?endpoint=" + endpoint, Credentials: login, Notify: func(note string) { said = append(said, note) },
		})
		require.NoError(t, err)
		return to
	}
	delivery := func(key string, value []byte, headers ...spillway.Header) *target.Delivery {
		return &target.Delivery{Record: spillway.Record{Topic: "orders", Key: []byte(key), Value: value, Headers: headers}}
	}
	classes := func(errs []error) (all []spillway.Class) {
		for _, err := range errs {
			all = append(all, "")
			if err != nil {
				all[len(all)-1] = spillway.ClassOf(err)
			}
		}
		return all
	}
	to, trace := open(a.name, e.url), spillway.Header{Key: "trace"}
	require.NoError(t, to.Check(t.Context()))
	errs := to.DeliverBatch(t.Context(), []*target.Delivery{
		delivery("ключ", []byte("\x00\xff"), trace), delivery("huge", bytes.Repeat([]byte("x"), 1<<20+1)), delivery("null", nil, trace), delivery("\xff", []byte("binary")), delivery("", []byte("keyless")),
	})
	require.Equal(t, []spillway.Class{"", spillway.Rejected, "", "", ""}, classes(errs))
	got := a.read(t, shardID(0), "TRIM_HORIZON")
	require.Len(t, got, 4)
	require.Equal(t, []message{{"ключ", "\x00\xff"}, {"null", ""}, {"a8100ae6aa1940d0b663bb31cd466142ebbdbd5187131b92d93818987832eb89", "binary"}}, got[:3])
	require.Len(t, said, 3)
	require.Contains(t, said[0], "no headers")

	two := e.stream(t, 2)
	require.NoError(t, open(two.name, e.url).DeliverBatch(t.Context(), []*target.Delivery{
		delivery("a", []byte("placed"), spillway.Header{Key: kinesis.HashKeyHeader, Value: []byte("3" + strings.Repeat("0", 38))}),
	})[0])
	require.Equal(t, []message{{"a", "placed"}}, two.read(t, shardID(1), "TRIM_HORIZON"))

	partial := e.through(t, func(_ string, _ []byte, forward func() (int, string)) (int, string) {
		return edited(t, forward, func(answer map[string]any) {
			answer["Records"].([]any)[1] = json.RawMessage(`{"ErrorCode":"ProvisionedThroughputExceededException","ErrorMessage":"Rate exceeded"}`)
		})
	})
	errs = open(a.name, partial).DeliverBatch(t.Context(), []*target.Delivery{delivery("a", []byte("1")), delivery("b", []byte("2")), delivery("c", []byte("3"))})
	require.Equal(t, []spillway.Class{"", spillway.Unavailable, ""}, classes(errs))
	require.Contains(t, fmt.Sprint(errs[1]), "Rate exceeded")

	small := e.through(t, func(_ string, body []byte, _ func() (int, string)) (int, string) {
		if len(body) > 1000 {
			return http.StatusRequestEntityTooLarge, ""
		}
		return 0, ""
	})
	errs = open(a.name, small).DeliverBatch(t.Context(), []*target.Delivery{delivery("a", make([]byte, 1000)), delivery("b", []byte("2"))})
	require.Equal(t, []spillway.Class{spillway.Rejected, ""}, classes(errs))

	missing := open("nowhere", e.url)
	require.Equal(t, []spillway.Class{spillway.Misconfigured, spillway.Misconfigured}, classes([]error{missing.Check(t.Context()), missing.Deliver(t.Context(), delivery("a", nil))}))
}
