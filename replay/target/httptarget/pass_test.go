package httptarget

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/replay/target"
)

func TestPassedHeaders(t *testing.T) {
	server := record(t, nil)
	to := openWith(t, Config{URL: server.url, PassHeaders: []string{"traceparent", "content-type", "mistyped"}})
	for i, c := range []struct {
		value []byte
		want  []string
	}{
		{[]byte("00-ab,c=é%20"), []string{"00-ab,c=é%20"}},
		{[]byte{}, []string{""}},
		{nil, nil},
		{[]byte("a\r\nX-Injected: 1"), nil},
		{[]byte{0xff}, nil},
		{[]byte{0}, nil},
	} {
		d := delivery("{}")
		d.Headers = []spillway.Header{{Key: "traceparent", Value: []byte("older")}, {Key: "TraceParent", Value: c.value}, {Key: "content-type", Value: []byte("text/csv")}}
		require.NoError(t, to.Deliver(t.Context(), d))
		got := server.requests[i].Header
		assert.Equal(t, c.want, got["Traceparent"])
		assert.Equal(t, []string{"text/csv"}, got["Content-Type"])
		assert.Len(t, got["Spillway-Header"], 3)
		assert.NotContains(t, got, "X-Injected")
	}
	warnings := to.Warnings()
	require.Len(t, warnings, 2)
	assert.Contains(t, warnings[0], "traceparent: some records have a line break")
	assert.Contains(t, warnings[1], "mistyped: no record so far")
}

func TestHeadersThatCannotBePassed(t *testing.T) {
	for name, want := range map[string]string{
		"host": "no record may", "Transfer-Encoding": "no record may", "authorization": "no record may", "idempotency-key": "no record may",
		"x-fixed": "has that header already", "a: SECRET": "the name alone", "": "the name alone",
	} {
		_, err := New(Config{URL: "http://127.0.0.1:1", Headers: []string{"X-Fixed: 1"}, PassHeaders: []string{name}})
		require.ErrorContains(t, err, want)
		assert.NotContains(t, err.Error(), "SECRET")
	}
	_, err := New(Config{URL: "http://127.0.0.1:1", PassHeaders: []string{"traceparent"}, Batch: 10})
	require.ErrorContains(t, err, "cannot go with --to-batch")
}

func TestQuotedIdempotencyKey(t *testing.T) {
	server, odd := record(t, nil), delivery("{}")
	odd.IdempotencyKey = "a\"b\\c\né"
	for _, batch := range []int{0, 2} {
		to := openWith(t, Config{URL: server.url, QuoteIdempotencyKey: true, Batch: batch})
		require.Nil(t, to.DeliverBatch(t.Context(), []*target.Delivery{delivery("{}"), delivery("{}"), odd}))
	}
	var keys []string
	for _, r := range server.requests {
		keys = append(keys, r.Header.Get("Idempotency-Key"))
	}
	assert.Regexp(t, `^("5f1c:orders:3:1042:0" ){2}"a\\"b\\\\c%0A%C3%A9" "[0-9a-f-]{36}" "a\\"b\\\\c%0A%C3%A9"$`, strings.Join(keys, " "))
}
