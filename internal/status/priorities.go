package status

import (
	"time"

	"github.com/samber/lo"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/store"
	"github.com/spillway/spillway/internal/text"
)

// Priorities are those that a spill remembers.
type Priorities struct {
	First            []string  `json:"first,omitempty"`
	FreshFirst       bool      `json:"fresh_first,omitempty"`
	Tenant           string    `json:"tenant,omitempty"`
	MaxAgeSeconds    float64   `json:"max_age_seconds,omitempty"`
	RetryDeadSeconds []float64 `json:"retry_dead_seconds,omitempty"`
	// Flags says the same as a command line would.
	Flags string `json:"flags"`
}

func prioritiesOf(p store.Priorities) *Priorities {
	if p.String() == "" {
		return nil
	}
	waits := lo.Map(p.RetryDead, func(wait time.Duration, _ int) float64 { return wait.Seconds() })
	return &Priorities{p.First, p.FreshFirst, p.Tenant, p.MaxAge.Seconds(), waits, p.String()}
}

// tenantSteps says what becomes of the tenants that are down.
func (s *Status) tenantSteps() []Step {
	for _, w := range s.Running {
		if t := lo.FromPtr(w.Progress).Tenants; t != nil && t.Down > 1 && t.Down == t.Behind {
			return []Step{{Why: "Every tenant with pending records is down, so see to the target as a whole too. Those records go on by themselves once it answers."}}
		} else if t != nil && t.Down > 0 {
			return []Step{{Why: "See to the target of tenant " + t.Named[0].String() + lo.Ternary(t.Down > 1, ", and of the others that are down", "") +
				". Those records stay pending, and go on by themselves once it answers."}}
		}
	}
	return nil
}

// retryDeadSteps says that dead letters may need no one.
func (s *Status) retryDeadSteps() []Step {
	waits := s.Snapshot.Settings.Priorities.RetryDead
	if len(waits) == 0 || s.States[spillway.Dead] == 0 {
		return nil
	}
	retries := "While a replay runs, it redrives each dead letter after " + text.Durations(waits)
	return []Step{Step{Why: retries + " (--retry-dead), and then leaves it to you."}.onPage(retries+", and then leaves it to you.", PrioritiesButton)}
}
