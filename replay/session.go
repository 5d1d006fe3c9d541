package replay

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"time"

	"github.com/samber/lo"
	"golang.org/x/time/rate"

	"github.com/spillway/spillway/internal/store"
	"github.com/spillway/spillway/internal/text"
	"github.com/spillway/spillway/replay/internal/schedule"
	"github.com/spillway/spillway/replay/target"
)

const (
	// memory is the budget for records. The garbage collector needs as much again.
	memory = 80 << 20
	// readBytes is about the most that one read of the store brings.
	readBytes = memory / 32
	// saveEvery is how often progress is saved, and the store asked for changes.
	saveEvery = 200 * time.Millisecond
	// maxUnsaved stops the sending while the store is slow, and so bounds what a crash repeats.
	maxUnsaved = 900 * time.Millisecond
	tickEvery  = 10 * time.Millisecond
	// grace is how long the calls in flight get to end when the replay stops.
	grace = 5 * time.Second
)

// session is a replay under one worker's leases.
//
// One goroutine, in loop, saves progress and follows the store. Calls and
// reads have goroutines of their own, which end by taking mu, telling the
// scheduler, and starting whatever can start next.
type session struct {
	*run
	worker *store.Worker
	// main is the target. The fallback is nil without one.
	main, fallback *destination
	// forwarder is nil unless the target is a [target.Forwarder].
	forwarder *forwarder
	// callCtx ends the calls in flight, and storeCtx the work on the store. Both outlast the caller's context.
	callCtx, storeCtx context.Context
	background        sync.WaitGroup
	syncNow           chan struct{}
	publisher         *publisher
	// errSave is why a save failed. No later one is made, or a rerun would send the older records after the newer.
	errSave error
	// saved is when outcomes last reached the store.
	saved time.Time

	mu       sync.Mutex
	sched    *schedule.Scheduler
	leases   map[int64]*lease
	settings store.Settings
	limiter  *rate.Limiter
	deadline *deadline // The one that new calls join.
	readers  int       // How many reads may be in progress.
	calls    []*call   // Those in flight, to either destination.
	// doubting counts the doubted calls that hold a worker, and blind those excused without evidence since the last success.
	doubting, blind int
	reserving       []*schedule.Item // Those whose unique keys are being reserved.
	// unsaved is when the oldest outcome that the store lacks came about, and untaken the same of those still in the scheduler.
	unsaved, untaken time.Time
	// failingSince is the first failure after the last delivery.
	failingSince time.Time
	// priorities is nil until the first sync, and ranking where they rank nothing.
	priorities                *store.Priorities
	ranking                   *ranking
	deadRetries               deadRetries
	tenantNews                *rate.Limiter
	toldLookAhead, toldShared bool
	// allFail is what allTenantsFail last found, unless a call has succeeded since.
	allFail  bool
	exceeded string // The budget that a person has been told of.
	stopping bool
	err      error
}

func (r *run) session(ctx context.Context) error {
	worker, err := r.spill.Join(ctx, store.Replayer)
	if err != nil {
		return err
	}
	defer worker.Leave()
	s := &session{
		run: r, worker: worker, syncNow: make(chan struct{}, 1),
		leases: map[int64]*lease{}, tenantNews: rate.NewLimiter(rate.Every(10*time.Second), namedTenants),
	}
	to, err := r.exactlyOnce(ctx, worker)
	if err != nil {
		return err
	}
	s.main, r.health.accepted = newDestination(to, r.health), 0 // Each session numbers its calls afresh.
	if r.opts.Fallback != nil {
		s.fallback = newDestination(r.opts.Fallback, newHealth(r.opts.Breaker))
	}
	config := schedule.Config{
		Memory: memory, Batch: r.opts.Batch, Attempts: r.opts.Attempts, Hold: !r.opts.ContinueAfterDead,
		MaxStreak: r.opts.MaxDeadStreak, MaxDead: r.opts.MaxDead, Fallback: s.fallback != nil, Backoff: r.backoff,
	}
	if r.opts.Limit > 0 {
		config.Limit = r.opts.Limit - r.result.Sent
		if config.Limit <= 0 {
			r.result.Stopped = StoppedLimit
			return nil
		}
	}
	s.sched = schedule.New(config)
	s.sched.Tick(time.Now())

	var cancelCalls, cancelStore context.CancelFunc
	s.callCtx, cancelCalls = context.WithCancel(context.WithoutCancel(ctx))
	s.storeCtx, cancelStore = context.WithCancel(context.WithoutCancel(ctx))
	defer cancelStore()
	defer context.AfterFunc(ctx, func() {
		s.stop(nil)
		time.AfterFunc(3*grace, cancelStore) // A store that is away must not keep the process from ending.
	})()
	if to, forwards := r.target.(target.Forwarder); forwards {
		if s.forwarder, err = s.newForwarder(ctx, to); err != nil || s.forwarder == nil {
			cancelCalls()
			return err
		}
		r.evaluator.routes = s.forwarder.routes
		s.sched.Windows = lo.Map(s.forwarder.all, func(p *targetPartition, _ int) *schedule.Window { return &p.Window })
		s.background.Go(s.forwarder.watch)
	}
	s.publisher = &publisher{session: s}
	s.background.Go(s.tick)

	s.loop()
	s.waitForCalls()
	s.mu.Lock()
	cancelCalls() // Under mu, so that no call that ends now starts more in the background.
	s.mu.Unlock()
	s.background.Wait()
	if s.inFlight() > 0 {
		s.stop(s.save()) // The wait may be long, and the process may be ended in it.
		s.waitForCancelledCalls()
		var cancel context.CancelFunc
		s.storeCtx, cancel = context.WithTimeout(context.WithoutCancel(ctx), finalTimeout)
		defer cancel()
	}
	return s.finish(ctx)
}

func (s *session) inFlight() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return len(s.calls)
}

// waitForCancelledCalls waits for the calls whose context has been cancelled. The leases are
// kept meanwhile, so that no other replay sends a record of the same key beside them.
func (s *session) waitForCancelledCalls() {
	for began, told := time.Now(), false; ; time.Sleep(tickEvery) {
		n, waited := int64(s.inFlight()), time.Since(began)
		switch {
		case n == 0:
			return
		case s.opts.AbandonAfter > 0 && waited >= s.opts.AbandonAfter:
			s.abandoned = true
			s.opts.Notify("Gave up waiting for " + text.Plural(n, "call") + ". Those records stay pending, and may still reach the target.")
			return
		case !told && waited >= time.Second:
			told = true
			s.opts.Notify("Waiting for " + text.Plural(n, "call") + " that did not end on being cancelled.")
		}
	}
}

// loop runs until there is nothing more to do, or a reason to stop.
func (s *session) loop() {
	ticker := time.NewTicker(saveEvery)
	defer ticker.Stop()
	for {
		done, err := s.sync()
		if done || err != nil {
			s.stop(err)
		}
		s.mu.Lock()
		stopping := s.stopping
		s.mu.Unlock()
		if stopping {
			return
		}
		select {
		case <-ticker.C:
		case <-s.syncNow:
		}
	}
}

// waitForCalls waits for the calls in flight, and saves as they end. It waits for the
// publisher too: a letter that is cut off on its way would be published twice.
func (s *session) waitForCalls() {
	for deadline := time.Now().Add(grace); time.Now().Before(deadline); time.Sleep(tickEvery) {
		s.mu.Lock()
		busy, due := len(s.calls), !s.unsaved.IsZero() && time.Since(s.unsaved) > saveEvery
		s.mu.Unlock()
		if busy == 0 && !s.publisher.running.Load() {
			return
		}
		if due {
			s.stop(s.save())
		}
	}
}

func (s *session) finish(ctx context.Context) error {
	s.stop(s.save())
	s.mu.Lock()
	s.result.Sent += s.sched.Started()
	err := s.err
	s.mu.Unlock()
	if s.errSave != nil && ctx.Err() != nil && errors.Is(err, context.Canceled) { // It must not pass for a clean stop.
		err = errors.New("the replay was stopped, and its last progress could not be saved in time. Check the store and the target, and run it again: it repeats those records, with the same idempotency keys")
	}
	if err == nil && ctx.Err() == nil {
		s.publisher.flush(ctx)
	}
	if err == nil {
		s.reportEnd()
	}
	return err
}

// reportEnd gives the last Progress, which stays on the screen: it counts all that was saved, and waits for nothing.
func (s *session) reportEnd() {
	snap, err := s.spill.Snapshot(s.storeCtx)
	if err != nil {
		return // Run reads the ledger next, and reports a store that is away.
	}
	s.mu.Lock()
	s.stats.count(snap)
	last := s.progress(time.Now())
	s.mu.Unlock()
	last.LimitedBy, last.Note = "", ""
	s.opts.Progress(last)
}

// stop lets no more calls begin. The first error is the session's.
func (s *session) stop(err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.stopLocked(err)
}

func (s *session) stopLocked(err error) {
	s.stopping, s.err = true, cmp.Or(s.err, err)
	s.requestSync()
}

func (s *session) requestSync() {
	select {
	case s.syncNow <- struct{}{}:
	default:
	}
}

// tick drives what goes by the clock: delays, backoffs, the breakers, the rate limit and the progress reports.
func (s *session) tick() {
	ticker := time.NewTicker(tickEvery)
	defer ticker.Stop()
	for n := 0; ; n++ {
		select {
		case <-s.callCtx.Done():
			return
		case <-ticker.C:
		}
		s.mu.Lock()
		now := time.Now()
		messages := append([]string{s.watchBreaker(now)}, s.watchTenants(now)...) // Before any failure is judged.
		s.watchOverdue(now)
		s.sched.Tick(now)
		messages = lo.Compact(append(messages, s.watchBudget(), s.watchLookAhead()))
		s.dispatch(s.noteOutcomes())
		var progress *Progress
		if n%20 == 0 && !s.stopping {
			progress = new(s.progress(now))
		}
		s.mu.Unlock()
		for _, message := range messages {
			s.opts.Notify(message)
		}
		if progress != nil {
			s.notifyWarnings()
			s.worker.Report(progress)
			s.opts.Progress(*progress)
		}
	}
}
