package dlq

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/samber/lo"
	"golang.org/x/time/rate"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/store"
	"github.com/spillway/spillway/internal/text"
)

const (
	maxSamples = 5
	// maxCorrectedBytes bounds the new values of letters named by ID, which share a transaction.
	maxCorrectedBytes = 64 << 20
)

// change is an add, a redrive or a discard in progress.
type change struct {
	auditEntry
	// from are the states in which records named by ID must be, and next is the advice if one is not.
	from  []spillway.State
	next  string
	apply func(tx *store.Tx, refs []store.Ref, event int64) (letters, freed int64, err error)

	*Desk
	options
	pace      *rate.Limiter
	corrector *corrector
	result    Result
	// mark is nil for records that are named by ID alone, which are taken as they are.
	mark store.Mark

	// picked waits for the next flush, and has so many bytes of new values.
	picked []pick
	bytes  int
	// changed is by partition, and holds so many offsets in all. It is kept only for an Outlook.
	changed  map[int64]*changed
	followed int
}

// pick is a record to change, with its new value if it gets one.
type pick struct {
	ref store.Ref
	fix *store.Correction
}

func (d *Desk) change(ctx context.Context, which Selection, opts []Option, c *change) (_ Result, err error) {
	c.Desk, c.changed = d, map[int64]*changed{}
	for _, opt := range opts {
		opt(&c.options)
	}
	if err := which.Validate(); err != nil {
		return Result{}, err
	}
	if c.rate < 0 || math.IsNaN(c.rate) {
		return Result{}, errors.New("--rate must be a positive number of dead letters a second")
	}
	c.pace = c.limiter()
	if c.sendable != nil && c.action != "redrive" {
		return Result{}, errors.New("only a redrive sends dead letters")
	}
	if c.correction != nil {
		if c.action != "redrive" {
			return Result{}, errors.New("only a redrive can correct a value")
		}
		if c.corrector, err = c.correction.compile(which); err != nil {
			return Result{}, err
		}
		c.detail.Correction = c.correction.note()
	}
	snap, err := d.spill.Snapshot(ctx)
	if err != nil {
		return Result{}, err
	}
	c.detail.IDs, c.detail.All, c.detail.Filter = which.IDs, which.All, which.Filter
	mark, err := d.asOf(which, snap)
	if err != nil {
		return Result{}, err
	}
	if err := d.checkFields(ctx, snap.Partitions, which.Filter); err != nil {
		return Result{}, err
	}
	if len(which.IDs) == 0 || which.AsOf != "" {
		c.mark = mark
	}
	if c.dryRun && !which.readsAge() {
		c.result.AsOf = d.spill.FormatMark(mark)
	}
	if len(which.IDs) > 0 {
		err = c.changeByID(ctx, snap.Partitions)
	} else {
		err = d.scan(ctx, snap.Partitions, spillway.ID{}, which.Filter, &c.result.Skipped, func(p *store.Partition, letters []*store.Letter) (bool, error) {
			counted := covered(letters, mark)
			c.result.Newer += int64(len(letters) - len(counted))
			if which.Cause != "" && len(counted) > 0 {
				c.detail.CauseText = counted[0].Cause
			}
			if err := c.addPicks(ctx, p, counted); err != nil {
				return false, err
			}
			return true, c.flush(ctx)
		})
	}
	r := c.result
	r.Event, r.Letters, r.Freed, r.Corrected, r.DryRun = c.event, c.detail.Letters, c.detail.Freed, c.detail.Corrected, c.dryRun
	if err == nil && c.outlook {
		err = c.explain(ctx, snap, &r)
	}
	return r, err
}

// changeByID checks and corrects all the records before it changes any.
func (c *change) changeByID(ctx context.Context, parts []*store.Partition) error {
	ids := slices.Compact(slices.SortedFunc(slices.Values(c.detail.IDs), store.CompareIDs))
	refs, offsets := make([]store.Ref, len(ids)), map[int64][]int64{}
	for i, id := range ids {
		p, err := c.locate(parts, id)
		if err != nil {
			return err
		}
		refs[i], offsets[p.ID] = store.Ref{Part: p.ID, Offset: id.Offset}, append(offsets[p.ID], id.Offset)
	}
	states, err := c.spill.States(ctx, refs)
	if err != nil {
		return err
	}
	if err := c.require(ids, states, c.next, c.from...); err != nil {
		return err
	}
	for _, p := range parts {
		for some := range slices.Chunk(offsets[p.ID], pageLetters) {
			found, err := c.spill.LettersAt(ctx, p.ID, some)
			if err != nil {
				return err
			}
			letters := make([]*store.Letter, len(some))
			for i, offset := range some {
				ref := store.Ref{Part: p.ID, Offset: offset}
				letters[i] = cmp.Or(found[ref], &store.Letter{Ref: ref}) // A record to set aside has none yet.
				if c.mark != nil && !c.mark.Covers(letters[i]) {
					return c.diedTooLate(idOf(p, offset))
				}
			}
			if err := c.addPicks(ctx, p, letters); err != nil {
				return err
			}
		}
	}
	return c.flush(ctx)
}

// addPicks picks letters, and works out their new values.
func (c *change) addPicks(ctx context.Context, p *store.Partition, letters []*store.Letter) (err error) {
	if letters, err = c.onlySendable(ctx, p, letters); err != nil {
		return err
	}
	if c.corrector == nil {
		for _, l := range letters {
			c.picked = append(c.picked, pick{ref: l.Ref})
			if c.wantsSample() {
				c.result.Samples = append(c.result.Samples, Sample{ID: idOf(p, l.Offset)})
			}
		}
		return nil
	}
	named := len(c.detail.IDs) > 0
	return c.eachRecord(ctx, p, letters, func(l *store.Letter, stored *spillway.Record) error {
		r := current(p, l, stored)
		value, err := []byte(nil), errNoRecord
		if stored != nil {
			value, err = c.corrector.correct(ctx, c.Desk, r, l)
		}
		if err != nil && named {
			return fmt.Errorf("nothing was changed: cannot correct %s: %w", text.Safe(r.ID().String()), err)
		} else if err != nil {
			return c.result.Uncorrected.note(r.ID(), err)
		}
		next := pick{ref: l.Ref}
		if r.Value == nil || string(value) != string(r.Value) {
			next.fix, c.bytes = &store.Correction{Ref: l.Ref, After: l.Correction, Value: value}, c.bytes+len(value)
		}
		c.picked = append(c.picked, next)
		if c.wantsSample() {
			c.result.Samples = append(c.result.Samples, Sample{r.ID(), c.preview(ctx, r.Value, r.Headers), c.preview(ctx, value, r.Headers)})
		}
		if named && c.bytes > maxCorrectedBytes {
			return fmt.Errorf("nothing was changed: the new values are larger than %s together. Name fewer IDs at a time", text.Bytes(maxCorrectedBytes))
		} else if !named && c.bytes > pageBytes {
			return c.flush(ctx)
		}
		return nil
	})
}

// onlySendable counts and leaves out the letters that the check of [Sendable] refuses, and those of a redrive
// that were set aside and are still unreadable, at which a replay would stop.
func (c *change) onlySendable(ctx context.Context, p *store.Partition, letters []*store.Letter) (kept []*store.Letter, err error) {
	aside := func(l *store.Letter) bool { return p.SetAside.Has(l.Offset) }
	if c.sendable == nil && (c.action != "redrive" || !slices.ContainsFunc(letters, aside)) {
		return letters, nil
	}
	err = c.eachRecord(ctx, p, letters, func(l *store.Letter, stored *spillway.Record) (err error) {
		r := current(p, l, stored)
		if stored == nil && aside(l) {
			err = errNoRecord
		} else if c.sendable != nil {
			err = c.sendable(ctx, r)
		}
		switch {
		case err == nil:
			kept = append(kept, l)
			return nil
		case len(c.detail.IDs) > 0:
			return fmt.Errorf("nothing was changed: cannot send %s: %w", text.Safe(r.ID().String()), err)
		default:
			return c.result.Unsendable.note(r.ID(), err)
		}
	})
	return kept, err
}

func (c *change) wantsSample() bool { return c.dryRun && len(c.result.Samples) < maxSamples }

// flush changes what has been picked.
func (c *change) flush(ctx context.Context) error {
	picked := c.picked
	c.picked, c.bytes = nil, 0
	for some := range slices.Chunk(picked, c.pace.Burst()) {
		var refs []store.Ref
		var fixes []store.Correction
		offsets, parts := map[int64][]int64{}, []int64{}
		for _, p := range some {
			refs, parts, offsets[p.ref.Part] = append(refs, p.ref), append(parts, p.ref.Part), append(offsets[p.ref.Part], p.ref.Offset)
			if p.fix != nil {
				fixes = append(fixes, *p.fix)
			}
		}
		var newer map[store.Ref]bool
		err := c.pace.WaitN(ctx, len(some))
		if err == nil && c.outlook {
			err = c.follow(ctx, offsets)
		}
		if err == nil && c.dryRun {
			err = c.countOnly(ctx, offsets, len(fixes))
		} else if err == nil {
			err = c.commit(ctx, store.Lock{Parts: slices.Compact(parts)}, &c.auditEntry, func(tx *store.Tx, event int64, counts *detail) (err error) {
				if newer, err = c.diedSince(tx, refs); err != nil {
					return err
				}
				return c.applyLocked(tx, slices.DeleteFunc(slices.Clone(refs), func(r store.Ref) bool { return newer[r] }),
					slices.DeleteFunc(slices.Clone(fixes), func(f store.Correction) bool { return newer[f.Ref] }), event, counts)
			})
		}
		if err != nil {
			return err
		}
		c.result.Newer += int64(len(newer))
		if c.progress != nil {
			c.progress(c.detail.Letters)
		}
	}
	return nil
}

func (c *change) applyLocked(tx *store.Tx, refs []store.Ref, fixes []store.Correction, event int64, counts *detail) error {
	if len(c.detail.IDs) > 0 && c.event == 0 { // Another process may have changed them between the check and the lock.
		states, err := tx.States(refs)
		if err != nil {
			return err
		}
		ids := lo.Map(refs, func(ref store.Ref, _ int) spillway.ID { return idOf(tx.Partition(ref.Part), ref.Offset) })
		if err := c.require(ids, states, c.next, c.from...); err != nil {
			return err
		}
	}
	corrected, err := tx.Correct(fixes)
	if err != nil {
		return err
	}
	letters, freed, err := c.apply(tx, refs, event)
	counts.Letters, counts.Freed, counts.Corrected = counts.Letters+letters, counts.Freed+freed, counts.Corrected+corrected
	return err
}

func (c *change) countOnly(ctx context.Context, offsets map[int64][]int64, corrected int) error {
	for part, some := range offsets {
		holds, err := c.spill.HeldCounts(ctx, part, some)
		if err != nil {
			return err
		}
		for _, n := range holds {
			c.detail.Freed += n
		}
		c.detail.Letters += int64(len(some))
	}
	c.detail.Corrected += int64(corrected)
	return nil
}
