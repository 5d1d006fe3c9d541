package replay_test

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/test/storetest"
	"github.com/spillway/spillway/replay"
	"github.com/spillway/spillway/replay/target"
	"github.com/spillway/spillway/staging"
)

// expiring is a target that keeps no record from before the year 2000.
type expiring struct{ checked, delivered atomic.Int64 }

var year2000 = time.Date(2000, 1, 1, 0, 0, 0, 0, time.UTC)

func (e *expiring) Deliver(context.Context, *target.Delivery) error {
	e.delivered.Add(1)
	return nil
}

func (e *expiring) SafeTimestamps(context.Context) (from, to time.Time, err error) {
	return year2000, to, nil
}

func (e *expiring) CheckTimestamp(_ context.Context, d *target.Delivery) error {
	e.checked.Add(1)
	if d.Timestamp.Before(year2000) {
		return errors.New(d.ID().String() + " is too old")
	}
	return nil
}

func TestOneOldRecordKeepsAllFromBeingSent(t *testing.T) {
	storetest.Each(t, func(t *testing.T, st *staging.Store) {
		records := append(storetest.Orders(0, 0, 50), storetest.Orders(1, 0, 2000)...)
		records[1550].Timestamp = time.UnixMilli(5)
		sp, to := storetest.Pending(t, st, "orders", records...), &expiring{}
		other := target.Func(to.Deliver)

		_, err := replay.Run(t.Context(), st, to, replay.Options{})
		require.ErrorContains(t, err, "orders:1:1500 is too old")
		require.EqualValues(t, 1, to.checked.Load(), "only a record outside the safe span is read")
		for _, opts := range []replay.Options{{Fallback: to}, {DeadLetters: to}} {
			_, err := replay.Run(t.Context(), st, other, opts)
			require.ErrorContains(t, err, "orders:1:1500 is too old")
		}
		require.Zero(t, to.delivered.Load())
		storetest.WantLedger(t, sp, storetest.Counts{spillway.Pending: 2050})

		_, err = replay.Run(t.Context(), st, to, replay.Options{Filter: "offset != 1500"})
		require.NoError(t, err)
		require.EqualValues(t, 2049, to.delivered.Load())
		_, err = replay.Run(t.Context(), st, to, replay.Options{Filter: "none", Force: true, Include: []spillway.State{spillway.Filtered}})
		require.ErrorContains(t, err, "orders:1:1500 is too old")
	})
}
