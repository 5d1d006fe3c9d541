package metrics

import (
	"sync/atomic"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/samber/lo"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/breaker"
	"github.com/spillway/spillway/replay"
)

var (
	workersBusy  = gauge("workers_busy", "This process's calls in flight that hold a worker.", "spill")
	excused      = gauge("excused_calls", "This process's calls in flight that have taken so long that they hold no worker.", "spill")
	tenants      = gauge("tenants", "The tenants that this process has pending records of (behind), and those of them that are down.", "spill", "state")
	workersMax   = gauge("workers_max", "How many calls this process may have in flight now.", "spill")
	queueRoom    = gauge("queue_room_records", "How many more records fit in this process's memory budget.", "spill")
	failing      = gauge("failing_records", "Records that have failed and wait for a retry.", "spill")
	breakerState = gauge("breaker_state", "1 for the state that the breaker is in.", "spill", "state")
)

// Replay returns the functions by which a replay of the spill reports. It may be called once.
// From then on that spill is the one shown, whatever Config.Spill guessed. A replay that forwards delivers nothing by a send.
func (e *Exporter) Replay(spill string, forwards bool) (progress func(replay.Progress), observe func(replay.Call)) {
	e.mu.Lock()
	e.config.Spill = spill
	e.mu.Unlock()
	var last atomic.Pointer[replay.Progress]
	labels := prometheus.Labels{"spill": spill}
	sent := prometheus.NewCounterVec(prometheus.CounterOpts{
		Name: "spillway_sends_total", Help: "Records sent by this process, by outcome: delivered, forwarded, degraded, or the class of the failure.", ConstLabels: labels,
	}, []string{"outcome"})
	retries := prometheus.NewCounter(prometheus.CounterOpts{
		Name: "spillway_retries_total", Help: "Sends of records that had failed before.", ConstLabels: labels,
	})
	latency := prometheus.NewHistogram(prometheus.HistogramOpts{
		Name: "spillway_target_latency_seconds", Help: "Each record's time at the target, whatever the outcome.", ConstLabels: labels,
		Buckets: []float64{.001, .0025, .005, .01, .025, .05, .1, .25, .5, 1, 2.5, 5, 10, 30},
	})
	taken, degraded := sent.WithLabelValues(string(lo.Ternary(forwards, spillway.Forwarded, spillway.Delivered))), sent.WithLabelValues(string(spillway.Degraded))
	for _, class := range []spillway.Class{spillway.Rejected, spillway.Failed, spillway.Unavailable, spillway.Misconfigured} {
		sent.WithLabelValues(string(class)) // From zero, or a rate would miss the first.
	}
	e.registry.MustRegister(sent, retries, latency, collector(func(o sink) {
		p := last.Load()
		if p == nil {
			return
		}
		o.put(workersBusy, float64(p.Busy), spill)
		o.put(excused, float64(p.Excused), spill)
		if t := p.Tenants; t != nil { // Their names are no labels, since there may be any number.
			o.put(tenants, float64(t.Behind), spill, "behind")
			o.put(tenants, float64(t.Down), spill, "down")
		}
		o.put(workersMax, float64(p.Workers), spill)
		o.put(queueRoom, float64(p.QueueRoom), spill)
		o.put(failing, float64(p.Failing), spill)
		for _, state := range []breaker.State{breaker.Closed, breaker.Open, breaker.HalfOpen} {
			o.put(breakerState, boolValue(p.Breaker == state), spill, string(state))
		}
	}))
	return func(p replay.Progress) { last.Store(&p) }, func(c replay.Call) {
		switch {
		case c.Err != nil:
			sent.WithLabelValues(string(spillway.ClassOf(c.Err))).Inc()
		case c.Fallback:
			degraded.Inc()
		default:
			taken.Inc()
		}
		if c.Retry {
			retries.Inc()
		}
		if !c.Fallback {
			latency.Observe(c.Took.Seconds())
		}
	}
}
