// Package brokertest has the steps that the tests of every broker's adapter take: open a store, drain into it, and check a replay.
package brokertest

import (
	"context"
	"io"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/drain"
	"github.com/spillway/spillway/replay"
	"github.com/spillway/spillway/replay/target"
	"github.com/spillway/spillway/source"
	"github.com/spillway/spillway/staging"
	"github.com/spillway/spillway/staging/sqlite"
)

// Closing returns c, which must have opened without an error, and must close without one when the test ends.
func Closing[C io.Closer](t testing.TB, c C, err error) C {
	t.Helper()
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, c.Close()) })
	return c
}

// Store returns an empty SQLite store.
func Store(t testing.TB) *staging.Store {
	st, _ := StoreFile(t)
	return st
}

// StoreFile is [Store] with the path of its file.
func StoreFile(t testing.TB) (*staging.Store, string) {
	path := filepath.Join(t.TempDir(), "spillway.db")
	st, err := sqlite.Open(t.Context(), path)
	return Closing(t, st, err), path
}

// Drained is a drain's result, and what it told the user, a line for each note.
type Drained struct {
	drain.Result
	Said string
}

// Drain runs a drain that must not fail. It replaces o.Notify.
func Drain(t testing.TB, src source.Source, st *staging.Store, o drain.Options) Drained {
	t.Helper()
	var said string
	o.Notify = func(note string) { said += note + "\n" }
	result, err := drain.Run(t.Context(), src, st, o)
	require.NoError(t, err, said)
	return Drained{result, said}
}

// Replayed returns the values that a replay of the store's only spill delivers.
func Replayed(t testing.TB, st *staging.Store) (values []string) {
	t.Helper()
	var mu sync.Mutex
	_, err := replay.Run(t.Context(), st, target.Func(func(_ context.Context, d *target.Delivery) error {
		mu.Lock()
		defer mu.Unlock()
		values = append(values, string(d.Value))
		return nil
	}), replay.Options{})
	require.NoError(t, err)
	return values
}

// Warnings returns those of a target that must pass its check, a line for each.
func Warnings(t testing.TB, to target.Checker) string {
	t.Helper()
	require.NoError(t, to.Check(t.Context()))
	require.Implements(t, (*target.Warner)(nil), to)
	return strings.Join(to.(target.Warner).Warnings(), "\n")
}

// RequireClass fails the test unless err is of the class, and holds the words.
func RequireClass(t testing.TB, class spillway.Class, err error, words string) {
	t.Helper()
	require.ErrorContains(t, err, words)
	require.Equal(t, class, spillway.ClassOf(err), "%v", err)
}

// KeyOrder returns a function to call with each replayed message, and the set of the values that it has been given.
// It fails the test unless each key's values ascend. A repeat is left out, since a killed drain may stage a batch twice.
func KeyOrder(t testing.TB) (check func(key, value string), seen map[string]bool) {
	last, seen := map[string]string{}, map[string]bool{}
	return func(key, value string) {
		t.Helper()
		if !seen[value] {
			require.Less(t, last[key], value, "the order of key %s", key)
			last[key], seen[value] = value, true
		}
	}, seen
}

// Parallel runs the tests as parallel subtests.
func Parallel(t *testing.T, tests map[string]func(*testing.T)) {
	for name, test := range tests {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t)
		})
	}
}
