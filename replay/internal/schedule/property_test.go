package schedule

import (
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/samber/lo"
	"pgregory.net/rapid"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/store"
	"github.com/spillway/spillway/internal/test/seeded"
)

func (m *model) wasSetAside(r *row) bool { return m.setAsideKeys[[2]uint64{uint64(r.Part), r.key}] }

func (m *model) tooOld(r *row) bool { return !r.stamp.IsZero() && m.now.Sub(r.stamp) > m.config.MaxAge }

// checkSend holds order and at-least-once against a call that is about to begin.
func (m *model) checkSend(r *row) {
	for _, f := range m.calls {
		if f.row.Part == r.Part && f.row.key == r.key {
			m.t.Fatalf("%+v is sent while %+v of its key is in flight", r, f.row)
		}
	}
	if r.drop || m.tooOld(r) && (m.windows == 0 || !r.failed) || r.due.After(m.now) {
		m.t.Fatalf("%+v is sent though it is filtered or not due", r)
	}
	if m.wasSetAside(r) {
		return
	}
	if r.received || r.state != spillway.Pending {
		m.t.Fatalf("%+v is sent again, and no crash explains it", r)
	}
	for _, earlier := range m.parts[r.Part][:r.Offset] {
		if earlier.key != r.key || earlier.drop || m.tooOld(earlier) || earlier.received || earlier.state == spillway.Duplicate {
			continue
		}
		duplicate := slices.ContainsFunc(m.s.outcomes, func(o store.Outcome) bool { return o.Ref == earlier.Ref && o.State == spillway.Duplicate })
		if (m.config.Hold || !earlier.failed) && !duplicate {
			m.t.Fatalf("%+v is sent before %+v", r, earlier)
		}
	}
	for _, other := range m.rows() {
		if r.unique != 0 && other.unique == r.unique && other.received && other.state != spillway.Degraded && !m.wasSetAside(other) {
			m.t.Fatalf("%+v is sent, though %+v has delivered its unique key", r, other)
		}
	}
}

// checkOutcome holds a saved state against what has really happened.
func (m *model) checkOutcome(r *row) {
	var right bool
	switch r.state {
	case spillway.Delivered, spillway.Degraded:
		right = r.received || m.wasSetAside(r)
	case spillway.Filtered:
		right = r.drop || m.tooOld(r)
	case spillway.Duplicate:
		right = m.owners[r.unique].state == spillway.Delivered
	case spillway.Held:
		right = m.config.Hold && r.holder < r.Offset && m.parts[r.Part][r.holder].key == r.key
	case spillway.Dead:
		right = !r.received || m.wasSetAside(r)
	}
	if !right {
		m.t.Fatalf("%+v has not earned its state", r)
	}
}

// checkMemory holds that the budget is passed only by the reads in progress and by the logs of failures, and that all is counted.
func (m *model) checkMemory() {
	s := m.s
	reads := 3 * (m.config.Memory/32 + len(padding) + m.config.Batch*(itemCost+queueCost))
	if used := s.size() - s.logs*(queueCost+failureCost+keptAttempts*(causeCost+2)); s.used < 0 || used > m.config.Memory+reads {
		m.t.Fatalf("%d bytes are in use, of %d", used, m.config.Memory)
	}
	admitted, heads := map[*Window]int{}, map[*lane]int{}
	for _, p := range s.parts {
		for _, q := range p.queues {
			admitted[q.window] += lo.Ternary(q.head == nil, 0, 1) + q.buffered.len() + q.unloaded.n
			if it := q.head; it != nil && !it.retry && it.phase != inFlight {
				heads[it.lane]++
			}
		}
	}
	for _, w := range m.config.Windows {
		if w.admitted != admitted[w] || w.Room < 0 {
			m.t.Fatalf("window %+v has %d records in its key queues", w, admitted[w])
		}
	}
	for _, l := range s.lanes {
		if l.heads != heads[l] || s.queues == 0 && l.reloading+l.bytes != 0 {
			m.t.Fatalf("lane %+v has %d heads", l, heads[l])
		}
	}
	if s.queues == 0 && (s.used != 0 || s.bufferedBytes != 0 || s.heads != 0 || s.firstCalls != 0 || s.unproven != 0 || s.logs != 0) ||
		s.Idle() && (s.size() != 0 || lo.SumBy(s.tenants, (*Tenant).Backlog) != 0) {
		m.t.Fatalf("an empty scheduler has something left: %+v", s)
	}
}

// newModel draws a backlog of records that are all healthy.
func newModel(t *rapid.T, keys int, records *rapid.Generator[int]) *model {
	m := &model{
		t: t, rnd: rand.New(rand.NewPCG(rapid.Uint64().Draw(t, "seed"), 0)), now: time.Unix(1e9, 0),
		owners: map[byte]*row{}, setAsideKeys: map[[2]uint64]bool{}, workers: rapid.IntRange(1, 12).Draw(t, "workers"),
		config: Config{Memory: 1 << 24, Batch: rapid.IntRange(1, 30).Draw(t, "batch"), Attempts: 3, Hold: true},
	}
	hot := rapid.SampledFrom([]float64{0, 0.5, 0.9}).Draw(t, "hot")
	for id := range int64(rapid.IntRange(1, 3).Draw(t, "partitions")) {
		var rows []*row
		for offset := range int64(records.Draw(t, "records")) {
			r := &row{Ref: store.Ref{Part: id, Offset: offset}, state: spillway.Pending, size: m.rnd.IntN(100), key: uint64(offset) % uint64(keys)}
			if offset >= int64(keys) && m.rnd.Float64() < hot {
				r.key = 0
			} else if m.rnd.IntN(10) == 0 {
				r.key, r.size = KeylessID(offset), m.rnd.IntN(len(padding))
			}
			rows = append(rows, r)
		}
		m.parts = append(m.parts, rows)
	}
	return m
}

// runUntil reports whether done comes true in a generous number of steps.
func (m *model) runUntil(done func() bool) bool {
	for range 2000 {
		for range 25 {
			m.step()
		}
		if done() {
			return true
		}
	}
	return false
}

func (m *model) finish() {
	if !m.runUntil(func() bool { return m.count(spillway.Pending) == 0 && m.s.Idle() }) {
		m.t.Fatalf("the replay is stuck with %d pending: %+v", m.count(spillway.Pending), m.s)
	}
}

func (m *model) injectFault() {
	rows := m.rows()
	r := rows[m.rnd.IntN(len(rows))]
	switch m.rnd.IntN(15) {
	case 12:
		m.setRanked(m.rnd.IntN(4) > 0)
	case 13, 14:
		m.blocked = r.tenant
	case 0:
		m.start()
	case 1:
		m.closing[r.Part] = true
	case 2:
		m.stale[r.Part] = true
	case 3:
		m.down = []spillway.Class{spillway.Failed, spillway.Unavailable, spillway.Misconfigured}[m.rnd.IntN(3)]
	case 4, 5:
		m.down = ""
	case 6:
		if len(m.calls) > 0 {
			r = m.calls[0].row
		}
		m.setAside(r)
	case 7: // A record is set aside and redriven, both during its call.
		if len(m.calls) > 0 && m.calls[0].row.state == spillway.Pending {
			r = m.calls[0].row
			m.setAside(r)
			for i := range 10 {
				m.sync()
				if i == 4 && r.state == spillway.Dead {
					m.redrive(r)
				}
			}
		}
	default:
		if i := slices.IndexFunc(rows, func(r *row) bool { return r.state == spillway.Dead }); i >= 0 {
			m.redrive(rows[i])
		}
	}
}

func TestGuaranteesHoldThroughAnyFaults(t *testing.T) {
	seeded.Check(t, func(t *rapid.T) {
		for range 10 {
			replayThroughFaults(t)
		}
	})
}

func replayThroughFaults(t *rapid.T) {
	m := newModel(t, rapid.IntRange(1, 40).Draw(t, "keys"), rapid.IntRange(1, 120))
	m.config.Memory = rapid.SampledFrom([]int{2 << 10, 20 << 10, 1 << 24}).Draw(t, "memory")
	m.config.Hold = rapid.IntRange(0, 4).Draw(t, "hold") < 4
	m.windows = rapid.SampledFrom([]int{0, 0, 1, 5}).Draw(t, "windows")
	m.fallback = m.windows == 0 && rapid.Bool().Draw(t, "fallback")
	unique, delays := rapid.Bool().Draw(t, "unique"), rapid.Bool().Draw(t, "delays")
	m.ranked, m.config.MaxAge = rapid.Bool().Draw(t, "ranked"), time.Minute
	urgent, poison := rapid.SampledFrom([]int{2, 30}).Draw(t, "one urgent in"), 0
	for _, r := range m.rows() {
		switch n := m.rnd.IntN(40); {
		case n == 0:
			r.poison = spillway.Rejected
		case n == 1 && poison < FewRecords:
			r.poison = spillway.Failed
			poison++
		case n < 6:
			r.flaky = n
		case n == 6:
			r.drop = true
		case n < 15 && delays:
			r.due = m.now.Add(time.Duration(m.rnd.IntN(30)) * time.Second)
		}
		if m.rnd.IntN(urgent) == 0 {
			r.rank = uint8(m.rnd.IntN(4))
		}
		if r.tenant = []string{"", "a", "b", "c"}[(r.key+uint64(m.rnd.IntN(10)/9))%4]; m.rnd.IntN(10) == 0 {
			r.stamp = m.now.Add(-time.Duration(m.rnd.IntN(70)) * time.Second)
		}
		if unique {
			r.unique = byte(1 + m.rnd.IntN(150))
		}
	}
	m.start()
	for range rapid.IntRange(0, 60).Draw(t, "upsets") {
		for range m.rnd.IntN(30) {
			m.step()
		}
		m.injectFault()
	}
	m.down, m.blocked = "", ""
	if m.config.Memory < 1<<24 { // Failures that fill the memory look like an outage, and wait for a person.
		for _, r := range m.rows() {
			if r.poison == spillway.Failed {
				r.poison = spillway.Rejected
			}
		}
	}
	for m.finish(); m.count(spillway.Dead) > 0; m.finish() {
		for _, r := range m.rows() {
			if r.state == spillway.Dead {
				m.redrive(r)
			}
		}
	}
	if held := m.count(spillway.Held); held > 0 {
		t.Fatalf("%d records are held by no dead letter", held)
	}
}

func TestOutagesAloneKillNothing(t *testing.T) {
	seeded.Check(t, func(t *rapid.T) {
		m := newModel(t, 1000, rapid.IntRange(100, 150))
		m.config.Memory = rapid.SampledFrom([]int{20 << 10, 1 << 24}).Draw(t, "memory")
		m.config.Continuous = rapid.Bool().Draw(t, "patient")
		m.start()
		for m.count(spillway.Pending) > 0 {
			// Only a continuous replay can tell an outage from poison in its last few records.
			unsent := slices.DeleteFunc(m.rows(), func(r *row) bool { return r.received })
			if m.config.Continuous || len(unsent) > FewRecords {
				m.down = []spillway.Class{spillway.Failed, spillway.Unavailable}[m.rnd.IntN(2)]
			}
			for range m.rnd.IntN(500) {
				m.step()
			}
			for m.down != "" && len(m.calls) > 0 {
				f := pick(m.rnd, &m.calls)
				m.s.Done(f.it, f.number, f.err)
			}
			m.tick()
			m.down = ""
			for range 100 {
				m.step()
			}
			if dead := m.count(spillway.Dead); dead > 0 {
				t.Fatalf("%d records died of outages", dead)
			}
		}
	})
}

func TestContinuousReplayWaitsOutItsBudget(t *testing.T) {
	seeded.Check(t, func(t *rapid.T) {
		m := newModel(t, 1000, rapid.IntRange(10, 40))
		m.config.Continuous, m.config.MaxStreak, m.down = true, 5, spillway.Rejected
		m.start()
		for range 500 {
			m.step()
		}
		if m.s.Exceeded() != BudgetStreak || m.s.Budget() != "" || m.count(spillway.Dead) != 5 {
			t.Fatalf("%d dead, with the budget %q", m.count(spillway.Dead), m.s.Exceeded())
		}
		m.down, m.config.MaxStreak = "", 0
		m.finish()
	})
}

func TestAFullWindowHoldsUpNoOther(t *testing.T) {
	seeded.Check(t, func(t *rapid.T) {
		m := newModel(t, 1000, rapid.IntRange(100, 300))
		m.windows, m.stuck, m.config.Memory = 3, true, 20<<10 // Far too little for the records of the stuck partition.
		m.start()
		others, stuck := lo.FilterReject(m.rows(), func(r *row, _ int) bool { return r.key%3 != 0 })
		if done := m.runUntil(func() bool { return lo.EveryBy(others, received) }); !done || lo.CountBy(stuck, received) > 3 {
			t.Fatalf("%d of the %d others were sent, and %d past the full window", lo.CountBy(others, received), len(others), lo.CountBy(stuck, received))
		}
		m.stuck = false
		m.finish()
	})
}

func TestLimitIsExact(t *testing.T) {
	seeded.Check(t, func(t *rapid.T) {
		m := newModel(t, 7, rapid.IntRange(30, 60))
		m.config.Limit = rapid.Int64Range(1, 30).Draw(t, "limit")
		for _, r := range m.rows() {
			r.flaky = m.rnd.IntN(2)
		}
		m.start()
		finished := m.runUntil(func() bool { return m.s.Finished() })
		m.save()
		if !finished || m.count(spillway.Delivered) != m.config.Limit || m.s.Started() != m.config.Limit {
			t.Fatalf("%d were sent and %d delivered", m.s.Started(), m.count(spillway.Delivered))
		}
	})
}
