//go:build unix

package faulttest

import (
	"slices"
	"syscall"
	"time"
)

// anyWork is anyStep for a process that also delivers.
func (w *world) anyWork(at string) gate {
	if at == anyMoment && w.randomBool() {
		return gate{step: inCall}
	}
	return w.anyStep(at)
}

// duringRelay returns a time as the group's consumer, in which one of up to two relays gets the fault.
func duringRelay(at string, hit injection) scenario {
	return func(w *world, f *Fault) bool {
		if at == pruning {
			w.settleABlock()
		} else if w.randomBool() {
			w.runApplicationBriefly()
		}
		w.produce(backlog)
		w.flush()
		stop := w.anyWork(at)
		victim := w.start(Relay, stop)
		w.relays = []*process{victim}
		if w.randomBool() && !slices.Contains(objectSteps, at) { // Another might leave the victim no object.
			w.relays = append(w.relays, w.start(Relay, gate{}))
		}
		fed := time.Now()
		release := w.hold(victim, stop, func() { // The other relay may have done all the work.
			if time.Since(fed) > time.Second {
				fed = time.Now()
				w.produce(50)
			}
		})
		w.produce(200)
		succeeded := w.inject(hit, f, victim, release)

		if !victim.running() && len(w.relays) == 1 && w.randomBool() {
			w.runApplicationBriefly()
		}
		w.produce(200)
		w.flush()
		w.until("the relays to claim all", func() bool {
			w.keepRelaying(nil)
			return w.count("unclaimed") == 0 && w.count("pending") < 200 && w.allTaken()
		})
		w.doubt(f)
		for _, p := range w.relays {
			w.until("the relay to begin", func() bool { return !p.running() || w.workers(p, "") > 0 })
			p.signal(syscall.SIGTERM)
		}
		for _, p := range w.relays {
			w.wait(p, terminated)
		}
		return succeeded
	}
}

// keepRelaying starts a relay, unless one runs beside the frozen one, if any. No fault but a kill may end a relay that has begun.
func (w *world) keepRelaying(frozen *process) {
	w.t.Helper()
	for _, p := range w.relays {
		if p.running() && p != frozen {
			return
		}
		if p != frozen && p.run.Seen.IsZero() {
			w.wait(p)
			time.Sleep(time.Second / 2)
		}
	}
	w.relays = append(w.relays, w.start(Relay, gate{}))
}

func relayAgain(w *world, victim *process) {
	w.produce(200)
	w.until("the frozen relay to be replaced", func() bool {
		w.keepRelaying(victim)
		return !w.joined(victim)
	})
	w.checkTakeOver(victim)
	w.pause(time.Second)
}

// duringHandBack returns an incident from the application's stop to its start, in which the hand-back gets the fault.
// The application runs only after a start command has, so it and the target together must see each key in order.
func duringHandBack(at string, hit injection) scenario {
	return func(w *world, f *Fault) bool {
		w.produce(backlog)
		w.flush()
		w.startApplication()
		stop := w.anyWork(at)
		victim := w.start(HandBack, stop)
		release := w.hold(victim, stop, func() {
			if len(victim.read(".stop")) > 0 {
				w.stopApplication()
			}
		})
		w.stopApplication()
		w.produce(50)
		before := len(w.processes)
		succeeded := w.inject(hit, f, victim, release)

		if w.application != nil { // A thawed hand-back that waits for the members to leave gets its chance to claim.
			w.pause(time.Second)
			w.stopApplication()
		}
		// One that has lost its leases may stop, and ask to be run again.
		handedBack, replaced := w.wait(victim, 0, 1, 3, terminated), len(w.processes) > before
		if !handedBack && !replaced {
			w.complete(HandBack)
		}
		if !replaced {
			w.runApplicationBriefly()
		}
		return succeeded
	}
}

// handBackAgain replaces a frozen hand-back, and has the application go on. At the thaw there is a
// new backlog, and often no member in the group, so that only Spillway itself can refuse a claim.
func handBackAgain(w *world, victim *process) {
	w.awaitExpiry(victim)
	w.flush()
	w.complete(HandBack)
	w.produce(backlog)
	w.flush()
	w.startApplication()
	if w.random.IntN(4) > 0 {
		w.stopApplication()
	}
}
