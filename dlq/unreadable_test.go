package dlq_test

import (
	"context"
	"io"
	"slices"
	"sync"
	"testing"

	"github.com/samber/lo"
	"github.com/stretchr/testify/require"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/dlq"
	"github.com/spillway/spillway/drain"
	"github.com/spillway/spillway/internal/test/storetest"
	"github.com/spillway/spillway/peek"
	"github.com/spillway/spillway/replay"
	"github.com/spillway/spillway/replay/target"
)

func TestUnreadableLettersHideNoLossAndStopNothing(t *testing.T) {
	t.Parallel()
	ctx, s, records := t.Context(), storetest.SQLite(t).Packed("").Open(t), storetest.Orders(0, 1000, 2100)
	for i := range records {
		records[i].Key = []byte("one")
	}
	sp := storetest.Pending(t, s, "spill", records...)
	storetest.Exec(t, sp.Store(), "UPDATE spillway_packs SET length = length + 1 WHERE first_offset = 1024")
	var mu sync.Mutex
	var got []int64
	deliver := func() error {
		_, err := replay.Run(ctx, s, target.Func(func(_ context.Context, d *target.Delivery) error {
			mu.Lock()
			defer mu.Unlock()
			got = append(got, d.Offset)
			return nil
		}), replay.Options{})
		return err
	}
	require.ErrorContains(t, deliver(), "pack orders:0:1024-2047 is damaged")
	require.Subset(t, lo.RangeFrom[int64](1000, 24), got, "a record has overtaken the damaged ones")
	require.Zero(t, storetest.Partitions(t, sp)[0].Count(spillway.Dead))

	require.EqualValues(t, 1024, storetest.Must(drain.Verify(ctx, nil, s, drain.VerifyOptions{SetAside: true})).Repair.DeadLetters)
	d := storetest.Must(dlq.Open(ctx, s, "spill"))
	require.EqualValues(t, 1024, storetest.Must(d.Redrive(ctx, dlq.Selection{All: true})).Unsendable.Count)
	require.EqualValues(t, 1024, storetest.Must(d.Export(ctx, io.Discard, dlq.ExportOptions{})).Missing.Count)
	found := storetest.Must(storetest.Must(peek.InStore(ctx, s, "spill")).List(ctx, peek.Query{Key: []byte("one")}))
	require.Equal(t, []any{int64(1024), false}, []any{found.Missing, found.Complete})
	byKey := func(key string) []int64 {
		sum := storetest.Must(d.Summary(ctx, dlq.SummaryOptions{Filter: dlq.Filter{Key: key}}))
		return []int64{sum.Count, sum.Skipped.Count}
	}
	require.Equal(t, []int64{0, 1024}, byKey("one"), "found, and left out")
	require.NoError(t, deliver())
	rest := slices.Concat(lo.RangeFrom[int64](1000, 24), lo.RangeFrom[int64](2048, 52))
	require.Equal(t, rest, got)

	storetest.Exec(t, sp.Store(), "UPDATE spillway_packs SET length = length - 1 WHERE first_offset = 1024")
	require.Equal(t, []int64{1024, 0}, byKey("one"))
	require.Equal(t, []int64{0, 0}, byKey("another"))
	require.EqualValues(t, 1024, storetest.Must(d.Redrive(ctx, dlq.Selection{All: true})).Letters)
	require.NoError(t, deliver())
	require.Equal(t, slices.Concat(rest, lo.RangeFrom[int64](1024, 1024)), got)
}
