//go:build unix

package faulttest

import (
	"cmp"
	"flag"
	"fmt"
	"maps"
	"math"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/samber/lo"
)

var (
	faults     = flag.Int("faults", 0, "how many faults must hit, in all (default: the short form)")
	seed       = flag.Uint64("seed", 1, "decides the records, the order of faults and their moments")
	atOnce     = flag.Int("worlds", 3*runtime.GOMAXPROCS(0), "how many worlds run side by side")
	onlyStore  = flag.String("store", "", "only these stores, with commas: postgres, sqlite, mysql")
	onlyBroker = flag.String("broker", "", "only these brokers, with commas: kafka, rabbitmq, redis")
	onlyLayout = flag.String("layout", "", "each fault on each of these layouts, with commas: rows, packs, folder, s3 (default: one for each world)")
	onlyKind   = flag.String("kind", "", "only the kinds of fault whose names match this regular expression")
)

func TestFaults(t *testing.T) {
	if testing.Short() {
		t.Skip("needs brokers and databases; run without -short")
	}
	if unknown := lo.Without(strings.Split(*onlyLayout, ","), layoutNames...); *onlyLayout != "" && len(unknown) > 0 {
		t.Fatalf("-layout takes %q, and not %q", layoutNames, unknown)
	}
	worlds := plan(*faults)
	if len(worlds) == 0 {
		t.Fatal("no fault fits -store, -broker, -layout and -kind")
	}
	c, gated, sum := newCluster(t), compile(t), newSummary()
	// RabbitMQ's worlds go first, as it is slow to start beside others. Then the longest do, so that none is left to run alone at the end.
	length := func(s setting) int {
		if s.broker == rabbitMQ {
			return math.MaxInt32
		}
		return len(worlds[s])
	}
	settings := slices.SortedFunc(maps.Keys(worlds), func(a, b setting) int {
		return cmp.Or(length(b)-length(a), strings.Compare(a.String(), b.String()))
	})
	// The worlds mostly wait, so more of them run at once than t.Parallel would allow.
	var running sync.WaitGroup
	room := make(chan struct{}, max(1, *atOnce))
	run := func(name string, test func(*testing.T)) {
		room <- struct{}{}
		running.Go(func() {
			defer func() { <-room }()
			t.Run(name, test)
		})
	}
	worldsOf := func(t *testing.T, s setting, mutant string) func() *world {
		return func() *world {
			s.number += *faults + len(worlds) // A further one must not draw the same moments.
			return newWorld(t, gated, c, s, mutant)
		}
	}
	for _, s := range settings {
		run(s.String(), func(t *testing.T) {
			if s.family == recovering {
				testRecover(t, worldsOf(t, s, ""), s, worlds[s][0], sum)
			} else {
				testGuarantees(newWorld(t, gated, c, s, ""), s, worlds[s], sum)
			}
		})
	}
	if *onlyKind+*onlyBroker+*onlyStore+*onlyLayout == "" {
		run("a claim before the commit is caught", func(t *testing.T) {
			testMutant(newWorld(t, gated, c, setting{family: draining, broker: kafkaCluster, store: sqlite, layout: inRows}, hasty))
		})
		run("mistakes with objects are caught", func(t *testing.T) {
			testObjectMutants(newWorld(t, gated, c, setting{relaying, kafkaCluster, sqlite, inS3, 1}, ""))
		})
	}
	for i, m := range recoverMutants {
		if *onlyBroker+*onlyStore+*onlyLayout == "" && regexp.MustCompile(*onlyKind).MatchString(m.kind.String()) {
			run(m.name+" is caught", func(t *testing.T) {
				m.test(t, worldsOf(t, setting{recovering, kafkaCluster, sqlite, inRows, i + 1}, m.mistake))
			})
		}
	}
	running.Wait()
	t.Log(sum.of(len(worlds)))
	if *faults == 0 && *onlyKind == "" && sum.worlds == len(worlds) && sum.total.Repeats == 0 {
		t.Error("the run proves too little: no fault made a call repeat")
	}
}

// injectUntilHit plays a fault until it hits, and returns how often it missed.
func (w *world) injectUntilHit(k kind) (missed int) {
	w.t.Helper()
	defer w.endTurn()
	return untilHit(w.t, k, func() bool { return w.play(k) })
}

func untilHit(t *testing.T, k kind, play func() bool) (missed int) {
	t.Helper()
	for ; missed < 10; missed++ {
		if play() {
			return missed
		}
	}
	t.Fatalf("%s missed %d times in a row", k, missed)
	return missed
}

// play reports whether the fault hit.
func (w *world) play(k kind) bool {
	w.t.Helper()
	awaitStarts()
	if k.needs&needsTurn != 0 {
		w.awaitTurn()
	}
	f, began, first := Fault{Kind: k.String()}, time.Now(), len(w.processes)+1
	hit := k.play(w, &f)
	w.t.Logf("%s: hit %t, %.1f s, processes %d to %d", k, hit, time.Since(began).Seconds(), first, len(w.processes))
	w.history.Faults = append(w.history.Faults, f) // One that missed may still have cost something.
	return hit
}

func testGuarantees(w *world, s setting, drawn []kind, sum *summary) {
	missed := 0
	for _, k := range drawn {
		missed += w.injectUntilHit(k)
	}
	report := w.finish()
	sum.add(w, s, drawn, missed, report)
	w.judge(report)
}

// testRecover plays a fault in a new world each time, and judges those in which it missed too.
func testRecover(t *testing.T, fresh func() *world, s setting, k kind, sum *summary) {
	var w *world
	var report *Report
	missed := untilHit(t, k, func() bool {
		w = fresh()
		hit := w.play(k)
		report = w.finish()
		w.judge(report)
		return hit || t.Failed()
	})
	sum.add(w, s, []kind{k}, missed, report)
}

// judge fails the test for each rule that is broken.
func (w *world) judge(report *Report) {
	if len(report.Broken) > 0 {
		w.t.Errorf("seed %d breaks the guarantees:\n%s\nledger: %+v", *seed, report, w.history.Ledger)
		for _, p := range w.processes {
			if w.incident != nil || strings.Contains(report.String(), fmt.Sprintf("%s %d, exit", p.run.Command, p.run.Process)) {
				w.t.Log(p)
			}
		}
	}
	for _, phrase := range expected(w.history.Runs) {
		if report.Found[phrase] == 0 {
			w.t.Errorf("no command said %q. If the message has changed, change its pattern in phrases.go", phrase)
		}
	}
}

// expected returns the phrases that some of these runs must have said.
func expected(runs []Run) []Phrase {
	phrases := []Phrase{SaysStaged, SaysClaimed, SaysDelivered, SaysLedger, SaysSettled}
	for _, r := range runs {
		if r.Command == Recover {
			return []Phrase{SaysCommitted, SaysLedger, SaysHandedBack}
		}
		if r.Command == HandBack {
			return append(phrases, SaysHandedBack)
		}
		// After an undo that was killed at its very end, the next has nothing to give back.
		if r.Command == Undo && r.Exit == 0 && !maps.Equal(r.Group, runs[r.Process-2].Group) {
			return append(phrases, SaysGave, SaysTwice)
		}
	}
	return phrases
}

func testMutant(w *world) {
	t, sound := w.t, maps.Clone(w.history.Produced)
	w.injectUntilHit(kind{command: Drain, fault: "kill -9 after the mutant's commit", play: duringDrain("committed", kill)})
	report := w.finish()
	t.Logf("the checker says:\n%s", report)
	lost := report.Broken[Lost]
	if len(lost) == 0 || len(lost) != w.sent-(report.Consumed+report.Delivered-report.Both) || !strings.Contains(report.String(), lost[0].String()) {
		t.Fatalf("the checker names %d lost records, of %d produced, %d consumed and %d delivered", len(lost), w.sent, report.Consumed, report.Delivered)
	}
	for _, id := range lost {
		if _, early := sound[id]; early {
			t.Fatalf("%s was lost before any fault, so the mutant is wrong in some other way", id)
		}
	}
	if _, ok := report.Broken[FalseSuccess]; !ok {
		t.Errorf("the checker believes the last replay's %q", SaysSettled)
	}
}

// recoverMutant is a recover that is wrong on purpose, a fault that brings that out, and the rules that must then be broken.
type recoverMutant struct {
	name, mistake string
	kind          kind
	want          []Rule
}

var recoverMutants = []recoverMutant{
	{"a late write without the fence", unfenced, kind{command: Recover, fault: "a mutant's write comes late", play: duringRecover(inWrite, overtakeWrite(freeze))}, []Rule{LateWrite, Stale}},
	{"a hand-back before the commits", credulous, kind{command: Recover, fault: "none, for a mutant", play: duringRecover(planned, nothingMore)}, []Rule{CountedEarly, WrongStart, Lost}},
}

// test plays until the fault hits. It also plays again for [Stale], since a late write may hold only the last records of their keys.
func (m recoverMutant) test(t *testing.T, fresh func() *world) {
	untilHit(t, m.kind, func() bool {
		w := fresh()
		hit, report := w.play(m.kind), w.finish()
		t.Logf("the checker says:\n%s", report)
		unsaid := lo.Without(m.want, lo.Keys(report.Broken)...)
		if others := lo.Without(unsaid, Stale); hit && len(others) > 0 {
			t.Fatalf("the checker does not say %q", others)
		}
		return hit && len(unsaid) == 0
	})
}
