package replay

import (
	"cmp"
	"slices"
	"time"

	"github.com/samber/lo"

	"github.com/spillway/spillway/internal/text"
	"github.com/spillway/spillway/replay/internal/schedule"
)

const (
	// A tenant may have firstCalls in flight, and one more for each that has succeeded.
	firstCalls = 2
	// silentCalls is how many it may have while one is overdue and no later one has succeeded: enough to open its breaker.
	silentCalls = 24
	// After so many failures in a row, a tenant's calls no longer speak for the whole target.
	ownFailures = 3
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

// tenantGate is the gate of one tenant.
type tenantGate struct {
	*gate
	// calls counts those in flight, and busy those of them that hold a worker.
	calls, busy int
	// earned counts its successes since its breaker opened, and failures its calls that failed since the last.
	earned, failures int
	// sampled means that one of its calls is counted by the whole target's breaker. With one at a time, each tenant has an equal say there.
	sampled bool
	// silent is the age of its oldest overdue call after which none has succeeded, or 0.
	silent time.Duration
}

// gateOf returns nil unless tenants are kept apart. Those that are forwarded cannot be: one write takes them all.
func (s *session) gateOf(t *schedule.Tenant) *tenantGate {
	if s.ranking == nil || s.ranking.tenant == nil || s.forwarder != nil {
		return nil
	}
	if t.Gate == nil {
		t.Gate = &tenantGate{gate: newGate(s.opts.Breaker)}
	}
	return t.Gate.(*tenantGate)
}

// hasRoom reports whether a tenant may take one more worker. One that hangs must not have taken them all.
func (s *session) hasRoom(t *tenantGate) bool {
	switch {
	case t.open: // The breaker allows one probe at a time.
		return true
	case t.busy >= firstCalls+t.earned || t.silent > 0 && t.calls >= silentCalls:
		return false
	}
	return s.settings.Workers == 0 || t.busy < 4*(s.workers()-s.main.busy)
}

// watchTenants ticks their gates, and returns what a person should hear of them. The caller holds mu.
func (s *session) watchTenants(now time.Time) (messages []string) {
	for _, t := range s.sched.Tenants() {
		g, ok := t.Gate.(*tenantGate)
		if !ok {
			continue
		}
		g.silent = 0
		opened, closed := s.followBreaker(g.gate, g.tick(now, s.settings.SlowCall), t)
		if t.Down = g.open; opened {
			g.earned = 0
		}
		switch name := nameOf(t).String(); {
		case s.main.open || !opened && !closed || !s.tenantNews.AllowN(now, 1): // Status has them all.
		case opened:
			messages = append(messages, "Tenant "+name+" is down: "+g.whyOpen()+". Its records wait and are probed, and the other tenants go on.")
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
		switch g, called := t.Gate.(*tenantGate); {
		case !called:
		case !g.circuit.Since.IsZero():
			one.Down, one.Note = true, "breaker open for "+text.Duration(now.Sub(g.circuit.Since).Round(time.Second))+": "+g.whyOpen()
		case g.silent > g.slowCall:
			one.Down, one.Note = true, "no answer for "+text.Duration(g.silent.Round(time.Second))
		default:
			if one.Note = g.whyThrottled(now); one.Note == "" && g.failures >= ownFailures {
				one.Note = "its last " + text.Plural(int64(g.failures), "call") + " failed (" + text.Clip(g.lastError, 200) + ")"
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
