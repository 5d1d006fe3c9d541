// Package replay delivers a spill's pending records to a target: in order for
// each key, behind a circuit breaker, with retries, and with a dead letter for
// each record that is itself at fault.
//
// Delivery is at least once. A crash repeats what was in flight and up to a
// second of progress, in order, with the same idempotency keys.
package replay

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"sync/atomic"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/errkind"
	"github.com/spillway/spillway/internal/store"
	"github.com/spillway/spillway/replay/internal/schedule"
	"github.com/spillway/spillway/replay/target"
	"github.com/spillway/spillway/staging"
)

// Why a replay ended with records still pending or forwarded.
const (
	StoppedLimit         = "limit"
	StoppedMaxOutage     = "max_outage"
	StoppedMaxDead       = schedule.BudgetDead
	StoppedMaxDeadStreak = schedule.BudgetStreak
	// StoppedMissingField means that the replay did not begin, and that its rules were not remembered: one of
	// them cannot do its job, since it reads a field that no record has. Result.MissingField says which.
	StoppedMissingField = "missing_field"
	// StoppedNoOffsets means that the target's group has members and lacks an offset, which cannot be given while they run.
	StoppedNoOffsets = "no_offsets"
	// StoppedInDoubt means that Result.InDoubt needs [Options.IfInDoubt].
	StoppedInDoubt = "in_doubt"
	// StoppedUncommitted means that the target's group committed nothing for [Options.MaxOutage].
	StoppedUncommitted = "uncommitted"
)

// Result is the spill's ledger after a replay, and what that replay did.
type Result struct {
	staging.Ledger
	// Sent counts the records that this replay sent at least once. Delivered and Died count
	// its outcomes. A record that is redriven meanwhile counts once in each, and may be in both.
	Sent      int64 `json:"sent"`
	Delivered int64 `json:"delivered"`
	Died      int64 `json:"died"`
	// StillDead counts those of Died that are dead letters at the end.
	StillDead int64 `json:"still_dead"`
	// Expired counts the records that this replay filtered for [Priorities.MaxAge].
	Expired int64 `json:"expired,omitempty"`
	// ToGroup is the group that the records were forwarded to, or empty.
	ToGroup string `json:"to_group,omitempty"`
	// InDoubt counts the forwarded records that left their topic before a commit was seen past them.
	InDoubt int64 `json:"in_doubt,omitempty"`
	// Stopped is one of the Stopped constants, or empty.
	Stopped string `json:"stopped,omitempty"`
	// MissingField, with StoppedMissingField, names the field and the way on, in sentences.
	MissingField string `json:"missing_field,omitempty"`
	// LastError is the latest failure of a call.
	LastError string `json:"last_error,omitempty"`
	// LastErrorUnsent means that LastError arose before the target was called, as in decoding or in a rule.
	LastErrorUnsent bool `json:"last_error_unsent,omitempty"`
	// Unpublished, if not empty, is why some dead letters have not reached Options.DeadLetters. The store has them.
	Unpublished string `json:"unpublished,omitempty"`
}

// run is one call of Run. It outlasts a session, which ends when its leases are lost.
type run struct {
	opts      Options
	spill     *store.Spill
	target    target.Target
	evaluator *evaluator
	health    *health
	result    Result
	warned    sync.Map // The targets' warnings that have been told.
	// remembered are the spill's rules as this run left them at its start.
	remembered store.Rules
	died       schedule.Set
	// stats goes on from one session to the next, under that session's lock.
	stats stats
	// growBackoff means that Options.Backoff was not given.
	growBackoff bool
	// abandoned means that calls have outlasted Options.AbandonAfter.
	abandoned bool
	// overhead is the mean memory that headers took beyond their bytes, for each record of the last read.
	overhead atomic.Int64
	// decodable is a record whose order key has been read, by which to tell the Decoder's faults from a record's.
	decodable atomic.Pointer[spillway.Record]
}

// Run delivers until no record of the spill is pending, or a limit in opts is
// reached. Several processes may run it on one spill, and share the partitions.
//
// With a [target.Forwarder] it goes on until the group has committed them all, and
// one process does the work while the others stand by.
//
// Dead letters are no error: see the result's ledger. When ctx ends, Run gives
// the calls in flight five seconds, cancels their context, saves its progress,
// and returns the result with ctx's error.
//
// Run returns only when every call of the target and of the functions in opts has.
// So a handler that ignores its context keeps it waiting, unless Options.AbandonAfter is set.
func Run(ctx context.Context, st *staging.Store, to target.Target, opts Options) (Result, error) {
	r := &run{opts: opts, target: to, health: newHealth(opts.Breaker), growBackoff: len(opts.Backoff) == 0}
	if err := r.prepare(ctx, store.Of(st)); err != nil {
		return Result{}, err
	}
	r.notifyWarnings()
	defer r.notifyWarnings()
	if r.result.MissingField != "" {
		r.result.Stopped = StoppedMissingField
		err := r.readLedger(ctx, nil)
		return r.result, r.recordEnd(ctx, err)
	}
	for {
		err := r.session(ctx)
		if errors.Is(err, errStartOver) {
			if err = ctx.Err(); err == nil {
				continue
			}
		}
		if errors.Is(err, store.ErrLeaseLost) && ctx.Err() == nil && !r.abandoned {
			r.opts.Notify("Starting over with the partitions that are free: " + err.Error() + ".")
			continue
		}
		err = r.readLedger(ctx, cmp.Or(err, ctx.Err()))
		if r.result.Spill != "" && r.result.States[spillway.Pending]+r.result.States[spillway.Forwarded] == 0 && (!r.feeding() || r.result.Stopped != StoppedNoOffsets) {
			r.result.Stopped = "" // The last record may also be the one that reaches a limit.
		} else if err == nil && r.result.Stopped == "" && r.opts.Redrive == 0 {
			continue // A redrive or a claim has come since the session's last look.
		}
		return r.result, r.recordEnd(ctx, err)
	}
}

// Check returns the error with which Run would refuse to start. It changes
// nothing. With Options.Feeding, the spill need not exist yet. It does not look
// for the rules' fields in the records: [Run] and [DryRun] give that as a result.
func Check(ctx context.Context, st *staging.Store, to target.Target, opts Options) error {
	r := &run{opts: opts, target: to}
	_, err := r.check(ctx, store.Of(st))
	if errors.Is(err, store.ErrNoSpill) && opts.Feeding != nil {
		return r.checkWith(ctx, nil)
	}
	return err
}

func (r *run) check(ctx context.Context, st *store.Store) (snap *store.Snapshot, err error) {
	batch := r.opts.Batch
	if err := r.opts.complete(); err != nil {
		return nil, err
	}
	if r.spill, err = st.Spill(ctx, r.opts.Spill); err != nil {
		return nil, err
	}
	r.opts.Batch = cmp.Or(batch, r.spill.ReadSize(), DefaultBatch)
	if snap, err = r.spill.Snapshot(ctx); err != nil {
		return nil, err
	}
	if err := r.checkWith(ctx, snap.Settings.Rules); err != nil {
		return nil, err
	}
	if r.evaluator.routes, err = r.findRoutes(ctx, snap); err != nil {
		return nil, err
	}
	return snap, r.checkTimestamps(ctx, snap)
}

func (r *run) checkWith(ctx context.Context, remembered *store.Rules) error {
	r.opts.SendPointers = r.opts.SendPointers || keepPointers(r.target, r.opts.Fallback)
	if to, forwards := r.target.(target.Forwarder); forwards {
		r.result.ToGroup = to.Group()
	}
	switch {
	case r.result.ToGroup != "" && r.opts.Fallback != nil:
		return errkind.Usage("--fallback cannot go with --to-group: it would take a key's records ahead of those that are forwarded. Leave one out")
	case r.result.ToGroup == "" && r.opts.IfInDoubt != "":
		return errkind.Usage("--if-in-doubt is for forwarded records: give --to-group too, or leave it out")
	}
	rules, err := r.rulesFor(remembered)
	if err != nil {
		return err
	}
	if r.evaluator, err = newEvaluator(rules, &r.opts, r.spill); err != nil {
		return err
	}
	for i, t := range r.targets() {
		checker, ok := t.(target.Checker)
		if !ok {
			continue
		}
		err := checker.Check(ctx)
		if i == 0 && r.opts.Fallback != nil && err != nil && spillway.ClassOf(err) == spillway.Unavailable {
			r.opts.Notify("The target does not answer, so the fallback may get every record: " + err.Error())
		} else if err != nil {
			return err
		}
	}
	return nil
}

func (r *run) prepare(ctx context.Context, st *store.Store) error {
	snap, err := r.check(ctx, st)
	if err != nil {
		return err
	}
	r.result.MissingField, err = r.checkFields(ctx, snap)
	if err != nil || r.result.MissingField != "" {
		return err
	}
	rules, err := r.saveRules(ctx)
	if err != nil {
		return err
	}
	if len(snap.Topics()) > 1 && Order(rules.Order) != OrderNone {
		r.opts.Notify("The spill has several topics. Order holds only within each: a record may be delivered before an older one of its key in another topic.")
	}
	r.opts.Include = nil // They are pending now.
	r.evaluator, err = newEvaluator(rules, &r.opts, r.spill)
	return err
}

// targets returns all that a replay sends to, its own target first. The others may be nil.
func (r *run) targets() []target.Target {
	return []target.Target{r.target, r.opts.Fallback, r.opts.DeadLetters}
}

// notifyWarnings passes on the targets' warnings that have not been told yet.
func (r *run) notifyWarnings() {
	for _, t := range r.targets() {
		warner, ok := t.(target.Warner)
		if !ok {
			continue
		}
		for _, warning := range warner.Warnings() {
			if _, told := r.warned.LoadOrStore(warning, true); !told {
				r.opts.Notify(warning)
			}
		}
	}
}

// keepPointers reports whether every target that is set can take a pointer in its payload's place.
func keepPointers(targets ...target.Target) bool {
	for _, to := range targets {
		if keeper, ok := to.(target.PointerKeeper); to != nil && (!ok || !keeper.KeepsPointers()) {
			return false
		}
	}
	return true
}
