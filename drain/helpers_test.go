package drain

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/store"
	"github.com/spillway/spillway/internal/test/testserver"
	"github.com/spillway/spillway/source"
	"github.com/spillway/spillway/staging"
	"github.com/spillway/spillway/staging/postgres"
	"github.com/spillway/spillway/staging/sqlite"
)

func TestMain(m *testing.M) {
	defaultQuiet = time.Nanosecond // The tests of the watch set their own.
	os.Exit(testserver.Main(m))
}

// tester is what testing.T and rapid.T share.
type tester interface {
	Helper()
	Fatalf(format string, args ...any)
	Context() context.Context
}

func check(t tester, err error) {
	t.Helper()
	if err != nil {
		t.Fatalf("%v", err)
	}
}

func openStore(t *testing.T, address string) *staging.Store {
	t.Helper()
	open := sqlite.Open
	if strings.HasPrefix(address, "postgres") {
		open = postgres.Open
	}
	st, err := open(t.Context(), address)
	check(t, err)
	t.Cleanup(func() { st.Close() })
	return st
}

func storeFile(t *testing.T) string { return filepath.Join(t.TempDir(), "spillway.db") }

func newStore(t *testing.T) *staging.Store { return openStore(t, storeFile(t)) }

func onBothStores(t *testing.T, test func(t *testing.T, address string)) {
	t.Run("sqlite", func(t *testing.T) { test(t, storeFile(t)) })
	t.Run("postgres", func(t *testing.T) { test(t, testserver.Postgres(t)) })
}

func position(t tester, s string) Position {
	t.Helper()
	p, err := ParsePosition(s)
	check(t, err)
	return p
}

func mustRun(t tester, src source.Source, st *staging.Store, opts Options) Result {
	t.Helper()
	result, err := Run(t.Context(), src, st, opts)
	check(t, err)
	return result
}

type counts = map[spillway.State]int64

// wantLedger checks why the run was blocked, and every state of its ledger.
func wantLedger(t *testing.T, got Result, blocked string, want counts) {
	t.Helper()
	var staged int64
	for _, state := range spillway.States() {
		staged += want[state]
		if got.States[state] != want[state] {
			t.Fatalf("the ledger is %v, want %v", got.States, want)
		}
	}
	if got.Staged != staged || got.Blocked != blocked {
		t.Fatalf("staged %d, blocked %q; want %d, %q", got.Staged, got.Blocked, staged, blocked)
	}
}

func wantError(t *testing.T, err error, usage bool, words ...string) {
	t.Helper()
	if err == nil || errors.Is(err, ErrUsage) != usage {
		t.Fatalf("got error %v, want one with usage = %v", err, usage)
	}
	for _, word := range words {
		if !strings.Contains(err.Error(), word) {
			t.Errorf("%q lacks %q", err, word)
		}
	}
}

// contents returns a spill's records in any of the states, by partition and offset, and its partitions.
func contents(t tester, st *staging.Store, name string, states ...spillway.State) (records []spillway.Record, parts []*store.Partition) {
	t.Helper()
	spill, err := store.Of(st).Spill(t.Context(), name)
	check(t, err)
	snap, err := spill.Snapshot(t.Context())
	check(t, err)
	for _, p := range snap.Partitions {
		offsets, err := spill.Offsets(t.Context(), p.ID, store.All, 1<<30, states...)
		check(t, err)
		for len(offsets) > 0 {
			some, covered, err := spill.Records(t.Context(), p, offsets, 64<<20)
			check(t, err)
			records, offsets = append(records, some...), offsets[covered:]
		}
	}
	return records, snap.Partitions
}

func wantPending(t *testing.T, st *staging.Store, want []spillway.Record) {
	t.Helper()
	got, _ := contents(t, st, "", spillway.Pending)
	if len(got) != len(want) {
		t.Fatalf("%d records are pending, want %d", len(got), len(want))
	}
	for i := range got {
		if !got[i].Equal(&want[i]) {
			t.Fatalf("pending record %s is not the broker's %s", got[i].ID(), want[i].ID())
		}
	}
}

var errCrash = errors.New("crashed on purpose")

// once returns a hook that calls fn the first time a claim reaches the step.
func once(at step, fn func() error) func(step) error {
	done := false
	return func(s step) error {
		if s != at || done {
			return nil
		}
		done = true
		return fn()
	}
}

func crashAt(at step) func(step) error { return once(at, func() error { return errCrash }) }

var steps = []step{stepStaged, stepIntended, stepCommitted, stepReadBack, stepConfirmed}

// inBackground starts a drain, and returns a function that waits for its end.
func inBackground(ctx context.Context, src source.Source, st *staging.Store, opts Options) func() (Result, error) {
	var result Result
	done := make(chan error, 1)
	go func() {
		var err error
		result, err = Run(ctx, src, st, opts)
		done <- err
	}()
	return func() (Result, error) {
		err := <-done
		return result, err
	}
}
