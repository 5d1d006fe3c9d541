package console

import (
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/test/storetest"
	"github.com/spillway/spillway/staging/sqlite"
)

func TestPollsBesideDiscards(t *testing.T) {
	const letters = 80
	r := newRig(t, Access{})
	sp := storetest.Pending(t, r.store, spillName, storetest.Orders(0, 0, letters)...)
	var polls sync.WaitGroup
	var over atomic.Bool
	defer polls.Wait()
	defer over.Store(true)
	for range 3 {
		polls.Go(func() {
			for !over.Load() && !t.Failed() {
				r.want(r.do(api, ""), 200)
			}
		})
	}
	for offset := int64(0); offset < letters && !t.Failed(); offset++ {
		storetest.Kill(t, sp, "no stock", offset)
		r.want(r.do(api+"/discard", fmt.Sprintf(`{"confirm":true,"reason":"x","ids":["orders:0:%d"]}`, offset)), 200)
	}
}

func TestABulkChangeTakesOnlyWhatWasCounted(t *testing.T) {
	r := newRig(t, Access{})
	sp := r.fill()
	var counted struct {
		AsOf string `json:"as_of"`
	}
	r.get(api+"/causes", &counted)
	storetest.Kill(t, sp, "no stock", 7, 8)
	discard := func(asOf string) string { return `{"confirm":true,"reason":"x","all":true,"as_of":"` + asOf + `"}` }
	r.want(r.do(api+"/discard", discard("")), 400, "as_of is empty")
	r.want(r.do(api+"/discard", discard("yesterday")), 400, "not what a count gave")
	r.want(r.do(api+"/discard?cause=0123456789ab", `{"confirm":true,"reason":"x","all":true}`), 400, "no parameters")
	r.want(r.do(api+"/discard", discard(counted.AsOf)), 200, `"letters":4`, `"newer":2`)
	storetest.WantLedger(t, sp, storetest.Counts{spillway.Discarded: 4, spillway.Dead: 2, spillway.Pending: 4})
}

func TestAStoreThatIsDeletedAndMadeAgain(t *testing.T) {
	if runtime.GOOS == "windows" {
		t.Skip("Windows deletes no file that is open")
	}
	r := newRig(t, Access{})
	r.fill()
	r.want(r.do(api, ""), 200, `"staged":10`)
	files, err := filepath.Glob(r.path + "*")
	require.NoError(t, err)
	for _, name := range files {
		require.NoError(t, os.Remove(name))
	}
	other, err := sqlite.Open(t.Context(), r.path)
	require.NoError(t, err)
	defer other.Close()
	storetest.Pending(t, other, spillName, storetest.Orders(0, 0, 3)...)
	r.want(r.do(api, ""), 200, `"staged":3`)
}
