package drain

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/samber/lo"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/errkind"
	"github.com/spillway/spillway/internal/store"
	"github.com/spillway/spillway/internal/text"
	"github.com/spillway/spillway/source"
	"github.com/spillway/spillway/staging"
)

// ProtectOptions says which backlog to protect.
type ProtectOptions struct {
	// Group is the application's consumer group, and names the spill.
	Group string
	// Topics are by default all that the group reads. Earlier copies of other topics are looked after too.
	Topics []string
	// CaughtUp means that the backlog is not near expiry now. The pass then looks after the copies
	// that there are, and copies only what the group has jumped over.
	CaughtUp bool
	// MaxStore bounds the bytes of records in all the store's protected spills together. 0 is no limit.
	MaxStore int64
	// Limit is about how long the pass may delete, and then how long it may copy. The next pass goes on. 0 is no limit.
	Limit time.Duration
	// Pack and PackTo are as in [Options], but a spill that exists in another layout is used as it is.
	Pack   bool
	PackTo string
}

// Protection is how a group's backlog stands after a pass of [Protect].
type Protection struct {
	// Spill is empty if the group has none.
	Spill string `json:"spill"`
	// SpillID is another after a purge, when the counts of what was lost begin again.
	SpillID string `json:"spill_id,omitempty"`
	// Packed and PackTo are the spill's, as in [staging.Ledger].
	Packed bool   `json:"packed,omitempty"`
	PackTo string `json:"pack_to,omitempty"`
	// Copies counts the unclaimed records in the spill, and Pending those that are claimed and not yet delivered.
	Copies  int64 `json:"copies"`
	Pending int64 `json:"pending"`
	// Added and Deleted count the copies that this pass made, and those that it deleted as consumed.
	Added   int64 `json:"added"`
	Deleted int64 `json:"deleted"`
	// Protected says how many of the copies the application has missed, and what was lost.
	staging.Protected
	// Uncovered is empty if the spill holds all that the pass was to copy. Otherwise it is one of the
	// Uncovered constants, and Why says that to a person, with the next step.
	Uncovered string `json:"uncovered,omitempty"`
	Why       string `json:"why,omitempty"`
	// Uncopied counts the offsets that the pass left at the broker. It is 0 where the pass could not look.
	Uncopied int64 `json:"uncopied"`
	// Remains means that Protect must be called again, even if the group has caught up or is gone.
	Remains bool `json:"remains"`
	// Deliver are the steps that deliver the missed records, if there are any. See [MissedSteps].
	Deliver []Step `json:"deliver,omitempty"`
}

// The reasons why a backlog is not wholly in its spill.
const (
	// UncoveredCopying means that the pass reached its Limit.
	UncoveredCopying = "copying"
	// UncoveredFull means that MaxStore is reached.
	UncoveredFull = "max_store"
	// UncoveredYielded means that another command is working on the spill.
	UncoveredYielded = "yielded"
	// UncoveredQueue means that the source is no [source.Log], so that a copy would take the application's messages.
	UncoveredQueue = "queue"
	// UncoveredOtherSpill means that the group's name is that of a spill for something else, or cannot name one.
	UncoveredOtherSpill = "other_spill"
	// UncoveredReplaced means that a topic was deleted, made again or truncated, and the spill holds records of the old log.
	UncoveredReplaced = "replaced"
	// UncoveredNoOffset means that some partitions have records and the group has no offset for them, or that the broker does not list them.
	UncoveredNoOffset = "no_offset"
	// UncoveredOpenIntent means that a commit by Spillway was interrupted. Copying goes on, but expiry is not followed.
	UncoveredOpenIntent = "open_intent"
)

// errYield ends a pass in favour of another command.
var errYield = errors.New("another command is working on the spill")

// Protect makes one pass over a group's backlog: it copies what the spill lacks, nearest to expiry first, and deletes
// the copies that the application has consumed. Call it again and again while the backlog is in danger, or [Protection.Remains].
//
// It never claims, commits or joins. It takes no lease and is no worker of the spill, so no command waits for it or is
// refused because of it, and each of its transactions gives way to a running drain. It may be killed at any moment.
//
// It deletes a copy only where it saw the group's offset pass it from one that was still in the log. So src must
// answer from the broker, and not from a cache. With an error, the result holds what the store last knew, if it answers.
func Protect(ctx context.Context, src source.Source, st *staging.Store, opts ProtectOptions) (Protection, error) {
	switch {
	case opts.Group == "":
		return Protection{}, errkind.Usage("nothing says what to protect: name the application's consumer group")
	case opts.MaxStore < 0 || opts.Limit < 0:
		return Protection{}, errkind.Usage("a limit of the protection is negative: give 0 for none")
	}
	s, err := store.Of(st).Packing(ctx, opts.Pack, opts.PackTo)
	if err != nil {
		return Protection{}, err
	}
	log, ok := src.(source.Log)
	r := &run{store: s, address: src.Address(), opts: Options{Spill: opts.Group, Group: opts.Group, WriteBatch: protectBatch}}
	p := &protector{logRun: &logRun{run: r, log: log}, ProtectOptions: opts}
	if !ok {
		p.uncover(UncoveredQueue, "Reading from %s would take messages from the application, so nothing is copied. Before they expire, stop the application and take them with spillway drain.", r.address)
		return p.result, nil
	}
	err = p.pass(ctx)
	switch {
	case errors.Is(err, store.ErrNoSpill): // It was purged meanwhile. The next pass makes it again.
		p.result = Protection{}
		p.uncover(UncoveredYielded, "Spill %s has just been purged. If the backlog is still in danger, it is copied again.", text.Safe(opts.Group))
		return p.result, nil
	case errors.Is(err, errYield):
		p.uncover(UncoveredYielded, "Another command is working on spill %s, and copying goes on when it has ended. See it with spillway status.", text.Safe(opts.Group))
		err = nil
	}
	if r.spill != nil {
		err = cmp.Or(err, p.sumUp(ctx, st))
	}
	return p.result, err
}

// Protecting returns the groups for which [Protection.Remains] holds, so that a watch can go on after a restart.
func Protecting(ctx context.Context, st *staging.Store) ([]string, error) {
	spills, err := store.Of(st).Protecting(ctx)
	return lo.Map(spills, func(sp *store.Spill, _ int) string { return sp.Group }), err
}

// protector is one pass over a protected spill: a watch's, or that with which a drain begins.
type protector struct {
	*logRun
	ProtectOptions
	result Protection
	// extents holds the partitions that may be copied, as the pass's look found them.
	extents map[spillway.Partition]source.Partition
	group   source.Group
	// trusted means that a drain has checked the broker against the spill.
	trusted bool
	isFull  atomic.Bool
}

func (p *protector) pass(ctx context.Context) error {
	if len(p.Group) > 255 || text.Safe(p.Group) != p.Group {
		p.uncover(UncoveredOtherSpill, "The group's name cannot name a spill, so nothing is copied. Copy its backlog with spillway drain --copy-only and a --spill.")
		return nil
	}
	spill, err := p.store.Spill(ctx, p.Group)
	switch {
	case errors.Is(err, store.ErrNoSpill):
		if p.CaughtUp {
			return nil
		}
	case err != nil:
		return err
	case spill.Group != p.Group || spill.Imported != "":
		p.refuse(spill, "is for "+lo.Ternary(spill.Imported == "", purpose(spill.Group), "imported dead letters"))
		return nil
	default:
		p.spill = spill
	}
	if err := p.look(ctx); err != nil || p.spill == nil {
		return err
	}
	if err := p.deleteConsumed(ctx); err != nil {
		return err
	}
	return p.copyMissing(ctx)
}

// refuse leaves a spill alone that has the group's name and is not its own.
func (p *protector) refuse(spill *store.Spill, what string) {
	p.spill = nil
	if !p.CaughtUp {
		p.uncover(UncoveredOtherSpill, "Spill %s %s, so nothing is copied. Finish and purge that spill, or give this watch another --store.", spill.Name, what)
	}
}

// uncover notes why the backlog is not covered. The first reason stands.
func (p *protector) uncover(reason, format string, args ...any) {
	if p.result.Uncovered == "" {
		p.result.Uncovered, p.result.Why = reason, fmt.Sprintf(format, args...)
	}
}

func (p *protector) sumUp(ctx context.Context, st *staging.Store) error {
	r := &p.result
	r.Spill, r.SpillID, r.Added, r.Remains = p.spill.Name, p.spill.UUID, p.added.Load(), true
	r.Packed, r.PackTo = p.spill.Layout.Packed, p.spill.Layout.PackTo
	ledger, err := st.Ledger(ctx, r.Spill)
	if err != nil {
		return err
	}
	snap, err := p.spill.Snapshot(ctx)
	if err != nil {
		return err
	}
	r.Copies, r.Pending, r.Protected = ledger.States[spillway.Unclaimed], snap.Count(store.Undelivered...), lo.FromPtr(ledger.Protected)
	r.Remains, r.Deliver = slices.ContainsFunc(snap.Partitions, (*store.Partition).Protecting), MissedSteps(ledger)
	return nil
}

// update runs fn in a transaction on the partitions, unless a drain is running.
func (p *protector) update(ctx context.Context, parts []int64, fn func(*store.Tx) error) error {
	return p.spill.Update(ctx, store.Lock{Parts: parts}, func(tx *store.Tx) error {
		if draining, err := tx.Draining(); err != nil || draining {
			return cmp.Or(err, errYield)
		}
		return fn(tx)
	})
}
