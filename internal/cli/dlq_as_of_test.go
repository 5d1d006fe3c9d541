package cli

import (
	"regexp"
	"testing"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/test/storetest"
)

func TestDLQDiscardsWhatItsDryRunCounted(t *testing.T) {
	r := newDeskRig(t)
	counted := r.dlq([]string{"discard", "--all", "--dry-run"}, 0, "Would discard 2 dead letters", "--as-of")
	mark := regexp.MustCompile(`--as-of\s+(\S+)`).FindStringSubmatch(counted)[1]
	storetest.Kill(t, r.spill, "HTTP 410", 5, 6, 7)
	r.dlq([]string{"discard", "--all", "--as-of", ""}, 2, "--as-of is empty")
	r.dlq([]string{"discard", "--all", "--as-of", mark[:8]}, 2, "Copy the whole word")
	r.dlq([]string{"discard", "--all", "--as-of", mark}, 0, "Discarded 2 dead letters", "Left out 3 dead letters")
	storetest.WantLedger(t, r.spill, storetest.Counts{spillway.Discarded: 2, spillway.Dead: 3, spillway.Pending: 5})
}
