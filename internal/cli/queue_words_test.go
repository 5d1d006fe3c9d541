package cli

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/spillway/spillway/drain"
	"github.com/spillway/spillway/internal/status"
	"github.com/spillway/spillway/lag"
	"github.com/spillway/spillway/source"
)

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
