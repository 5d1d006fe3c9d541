package store

import (
	"context"
	"encoding/binary"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/samber/lo"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/database"
)

// deleteTimeout bounds how long pruning waits for a place that is away.
const deleteTimeout = 10 * time.Second

// remove reads no pack, so it holds its locks no longer if the place is away.
func (l packs) remove(tx *Tx, p *Partition, r spillway.Range) (bytes int64, err error) {
	found, err := listPacks(tx.Conn, p.ID, r, "")
	if err != nil || len(found) == 0 {
		return 0, err
	}
	var kept []database.PackRow
	for _, row := range found {
		bytes += row.Bytes
		if row.Object != "" {
			tx.freed = append(tx.freed, row.Object)
		}
		if r.From <= row.From && row.To <= r.To {
			continue
		}
		if err := readSizesAndData(tx.Conn, &row); err != nil {
			return 0, err
		}
		if !hasSizes(row) {
			return 0, l.damage(p, row, fmt.Errorf("its row does not have the sizes of its %d records", row.Records))
		}
		for _, side := range []spillway.Range{{To: r.From}, {From: r.To, To: row.To}} {
			if rest := narrow(row, side); rest.Records > 0 {
				kept, bytes = append(kept, rest), bytes-rest.Bytes
			}
		}
	}
	if _, err := tx.Conn.Exec("DELETE FROM spillway_packs WHERE part = ? AND first_offset BETWEEN ? AND ?", p.ID, found[0].From, found[len(found)-1].From); err != nil || len(kept) == 0 {
		return bytes, err
	}
	return bytes, tx.Conn.CopyPacks(kept)
}

// readSizesAndData completes a row of [listPacks].
func readSizesAndData(c *database.Conn, row *database.PackRow) error {
	_, err := c.Row("SELECT sizes, data FROM spillway_packs WHERE part = ? AND first_offset = ?", []any{row.Part, row.From},
		(*database.Blob)(&row.Sizes), (*database.Blob)(&row.Data))
	return err
}

// hasSizes reports whether a row's Sizes add up to its counts, so that it can be narrowed.
func hasSizes(row database.PackRow) bool {
	whole := narrow(row, row.Range)
	return whole.Records == row.Records && whole.Bytes == row.Bytes
}

// narrow returns a row for only those of its records that lie within r.
func narrow(row database.PackRow, r spillway.Range) database.PackRow {
	offset, sizes := row.From, row.Sizes
	row.Records, row.Bytes, row.Sizes = 0, 0, nil
	for ; offset < r.To; offset++ {
		size, n := binary.Uvarint(sizes)
		if n <= 0 {
			break
		}
		if sizes = sizes[n:]; size == 0 || offset < r.From {
			continue
		}
		if row.Records == 0 {
			row.From, row.To = offset, offset
		}
		row.Sizes = binary.AppendUvarint(append(row.Sizes, make([]byte, offset-row.To)...), size)
		row.To, row.Records, row.Bytes = offset+1, row.Records+1, row.Bytes+int64(size-1)
	}
	return row
}

// committed deletes the objects that have lost their last row. All rows of an object are written in one transaction,
// so it never gains another. What cannot be deleted now is tried again with the next ones, and is otherwise left to a purge.
func (l packs) committed(ctx context.Context, tx *Tx) {
	if len(tx.freed) == 0 {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, deleteTimeout)
	defer cancel()
	names, warned := l.store.places.takeFreed(l.UUID)
	names = lo.Uniq(append(names, tx.freed...))
	for len(names) > 0 {
		some := names[:min(len(names), 500)]
		if err := l.deleteUnused(ctx, some); err != nil {
			l.store.places.keepFreed(l.UUID, names)
			if !warned && l.db.Notify != nil && context.Cause(ctx) != context.Canceled { //nolint:errorlint // The cause itself.
				l.db.Notify("Packs that are no longer needed cannot be deleted for now, and spillway purge will delete any that are left: " + err.Error())
			}
			return
		}
		names = names[len(some):]
	}
}

func (l packs) deleteUnused(ctx context.Context, names []string) error {
	used, err := database.Get(ctx, l.db.Read, func(c *database.Conn) ([]string, error) {
		var name string
		return database.List(c, "SELECT DISTINCT object FROM spillway_packs WHERE object IN (?"+strings.Repeat(", ?", len(names)-1)+")",
			lo.ToAnySlice(names), []any{&name}, func() string { return name })
	})
	unused := slices.DeleteFunc(slices.Clone(names), func(name string) bool { return slices.Contains(used, name) })
	if err != nil || len(unused) == 0 {
		return err
	}
	place, err := l.store.OpenPlace(ctx, l.Layout.PackTo)
	if err != nil {
		return err
	}
	return place.Delete(ctx, lo.Map(unused, func(name string, _ int) string { return l.objectPath(name) }))
}
