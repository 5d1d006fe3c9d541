package cli

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/spillway/spillway/drain"
)

func TestDrainSaysThatAQueueIsRidOfMessagesOnlyIfItsCountsShowThat(t *testing.T) {
	for _, verdict := range []string{drain.CountsAgree, drain.CountsMore, drain.CountsApproximate, drain.CountsUnknown} {
		count := drain.Count{Verdict: verdict}
		if verdict != drain.CountsAgree {
			count.Detail = "What is known."
		}
		var out strings.Builder
		writeDrain(&out, drain.Result{Claimed: 5554, Counts: []drain.Count{count}}, "spillway.db", 0)
		said := strings.Join(strings.Fields(out.String()), " ")
		require.Equal(t, verdict == drain.CountsAgree, strings.Contains(said, "no longer holds"), said)
		require.Contains(t, said, count.Detail)
	}
}
