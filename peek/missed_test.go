package peek

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/store"
	"github.com/spillway/spillway/internal/store/ranges"
)

func TestAMissedRecordIsNotLeftToTheApplication(t *testing.T) {
	p := &store.Partition{}
	require.Contains(t, whyUnclaimed(p, 5), "leaves it to the application")
	p.Origin, p.Protection = new(int64(10)), &store.Protection{Tracking: true, Start: 20, Skipped: ranges.Of(spillway.Range{To: 10})}
	for offset, want := range map[int64]string{5: "It is missed: the group passed it", 15: "It is missed: it expired", 25: "may jump over it"} {
		require.Contains(t, whyUnclaimed(p, offset), want)
	}
	require.ErrorContains(t, Query{States: []spillway.State{"missed"}}.Validate(), "--state unclaimed")
}
