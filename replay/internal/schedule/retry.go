package schedule

import (
	"slices"
	"time"

	"github.com/samber/lo"
)

// A key that has failed sleeps through its backoff, and is then due. It is retried when its lane has credit for that.
const (
	// Each first call that succeeds earns so much credit, and each retry that does so much.
	firstCredit, retryCredit = 0.1, 4
	// Time earns enough to try every due key in tryAllIn, within these bounds on the retries a second.
	tryAllIn, leastTrickle, mostTrickle = 10 * time.Minute, 5, 50
	// longStreak is how many failures in a row end the retries that cost no credit.
	longStreak = 200
	// longestShelved is the most records that a key queue may have to be shelved, since more cost less where they are.
	longestShelved = 16
)

// retryBudget is a lane's keys that are due, and how many of them it may retry.
type retryBudget struct {
	// once has the keys that have failed once at most, and often the others.
	once, often fifo[dueKey]
	credit      float64
	releases    uint
	// reloading counts the keys whose records are being read for a retry.
	reloading int
}

func (b *retryBudget) dueKeys() int { return b.once.len() + b.often.len() }

type dueKey struct {
	part *part
	id   uint64
}

// shelf says why a key is shelved: it has no key queue and no log, but only a chain and a place among the due keys.
type shelf uint8

const (
	unshelved shelf = iota
	shelvedParked
	shelvedFailed
)

func (s *Scheduler) earn(l *lane, credit float64) {
	l.credit = min(l.credit+credit, float64(2*s.Batch+FewRecords))
}

// putAway takes a head that has a log out of memory, with the records behind it.
func (s *Scheduler) putAway(it *Item) {
	if it.Pinned {
		it.Value, it.Headers, it.queue.failed.pinned = nil, nil, it
	}
	s.unloadAll(it.queue)
	it.queue.asleep = true
}

// backOff has a key wait after a failure.
func (s *Scheduler) backOff(it *Item) {
	q, log := it.queue, it.queue.failed
	if s.putAway(it); !s.shelve(q) {
		log.wakes = s.now.Add(s.Backoff(int(log.failures), s.now.Sub(time.UnixMilli(log.history[0].millis)))).UnixNano()
		s.backoffs.add(q, time.Unix(0, log.wakes))
	}
}

// Park makes due, as if they had failed, the heads that a tenant has ready for a first call; with nil, those of all that fail.
// It is for a probe that has failed: the next is then drawn from later records, so that a run of failing keys is passed.
func (s *Scheduler) Park(t *Tenant) {
	if s.Limit > 0 || s.Fallback || len(s.Windows) > 0 {
		return
	}
	for _, l := range s.lanes {
		for _, list := range []*fifo[*Item]{&l.newHeads, &l.nextHeads} {
			for list.len() > 0 && (t == l.tenant || t == nil && (len(s.tenants) == 1 || l.tenant.failures > 0)) {
				it := list.pop()
				s.logOf(it.queue, l).known = true
				if s.putAway(it); !s.shelve(it.queue) {
					s.makeDue(it.queue)
				}
			}
		}
	}
}

// shelve gives up a key's queue and log, if those of too many keys are kept. It reports whether it did.
func (s *Scheduler) shelve(q *keyQueue) bool {
	log, p := q.failed, q.part
	if s.logs*(queueCost+failureCost) <= s.Memory/8 || len(log.history) > 1 || log.unsent || log.pinned != nil ||
		q.unloaded.n > longestShelved || len(s.Windows) > 0 || !p.open {
		return false
	}
	s.makeDue(q)
	to := shelvedParked
	if log.failures > 0 {
		to = shelvedFailed
		s.sent.Add(p.ref(q.first()))
	}
	for _, offset := range slices.Backward(q.unloaded.peek(nil, q.unloaded.n)) {
		p.chains.pushFront(q.id, offset, to)
	}
	s.countShelved(p, to, 1)
	s.changeUnloaded(q, func() { q.unloaded = offsetList{} })
	s.clearLog(q)
	s.advance(q)
	return true
}

func (s *Scheduler) countShelved(p *part, on shelf, n int) {
	p.shelved[on] += n
	s.shelved += n
}

func (s *Scheduler) unshelve(p *part, id uint64, l *lane) *keyQueue {
	from, q := p.chains.byKey[id].shelf, s.queueOf(p, &Item{KeyID: id})
	for offset, found := p.chains.first(id); found; offset, found = p.chains.first(id) {
		s.unchain(q, offset)
	}
	s.raise(q, mark{q.unloaded.last, l.rank}) // Which record it had its rank from is forgotten.
	s.countShelved(p, from, -1)
	if s.logOf(q, l).known = true; from == shelvedFailed {
		s.countFailure(q)
	}
	return q
}

func (s *Scheduler) makeDue(q *keyQueue) {
	log := q.failed
	if log.due = true; log.lane.tenant.Name != "" { // The tenant may have been taken for idle.
		log.lane = s.lane(log.lane.tenant.Name, log.lane.rank)
	}
	lo.Ternary(log.failures > 1, &log.lane.often, &log.lane.once).push(dueKey{q.part, q.id})
}

// retry ends the backoffs that are over, and releases the keys that there is credit
// for. It does so in rounds, since a read of the store for each key would cost too much.
func (s *Scheduler) retry() {
	elapsed := s.now.Sub(s.retried)
	if elapsed < min(100*time.Millisecond, s.Backoff(1, 0)/10) {
		return
	}
	s.retried = s.now
	for q := s.backoffs.due(s.now); q != nil; q = s.backoffs.due(s.now) {
		if q.failed != nil {
			s.endBackoff(q)
		}
	}
	due := lo.Filter(s.lanes, func(l *lane, _ int) bool { return l.dueKeys() > 0 })
	trickle := float64(lo.SumBy(due, (*lane).dueKeys)) / tryAllIn.Seconds()
	for _, l := range due {
		s.earn(l, min(max(trickle, leastTrickle), mostTrickle)*min(elapsed, time.Second).Seconds()/float64(len(due)))
		if s.down(l.tenant) { // The breaker sets the pace then, and must have a record to probe with.
			l.credit = max(l.credit, 1)
		}
		s.releaseDue(l)
	}
}

// releaseDue releases a lane's due keys as far as it has credit and room. Those that have failed only
// once cost nothing while it has no other work, and are drawn by lot, since bad keys come in runs.
func (s *Scheduler) releaseDue(l *lane) {
	free := l.heads+l.waiting == 0 && l.tenant.failures < longStreak
	for l.retries.len()+l.reloading < min(s.quota(l), 2*s.Batch) && !s.heavy(l) {
		var key dueKey
		switch l.releases++; {
		case l.credit >= 1 && l.often.len() > 0 && (l.once.len() == 0 || l.releases%2 == 0):
			key, l.credit = l.often.pop(), l.credit-1
		case l.once.len() > 0 && (free || l.credit >= 1):
			l.once.bringForward(s.random(l.once.len()))
			key, l.credit = l.once.pop(), l.credit-lo.Ternary(free, 0.0, 1)
		default:
			return
		}
		if key.part.chains.byKey[key.id].shelf != unshelved {
			s.release(s.unshelve(key.part, key.id, l))
		} else if q := key.part.queues[key.id]; q != nil && q.failed != nil && q.failed.due {
			s.release(q)
		}
	}
}

// release has a key's first record read again, for a retry.
func (s *Scheduler) release(q *keyQueue) {
	log := q.failed
	q.asleep, log.due, log.reloading = false, false, true
	log.lane.reloading++
	if log.pinned != nil {
		s.changeUnloaded(q, func() { q.unloaded.pop() })
		s.buffer(q, log.pinned)
	}
	s.advance(q)
}
