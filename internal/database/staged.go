package database

import (
	"context"
	"database/sql"
	"strings"

	"github.com/samber/lo"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/record/jsonl"
)

// StagedRow is a row of spillway_staged. Its bytes are valid only until the next row, and nil is null.
type StagedRow struct {
	Offset, Millis                int64
	Key, Value, Headers, NativeID []byte
}

// RowReader is an [Adapter] that reads staged rows faster than database/sql does. It is optional.
type RowReader interface {
	// ReadRows runs a query for the fields of a StagedRow, until each returns false.
	ReadRows(ctx context.Context, conn *sql.Conn, query string, args []int64, each func(*StagedRow) bool) error
}

// Staged calls each for the staged rows that where picks, until it returns false.
func (c *Conn) Staged(where string, args []int64, each func(*StagedRow) bool) error {
	query := "SELECT record_offset, record_time, record_key, record_value, headers, native_id FROM spillway_staged WHERE " + where
	if reader, ok := c.db.Adapter.(RowReader); ok {
		return c.db.watched(c.ctx, func(ctx context.Context) error { return reader.ReadRows(ctx, c.Raw, c.bind(query), args, each) })
	}
	var row StagedRow
	dest := []any{&row.Offset, &row.Millis, (*reusedBlob)(&row.Key), (*reusedBlob)(&row.Value), (*reusedBlob)(&row.Headers), (*reusedBlob)(&row.NativeID)}
	return c.Query(query, lo.ToAnySlice(args), dest, func() bool { return each(&row) })
}

// InsertStaged returns the rest of an INSERT of so many rows, from INTO on.
func InsertStaged(rows int) string {
	return "INTO spillway_staged (" + StagedColumns + ") VALUES " + strings.TrimSuffix(strings.Repeat("(?,?,?,?,?,?,?),", rows), ",")
}

// AppendStaged appends the [StagedWidth] arguments of a record's row, and returns how many bytes they hold.
func AppendStaged(args []any, part int64, r *spillway.Record) (_ []any, size int) {
	var headers, nativeID any
	size = len(r.Key) + len(r.Value) + len(r.NativeID)
	if len(r.Headers) > 0 {
		encoded := jsonl.AppendHeaders(nil, r.Headers)
		headers, size = string(encoded), size+len(encoded)
	}
	if r.NativeID != "" {
		nativeID = r.NativeID
	}
	return append(args, part, r.Offset, r.Timestamp.UnixMilli(), Bytes(r.Key), Bytes(r.Value), headers, nativeID), size
}

// reusedBlob is a [Blob] that each scan writes over.
type reusedBlob []byte

func (l *reusedBlob) Scan(src any) error {
	if b, ok := src.([]byte); ok && *l != nil {
		*l = append((*l)[:0], b...)
		return nil
	}
	return (*Blob)(l).Scan(src)
}
