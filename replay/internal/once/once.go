// Package once is what a target and replay offer each other so that a delivery
// and its progress commit together.
package once

import (
	"context"
	"database/sql"

	"github.com/spillway/spillway/internal/database"
	"github.com/spillway/spillway/replay/target"
)

// Commit calls run in a transaction of the store, with the indexes in batch of
// the records that are still pending, and commits them as delivered if it
// returns nil. It may call run again, in a new transaction.
type Commit func(ctx context.Context, batch []*target.Delivery, run func(conn *sql.Conn, pending []int) error) error

// Joiner is a target that can work in the store's transactions, if it is in the same database.
type Joiner interface {
	// Join returns a target that delivers only through commit, or else why there can be none.
	Join(ctx context.Context, store *database.DB, commit Commit) (joined target.Target, whyNot string, err error)
}
