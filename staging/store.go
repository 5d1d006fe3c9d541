// Package staging is the store that drain fills and replay works off, and its
// ledger. Open one with the package for its database, such as
// [github.com/spillway/spillway/staging/sqlite].
package staging

import (
	"context"

	"github.com/samber/lo"

	"github.com/spillway/spillway/internal/store"
)

// ErrNoSpill is in the chain of the error for a spill that the store does not have.
var ErrNoSpill = store.ErrNoSpill

// Store is an open store, which holds any number of spills. Opening one creates
// nothing: the first drain does. It is safe for concurrent use.
//
// Wherever a spill is named, an empty name means the store's only spill.
type Store struct {
	handle //nolint:unused // store.Of reads it.
}

type handle = store.Handle //nolint:unused // The alias keeps the field unexported.

// Location names the store for people, without secrets.
func (s *Store) Location() string { return store.Of(s).DB().Location() }

// Close closes the store's connections.
func (s *Store) Close() error { return store.Of(s).DB().Close() }

// Spills returns the names of the spills, in order.
func (s *Store) Spills(ctx context.Context) ([]string, error) {
	spills, err := store.Of(s).Spills(ctx)
	names := lo.Map(spills, func(spill *store.Spill, _ int) string { return spill.Name })
	return names, err
}
