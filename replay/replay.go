// Package replay delivers a spill's pending records to a target: in order for
// each key, behind a circuit breaker, with retries, and with a dead letter for
// each record that is itself at fault.
//
// Delivery is at least once. A crash repeats what was in flight and up to a
// second of progress, in order, with the same idempotency keys.
package replay

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/breaker"
	"github.com/spillway/spillway/internal/store"
	"github.com/spillway/spillway/replay/internal/schedule"
	"github.com/spillway/spillway/replay/target"
	"github.com/spillway/spillway/staging"
)

// Why a replay ended with records still pending.
const (
	StoppedLimit         = "limit"
	StoppedMaxOutage     = "max_outage"
	StoppedMaxDead       = schedule.BudgetDead
	StoppedMaxDeadStreak = schedule.BudgetStreak
)

// Result is the spill's ledger after a replay, and what that replay did.
type Result struct {
	staging.Ledger
	// Sent counts the records that this replay sent at least once. Delivered and Died count its outcomes.
	Sent      int64 `json:"sent"`
	Delivered int64 `json:"delivered"`
	Died      int64 `json:"died"`
	// Stopped is one of the Stopped constants, or empty.
	Stopped string `json:"stopped,omitempty"`
	// LastError is the latest failure of a call.
	LastError string `json:"last_error,omitempty"`
	// Unpublished, if not empty, is why some dead letters have not reached Options.DeadLetters. The store has them.
	Unpublished string `json:"unpublished,omitempty"`
}

// run is one call of Run. It outlasts a session, which ends when its leases are lost.
type run struct {
	opts    Options
	spill   *store.Spill
	target  target.Target
	judge   *judge
	breaker *breaker.Breaker
	result  Result
	warned  sync.Map // The targets' warnings that have been told.
}

// Run delivers until no record of the spill is pending, or a limit in opts is
// reached. Several processes may run it on one spill, and share the partitions.
//
// Dead letters are no error: see the result's ledger. When ctx ends, Run gives
// the calls in flight a few seconds, saves its progress, and returns the
// result with ctx's error.
func Run(ctx context.Context, st *staging.Store, to target.Target, opts Options) (Result, error) {
	r := &run{opts: opts, target: to, breaker: breaker.New(opts.Breaker)}
	if err := r.prepare(ctx, (*store.Store)(st)); err != nil {
		return Result{}, err
	}
	r.tellWarnings()
	defer r.tellWarnings()
	err := r.session(ctx)
	for errors.Is(err, store.ErrLeaseLost) && ctx.Err() == nil {
		r.opts.Notify("Starting over with the partitions that are free: " + err.Error() + ".")
		err = r.session(ctx)
	}
	if err == nil {
		err = ctx.Err()
	}
	last, cancel := context.WithTimeout(context.WithoutCancel(ctx), 10*time.Second)
	defer cancel()
	var errLedger error
	if r.result.Ledger, errLedger = st.Ledger(last, r.spill.Name); errLedger == nil {
		if r.result.States[spillway.Pending] == 0 {
			r.result.Stopped = "" // The last record may also be the one that reaches a limit.
		}
		_, errLedger = r.spill.Audit(last, "replay_end", r.result)
	}
	if err == nil {
		err = errLedger
	}
	return r.result, err
}

// Check returns the error with which Run would refuse to start. It changes
// nothing. With Options.Feeding, the spill need not exist yet.
func Check(ctx context.Context, st *staging.Store, to target.Target, opts Options) error {
	r := &run{opts: opts, target: to}
	_, err := r.check(ctx, (*store.Store)(st))
	if errors.Is(err, store.ErrNoSpill) && opts.Feeding != nil {
		return r.checkWith(ctx, nil)
	}
	return err
}

func (r *run) check(ctx context.Context, st *store.Store) (snap *store.Snapshot, err error) {
	if err := r.opts.complete(); err != nil {
		return nil, err
	}
	if r.spill, err = st.Spill(ctx, r.opts.Spill); err != nil {
		return nil, err
	}
	if snap, err = r.spill.Snapshot(ctx); err != nil {
		return nil, err
	}
	if err := r.checkWith(ctx, snap.Settings.Rules); err != nil {
		return nil, err
	}
	return snap, r.checkTimestamps(ctx, snap)
}

func (r *run) checkWith(ctx context.Context, remembered *store.Rules) error {
	rules, err := rulesFor(&r.opts, remembered)
	if err != nil {
		return err
	}
	if r.judge, err = newJudge(rules, &r.opts, r.spill); err != nil {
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
	rules, err := r.adopt(ctx, snap)
	if err != nil {
		return err
	}
	r.judge, err = newJudge(rules, &r.opts, r.spill)
	return err
}
