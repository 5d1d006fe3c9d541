package watch

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/spillway/spillway/drain"
)

func TestASpillOfAnotherLayoutIsUsedAsItIs(t *testing.T) {
	c := newCluster(t, map[string]string{"retention.ms": "3600000"})
	c.write(10, 50*time.Minute)
	c.moveTo("old", 0)
	c.moveTo("new", 0)
	st := c.store.Open(t)
	_, err := drain.Run(t.Context(), c.source(), st, drain.Options{Group: "old", CopyOnly: true, MaxRecords: 4})
	require.NoError(t, err)

	folder := t.TempDir()
	w := c.start(nil, Options{ProtectAt: 0.6, PackTo: folder})
	for spill, packTo := range map[string]string{"old": "", "new": folder} {
		until(t, "the copies of "+spill, func() bool {
			ledger, _ := st.Ledger(t.Context(), spill)
			return ledger.Staged == 10 && ledger.PackTo == packTo
		})
	}
	w.says("Spill old has a row for each record")
	w.rounds(3)
	w.stop()
	require.Equal(t, 1, strings.Count(w.messages, "Only a new spill"))
}
