package schedule

import (
	"slices"

	"github.com/cespare/xxhash/v2"
)

const (
	// Ranks is how many ranks there are. The highest goes first.
	Ranks = 18
	// MostTenants is how many tenants are kept apart. Any more are spread over sharedTenants.
	MostTenants, sharedTenants = 1000, 24
	// lowTurn gives one turn in so many to the ranks below the highest that has work, so that their work ends.
	lowTurn = 10
)

// Tenant is the records that have one value of [Item.Tenant]. They get a fair share
// of the calls, and only their own calls are evidence of whose fault a failure is.
type Tenant struct {
	Name string
	// Shared means that it stands for some of the tenants past [MostTenants], and has no name.
	Shared bool
	// Down, which the owner sets, means that its breaker is open.
	Down bool
	// Health is the owner's.
	Health any

	lanes []*lane
	// busy counts its records in flight, and backlog those that have been read and are not settled.
	busy, backlog int
	evidence
}

// Backlog returns how many of its pending records have been read. It is 0 unless the scheduler is ranked.
func (t *Tenant) Backlog() int { return t.backlog }

// lane is the work of one tenant at one rank.
type lane struct {
	tenant *Tenant
	rank   uint8
	// The ready lists: heads of new queues, heads that have moved up, and heads to retry.
	// They are apart so that none of the three kinds can starve another.
	newHeads, nextHeads, retries fifo[*Item]
	picks                        uint
	// listed means that it is in line for a call.
	listed bool
	// heads counts those that are ready for their first call, or reserving for it. bytes is the size of all its heads.
	heads, bytes int
	// waiting counts the offsets in its wait lists, and reading those of them that are being read.
	waiting, reading int
	retryBudget
}

func (l *lane) hasWork() bool {
	return l.heads+l.retries.len()+l.waiting+l.dueKeys() > 0
}

// Tenants returns them all. The first has the records without one.
func (s *Scheduler) Tenants() []*Tenant { return s.tenants }

// SetRanked resets every partition, since items will now have other ranks than before, and with newTenants other
// tenants too. Unless ranked they must have neither. Each partition must then be reset again, and resumed.
func (s *Scheduler) SetRanked(ranked, newTenants bool) {
	for _, p := range s.parts {
		s.Reset(p.id)
		s.clearBacklog(p)
	}
	if s.ranked = ranked; !newTenants {
		return
	}
	s.tenants, s.named, s.shared = []*Tenant{{}}, map[string]*Tenant{}, [sharedTenants]*Tenant{}
	s.lanes, s.line = nil, [Ranks]fifo[*lane]{}
	plain := s.lane("", 0)
	for _, p := range s.parts {
		for _, q := range p.queues {
			if q.failed != nil {
				q.failed.lane = plain
			}
			if q.head != nil {
				q.head.Tenant = ""
				continue
			}
			s.sent.Add(p.ref(q.first())) // Whose it is must be read again, and its failures go with the old tenant's.
			s.drop(q)
			s.advance(q)
		}
	}
}

func (s *Scheduler) tenant(name string) *Tenant {
	if name == "" {
		return s.tenants[0]
	}
	if t := s.named[name]; t != nil {
		return t
	}
	// While its group has records it gets no place of its own, or they might be counted in two.
	shared := &s.shared[xxhash.Sum64String(name)%sharedTenants]
	if *shared == nil || (*shared).backlog == 0 {
		if len(s.named) == MostTenants {
			s.forgetIdleTenants()
		}
		if len(s.named) < MostTenants {
			s.named[name] = s.addTenant(&Tenant{Name: name})
			return s.named[name]
		}
	}
	if *shared == nil {
		*shared = s.addTenant(&Tenant{Shared: true})
	}
	return *shared
}

func (s *Scheduler) addTenant(t *Tenant) *Tenant {
	s.tenants = append(s.tenants, t)
	return t
}

func (s *Scheduler) forgetIdleTenants() {
	idle := func(t *Tenant) bool {
		return t.Name != "" && t.backlog+t.busy == 0 && !slices.ContainsFunc(t.lanes, (*lane).hasWork)
	}
	s.lanes = slices.DeleteFunc(s.lanes, func(l *lane) bool { return idle(l.tenant) })
	s.tenants = slices.DeleteFunc(s.tenants, func(t *Tenant) bool {
		if idle(t) {
			delete(s.named, t.Name)
		}
		return idle(t)
	})
}

func (s *Scheduler) lane(tenant string, rank uint8) *lane {
	t := s.tenant(tenant)
	for _, l := range t.lanes {
		if l.rank == rank {
			return l
		}
	}
	l := &lane{tenant: t, rank: rank, retryBudget: retryBudget{credit: FewRecords}}
	t.lanes, s.lanes, s.topRank = append(t.lanes, l), append(s.lanes, l), max(s.topRank, rank)
	s.working, s.workingUp = s.working+1, s.workingUp+1
	return l
}

// laneOf returns the lane of a key queue's head.
func (s *Scheduler) laneOf(it *Item) *lane {
	if !s.ranked { // It may be from before.
		return s.lanes[0]
	}
	return s.lane(it.Tenant, max(it.Rank, it.queue.rank()))
}

// count counts a record of a partition into or out of a tenant's backlog.
func (s *Scheduler) count(p *part, t *Tenant, n int) {
	if !s.ranked {
		return
	}
	n = max(n, -p.backlog[t]) // A record that is read twice may name two tenants.
	t.backlog += n
	if p.backlog[t] += n; p.backlog[t] == 0 {
		delete(p.backlog, t)
	}
}

// correctBacklogs clears what such records have left in the backlogs, once their partition has no others.
func (s *Scheduler) correctBacklogs() {
	for _, p := range s.parts {
		if len(p.queues)+len(p.lists)+len(p.chains.byKey) == 0 {
			s.clearBacklog(p)
		}
	}
}

func (s *Scheduler) clearBacklog(p *part) {
	for t, n := range p.backlog {
		s.count(p, t, -n)
	}
}

func (s *Scheduler) down(t *Tenant) bool { return s.Down || t.Down }

// sharing returns how many lanes a lane shares the memory with. Those that are up do not count those that are down.
func (s *Scheduler) sharing(l *lane) int {
	if s.down(l.tenant) {
		return max(s.working, 1)
	}
	return max(s.workingUp, 1)
}

// quota returns how many heads a lane may have ready.
func (s *Scheduler) quota(l *lane) int {
	return max(2, min(s.want, s.Memory/8/s.meanSize)/s.sharing(l))
}

// heavy reports whether a tenant's lane holds its share of the memory, as one soon does whose large records hang.
func (s *Scheduler) heavy(l *lane) bool {
	return len(s.tenants) > 1 && l.bytes > max(s.readBytes(), s.Memory/4/s.sharing(l))
}

// room returns how many more of a lane's records may be let in.
func (s *Scheduler) room(l *lane) int {
	if s.heavy(l) {
		return 0
	}
	return s.quota(l) - l.heads - l.reading
}

// lineUp puts a lane in line for a call, if it has a record for one.
func (s *Scheduler) lineUp(l *lane) {
	if !l.listed && (l.retries.len() > 0 || l.newHeads.len()+l.nextHeads.len() > 0 && !s.limitReached()) {
		l.listed = true
		s.line[l.rank].push(l)
	}
}

// lineUpAll gives the lanes that were refused a call another chance, and counts those with work.
func (s *Scheduler) lineUpAll() {
	s.working, s.workingUp = 0, 0
	for _, l := range s.lanes {
		if s.lineUp(l); l.hasWork() {
			s.working++
			if !s.down(l.tenant) {
				s.workingUp++
			}
		}
	}
}

// nextLane takes the lane whose turn it is out of line, or returns nil. Of the first two of a rank
// that is the one with fewer records in flight, so a slow tenant gets no more workers than a quick one.
func (s *Scheduler) nextLane() *lane {
	var room [Ranks]uint8
	ranks := room[:0]
	for rank := range s.topRank + 1 {
		if s.line[rank].len() > 0 {
			ranks = append(ranks, rank)
		}
	}
	if len(ranks) == 0 {
		return nil
	}
	top := uint(len(ranks) - 1)
	line := &s.line[ranks[top]]
	if top > 0 && s.picks%lowTurn == 0 {
		line = &s.line[ranks[s.picks/lowTurn%top]]
	}
	if in := line.items; s.Down && !s.Fallback { // A probe has the best chance with a tenant that has not failed.
		line.bringForward(s.random(len(in)))
		line.bringForward(max(0, slices.IndexFunc(in, func(l *lane) bool { return l.tenant.failures+l.tenant.busy == 0 })))
	} else if len(in) > 1 && in[1].tenant.busy < in[0].tenant.busy {
		in[0], in[1] = in[1], in[0]
	}
	l := line.pop()
	l.listed = false
	return l
}
