package metrics

import (
	"context"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/spillway/spillway/internal/concurrent"
	"github.com/spillway/spillway/internal/store"
	"github.com/spillway/spillway/internal/text/naming"
	"github.com/spillway/spillway/lag"
	"github.com/spillway/spillway/source"
)

// measureEvery is how often a group is measured. Rebalances between two measurements count as one.
const measureEvery = 5 * time.Second

// lagMetrics are those of a group at its broker.
type lagMetrics struct{ up, records, age, retentionUsed, members, rebalances metric }

var spillLag = newLagMetrics("spill")

// newLagMetrics takes the labels that name the group.
func newLagMetrics(names ...string) lagMetrics {
	and := func(labels ...string) []string { return slices.Concat(names, labels) }
	return lagMetrics{
		up:            gauge("broker_up", "Whether the last measurement of the group's lag succeeded.", names...),
		records:       gauge("lag_records", "Records at the broker that the group has not passed. Staged work is not among them.", and("topic", "partition")...),
		age:           gauge("lag_age_seconds", "The age of the oldest record that waits at the broker.", and("topic", "partition")...),
		retentionUsed: gauge("retention_used_ratio", "How much of its retention, by time or by size, the topic's oldest waiting record has used.", and("topic")...),
		members:       gauge("group_members", "Live members of the application's group.", names...),
		rebalances:    counter("group_rebalances", "Changes seen in the group's members or their partitions.", names...),
	}
}

// put adds a measurement. report is nil if that failed.
func (m lagMetrics) put(o sink, report *lag.Report, rebalances int, names ...string) {
	and := func(labels ...string) []string { return slices.Concat(names, labels) }
	o.put(m.up, boolValue(report != nil), names...)
	if report == nil {
		return
	}
	o.put(m.rebalances, float64(rebalances), names...)
	if report.Consumers != nil {
		o.put(m.members, float64(*report.Consumers), names...)
	}
	for _, p := range report.Partitions {
		if p.Lag != nil {
			o.put(m.records, float64(*p.Lag), and(p.Topic, strconv.Itoa(int(p.Number)))...)
		}
		if p.AgeSeconds != nil {
			o.put(m.age, *p.AgeSeconds, and(p.Topic, strconv.Itoa(int(p.Number)))...)
		}
	}
	for _, topic := range report.Topics {
		if used := report.RetentionUsed(topic); used != nil {
			o.put(m.retentionUsed, *used, and(topic.Name)...)
		}
	}
}

// group is the latest measurement of a spill's group.
type group struct {
	spill string
	stop  context.CancelFunc

	mu         sync.Mutex
	measured   bool
	report     *lag.Report // nil after a failure.
	assignment *string
	rebalances int
}

// monitor begins to measure a spill's lag, in the background, so that a slow broker delays no scrape.
func (e *Exporter) monitor(sp *store.Spill, snap *store.Snapshot) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.groups[sp.UUID] != nil || e.round != nil || e.ctx.Err() != nil || len(snap.Partitions) == 0 || snap.Settings.Imported != "" {
		return
	}
	opts := lag.Options{Group: sp.Group, Topics: snap.Topics()}
	ctx, stop := context.WithCancel(e.ctx)
	g := &group{spill: sp.Name, stop: stop}
	e.groups[sp.UUID] = g
	e.monitors.Go(func() {
		var src source.Source
		for ctx.Err() == nil {
			var report *lag.Report
			if src == nil {
				if opened, err := e.config.OpenSource(ctx, sp); err == nil {
					src = opened
					defer src.Close()
				}
			}
			if _, isLog := src.(source.Log); isLog && sp.Group == "" {
				return // A plain copy has no lag.
			}
			if src != nil {
				once, cancel := context.WithTimeout(ctx, 4*measureEvery)
				if measured, err := lag.Measure(once, src, opts); err == nil {
					report = measured
				}
				cancel()
			}
			g.record(report)
			_ = concurrent.Sleep(ctx, measureEvery) // The loop sees the end.
		}
	})
}

func (g *group) record(report *lag.Report) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.measured, g.report = true, report
	if report == nil {
		return
	}
	assignment := naming.AssignmentOf(report.Members)
	if g.assignment != nil && *g.assignment != assignment {
		g.rebalances++
	}
	g.assignment = &assignment
}

func (g *group) put(o sink) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.measured {
		spillLag.put(o, g.report, g.rebalances, g.spill)
	}
}
