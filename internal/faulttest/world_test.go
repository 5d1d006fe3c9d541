//go:build unix

package faulttest

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"net/http/httptest"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

const (
	partitions = 6
	replays    = 3
	workers    = 4
	// patience bounds each wait.
	patience = 3 * time.Minute
	// lease is how long a process may be silent before it is replaced.
	lease = 5 * time.Second
)

// world is one spill, and all that works on it. Its methods are for the test's goroutine.
type world struct {
	t            *testing.T
	binary, dir  string
	broker       broker
	store        store
	topic, group string
	// random decides what happens, and data what the records hold.
	random, data *rand.Rand

	producer    *kgo.Client
	sent        int
	application *application
	target      *target
	targetURL   string
	processes   []*process
	replays     []*process

	mu         sync.Mutex // for what the producer and the application write
	history    History
	errProduce error
}

// newWorld returns a world that has been through one takeover without faults, so its spill exists.
func newWorld(t *testing.T, built func() (string, error), b broker, s store) *world {
	binary, err := built()
	must(t, err)
	w := &world{
		t: t, binary: binary, dir: t.TempDir(), broker: b, store: s, topic: b.Topic(t, partitions, nil),
		random: rand.New(rand.NewPCG(*seed, 1)), data: rand.New(rand.NewPCG(*seed, 2)),
		producer: b.Client(t, kgo.UnknownTopicRetries(-1)), target: &target{delay: 25 * time.Millisecond},
		history: History{Produced: map[ID]Record{}, Workers: workers},
	}
	w.group = w.topic + "-service"
	server := httptest.NewServer(w.target)
	w.targetURL = server.URL
	t.Cleanup(server.Close)
	t.Cleanup(w.stopApplication)
	w.produce(300)
	w.flush()
	w.startApplication()
	w.takeOver()
	return w
}

func (w *world) startDrain(gate string) *process {
	return w.start(gate, "drain", "-b", w.broker.proxy.Addr, "-g", w.group, "-t", w.topic, "--from", "earliest", "--write-batch", "40", "--wait", "3m")
}

// takeOver stops the application, and claims all that has been produced.
func (w *world) takeOver() {
	w.t.Helper()
	w.flush()
	w.stopApplication()
	w.wait(w.startDrain(""), 0)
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
		w.replays = append(w.replays, w.startReplay())
	}
}

func (w *world) startReplay() *process {
	return w.start("", "replay", "--to", fmt.Sprint(w.targetURL, "/", len(w.processes)+1),
		"--workers", fmt.Sprint(workers), "--backoff", "50ms", "--breaker-wait", "100ms", "--slow-call", "1m")
}

// finish claims and delivers what is left, and returns the verdict.
func (w *world) finish() *Report {
	w.t.Helper()
	w.target.with(func() { w.target.delay = 0 })
	w.takeOver()
	for _, p := range w.replays {
		w.wait(p, 0, 3)
	}
	w.wait(w.startReplay(), 0)

	status, err := w.command("status", "--json").Output()
	must(w.t, err)
	must(w.t, json.Unmarshal(status, &w.history.Ledger))
	w.history.Rows = w.rows()
	w.target.with(func() { w.history.Calls = slices.Clone(w.target.calls) })
	if len(w.history.Produced) != w.sent {
		w.t.Fatalf("the producer knows the offsets of %d of its %d records", len(w.history.Produced), w.sent)
	}
	return Check(&w.history)
}

func (w *world) until(what string, done func() bool) {
	w.t.Helper()
	for deadline := time.Now().Add(patience); !done(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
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

func (w *world) toss() bool { return w.random.IntN(2) == 0 }

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
