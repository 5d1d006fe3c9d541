//go:build unix

package faulttest

import (
	"cmp"
	"slices"
	"time"
)

// A scenario is a stretch of work in which one process gets a fault. It reports whether that hit.
type scenario func(*world, *Fault) bool

// steps are those of a claim, and of an undo, in order.
var steps = []string{"staged", "intended", "committed", "read-back", "confirmed"}

const (
	// anyMoment stands for a moment drawn from the seed: a step before the last, or one of the copy.
	anyMoment = ""
	// anyClaim stands for one of those steps.
	anyClaim = "any step"
	// inCall stands for a moment at which the target has a call of the process.
	inCall = "in a call"
	// backlog is how many records a scenario begins with.
	backlog = 600
)

// anyStep returns the step, or for anyMoment and anyClaim one before the last. A step that each object has may be passed a few times first.
func (w *world) anyStep(at string) gate {
	if at == anyMoment || at == anyClaim {
		at = steps[w.random.IntN(len(steps)-1)]
	}
	if at == storing || at == stored || at == fetching {
		return gate{at, 1 + w.random.IntN(5)}
	}
	return gate{at, 1}
}

// hold returns once the victim waits at its gate or for the target, or has ended. It calls meanwhile as it waits.
func (w *world) hold(victim *process, at gate, meanwhile func()) (release func()) {
	w.t.Helper()
	held, release := victim.atGate, func() { victim.gate.Close() }
	if at.step == inCall {
		var caller func() int
		caller, release = w.target.holdNext(victim.run.Process)
		held = func() bool { return caller() > 0 }
		w.t.Cleanup(release)
	}
	w.until("the "+string(victim.run.Command)+" to be "+at.step, func() bool {
		if !victim.running() || held() {
			return true
		}
		meanwhile()
		return false
	})
	return release
}

// doubt notes that a move of the group may have been open from the fault until now.
func (w *world) doubt(f *Fault) {
	w.history.Doubts = append(w.history.Doubts, Doubt{f.Began, time.Now()})
}

// duringDrain returns a takeover of a new backlog, in which a drain gets the fault at a step of its claim.
func duringDrain(at string, hit injection) scenario {
	return func(w *world, f *Fault) bool {
		if w.kafka == nil {
			return w.drainQueue(f, at, hit)
		}
		stop, inCopy := w.anyStep(at), at == anyMoment && w.randomBool()
		if inCopy {
			stop.step = steps[0]
		}
		w.produce(backlog)
		w.flush()
		if w.randomBool() {
			w.startApplication()
		}
		w.keepReplaying()
		goal := w.count("staged") + w.random.Int64N(backlog/2)
		drains := []*process{w.start(Drain, stop)}
		if inCopy && w.randomBool() {
			drains = append(drains, w.start(Drain, stop))
		}
		victim := drains[0]
		w.until("the drain to begin", func() bool {
			return !victim.running() || w.joined(victim) && (!inCopy || w.count("staged") > goal)
		})
		w.produce(50)
		if !inCopy {
			w.stopApplication()
			w.hold(victim, stop, func() {})
		}
		succeeded := w.inject(hit, f, victim, func() {
			for _, p := range drains {
				p.gate.Close()
			}
		})

		// The application may come back before anyone has run the drain again.
		if !victim.running() && len(drains) == 1 && w.application == nil && w.random.IntN(4) > 0 {
			w.runApplicationBriefly()
		}
		w.stopApplication()
		for _, p := range drains {
			w.wait(p, 0, 3) // 3 if another drain has staged further, and not claimed yet.
		}
		w.takeOver()
		if at != "staged" && at != "confirmed" && !slices.Contains(objectSteps, at) { // There no intent is open.
			w.doubt(f)
		}
		return succeeded
	}
}

// drainQueue causes the fault in a drain that has staged a batch, and not acknowledged it yet, or that is at one of [objectSteps].
func (w *world) drainQueue(f *Fault, at string, hit injection) bool {
	w.produce(backlog)
	w.keepReplaying()
	stop := gate{steps[0], 2 + w.random.IntN(8)}
	if slices.Contains(objectSteps, at) {
		stop.step = at
	}
	victim := w.start(Drain, stop)
	release := w.hold(victim, stop, func() {})
	w.produce(50)
	succeeded := w.inject(hit, f, victim, release)
	w.wait(victim, 0, 1, 3) // It says so and ends, if an acknowledgement is lost or the broker's counts differ from its own.
	w.takeOver()
	return succeeded
}

// drainAgain takes over from a frozen drain.
func drainAgain(w *world, victim *process) {
	w.flush()
	w.stopApplication()
	w.wait(w.start(Drain, gate{}), 0, 3)
	w.checkTakeOver(victim)
	if w.kafka != nil {
		w.runApplicationBriefly() // A commit that the drain made after its thaw would now move the group back.
	}
}

// duringReplay returns a stretch of replaying, in which a replay gets the fault while it has a call in flight.
func duringReplay(hit injection) scenario {
	return func(w *world, f *Fault) bool {
		if w.count("pending") < 1000 {
			w.produce(2000)
			w.takeOver()
		}
		w.keepReplaying()
		w.pause(time.Second)
		var numbers []int
		for _, p := range w.replays {
			numbers = append(numbers, p.run.Process)
		}
		caller, release := w.target.holdNext(numbers...) // Only one of them has work on a queue.
		defer release()
		w.until("a call of a replay", func() bool { return caller() > 0 || !slices.ContainsFunc(w.replays, (*process).running) })
		victim := w.processes[cmp.Or(caller(), numbers[0])-1]
		return w.inject(hit, f, victim, release)
	}
}

func replayAgain(w *world, victim *process) {
	w.keepReplaying()
	w.until("the frozen replay to be replaced", func() bool {
		return w.count("pending") == 0 || !w.joined(victim)
	})
	w.checkTakeOver(victim)
	w.pause(time.Second / 2)
}
