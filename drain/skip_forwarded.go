package drain

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/errkind"
	"github.com/spillway/spillway/internal/record/envelope"
	"github.com/spillway/spillway/internal/store"
	"github.com/spillway/spillway/internal/text"
	"github.com/spillway/spillway/source"
)

// forwardedTo is the topic that a spill forwards the record to, with its partitions.
type forwardedTo struct {
	topic string
	parts []source.Partition
}

// findForwarding adopts the spill that forwards the record's topic to the group. It returns nil if there is none.
func (s *skipRun) findForwarding(ctx context.Context) (found *forwardedTo, err error) {
	spills, err := s.r.store.Spills(ctx)
	if err != nil {
		return nil, err
	}
	var elsewhere error
	for _, spill := range spills {
		snap, err := spill.Snapshot(ctx)
		if err != nil {
			return nil, err
		}
		f := snap.Settings.Forwarding
		topic := topicFor(f, s.asked.Topic)
		if f.Group != s.Group || topic == "" {
			continue
		}
		if named := s.r.opts.Spill; named != "" && named != spill.Name {
			if spill.Group != s.Group {
				elsewhere = cmp.Or(elsewhere, errkind.Usage("it is spill %s that forwards to group %s, not %s: leave --spill out", spill.Name, text.Safe(s.Group), text.Safe(named)))
			}
			continue
		}
		parts, err := s.partitions(ctx, topic)
		if err != nil && !errors.Is(err, errNoTopic) {
			return nil, err
		}
		switch id := f.Topics[topic].ID; {
		case err == nil && len(parts) > 0 && (id == "" || parts[0].TopicID == "" || id == parts[0].TopicID):
			if found != nil {
				return nil, errkind.Usage("spills %s and %s both forward to group %s: name the record's with --spill", s.r.spill.Name, spill.Name, text.Safe(s.Group))
			}
			found, s.r.spill = &forwardedTo{topic, parts}, spill
		case spill.Group != s.Group: // On another cluster, the application's own group may have the same name.
			elsewhere = errkind.Usage("spill %s forwards to group %s through a topic %s that is not the one at %s. Give -b %s, unless that topic has been deleted",
				spill.Name, text.Safe(s.Group), text.Safe(topic), s.r.address, text.ShellQuote(f.Address))
		}
	}
	if found != nil {
		return found, nil
	}
	return nil, elsewhere
}

// topicFor returns the forwarding's topic that has this name or this source, or "".
func topicFor(f store.Forwarding, name string) string {
	if _, ok := f.Topics[name]; ok {
		return name
	}
	for _, topic := range slices.Sorted(maps.Keys(f.Topics)) {
		if slices.Contains(f.Topics[topic].Sources, name) {
			return topic
		}
	}
	return ""
}

// skipForwarded skips a record for a group that the spill forwards to. It is no worker of the spill, and runs beside the forwarder.
func (s *skipRun) skipForwarded(ctx context.Context, to *forwardedTo) error {
	s.r.hookPrefix = catchUpHooks
	if err := s.readTrail(ctx); err != nil {
		return err
	}
	place, err := s.findCopy(ctx, to)
	if err != nil {
		return err
	}
	if place == nil { // The store forgets the place of a record that is settled or dead.
		group, err := s.r.readGroup(ctx)
		if err != nil {
			return err
		}
		s.adoptStop(group)
		return s.endElsewhere(ctx, true)
	}
	at, err := s.look(ctx, *place)
	if err != nil {
		return err
	}
	s.adoptStop(at.group)
	if !at.isAt(*place) {
		if record, err := s.r.firstRecord(ctx, at.part, place.Offset); err != nil {
			return err
		} else if id, ok := s.sourceOf(record); ok && record.ID() == *place {
			s.ID = id
		}
		return s.endElsewhere(ctx, at.offset > place.Offset)
	}
	row, err := s.identify(ctx, at.head)
	if err == nil {
		err = s.checkReadable(ctx, row)
	}
	if err != nil || s.cannotWait(at.group) {
		return err
	}
	if at, err = s.stopAndLook(ctx, at); err != nil || s.Blocked != "" {
		return err
	}
	// An interrupt from here on would leave the group at a dead letter for no good reason.
	ctx, cancel := withGrace(ctx)
	defer cancel()
	// The dead letter comes first: it voids the record's place, so that the forwarder cannot take the commit for proof.
	if err := s.r.spill.Update(ctx, store.Lock{Spill: true, Parts: []int64{row.ID}}, func(tx *store.Tx) error {
		return s.makeDead(tx, store.Ref{Part: row.ID, Offset: s.ID.Offset})
	}); err != nil {
		return err
	}
	if _, err := s.staged(ctx); err != nil {
		return err
	}
	if err := s.r.at(stepDead); err != nil {
		return err
	}
	return s.pass(ctx, at)
}

// sourceOf returns the ID that a record had in the spill that forwarded it to the group. The record may be nil.
func (s *skipRun) sourceOf(r *spillway.Record) (id spillway.ID, ok bool) {
	if r == nil || envelope.Header(r.Headers, envelope.HeaderGroup) != s.Group {
		return id, false
	}
	id, err := spillway.ParseID(envelope.Header(r.Headers, envelope.HeaderID))
	return id, err == nil
}

// identify finds a forwarded copy's record in the spill, and returns its partition's row.
func (s *skipRun) identify(ctx context.Context, forwarded *spillway.Record) (*store.Partition, error) {
	id, ok := s.sourceOf(forwarded)
	if !ok {
		return nil, errkind.Usage("did not skip %s: spill %s did not write it, and so cannot keep it. To take it into a spill of its own, stop the group's consumers, then run: "+
			"spillway drain -g %s -t %s --partition %d --until %d --spill NAME", safeID(*s.At), s.r.spill.Name, text.ShellQuote(s.Group), text.ShellQuote(s.At.Topic), s.At.Partition, s.At.Offset+1)
	}
	s.ID = id
	row, err := s.staged(ctx)
	if err == nil && (row == nil || s.State == "" && !row.Pruned.Offsets.Has(id.Offset)) {
		err = s.errUnknownForwarding(*s.At)
	}
	return row, err
}

// findCopy returns the place of the forwarded copy that is meant: one at which the group stands, or else the one that the store knows, or nil.
// The store alone cannot say: a forwarder that crashed may not have saved a place, and a repeat lies at a second one.
func (s *skipRun) findCopy(ctx context.Context, to *forwardedTo) (*spillway.ID, error) {
	if s.asked.Topic == to.topic {
		return &s.asked, nil
	}
	row, err := s.staged(ctx)
	if err != nil || row == nil {
		return nil, err
	}
	var saved *spillway.ID
	if err := s.r.spill.EachForward(ctx, func(p spillway.Partition) bool { return p.Topic == to.topic }, func(p spillway.Partition, some []store.Forward) {
		if i := slices.IndexFunc(some, func(f store.Forward) bool { return f.Part == row.ID && f.Offset == s.ID.Offset }); i >= 0 {
			saved = &spillway.ID{Topic: p.Topic, Partition: p.Number, Offset: some[i].At}
		}
	}); err != nil {
		return nil, err
	}
	group, err := s.r.readGroup(ctx)
	if err != nil {
		return nil, err
	}
	if saved != nil && offsetOf(group, store.PartitionOf(*saved)) == saved.Offset {
		return saved, nil
	}
	var found *spillway.ID
	var mu sync.Mutex
	reads, ctx := errgroup.WithContext(ctx)
	reads.SetLimit(readers)
	for _, p := range to.parts {
		reads.Go(func() error {
			head, err := s.r.firstRecord(ctx, p, offsetOf(group, p.Partition))
			if id, ok := s.sourceOf(head); ok && id == s.ID {
				mu.Lock()
				defer mu.Unlock()
				found = new(head.ID())
			}
			return err
		})
	}
	err = reads.Wait()
	return cmp.Or(found, saved), err
}

// pass commits the offset after the forwarded copy, and reads it back.
func (s *skipRun) pass(ctx context.Context, at standing) error {
	r, place := s.r, *s.At
	unconfirmed := func(err error) error {
		return fmt.Errorf("record %s is safe in spill %s, but the move of group %s past %s is not confirmed. Run the same command again: %w", safeID(s.ID), r.spill.Name, text.Safe(s.Group), safeID(place), err)
	}
	epoch, err := r.epochAt(ctx, at.part, place.Offset)
	if err != nil {
		return unconfirmed(err)
	}
	// It is sent once, since the consumers may have come back and moved on before a second try.
	failed := r.commit(ctx, map[spillway.Partition]source.Commit{at.part.Partition: {Offset: place.Offset + 1, Epoch: epoch}})
	if err := r.at(stepCommitted); err != nil {
		return err
	}
	now, err := s.look(ctx, place)
	if err != nil {
		return unconfirmed(cmp.Or(failed, err))
	}
	if err := r.at(stepReadBack); err != nil {
		return err
	}
	switch {
	case now.offset > place.Offset:
		s.Skipped = true
		e := s.event()
		e.State, e.Moves = s.State, []Move{{at.part.Partition, at.offset, place.Offset + 1}}
		_, err = r.spill.Audit(ctx, eventSkipCommit, e)
	case errors.Is(failed, source.ErrGroupActive) || failed == nil && len(now.group.Members) > 0:
		s.Blocked, s.Members = BlockedLiveMembers, now.group.Members
	case failed == nil:
		s.Blocked = BlockedGroupMoved
	default:
		err = unconfirmed(failed)
	}
	return err
}
