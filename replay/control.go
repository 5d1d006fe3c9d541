package replay

import (
	"cmp"
	"context"
	"math"
	"strings"
	"time"

	"github.com/spillway/spillway/internal/errkind"
	"github.com/spillway/spillway/internal/store"
	"github.com/spillway/spillway/staging"
)

// Controls are what can be changed while replays run. A change reaches every replay of the spill within two seconds.
type Controls struct {
	Spill  string `json:"spill"`
	Paused bool   `json:"paused"`
	// Rate is 0 for no limit, and Workers 0 for automatic.
	Rate    float64 `json:"rate"`
	Workers int     `json:"workers"`
	// SlowCallSeconds is the least time after which a call is slow. With SlowCallAuto, that rises with the target's mean latency.
	SlowCallSeconds float64 `json:"slow_call_seconds"`
	SlowCallAuto    bool    `json:"slow_call_auto"`
	// Priorities are those that the spill remembers, as the flags that set them. Note warns of a field that
	// they read and no record has, and of what they cannot do.
	Priorities string `json:"priorities,omitempty"`
	Note       string `json:"note,omitempty"`
	// Replays is how many are running.
	Replays int `json:"replays"`
}

// Tuning is a change of controls. A nil field stays as it is.
type Tuning struct {
	Rate       *float64
	Workers    *int
	SlowCall   *time.Duration
	Priorities *Priorities
}

// Pause keeps the spill's replays from beginning calls, also those that start later, until [Resume].
func Pause(ctx context.Context, st *staging.Store, spill string) (Controls, error) {
	return control(ctx, st, spill, "pause", nil, func(s *store.Settings, _ int) error {
		s.Paused = true
		return nil
	})
}

// Resume ends a pause.
func Resume(ctx context.Context, st *staging.Store, spill string) (Controls, error) {
	return control(ctx, st, spill, "resume", nil, func(s *store.Settings, _ int) error {
		s.Paused = false
		return nil
	})
}

// Tune changes the controls of the spill's running replays. Where none runs, only priorities can be
// changed: for the rest, a replay that starts alone goes by its own options.
func Tune(ctx context.Context, st *staging.Store, spill string, t Tuning) (Controls, error) {
	return control(ctx, st, spill, "tune", t.Priorities, func(s *store.Settings, replays int) (err error) {
		if s.Priorities, err = t.Priorities.applyTo(s.Priorities); err != nil {
			return err
		}
		paces := t.Rate != nil || t.Workers != nil || t.SlowCall != nil
		s.Rate = *cmp.Or(t.Rate, &s.Rate)
		s.Workers = *cmp.Or(t.Workers, &s.Workers)
		s.SlowCall = *cmp.Or(t.SlowCall, &s.SlowCall)
		switch err := checkControls(s.Rate, s.Workers); {
		case err != nil:
			return err
		case !paces && !t.Priorities.given():
			return errkind.Usage("say what to change: --rate, --workers, --slow-call, --first, --fresh-first, --tenant, --max-age or --retry-dead")
		case s.SlowCall < 0:
			return errkind.Usage("--slow-call must be above 0")
		case paces && replays == 0:
			return errkind.Usage("no replay is running, so there is nothing to tune. Give the same flags to spillway replay")
		}
		return nil
	})
}

func checkControls(rate float64, workers int) error {
	switch {
	case workers < 0 || workers > MaxWorkers:
		return errkind.Usage("--workers must be auto, or from 1 to %d", MaxWorkers)
	case rate < 0 || math.IsNaN(rate) || math.IsInf(rate, 0):
		return errkind.Usage("--rate must be a positive number of records a second")
	}
	return nil
}

func control(ctx context.Context, st *staging.Store, spill, action string, priorities *Priorities, change func(s *store.Settings, replays int) error) (c Controls, err error) {
	sp, err := store.Of(st).Spill(ctx, spill)
	if err != nil {
		return c, err
	}
	snap, err := sp.Snapshot(ctx)
	if err != nil {
		return c, err
	}
	notes, err := missingFields(ctx, sp, snap, priorities)
	if err != nil {
		return c, err
	}
	replays, forwards := len(snap.Live(store.Replayer)), false
	err = sp.Update(ctx, store.Lock{Spill: true}, func(tx *store.Tx) error {
		s := tx.Settings
		if err := change(s, replays); err != nil {
			return err
		}
		c = Controls{
			Spill: sp.Name, Paused: s.Paused, Rate: s.Rate, Workers: s.Workers, Replays: replays, Priorities: s.Priorities.String(),
			SlowCallSeconds: cmp.Or(s.SlowCall, leastSlowCall).Seconds(), SlowCallAuto: s.SlowCall == 0,
		}
		forwards = s.Priorities.Ranks() && s.Rules != nil && s.Rules.Group != ""
		_, err := tx.Audit(action, c)
		return err
	})
	if forwards {
		notes = append(notes, forwardedPriorities)
	}
	c.Note = strings.Join(notes, " ")
	return c, err
}
