package replay_test

import (
	"database/sql/driver"
	"testing"
	"time"

	"modernc.org/sqlite"
)

// shareClockWithSQLite has SQLite take the time from Go, and so from the fake clock in a simulation. It would otherwise
// expire leases by real time while heartbeats go by the fake one, and a slow machine would cost a replay its partitions.
func shareClockWithSQLite() {
	sqlite.MustRegisterScalarFunction("unixepoch", 1, func(*sqlite.FunctionContext, []driver.Value) (driver.Value, error) {
		return float64(time.Now().UnixMicro()) / 1e6, nil
	})
}

func TestASimulatedStoreGoesByTheFakeClock(t *testing.T) {
	simulate(t, orders(1, 1, 1), func(t *testing.T, r *rig) {
		time.Sleep(time.Hour)
		snap, err := r.spill.Snapshot(t.Context())
		r.check(err)
		within(t, "the store's time since the start", snap.Now.Sub(r.began), time.Hour, time.Hour)
	})
}
