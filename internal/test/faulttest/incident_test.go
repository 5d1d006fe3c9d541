//go:build unix

package faulttest

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/spillway/spillway/internal/test/testserver"
)

// The four commands of a recover.
const startCatchup, stopApplication, stopCatchup, startApplication = "--catchup-start-command", "--stop-command", "--catchup-stop-command", "--start-command"

var hooks = []string{startCatchup, stopApplication, stopCatchup, startApplication}

// hookVariable makes the test binary one of those commands, which only asks its incident to act.
const hookVariable = "FAULT_HOOK"

func TestMain(m *testing.M) {
	url := os.Getenv(hookVariable)
	if url == "" {
		os.Exit(testserver.Main(m))
	}
	if answer, err := http.Get(url); err != nil || answer.Body.Close() != nil || answer.StatusCode != http.StatusOK {
		fmt.Fprintln(os.Stderr, "the test did not carry the command out:", err)
		os.Exit(1)
	}
}

// incident is what a recover works on: an application that has fallen behind, catch-up consumers, and a producer that never stops.
type incident struct {
	application, catchup fleet
	// flags are those of the command.
	flags []string
	// behind makes the application slow, until it is first started again.
	behind atomic.Bool
	// holdIn names a command whose next run acts and then waits for goOn. The catch-up consumers wait for that under [awaiting].
	holdIn atomic.Value
	held   atomic.Bool
	goOn   chan struct{}
	// endTraffic stops the producer, and the watch on the store.
	endTraffic func()
}

// beginIncident gives the world's group a backlog. A world can have only one.
func (w *world) beginIncident() {
	k, rec := w.kafka, &Recovery{Counted: map[ID]time.Time{}}
	in := &incident{goOn: make(chan struct{})}
	w.incident, w.history.Recovery = in, rec
	in.application = fleet{kafka: k, topic: k.topic, group: k.group, size: 1, handle: w.handleInApplication, failed: w.noteUncommitted}
	in.catchup = fleet{kafka: k, topic: k.topic + "-catchup", group: k.group + "-catchup", size: 3, handle: w.handleInCatchup,
		failed: func([]*kgo.Record) { w.with(func() { rec.Uncommitted = true }) }}
	server := httptest.NewServer(http.HandlerFunc(w.serveHook))
	self, err := os.Executable()
	must(w.t, err)
	in.flags = []string{"--yes", "--sample", "0s", "--catchup-partitions", "6"}
	for _, hook := range hooks {
		in.flags = append(in.flags, hook, fmt.Sprintf("%s=%s/%s '%s'", hookVariable, server.URL, hook, self))
	}

	var starts kadm.Offsets
	for p := range int32(partitions) {
		starts.AddOffset(k.topic, p, 0, -1)
	}
	k.ask(w, "the group to get offsets", func(ctx context.Context) error { return k.admin.CommitAllOffsets(ctx, k.group, starts) })
	w.produce(backlog)
	w.flush()

	ctx, stop := context.WithCancel(w.t.Context())
	var traffic sync.WaitGroup
	repeat := func(every time.Duration, do func()) {
		traffic.Go(func() {
			for ; ctx.Err() == nil; time.Sleep(every) {
				do()
			}
		})
	}
	began := time.Now()
	repeat(time.Second/5, func() {
		w.produce(4)
		time.Sleep(time.Since(began) / 50) // It slows down, so that the consumers gain on a machine of any speed.
	})
	repeat(time.Second/3, w.noteCounted)
	in.endTraffic = func() {
		stop()
		traffic.Wait()
	}
	w.t.Cleanup(func() {
		in.endTraffic()
		server.CloseClientConnections()
		server.Close()
		in.application.stop(func() {})
		in.catchup.stop(func() {})
		_, _ = k.admin.DeleteTopics(context.Background(), k.topic, in.catchup.topic) // They only slow the other worlds.
	})
	in.behind.Store(true)
	must(w.t, in.application.start(func() {}))
	w.until("the application to handle a record", func() (any bool) {
		w.with(func() { any = len(w.history.Consumed) > 0 })
		return any
	})
}

func (w *world) with(do func()) {
	w.mu.Lock()
	defer w.mu.Unlock()
	do()
}

func (w *world) handleInApplication(r *kgo.Record) {
	if w.incident.behind.Load() {
		time.Sleep(80 * time.Millisecond)
	}
	w.with(func() {
		w.history.Consumed = append(w.history.Consumed, Consumption{ID{r.Partition, r.Offset}, time.Now(), true})
	})
}

// noteUncommitted is for the application's last poll.
func (w *world) noteUncommitted(records []*kgo.Record) {
	w.with(func() {
		for i := range records {
			w.history.Consumed[len(w.history.Consumed)-1-i].Committed = false
		}
	})
}

func (w *world) handleInCatchup(r *kgo.Record) {
	time.Sleep(20 * time.Millisecond)
	w.with(func() {
		w.history.Calls = append(w.history.Calls, Call{ID: ID{r.Partition, r.Offset}, Record: Record{string(r.Key), string(r.Value)}, At: time.Now()})
	})
}

// caughtUp counts what the catch-up consumers have handled.
func (w *world) caughtUp() (n int) {
	w.with(func() { n = len(w.history.Calls) })
	return n
}

// serveHook carries out one of the four commands.
func (w *world) serveHook(answer http.ResponseWriter, request *http.Request) {
	in, rec, hook := w.incident, w.history.Recovery, strings.TrimPrefix(request.URL.Path, "/")
	wait := func() {
		in.held.Store(true)
		select {
		case <-in.goOn:
		case <-w.t.Context().Done():
		}
	}
	var err error
	switch hook {
	case startCatchup:
		if in.holdIn.CompareAndSwap(awaiting, "") {
			answer.Header().Set("Content-Length", "0")
			_ = http.NewResponseController(answer).Flush() // The command ends, and the consumers are slow to come.
			wait()
		}
		err = in.catchup.start(func() {})
	case stopCatchup:
		in.catchup.stop(func() {})
	case stopApplication:
		in.application.stop(func() {
			w.with(func() {
				if n := len(rec.Spells); n > 0 {
					rec.Spells[n-1].To = time.Now()
				}
			})
		})
	case startApplication:
		asked := time.Now()
		err = in.application.start(func() {
			in.behind.Store(false)
			spell := Spell{From: asked}
			for spell.Group == nil && w.t.Context().Err() == nil {
				spell.Group = w.kafka.readOffsets(w.t.Context(), w.kafka.group)
			}
			w.with(func() { rec.Spells = append(rec.Spells, spell) })
		})
	}
	if err != nil {
		http.Error(answer, err.Error(), http.StatusInternalServerError)
	} else if in.holdIn.CompareAndSwap("in "+hook, "") {
		wait()
	}
}

// noteCounted notes the records that the store has as delivered, unless it cannot be read, as before it is made.
func (w *world) noteCounted() {
	counted, n := firstTimes(w.history.Recovery.Counted), 0
	if w.store.db.QueryRow("SELECT sum(delivered) FROM spillway_partitions").Scan(&n) != nil || n == len(counted) {
		return
	}
	rows, _ := w.readRows()
	now := time.Now()
	for id, state := range rows {
		if state == "delivered" {
			counted.note(id, now)
		}
	}
}

// endIncident notes who is left running, and has the application handle the rest.
func (w *world) endIncident() {
	in, rec := w.incident, w.history.Recovery
	rec.ApplicationRuns, rec.CatchupRuns = in.application.runs(), in.catchup.runs()
	in.endTraffic()
	w.noteCounted()
	w.flush()
	in.behind.Store(false)
	must(w.t, in.application.start(func() {}))
	w.until("the application to catch up", w.allTaken)
	if rec.CatchupRuns { // They get the time to do their harm.
		time.Sleep(2 * time.Second)
	}
	in.application.stop(func() {})
	in.catchup.stop(func() {})
}

// awaitCatchup waits until the catch-up consumers have committed all that their topic holds now.
func (w *world) awaitCatchup() {
	k, catchup := w.kafka, &w.incident.catchup
	var ends []kadm.Offset
	k.ask(w, "the ends of the catch-up topic", func(ctx context.Context) error {
		listed, err := k.admin.ListEndOffsets(ctx, catchup.topic)
		ends = listed.Offsets().Sorted()
		return errors.Join(err, listed.Error())
	})
	w.until("the catch-up consumers to commit", func() bool {
		offsets := k.readOffsets(w.t.Context(), catchup.group)
		return !catchup.runs() || !slices.ContainsFunc(ends, func(end kadm.Offset) bool { return offsets[end.Partition] < end.At })
	})
}
