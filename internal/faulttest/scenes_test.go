//go:build unix

package faulttest

import (
	"slices"
	"time"
)

// steps are those of a claim, in order.
var steps = []string{"staged", "intended", "committed", "read-back", "confirmed"}

// A blow is a fault for a process that the test is holding back from the end
// of its work. It calls release to let the process go on, and reports whether it hit.
type blow func(w *world, f *Fault, victim *process, release func()) bool

// anyMoment stands for a moment of the copy or a step before the last, drawn from the seed.
const anyMoment = ""

// duringDrain returns a takeover of a new backlog, in which a drain suffers the blow at a step of its claim.
func duringDrain(at string, hit blow) func(*world, *Fault) bool {
	return func(w *world, f *Fault) bool {
		const backlog = 600
		gate, copying := at, at == anyMoment && w.toss()
		if copying {
			gate = steps[0]
		} else if at == anyMoment {
			gate = steps[w.random.IntN(len(steps)-1)]
		}
		w.produce(backlog)
		w.flush()
		if w.toss() {
			w.startApplication()
		}
		w.keepReplaying()
		goal := w.count("staged") + w.random.Int64N(backlog/2)
		drains := []*process{w.startDrain(gate)}
		if copying && w.toss() {
			drains = append(drains, w.startDrain(gate))
		}
		victim := drains[0]
		w.until("the drain to begin", func() bool {
			return !victim.running() || w.joined(victim) && (!copying || w.count("staged") > goal)
		})
		w.produce(50)
		if !copying {
			w.stopApplication()
			w.until("the step "+gate, func() bool { return !victim.running() || victim.atGate() })
		}
		release := func() {
			for _, p := range drains {
				p.gate.Close()
			}
		}
		w.begin(f)
		landed := victim.running() && hit(w, f, victim, release)
		release()

		// The application may come back before anyone has run the drain again.
		if !victim.running() && w.application == nil && w.random.IntN(4) > 0 {
			w.visit()
		}
		w.stopApplication()
		for _, p := range drains {
			w.wait(p, 0, 3) // 3 if another drain has staged further, and not claimed yet.
		}
		w.takeOver()
		if at != "staged" && at != "confirmed" { // There no intent is open.
			w.history.Doubts = append(w.history.Doubts, Doubt{f.Began, time.Now()})
		}
		return landed
	}
}

// visit has the application come, handle some records and leave.
func (w *world) visit() {
	w.t.Helper()
	w.produce(50)
	w.flush()
	w.startApplication()
	w.stopApplication()
}

// duringReplay returns a stretch of replaying, in which a replay suffers the blow while it has a call in flight.
func duringReplay(hit blow) func(*world, *Fault) bool {
	return func(w *world, f *Fault) bool {
		if w.count("pending") < 1000 {
			w.produce(2500)
			w.takeOver()
		}
		w.keepReplaying()
		w.pause(time.Second)
		victim := w.replays[w.random.IntN(replays)]
		held, release := w.target.holdNext(victim.number)
		defer release()
		w.until("a call of the replay", func() bool { return held() || !victim.running() })
		f.Process = victim.number
		w.begin(f)
		return victim.running() && hit(w, f, victim, release)
	}
}

func (w *world) begin(f *Fault) {
	f.Began = time.Now()
	for _, p := range w.processes {
		p.exposed = p.exposed || p.running()
	}
}

func (w *world) isReplay(p *process) bool { return slices.Contains(w.replays, p) }
