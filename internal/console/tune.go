package console

import (
	"cmp"
	"context"
	"strings"
	"time"

	"github.com/samber/lo"

	"github.com/spillway/spillway/internal/errkind"
	"github.com/spillway/spillway/internal/store"
	"github.com/spillway/spillway/internal/text"
	"github.com/spillway/spillway/replay"
)

// tuning is what can be tuned. Zero is no limit, automatic, and the default.
type tuning struct {
	Rate     *float64 `json:"rate"`
	Workers  *int     `json:"workers"`
	SlowCall *float64 `json:"slow_call_seconds"`
}

type tuneBody struct {
	confirmation
	tuning
	Priorities *priorities `json:"priorities"`
}

// priorities are written as their flags are. One that is left out stays as it is, and an empty one is removed.
type priorities struct {
	First      []string `json:"first"`
	FreshFirst *bool    `json:"fresh_first"`
	Tenant     *string  `json:"tenant"`
	MaxAge     *string  `json:"max_age"`
	RetryDead  *string  `json:"retry_dead"`
}

func prioritiesOf(p store.Priorities) priorities {
	return priorities{append([]string{}, p.First...), &p.FreshFirst, &p.Tenant, new(lo.Ternary(p.MaxAge > 0, text.Duration(p.MaxAge), "")), new(text.Durations(p.RetryDead))}
}

func (p *priorities) parse() (*replay.Priorities, error) {
	if p == nil {
		return nil, nil
	}
	parsed := &replay.Priorities{First: p.First, FreshFirst: p.FreshFirst, Tenant: p.Tenant}
	if p.MaxAge != nil {
		age, err := text.ParseDurationOrNone(cmp.Or(strings.TrimSpace(*p.MaxAge), "none"))
		if parsed.MaxAge = &age; err != nil {
			return nil, errkind.Usage("max_age: %v", err)
		}
	}
	if p.RetryDead != nil {
		waits, err := text.ParseDurationsOrNone(cmp.Or(strings.TrimSpace(*p.RetryDead), "none"))
		if parsed.RetryDead = waits; err != nil {
			return nil, errkind.Usage("retry_dead: %v", err)
		}
	}
	return parsed, nil
}

func tune(ctx context.Context, c call, b tuneBody) (any, error) {
	if b.tuning == (tuning{}) && b.Priorities == nil {
		return nil, errkind.Usage("nothing was changed: give a new rate, workers, slow_call_seconds or priorities")
	}
	priorities, err := b.Priorities.parse()
	if err != nil {
		return nil, err
	}
	t := replay.Tuning{Rate: b.Rate, Workers: b.Workers, Priorities: priorities}
	if b.SlowCall != nil {
		if *b.SlowCall < 0 || *b.SlowCall > 86400 {
			return nil, errkind.Usage("slow_call_seconds must be from 0 to 86400")
		}
		t.SlowCall = new(time.Duration(*b.SlowCall * float64(time.Second)))
	}
	return replay.Tune(ctx, c.store, c.spill.Name, t)
}
