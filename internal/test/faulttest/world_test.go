//go:build unix

package faulttest

import (
	"encoding/json"
	"hash/crc32"
	"math/rand/v2"
	"net/http/httptest"
	"slices"
	"sync"
	"testing"
	"time"
)

const (
	replays = 3
	workers = 4
	batch   = 40
	// waitLimit bounds each wait.
	waitLimit = 4 * time.Minute
	// lease is how long a process may be silent before it is replaced.
	lease = 5 * time.Second
)

// world is one spill, and all that works on it. Its methods are for the test's goroutine.
type world struct {
	t           *testing.T
	binary, dir string
	broker      broker
	kafka       *kafka // nil for a queue
	store       store
	layout      layout
	// random decides what happens, and data what the records hold.
	random, data *rand.Rand

	sent            int
	application     *application
	target          *target
	targetURL       string
	processes       []*process
	replays, relays []*process
	stalls          func() []Fault
	incident        *incident // nil unless it is one of recover
	// mutant names a mistake that its processes make.
	mutant string
	// decoded has the packs that an audit has read, and orphans counts the objects that had no row before the purge.
	decoded map[packRow]map[int64]Record
	orphans int

	mu         sync.Mutex // for what the producer and the application write
	history    History
	ends       Offsets
	errProduce error
}

// newWorld returns a world that has been through one takeover and replay without faults, so its spill exists.
// One of recover has only a backlog.
func newWorld(t *testing.T, built func() (string, error), c *cluster, s setting, mutant string) *world {
	stream := uint64(crc32.ChecksumIEEE([]byte(s.String()))) << 1
	w := &world{
		t: t, dir: t.TempDir(), store: stores[s.store](t, s.family == recovering), target: &target{}, ends: Offsets{}, mutant: mutant,
		random: rand.New(rand.NewPCG(*seed, stream)), data: rand.New(rand.NewPCG(*seed, stream+1)),
		history: History{Produced: map[ID]Record{}, Workers: workers, InOrder: s.family == handingBack || s.family == recovering, Prunes: s.family == relaying},
		decoded: map[packRow]map[int64]Record{},
	}
	w.broker, w.layout = brokers[s.broker](w, c), w.newLayout(s.layout)
	var err error
	w.binary, err = built()
	must(t, err)
	if s.family == recovering {
		w.beginIncident()
		w.stalls = w.watchHeartbeats()
		return w
	}
	server := httptest.NewServer(w.target)
	w.targetURL = server.URL
	t.Cleanup(server.Close)
	t.Cleanup(w.stopApplication)
	w.produce(300)
	w.flush()
	if w.kafka != nil {
		w.startApplication()
	} else {
		w.history.Batch = batch
	}
	w.takeOver()
	w.stalls = w.watchHeartbeats()
	w.deliverAll()
	return w
}

// takeOver stops the application, and claims all that has been produced.
func (w *world) takeOver() {
	w.t.Helper()
	w.flush()
	w.stopApplication()
	w.complete(Drain)
}

// keepReplaying replaces the replays that have ended. One ends with 3 if it sees records that are not claimed yet.
func (w *world) keepReplaying() {
	w.t.Helper()
	w.replays = slices.DeleteFunc(w.replays, func(p *process) bool {
		if p.running() {
			return false
		}
		w.wait(p, 0, 3)
		return true
	})
	for len(w.replays) < replays {
		w.replays = append(w.replays, w.start(Replay, gate{}))
	}
}

// deliverAll replays what is pending.
func (w *world) deliverAll() {
	w.t.Helper()
	w.awaitReplays()
	defer w.target.hurry()()
	w.complete(Replay)
}

// awaitReplays lets those that run come to their end.
func (w *world) awaitReplays() {
	w.t.Helper()
	defer w.target.hurry()()
	for _, p := range w.replays {
		w.wait(p, 0, 3)
	}
	w.replays = nil
}

// finish claims and delivers what is left, and returns the verdict.
func (w *world) finish() *Report {
	w.t.Helper()
	h := &w.history
	if w.incident != nil {
		w.endIncident()
	} else {
		w.takeOver()
		w.deliverAll()
		w.target.with(func() { h.Calls = slices.Clone(w.target.calls) })
	}
	status, err := w.command("status", "--json").Output()
	must(w.t, err)
	must(w.t, json.Unmarshal(status, &h.Ledger))
	h.Rows = w.rows()
	for _, p := range w.processes {
		if p.run.Seen.IsZero() {
			w.t.Fatalf("nothing has waited for %s", p)
		}
		h.Runs = append(h.Runs, p.run)
	}
	h.Faults = append(h.Faults, w.outages()...)
	slices.SortStableFunc(h.Faults, func(a, b Fault) int { return a.Began.Compare(b.Began) })
	h.Stalls = w.stalls()
	if h.Packing != nil {
		w.purge()
	}
	return Check(h)
}

// until asks less often as time passes, since several worlds share the processors.
func (w *world) until(what string, done func() bool) {
	w.t.Helper()
	for began := time.Now(); !done(); time.Sleep(min(5*time.Millisecond+time.Since(began)/20, 100*time.Millisecond)) {
		if time.Since(began) > waitLimit {
			for _, p := range w.processes {
				if p.running() {
					w.t.Log("still running:", p)
				}
			}
			w.t.Fatalf("gave up waiting for %s", what)
		}
	}
}

// pause sleeps for a random time up to most.
func (w *world) pause(most time.Duration) { time.Sleep(time.Duration(w.random.Int64N(int64(most)))) }

func (w *world) randomBool() bool { return w.random.IntN(2) == 0 }

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
