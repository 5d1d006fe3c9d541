// Package drain stages a backlog in a store, and then claims it: it moves the
// application's group past what is staged, so that those records are a replay's
// to deliver.
//
// A drain may be stopped or killed at any moment, and run again. Whatever that
// leaves in doubt becomes a repeat, never a gap. Several drains of one spill
// share its partitions.
package drain

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/spillway/spillway/internal/errkind"
	"github.com/spillway/spillway/internal/store"
	"github.com/spillway/spillway/source"
	"github.com/spillway/spillway/staging"
)

// grace is how long a cancelled drain may take to finish a claim, or to read the ledger.
const grace = 5 * time.Second

// Run stages the records from the group's offsets to the end as it stands now,
// and claims them. Without a group it makes a plain copy, which is pending at once.
//
// It creates nothing until the topics, the group and the positions have been
// checked. If it staged but could not claim, the error is nil and
// [Result.Blocked] says why. After any other failure, or when ctx ends, the
// result holds the ledger so far, if there is one and the store answers.
// A drain ends with an error if a relay hands the spill back to its application meanwhile, or a recovery begins.
func Run(ctx context.Context, src source.Source, st *staging.Store, opts Options) (Result, error) {
	ctx = store.WithFence(ctx)
	r := &run{opts: opts, store: store.Of(st), address: src.Address()}
	err := r.drain(ctx, src)
	if err != nil && ctx.Err() != nil {
		err = ctx.Err()
	}
	if err == nil && r.blocked == "" && r.lastProgress.WaitingFor != "" { // A relay goes on, and must not seem to wait still.
		r.note("", "")
	}
	err = r.startApplication(ctx, err)
	result := Result{
		Added: r.added.Load(), Claimed: r.claimed, Released: r.released,
		Group: r.opts.Group, Topics: append([]string{}, r.opts.Topics...),
		Blocked: r.blocked, Members: append([]source.Member{}, r.members...), Moves: append([]Move{}, r.moves...), Gaps: r.gaps, Counts: r.counts,
	}
	slices.SortStableFunc(result.Moves, func(a, b Move) int { return a.Compare(b.Partition) })
	if r.started {
		ctx, cancel := withGrace(ctx)
		defer cancel()
		if err != nil { // The store may be what failed.
			ctx, cancel = context.WithTimeout(ctx, grace)
			defer cancel()
		}
		var failed error
		result.Ledger, failed = st.Ledger(ctx, r.spill.Name)
		err = cmp.Or(err, failed)
	}
	return result, err
}

// run is one call of Run.
type run struct {
	opts    Options // with the spill, group and topics filled in
	store   *store.Store
	address string
	spill   *store.Spill // nil until it exists
	started bool         // the checks have passed
	stopped bool         // Stop has been called
	worker  *store.Worker
	// hookPrefix and hookDetail let a skip mark the events of Stop and Start as its own.
	hookPrefix string
	hookDetail map[string]any

	added             atomic.Int64
	claimed, released int64
	blocked           string
	members           []source.Member
	moves             []Move
	gaps              []string
	counts            []Count

	callbackMu   sync.Mutex // for Notify and Progress
	lastProgress Progress
	toldOfDamage sync.Map // by the damage's name
	fullMu       sync.Mutex
	waiting      atomic.Int32 // calls that wait for the broker to come back
}

func (r *run) drain(ctx context.Context, src source.Source) error {
	stored, err := r.findSpill(ctx)
	if err != nil {
		return err
	}
	switch src := src.(type) {
	case source.Log:
		return (&logRun{run: r, log: src, openEvents: map[string]auditEvent{}}).drain(ctx, stored)
	case source.Queue:
		if r.opts.Missed != "" {
			return errkind.Usage("--missed is for what spillway watch --protect-at has kept, and that copies nothing from %s", r.address)
		}
		return (&queueRun{run: r, queue: src}).drain(ctx)
	}
	return r.unsupported(src)
}

func (r *run) unsupported(src source.Source) error {
	return fmt.Errorf("cannot drain %s: a %T is neither a source.Log nor a source.Queue", r.address, src)
}

// asWorker runs work as a worker of the spill, and again as a new one whenever
// it has lost its leases. So work must go by what the store says.
func (r *run) asWorker(ctx context.Context, work func(context.Context) error) (err error) {
	for {
		if r.worker, err = r.spill.Join(ctx, store.Drainer); err != nil {
			return err
		}
		err = func() error {
			defer r.worker.Leave()
			return work(ctx)
		}()
		if !errors.Is(err, store.ErrLeaseLost) {
			return err
		}
		if err := r.spill.CheckFence(ctx); err != nil { // As a worker it would stand in the way of a hand-back.
			return err
		}
		r.notify("This drain was silent for too long, and another took over its partitions. Joining again.")
	}
}

func (r *run) notify(format string, args ...any) {
	if r.opts.Notify != nil {
		r.callbackMu.Lock()
		defer r.callbackMu.Unlock()
		r.opts.Notify(fmt.Sprintf(format, args...))
	}
}

func (r *run) report(p Progress) {
	if r.opts.Progress != nil {
		r.callbackMu.Lock()
		defer r.callbackMu.Unlock()
		r.lastProgress = p
		r.opts.Progress(p)
	}
}

// note reports what the drain is waiting for.
func (r *run) note(waitingFor, note string) {
	r.callbackMu.Lock()
	p := r.lastProgress
	r.callbackMu.Unlock()
	p.WaitingFor, p.Note = waitingFor, note
	r.report(p)
}

const noteFull = "the store is full: staging no more for now"

func (r *run) full() bool {
	r.fullMu.Lock()
	defer r.fullMu.Unlock()
	return r.opts.Full != nil && r.opts.Full()
}
