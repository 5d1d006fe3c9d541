//go:build unix

package faulttest

import (
	"fmt"
	"slices"
	"syscall"
	"time"

	"github.com/spillway/spillway/internal/test/testserver"
)

// An injection causes a fault in a process that the test is holding back from the end
// of its work. It calls release to let the process go on, and reports whether it hit.
type injection func(w *world, f *Fault, victim *process, release func()) bool

// inject causes the fault, if the victim is still there.
func (w *world) inject(hit injection, f *Fault, victim *process, release func()) bool {
	defer release()
	f.Began, f.Process = time.Now(), victim.run.Process
	for _, p := range w.processes {
		p.exposed = p.exposed || p.running()
	}
	succeeded := victim.running() && hit(w, f, victim, release)
	if f.Over.IsZero() && f.Effect != ReplayHalted {
		f.Over = time.Now()
	}
	if w.incident == nil { // A recover may have made no store yet.
		w.audit()
	}
	return succeeded
}

// noteHalt notes what the kill or the replacement of a process may cost.
func noteHalt(f *Fault, victim *process) {
	if victim.delivers() {
		f.Effect = ReplayHalted
	} else {
		f.Batches = 1
	}
}

func kill(_ *world, f *Fault, victim *process, _ func()) bool {
	noteHalt(f, victim)
	return victim.kill()
}

// killSoon lets a process run on first, so that it also dies between two steps, or within a transaction.
func killSoon(w *world, f *Fault, victim *process, release func()) bool {
	release()
	w.pause(4 * time.Millisecond)
	if !kill(w, f, victim, release) {
		return false
	}
	if w.kafka == nil {
		return !w.allTaken()
	}
	return victim.run.Command != Drain || w.count("unclaimed") > 0
}

// killCutOff kills a replay that has been unable to save for longer than it may go on sending.
func killCutOff(w *world, f *Fault, victim *process, release func()) bool {
	unblock := w.blockWrites()
	release()
	time.Sleep(progress + 600*time.Millisecond)
	f.Effect, f.HeldUntil = StoreAway, time.Now()
	killed := victim.kill()
	unblock()
	f.Over = time.Now()
	// A call that the replay made just before it died may reach the target later.
	w.history.Faults = append(w.history.Faults, Fault{Effect: ReplayHalted, Process: f.Process, Began: f.HeldUntil})
	return killed
}

// interrupt excuses no repeat.
func interrupt(w *world, _ *Fault, victim *process, release func()) bool {
	victim.signal(syscall.SIGTERM)
	w.pause(100 * time.Millisecond)
	release()
	w.wait(victim, 0, 3, terminated)
	w.replays = slices.DeleteFunc(w.replays, func(p *process) bool { return p == victim })
	return victim.run.Exit == terminated
}

// terminated is the exit code after SIGTERM.
const terminated = 143

// freeze stops a process past its lease, has others take over its work and go further, and then thaws it.
// On SQLite it picks a moment between two writes, since nobody could take over otherwise.
func freeze(takeOver func(w *world, victim *process)) injection {
	return func(w *world, f *Fault, victim *process, release func()) bool {
		noteHalt(f, victim)
		for victim.stop() && w.store.isFile() && w.fileLocked(time.Second) {
			victim.signal(syscall.SIGCONT)
			w.pause(50 * time.Millisecond)
		}
		if !victim.running() {
			return false
		}
		release()
		victim.frozen = time.Now()
		takeOver(w, victim)
		w.awaitExpiry(victim)
		f.HeldUntil, f.Over, victim.thawed = time.Now(), time.Now(), time.Now()
		return victim.signal(syscall.SIGCONT)
	}
}

// awaitExpiry waits until a process that has fallen silent is past its lease.
func (w *world) awaitExpiry(p *process) {
	w.until("a lease to run out", func() bool {
		return w.workers(p, fmt.Sprint(" AND ended = 0 AND seen_at > ", time.Now().Add(-lease-time.Second/2).UnixMilli())) == 0
	})
}

// checkTakeOver has a limit that is generous, and yet less than the database takes to time out a frozen transaction.
func (w *world) checkTakeOver(victim *process) {
	since := Run{Began: victim.frozen, Ended: time.Now()}
	if took := since.Ended.Sub(since.Began); took > 11*lease && !slices.ContainsFunc(w.outages(), func(f Fault) bool { return f.during(since) }) {
		w.t.Errorf("it took %s to get past the frozen %s", took, victim)
	}
}

// freezeInWrite stops a process while it holds SQLite's lock, which keeps all others from writing until their leases have run out too.
func freezeInWrite(w *world, f *Fault, victim *process, release func()) bool {
	release()
	f.Effect = StoreAway
	for caught := false; !caught; time.Sleep(time.Millisecond) {
		if !victim.running() || time.Since(f.Began) > 2*lease {
			return false
		}
		if w.fileLocked(0) && victim.stop() {
			caught = w.fileLocked(lease / 10)
			if !caught {
				victim.signal(syscall.SIGCONT)
			}
		}
	}
	blocked := w.fileLocked(lease)
	f.HeldUntil, f.Over = time.Now(), time.Now()
	// The calls that it had begun reach the target after the thaw.
	w.history.Faults = append(w.history.Faults, Fault{Effect: ReplayHalted, Process: f.Process, Began: f.HeldUntil, HeldUntil: f.HeldUntil, Over: f.Over})
	return victim.signal(syscall.SIGCONT) && blocked
}

// lockStore is another program that writes to the SQLite file, at times for longer than a lease.
func lockStore(w *world, f *Fault, _ *process, release func()) bool {
	unblock := w.blockWrites()
	release()
	time.Sleep(progress)
	w.pause(lease)
	f.Effect, f.HeldUntil = StoreAway, time.Now()
	unblock()
	return true
}

func restartStore(w *world, f *Fault, _ *process, release func()) bool {
	w.store.stop(w.t)
	release()
	w.pause(time.Second)
	f.Effect, f.HeldUntil = StoreAway, time.Now()
	w.store.start(w.t)
	if time.Since(f.Began) > lease-2*time.Second { // A drain that has lost its lease is as good as dead.
		f.Batches = 1
	}
	return true
}

func restartQueue(w *world, f *Fault, _ *process, release func()) bool {
	w.broker.stop()
	release()
	w.pause(time.Second)
	w.broker.start()
	if w.broker.restagesWhenCut {
		f.Batches = 1
	}
	return true
}

func cutStore(w *world, f *Fault, _ *process, release func()) bool {
	w.cutRepeatedly(release, w.store.proxy)
	f.Effect, f.HeldUntil = StoreAway, f.Began
	return true
}

func cutBroker(w *world, f *Fault, _ *process, release func()) bool {
	w.cutRepeatedly(release, w.broker.proxies...)
	if w.broker.restagesWhenCut {
		f.Batches = cuts
	}
	return true
}

const cuts = 5

// cutRepeatedly cuts all connections several times. They are slow meanwhile, so that a
// cut often falls between a request that took effect and its answer.
func (w *world) cutRepeatedly(release func(), proxies ...*testserver.ProxyServer) {
	for _, proxy := range proxies {
		proxy.SetDelay(5 * time.Millisecond)
		defer proxy.SetDelay(0)
	}
	release()
	for range cuts {
		w.pause(60 * time.Millisecond)
		for _, proxy := range proxies {
			proxy.Cut()
		}
	}
}

func cutTarget(w *world, _ *Fault, _ *process, release func()) bool {
	before := w.target.cuts()
	w.target.with(func() { w.target.down = true })
	release()
	w.until("a call to be cut", func() bool { return w.target.cuts() > before })
	w.pause(time.Second / 2)
	w.target.with(func() { w.target.down = false })
	return true
}
