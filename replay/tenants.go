package replay

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/samber/lo"

	"github.com/spillway/spillway/internal/text"
	"github.com/spillway/spillway/replay/internal/schedule"
)

const (
	// A tenant may have firstCalls in flight, and one more for each that has succeeded.
	firstCalls = 2
	// silentCalls is how many it may have begun since its last success, once one of them is overdue: enough to open its breaker.
	silentCalls = 24
	// After so many failures in a row, a tenant's calls say nothing of the number of workers.
	ownFailures = 3
	// Fewer than fewTenants that fail are left to their own breakers, even if they are all that have work.
	fewTenants = 5
	// namedTenants bounds the list in [Tenants].
	namedTenants = 10
)

// Tenants is where the tenants of a replay's partitions stand.
type Tenants struct {
	// Behind counts those with pending records, and Down those of them whose calls do not get through.
	Behind int `json:"behind"`
	Down   int `json:"down"`
	// Named has up to ten: first those that are down, and then those with the most pending.
	Named []Tenant `json:"named"`
}

// Tenant is one value of [Priorities.Tenant].
type Tenant struct {
	// Name is safe to print. It is empty for the records without a value, and where Shared is set.
	Name string `json:"name"`
	// Shared means some of the tenants past the first thousand, which are treated as one.
	Shared bool `json:"shared,omitempty"`
	// Pending counts its records, as far as the replay has looked ahead.
	Pending int64 `json:"pending"`
	// Down means that its breaker is open, or that its calls hang. Note says so, or what else holds it back.
	Down bool   `json:"down"`
	Note string `json:"note,omitempty"`
}

// String names the tenant for a sentence.
func (t Tenant) String() string {
	if t.Shared {
		return "(several)"
	}
	return cmp.Or(t.Name, "(none)")
}

// tenantHealth is the health of one tenant, and its share of the workers.
type tenantHealth struct {
	*health
	// Of its calls in flight, busy hold a worker, and unanswered have begun since its last success.
	busy, unanswered int
	// earned counts its successes since its breaker opened, and failures its calls that failed since the last.
	earned, failures int
	// failingFrom is the latest call of any tenant that had begun when it first failed or hung, since its last success; or 0.
	failingFrom int64
	// silent is the age of its oldest overdue call after which none has succeeded, or 0.
	silent time.Duration
}

// healthOf returns nil unless tenants are kept apart. Those that are forwarded cannot be: one write takes them all.
func (s *session) healthOf(t *schedule.Tenant) *tenantHealth {
	if s.ranking == nil || s.ranking.tenant == nil || s.forwarder != nil {
		return nil
	}
	if t.Health == nil {
		t.Health = &tenantHealth{health: newHealth(s.opts.Breaker)}
	}
	return t.Health.(*tenantHealth)
}

// hasRoom reports whether a tenant may take one more worker. One that hangs must not have taken them all.
func (s *session) hasRoom(t *tenantHealth) bool {
	switch fixed := s.settings.Workers > 0; {
	case t.open: // The breaker allows one probe at a time.
		return true
	case t.busy >= firstCalls+t.earned || fixed && t.busy >= 4*(s.workers()-s.main.busy):
		return false
	case t.silent > 0 && fixed:
		return t.unanswered < max(firstCalls, min(silentCalls, s.workers()/4))
	}
	return t.silent == 0 || t.unanswered < silentCalls
}

// downAlone reports whether the target has accepted another's call since a tenant began to fail.
func (s *session) downAlone(t *tenantHealth) bool {
	return t.failingFrom > 0 && s.main.accepted > t.failingFrom
}

// allTenantsFail reports whether the whole target may be down: nine in ten of the tenants with work
// fail or hang, and no other has a call in flight. Those that are known to be down alone have no say.
func (s *session) allTenantsFail() bool {
	behind, failing := 0, 0
	for _, t := range s.sched.Tenants() {
		switch h, called := t.Health.(*tenantHealth); {
		case t.Backlog() == 0 || called && s.downAlone(h):
			continue
		case called && h.failingFrom > 0:
			failing++
		case called && h.busy > 0:
			return false
		}
		behind++
	}
	return failing >= fewTenants && failing*10 >= behind*9
}

// watchTenants ticks their health, and returns what a person should hear of them. The caller holds mu.
func (s *session) watchTenants(now time.Time) (messages []string) {
	s.allFail = s.allTenantsFail()
	for _, t := range s.sched.Tenants() {
		h, ok := t.Health.(*tenantHealth)
		if !ok {
			continue
		}
		if h.silent = 0; t.Shared && !s.toldShared {
			s.toldShared = true
			messages = append(messages, fmt.Sprintf("More than %s tenants have work. The rest are treated in groups, so one of them that fails can slow its group, and make dead letters with a 500.", text.Count(schedule.MostTenants)))
		}
		opened, closed := s.followBreaker(h.health, h.tick(now, s.settings.SlowCall), t)
		if t.Down = h.open; opened {
			h.earned = 0
		}
		switch name := nameOf(t).String(); {
		case s.main.open || !opened && !closed || !s.tenantNews.AllowN(now, 1): // Status has them all.
		case opened:
			messages = append(messages, "Tenant "+name+" is down: "+h.whyOpen()+". Its records wait and are probed, and the other tenants go on.")
		default:
			messages = append(messages, "Tenant "+name+" is back.")
		}
	}
	return messages
}

func nameOf(t *schedule.Tenant) Tenant {
	return Tenant{Name: text.Clip(text.Safe(t.Name), 80), Shared: t.Shared}
}

// tenants returns nil without [Priorities.Tenant].
func (s *session) tenants(now time.Time) *Tenants {
	if s.ranking == nil || s.ranking.tenant == nil {
		return nil
	}
	all := []Tenant{}
	for _, t := range s.sched.Tenants() {
		if t.Backlog() == 0 {
			continue
		}
		one := nameOf(t)
		one.Pending = int64(t.Backlog())
		switch h, called := t.Health.(*tenantHealth); {
		case !called:
		case !h.circuit.Since.IsZero():
			one.Down, one.Note = true, "breaker open for "+text.Duration(now.Sub(h.circuit.Since).Round(time.Second))+": "+h.whyOpen()
		case h.silent > min(h.slowCall, leastSlowCall):
			one.Down, one.Note = h.silent > h.slowCall && h.unanswered >= firstCalls, "no answer for "+text.Duration(h.silent.Round(time.Second))
		default:
			if one.Note = h.whyThrottled(now); one.Note == "" && h.failures >= ownFailures {
				one.Note = "its last " + text.Plural(int64(h.failures), "call") + " failed (" + text.Clip(h.lastError, 200) + ")"
			}
		}
		all = append(all, one)
	}
	slices.SortStableFunc(all, func(a, b Tenant) int {
		return cmp.Or(cmp.Compare(lo.Ternary(a.Down, 0, 1), lo.Ternary(b.Down, 0, 1)), cmp.Compare(b.Pending, a.Pending))
	})
	return &Tenants{Behind: len(all), Down: lo.CountBy(all, func(t Tenant) bool { return t.Down }), Named: all[:min(len(all), namedTenants)]}
}

// note says which tenants are down, or returns "".
func (t *Tenants) note() string {
	if t == nil || t.Down == 0 {
		return ""
	}
	if t.Down == 1 {
		return "tenant " + t.Named[0].String() + " is down"
	}
	return text.Count(int64(t.Down)) + " tenants are down, such as " + t.Named[0].String()
}
