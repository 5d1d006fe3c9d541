package main

import (
	"slices"
	"time"

	"github.com/samber/lo"
)

// sample is one run of one contender.
type sample struct {
	// Records is how many were handled in Seconds.
	Records int64   `json:"records"`
	Seconds float64 `json:"seconds"`
	// Steady is the rate between 30% and 90% of the records, where progress was followed.
	Steady float64 `json:"steady_rate,omitempty"`
	CPU    float64 `json:"cpu_seconds"`
	Peak   int64   `json:"peak_bytes"`
	// Room is the bytes that a drain's output takes, and Topic those that its topic takes at the broker.
	Room  int64 `json:"room_bytes,omitempty"`
	Topic int64 `json:"topic_bytes,omitempty"`
	// Latency is the mean time that the HTTP target took for a request.
	Latency float64 `json:"latency_seconds,omitempty"`
	// Wait99 is the seconds within which 99% of the arrivals were delivered, and LateUntil the second in which the last came that was late.
	Wait99    float64 `json:"wait_99_seconds,omitempty"`
	LateUntil float64 `json:"late_until_seconds,omitempty"`
}

func (s sample) rate() float64    { return float64(s.Records) / s.Seconds }
func (s sample) best() float64    { return max(s.rate(), s.Steady) }
func (s sample) seconds() float64 { return s.Seconds }

func (s sample) roomMegabytes() float64  { return float64(s.Room) / 1e6 }
func (s sample) topicMegabytes() float64 { return float64(s.Topic) / 1e6 }

type point struct {
	at      time.Time
	records int64
}

// sampleOf times a run from its first point. A run that was over by then is timed from its start.
func sampleOf(progress []point, began time.Time) sample {
	first, last := progress[0], progress[len(progress)-1]
	if len(progress) == 1 {
		first = point{began, 0}
	}
	s := sample{Records: last.records - first.records, Seconds: last.at.Sub(first.at).Seconds()}
	reach := func(percent int64) point {
		return progress[slices.IndexFunc(progress, func(p point) bool { return p.records*100 >= last.records*percent })]
	}
	if from, to := reach(30), reach(90); to.at.After(from.at) {
		s.Steady = float64(to.records-from.records) / to.at.Sub(from.at).Seconds()
	}
	return s
}

type spread struct{ low, median, high float64 }

// spreadOf needs at least one sample.
func spreadOf(samples []sample, figure func(sample) float64) spread {
	values := lo.Map(samples, func(s sample, _ int) float64 { return figure(s) })
	slices.Sort(values)
	n := len(values)
	return spread{values[0], (values[(n-1)/2] + values[n/2]) / 2, values[n-1]}
}
