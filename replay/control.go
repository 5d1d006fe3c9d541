package replay

import (
	"cmp"
	"context"
	"math"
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
	Rate            float64 `json:"rate"`
	Workers         int     `json:"workers"`
	SlowCallSeconds float64 `json:"slow_call_seconds"`
	// Replays is how many are running.
	Replays int `json:"replays"`
}

// Tuning is a change of controls. A nil field stays as it is.
type Tuning struct {
	Rate     *float64
	Workers  *int
	SlowCall *time.Duration
}

// Pause keeps the spill's replays from beginning calls, also those that start later, until [Resume].
func Pause(ctx context.Context, st *staging.Store, spill string) (Controls, error) {
	return control(ctx, st, spill, "pause", func(s *store.Settings, _ int) error {
		s.Paused = true
		return nil
	})
}

// Resume ends a pause.
func Resume(ctx context.Context, st *staging.Store, spill string) (Controls, error) {
	return control(ctx, st, spill, "resume", func(s *store.Settings, _ int) error {
		s.Paused = false
		return nil
	})
}

// Tune changes the controls of the spill's running replays. It is wrong usage where none runs, since a replay that starts alone goes by its own options.
func Tune(ctx context.Context, st *staging.Store, spill string, t Tuning) (Controls, error) {
	return control(ctx, st, spill, "tune", func(s *store.Settings, replays int) error {
		s.Rate = *cmp.Or(t.Rate, &s.Rate)
		s.Workers = *cmp.Or(t.Workers, &s.Workers)
		s.SlowCall = *cmp.Or(t.SlowCall, &s.SlowCall)
		switch err := checkControls(s.Rate, s.Workers); {
		case err != nil:
			return err
		case t == Tuning{}:
			return errkind.Usage("say what to change: --rate, --workers or --slow-call")
		case s.SlowCall < 0:
			return errkind.Usage("--slow-call must be above 0")
		case replays == 0:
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

func control(ctx context.Context, st *staging.Store, spill, action string, change func(s *store.Settings, replays int) error) (c Controls, err error) {
	sp, err := store.Of(st).Spill(ctx, spill)
	if err != nil {
		return c, err
	}
	snap, err := sp.Snapshot(ctx)
	if err != nil {
		return c, err
	}
	replays := len(snap.Live(store.Replayer))
	err = sp.Update(ctx, store.Lock{Spill: true}, func(tx *store.Tx) error {
		s := tx.Settings
		if err := change(s, replays); err != nil {
			return err
		}
		c = Controls{sp.Name, s.Paused, s.Rate, s.Workers, slowCall(s).Seconds(), replays}
		_, err := tx.Audit(action, c)
		return err
	})
	return c, err
}
