package store

import (
	"cmp"
	"context"
	"encoding/json"
	"time"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/database"
)

const (
	sampleEvery = 2 * time.Second
	// maxSamples bounds a spill's history. Past it, some of the older samples are deleted.
	maxSamples = 1500
)

// Sample is a spill at one moment. Workers take one as they join, as they
// leave, and every two seconds between. Throughput is the difference of two.
type Sample struct {
	At     time.Time                `json:"at"`
	Staged int64                    `json:"staged"`
	States map[spillway.State]int64 `json:"states"`
	// Replays is how many were running. The fields below are theirs, and zero without one.
	Replays        int     `json:"replays"`
	Workers        int     `json:"workers"`
	Busy           int     `json:"busy"`
	LatencySeconds float64 `json:"latency_seconds"`
	BreakerOpen    bool    `json:"breaker_open"`
}

var sampleTable = database.Table{Name: "spillway_samples", Keys: []string{"spill", "taken_at"}, Columns: []string{"sample"}}

// Samples returns the spill's history after a time, oldest first.
func (s *Spill) Samples(ctx context.Context, after time.Time) (samples []Sample, err error) {
	var damaged error
	err = s.db.Read(ctx, func(c *database.Conn) error {
		samples = nil
		var source string
		return c.Query("SELECT sample FROM spillway_samples WHERE spill = ? AND taken_at > ? ORDER BY taken_at", []any{s.ID, after.UnixMilli()}, []any{&source}, func() bool {
			samples = append(samples, Sample{})
			damaged = s.fromJSON("a sample", source, &samples[len(samples)-1])
			return damaged == nil
		})
	})
	return samples, cmp.Or(err, damaged)
}

func (w *Worker) keepSampling(ctx context.Context) {
	ticker := time.NewTicker(sampleEvery)
	defer ticker.Stop()
	for n := 0; w.Err() == nil && w.role != Watcher; n++ {
		w.sample(ctx)
		if n%100 == 1 {
			_ = w.spill.downsample(ctx) // The next time will do.
		}
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		}
	}
}

// sample adds to the history, unless an older worker does. A sample that fails leaves only a gap in a chart.
func (w *Worker) sample(ctx context.Context) {
	if w.role == Watcher {
		return
	}
	snap, err := w.spill.Snapshot(ctx)
	if err != nil {
		return
	}
	sample := Sample{At: snap.Now.UTC(), States: map[spillway.State]int64{}}
	timed := 0
	for _, other := range snap.Workers {
		if other.Live && other.ID < w.ID {
			return
		}
		var report struct {
			Workers, Busy int
			Latency       float64 `json:"latency_seconds"`
			Breaker       string
		}
		if other.Live && other.Role == Replayer && json.Unmarshal(other.Report, &report) == nil {
			sample.Replays++
			sample.Workers, sample.Busy = sample.Workers+report.Workers, sample.Busy+report.Busy
			sample.BreakerOpen = sample.BreakerOpen || report.Breaker != "" && report.Breaker != "closed"
			if report.Latency > 0 {
				timed++
				sample.LatencySeconds += (report.Latency - sample.LatencySeconds) / float64(timed)
			}
		}
	}
	for _, state := range spillway.States() {
		sample.States[state] = snap.Count(state)
		sample.Staged += snap.Count(state)
	}
	_ = w.spill.db.Statement(ctx, func(c *database.Conn) error {
		return c.Insert(sampleTable, [][]any{{w.spill.ID, sample.At.UnixMilli(), toJSON(sample)}})
	})
}

// downsample bounds the history, and keeps its whole span and its latest samples.
func (s *Spill) downsample(ctx context.Context) error {
	return s.db.Statement(ctx, func(c *database.Conn) error {
		times, err := c.Numbers("SELECT taken_at FROM spillway_samples WHERE spill = ? ORDER BY taken_at", s.ID)
		if err != nil || len(times) <= maxSamples {
			return err
		}
		// The older ones keep an even spacing, so that the start of an incident does not lose samples each time.
		older := times[:len(times)-maxSamples/3]
		gap, kept := (older[len(older)-1]-older[0])/(maxSamples/3), older[0]
		var drop []int64
		for _, at := range older[1:] {
			if at-kept < gap {
				drop = append(drop, at)
			} else {
				kept = at
			}
		}
		_, err = c.Exec("DELETE FROM spillway_samples WHERE spill = ? AND taken_at "+database.In(drop), s.ID)
		return err
	})
}
