package replay

import (
	"context"
	"slices"
	"time"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/store"
	"github.com/spillway/spillway/replay/internal/schedule"
)

// load starts a partition afresh. All that it reads is newer than p, so a
// change that it misses has raised the revision past p's.
func (s *session) load(p *store.Partition) error {
	s.mu.Lock()
	kept := s.sched.Reset(p.ID)
	s.mu.Unlock()

	l := &lease{part: p}
	holders, err := s.holders(p)
	if err != nil {
		return err
	}
	if s.opts.Redrive != 0 {
		if l.only, err = s.redrivenKeys(s.storeCtx, p); err != nil {
			return err
		}
	}
	states, err := s.spill.States(s.storeCtx, store.Refs(p.ID, kept))
	if err != nil {
		return err
	}
	var settled []int64
	for i, state := range states {
		if state != spillway.Pending {
			settled = append(settled, kept[i])
		}
	}

	s.mu.Lock()
	defer s.mu.Unlock()
	s.leases[p.ID] = l
	s.sched.Resume(p.ID, l.end(), holders, settled)
	s.dispatch(time.Now())
	return nil
}

// holders returns the offset of the first dead letter of each key. One that was skipped holds nothing.
func (s *session) holders(p *store.Partition) (map[uint64]int64, error) {
	holders := map[uint64]int64{}
	if s.opts.ContinueAfterDead || p.Count(spillway.Dead) == 0 {
		return holders, nil
	}
	skipped, err := s.spill.SkippedOffsets(s.storeCtx, p.ID)
	if err != nil {
		return nil, err
	}
	return holders, s.scan(s.storeCtx, p, store.All, func(batch []*schedule.Item) error {
		for _, it := range batch {
			if _, held := holders[it.KeyID]; !held && it.KeyID != schedule.KeylessID(it.Offset) && !slices.Contains(skipped, it.Offset) {
				holders[it.KeyID] = it.Offset
			}
		}
		return nil
	}, spillway.Dead)
}

// redrivenKeys returns the key IDs of the records that Options.Redrive made pending.
func (r *run) redrivenKeys(ctx context.Context, p *store.Partition) (map[uint64]bool, error) {
	keys := map[uint64]bool{}
	add := func(it *schedule.Item) error {
		keys[it.KeyID] = true
		return nil
	}
	for query := (store.LetterQuery{Part: p.ID, Range: store.All, State: store.LetterRedriven, Limit: r.opts.Batch}); ; {
		letters, err := r.spill.Letters(ctx, query)
		if err != nil || len(letters) == 0 {
			return keys, err
		}
		var offsets []int64
		for _, letter := range letters {
			query.From = letter.Offset + 1
			if letter.Redrive == r.opts.Redrive {
				offsets = append(offsets, letter.Offset)
			}
		}
		if err := r.scanAt(ctx, p, offsets, add); err != nil {
			return nil, err
		}
	}
}
