package drain

import (
	"context"
	"fmt"
	"slices"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/errkind"
	"github.com/spillway/spillway/internal/record/envelope"
	"github.com/spillway/spillway/internal/store"
	"github.com/spillway/spillway/internal/text"
	"github.com/spillway/spillway/internal/text/naming"
	"github.com/spillway/spillway/source"
)

// skipOwn skips a record for the application's own group: a drain of that record, whose claim makes it dead.
func (s *skipRun) skipOwn(ctx context.Context) error {
	r := s.r
	stored, err := r.findSpill(ctx)
	if err != nil {
		return err
	}
	if err := s.readTrail(ctx); err != nil {
		return err
	}
	at, err := s.look(ctx, s.ID)
	if err != nil {
		return err
	}
	if err := s.checkOwn(at); err != nil {
		return err
	}
	row, err := s.staged(ctx)
	if err != nil {
		return err
	}
	draining, err := s.draining(ctx)
	if err != nil {
		return err
	}
	if !draining { // A drain that runs needs the application stopped.
		s.adoptStop(at.group)
	}
	var open *store.Intent
	if row != nil {
		open = row.Intent
	}
	past := at.offset > s.ID.Offset
	unfinished := past && s.trail.begun && (s.State == spillway.Pending || open != nil && open.To == s.ID.Offset+1 && !rewinding(row))
	switch {
	case !unfinished && !at.isAt(s.ID):
		return s.endElsewhere(ctx, past)
	case draining: // It would take the stop for its own, and the application would start beside its replay.
		s.Blocked = BlockedRunning
		return nil
	case open != nil && (open.To > s.ID.Offset+1 || rewinding(row)): // Settling it would move the group further.
		s.Blocked = BlockedOpenIntent
		return nil
	case !unfinished && s.cannotWait(at.group):
		return nil
	}
	if !unfinished {
		if err := s.checkReadable(ctx, row); err != nil {
			return err
		}
	}
	if err := s.begin(ctx, stored, at, unfinished); err != nil {
		return err
	}
	if !unfinished {
		if at, err = s.stopAndLook(ctx, at); err != nil || s.Blocked != "" {
			return err
		}
	}
	return s.claim(ctx, at)
}

// checkReadable refuses a record that is staged already, and whose dead letter would have no content.
func (s *skipRun) checkReadable(ctx context.Context, row *store.Partition) error {
	if row == nil || s.State == "" {
		return nil
	}
	if _, _, err := s.r.spill.Records(ctx, row, []int64{s.ID.Offset}, 1); err != nil {
		return fmt.Errorf("did not skip %s, since the spill must keep it: %w", safeID(s.ID), err)
	}
	return nil
}

// checkOwn refuses what may be a catch-up group that another store knows, wherever it stands: not even a drain may move that.
func (s *skipRun) checkOwn(at standing) error {
	if at.head != nil && envelope.Header(at.head.Headers, envelope.HeaderGroup) == s.Group {
		return s.errUnknownForwarding(s.ID)
	}
	if topics := naming.TopicsOf(at.group); len(topics) > 0 && !slices.Contains(topics, s.ID.Topic) {
		return errkind.Usage("did not skip %s: group %s reads %s, and has no offset in that record's topic. Check the ID and --group. For a catch-up group, give the --store of that replay or recover",
			safeID(s.ID), text.Safe(s.Group), listOf(topics))
	}
	return nil
}

func (s *skipRun) draining(ctx context.Context) (bool, error) {
	if s.r.spill == nil {
		return false, nil
	}
	snap, err := s.r.spill.Snapshot(ctx)
	return err == nil && len(snap.Live(store.Drainer)) > 0, err
}

// begin makes the checks of a drain, and the first change to the store.
func (s *skipRun) begin(ctx context.Context, stored []*store.Partition, at standing, unfinished bool) error {
	r := s.r
	if err := r.checkLog(ctx, stored, at.all, true); err != nil {
		return err
	}
	r.partitionCounts = countPartitions(at.all)
	r.spans = []*span{{part: at.part, origin: at.offset, exact: true}}
	if err := r.register(ctx, r.spans); err != nil || unfinished {
		return err
	}
	_, err := r.spill.Audit(ctx, eventSkipBegin, s.event())
	return err
}

// claim stages the record and claims it. The transaction that confirms the claim also makes
// the record dead, so that no replay finds it pending.
func (s *skipRun) claim(ctx context.Context, at standing) (err error) {
	r, only := s.r, s.r.spans[0]
	from := min(at.offset, s.ID.Offset)
	only.part, only.want, only.floor, only.first = at.part, spillway.Range{From: from, To: s.ID.Offset + 1}, from, from
	if at.group.ByHand, err = r.byHand(ctx, at.group); err != nil {
		return err
	}
	r.watch.begin(at.group, r.opts.quiet)
	r.opts.Stop = nil // It has been called, or is not needed.
	r.afterClaim = func(tx *store.Tx, group source.Group) error {
		ref := store.Ref{Part: only.id, Offset: s.ID.Offset}
		if states, err := tx.States([]store.Ref{ref}); err != nil || states[0] != spillway.Pending || offsetOf(group, at.part.Partition) <= ref.Offset {
			return err
		}
		return s.makeDead(tx, ref)
	}
	if err := r.asWorker(ctx, func(ctx context.Context) error {
		if err := r.copy(ctx); err != nil {
			return err
		}
		if _, err := s.staged(ctx); err != nil {
			return err
		} else if s.State == "" {
			return fmt.Errorf("did not skip %s, since spill %s cannot keep it: the record has just expired, or the spill has had it and deleted it. "+
				"If the broker still has it, name a new spill with --spill", safeID(s.ID), r.spill.Name)
		}
		return r.copyAndClaim(ctx)
	}); err != nil {
		return err
	}
	return s.concludeOwn(ctx)
}

// concludeOwn fills in the result from the broker and the store.
func (s *skipRun) concludeOwn(ctx context.Context) error {
	r := s.r
	ctx, cancel := withGrace(ctx)
	defer cancel()
	at, err := s.look(ctx, s.ID)
	if err != nil {
		return err
	}
	row, err := s.staged(ctx)
	if err != nil {
		return err
	}
	if lost := row.Lost.Within(r.spans[0].want).Len(); lost > 0 {
		r.notify("LOST: %s before %s expired before the group had read them.", text.Plural(lost, "offset"), safeID(s.ID))
	}
	switch {
	case r.blocked == BlockedLiveMembers || r.blocked == BlockedGroupMoved:
		s.Blocked, s.Members = r.blocked, r.members
	case at.offset <= s.ID.Offset || s.State == spillway.Released || s.State == spillway.Unclaimed:
		s.Blocked = BlockedElsewhere
	case s.State == spillway.Dead && r.claimed > 0:
		s.Skipped = true
	default: // The record was the store's before, and the group had been moved back to it.
		s.Skipped = true
		e := s.event()
		e.State = s.State
		_, err = r.spill.Audit(ctx, eventSkipCommit, e)
	}
	return err
}

func (s *skipRun) errUnknownForwarding(at spillway.ID) error {
	return errkind.Usage("did not skip %s: a replay or a recover forwards records to group %s there, and would take the commit for proof that they were handled. "+
		"Store %s does not know of that: give the --store of that replay or recover, and no --spill but its own", safeID(at), text.Safe(s.Group), s.r.store.DB().Location())
}
