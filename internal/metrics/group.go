package metrics

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/samber/lo"

	"github.com/spillway/spillway/internal/concurrent"
	"github.com/spillway/spillway/internal/store"
	"github.com/spillway/spillway/lag"
	"github.com/spillway/spillway/source"
)

// measureEvery is how often a group is measured. Rebalances between two measurements count as one.
const measureEvery = 5 * time.Second

var (
	brokerUp      = gauge("broker_up", "Whether the last measurement of the group's lag succeeded.", "spill")
	lagRecords    = gauge("lag_records", "Records at the broker that the group has not passed. Staged work is not among them.", "spill", "topic", "partition")
	lagAge        = gauge("lag_age_seconds", "The age of the oldest record that waits at the broker.", "spill", "topic", "partition")
	retentionUsed = gauge("retention_used_ratio", "How much of its retention, by time or by size, the topic's oldest waiting record has used.", "spill", "topic")
	members       = gauge("group_members", "Live members of the application's group.", "spill")
	rebalances    = counter("group_rebalances", "Changes seen in the group's members or their partitions.", "spill")
)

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
	if e.groups[sp.UUID] != nil || e.ctx.Err() != nil || len(snap.Partitions) == 0 || snap.Settings.Imported != "" {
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
	lines := lo.Map(report.Members, func(m source.Member, _ int) string { return fmt.Sprint(m.ID, m.Assigned) })
	slices.Sort(lines)
	assignment := strings.Join(lines, "\n")
	if g.assignment != nil && *g.assignment != assignment {
		g.rebalances++
	}
	g.assignment = &assignment
}

func (g *group) put(o sink) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.measured {
		o.put(brokerUp, boolValue(g.report != nil), g.spill)
	}
	if g.report == nil {
		return
	}
	o.put(rebalances, float64(g.rebalances), g.spill)
	if g.report.Consumers != nil {
		o.put(members, float64(*g.report.Consumers), g.spill)
	}
	for _, p := range g.report.Partitions {
		if p.Lag != nil {
			o.put(lagRecords, float64(*p.Lag), g.spill, p.Topic, strconv.Itoa(int(p.Number)))
		}
		if p.AgeSeconds != nil {
			o.put(lagAge, *p.AgeSeconds, g.spill, p.Topic, strconv.Itoa(int(p.Number)))
		}
	}
	for _, topic := range g.report.Topics {
		if used := retention(topic, g.report.Partitions); len(used) > 0 {
			o.put(retentionUsed, slices.Max(used), g.spill, topic.Name)
		}
	}
}

// retention returns the share of each of the topic's limits that each partition's lag has used, where that is known.
func retention(t lag.Topic, parts []lag.Partition) (used []float64) {
	if t.RetentionSeconds != nil && *t.RetentionSeconds == lag.Unlimited {
		used = append(used, 0)
	}
	for _, p := range parts {
		if p.Topic != t.Name {
			continue
		}
		if t.RetentionSeconds != nil && *t.RetentionSeconds > 0 && p.AgeSeconds != nil {
			used = append(used, *p.AgeSeconds / *t.RetentionSeconds)
		}
		if t.RetentionBytes != nil && *t.RetentionBytes > 0 && p.StoredBytes != nil && p.Lag != nil && p.Start != nil && p.End != nil && *p.End > *p.Start {
			used = append(used, min(1, float64(*p.Lag)/float64(*p.End-*p.Start))*float64(*p.StoredBytes)/float64(*t.RetentionBytes))
		}
	}
	return used
}
