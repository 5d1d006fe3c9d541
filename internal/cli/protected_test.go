package cli

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/drain"
	"github.com/spillway/spillway/internal/status"
	"github.com/spillway/spillway/staging"
)

func TestTheLedgerSaysHowManyUnclaimedRecordsAreMissed(t *testing.T) {
	for missed, want := range map[int64]string{0: "still the application's", 20: "20 of them missed", 50: "all missed"} {
		var out strings.Builder
		writeLedger(&out, staging.Ledger{Staged: 50, States: map[spillway.State]int64{spillway.Unclaimed: 50}, Protected: &staging.Protected{Missed: missed}})
		require.Contains(t, out.String(), want)
	}
}

func TestADrainBesideTheApplicationSaysWhichRecordsItClaimed(t *testing.T) {
	r := drain.Result{Group: "app", Blocked: drain.BlockedLiveMembers, Claimed: 50}
	r.States = map[spillway.State]int64{spillway.Pending: 50, spillway.Unclaimed: 2}
	flags := &drainFlags{}
	flags.IfExpired = drain.ExpiredClaim
	steps := drainSteps(status.Suggester{}, r, flags, func(drain.Options, ...string) string { return "" })
	require.Contains(t, steps[0].Why, "What was claimed is what group app had passed")
	require.Contains(t, steps[1].Why, "The rest of the backlog is not claimed")
	require.Contains(t, steps[1].Why, "can keep running")
}

func TestSkipSaysThatARecordHasExpired(t *testing.T) {
	id := spillway.ID{Topic: "orders", Offset: 24}
	got := describeSkip(drain.SkipResult{Group: "app", ID: id, At: &id, Offset: 24, LogStart: 1272, Head: &spillway.ID{Topic: "orders", Offset: 1272}, Blocked: drain.BlockedElsewhere}, "")
	require.Contains(t, got, "the record has expired at the broker, whose log now begins at offset 1272. The group app stands at offset 24,")
}
