package drain

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/errkind"
	"github.com/spillway/spillway/internal/store"
	"github.com/spillway/spillway/internal/text"
	"github.com/spillway/spillway/source"
	"github.com/spillway/spillway/staging"
)

// BlockedElsewhere means that the group does not stand at the record to skip.
const BlockedElsewhere = "elsewhere"

// SkipOptions says which record to take out of a group's way.
type SkipOptions struct {
	// ID names the record. For a group that a spill forwards to, it may be that of the forwarded
	// copy or that of the source's record. Where the two topics have one name, it is the copy's.
	ID    spillway.ID
	Group string
	// Reason becomes the dead letter's error.
	Reason string
	// Spill is by default the one that forwards to the group, or else the group's own.
	Spill string
	// Wait, Stop, Start, Progress and Notify are as in [Options]. Stop is called only if the group
	// stands at the record. Start is also called where a skip of the same ID was killed after its Stop.
	Wait        time.Duration
	Stop, Start func(context.Context) error
	Progress    func(Progress)
	Notify      func(message string)

	atStep func(step) error
}

// SkipResult is what a skip found and did.
type SkipResult struct {
	// Spill is empty if there is none, since nothing was changed.
	Spill string `json:"spill"`
	Group string `json:"group"`
	// ID is the record's in the spill, and State is where it stands there, if it is staged.
	ID    spillway.ID    `json:"id"`
	State spillway.State `json:"state"`
	// Class is that of its dead letter, if it is dead: skipped, unless it had died before.
	Class spillway.Class `json:"class,omitempty"`
	// CatchUp means that the spill forwards to the group.
	CatchUp bool `json:"catch_up"`
	// At is the record's place in the topic that the group reads, or nil if no forwarded copy is known.
	At *spillway.ID `json:"at"`
	// Offset is the group's in that partition, as last seen, or -1. Head is the first record from there on, if there is one.
	Offset int64        `json:"offset"`
	Head   *spillway.ID `json:"head"`
	// LogStart is the first offset that the broker still has in that partition.
	LogStart int64 `json:"log_start"`
	// Skipped means that the group has been moved past the record, and Already that an earlier run did all of that.
	Skipped bool `json:"skipped"`
	Already bool `json:"already"`
	// Blocked is empty, or why the record was not skipped: [BlockedElsewhere], [BlockedLiveMembers], [BlockedGroupMoved],
	// [BlockedRunning] or [BlockedOpenIntent].
	Blocked string          `json:"blocked"`
	Members []source.Member `json:"members"`
	// LeftStopped means that this skip or an earlier one has called Stop, and that no Start has followed.
	LeftStopped bool `json:"left_stopped"`
}

// Skip keeps one record as a dead letter, and moves the group past it, but only if the group stands at that
// record. So it can be killed at any step and run again, and never skips another. The later records of
// its key go on without it. It is offered on Kafka.
//
// If the group was not moved, the error is nil and [SkipResult.Blocked] says why.
func Skip(ctx context.Context, src source.Source, st *staging.Store, opts SkipOptions) (SkipResult, error) {
	r := &run{store: store.Of(st), address: src.Address(), started: true, hookDetail: map[string]any{"id": opts.ID}, opts: Options{
		Spill: opts.Spill, Group: opts.Group, Topics: []string{opts.ID.Topic}, Wait: opts.Wait,
		Stop: opts.Stop, Start: opts.Start, Progress: opts.Progress, Notify: opts.Notify, atStep: opts.atStep,
	}}
	s := &skipRun{asked: opts.ID, reason: strings.TrimSpace(opts.Reason), r: &logRun{run: r}, SkipResult: SkipResult{Group: opts.Group, ID: opts.ID, Offset: noOffset}}
	err := s.run(ctx, src)
	if err != nil && ctx.Err() != nil {
		err = ctx.Err()
	}
	err = r.startApplication(ctx, err)
	s.LeftStopped, s.Members = r.stopped && opts.Start == nil, append([]source.Member{}, s.Members...)
	if r.spill != nil {
		s.Spill = r.spill.Name
	}
	return s.SkipResult, err
}

// skipRun is one call of Skip.
type skipRun struct {
	SkipResult
	r      *logRun
	asked  spillway.ID
	reason string
	trail  skipTrail
}

func (s *skipRun) run(ctx context.Context, src source.Source) error {
	if err := s.check(src); err != nil {
		return err
	}
	forwarded, err := s.findForwarding(ctx)
	if err != nil {
		return err
	}
	if s.CatchUp = forwarded != nil; s.CatchUp {
		return s.skipForwarded(ctx, forwarded)
	}
	return s.skipOwn(store.WithFence(ctx))
}

func (s *skipRun) check(src source.Source) error {
	switch src := src.(type) {
	case source.EpochLog:
		s.r.log = src
	case source.Log:
		return s.notOffered(fmt.Sprintf(" --partition %d", s.asked.Partition))
	default:
		return s.notOffered("")
	}
	switch {
	case s.Group == "":
		return errkind.Usage("name the group that record %s blocks with --group", safeID(s.asked))
	case s.reason == "":
		return errkind.Usage("say why record %s is skipped with --reason: that is all that its dead letter will tell", safeID(s.asked))
	case s.asked.Partition < 0 || s.asked.Offset < 0:
		return errkind.Usage("%s is not a record's ID: its partition and offset cannot be negative", safeID(s.asked))
	}
	return s.r.opts.check()
}

func (s *skipRun) notOffered(partition string) error {
	return errkind.Usage("skip is offered only on Kafka, and %s is another kind of broker. Take the next record into the store with spillway drain -t %s%s --max-records 1, "+
		"and make it a dead letter with spillway dlq add", s.r.address, text.ShellQuote(s.asked.Topic), partition)
}

// cannotWait blocks the skip if the group has members that nothing will stop or wait for.
func (s *skipRun) cannotWait(group source.Group) bool {
	if len(group.Members) > 0 && s.r.opts.Stop == nil && s.r.opts.Wait == 0 {
		s.Blocked, s.Members = BlockedLiveMembers, group.Members
	}
	return s.Blocked != ""
}

// stopAndLook stops the application, waits for its members to leave, and blocks the skip unless the group then still stands at the record.
func (s *skipRun) stopAndLook(ctx context.Context, before standing) (now standing, err error) {
	// A killed run's stop may have been cut short, so it is made again. The duty to start stays, whatever becomes of that.
	adopted := s.r.stopped
	s.r.stopped = false
	err = s.r.stopApplication(ctx)
	if s.r.stopped = s.r.stopped || adopted; err != nil {
		return now, err
	}
	if err := s.r.at(stepStopped); err != nil {
		return now, err
	}
	if len(before.group.Members) > 0 || s.r.stopped {
		if _, err := s.r.awaitEmpty(ctx); err != nil {
			return now, err
		}
	}
	switch now, err = s.look(ctx, *s.At); {
	case err != nil:
	case !now.isAt(*s.At):
		s.Blocked = BlockedElsewhere
	case len(now.group.Members) > 0:
		s.Blocked, s.Members = BlockedLiveMembers, now.group.Members
	}
	return now, err
}

// staged reads the record's state into the result, and returns its partition's row, or nil.
func (s *skipRun) staged(ctx context.Context) (*store.Partition, error) {
	if s.r.spill == nil {
		return nil, nil
	}
	snap, err := s.r.spill.Snapshot(ctx)
	if err != nil {
		return nil, err
	}
	row := byName(snap.Partitions)[store.PartitionOf(s.ID)]
	if row == nil {
		return nil, nil
	}
	ref := store.Ref{Part: row.ID, Offset: s.ID.Offset}
	states, err := s.r.spill.States(ctx, []store.Ref{ref})
	if err != nil {
		return nil, err
	}
	if s.State, s.Class = states[0], ""; s.State != spillway.Dead {
		return row, nil
	}
	letters, err := s.r.spill.LettersAt(ctx, ref.Part, []int64{ref.Offset})
	if l := letters[ref]; l != nil {
		s.Class = l.Class
	}
	return row, err
}

// endElsewhere ends a skip whose group does not stand at the record. That is a success if it is past one that was skipped earlier.
func (s *skipRun) endElsewhere(ctx context.Context, past bool) error {
	if _, err := s.staged(ctx); err != nil {
		return err
	}
	done := past && (s.trail.done || s.Class == store.Skipped)
	if s.Skipped, s.Already = done, done; !done {
		s.Blocked = BlockedElsewhere
	}
	return nil
}

// makeDead makes the record a dead letter if it is pending or forwarded. The spill and the record's partition must be locked.
func (s *skipRun) makeDead(tx *store.Tx, ref store.Ref) error {
	dead, err := tx.Skip(ref, s.reason)
	if dead && err == nil {
		_, err = tx.Audit(eventSkip, s.event())
	}
	return err
}

func safeID(id spillway.ID) string { return text.Safe(id.String()) }
