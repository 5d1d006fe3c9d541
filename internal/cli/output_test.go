package cli

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/drain"
	"github.com/spillway/spillway/internal/status"
	"github.com/spillway/spillway/internal/store"
	"github.com/spillway/spillway/internal/test/storetest"
	"github.com/spillway/spillway/lag"
	"github.com/spillway/spillway/source"
)

func TestStatusSaysHowSureTheOffsetsExpiryIs(t *testing.T) {
	r := newStoreRig(t)
	at := time.Date(2031, 1, 2, 3, 4, 5, 0, time.UTC)
	for _, c := range []struct {
		claim store.Claim
		says  []string
	}{
		{store.Claim{Expires: at}, []string{"by 2031-01-02T03:04:05Z at the latest, and possibly much sooner", `"offsets_expire":"2031-01-02T03:04:05Z"`, `"offsets_expire_exact":false`}},
		{store.Claim{Expires: at, ExpiresExact: true, ExpiresFrom: "empty"}, []string{"expire at 2031-01-02T03:04:05Z.", `"offsets_expire_exact":true`}},
		{store.Claim{ExpiresFrom: "empty"}, []string{"did not say when"}},
	} {
		require.NoError(t, r.spill.Update(t.Context(), store.Lock{Parts: store.IDs(storetest.Partitions(t, r.spill))}, func(tx *store.Tx) error {
			tx.Partitions[0].Claim = &c.claim
			return nil
		}))
		out := strings.ReplaceAll(r.run([]string{"status", "--json"}, 0, "restores expired offsets"), `": `, `":`)
		for _, words := range c.says {
			if !strings.Contains(out, words) {
				t.Errorf("it does not say %s", words)
			}
		}
	}
}

func TestVerifyDoesNotWarnAgainstReplayingTheOnlyCopy(t *testing.T) {
	p := spillway.Partition{Topic: "orders"}
	result := drain.VerifyResult{
		Matched: 90, Unchecked: []drain.Unchecked{{Partition: p, Reason: "replaced", Records: 100}},
		Truncations: []drain.Truncation{{Partition: p, Offset: 100, Undelivered: 60, Unclaimed: 40}},
	}
	for result.FaultCount = range 2 {
		var out strings.Builder
		writeVerify(&out, result, "")
		writeSteps(&out, truncationSteps(status.Suggester{}, result, "app"))
		said := unwrapped(out.String())
		for words, want := range map[string]bool{"Do not replay": false, "only copy": true, "orders:0 at offset 100": true, "replay --to": true, "--if-truncated claim": true} {
			if strings.Contains(said, words) != want {
				t.Errorf("whether it says %q is not %t: %s", words, want, said)
			}
		}
	}
}

func TestDrainSaysThatAQueueIsRidOfMessagesOnlyIfItsCountsShowThat(t *testing.T) {
	for _, verdict := range []string{drain.CountsAgree, drain.CountsMore, drain.CountsApproximate, drain.CountsUnknown} {
		count := drain.Count{Verdict: verdict}
		if verdict != drain.CountsAgree {
			count.Detail = "What is known."
		}
		var out strings.Builder
		writeDrain(&out, drain.Result{Claimed: 5554, Counts: []drain.Count{count}}, "spillway.db", 0)
		said := unwrapped(out.String())
		require.Equal(t, verdict == drain.CountsAgree, strings.Contains(said, "no longer holds"), said)
		require.Contains(t, said, count.Detail)
	}
}

func TestLagAlignsLongFacts(t *testing.T) {
	var out strings.Builder
	new(lagView).writeGroup(&out, status.GroupLag{Report: &lag.Report{Facts: []source.Fact{{Name: "visibility time-out", Value: "30s"}}}})
	require.Contains(t, out.String(), "  lag                 not known\n  visibility time-out 30s\n")
}

func TestPausingIsMentionedOnlyOfALog(t *testing.T) {
	blocked := drain.Result{Group: "shop", Blocked: drain.BlockedLiveMembers}
	for _, onQueue := range []bool{false, true} {
		why := drainSteps(status.Suggester{}, blocked, &drainFlags{onQueue: onQueue}, sameRelay)[0].Why
		require.Equal(t, !onQueue, strings.Contains(why, "Pausing"), why)
	}
}

func TestASuggestionNamesAVariableInPlaceOfASecret(t *testing.T) {
	for address, want := range map[string]string{
		"postgres://app:hunter2@db/spillway": `"${STORE_URL:?}"`, "postgres://app@db/spillway": "postgres://app@db/spillway", "my store.db": "'my store.db'",
	} {
		op := &opener{alone: true, settings: &settings{store: address, typed: map[string]bool{"store": true}}}
		require.Equal(t, "spillway status --store "+want, op.suggester("orders").Command("status"))
	}
}

func TestPurgeNeedsForceForTheOnlyCopy(t *testing.T) {
	r := newStoreRig(t)
	require.NoError(t, r.spill.Update(t.Context(), store.Lock{Parts: store.IDs(storetest.Partitions(t, r.spill))}, func(tx *store.Tx) error {
		p := tx.Partitions[0]
		p.Truncated = new(int64(6))
		_, err := tx.MoveRange(p, store.All, spillway.Released, spillway.Pending)
		return err
	}))
	r.says(r.run([]string{"purge", "--yes"}, 3), "only copy of 4 records", "--if-truncated claim", "--force")
	r.says(r.run([]string{"purge", "--yes", "--force"}, 0), "Purged spill orders", "only copy of 4 records")
}
