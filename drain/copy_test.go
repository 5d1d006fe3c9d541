package drain

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/database"
	"github.com/spillway/spillway/internal/record/fetch"
	"github.com/spillway/spillway/internal/store"
	"github.com/spillway/spillway/internal/test/storetest"
	"github.com/spillway/spillway/internal/test/testserver"
	"github.com/spillway/spillway/source"
	"github.com/spillway/spillway/staging"
)

func staged(t *testing.T, st *staging.Store) int64 {
	ledger, _ := st.Ledger(t.Context(), "") // The spill may not exist yet.
	return ledger.Staged
}

// gate holds back the fetches from an offset on. reached is closed when the first arrives.
func gate(f *fakeLog, from int64) (reached <-chan struct{}, open func()) {
	arrived, opened := make(chan struct{}), make(chan struct{})
	arrive := sync.OnceFunc(func() { close(arrived) })
	f.onFetch = func(ctx context.Context, want spillway.Range) error {
		if want.From < from {
			return nil
		}
		arrive()
		select {
		case <-opened:
			return nil
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return arrived, func() { close(opened) }
}

func TestCancelledDrainKeepsItsProgress(t *testing.T) {
	f, st := newFake(100, 0), newStore(t)
	_, open := gate(f, 60)
	ctx, cancel := context.WithCancel(t.Context())
	wait := inBackground(ctx, f, st, Options{Group: "app"})
	storetest.Eventually(t, "60 records are staged", func() bool { return staged(t, st) == 60 })
	cancel()
	got, err := wait()
	if !errors.Is(err, context.Canceled) {
		t.Fatalf("got %v", err)
	}
	wantLedger(t, got, "", counts{spillway.Unclaimed: 60})
	f.wantOffsets(t, 0)
	open()
	got = mustRun(t, f, st, Options{})
	if got.Added != 40 {
		t.Errorf("the rerun added %d, want 40", got.Added)
	}
	wantPending(t, st, f.records(0, 0, 100))
}

func TestOutageAndRetentionDuringACopy(t *testing.T) {
	f, failures := newFake(100, 0), 3
	f.gaps = f.gaps.Add(spillway.Range{From: 5, To: 10}, spillway.Range{From: 80, To: 100})
	f.onFetch = func(_ context.Context, want spillway.Range) error {
		if want.From == 30 && failures > 0 {
			failures--
			f.change(func() { f.parts[0].Start = 45 })
			return source.ErrUnavailable
		}
		return nil
	}
	var told []string
	st := newStore(t)
	got := mustRun(t, f, st, Options{Group: "app", Notify: func(s string) { told = append(told, s) }})
	wantPending(t, st, append(f.records(0, 0, 30), f.records(0, 45, 100)...))
	f.wantOffsets(t, 100)
	if len(told) != 1 || !slices.Equal(got.Lost, []staging.Lost{{Partition: part(0), Range: spillway.Range{From: 30, To: 45}}}) {
		t.Errorf("told %q, lost %v; want one message, and no gap among the lost", told, got.Lost)
	}
}

// skippingLog answers a fetch with later records than were asked for.
type skippingLog struct{ *fakeLog }

func (s skippingLog) Fetch(ctx context.Context, p source.Partition, want spillway.Range, emit func(source.Batch) error) error {
	want.From++
	return s.fakeLog.Fetch(ctx, p, want, emit)
}

func TestSourceThatSkipsOffsetsIsNotBelieved(t *testing.T) {
	f := newFake(100, 0)
	_, err := Run(t.Context(), skippingLog{f}, newStore(t), Options{Group: "app"})
	wantError(t, err, false, "answered with others")
	f.wantOffsets(t, 0)
}

func TestFullDiskClaimsNothing(t *testing.T) {
	f, st := newFake(1000, 0), newStore(t)
	f.padding = 4000
	mustRun(t, f, st, Options{Group: "app", CopyOnly: true, MaxRecords: 1})
	storetest.Exec(t, store.Of(st), "PRAGMA max_page_count = 100")
	got, err := Run(t.Context(), f, st, Options{WriteBatch: 10})
	wantError(t, err, false, "full", "run the same command again")
	wantLedger(t, got, "", counts{spillway.Unclaimed: 1 + got.Added})
	f.wantOffsets(t, 0)
	storetest.Exec(t, store.Of(st), "PRAGMA max_page_count = 1000000")
	mustRun(t, f, st, Options{})
	wantPending(t, st, f.records(0, 0, 1000))
}

func TestDatabaseRestartsDuringTheCopyAndTheClaim(t *testing.T) {
	server := testserver.NewPostgres(t)
	f, st := newFake(300, 0, 0), openStore(t, server.URL)
	reached, open := gate(f, 150)
	committed, stopped := make(chan struct{}), make(chan struct{})
	wait := inBackground(t.Context(), f, st, Options{Group: "app", atStep: once(stepCommitted, func() error {
		close(committed)
		<-stopped
		return nil
	})})
	<-reached
	server.Stop(t)
	open()
	f.wantOffsets(t, 0, 0)
	server.Start(t)
	select {
	case <-committed:
	case <-time.After(2 * time.Minute):
		t.Fatal("the drain never came to its claim")
	}
	server.Stop(t)
	close(stopped)
	server.Start(t)
	_, err := wait()
	check(t, err)
	wantPending(t, st, append(f.records(0, 0, 300), f.records(1, 0, 300)...))
	f.wantOffsets(t, 300, 300)
}

func TestDrainsShareASpill(t *testing.T) {
	onBothStores(t, func(t *testing.T, address string) {
		f, one, two := newFake(6000, 0, 0, 0, 0), openStore(t, address), openStore(t, address)
		f.trip = 5
		var shared atomic.Bool
		f.onFetch = func(context.Context, spillway.Range) error {
			if !shared.Load() {
				time.Sleep(100 * time.Millisecond)
			}
			return nil
		}
		first := inBackground(t.Context(), f, one, Options{Group: "app"})
		storetest.Eventually(t, "the first drain stages", func() bool { return staged(t, one) > 0 })
		second := inBackground(t.Context(), f, two, Options{})
		storetest.Eventually(t, "each drain holds two partitions", func() bool {
			_, parts := contents(t, one, "", spillway.Pending)
			held := map[int64]int{}
			for _, p := range parts {
				held[p.Drainer]++
			}
			return len(held) == 2 && held[0] == 0 && held[parts[0].Drainer] == 2
		})
		shared.Store(true)
		a, errA := first()
		b, errB := second()
		check(t, errors.Join(errA, errB))
		wantLedger(t, a, "", counts{spillway.Pending: 24000})
		wantLedger(t, b, "", counts{spillway.Pending: 24000})
		if a.Added == 0 || b.Added == 0 || a.Added+b.Added != 24000 || a.Claimed+b.Claimed != 24000 {
			t.Errorf("added %d and %d, claimed %d and %d", a.Added, b.Added, a.Claimed, b.Claimed)
		}
	})
}

func TestDrainThatLostItsLeaseJoinsAgain(t *testing.T) {
	f, st := newFake(100, 0), newStore(t)
	reached, open := gate(f, 60)
	var told string
	wait := inBackground(t.Context(), f, st, Options{Group: "app", Notify: func(s string) { told += s }})
	<-reached
	storetest.Exec(t, store.Of(st), "UPDATE spillway_workers SET ended = 1")
	storetest.Exec(t, store.Of(st), "UPDATE spillway_partitions SET drainer = 1000")
	open()
	_, err := wait()
	check(t, err)
	wantPending(t, st, f.records(0, 0, 100))
	if !strings.Contains(told, "Joining again") {
		t.Errorf("told %q", told)
	}
}

func TestFetchingStopsAtTheBudgetWhileTheStoreIsBusy(t *testing.T) {
	const record = 1 << 20
	f, st := newFake(2, make([]int64, 200)...), newStore(t)
	f.padding, f.trip = record, 1
	var fetches atomic.Int64
	busy := make(chan struct{})
	f.onFetch = func(context.Context, spillway.Range) error {
		fetches.Add(1)
		<-busy
		return nil
	}
	ctx, cancel := context.WithCancel(t.Context())
	wait := inBackground(ctx, f, st, Options{Group: "app"})
	storetest.Eventually(t, "the drain fetches", func() bool { return fetches.Load() > 0 })
	check(t, store.Of(st).DB().Write(t.Context(), func(*database.Conn) error {
		close(busy)
		storetest.Eventually(t, "the budget fills", func() bool { return fetches.Load() >= budget/record })
		time.Sleep(300 * time.Millisecond) // Time for a reader that ignored the budget to go on.
		cancel()
		return nil
	}))
	_, _ = wait()
	if n := fetches.Load(); n > budget/record+readers {
		t.Errorf("%d MiB were fetched while nothing could be written", n)
	}
}

func TestDetachedRecordsShareNothingWithTheAnswer(t *testing.T) {
	answer := []byte("keyvalueheader")
	records := []spillway.Record{{Key: answer[:3], Value: answer[3:8], Headers: []spillway.Header{{Value: answer[8:]}}}, {Key: answer[:0]}}
	fetch.Detach(records)
	clear(answer)
	want := []spillway.Record{{Key: []byte("key"), Value: []byte("value"), Headers: []spillway.Header{{Value: []byte("header")}}}, {Key: []byte{}}}
	if !records[0].Equal(&want[0]) || !records[1].Equal(&want[1]) {
		t.Errorf("got %+v", records)
	}
}
