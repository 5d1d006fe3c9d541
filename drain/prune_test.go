package drain

import (
	"bytes"
	"context"
	"testing"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/store"
	"github.com/spillway/spillway/internal/test/storetest"
	"github.com/spillway/spillway/internal/test/testserver"
	"github.com/spillway/spillway/source"
	"github.com/spillway/spillway/staging"
	"github.com/spillway/spillway/staging/mysql"
)

// unequal is a log whose records grow with their offsets, and have every kind of key and header.
type unequal struct{ *fakeLog }

func (l unequal) Fetch(ctx context.Context, p source.Partition, want spillway.Range, emit func(source.Batch) error) error {
	return l.fakeLog.Fetch(ctx, p, want, func(b source.Batch) error {
		for i := range b.Records {
			r := &b.Records[i]
			r.Value = bytes.Repeat([]byte("é\x00"), int(r.Offset/100))
			if r.Offset%3 == 0 {
				r.Key, r.Headers = []byte("clé"), []spillway.Header{{Key: "é", Value: []byte("\xff\"\n")}, {Key: "null"}}
			}
		}
		return emit(b)
	})
}

func TestPrunedSpillVerifies(t *testing.T) {
	t.Parallel()
	test := func(t *testing.T, st *staging.Store) {
		log := unequal{newFake(4000, 0)}
		log.trip = 4000
		mustRun(t, log, st, Options{Group: "app"})
		prune := func(block int64) {
			t.Helper()
			settle(t, st, spillway.Delivered, block*1024, (block+1)*1024)
			if n, err := onlySpill(t, st).Prune(t.Context(), 0); err != nil || n != 1024 {
				t.Fatalf("pruned %d records: %v", n, err)
			}
		}
		wantSound := func(unmeasured int) {
			t.Helper()
			wantFaults(t, mustVerify(t, log, st))
			alone := mustVerify(t, nil, st)
			wantFaults(t, alone)
			if len(alone.Unmeasured) != unmeasured {
				t.Errorf("without the broker, the lengths are not checked in %v", alone.Unmeasured)
			}
		}
		prune(0)
		wantSound(0)
		changePartitions(t, st, func(p *store.Partition) { // As the first release left it.
			p.Pruned = store.Pruned{Offsets: p.Pruned.Offsets, States: p.Pruned.States, Bytes: p.Bytes * 1024 / 4000}
		})
		wantSound(1)
		prune(1)
		wantSound(0)

		storetest.Exec(t, store.Of(st), "UPDATE spillway_staged SET record_value = NULL WHERE record_offset = 3000")
		wantFaults(t, mustVerify(t, nil, st), "ledger :0")
		wantFaults(t, mustVerify(t, log, st), "altered :0:3000")
	}
	onBothStores(t, func(t *testing.T, address string) { test(t, openStore(t, address)) })
	t.Run("mysql", func(t *testing.T) {
		st, err := mysql.Open(t.Context(), testserver.MySQL(t))
		check(t, err)
		defer st.Close()
		test(t, st)
	})
}
