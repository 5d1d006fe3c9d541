package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/samber/lo"
)

// row is contenders that run in turn, and the targets that compare them.
type row struct {
	name, title string
	contenders  []contender
	targets     []goal
	// warmUp runs the first contender once untimed, so that it alone does not pay for servers that have just started.
	warmUp bool
	// resized means that a flag other than -scale has changed the size that the title states.
	resized bool
	// setUp and tearDown, if set, run before and after the rounds.
	setUp, tearDown func(context.Context) error
}

// contender is one way to do a row's work. Those of one name differ in a
// setting, and the one with the best median counts.
type contender struct {
	name, setting string
	data          data
	// peer names the program that it needs, if that is not ours.
	peer string
	// once leaves it out of all rounds but the first.
	once bool
	run  runner
}

type runner func(context.Context, task) (sample, error)

// task is what one run is given.
type task struct {
	data
	Want content
	// Packed has its records drained with --pack.
	Packed bool
	// Profile is the file for a CPU profile, or empty.
	Profile string
}

func (b *bench) runRow(ctx context.Context, r row) (result rowResult, err error) {
	began := time.Now()
	if result.Setting, err = b.setting(ctx, r); err != nil {
		return result, err
	}
	tasks := make([]task, len(r.contenders))
	for i, c := range r.contenders {
		e := &entry{Name: c.name, Setting: c.setting, Data: c.data.String()}
		result.Entries = append(result.Entries, e)
		if b.without.MatchString(c.name) {
			e.NotRun = "left out by -without"
			continue
		}
		if err := b.fetchPeer(ctx, c.peer); err != nil {
			note("%s cannot be run: %v", c.name, err)
			e.NotRun = firstLine(err)
			continue
		}
		tasks[i] = task{data: c.data, Profile: b.profileFile(r.name + "-" + c.name)}
		if tasks[i].Want, err = b.produce(ctx, c.data); err != nil {
			return result, err
		}
	}
	if b.prepare {
		return result, nil
	}
	if r.setUp != nil {
		if err := r.setUp(ctx); err != nil {
			for _, e := range result.Entries {
				e.NotRun = firstLine(err)
			}
			return result, err
		}
	}
	err = b.runRounds(ctx, r, tasks, result.Entries)
	if r.tearDown != nil {
		err = errors.Join(err, r.tearDown(context.WithoutCancel(ctx)))
	}
	result.Seconds = time.Since(began).Seconds()
	return result, err
}

func (b *bench) runRounds(ctx context.Context, r row, tasks []task, entries []*entry) (err error) {
	if r.warmUp && entries[0].NotRun == "" {
		_, _ = r.contenders[0].run(ctx, tasks[0]) // A failure shows again in the rounds.
	}
	for round := range b.runs {
		for i, c := range r.contenders {
			e := entries[i]
			if e.NotRun != "" || e.Failed != "" || c.once && round > 0 || e.farBehind(entries) || ctx.Err() != nil {
				continue
			}
			turn := time.Now()
			s, failure := c.run(ctx, tasks[i])
			if failure != nil {
				e.Failed, e.Samples = firstLine(failure), nil
				err = errors.Join(err, fmt.Errorf("%s, %s: %w", r.name, e.label(), failure))
				note("%s, %s FAILED: %v", r.name, e.label(), failure)
				continue
			}
			e.Samples = append(e.Samples, s)
			note("%s %d/%d, %s: %.0f/s, %.2f s (%.1f s with set-up and check)", r.name, round+1, b.runs, e.label(), s.rate(), s.Seconds, time.Since(turn).Seconds())
		}
	}
	chooseSettings(entries)
	return err
}

// closeEnough is the share of the fastest first run that keeps a setting in the rounds. Runs can differ by a quarter.
const closeEnough = 0.75

// farBehind reports whether the first run has ruled a setting out. None of R's or W's ever is, since the limit rests on them.
func (e *entry) farBehind(entries []*entry) bool {
	return len(e.Samples) > 0 && e.Name != read && !strings.HasPrefix(e.Name, write) && slices.ContainsFunc(entries, func(other *entry) bool {
		return other.Name == e.Name && len(other.Samples) > 0 && e.Samples[0].best() < closeEnough*other.Samples[0].best()
	})
}

// chooseSettings leaves, of each name, the setting with the best median among those that ran most often.
func chooseSettings(entries []*entry) {
	ran := lo.Filter(entries, func(e *entry, _ int) bool { return len(e.Samples) > 0 })
	for _, settings := range lo.GroupBy(ran, func(e *entry) string { return e.Name }) {
		best := slices.MaxFunc(settings, func(a, b *entry) int {
			return cmp.Or(cmp.Compare(len(a.Samples), len(b.Samples)), cmp.Compare(spreadOf(a.Samples, sample.best).median, spreadOf(b.Samples, sample.best).median))
		})
		for _, e := range settings {
			e.Outrun = e != best
		}
	}
}

func firstLine(err error) string {
	line, _, _ := strings.Cut(err.Error(), "\n")
	return line
}
