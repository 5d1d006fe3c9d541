// Package storetest is the conformance suite that every store passes, and gives
// the tests of other packages a store with records in it.
//
// A package that uses [Each] or [Postgres] needs testserver.Main in its TestMain.
package storetest

import (
	"context"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/spillway/spillway/internal/test/testserver"
	"github.com/spillway/spillway/staging"
	"github.com/spillway/spillway/staging/postgres"
	"github.com/spillway/spillway/staging/sqlite"
)

// Opener opens one store. Each call has connections of its own, as another process would.
type Opener func(ctx context.Context) (*staging.Store, error)

// Open returns the store, which is closed when the test ends.
func (o Opener) Open(t testing.TB) *staging.Store {
	t.Helper()
	s, err := o(t.Context())
	check(t, err)
	t.Cleanup(func() { _ = s.Close() })
	return s
}

// SQLite returns the opener of a SQLite store that does not exist yet.
func SQLite(t testing.TB) Opener {
	path := filepath.Join(t.TempDir(), "spillway.db")
	return func(ctx context.Context) (*staging.Store, error) { return sqlite.Open(ctx, path) }
}

// Postgres returns the opener of a PostgreSQL store that does not exist yet.
func Postgres(t testing.TB) Opener {
	address := testserver.Postgres(t)
	return func(ctx context.Context) (*staging.Store, error) { return postgres.Open(ctx, address) }
}

// Each is [EachDatabase], and also runs the test on a store whose spills are packed into a folder.
func Each(t *testing.T, test func(t *testing.T, s *staging.Store)) {
	EachDatabase(t, test)
	t.Run("packs", func(t *testing.T) { test(t, SQLite(t).Packed(t.TempDir()).Open(t)) })
}

// EachDatabase runs a test on an empty store of rows in each kind of database.
func EachDatabase(t *testing.T, test func(t *testing.T, s *staging.Store)) {
	t.Run("sqlite", func(t *testing.T) { test(t, SQLite(t).Open(t)) })
	t.Run("postgres", func(t *testing.T) { test(t, Postgres(t).Open(t)) })
}

// Must returns v, and panics if there is an error.
func Must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func check(t testing.TB, err error) {
	t.Helper()
	require.NoError(t, err)
}
