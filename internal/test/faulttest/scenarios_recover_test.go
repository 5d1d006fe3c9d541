//go:build unix

package faulttest

import (
	"bytes"
	"errors"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
)

// The steps of a recover, beside those of its claim and its commands.
const (
	planned      = "after the plan"
	noted        = "between noting and creating the topic"
	created      = "after creating the topic"
	beforeStarts = "before committing the start offsets"
	afterStarts  = "after committing the start offsets"
	copying      = "while copying"
	awaiting     = "while waiting for the catch-up consumers"
	// inWrite is a write that the broker has yet to get, and unanswered one whose answer is lost.
	inWrite    = "with a write in flight"
	unanswered = "with a write's answer lost"
	confirming = "while confirming commits"
	fixedEnd   = "at the fixed end"
	verifying  = "while verifying"
)

// recoverSteps are in the order in which they come. Before the start command, the hand-back is in the store.
var recoverSteps = slices.Concat(
	[]string{planned, noted, created, beforeStarts, afterStarts, copying, "before " + startCatchup, "in " + startCatchup, awaiting, "before " + stopApplication, "in " + stopApplication},
	steps,
	[]string{inWrite, unanswered, confirming, fixedEnd, "before " + stopCatchup, "in " + stopCatchup, "before " + startApplication, "in " + startApplication, verifying},
)

// duringRecover returns a whole incident, in which the first recover gets the fault at a step. The same command is then run until it succeeds.
func duringRecover(at string, hit injection) scenario {
	return func(w *world, f *Fault) bool {
		step := at
		if at == anyMoment {
			step = recoverSteps[w.random.IntN(len(recoverSteps)-1)]
		}
		victim, release := w.startHeld(step, at == anyMoment)
		if at == anyMoment {
			release()
			w.pause(time.Second)
		}
		succeeded := w.inject(hit, f, victim, release)
		done := false
		for _, p := range w.processes {
			done = w.awaitRecover(p) || done
		}
		if !done {
			w.recoverAgain()
		}
		return succeeded
	}
}

// startHeld returns once a new recover waits at the step, or has ended. later lets it pass a step of the claim a few times first.
func (w *world) startHeld(step string, later bool) (victim *process, release func()) {
	in := w.incident
	var held func() bool
	switch {
	case step == inWrite || step == unanswered:
		trap := w.kafka.writes.set(w.t, 1+w.random.IntN(3), step == unanswered)
		held, release = trap.sprung, trap.open
	case step == awaiting || strings.HasPrefix(step, "in "):
		in.holdIn.Store(step)
		held, release = in.held.Load, sync.OnceFunc(func() { close(in.goOn) })
	default:
		stop := gate{step, 1}
		if step == copying || step == confirming || later && slices.Contains(steps, step) {
			stop.pass = 2 + w.random.IntN(2)
		}
		victim = w.start(Recover, stop)
		return victim, w.hold(victim, stop, func() {})
	}
	victim = w.start(Recover, gate{})
	w.until("the recover to be "+step, func() bool { return !victim.running() || held() })
	if step == awaiting {
		w.pause(time.Second)
	}
	return victim, release
}

// awaitRecover waits for a recover to end, and reports whether it succeeded. One that was left alone and had no fault must.
func (w *world) awaitRecover(p *process) bool {
	w.t.Helper()
	succeeded := w.wait(p, 0, 1, 3)
	beside := slices.ContainsFunc(w.processes, func(other *process) bool { return other != p && other.thawed.After(p.run.Began) })
	away := slices.ContainsFunc(w.outages(), func(f Fault) bool { return f.during(p.run) }) || bytes.Contains(p.read(".log"), []byte("the broker is unavailable"))
	if !succeeded && !p.exposed && !beside && !away {
		w.t.Errorf("%s from %s", p.cmd.ProcessState, p)
	}
	return succeeded
}

// recoverToTheEnd has another process finish for a frozen one.
func recoverToTheEnd(w *world, victim *process) {
	recoverFurther(w, victim)
	if !w.awaitRecover(w.processes[len(w.processes)-1]) {
		w.recoverAgain()
	}
}

// recoverAgain runs the same command until it succeeds.
func (w *world) recoverAgain() {
	w.until("a recover that succeeds", func() bool { return w.t.Failed() || w.awaitRecover(w.start(Recover, gate{})) })
}

// recoverFurther has another process go on for a frozen one, so that the two then run side by side.
func recoverFurther(w *world, victim *process) {
	goal, successor := w.caughtUp()+backlog/4, w.start(Recover, gate{})
	w.until("a store", func() bool { return !successor.running() || w.hasStore() }) // The victim may have made none.
	w.until("the frozen recover to be replaced", func() bool { return !successor.running() || !w.joined(victim) })
	w.checkTakeOver(victim)
	w.until("its successor to go further", func() bool { return !successor.running() || w.caughtUp() > goal })
}

// overtakeWrite halts a process whose write is held on its way. Another writes past it, and only then does it reach the broker.
func overtakeWrite(halt func(takeOver func(*world, *process)) injection) injection {
	return func(w *world, f *Fault, victim *process, _ func()) bool {
		late := false
		return halt(func(w *world, _ *process) {
			stop := gate{"before " + stopCatchup, 1} // There all is committed, and the consumers would still handle what comes.
			successor := w.start(Recover, stop)
			defer w.hold(successor, stop, func() {})()
			for _, err := range w.kafka.writes.Load().answers() {
				if err == nil && successor.running() {
					w.history.Recovery.LateWrites++
				}
				late = late || successor.running() && (err == nil || errors.Is(err, kerr.InvalidProducerEpoch))
			}
			w.awaitCatchup()
		})(w, f, victim, func() {}) && late
	}
}

// killThen is to a kill what freeze is to a freeze.
func killThen(takeOver func(*world, *process)) injection {
	return func(w *world, f *Fault, victim *process, release func()) bool {
		killed := kill(w, f, victim, release)
		takeOver(w, victim)
		return killed
	}
}

// nothingMore is for a step that is a fault in itself.
func nothingMore(*world, *Fault, *process, func()) bool { return true }
