package relay

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/spillway/spillway/drain"
	"github.com/spillway/spillway/internal/concurrent"
	"github.com/spillway/spillway/internal/errkind"
	"github.com/spillway/spillway/internal/store"
	"github.com/spillway/spillway/replay"
	"github.com/spillway/spillway/replay/target"
	"github.com/spillway/spillway/source"
	"github.com/spillway/spillway/staging"
)

// The further reasons why a recovery stops before the hand-back.
const (
	// BlockedOtherTopics means that the catch-up consumers were assigned other topics than the catch-up topics.
	BlockedOtherTopics = "other_topics"
	// BlockedWrongGroup means that they joined the application's own group.
	BlockedWrongGroup = "wrong_group"
	// BlockedTimeout means that a step was not done within its limit.
	BlockedTimeout = "timeout"
)

// WaitingForCatchup, in [drain.Progress], means that the backlog is copied and the catch-up consumers have not all joined.
const WaitingForCatchup = "catchup"

// ErrNotOffered is the usage error of a recovery on a broker that cannot have one.
var ErrNotOffered = errkind.Usage("recover is not offered on this broker, only on Kafka. Use spillway relay --hand-back, with an HTTP, SQL or exec target that does the consumer's work")

// RecoverOptions say what to recover.
type RecoverOptions struct {
	// Drain names the group. Its Topics are by default all that the group reads. Recover sets its Stop and Start.
	Drain  drain.Options
	Replay replay.Options
	// Partitions is how many each catch-up topic gets. At 0 the plan chooses, and 2,048 is the most.
	Partitions int
	// Sample is how long the plan watches the group. ConsumerRate and Within, unless 0, are those of [plan.Input].
	Sample       time.Duration
	ConsumerRate float64
	Within       time.Duration

	// Stop and Start are the application's, and StartCatchup and StopCatchup those of the catch-up consumers.
	Stop, Start, StartCatchup, StopCatchup Step

	// DryRun ends with the plan. Confirm sees that before anything is changed, and its error ends the recovery.
	DryRun  bool
	Confirm func(RecoverPlan) error
	// Progress hears of the work before and after the relay. verb is a word such as "Copying".
	Progress func(verb string, p drain.Progress)
}

// Step starts or stops consumers.
type Step struct {
	// Do must be safe to repeat. Without it a person is told what to do.
	Do func(context.Context) error
	// Timeout, unless 0, limits Do and the wait for its effect.
	Timeout time.Duration
}

// RecoverResult is the spill's ledger, and what one run of a recovery did.
type RecoverResult struct {
	Result
	Plan RecoverPlan `json:"plan"`
	// Blocked is empty, or why the recovery itself stopped: one of this package's Blocked constants, or
	// [replay.StoppedNoOffsets]. Why says that to a person. The relay's reasons are in Stopped and Drain.Blocked.
	Blocked string `json:"blocked,omitempty"`
	Why     string `json:"why,omitempty"`
	// StartFailed means that the hand-back stands, and that Start then failed.
	StartFailed bool `json:"start_failed,omitempty"`
	// ApplicationStopped means that this run or an earlier one has stopped the application, or begun to, and not started it.
	ApplicationStopped bool `json:"application_stopped"`
	// CatchupStopped means that the catch-up consumers' stop has run, and succeeded.
	CatchupStopped bool `json:"catchup_stopped"`
	// Skipped counts the dead letters that later records of their keys have overtaken, since they were skipped.
	Skipped int64 `json:"skipped"`
	// Verified is nil unless the spill has been handed back and compared with the broker.
	Verified *drain.VerifyResult `json:"verified,omitempty"`
}

// blocked is an error that ends a recovery with a result.
type blocked struct{ code, why string }

func (b *blocked) Error() string { return b.why }

// recovery is one call of Recover.
type recovery struct {
	RecoverOptions
	result  RecoverResult
	src     source.Creator
	cluster source.Creator // that of the catch-up topics
	store   *staging.Store
	to      target.Forwarder
	spill   *store.Spill // nil until it exists
	// saved is how far earlier runs have come, and handedBack whether that includes the hand-back.
	saved      store.Recovery
	handedBack bool
	// lastHandBack is the event of the hand-back that the plan saw, and event that of this run.
	lastHandBack, event int64
	// copied counts the records that were staged before the relay.
	copied int64
}

// Recover clears a group's backlog through more copies of the application's own consumer. It makes the topics of to, has
// catch-up consumers started on them, stops the application, relays until they have caught up, and hands back.
//
// It may be killed at any moment and run again, which ends an earlier run that is still alive. If it must not go on, the error is nil and the result says why.
func Recover(ctx context.Context, src source.Source, st *staging.Store, to target.Forwarder, opts RecoverOptions) (RecoverResult, error) {
	r := &recovery{RecoverOptions: opts, store: st, to: to}
	var callbacks sync.Mutex
	r.Drain.Notify, r.Replay.Notify = concurrent.Serialized(&callbacks, r.Drain.Notify), concurrent.Serialized(&callbacks, r.Replay.Notify)
	if r.Progress == nil {
		r.Progress = func(string, drain.Progress) {}
	}
	err := r.run(ctx, src)
	if b, ok := errors.AsType[*blocked](err); ok {
		r.result.Blocked, r.result.Why, err = b.code, b.why, nil
	}
	if r.spill != nil && !r.DryRun {
		err = cmp.Or(err, r.readLedger(ctx))
	}
	return r.result, err
}

func (r *recovery) run(ctx context.Context, src source.Source) (err error) {
	if err := r.makePlan(ctx, src); err != nil || r.DryRun {
		return err
	}
	if r.result.Plan.Nothing {
		r.result.HandedBack = true
		return nil
	}
	if r.Confirm != nil {
		if err := r.Confirm(r.result.Plan); err != nil {
			r.spill = nil // Nothing has been done, so there is no ledger to show.
			return err
		}
	}
	if r.handedBack {
		err = r.startAgain(ctx)
	} else {
		err = r.relay(ctx)
	}
	if err != nil || !r.result.HandedBack {
		return err
	}
	return r.finish(ctx)
}

func (r *recovery) relay(ctx context.Context) error {
	if err := r.begin(ctx); err != nil {
		return err
	}
	ctx = store.WithFenceAt(ctx, r.event)
	if err := r.makeTopics(ctx); err != nil {
		return err
	}
	guarded, end := context.WithCancelCause(ctx)
	defer end(nil)
	watched, stopWatching := context.WithCancel(guarded)
	var watching sync.WaitGroup
	defer watching.Wait()
	defer stopWatching()
	joined := make(chan struct{})
	watching.Go(func() {
		if err := r.watchConsumers(watched, joined); watched.Err() == nil {
			end(err)
		}
	})
	relay := &run{Options: Options{Drain: r.Drain, Replay: r.Replay, Keep: keepAll, HandBack: true}, src: r.src, store: r.store}
	err := r.copyUntilJoined(guarded, joined, relay)
	if err == nil {
		relay.Drain.Stop, relay.Drain.Start, relay.Drain.Wait = r.stopApplication, r.startApplication, cmp.Or(r.Drain.Wait, r.Stop.Timeout)
		relay.beforeHandBack = func(ctx context.Context) error {
			stopWatching()
			return r.stopConsumers(ctx)
		}
		r.result.Result, err = relay.run(guarded, r.to)
	}
	if ctx.Err() != nil || guarded.Err() == nil {
		return err
	}
	if err = context.Cause(guarded); errors.As(err, new(*blocked)) { // They do harm for as long as they run.
		err = cmp.Or(r.stopConsumers(ctx), err)
	}
	return err
}

// keepAll keeps the rows of settled records, for the last step to compare.
const keepAll = 100 * 365 * 24 * time.Hour

// copyUntilJoined stages the backlog, and claims none of it, while the catch-up consumers start.
func (r *recovery) copyUntilJoined(ctx context.Context, joined <-chan struct{}, relay *run) error {
	var watching sync.WaitGroup
	defer watching.Wait()
	tasks, ctx := errgroup.WithContext(ctx)
	if r.saved.Stopped { // An earlier run may have claimed records.
		watching.Go(func() { relay.watchApplication(ctx) })
	}
	tasks.Go(func() error { return r.startConsumers(ctx, joined) })
	tasks.Go(func() error {
		opts := r.Drain
		var last drain.Progress
		opts.CopyOnly, opts.Wait, opts.Progress = true, 0, func(p drain.Progress) {
			last = p
			r.Progress("Copying", p)
		}
		copied, err := drain.Run(ctx, r.src, r.store, opts)
		if r.copied = copied.Added; err == nil {
			last.WaitingFor, last.Note = WaitingForCatchup, "waiting for the catch-up consumers"
			r.Progress("Copying", last)
		}
		return err
	})
	return tasks.Wait()
}

// finish follows the hand-back: it waits for an application that a person starts or that has a time limit, and verifies.
func (r *recovery) finish(ctx context.Context) error {
	if r.Start.Do == nil || r.Start.Timeout > 0 {
		if err := r.awaitApplication(ctx); err != nil {
			return err
		}
	}
	verified, err := drain.Verify(ctx, r.src, r.store, drain.VerifyOptions{Spill: r.spill.Name, Progress: func(p drain.Progress) { r.Progress("Verifying", p) }, Notify: r.Drain.Notify})
	if err != nil {
		return fmt.Errorf("the backlog is handed back, but the spill is not verified: %w", err)
	}
	if r.result.Verified, r.result.ApplicationStopped = &verified, false; verified.FaultCount > 0 { // A rerun must not pass over that.
		return nil
	}
	return r.save(ctx, "recover_end", func(s *store.Recovery) { s.Ended, s.Stopped = true, false })
}

// save changes how far the recovery has come. An action, if not empty, goes into the audit trail.
func (r *recovery) save(ctx context.Context, action string, change func(*store.Recovery)) error {
	return r.spill.Update(ctx, store.Lock{Spill: true}, func(tx *store.Tx) error {
		if change(&tx.Settings.Recovery); action == "" {
			return nil
		}
		_, err := tx.Audit(action, struct{}{})
		return err
	})
}

func (r *recovery) readLedger(ctx context.Context) (err error) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), lastLook)
	defer cancel()
	r.result.Drain.Added, r.result.ToGroup = r.result.Drain.Added+r.copied, r.to.Group()
	if r.result.Ledger, err = r.store.Ledger(ctx, r.spill.Name); err != nil {
		return err
	}
	snap, err := r.spill.Snapshot(ctx)
	if err == nil {
		r.result.Skipped, err = r.spill.CountSkipped(ctx, snap.Partitions)
	}
	return err
}
