//go:build unix

package faulttest

import (
	"syscall"
	"time"

	"github.com/spillway/spillway/internal/testserver"
)

func kill(w *world, f *Fault, victim *process, _ func()) bool {
	if w.isReplay(victim) {
		f.Effect = ReplayHalted
	}
	return victim.kill()
}

// killSoon lets a drain run on first, so that it also dies between two steps, or within a transaction.
func killSoon(w *world, _ *Fault, victim *process, release func()) bool {
	release()
	w.pause(4 * time.Millisecond)
	return victim.kill() && w.count("unclaimed") > 0
}

// killCutOff kills a replay that has been unable to save for longer than it may go on sending.
func killCutOff(w *world, f *Fault, victim *process, release func()) bool {
	w.store.proxy.SetDown(true)
	release()
	time.Sleep(progress + 600*time.Millisecond)
	f.Effect, f.Lifted = StoreAway, time.Now()
	killed := victim.kill()
	w.store.proxy.SetDown(false)
	f.Over = time.Now()
	// A call that the replay made just before it died may reach the target later.
	w.history.Faults = append(w.history.Faults, Fault{Effect: ReplayHalted, Process: victim.number, Began: f.Lifted})
	return killed
}

// freeze stops a process until others have taken over its work and gone further, and then thaws it.
func freeze(w *world, f *Fault, victim *process, release func()) bool {
	if !victim.signal(syscall.SIGSTOP) {
		return false
	}
	release()
	if w.isReplay(victim) {
		f.Effect = ReplayHalted
		w.keepReplaying()
		w.until("the frozen replay to be replaced", func() bool { return !w.joined(victim) })
		w.pause(time.Second / 2)
	} else {
		w.flush()
		w.stopApplication()
		w.wait(w.startDrain(""), 0, 3)
		w.visit() // A commit that the drain made after its thaw would now move the group back.
		time.Sleep(time.Until(f.Began.Add(lease + time.Second/2)))
	}
	// Generous, and yet less than the database takes to time out a frozen transaction.
	if took := time.Since(f.Began); took > 10*lease {
		w.t.Errorf("%s: it took %s to get past the frozen process", f.Kind, took)
	}
	f.Lifted, f.Over = time.Now(), time.Now()
	return victim.signal(syscall.SIGCONT)
}

func restartStore(w *world, f *Fault, _ *process, release func()) bool {
	w.store.stop(w.t)
	release()
	w.pause(time.Second)
	f.Effect, f.Lifted = StoreAway, time.Now()
	w.store.start(w.t)
	f.Over = time.Now()
	return true
}

func restartBroker(w *world, _ *Fault, _ *process, release func()) bool {
	w.broker.Kill(w.t, 0)
	release()
	w.broker.Start(w.t, 0)
	return true
}

func cutStore(w *world, f *Fault, _ *process, release func()) bool {
	w.flap(w.store.proxy, release)
	f.Effect, f.Lifted, f.Over = StoreAway, f.Began, time.Now()
	return true
}

func cutBroker(w *world, _ *Fault, _ *process, release func()) bool {
	w.flap(w.broker.proxy, release)
	return true
}

// flap cuts all connections several times. They are slow meanwhile, so that a
// cut often falls between a request that took effect and its answer.
func (w *world) flap(proxy *testserver.ProxyServer, release func()) {
	proxy.SetDelay(5 * time.Millisecond)
	defer proxy.SetDelay(0)
	release()
	for range 5 {
		w.pause(60 * time.Millisecond)
		proxy.Cut()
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
