package notify

import (
	"fmt"
	"time"

	"github.com/samber/lo"

	"github.com/spillway/spillway/breaker"
	"github.com/spillway/spillway/drain"
	"github.com/spillway/spillway/internal/status"
	"github.com/spillway/spillway/internal/text"
	"github.com/spillway/spillway/relay"
	"github.com/spillway/spillway/replay"
)

// stuckFailures is how often a record must have failed before its wait is more than a backoff.
const stuckFailures = 3

// problem is one rule, and what it finds at one moment.
type problem struct {
	event    string
	severity Severity
	// present means that the problem is there. unknown means that it does not show now, and has not been seen to end.
	present, unknown bool
	// after is how long it must be present to be told, and calm how long it must be over for its end to be.
	after, calm time.Duration
	// describe is given how long it has lasted.
	describe func(lasted string) (what string, steps []status.Step)
	ended    string
}

// problems applies every rule. Each has an event of its own.
func (r *run) problems(now time.Time) []problem {
	return append(append(r.waits(), r.deliveryProblems(now)...), r.stall(now), r.loss(now))
}

// soon is the time for what only a person can end. It lets pass a person who is at it already.
func (r *run) soon() time.Duration { return r.After / 6 }

// patience is soon for a step that a person must take, and longer for one whose command may be slow.
func (r *run) patience(hasCommand bool) time.Duration {
	return lo.Ternary(hasCommand, 3*r.After, r.soon())
}

// quiet is how long a count must not have risen for its rise to be over. A trickle is then one problem.
func (r *run) quiet() time.Duration { return 30 * r.After }

// next returns one step. Without words it has no command.
func (r *run) next(why string, words ...string) []status.Step {
	if len(words) == 0 {
		return []status.Step{{Why: why}}
	}
	return []status.Step{r.Suggest.Step(why, words...)}
}

// waits are the rules for what a drain or a recovery waits for.
func (r *run) waits() []problem {
	waiting, c := lo.FromPtr(r.drain).WaitingFor, lo.FromPtr(lo.FromPtr(r.replay).Consumers)
	group := lo.Ternary(r.Group == "", "the queue", "group "+text.Safe(r.Group))
	return []problem{{
		event: drain.BlockedLiveMembers, severity: Warning, after: r.patience(r.Stops), calm: r.soon(),
		present: waiting == drain.WaitingForMembers || waiting == drain.WaitingForStop,
		unknown: waiting == drain.WaitingForBroker || waiting == drain.WaitingForRoom,
		describe: func(lasted string) (string, []status.Step) {
			what := fmt.Sprintf("it has waited %s for the application to leave %s, and claims nothing until then.", lasted, group)
			if r.Stops {
				what += lo.Ternary(waiting == drain.WaitingForStop, " --stop-command has not ended.", " --stop-command has run, so something else may keep it running.")
			}
			return what, r.next("Stop every consumer of the application; pausing is not enough. The work then goes on by itself. To see them:", "lag")
		},
		ended: "the application has left " + group + ", and the work goes on.",
	}, {
		event: drain.BlockedGroupMoved, severity: Warning, after: r.After, calm: r.After,
		present: waiting == drain.WaitingForOffsets, unknown: waiting != "",
		describe: func(lasted string) (string, []status.Step) {
			return fmt.Sprintf("for %s the offsets of %s have moved though it has no members, so nothing is claimed.", lasted, group),
				r.next("Stop the consumer that assigns its partitions by hand. The work then goes on by itself.")
		},
		ended: "the offsets of " + group + " stand still, and the work goes on.",
	}, {
		event: "broker_unavailable", severity: Error, after: r.After, calm: r.soon(),
		present: waiting == drain.WaitingForBroker || c.Error != "",
		describe: func(lasted string) (string, []status.Step) {
			return "the broker could not be read for " + lasted + ".", r.next("Spillway keeps trying. To find what fails:", "doctor")
		},
		ended: "the broker answers again.",
	}, {
		event: "max_store", severity: Warning, after: r.After, calm: 5 * r.After, // At its limit a relay pauses again and again.
		present: waiting == drain.WaitingForRoom, unknown: waiting == drain.WaitingForBroker,
		describe: func(lasted string) (string, []status.Step) {
			return "the spill has been at --max-store for " + lasted + ", so new records wait at the broker, where they can expire.",
				r.next("Deliver faster, or run the relay with a higher --max-store or a shorter --keep. To see how much retention is left:", "lag")
		},
		ended: "the spill is below --max-store again.",
	}, {
		event: "start_catchup", severity: Warning, after: r.patience(r.StartsCatchup),
		present: waiting == relay.WaitingForCatchup,
		describe: func(lasted string) (string, []status.Step) {
			return fmt.Sprintf("the backlog is copied, and it has waited %s for the catch-up consumers of group %s to take all their partitions.", lasted, text.Safe(r.CatchupGroup)),
				r.next(lo.Ternary(r.StartsCatchup, "See why --catchup-start-command has not brought them up.", "Start them, with the settings in its plan.")+" It then goes on by itself. To see where it stands:", "status")
		},
		ended: "the catch-up consumers have joined.",
	}, {
		event: "start_application", severity: Critical, after: r.patience(r.Starts),
		present: waiting == drain.WaitingForStart,
		describe: func(lasted string) (string, []status.Step) {
			return "the application is stopped, and it has waited " + lasted + " for that to start.",
				r.next(lo.Ternary(r.Starts, "See why --start-command has not brought it up.", "The backlog is handed back: start the application now.")+" To see whether it runs:", "lag")
		},
		ended: "the application has been started.",
	}, {
		event: "confirmation", severity: Warning, after: 2 * r.After, present: r.asking,
		describe: func(lasted string) (string, []status.Step) {
			return "its question has had no answer for " + lasted + ", and nothing has begun.", r.next("Answer it on its terminal, or run the same command with --yes.")
		},
		ended: "its question has been answered.",
	}}
}

// deliveryProblems are the rules for what a replay runs into.
func (r *run) deliveryProblems(now time.Time) []problem {
	p := lo.FromPtr(r.replay)
	standsBy := p.LimitedBy == replay.LimitedByOthers // What it shows may be another replay's, which tells for itself.
	paused := p.LimitedBy == replay.LimitedByPause
	c, down := lo.FromPtr(p.Consumers), int64(lo.FromPtr(p.Tenants).Down)
	open, seen := p.Breaker != "" && p.Breaker != breaker.Closed, !standsBy && c.Error == ""
	pending := text.Plural(p.Pending, "record") + text.Verb(p.Pending, " is", " are") + " pending."
	consumers := "group " + text.Safe(c.Group)
	notMoving := func(lasted string) string {
		return fmt.Sprintf("%s has not moved in %d of %s for %s", consumers, c.StalledCount, text.Plural(int64(c.Partitions), "partition"), lasted)
	}
	return []problem{{
		event: "breaker_open", severity: Error, after: r.After, calm: r.After / 2,
		present: open && !paused && !standsBy, unknown: open,
		describe: func(lasted string) (string, []status.Step) {
			return "the breaker has been open for " + lasted + ", since the target fails or is slow. " + pending,
				r.next("See to the target. Spillway probes it, and makes no dead letters of an outage. For the target's last error:", "status")
		},
		ended: "the breaker is closed again, and delivery goes on.",
	}, {
		event: "tenant_down", severity: Warning, after: r.After, calm: r.After / 2,
		present: down > 0 && !open && !paused && !standsBy, unknown: down > 0,
		describe: func(lasted string) (string, []status.Step) {
			return fmt.Sprintf("the target has failed for some tenants for %s, and is down for %s now.", lasted, text.Plural(down, "tenant")),
				r.next("Their records stay pending, and the others go on. To see which they are:", "status")
		},
		ended: "no tenant is down any more.",
	}, {
		event: "paused", severity: Warning, after: 10 * r.After, present: paused,
		describe: func(lasted string) (string, []status.Step) {
			return "it has been paused for " + lasted + ". " + pending, r.next("To go on:", "resume")
		},
		ended: "it has been resumed.",
	}, {
		event: "dead_letters", severity: Warning, after: r.soon(), calm: r.soon(),
		present: p.Dead > 0 && !r.died.IsZero() && now.Sub(r.died) < r.quiet(),
		describe: func(string) (string, []status.Step) {
			return fmt.Sprintf("dead letters are rising. This run has made %s, and the spill has %s.", text.Count(p.Died), text.Count(p.Dead)),
				r.next(lo.Ternary(r.HandBack, "There is no hand-back until they are redriven or discarded. ", "")+"To see their causes:", "dlq", "summary")
		},
		ended: lo.Ternary(p.Dead == 0, "no dead letters are left.", "no record has died for "+text.Duration(r.quiet())+". The spill still has "+text.Plural(p.Dead, "dead letter")+"."),
	}, {
		event: replay.StoppedMaxDead, severity: Error, after: r.soon(), calm: r.After,
		present: p.Budget == replay.StoppedMaxDead && !standsBy,
		describe: func(string) (string, []status.Step) {
			return "the spill has reached --max-dead, so records that would die stay pending and hold up their keys.",
				r.next("Redrive or discard dead letters. To see their causes:", "dlq", "summary")
		},
		ended: "the spill is below --max-dead again.",
	}, {
		event: replay.StoppedMaxDeadStreak, severity: Error, after: r.soon(), calm: r.After,
		present: p.Budget == replay.StoppedMaxDeadStreak && !standsBy, unknown: p.Budget != "",
		describe: func(string) (string, []status.Step) {
			return "records die with no delivery between (--max-dead-streak), so the rest stay pending until one is delivered.",
				r.next("The target or a rule is probably at fault, and not the records. To see the errors:", "dlq", "summary")
		},
		ended: "records are delivered again.",
	}, {
		event: "no_consumers", severity: Error, after: r.After, calm: r.soon(),
		present: seen && c.Members == 0 && c.Forwarded > 0, unknown: !seen,
		describe: func(lasted string) (string, []status.Step) {
			return fmt.Sprintf("%s has had no members for %s, with %s not delivered.", consumers, lasted, text.Plural(c.Forwarded, "forwarded record")),
				r.next("Start its consumers. To see where it stands:", "status")
		},
		ended: "no forwarded record waits for " + consumers + " to have members any more.",
	}, {
		event: "rebalancing", severity: Warning, after: 2 * r.After, calm: r.After,
		present: seen && c.Members > 0 && c.StalledCount > 0 && c.Rebalancing, unknown: !seen,
		describe: func(lasted string) (string, []status.Step) {
			return notMoving(lasted) + ", and is rebalancing.", r.next("Look for consumers that restart, or that take longer than max.poll.interval.ms. To see where it stands:", "status")
		},
		ended: consumers + " is no longer held up by a rebalance.",
	}, {
		// It counts while the group rebalances on and off, as it does when a consumer keeps crashing on a record.
		event: "stuck_partition", severity: Error, after: 3 * r.After, calm: r.After,
		present: seen && c.Members > 0 && c.StalledCount > 0 && (!c.Rebalancing || !r.told("rebalancing")), unknown: !seen || c.StalledCount > 0,
		describe: func(lasted string) (string, []status.Step) {
			return notMoving(lasted) + ", the first at " + text.Safe(lo.FirstOrEmpty(c.Stalled).ID) + ".",
				r.next("If the consumer's log shows it failing on that record, skip it. This gives the command:", "status")
		},
		ended: consumers + " moves in all its partitions again.",
	}}
}

func (r *run) told(event string) bool { return lo.FromPtr(r.states[event]).told }

// stall is the rule for work that gets nowhere, where no other rule says why. [run.advanceClocks] decides which time counts.
func (r *run) stall(now time.Time) problem {
	d, p := lo.FromPtr(r.drain), lo.FromPtr(r.replay)
	limit := 2 * r.After
	stuck, failing := lo.Find(p.Stuck, func(s replay.Stuck) bool { return s.Failures >= stuckFailures })
	var what string
	steps := r.next("Its log says what it waits for, and so does:", "status")
	switch {
	case failing && now.Sub(lo.Latest(stuck.Since, r.excused)) >= limit:
		what = fmt.Sprintf("record %s has failed %d times in %s, and holds up its key.", text.Safe(stuck.ID), stuck.Failures, text.Duration(now.Sub(stuck.Since).Round(time.Second)))
		steps = append(r.next("For the target's error:", "status"), r.next("If the target takes other records, and this one is at fault, set it aside:", "dlq", "add", text.ShellQuote(stuck.ID))...)
	case r.replay != nil && now.Sub(r.settled) >= max(limit, r.CallTimeout+r.After):
		why := map[string]string{
			replay.LimitedByTarget: " The target does not answer.", replay.LimitedByStore: " It waits for the store.",
			replay.LimitedByRetryAfter: " The target asks it to wait (Retry-After).",
		}[p.LimitedBy]
		what = fmt.Sprintf("nothing has been delivered for %s, with %s pending.%s", text.Duration(now.Sub(r.settled).Round(time.Second)), text.Plural(p.Pending, "record"), why)
	case r.drain != nil && now.Sub(r.drained) >= limit:
		what = fmt.Sprintf("the drain has not moved for %s, at %s of %s.", text.Duration(now.Sub(r.drained).Round(time.Second)), text.Count(d.Done), text.Count(d.Total))
		steps = r.next("Check the broker and the store:", "doctor")
	}
	began := lo.FromPtr(r.states["stalled"]).since
	return problem{
		event: "stalled", severity: Error, present: what != "", calm: r.soon(),
		unknown:  failing || !r.moved.After(began) && (p.Pending > 0 || r.replay == nil && !r.Endless || d.WaitingFor != ""),
		describe: func(string) (string, []status.Step) { return "it has stalled: " + what, steps },
		ended:    "it moves again.",
	}
}

// loss is the rule for records that expire before the drain reaches them.
func (r *run) loss(now time.Time) problem {
	lost := text.Plural(lo.FromPtr(r.drain).Lost, "offset")
	return problem{
		event: "data_lost", severity: Critical, present: !r.lost.IsZero() && now.Sub(r.lost) < r.quiet(),
		describe: func(string) (string, []status.Step) {
			return "the broker has deleted records before they were staged. The spill has lost " + lost + ".",
				r.next("Raise the topic's retention now. For the ranges, which only their producer can send again:", "status")
		},
		ended: "no more has expired unread. The spill has lost " + lost + ".",
	}
}
