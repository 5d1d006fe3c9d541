package sqlite

import (
	"context"
	"database/sql"
	"strings"

	"github.com/spillway/spillway/internal/database"
	"github.com/spillway/spillway/internal/record/jsonl"
)

const (
	columns = 7
	// rowsPerInsert is small because the driver's cost of binding grows with the square of the arguments.
	rowsPerInsert = 16
)

// insert says OR FAIL, since any error rolls the whole transaction back. Without
// it, SQLite copies each page to a journal for the statement, a quarter of the work.
func insert(rows int) string {
	return "INSERT OR FAIL INTO spillway_staged (" + database.StagedColumns + ") VALUES " +
		strings.TrimSuffix(strings.Repeat("(?,?,?,?,?,?,?),", rows), ",")
}

func (a *adapter) Copy(ctx context.Context, conn *sql.Conn, batches []database.Rows) error {
	statement, err := conn.PrepareContext(ctx, insert(rowsPerInsert))
	if err != nil {
		return err
	}
	defer statement.Close()
	// The driver starts a goroutine for each statement whose context can be cancelled.
	plain := context.WithoutCancel(ctx)
	args := make([]any, 0, rowsPerInsert*columns)
	for _, batch := range batches {
		for i := range batch.Records {
			r := &batch.Records[i]
			var headers, nativeID any
			if len(r.Headers) > 0 {
				headers = string(jsonl.AppendHeaders(nil, r.Headers))
			}
			if r.NativeID != "" {
				nativeID = r.NativeID
			}
			args = append(args, batch.Part, r.Offset, r.Timestamp.UnixMilli(), database.Bytes(r.Key), database.Bytes(r.Value), headers, nativeID)
			if len(args) == cap(args) {
				if _, err := statement.ExecContext(plain, args...); err != nil {
					return err
				}
				args = args[:0]
			}
		}
	}
	if len(args) > 0 {
		if _, err := conn.ExecContext(ctx, insert(len(args)/columns), args...); err != nil {
			return err
		}
	}
	return a.checkRoom(ctx, conn)
}
