package replay_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/dlq"
	"github.com/spillway/spillway/internal/store"
	"github.com/spillway/spillway/internal/test/storetest"
	"github.com/spillway/spillway/internal/test/testserver"
	"github.com/spillway/spillway/replay"
	"github.com/spillway/spillway/replay/target"
	"github.com/spillway/spillway/staging"
)

func TestMain(m *testing.M) {
	shareClockWithSQLite()
	os.Exit(testserver.Main(m))
}

type counts = storetest.Counts

const (
	pending   = spillway.Pending
	delivered = spillway.Delivered
	dead      = spillway.Dead
	held      = spillway.Held
)

var (
	errRejected    = spillway.Rejected.Wrap(errors.New("HTTP 422"))
	errFailed      = spillway.Failed.Wrap(errors.New("HTTP 500"))
	errUnavailable = spillway.Unavailable.Wrap(errors.New("HTTP 503"))
)

// rig is a spill, and a target that notes each call and fails the test if two of one key overlap.
type rig struct {
	t     *testing.T
	store *staging.Store
	spill *store.Spill
	began time.Time
	// answer is what the target does. Without one, it takes every record.
	answer  func(ctx context.Context, d *target.Delivery) error
	latency time.Duration

	mu       sync.Mutex
	calls    []call
	inFlight map[string]bool
}

type call struct {
	target.Delivery
	at time.Duration
	ok bool
}

func newRig(t *testing.T, s *staging.Store, records []spillway.Record) *rig {
	return &rig{t: t, store: s, spill: storetest.Pending(t, s, "shop", records...), began: time.Now(), inFlight: map[string]bool{}}
}

// simulate runs a test on SQLite with a fake clock, on which a call takes 10 ms.
func simulate(t *testing.T, records []spillway.Record, test func(t *testing.T, r *rig)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, storetest.SQLite(t).Open(t), records)
		r.latency = 10 * time.Millisecond
		test(t, r)
	})
}

// orders returns n records in each partition. A record's key is its offset modulo keys.
func orders(partitions int32, n, keys int64) (records []spillway.Record) {
	for p := range partitions {
		for _, r := range storetest.Orders(p, 0, n) {
			r.Key = fmt.Appendf(nil, "k%d", r.Offset%keys)
			records = append(records, r)
		}
	}
	return records
}

func id(offset int64) spillway.ID { return spillway.ID{Topic: "orders", Offset: offset} }

func keyOf(r *spillway.Record) string { return fmt.Sprintf("%d %#v", r.Partition, r.Key) }

func (r *rig) elapsed() time.Duration { return time.Since(r.began) }

func (r *rig) Deliver(ctx context.Context, d *target.Delivery) (err error) {
	key := keyOf(&d.Record)
	r.mu.Lock()
	if r.inFlight[key] && d.Key != nil {
		r.t.Errorf("%s is sent while another record of its key is in flight", d.ID())
	}
	r.inFlight[key] = true
	n := len(r.calls)
	r.calls = append(r.calls, call{Delivery: *d, at: r.elapsed()})
	r.mu.Unlock()
	ok := false
	defer func() {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.calls[n].ok, r.inFlight[key] = ok, false
	}()
	time.Sleep(r.latency)
	if r.answer != nil {
		err = r.answer(ctx, d)
	}
	ok = err == nil
	return err
}

// fail has the target answer err to the records at the offsets, and take the others.
func (r *rig) fail(err error, offsets ...int64) {
	r.answer = func(_ context.Context, d *target.Delivery) error {
		if slices.Contains(offsets, d.Offset) {
			return err
		}
		return nil
	}
}

func (r *rig) check(err error) {
	r.t.Helper()
	if err != nil {
		r.t.Fatal(err)
	}
}

func (r *rig) try(to target.Target, opts replay.Options) (replay.Result, error) {
	ctx, cancel := context.WithTimeout(r.t.Context(), r.patience())
	defer cancel()
	return replay.Run(ctx, r.store, to, opts)
}

// patience ends a replay that is stuck.
func (r *rig) patience() time.Duration {
	if r.began.Year() == 2000 { // The fake clock.
		return 12 * time.Minute
	}
	return 2 * time.Minute
}

func (r *rig) run(opts replay.Options) replay.Result {
	r.t.Helper()
	result, err := r.try(r, opts)
	r.check(err)
	return result
}

// start runs a replay in the background, and returns the function that waits for it.
func (r *rig) start(opts replay.Options) (wait func() replay.Result) {
	var result replay.Result
	var err error
	done := make(chan struct{})
	go func() {
		defer close(done)
		result, err = r.try(r, opts)
	}()
	r.t.Cleanup(func() { <-done })
	return func() replay.Result {
		r.t.Helper()
		<-done
		r.check(err)
		return result
	}
}

func (r *rig) want(ledger counts) {
	r.t.Helper()
	storetest.WantLedger(r.t, r.spill, ledger)
}

func (r *rig) callsWhere(keep func(call) bool) []call {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(r.calls), func(c call) bool { return !keep(c) })
}

func (r *rig) callsOf(offset int64) []call {
	return r.callsWhere(func(c call) bool { return c.ID() == id(offset) })
}

func (r *rig) accepted() []call { return r.callsWhere(func(c call) bool { return c.ok }) }

// wantOnceInOrder fails the test unless the target took n records, each once, and each key's in order.
func (r *rig) wantOnceInOrder(n int) {
	r.t.Helper()
	accepted, next := r.accepted(), map[string]int64{}
	for _, c := range accepted {
		key := keyOf(&c.Record)
		if c.Offset < next[key] {
			r.t.Fatalf("%s was delivered after offset %d of its key", c.ID(), next[key]-1)
		}
		next[key] = c.Offset + 1
	}
	equal(r.t, "deliveries", len(accepted), n)
}

func (r *rig) desk() *dlq.Desk {
	desk, err := dlq.Open(r.t.Context(), r.store, "")
	r.check(err)
	return desk
}

func (r *rig) letter(offset int64) *dlq.Detail {
	r.t.Helper()
	letter, err := r.desk().Get(r.t.Context(), id(offset))
	r.check(err)
	return letter
}

func (r *rig) redrive(offset int64) (event int64) {
	r.t.Helper()
	result, err := r.desk().Redrive(r.t.Context(), dlq.Selection{IDs: []spillway.ID{id(offset)}})
	r.check(err)
	return result.Event
}

func (r *rig) setAside(offset int64) {
	r.t.Helper()
	_, err := r.desk().Add(r.t.Context(), []spillway.ID{id(offset)}, "stuck")
	r.check(err)
}

func equal[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Fatalf("%s: got %v, want %v", what, got, want)
	}
}

func within(t *testing.T, what string, got, least, most time.Duration) {
	t.Helper()
	if got < least || got > most {
		t.Fatalf("%s: got %s, want %s to %s", what, got, least, most)
	}
}
