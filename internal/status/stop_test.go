package status

import (
	"encoding/json"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/spillway/spillway/internal/store"
	"github.com/spillway/spillway/internal/test/storetest"
	"github.com/spillway/spillway/staging"
)

func stopOf(t *testing.T, sp *store.Spill) Stop {
	t.Helper()
	snap, err := sp.Snapshot(t.Context())
	require.NoError(t, err)
	stop, err := lastStop(t.Context(), sp, snap)
	require.NoError(t, err)
	if stop == nil {
		return Stop{}
	}
	return *stop
}

func TestLastStopOfAReplayThatRecordedItsEnd(t *testing.T) {
	sp := storetest.Pending(t, storetest.SQLite(t).Open(t), "shop", storetest.Orders(0, 0, 10)...)
	for _, c := range []struct{ detail, reason, why string }{
		{`{"ended":"done","states":{"pending":4}}`, "", ""},
		{`{"ended":"interrupted"}`, "interrupted", "progress saved"},
		{`{"ended":"error","error":"HTTP 401\u001b[2J"}`, "error", `HTTP 401\x1b`},
		{`{"ended":"max_dead_streak","last_error":"HTTP 404"}`, "max_dead_streak", "HTTP 404"},
		// The first release wrote these.
		{`{"stopped":"max_dead","states":{"pending":4}}`, "max_dead", "--max-dead"},
		{`{"last_error":"HTTP 401","states":{"pending":4}}`, "unknown", "HTTP 401"},
		{`{"states":{"pending":0}}`, "", ""},
	} {
		_, err := sp.Audit(t.Context(), "replay_end", json.RawMessage(c.detail))
		require.NoError(t, err)
		stop := stopOf(t, sp)
		if stop.Reason != c.reason {
			t.Errorf("%s: got %+v, want reason %q", c.detail, stop, c.reason)
		}
		require.Contains(t, stop.Why, c.why)
	}
}

func TestLastStopOfAReplayThatWasKilled(t *testing.T) {
	storetest.Each(t, func(t *testing.T, s *staging.Store) {
		sp := storetest.Pending(t, s, "shop", storetest.Orders(0, 0, 10)...)
		is := func(when, reason string) {
			t.Helper()
			if got := stopOf(t, sp).Reason; got != reason {
				t.Fatalf("%s: got reason %q, want %q", when, got, reason)
			}
		}
		is("before any replay", "")
		_, err := sp.Audit(t.Context(), "replay", nil)
		require.NoError(t, err)
		is("as it starts", "")
		w := storetest.Replayer(t, sp)
		is("while it runs", "")
		w.Leave()
		is("as it ends", "")
		storetest.Exec(t, sp.Store(), "UPDATE spillway_workers SET ended = 0, seen_at = seen_at - 6000")
		is("when it has expired", "killed")
	})
}
