package store

import (
	"context"
	"errors"
	"iter"
	"slices"

	"github.com/samber/lo"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/concurrent"
	"github.com/spillway/spillway/internal/database"
	"github.com/spillway/spillway/internal/store/objects"
	"github.com/spillway/spillway/internal/store/pack"
)

// The bounds of one fetch of packs, whose bytes count before compression. One that is larger goes alone.
const (
	fetchBytes = 4 << 20
	fetchPacks = 1024
	// fetchGets is how many of its requests to a place run at once.
	fetchGets = 8
	// splitFrom is how many packs are worth two fetches side by side. A replay reads one piece of a partition at
	// a time, and one of scattered records spends most of that on packs.
	splitFrom = 6
)

// loadedPack is a row's range, with its pack or its damage.
type loadedPack struct {
	spillway.Range
	*pack.Pack
	damage *Damage
}

// load returns the packs of the rows in order, a few at a time. cache may be nil.
func (l packs) load(ctx context.Context, p *Partition, found []database.PackRow, cache *pack.Cache) iter.Seq2[loadedPack, error] {
	return func(yield func(loadedPack, error) bool) {
		for len(found) > 0 {
			var some, wanted []*storedPack
			for size := int64(0); len(some) < min(len(found), fetchPacks) && size < fetchBytes; {
				s := &storedPack{PackRow: found[len(some)]}
				if some, s.pack = append(some, s), cache.Get(pack.Key{Part: p.ID, Checksum: s.Checksum}); s.pack == nil {
					wanted, size = append(wanted, s), size+max(s.Bytes, s.Length)
				}
			}
			halves := slices.Collect(slices.Chunk(wanted, max(splitFrom-1, (len(wanted)+1)/2)))
			if err := concurrent.Each(2, halves, func(_ int, half []*storedPack) error { return l.fetchAndDecode(ctx, half, cache) }); err != nil {
				yield(loadedPack{}, err)
				return
			}
			for _, s := range some {
				if s.why == nil && !s.holdsItsRecords() {
					s.why = errors.New("it does not hold the records that its row counts")
				}
				loaded := loadedPack{Range: s.Range, Pack: s.pack}
				if s.why != nil {
					loaded.damage = l.damage(p, s.PackRow, s.why)
				}
				if !yield(loaded, nil) {
					return
				}
			}
			found = found[len(some):]
		}
	}
}

// storedPack is a row, with its pack or why that is damaged.
type storedPack struct {
	database.PackRow
	pack *pack.Pack
	why  error
}

func (l packs) fetchAndDecode(ctx context.Context, wanted []*storedPack, cache *pack.Cache) error {
	if err := l.fetch(ctx, wanted); err != nil {
		return err
	}
	for _, s := range wanted {
		if s.why == nil && s.decode() {
			cache.Add(pack.Key{Part: s.Part, Checksum: s.Checksum}, s.pack)
		}
	}
	return nil
}

// decode reports whether Data is the row's pack.
func (s *storedPack) decode() bool {
	if int64(len(s.Data)) != s.Length {
		s.why = errors.New("it does not have the length that its row gives")
	} else {
		s.pack, s.why = pack.Decode(s.Data, s.Checksum)
	}
	return s.why == nil
}

func (s *storedPack) holdsItsRecords() bool {
	from, to := within(s.pack.Offsets, s.Range)
	return int64(to-from) == s.Records
}

// fetch fills in the Data that packs of one partition lack. They must be in order.
func (l packs) fetch(ctx context.Context, wanted []*storedPack) error {
	wanted = lo.Filter(wanted, func(s *storedPack, _ int) bool { return s.Data == nil })
	if len(wanted) == 0 {
		return nil
	}
	if l.Layout.PackTo != "" {
		return l.fetchObjects(ctx, wanted)
	}
	first, last := wanted[0], wanted[len(wanted)-1]
	// An unbroken run keeps the statement's text the same, which saves a trip to the server.
	where, args := "first_offset BETWEEN ? AND ?", []any{first.Part, first.From, last.From}
	if lo.SumBy(wanted, func(s *storedPack) int64 { return s.Len() }) != last.To-first.From {
		where, args = database.Among("first_offset", lo.Map(wanted, func(s *storedPack, _ int) int64 { return s.From })), args[:1]
	}
	byOffset := lo.KeyBy(wanted, func(s *storedPack) int64 { return s.From })
	return l.db.readUnchecked(ctx, func(c *database.Conn) error {
		var offset int64
		var data []byte
		return c.Query("SELECT first_offset, data FROM spillway_packs WHERE part = ? AND "+where, args, []any{&offset, &data}, func() bool {
			if s := byOffset[offset]; s != nil {
				s.Data = data
			}
			return true
		})
	})
}

// fetchObjects makes one request for each run of packs that follow each other in an object.
func (l packs) fetchObjects(ctx context.Context, wanted []*storedPack) error {
	var runs [][]*storedPack
	for i, s := range wanted {
		if s.Object == "" || s.At < 0 || s.At > maxStored || s.Length <= 0 || s.Length > maxStored {
			s.why = errors.New("its row does not say where it is")
		} else if before := wanted[max(0, i-1)]; i > 0 && before.why == nil && before.Object == s.Object && before.At+before.Length == s.At {
			runs[len(runs)-1] = append(runs[len(runs)-1], s)
		} else {
			runs = append(runs, []*storedPack{s})
		}
	}
	_, err := concurrent.Map(ctx, fetchGets, runs, func(ctx context.Context, _ int, run []*storedPack) (struct{}, error) {
		first, last := run[0], run[len(run)-1]
		data, err := l.getObject(ctx, first.Object, first.At, last.At+last.Length-first.At)
		for _, s := range run {
			n := min(s.Length, int64(len(data)))
			s.Data, s.why, data = data[:n], err, data[n:]
		}
		if errors.Is(err, objects.ErrMissing) {
			err = nil
		}
		return struct{}{}, err
	})
	return err
}

// maxStored is more than any object can take. A row that claims more is damaged, and its sums could overflow.
const maxStored = 1 << 31
