package database

import (
	"context"
	"database/sql"
)

// StagedRow is a row of spillway_staged. Its bytes are only lent, and nil is null.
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
	dest := []any{&row.Offset, &row.Millis, (*lent)(&row.Key), (*lent)(&row.Value), (*lent)(&row.Headers), (*lent)(&row.NativeID)}
	return c.Query(query, Args(args), dest, func() bool { return each(&row) })
}

// Args returns numbers as the arguments of a statement.
func Args(numbers []int64) []any {
	args := make([]any, len(numbers))
	for i, n := range numbers {
		args[i] = n
	}
	return args
}

// lent is a [Blob] that each scan writes over.
type lent []byte

func (l *lent) Scan(src any) error {
	if b, ok := src.([]byte); ok && *l != nil {
		*l = append((*l)[:0], b...)
		return nil
	}
	return (*Blob)(l).Scan(src)
}
