package sqlite

import (
	"context"
	"database/sql"

	"github.com/spillway/spillway/internal/database"
)

// rowsPerInsert is small because the driver's cost of binding grows with the square of the arguments.
const rowsPerInsert = 16

// insert says OR FAIL, since any error rolls the whole transaction back. Without
// it, SQLite copies each page to a journal for the statement, a quarter of the work.
func insert(rows int) string { return "INSERT OR FAIL " + database.InsertStaged(rows) }

func (a *adapter) Copy(ctx context.Context, conn *sql.Conn, batches []database.Rows) error {
	statement, err := conn.PrepareContext(ctx, insert(rowsPerInsert))
	if err != nil {
		return err
	}
	defer statement.Close()
	// The driver starts a goroutine for each statement whose context can be cancelled.
	plain := context.WithoutCancel(ctx)
	args := make([]any, 0, rowsPerInsert*database.StagedWidth)
	for _, batch := range batches {
		for i := range batch.Records {
			args, _ = database.AppendStaged(args, batch.Part, &batch.Records[i])
			if len(args) == cap(args) {
				if _, err := statement.ExecContext(plain, args...); err != nil {
					return err
				}
				args = args[:0]
			}
		}
	}
	if len(args) > 0 {
		if _, err := conn.ExecContext(ctx, insert(len(args)/database.StagedWidth), args...); err != nil {
			return err
		}
	}
	return a.checkRoom(ctx, conn)
}

func (a *adapter) CopyPacks(ctx context.Context, conn *sql.Conn, rows []database.PackRow) error {
	if err := database.InsertPacks(context.WithoutCancel(ctx), conn, "INSERT OR FAIL", rows); err != nil {
		return err
	}
	return a.checkRoom(ctx, conn)
}
