package replay

import (
	"cmp"
	"errors"
	"slices"
	"time"

	"github.com/samber/lo"
	"golang.org/x/time/rate"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/errkind"
	"github.com/spillway/spillway/internal/store"
	"github.com/spillway/spillway/replay/internal/schedule"
	"github.com/spillway/spillway/replay/target"
)

// lease is a partition that the session holds.
type lease struct {
	// part is as it stood when it was last loaded or extended.
	part *store.Partition
	// leaving means that it is being handed to another replay.
	leaving bool
	// stale means that it must be loaded again.
	stale bool
	// only, under Options.Redrive, holds the IDs of the keys to deliver.
	only map[uint64]bool
}

// end returns the offset from which the partition holds nothing to deliver.
func (l *lease) end() int64 {
	if l.only != nil && len(l.only) == 0 {
		return 0
	}
	return l.part.Offered
}

// sync saves progress, takes in what others have changed, and reports whether the work is done.
func (s *session) sync() (done bool, err error) {
	s.mu.Lock()
	wasIdle, fed := s.sched.Idle(), s.feeding() // Before the snapshot, which then has all that was fed.
	s.sched.Continuous = fed
	s.mu.Unlock()
	if err := s.save(); err != nil {
		return false, err
	}
	if f := s.forwarder; f != nil {
		f.tellOfOutage()
		if err := cmp.Or(f.confirm(), f.tellOfStalls()); err != nil {
			return false, err
		}
	}
	snap, err := s.spill.Snapshot(s.storeCtx)
	if err != nil {
		return false, err
	}
	// A replay that starts in the same moment, or while this one has lost its leases, does not see it.
	if rules := snap.Settings.Rules; rules == nil || *rules != s.remembered {
		return false, errors.New("another replay has changed the spill's order, filter, unique key, delay or --to-group, so this one has stopped. To go on under the new rules, run it again without those flags")
	}
	busy, taken, surplus, err := s.share(snap, fed)
	if err != nil {
		return false, err
	}
	s.applyControls(snap, busy, taken)
	if err := s.applyPriorities(snap.Settings.Priorities); err != nil {
		return false, err
	}
	if err := s.releaseSurplus(surplus); err != nil {
		return false, err
	}
	if err := s.refreshLeases(snap, taken); err != nil {
		return false, err
	}
	s.publisher.start(snap)
	if s.opts.Redrive != 0 && len(taken) == 0 && s.redriveDone(snap, wasIdle) {
		return true, nil
	}
	delivered := !fed && snap.Count(spillway.Pending) == 0
	moreToRedrive, err := s.retryDead(snap, delivered)
	if err != nil {
		return false, err
	}

	s.mu.Lock()
	defer s.mu.Unlock()
	s.dispatch(time.Now())
	done = delivered && !moreToRedrive && s.forwarder.finished(snap)
	if !done && !s.stopping {
		s.result.Stopped = s.reasonToStop(snap, time.Now())
	}
	return done || s.result.Stopped != "", nil
}

// share moves the session toward its share of the partitions that have work, which it returns as busy.
func (s *session) share(snap *store.Snapshot, fed bool) (busy, taken, surplus []*store.Partition, err error) {
	if s.forwarder != nil {
		taken, err = s.forwarder.take(snap)
		return snap.Partitions, taken, nil, err
	}
	busy = lo.Filter(snap.Partitions, func(p *store.Partition, _ int) bool { return fed || p.Count(spillway.Pending) > 0 })
	taken, surplus, err = s.worker.Balance(s.storeCtx, snap, busy)
	return busy, taken, surplus, err
}

// feeding reports whether more records may yet be staged.
func (r *run) feeding() bool {
	select {
	case <-r.opts.Feeding:
		return false
	default:
		return r.opts.Feeding != nil
	}
}

// redriveDone reports whether Options.Redrive has nothing left that it can deliver.
func (s *session) redriveDone(snap *store.Snapshot, wasIdle bool) bool {
	s.mu.Lock()
	idle, blocked, elsewhere := wasIdle && s.sched.Idle() && s.forwarder.finished(snap), s.sched.BlockedByUniqueKeys(s.saved), s.stats.elsewhere
	s.mu.Unlock()
	if blocked && !elsewhere {
		s.opts.Notify("Some redriven records stay pending: they share a value of --unique-key with records that are not part of this redrive. Deliver them all with: spillway replay")
	}
	return (idle || blocked) && !elsewhere
}

func (s *session) reasonToStop(snap *store.Snapshot, now time.Time) string {
	switch {
	case s.sched.Budget() != "" && len(s.calls) == 0:
		return s.sched.Budget()
	case s.sched.Finished() && s.forwarder.finished(snap):
		return StoppedLimit
	case s.opts.MaxOutage > 0 && s.outage(now) > s.opts.MaxOutage:
		return StoppedMaxOutage
	case s.opts.MaxOutage > 0 && s.forwarder != nil && now.Sub(s.forwarder.moved) > s.opts.MaxOutage:
		return StoppedUncommitted
	}
	return ""
}

// save makes the outcomes so far durable: first at a target that buffers, then in the store.
func (s *session) save() error {
	s.mu.Lock()
	outcomes := s.sched.Outcomes()
	s.untaken = time.Time{}
	s.mu.Unlock()
	for _, o := range []*destination{s.main, s.fallback} {
		if o != nil && len(outcomes) > 0 && s.errSave == nil {
			s.errSave = syncTarget(s.storeCtx, o.target)
		}
	}
	if _, toOrigin := s.main.target.(target.Origin); toOrigin {
		for _, o := range outcomes {
			if o.Failure != nil {
				o.Failure.KeepsError = true
			}
		}
	}
	if s.errSave == nil {
		s.errSave = s.worker.Settle(s.storeCtx, outcomes, s.opts.MaxDead)
	}
	if s.errSave != nil {
		return s.errSave
	}
	if len(outcomes) > 0 {
		s.saved = time.Now()
	}
	delivered, died, err := s.countSaved(outcomes)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.unsaved = s.untaken
	if s.forwarder != nil && len(outcomes) > 0 { // The group may have passed them already.
		s.forwarder.unconfirmed = true
	}
	s.result.Delivered += delivered
	s.result.Died += died
	s.result.Expired += int64(lo.CountBy(outcomes, func(o store.Outcome) bool { return o.Expired }))
	return err
}

// countSaved counts saved outcomes. It asks the store about deaths, since that
// refuses those for which another replay has left no room in the budget.
func (s *session) countSaved(outcomes []store.Outcome) (delivered, died int64, err error) {
	var deaths []store.Ref
	for _, o := range outcomes {
		switch o.State {
		case spillway.Delivered:
			delivered++
		case spillway.Dead:
			deaths = append(deaths, o.Ref)
		}
	}
	if len(deaths) == 0 {
		return delivered, 0, nil
	}
	states, err := s.spill.States(s.storeCtx, deaths)
	for i, state := range states {
		if state == spillway.Dead && !s.died.Has(deaths[i]) {
			s.died.Add(deaths[i])
			died++
		}
	}
	return delivered, died, err
}

// applyControls applies the spill's controls. Each replay gets the share of the rate that it has of the partitions.
func (s *session) applyControls(snap *store.Snapshot, busy, taken []*store.Partition) {
	mine := len(lo.Union(store.IDs(taken), store.IDs(lo.Filter(busy, func(p *store.Partition, _ int) bool { return s.worker.Holds(p) }))))
	s.mu.Lock()
	defer s.mu.Unlock()
	s.settings, s.readers = snap.Settings, readersFor(busy)
	s.sched.SetDead(snap.Count(spillway.Dead))
	s.stats.count(snap)
	s.stats.elsewhere = mine < len(busy)
	if s.settings.Rate == 0 {
		s.limiter = nil
		return
	}
	share := s.settings.Rate * float64(max(mine, 1)) / float64(max(len(busy), 1))
	burst := int(min(share*(3*tickEvery).Seconds(), 1e6)) + 1
	if s.limiter == nil {
		s.limiter = rate.NewLimiter(rate.Limit(share), burst)
	}
	s.limiter.SetLimit(rate.Limit(share))
	s.limiter.SetBurst(burst)
}

// releaseSurplus hands partitions to other replays, each once its calls have ended and are saved.
func (s *session) releaseSurplus(surplus []*store.Partition) error {
	var free []int64
	s.mu.Lock()
	for _, p := range surplus {
		if l := s.leases[p.ID]; l != nil {
			l.leaving = true
		}
	}
	for id, l := range s.leases {
		if !l.leaving {
			continue
		}
		closed := s.sched.Close(id)
		// A reservation that reached the store after the release would take it for a lost lease.
		if closed && !slices.ContainsFunc(s.reserving, func(it *schedule.Item) bool { return it.Unique.Part == id }) {
			delete(s.leases, id)
			free = append(free, id)
		}
	}
	s.mu.Unlock()
	if len(free) == 0 {
		return nil
	}
	return s.worker.Release(s.storeCtx, free)
}

// refreshLeases loads the partitions that are new or have been changed, and extends those that have grown.
func (s *session) refreshLeases(snap *store.Snapshot, taken []*store.Partition) error {
	for _, p := range taken {
		if err := s.skipSuperseded(p, 0); err != nil {
			return err
		}
	}
	stale := taken
	for _, p := range snap.Partitions {
		l := s.leases[p.ID] // Only this goroutine changes the leases.
		if l == nil || l.leaving {
			continue
		}
		if !s.worker.Holds(p) {
			return errkind.Errorf(store.ErrLeaseLost, "another process has taken over %s", p.Partition)
		}
		if err := s.skipSuperseded(p, l.part.Offered); err != nil {
			return err
		}
		if l.stale || p.Revision != l.part.Revision {
			stale = append(stale, p)
			continue
		}
		s.mu.Lock()
		l.part = p
		s.sched.Extend(p.ID, l.end())
		s.mu.Unlock()
	}
	for _, p := range stale {
		if err := s.load(p); err != nil {
			return err
		}
	}
	return nil
}
