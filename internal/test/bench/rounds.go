package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"
)

// row is contenders that run in turn, and the targets that compare them.
type row struct {
	name, title string
	contenders  []contender
	targets     []goal
	// warmUp runs the first contender once untimed, so that it alone does not pay for servers that have just started.
	warmUp bool
}

// contender is one way to do a row's work. Those of one name differ in a
// setting: all run in the first round, and the fastest goes on alone.
type contender struct {
	name, setting string
	data          data
	// peer names the program that it needs, if that is not ours.
	peer string
	run  runner
}

type runner func(context.Context, task) (sample, error)

// task is what one run is given.
type task struct {
	data
	Want content
	// Profile is the file for a CPU profile, or empty.
	Profile string
}

func (b *bench) runRow(ctx context.Context, r row) (result rowResult, err error) {
	began := time.Now()
	if result.Setting, err = b.setting(ctx); err != nil {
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
	if first := result.Entries[0]; r.warmUp && !b.prepare && first.NotRun == "" {
		_, _ = r.contenders[0].run(ctx, tasks[0]) // A failure shows again in the rounds.
	}
	for round := 0; round < b.runs && !b.prepare; round++ {
		for i, c := range r.contenders {
			e := result.Entries[i]
			if e.NotRun != "" || e.Failed != "" || e.Outrun || ctx.Err() != nil {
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
		for _, e := range result.Entries {
			e.Outrun = len(e.Samples) > 0 && slices.ContainsFunc(result.Entries, func(other *entry) bool {
				return other.Name == e.Name && len(other.Samples) > 0 && other.Samples[0].best() > e.Samples[0].best()
			})
		}
	}
	result.Seconds = time.Since(began).Seconds()
	return result, err
}

func firstLine(err error) string {
	line, _, _ := strings.Cut(err.Error(), "\n")
	return line
}
