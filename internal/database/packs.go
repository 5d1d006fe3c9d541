package database

import (
	"context"
	"database/sql"
	"strings"

	"github.com/spillway/spillway"
)

// PackRow is a row of spillway_packs.
type PackRow struct {
	Part int64
	// Range runs from its first record to past its last.
	spillway.Range
	// Records and Bytes count them as the ledger does.
	Records, Bytes int64
	// No record has a time, in milliseconds, before Earliest or after Latest.
	Earliest, Latest int64
	// Checksum and Length are those of the pack.
	Checksum, Length int64
	// Object, unless it is empty, has the pack At that position. Otherwise Data is the pack.
	Object string
	At     int64
	// Sizes is nil, or has a varint for each offset: its record's size plus one, or 0.
	Sizes, Data []byte
}

// PackColumns are those of [PackRow.Values].
var PackColumns = []string{"part", "first_offset", "end_offset", "records", "bytes", "earliest", "latest", "checksum", "length", "object", "object_at", "sizes", "data"}

// Values returns the row as a statement's arguments.
func (r *PackRow) Values() []any {
	var object any
	if r.Object != "" {
		object = r.Object
	}
	return []any{r.Part, r.From, r.To, r.Records, r.Bytes, r.Earliest, r.Latest, r.Checksum, r.Length, object, r.At, Bytes(r.Sizes), Bytes(r.Data)}
}

// InsertPacks is [Adapter.CopyPacks] by a prepared statement, which sends a pack's bytes as they are. verb is the statement's beginning.
func InsertPacks(ctx context.Context, conn *sql.Conn, verb string, rows []PackRow) error {
	statement, err := conn.PrepareContext(ctx, verb+" INTO spillway_packs ("+strings.Join(PackColumns, ", ")+") VALUES (?"+strings.Repeat(", ?", len(PackColumns)-1)+")")
	if err != nil {
		return err
	}
	defer statement.Close()
	for i := range rows {
		if _, err := statement.ExecContext(ctx, rows[i].Values()...); err != nil {
			return err
		}
	}
	return nil
}

// CopyPacks inserts rows of packs by the database's fastest way.
func (c *Conn) CopyPacks(rows []PackRow) error {
	return c.db.watched(c.ctx, func(ctx context.Context) error { return c.db.CopyPacks(ctx, c.Raw, rows) })
}
