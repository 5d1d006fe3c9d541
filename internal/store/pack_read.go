package store

import (
	"bytes"
	"context"
	"fmt"
	"slices"

	"github.com/samber/lo"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/database"
	"github.com/spillway/spillway/internal/store/pack"
	"github.com/spillway/spillway/internal/text"
)

// Damage is the error for a pack that is missing, or is not what was stored. None of its records is ever returned.
type Damage struct {
	spillway.Partition
	spillway.Range
	// Why is a phrase, such as "its bytes do not match its checksum".
	Why string
	// Gone means that not even its row is left, so that its range is known only from the states.
	Gone bool

	spill                      string
	checksum, earliest, latest int64
}

// Pack names the pack by its first and last record, as in orders:3:1024-2047.
func (d *Damage) Pack() string { return fmt.Sprintf("%s:%d-%d", d.Partition, d.From, d.To-1) }

func (d *Damage) Error() string {
	return fmt.Sprintf("pack %s is damaged: %s. Its records are not used. Read them from the broker again with: spillway verify --repair --spill %s",
		text.Safe(d.Pack()), d.Why, text.ShellQuote(d.spill))
}

func (l packs) damage(p *Partition, row database.PackRow, why error) *Damage {
	return &Damage{Partition: p.Partition, Range: row.Range, Why: why.Error(), spill: l.Name, checksum: row.Checksum, earliest: row.Earliest, latest: row.Latest}
}

// listPacks returns, in order and without their bytes, the rows that touch r and meet a further condition.
func listPacks(c *database.Conn, part int64, r spillway.Range, and string) ([]database.PackRow, error) {
	row := database.PackRow{Part: part}
	return database.List(c, "SELECT "+packColumns+packsTouching+and+" ORDER BY first_offset", touching(part, r), packFields(&row), func() database.PackRow { return row })
}

// listWithData is listPacks that saves a trip: it also brings the bytes of the first packs that begin within r.
// One that begins earlier is likely to be in the cache.
func listWithData(c *database.Conn, part int64, r spillway.Range) ([]database.PackRow, error) {
	row, size := database.PackRow{Part: part}, 0
	return database.List(c, "SELECT "+packColumns+", CASE WHEN first_offset >= ? THEN data END"+packsTouching+" ORDER BY first_offset",
		append([]any{r.From}, touching(part, r)...), append(packFields(&row), &row.Data), func() database.PackRow {
			if size += len(row.Data); size > fetchBytes {
				row.Data = nil
			}
			return row
		})
}

const (
	packColumns   = "first_offset, end_offset, records, bytes, earliest, latest, checksum, length, coalesce(object, ''), object_at"
	packsTouching = " FROM spillway_packs WHERE part = ? AND first_offset >= ? AND first_offset < ? AND end_offset > ?"
)

func packFields(row *database.PackRow) []any {
	return []any{&row.From, &row.To, &row.Records, &row.Bytes, &row.Earliest, &row.Latest, &row.Checksum, &row.Length, &row.Object, &row.At}
}

func touching(part int64, r spillway.Range) []any {
	return []any{part, r.From - r.From%blockSize, r.To, r.From}
}

// listFor returns the rows that hold the first of the ascending offsets, and how many offsets it has dealt with.
// all means that the caller will read each of them.
func (l packs) listFor(ctx context.Context, p *Partition, offsets []int64, all bool) (found []database.PackRow, covered int, err error) {
	var blocks []int64
	for _, offset := range offsets {
		if n := len(blocks); n == 0 || blocks[n-1] != offset/blockSize {
			if n == pageBlocks {
				break
			}
			blocks = append(blocks, offset/blockSize)
		}
		covered++
	}
	offsets = offsets[:covered]
	and := ""
	if blocks[len(blocks)-1]-blocks[0] >= 2*int64(len(blocks)) {
		and = " AND (first_offset >> 10) " + database.In(blocks)
	}
	found, err = database.Get(ctx, l.db.readUnchecked, func(c *database.Conn) ([]database.PackRow, error) {
		r := spillway.Range{From: offsets[0], To: offsets[covered-1] + 1}
		if all && l.Layout.PackTo == "" && r.Len() < 2*int64(covered) && int64(covered)*(p.Bytes/max(1, p.Staged)) < fetchBytes {
			return listWithData(c, p.ID, r)
		}
		return listPacks(c, p.ID, r, and)
	})
	return slices.DeleteFunc(found, func(row database.PackRow) bool {
		from, to := within(offsets, row.Range)
		return from == to
	}), covered, err
}

// within returns the indexes between which ascending offsets lie in r.
func within(offsets []int64, r spillway.Range) (from, to int) {
	from, _ = slices.BinarySearch(offsets, r.From)
	to, _ = slices.BinarySearch(offsets, r.To)
	return from, max(from, to)
}

// visit calls see for each of the ascending offsets that has a record, with its index among them and in its pack,
// until see returns false. It reads no pack for whose row skip, if given, returns true.
func (l packs) visit(ctx context.Context, p *Partition, offsets []int64, skip func(database.PackRow) bool, see func(at int, in *pack.Pack, i int) bool) error {
	var suspect *Damage
	for next := 0; next < len(offsets); {
		found, covered, err := l.listFor(ctx, p, offsets[next:], skip == nil)
		if err != nil {
			return err
		}
		if skip != nil {
			found = slices.DeleteFunc(found, skip)
		}
		from := next
		next += covered
		for loaded, err := range l.load(ctx, p, found, l.store.packs) {
			if err != nil {
				return err
			}
			at, end := within(offsets, loaded.Range)
			at = max(at, from)
			if d := loaded.damage; d != nil {
				if p.allSetAside(offsets[at:max(at, end)]) {
					continue
				}
				if suspect != nil && *suspect == *d {
					return d
				}
				suspect, next = d, at // It may just have been pruned or repaired, so look at its row again.
				break
			}
			for i, _ := slices.BinarySearch(loaded.Offsets, offsets[at]); at < end && i < len(loaded.Offsets); {
				switch have := loaded.Offsets[i]; {
				case have < offsets[at]:
					i++
				case have == offsets[at] && !see(at, loaded.Pack, i):
					return nil
				default:
					at++
				}
			}
		}
	}
	return nil
}

func (l packs) records(ctx context.Context, p *Partition, offsets []int64, maxBytes int) (records []spillway.Record, covered int, err error) {
	records, covered = make([]spillway.Record, 0, len(offsets)), len(offsets)
	size := 0
	err = l.visit(ctx, p, offsets, nil, func(at int, in *pack.Pack, i int) bool {
		records = append(records, in.Record(p.Partition, i))
		if size += Weight(&records[len(records)-1]); size >= maxBytes {
			covered = at + 1
		}
		return size < maxBytes
	})
	return records, covered, err
}

func (l packs) mayHaveKey(ctx context.Context, p *Partition, offsets []int64, key []byte) (found []int64, err error) {
	next := 0
	err = l.visit(ctx, p, offsets, nil, func(at int, in *pack.Pack, i int) bool {
		found, next = append(found, offsets[min(next, at):at]...), at+1 // No record was read for those.
		if have := in.Key(i); have != nil && bytes.Equal(have, key) {
			found = append(found, offsets[at])
		}
		return true
	})
	return append(found, offsets[next:]...), err
}

func (l packs) outside(ctx context.Context, p *Partition, offsets []int64, from, to int64) (found []int64, err error) {
	inside := func(row database.PackRow) bool { return from <= row.Earliest && row.Latest <= to }
	err = l.visit(ctx, p, offsets, inside, func(at int, in *pack.Pack, i int) bool {
		if in.Millis[i] < from || in.Millis[i] > to {
			found = append(found, offsets[at])
		}
		return true
	})
	return found, err
}

// scan uses no cache, since it is to show what is stored. As in visit, damage counts once a second look has found it too.
func (l packs) scan(ctx context.Context, page *Page, begin func(*database.Conn) (*Partition, error)) error {
	for suspects := []Damage(nil); ; suspects = page.Unreadable {
		var p *Partition
		var found []database.PackRow
		if err := l.db.Snapshot(ctx, func(c *database.Conn) (err error) {
			if p, err = begin(c); err == nil {
				found, err = listPacks(c, p.ID, page.Range, "")
			}
			return err
		}); err != nil {
			return err
		}
		var size, count int64
		for i, row := range found {
			if size >= scanBytes {
				found, page.To = found[:i], row.From
				break
			}
			size, count = size+row.Bytes, count+min(max(0, row.Records), blockSize)
		}
		page.Rows = make([]spillway.Record, 0, count)
		for loaded, err := range l.load(ctx, p, found, nil) {
			if err != nil {
				return err
			}
			if loaded.damage != nil {
				page.Unreadable = append(page.Unreadable, *loaded.damage)
				continue
			}
			from, to := within(loaded.Offsets, spillway.Range{From: max(page.From, loaded.From), To: min(page.To, loaded.To)})
			for i := from; i < to; i++ {
				page.Rows = append(page.Rows, loaded.Record(p.Partition, i))
			}
		}
		if lo.Every(suspects, page.Unreadable) {
			return nil
		}
	}
}
