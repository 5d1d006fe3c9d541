package schedule

import (
	"fmt"
	"slices"
	"testing"

	"github.com/samber/lo"
	"pgregory.net/rapid"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/test/seeded"
)

func received(r *row) bool { return r.received }

// lookAhead lets the scheduler read all that it wants before anything is sent.
func (m *model) lookAhead() {
	workers := m.workers
	m.workers = 0
	m.runUntil(func() bool { all, _ := m.s.ReadAhead(); return all && m.s.Reading() == 0 })
	m.workers = workers
}

// stepUntil is runUntil with a store that answers at once, so that only the scheduler decides what goes first.
func (m *model) stepUntil(done func() bool) {
	for steps := 0; !done(); steps++ {
		if m.step(); steps == 50_000 {
			m.t.Fatalf("stuck after %d calls: %+v", len(m.sent), m.s)
		}
		for len(m.reads) > 0 {
			m.answer(pick(m.rnd, &m.reads))
			m.dispatch()
		}
	}
}

func TestNoHealthyKeyStarvesBesideKeysThatAlwaysFail(t *testing.T) {
	seeded.Check(t, func(t *rapid.T) {
		m := newModel(t, rapid.IntRange(20, 300).Draw(t, "keys"), rapid.IntRange(100, 300))
		// The smaller memory has no room for the failing keys' queues, so most of them are shelved.
		m.config.Memory, m.ranked = rapid.SampledFrom([]int{64 << 10, 1 << 24}).Draw(t, "memory"), rapid.Bool().Draw(t, "ranked")
		inFront := rapid.Bool().Draw(t, "the failing keys come first")
		failing, healthy := lo.FilterReject(m.rows(), func(r *row, _ int) bool { return lo.Ternary(inFront, r.key < 100, r.key%5 < 2) })
		for _, r := range m.rows() {
			r.rank, r.tenant, r.flaky = uint8(m.rnd.IntN(3)), fmt.Sprint(r.key%3), m.rnd.IntN(12)/9*m.rnd.IntN(4)
		}
		for _, r := range failing {
			r.poison = spillway.Unavailable
		}
		m.start()
		for range rapid.IntRange(0, 3).Draw(t, "crashes and outages") {
			for _, m.down = range []spillway.Class{spillway.Unavailable, ""} {
				for range m.rnd.IntN(200) {
					m.step()
				}
			}
			if m.rnd.IntN(2) == 0 {
				m.start()
			}
		}
		if !m.runUntil(func() bool { return lo.EveryBy(healthy, received) }) || m.count(spillway.Dead) > 0 {
			t.Fatalf("%d of %d healthy records were delivered, and %d died", lo.CountBy(healthy, received), len(healthy), m.count(spillway.Dead))
		}
		for _, r := range failing {
			r.poison = ""
		}
		m.finish()
	})
}

func TestAnUrgentRecordWaitsOnlyForItsKeyAndTheRestKeepAShare(t *testing.T) {
	seeded.Check(t, func(t *rapid.T) {
		m := newModel(t, 100, rapid.IntRange(400, 500))
		m.ranked, m.config.Batch, m.workers = true, 5, 1
		var needed []*row
		for _, rows := range m.parts {
			for i, r := range rows {
				r.key = uint64(i % 100)
				if r.key/10 == 7 {
					r.rank, needed = uint8(lo.Ternary(i >= len(rows)-100, 2, 0)), append(needed, r)
				}
			}
		}
		m.start()
		m.lookAhead()
		m.stepUntil(func() bool { return lo.EveryBy(needed, received) })
		if others := len(m.sent) - len(needed); others > len(needed)/2 || others < len(needed)/20 {
			t.Fatalf("%d other records went before the last of %d that are urgent or come before one", others, len(needed))
		}
		m.finish()
	})
}

func TestATenantThatFloodsOrIsBlockedDelaysNoOther(t *testing.T) {
	seeded.Check(t, func(t *rapid.T) {
		m := newModel(t, 1000, rapid.IntRange(300, 400))
		m.ranked, m.config.Memory, m.blocked = true, 128<<10, rapid.SampledFrom([]string{"", "flood"}).Draw(t, "blocked")
		others := lo.Filter(m.rows(), func(r *row, _ int) bool { return r.Offset >= int64(len(m.parts[r.Part])*4/5) })
		for _, r := range m.rows() {
			r.tenant, r.size = "flood", 100
		}
		for i, r := range others {
			r.tenant = fmt.Sprint(i % 10)
		}
		m.start()
		m.lookAhead()
		m.stepUntil(func() bool { return lo.EveryBy(others, received) })
		if flood := len(m.sent) - len(others); flood > len(others)/2 {
			t.Fatalf("the flood had %d calls before the others' %d were made", flood, len(others))
		}
		m.blocked = ""
		m.finish()
	})
}

func TestTenantsPastTheLimitShare(t *testing.T) {
	seeded.Check(t, func(t *rapid.T) {
		s := New(Config{})
		s.SetRanked(true, true)
		p, n := s.part(0), MostTenants+rapid.IntRange(1, 200).Draw(t, "more")
		for i := range n {
			s.count(p, s.tenant(fmt.Sprint(i)), 1)
		}
		if len(s.tenants) > 1+MostTenants+sharedTenants || !s.tenant(fmt.Sprint(n-1)).Shared || lo.SumBy(s.tenants, (*Tenant).Backlog) != n {
			t.Fatalf("%d tenants for %d names", len(s.tenants), n)
		}
		s.clearBacklog(p)
		if late := s.tenant("late"); late.Shared || !slices.Contains(s.tenants, late) {
			t.Fatal("a tenant without records keeps its place from a new one")
		}
	})
}
