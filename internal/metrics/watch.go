package metrics

import (
	"github.com/samber/lo"

	"github.com/spillway/spillway/watch"
)

var (
	// watchedLag has the names of a spill's lag, so that the same alerts and charts serve both.
	watchedLag = newLagMetrics("spill", "group")

	watchGroups  = gauge("watch_groups", "Groups, or queues, that the last round measured.")
	watchSeconds = gauge("watch_round_seconds", "How long the last round took to measure them.")
	watchRounds  = counter("watch_rounds", "Rounds that have ended, also those that failed.")
	groupBehind  = gauge("group_behind", "Whether the group is behind. Only the watcher that tells about a group reports it.", "spill", "group")
	missed       = gauge("missed_records", "Records that expired under the group, or that it jumped over, and that are safe in its spill.", "spill", "group")
	groupCause   = gauge("group_cause", "1 for the cause of a group that is behind.", "spill", "group", "cause")
)

// Watch returns a function for [watch.Options.Progress]. From then on the lag is that of the watched groups,
// and the exporter asks no broker itself.
func (e *Exporter) Watch() func(watch.Round) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.round, e.config.Spill = &watch.Round{}, ""
	return func(r watch.Round) {
		e.mu.Lock()
		defer e.mu.Unlock()
		e.round = &r
	}
}

func putRound(o sink, r *watch.Round) {
	if r == nil || r.Number == 0 {
		return
	}
	o.put(watchRounds, float64(r.Number))
	o.put(watchedLag.up, boolValue(r.Err == nil), "", "")
	if r.Err == nil {
		o.put(watchSeconds, r.Took.Seconds())
		o.put(watchGroups, float64(lo.CountBy(r.Groups, func(g watch.Group) bool { return g.Report != nil })))
	}
	for _, g := range r.Groups {
		names := []string{g.Name, lo.Ternary(g.Queue, "", g.Name)}
		switch {
		case g.Report != nil:
			watchedLag.put(o, g.Report, g.Rebalances, names...)
		case r.Err == nil && len(g.Problems) > 0: // Not for a group that never could be measured, nor for one that has just gone.
			watchedLag.put(o, nil, 0, names...)
		}
		if g.Protection != nil {
			o.put(missed, float64(g.Protection.Missed), names...)
		}
		if g.Watched && g.Report != nil {
			o.put(groupBehind, boolValue(g.Cause != ""), names...)
			if g.Cause != "" {
				o.put(groupCause, 1, append(names, g.Cause)...)
			}
		}
	}
}
