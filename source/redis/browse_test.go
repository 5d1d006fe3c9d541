package redis_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/spillway/spillway/peek"
)

func (s *server) peek(t *testing.T) {
	const stream = "peeked"
	s.stream(t, stream, 3000)
	s.consume(t, stream, 30)
	s.do(t, "XACK", stream, group, "1-0", "2-0", "4-0")
	s.do(t, "XTRIM", stream, "MINID", "4-0")
	state := func() []any {
		deliveries := s.do(t, "XPENDING", stream, group, "-", "+", 100).([]any)
		for _, line := range deliveries {
			line.([]any)[2] = nil // How long it has been idle.
		}
		return []any{deliveries, s.do(t, "XINFO", "GROUPS", stream)}
	}
	before := state()
	backlog, err := peek.AtBroker(s.open(t, time.Minute), group)
	require.NoError(t, err)
	q := peek.Query{Topics: []string{stream}}

	top, err := backlog.Top(t.Context(), "key", q)
	require.NoError(t, err)
	require.Equal(t, []any{int64(2996), int64(1), false, 200}, []any{top.Read, top.Expired, top.Complete, *top.Distinct})

	q.Key, q.Limit = []byte("7"), 2
	list, err := backlog.List(t.Context(), q)
	require.NoError(t, err)
	require.Equal(t, []any{int64(15), true, "7-0", "207-0"}, []any{list.Matched, list.Truncated, list.Records[0].NativeID, list.Records[1].NativeID})
	require.Contains(t, list.Records[0].Why, "Consumer worker has been given it")
	require.Contains(t, list.Records[1].Why, "No consumer")

	q.Key, q.Sample = nil, 100
	top, err = backlog.Top(t.Context(), "key", q)
	require.NoError(t, err)
	require.True(t, top.Sampled && top.Read == 100, "%+v", top.Coverage)
	require.Equal(t, before, state(), "looking changes nothing")
}
