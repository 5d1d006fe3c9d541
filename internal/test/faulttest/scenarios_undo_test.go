//go:build unix

package faulttest

import "runtime"

// duringUndo returns a claim that is taken back, at times after a canary, by an undo that gets the fault at a step.
// An undo that is cut short is finished by another, or dropped by a drain.
func duringUndo(at string, hit injection) scenario {
	return func(w *world, f *Fault) bool {
		w.produce(backlog)
		w.takeOver()
		if w.randomBool() {
			w.complete(Canary)
		}
		stop := w.anyStep(at)
		victim := w.start(Undo, stop)
		succeeded := w.inject(hit, f, victim, w.hold(victim, stop, func() {}))

		undone := w.wait(victim, 0, 1)
		if runtime.GOOS != "linux" { // Only there can Spillway see that a process is gone.
			w.awaitExpiry(victim)
		}
		if !undone {
			switch w.random.IntN(3) {
			case 0:
				w.runApplicationBriefly()
			case 1:
				w.catchUp()
			}
		}
		if !undone && w.random.IntN(4) > 0 {
			w.complete(Undo)
			undone = true
		}
		if !undone {
			w.takeOver()
		}
		// Before the first step the group has not moved, and after the last the records are released.
		if at != "staged" && at != "confirmed" {
			w.doubt(f)
		}
		w.runApplicationBriefly()
		w.takeOver()
		w.deliverAll()
		return succeeded
	}
}

// undoAgain finishes or drops a frozen undo. What that one did after its thaw would now move the group back, or release claimed records.
func undoAgain(w *world, victim *process) {
	w.awaitExpiry(victim)
	if w.randomBool() {
		w.complete(Undo)
		w.runApplicationBriefly()
	}
	w.takeOver()
}
