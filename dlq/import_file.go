package dlq

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"time"

	"github.com/samber/lo"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/record/envelope"
	"github.com/spillway/spillway/internal/record/jsonl"
	"github.com/spillway/spillway/internal/store"
	"github.com/spillway/spillway/internal/text"
	"github.com/spillway/spillway/staging"
)

const (
	pageLines     = 10_000
	maxPartitions = 10_000
)

// line is a letter of a file.
type line struct {
	number int
	record spillway.Record
	// letter is nil where the line has only a record.
	letter *store.Letter
}

// ImportFile reads what [Desk.Export] wrote as JSON Lines, or a dump of kcat -J or of
// rpk topic consume; name is for messages and the audit trail. A record that the
// spill has is left as it is, and one with the ID of another is an error.
//
// If r can seek, every line is checked before any is imported. Otherwise a bad
// line ends the import, and the result counts what is in the store.
func ImportFile(ctx context.Context, r io.Reader, name string, s *staging.Store, opts ImportOptions) (Imported, error) {
	name, opts.Spill = text.Safe(name), cmp.Or(opts.Spill, "imported")
	im, err := newImporter(opts, name)
	if err != nil {
		return Imported{}, err
	}
	if seeker, ok := r.(io.Seeker); ok {
		if start, err := seeker.Seek(0, io.SeekCurrent); err == nil {
			if err := readPages(ctx, r, name, func([]line) error { return nil }); err != nil {
				return Imported{}, err
			}
			if _, err := seeker.Seek(start, io.SeekStart); err != nil {
				return Imported{}, err
			}
		}
	}
	err = readPages(ctx, r, name, func(page []line) error {
		if im.Desk == nil {
			if err := im.open(ctx, store.Of(s), store.FromFile, ""); err != nil {
				return err
			}
		}
		return im.page(ctx, page)
	})
	return im.result, err
}

func readPages(ctx context.Context, r io.Reader, name string, each func([]line) error) error {
	var page []line
	size, scanner, parts := 0, jsonl.NewScanner(r), map[spillway.Partition]bool{}
	for ctx.Err() == nil {
		record, given, err := scanner.Next()
		switch {
		case errors.Is(err, io.EOF) && len(parts) == 0:
			return fmt.Errorf("%s holds no dead letters: give what spillway dlq export, kcat -J or rpk topic consume wrote", name)
		case errors.Is(err, io.EOF) && len(page) == 0:
			return nil
		case errors.Is(err, io.EOF):
			return each(page)
		}
		l := line{number: scanner.Line, record: record}
		if err == nil {
			err = l.complete(given)
		}
		parts[store.PartitionOf(l.record.ID())] = true
		if len(parts) > maxPartitions {
			err = fmt.Errorf("the file has more partitions than the limit of %s", text.Count(maxPartitions))
		}
		if err != nil {
			return fmt.Errorf("%s, line %d: %s", name, l.number, text.Clip(text.Safe(err.Error()), 300))
		}
		page, size = append(page, l), size+scanner.Size
		if len(page) == pageLines || size >= pageBytes {
			if err := each(page); err != nil {
				return err
			}
			page, size = page[:0], 0
		}
	}
	return ctx.Err()
}

// complete checks the record, and gives the line its letter, if one is given.
func (l *line) complete(given *jsonl.Letter) (err error) {
	r := &l.record
	r.Timestamp = time.UnixMilli(r.Timestamp.UnixMilli())
	if r.Topic == "" || len(r.Topic) > 255 || text.Safe(r.Topic) != r.Topic {
		return errors.New("topic must be 1 to 255 printable characters")
	}
	if r.Partition < 0 || r.Offset < 0 || r.Offset > 1<<62 {
		return errors.New("partition and offset must be from 0 up, and offset at most 2^62")
	}
	if given != nil {
		l.letter, err = letterFromFile(given, r)
	}
	return err
}

// letterFromFile takes what d leaves out from its history, and failing that from the record's headers and time.
func letterFromFile(d *jsonl.Letter, r *spillway.Record) (*store.Letter, error) {
	if d.First.IsZero() || d.At.IsZero() || d.Class == "" || d.Error == "" {
		own, first, last := letterOf(r, envelope.Read(r)), lo.FirstOrEmpty(d.History), lo.LastOrEmpty(d.History)
		d.At = cmp.Or(d.At, last.At, d.First, own.Last)
		d.First, d.Class, d.Error = cmp.Or(d.First, first.At, d.At), cmp.Or(d.Class, last.Class, own.Class), cmp.Or(d.Error, last.Error, own.Error)
	}
	if d.Attempts < 0 || d.Attempts > 1<<30 {
		return nil, errors.New("dead_letter: attempts must be from 0 to 2^30")
	}
	// The first two stand for the letter itself, and are checked as its history is.
	all := make([]store.Attempt, 0, 2+len(d.History))
	for _, a := range append([]jsonl.Failure{{At: d.First}, d.Failure}, d.History...) {
		a.At, a.Class = cmp.Or(a.At, d.At), cmp.Or(a.Class, d.Class)
		if !slices.Contains([]spillway.Class{spillway.Rejected, spillway.Failed, spillway.Unavailable, spillway.Misconfigured, store.Skipped}, a.Class) {
			return nil, errors.New("dead_letter: each class must be rejected, failed, unavailable, misconfigured or skipped")
		}
		if !validTime(a.At) {
			return nil, errors.New("dead_letter: first_at, last_at and each at of its history must be a time such as 2026-12-25T03:00:00Z")
		}
		all = append(all, store.NewAttempt(a.At, a.Class, a.Error))
	}
	return &store.Letter{
		Class: d.Class, Error: all[1].Error, Attempts: d.Attempts, First: all[0].At, Last: all[1].At, History: all[min(2, len(all)-1):],
		Correction: d.Correction.Number, Corrected: d.Correction.Value,
	}, nil
}

// page imports lines, all of them or none.
func (im *importer) page(ctx context.Context, page []line) error {
	byPartition := map[spillway.Partition][]*line{}
	for i := range page {
		name := store.PartitionOf(page[i].record.ID())
		byPartition[name] = append(byPartition[name], &page[i])
	}
	parts, err := im.spill.AddPartitions(ctx, slices.Collect(maps.Keys(byPartition)))
	if err != nil {
		return err
	}
	var batches []store.Batch
	var letters []*store.Letter
	for _, p := range parts {
		fresh, err := im.newLines(ctx, p, byPartition[p.Partition])
		if err != nil {
			return err
		}
		batch := store.Batch{Part: p.ID, Records: make([]spillway.Record, 0, len(fresh))}
		for _, l := range fresh {
			batch.Records, letters = append(batch.Records, l.record), append(letters, l.letter)
		}
		if len(fresh) > 0 {
			batches = append(batches, batch)
		}
	}
	before := im.result.Letters
	if len(batches) > 0 {
		if err := im.add(ctx, nil, batches, letters, nil); err != nil {
			return err
		}
	}
	im.result.Known += int64(len(page)) - (im.result.Letters - before)
	return nil
}

// newLines returns, in order and once each, the lines whose records a partition lacks.
func (im *importer) newLines(ctx context.Context, p *store.Partition, lines []*line) (fresh []*line, err error) {
	slices.SortStableFunc(lines, func(a, b *line) int { return cmp.Compare(a.record.Offset, b.record.Offset) })
	conflict := func(l *line) error {
		return fmt.Errorf("%s, line %d: another record has the ID %s, earlier in the file or in spill %s. To change a value, use dlq redrive --value-file; to keep both, import this one with another --spill",
			im.detail.From, l.number, l.record.ID(), im.spill.Name)
	}
	var once []*line
	var offsets []int64
	for _, l := range lines {
		if n := len(once); n == 0 || offsets[n-1] != l.record.Offset {
			once, offsets = append(once, l), append(offsets, l.record.Offset)
		} else if !once[n-1].record.Equal(&l.record) {
			return nil, conflict(l)
		}
	}
	for len(once) > 0 {
		staged, covered, err := im.spill.Records(ctx, p, offsets, pageBytes)
		if err != nil {
			return nil, err
		}
		for _, l := range once[:covered] {
			switch {
			case len(staged) == 0 || staged[0].Offset != l.record.Offset:
				fresh = append(fresh, l)
			case !staged[0].Equal(&l.record):
				return nil, conflict(l)
			default:
				staged = staged[1:]
			}
		}
		once, offsets = once[covered:], offsets[covered:]
	}
	return fresh, nil
}
