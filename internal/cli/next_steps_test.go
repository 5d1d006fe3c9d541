package cli

import (
	"strings"
	"testing"
	"time"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/drain"
	"github.com/spillway/spillway/internal/status"
	"github.com/spillway/spillway/internal/store"
	"github.com/spillway/spillway/internal/test/storetest"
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
		if err := r.spill.Update(t.Context(), store.Lock{Parts: store.IDs(storetest.Partitions(t, r.spill))}, func(tx *store.Tx) error {
			tx.Partitions[0].Claim = &c.claim
			return nil
		}); err != nil {
			t.Fatal(err)
		}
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
		said := strings.Join(strings.Fields(out.String()), " ")
		for words, want := range map[string]bool{"Do not replay": false, "only copy": true, "orders:0 at offset 100": true, "replay --to": true, "--if-truncated claim": true} {
			if strings.Contains(said, words) != want {
				t.Errorf("whether it says %q is not %t: %s", words, want, said)
			}
		}
	}
}
