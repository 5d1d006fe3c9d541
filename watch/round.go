package watch

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/samber/lo"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/concurrent"
	"github.com/spillway/spillway/internal/text"
	"github.com/spillway/spillway/lag"
	"github.com/spillway/spillway/source"
)

const (
	// atOnce bounds the queues that are measured, and the groups that are diagnosed, at one time.
	atOnce = 8
	// roundTimeout is how long a round may take beyond the time between two, and shortestAgeTimeout
	// the least that it has to read the oldest records.
	roundTimeout       = time.Minute
	shortestAgeTimeout = 10 * time.Second
)

// measurement is what one round found, by the name of the group or queue.
type measurement struct {
	began   time.Time
	took    time.Duration
	reports map[string]*lag.Report
	err     error
}

// firstRound fails where the options name what the broker does not have.
func (w *watcher) firstRound(ctx context.Context) error {
	m := w.measure(ctx)
	if errors.Is(m.err, spillway.ErrUsage) || ctx.Err() != nil {
		return cmp.Or(ctx.Err(), m.err)
	}
	w.apply(m)
	return nil
}

// startRound begins a round, unless the last is still under way.
func (w *watcher) startRound(ctx context.Context) {
	if w.measuring {
		return
	}
	w.measuring = true
	w.inBackground(func() func() {
		m := w.measure(ctx)
		return func() {
			w.measuring = false
			if ctx.Err() == nil {
				w.apply(m)
			}
		}
	})
}

// measure reads only fields that never change.
func (w *watcher) measure(ctx context.Context) measurement {
	limit := w.Every + roundTimeout
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	m := measurement{began: time.Now()}
	o := lag.Options{Topics: w.chooser.topics, Only: w.chooser.takes, AgeTimeout: max(shortestAgeTimeout, w.Every*2/3)}
	if _, isLog := w.src.(source.Log); isLog {
		var reports []*lag.Report
		reports, m.err = lag.MeasureAll(ctx, w.src, o)
		m.reports = lo.KeyBy(reports, func(r *lag.Report) string { return r.Group })
	} else {
		m.reports, m.err = w.measureQueues(ctx, o)
	}
	m.took = time.Since(m.began)
	failed := lo.Filter(lo.Values(m.reports), func(r *lag.Report, _ int) bool { return errors.Is(r.Err, source.ErrUnavailable) })
	switch {
	case errors.Is(ctx.Err(), context.DeadlineExceeded):
		m.err = fmt.Errorf("the broker at %s did not answer all that a round asks within %s", w.src.Address(), text.Duration(limit))
	case m.err == nil && len(failed) > 0 && len(failed) == len(m.reports):
		m.err = failed[0].Err
	}
	return m
}

func (w *watcher) measureQueues(ctx context.Context, o lag.Options) (map[string]*lag.Report, error) {
	topics, err := w.chooser.list(ctx, w.src)
	if err != nil {
		return nil, err
	}
	names := slices.Sorted(maps.Keys(topics))
	reports, err := concurrent.Map(ctx, atOnce, names, func(ctx context.Context, _ int, name string) (*lag.Report, error) {
		o := o
		o.Group, o.Topics = name, topics[name]
		r, err := lag.Measure(ctx, w.src, o)
		if err != nil {
			r = &lag.Report{Err: err}
		}
		return r, nil
	})
	return lo.Associate(lo.Zip2(names, reports), lo.Tuple2[string, *lag.Report].Unpack), err
}

// apply adds a round to each group's history.
func (w *watcher) apply(m measurement) {
	w.round = Round{Number: w.round.Number + 1, Took: m.took, Err: m.err}
	w.mustTake = true
	w.broker.failed(m.err, m.began)
	if m.err != nil {
		w.say("broker", "No "+w.chooser.noun()+" can be measured: "+text.Safe(m.err.Error())+". Trying again every "+text.Duration(w.Every)+".")
		for _, g := range w.groups {
			g.failed(m.err, m.began)
		}
		return
	}
	w.sayOver("broker", "The broker answers again.")
	for name, r := range m.reports {
		g := w.groups[name]
		if g == nil {
			g = w.newGroup(name)
			w.groups[name] = g
		}
		g.failed(r.Err, m.began)
		if r.Err == nil {
			g.add(r, m.began, w.patience(r.Consumers))
		}
		g.missed, g.gone = 0, false
	}
	for name, g := range w.groups {
		if m.reports[name] == nil {
			w.missing(g, m.began)
		}
	}
	w.sayWhatIsNotWatched(m)
}

// missing notes a round in which the broker did not list a group. It may be moving to another coordinator.
func (w *watcher) missing(g *group, now time.Time) {
	g.missed++
	if g.missed == 1 {
		g.failingSince = now
	}
	g.failed(errors.New("the broker no longer lists it"), now)
	g.gone = g.missed > 1 && now.Sub(g.failingSince) >= w.patience(nil)
}

// sayWhatIsNotWatched keeps a typo, or a right that is missing, from looking like a quiet night.
func (w *watcher) sayWhatIsNotWatched(m measurement) {
	names, noun := slices.Sorted(maps.Keys(m.reports)), w.chooser.noun()
	for _, pattern := range w.chooser.patterns {
		if slices.ContainsFunc(names, compile([]string{pattern}).MatchString) {
			w.sayOver("pattern "+pattern, fmt.Sprintf("A %s now matches %s, and is watched.", noun, text.ShellQuote(pattern)))
		} else {
			w.say("pattern "+pattern, fmt.Sprintf("No %s that this user may see matches %s. Check the name; one that appears later is watched from then on.", noun, text.ShellQuote(pattern)))
		}
	}
	of := func(is func(*group) bool) []string {
		return lo.Filter(names, func(name string, _ int) bool { return is(w.groups[name]) })
	}
	message := ""
	if failed := of(func(g *group) bool { return g.Error != "" }); len(failed) > 0 {
		message = fmt.Sprintf("Not measured: %s. Of %s: %s", text.Safe(text.List(failed, 5)), text.Safe(failed[0]), w.groups[failed[0]].Error)
	}
	w.say("failed", message)
	w.sayIfTooSlow(names)
	for _, name := range of(func(g *group) bool { return g.late && g.RetentionUsed == nil && g.Error == "" }) {
		if g := w.groups[name]; !g.saidUnknown {
			g.saidUnknown = true
			w.say("retention", fmt.Sprintf("How much of its retention %s has used is not known, so its records could expire without a notice. For the reason, run: %s", w.subject(g), w.command(g, "lag")))
		}
	}
}
