package relay

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/samber/lo"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/drain"
	"github.com/spillway/spillway/internal/concurrent"
	"github.com/spillway/spillway/internal/store"
	"github.com/spillway/spillway/internal/text"
	"github.com/spillway/spillway/source"
)

const (
	// lookEvery is the time between two looks at a group while a step waits for it.
	lookEvery = 250 * time.Millisecond
	// settleTime is how long the catch-up consumers must keep their partitions. An application's other listeners join within it.
	settleTime = 2 * time.Second
	// joinTime takes its place while there is room for more members: one that has work keeps them out until its poll is done.
	joinTime = 6 * time.Second
	// remindEvery is how often a step that waits says for what.
	remindEvery = 30 * time.Second
)

// limit returns a context that ends at the step's timeout, and a function that names that in an error. what is the thing that was not done.
func (s Step) limit(ctx context.Context, what string) (context.Context, func(error) error) {
	if s.Timeout <= 0 {
		return ctx, func(err error) error { return err }
	}
	late := &blocked{BlockedTimeout, what + " within " + text.Duration(s.Timeout) + "."}
	ctx, cancel := context.WithTimeoutCause(ctx, s.Timeout, late)
	return ctx, func(err error) error {
		defer cancel()
		if err != nil && errors.Is(context.Cause(ctx), late) {
			return late
		}
		return err
	}
}

// poll calls look until it is done, and rides out an outage of the broker.
func poll(ctx context.Context, every time.Duration, look func() (done bool, err error)) error {
	for {
		if done, err := look(); done || err != nil && !errors.Is(err, source.ErrUnavailable) {
			return err
		}
		if err := concurrent.Sleep(ctx, every); err != nil {
			return err
		}
	}
}

// startConsumers has the catch-up consumers started, and waits until they have joined.
func (r *recovery) startConsumers(ctx context.Context, joined <-chan struct{}) (err error) {
	ctx, end := r.StartCatchup.limit(ctx, "The catch-up consumers did not take all their partitions")
	defer func() { err = end(err) }()
	group, err := r.cluster.Group(ctx, r.to.Group())
	switch {
	case err != nil:
		return err
	case len(group.Members) > 0 && (r.saved.Consuming || r.StartCatchup.Do == nil):
	case r.StartCatchup.Do == nil:
		r.Replay.Notify(fmt.Sprintf("Start the catch-up consumers now: up to %d, in group %s, reading %s. %s",
			r.result.Plan.Partitions, text.Safe(r.to.Group()), text.Safe(text.List(r.result.Plan.names(), 10)),
			lo.Ternary(r.saved.Stopped || len(r.result.Plan.Drain.Members) == 0, "Keep the application stopped.", "Leave the application running.")))
	default:
		if err := r.runStartCatchup(ctx); err != nil {
			return err
		}
	}
	select {
	case <-joined:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// runStartCatchup starts no consumers for a recovery that another process has finished, or else stops them again.
func (r *recovery) runStartCatchup(ctx context.Context) error {
	if err := r.spill.CheckFence(ctx); err != nil {
		return err
	}
	errStart := r.StartCatchup.Do(ctx)
	if err := r.undoIfLate(ctx, store.ErrHandedBack, r.StopCatchup); err != nil {
		return err
	} else if errStart != nil {
		return fmt.Errorf("could not start the catch-up consumers: %w. Run the same command again when that is fixed", errStart)
	}
	return r.save(ctx, "catchup_start", func(s *store.Recovery) { s.Consuming = true })
}

// undoIfLate follows a command, which a process that was frozen may have run after another had moved on. If the fence
// gives that error, it runs the opposite one. The fence may have ended ctx, and so have failed a command that had its effect.
func (r *recovery) undoIfLate(ctx context.Context, movedOn error, opposite Step) error {
	ctx = context.WithoutCancel(ctx)
	brief, cancel := context.WithTimeout(ctx, lastLook)
	defer cancel()
	err := r.spill.CheckFence(brief)
	if !errors.Is(err, movedOn) || opposite.Do == nil {
		return err
	}
	ctx, end := opposite.limit(ctx, "The command that undoes a late one did not end")
	return errors.Join(err, end(opposite.Do(ctx)))
}

// watchConsumers closes joined once every catch-up partition has a consumer. It returns when they read what they must not, or another process has taken over.
func (r *recovery) watchConsumers(ctx context.Context, joined chan<- struct{}) error {
	names, settled, told, members := r.result.Plan.names(), time.Now(), time.Now(), 0
	return poll(ctx, lookEvery, func() (bool, error) {
		if err := r.spill.CheckFence(ctx); err != nil {
			return true, err
		}
		group, err := r.cluster.Group(ctx, r.to.Group())
		if err != nil {
			return false, err
		}
		assigned := assignedTo(group)
		if others := lo.Without(slices.Sorted(maps.Keys(assigned)), names...); len(others) > 0 {
			return true, &blocked{BlockedOtherTopics, fmt.Sprintf("The catch-up consumers were assigned %s, which is no catch-up topic, so they handle its records a second time. "+
				"Point every listener of theirs at %s, or turn it off.", text.Safe(text.List(others, 5)), text.Safe(text.List(names, 5)))}
		}
		if joined == nil {
			return false, concurrent.Sleep(ctx, time.Second-lookEvery)
		}
		own, err := r.src.Group(ctx, r.Drain.Group)
		if strays := lo.Without(lo.Intersect(lo.Keys(assignedTo(own)), names), r.Drain.Topics...); len(strays) > 0 {
			return true, &blocked{BlockedWrongGroup, fmt.Sprintf("Consumers read %s in the application's own group %s. Give the catch-up consumers the group %s; a listener's own groupId overrides the setting.",
				text.Safe(text.List(strays, 5)), text.Safe(r.Drain.Group), text.Safe(r.to.Group()))}
		}
		unread := lo.Filter(names, func(name string, _ int) bool { return assigned[name] < r.result.Plan.Partitions })
		switch now := time.Now(); {
		case len(unread) > 0 && now.Sub(told) > remindEvery:
			r.Replay.Notify(fmt.Sprintf("Still waiting for the catch-up consumers: group %s has %s, and not every partition of %s is assigned. To leave a topic to the application, name the others with -t.",
				text.Safe(group.Name), text.Plural(int64(len(group.Members)), "member"), text.Safe(text.List(unread, 5))))
			settled, told = now, now
		case len(unread) > 0 || group.Rebalancing || len(group.Members) != members:
			settled, members = now, len(group.Members)
		case now.Sub(settled) >= lo.Ternary(members < r.result.Plan.Partitions, joinTime, settleTime):
			r.Replay.Notify("Group " + text.Safe(group.Name) + " has " + text.Plural(int64(len(group.Members)), "member") + ", who read only the catch-up topics.")
			close(joined)
			joined = nil
		}
		return false, err
	})
}

// assignedTo counts the partitions of each topic that a group's members have.
func assignedTo(g source.Group) map[string]int {
	all := lo.Uniq(lo.FlatMap(g.Members, func(m source.Member, _ int) []spillway.Partition { return m.Assigned }))
	return lo.CountValuesBy(all, func(p spillway.Partition) string { return p.Topic })
}

func (r *recovery) stopApplication(ctx context.Context) (err error) {
	if err := r.save(ctx, "", func(s *store.Recovery) { s.Stopped = true }); err != nil {
		return err
	}
	r.result.ApplicationStopped = true
	if r.Stop.Do == nil {
		limited, end := Step{Timeout: cmp.Or(r.Stop.Timeout, r.Drain.Wait)}.limit(ctx, "The application did not stop")
		return end(r.awaitMembers(limited, false, "Stop the application now: every member of group %s. The catch-up consumers take over as soon as they have left."))
	}
	limited, end := r.Stop.limit(ctx, "The application did not stop")
	errStop := end(r.Stop.Do(limited))
	return cmp.Or(r.undoIfLate(ctx, store.ErrHandedBack, r.Start), errStop)
}

// awaitMembers waits until the application's group has members, or has none. Unless it is so already, it first says what to do.
func (r *recovery) awaitMembers(ctx context.Context, any bool, format string) error {
	var told time.Time
	return poll(ctx, lookEvery, func() (bool, error) {
		group, err := r.src.Group(ctx, r.Drain.Group)
		if err != nil || len(group.Members) > 0 == any {
			return err == nil, err
		}
		if time.Since(told) > remindEvery {
			r.Replay.Notify(fmt.Sprintf(format, text.Safe(r.Drain.Group)))
			told = time.Now()
		}
		return false, nil
	})
}

// stopConsumers only tells of a stop that fails: consumers with nothing to read are no reason to keep the application stopped.
func (r *recovery) stopConsumers(ctx context.Context) error {
	if r.StopCatchup.Do == nil {
		return nil
	}
	if err := r.save(ctx, "catchup_stop", func(s *store.Recovery) { s.Consuming = false }); err != nil {
		return err
	}
	limited, end := r.StopCatchup.limit(ctx, "their stop command did not end")
	err := end(r.StopCatchup.Do(limited))
	if r.result.CatchupStopped = err == nil; err != nil && ctx.Err() == nil {
		r.Replay.Notify("The catch-up consumers may still be running: " + strings.TrimSuffix(err.Error(), ".") + ". Stop them by hand.")
	}
	return r.undoIfLate(ctx, store.ErrTakenOver, r.StartCatchup)
}

// startApplication runs after the hand-back, which has fenced the context's work on the store.
func (r *recovery) startApplication(ctx context.Context) error {
	if r.Start.Do == nil {
		return nil
	}
	limited, end := r.Start.limit(ctx, "its start command did not end")
	if err := end(r.Start.Do(limited)); err != nil {
		r.result.StartFailed = true
		return errors.New(strings.TrimSuffix(err.Error(), ".")) // It is a failure, whatever its cause.
	}
	r.result.ApplicationStopped = false
	// If this is not noted, a rerun only starts the application again.
	_ = r.save(store.WithoutFence(ctx), "start", func(s *store.Recovery) { s.Stopped = false })
	return nil
}

// startAgain finishes the hand-back of a run that was killed after it had recorded that.
func (r *recovery) startAgain(ctx context.Context) error {
	group, err := r.src.Group(ctx, r.Drain.Group)
	if err != nil {
		return err
	}
	if r.saved.Stopped && len(group.Members) == 0 {
		if err := start(ctx, r.startApplication); err != nil {
			return err
		}
	}
	r.result.HandedBack = true
	return nil
}

func (r *recovery) awaitApplication(ctx context.Context) error {
	r.Progress("Relaying", drain.Progress{Done: r.result.Delivered, Total: r.result.Delivered, WaitingFor: drain.WaitingForStart, Note: "waiting for the application"})
	ctx, end := r.Start.limit(ctx, "THE APPLICATION IS STILL STOPPED. The backlog is handed back, but no member joined its group")
	return end(r.awaitMembers(ctx, true, lo.Ternary(r.Start.Do == nil, "Start the application now. The backlog is handled, and group %s stands where it ends.", "Waiting for the application to join group %s.")))
}
