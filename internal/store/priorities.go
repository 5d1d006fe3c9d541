package store

import (
	"strings"
	"time"

	"github.com/samber/lo"

	"github.com/spillway/spillway/internal/text"
)

// Priorities say what a spill's replays send first, drop for its age, and redrive. They may change while those run.
type Priorities struct {
	First      []string        `json:"first,omitempty"`
	FreshFirst bool            `json:"fresh_first,omitempty"`
	Tenant     string          `json:"tenant,omitempty"`
	MaxAge     time.Duration   `json:"max_age,omitempty"`
	RetryDead  []time.Duration `json:"retry_dead,omitempty"`
}

// Ranks reports whether some records go before others.
func (p Priorities) Ranks() bool { return len(p.First) > 0 || p.FreshFirst || p.Tenant != "" }

// String returns the flags that set them, or "".
func (p Priorities) String() string {
	flags := lo.Map(p.First, func(source string, _ int) string { return "--first " + text.ShellQuote(source) })
	if p.FreshFirst {
		flags = append(flags, "--fresh-first")
	}
	if p.Tenant != "" {
		flags = append(flags, "--tenant "+text.ShellQuote(p.Tenant))
	}
	if p.MaxAge > 0 {
		flags = append(flags, "--max-age "+text.Duration(p.MaxAge))
	}
	if len(p.RetryDead) > 0 {
		flags = append(flags, "--retry-dead "+text.Durations(p.RetryDead))
	}
	return strings.Join(flags, " ")
}
