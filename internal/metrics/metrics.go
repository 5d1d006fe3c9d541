// Package metrics gives a process's work, its spills' ledgers and their groups'
// lag to Prometheus. The names are a promise: docs/reference/monitoring.md lists them.
//
// What could not be measured is left out, never shown as zero or as its last value.
package metrics

import (
	"context"
	"fmt"
	"net/http"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/spillway/spillway/internal/store"
	"github.com/spillway/spillway/source"
	"github.com/spillway/spillway/staging"
	"github.com/spillway/spillway/watch"
)

// storeTimeout is how long a scrape waits for the store.
const storeTimeout = 3 * time.Second

// Config says what to measure.
type Config struct {
	// Store returns the store. It is called for each use, one call at a time.
	Store func(context.Context) (*staging.Store, error)
	// OpenSource connects to a spill's broker. The exporter closes the source.
	OpenSource func(context.Context, *store.Spill) (source.Source, error)
	// Spill is the only one to show; empty for all in the store.
	Spill string
}

// Exporter serves /metrics, /healthz and /readyz. It must be closed.
type Exporter struct {
	http.Handler
	config   Config
	registry *prometheus.Registry
	ctx      context.Context
	stop     context.CancelFunc
	monitors sync.WaitGroup

	mu     sync.Mutex
	groups map[string]*group // By the spill's UUID.
	// round is nil unless the process watches.
	round *watch.Round
}

// New returns an exporter. It asks nothing of the store or a broker before the first scrape.
func New(c Config) *Exporter {
	e := &Exporter{config: c, registry: prometheus.NewRegistry(), groups: map[string]*group{}}
	e.ctx, e.stop = context.WithCancel(context.Background())
	e.registry.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}), collector(e.collect))
	mux := http.NewServeMux()
	mux.Handle("GET /metrics", promhttp.HandlerFor(e.registry, promhttp.HandlerOpts{MaxRequestsInFlight: 8}))
	mux.HandleFunc("GET /healthz", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintln(w, "ok") })
	mux.HandleFunc("GET /readyz", func(w http.ResponseWriter, r *http.Request) {
		ctx, cancel := context.WithTimeout(r.Context(), storeTimeout)
		defer cancel()
		if _, err := e.spills(ctx); err != nil {
			http.Error(w, "the store does not answer", http.StatusServiceUnavailable)
			return
		}
		fmt.Fprintln(w, "ok")
	})
	e.Handler = mux
	return e
}

// Close stops watching the brokers.
func (e *Exporter) Close() error {
	e.mu.Lock()
	e.stop()
	e.mu.Unlock()
	e.monitors.Wait()
	return nil
}

// collector makes its metrics afresh at each scrape.
type collector func(sink)

func (collector) Describe(chan<- *prometheus.Desc)      {}
func (c collector) Collect(ch chan<- prometheus.Metric) { c(ch) }

// sink takes the samples of one scrape.
type sink chan<- prometheus.Metric

// metric is a family of series.
type metric struct {
	desc *prometheus.Desc
	kind prometheus.ValueType
}

func gauge(name, help string, labels ...string) metric {
	return metric{prometheus.NewDesc("spillway_"+name, help, labels, nil), prometheus.GaugeValue}
}

func counter(name, help string, labels ...string) metric {
	return metric{prometheus.NewDesc("spillway_"+name+"_total", help, labels, nil), prometheus.CounterValue}
}

// put adds a sample, unless a label is not UTF-8.
func (o sink) put(m metric, value float64, labels ...string) {
	if sample, err := prometheus.NewConstMetric(m.desc, m.kind, value, labels...); err == nil {
		o <- sample
	}
}

func boolValue(b bool) float64 {
	if b {
		return 1
	}
	return 0
}
