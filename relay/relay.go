// Package relay runs a drain and a replay together, as an asynchronous consumer:
// each record is staged before the group moves past it, and is then delivered
// at the pace that the target can bear.
package relay

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/spillway/spillway/drain"
	"github.com/spillway/spillway/internal/concurrent"
	"github.com/spillway/spillway/internal/store"
	"github.com/spillway/spillway/replay"
	"github.com/spillway/spillway/replay/target"
	"github.com/spillway/spillway/source"
	"github.com/spillway/spillway/staging"
)

// The values that a zero in Options stands for.
const (
	DefaultKeep     = time.Hour
	DefaultMaxStore = 10 << 30
)

// lastLook limits a read of the store that must be made even after an interrupt.
const lastLook = 10 * time.Second

// Options say what to relay.
type Options struct {
	// Drain names the spill. Relay sets its Follow and Full. Its Start runs only at the end of a hand-back.
	Drain drain.Options
	// Replay says how to deliver. Relay sets its Spill and Feeding.
	Replay replay.Options
	// Keep is how long the rows of settled records stay in the store. A negative one keeps none.
	Keep time.Duration
	// MaxStore is the bytes of records in the spill at which the drain pauses. A negative
	// one is no limit, and a hand-back has none: it stages the whole backlog before it claims.
	MaxStore int64
	// HandBack ends the relay once the backlog is worked off, with all settled
	// that is below the group's offsets, so that the application can go on in order.
	HandBack bool
}

// Result is the spill's ledger, and what one relay did.
type Result struct {
	replay.Result
	// Drain is the outcome of the last drain, with the records that all of them added, claimed and released.
	Drain drain.Result `json:"drain"`
	// HandedBack means that the application can go on, and that Drain.Start, if set, has run. It goes on
	// in order if the target has handled what it took, which a broker has not unless it is a [target.Forwarder].
	// Degraded records and skipped dead letters are overtaken.
	HandedBack bool `json:"handed_back"`
	// Overtaken means that the application was seen in its group, or to have consumed, before the hand-back. Order is then not kept.
	Overtaken bool `json:"overtaken,omitempty"`
}

type run struct {
	Options
	src   source.Source
	store *staging.Store
	spill *store.Spill
	// staged is closed at the drain's first progress.
	staged chan struct{}
	// forwarding is nil unless the target is a [target.Forwarder]. It is closed when the replay has accepted that.
	forwarding chan struct{}
	// beforeHandBack, if set, runs once all is settled.
	beforeHandBack func(context.Context) error
	// followed means that a hand-back has followed the source for fresh records, and must not again.
	followed bool
	full     atomic.Bool
	progress atomic.Pointer[replay.Progress]
	result   Result
}

// Run relays until ctx ends, and then returns the result with ctx's error. It
// ends sooner for a hand-back, for an error that waiting cannot cure, or at
// Replay.MaxOutage, if that is set. Several processes may relay one spill. Once
// one of them has handed it back, the others end with an error.
//
// As [replay.Run] does, it waits for the calls in flight before it returns.
// Calls of the Progress and Notify functions of both halves never overlap.
func Run(ctx context.Context, src source.Source, st *staging.Store, to target.Target, opts Options) (Result, error) {
	return (&run{Options: opts, src: src, store: st}).run(ctx, to)
}

// DryRun makes the checks of [Run], and returns what its drain would do. It changes nothing.
func DryRun(ctx context.Context, src source.Source, st *staging.Store, to target.Target, opts Options) (drain.Plan, error) {
	r := &run{Options: opts}
	r.complete(to, make(chan struct{}))
	if err := replay.Check(ctx, st, to, r.Replay); err != nil {
		return drain.Plan{}, err
	}
	r.Drain.Start = nil
	plan, err := drain.Preview(ctx, src, st, r.Drain)
	if router, ok := to.(target.Router); ok {
		for _, topic := range plan.Topics {
			err = cmp.Or(err, router.CheckTopic(ctx, router.Topic(topic)))
		}
	}
	return plan, err
}

func (r *run) run(ctx context.Context, to target.Target) (Result, error) {
	st, feeding := r.store, make(chan struct{})
	r.complete(to, feeding)
	if err := replay.Check(ctx, st, to, r.Replay); err != nil {
		return Result{}, err
	}

	// An interrupt reaches both. A failed drain ends the replay, and a replay that has ended ends the drain.
	fenced := store.WithFence(ctx) // One fence for all rounds of a hand-back, which may be overtaken between two.
	draining, endDrain := context.WithCancel(fenced)
	replaying, endReplay := context.WithCancel(ctx)
	defer endDrain()
	defer endReplay()
	var watching sync.WaitGroup
	if r.HandBack && !r.noteOvertaking(ctx, r.Drain.Stop == nil) {
		watching.Go(func() { r.watchApplication(draining) })
	}
	var errDrain error
	drained := make(chan struct{})
	go func() {
		defer close(drained)
		if errDrain = r.drain(draining); errDrain != nil {
			endReplay()
		}
		close(feeding)
	}()
	errReplay := r.replay(replaying, to, drained)
	endDrain()
	<-drained
	watching.Wait()

	// A half that was cancelled must not hide the other's failure, such as progress that was not saved.
	err := cmp.Or(unlessCancelled(errDrain), unlessCancelled(errReplay))
	if err == nil && ctx.Err() != nil { // Otherwise each has only been cancelled for the other's sake.
		err = cmp.Or(errDrain, errReplay)
	}
	if err == nil && r.HandBack {
		err = r.handBack(fenced)
	}
	if r.spill != nil {
		last, cancel := context.WithTimeout(context.WithoutCancel(ctx), lastLook)
		defer cancel()
		var errLedger error
		r.result.Ledger, errLedger = st.Ledger(last, r.spill.Name)
		err = cmp.Or(err, errLedger)
	}
	return r.result, err
}

func unlessCancelled(err error) error {
	if errors.Is(err, context.Canceled) {
		return nil
	}
	return err
}

func (r *run) complete(to target.Target, feeding <-chan struct{}) {
	r.staged = make(chan struct{})
	r.Keep, r.MaxStore = max(0, cmp.Or(r.Keep, DefaultKeep)), cmp.Or(r.MaxStore, DefaultMaxStore)
	if r.HandBack {
		r.MaxStore = -1
	}
	r.Replay.Spill, r.Replay.Feeding = store.NameFor(r.Drain.Spill, r.Drain.Group, r.Drain.Topics), feeding
	var callbackMu sync.Mutex
	r.Drain.Notify, r.Replay.Notify = concurrent.Serialized(&callbackMu, r.Drain.Notify), concurrent.Serialized(&callbackMu, r.Replay.Notify)
	onDrain, onReplay := concurrent.Serialized(&callbackMu, r.Drain.Progress), concurrent.Serialized(&callbackMu, r.Replay.Progress)
	begun := sync.OnceFunc(func() { close(r.staged) })
	r.Drain.Progress = func(p drain.Progress) {
		begun()
		onDrain(p)
	}
	accepted := sync.OnceFunc(func() { close(r.forwarding) })
	r.Replay.Progress = func(p replay.Progress) {
		if r.forwarding != nil && (p.Consumers != nil || p.LimitedBy == replay.LimitedByOthers) {
			accepted()
		}
		r.progress.Store(&p)
		onReplay(p)
	}
	if _, forwards := to.(target.Forwarder); !forwards {
		return
	}
	r.forwarding = make(chan struct{})
	if stop := r.Drain.Stop; stop != nil { // The application must not be stopped for a group that the replay then refuses.
		report := r.Drain.Progress
		r.Drain.Progress = func(p drain.Progress) {
			select {
			case <-r.forwarding:
			default:
				p.Note = "" // The drain takes the wait below for the stop.
			}
			report(p)
		}
		r.Drain.Stop = func(ctx context.Context) error {
			select {
			case <-r.forwarding:
				return stop(ctx)
			case <-ctx.Done():
				return ctx.Err()
			}
		}
	}
}

func (r *run) drain(ctx context.Context) (err error) {
	opts := r.Drain
	opts.Follow, opts.Full, opts.Start = false, nil, nil
	if r.HandBack && r.forwarding != nil {
		return r.catchUpWithGroup(ctx, opts)
	} else if r.HandBack {
		return r.catchUp(ctx, opts)
	}
	opts.Follow, opts.Full = true, r.full.Load
	r.result.Drain, err = drain.Run(ctx, r.src, r.store, opts)
	return err
}

// awaitSpill waits until the drain has passed its checks and made the spill. A drain that fails ends ctx.
func (r *run) awaitSpill(ctx context.Context, drained <-chan struct{}) (err error) {
	select {
	case <-r.staged:
	case <-drained:
	}
	for ctx.Err() == nil {
		if r.spill, err = store.Of(r.store).Spill(ctx, r.Replay.Spill); !errors.Is(err, store.ErrNoSpill) {
			return err
		}
		time.Sleep(50 * time.Millisecond)
	}
	return ctx.Err()
}

func (r *run) replay(ctx context.Context, to target.Target, drained <-chan struct{}) (err error) {
	if err := r.awaitSpill(ctx, drained); err != nil {
		return err
	}
	limiting, stop := context.WithCancel(ctx)
	var limiter sync.WaitGroup
	limiter.Go(func() { r.limitStore(limiting) })
	defer limiter.Wait()
	defer stop()
	r.result.Result, err = replay.Run(ctx, r.store, to, r.Replay)
	return err
}
