package status

import (
	"time"

	"github.com/samber/lo"

	"github.com/spillway/spillway/internal/store"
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
		if t := lo.FromPtr(w.Progress).Tenants; t != nil && t.Down > 0 {
			return []Step{{Why: "See to the target of tenant " + t.Named[0].String() + lo.Ternary(t.Down > 1, ", and of the others that are down", "") +
				". Those records stay pending, and go on by themselves once it answers."}}
		}
	}
	return nil
}
