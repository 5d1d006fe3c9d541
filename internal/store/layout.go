package store

import (
	"context"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/database"
	"github.com/spillway/spillway/internal/errkind"
	"github.com/spillway/spillway/internal/text"
)

// Layout is how a spill keeps its records' content. It never changes, and its zero value is a row for each record.
type Layout struct {
	Packed bool `json:"packed,omitempty"`
	// PackTo is the address of the place that has the packs. It is empty where they are in the database.
	PackTo string `json:"pack_to,omitempty"`
}

func (l Layout) String() string {
	switch {
	case !l.Packed:
		return "a row for each record"
	case l.PackTo == "":
		return "packs in the database"
	}
	return "packs in " + text.Safe(l.PackTo)
}

// content keeps the content of a spill's records, in one layout. Only a purge, which has no spill left to ask, reaches it otherwise.
type content interface {
	// prepare does the part of staging that needs no lock.
	prepare(ctx context.Context, worker int64, batches []Batch) error
	// unprepare undoes prepare, as far as no transaction has used it.
	unprepare(ctx context.Context, batches []Batch)
	// insert stores, of each batch, the records that are fresh.
	insert(tx *Tx, batches []Batch, fresh [][]spillway.Record) error
	// remove deletes the records in a range, and returns their sizes as staging counted them.
	remove(tx *Tx, p *Partition, r spillway.Range) (bytes int64, err error)
	// committed follows the commit of a transaction.
	committed(ctx context.Context, tx *Tx)

	records(ctx context.Context, p *Partition, offsets []int64, maxBytes int) (records []spillway.Record, covered int, err error)
	// mayHaveKey is [Spill.MayHaveKey], in any order and with repeats.
	mayHaveKey(ctx context.Context, p *Partition, offsets []int64, key []byte) ([]int64, error)
	outside(ctx context.Context, p *Partition, offsets []int64, from, to int64) ([]int64, error)
	// scan fills in a page's records, as of the moment at which begin reads the rest of it. It may end the page early.
	scan(ctx context.Context, page *Page, begin func(*database.Conn) (*Partition, error)) error
	// nameGaps adds to a full page's Unreadable what only its states show to be lost.
	nameGaps(p *Partition, page *Page)
	// restore does the part of [Spill.Restore] that needs no lock, and returns the rest.
	restore(ctx context.Context, o Originals) (restoration, error)
}

func (s *Spill) content() content {
	if s.Layout.Packed {
		return packs{s}
	}
	return rows{s}
}

// Packing returns the same store, whose new spills are packed if either option says so. It creates nothing.
func (s *Store) Packing(ctx context.Context, pack bool, packTo string) (*Store, error) {
	if !pack && packTo == "" {
		return s, nil
	}
	other := *s
	other.layout = Layout{Packed: true}
	if packTo != "" {
		place, err := s.OpenPlace(ctx, packTo)
		if err != nil {
			return nil, err
		}
		other.layout.PackTo = place.Address()
	}
	return &other, nil
}

// Layout returns that of the store's new spills.
func (s *Store) Layout() Layout { return s.layout }

// CheckLayout fails if [Store.Packing] has asked for something that the spill is not.
func (s *Spill) CheckLayout() error {
	asked, flag := s.store.layout, "--pack"
	if !asked.Packed || s.Layout.Packed && (asked.PackTo == "" || asked.PackTo == s.Layout.PackTo) {
		return nil
	}
	if asked.PackTo != "" {
		flag = "--pack-to"
	}
	return errkind.Usage("spill %s has %s, and cannot change to %s: leave %s out to go on with it, or name a new one with --spill", text.Safe(s.Name), s.Layout, asked, flag)
}

// Writers returns how many transactions can usefully stage at once. Most of the work for a pack comes before its transaction.
func (s *Spill) Writers() int {
	if s.Layout.Packed {
		return packWriters
	}
	return max(1, s.db.Dialect().Writers)
}

// ReadSize returns how many records a replay best reads at a time, or 0 if the layout makes no difference.
// A few packs cost the same trips as one.
func (s *Spill) ReadSize() int {
	if s.Layout.Packed {
		return 3 * blockSize
	}
	return 0
}
