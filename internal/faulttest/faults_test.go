//go:build unix

package faulttest

import (
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"
)

var (
	faults    = flag.Int("faults", 0, "how many faults must hit (default: one of each kind)")
	seed      = flag.Uint64("seed", 1, "decides the records, the order of faults and their moments")
	storeKind = flag.String("store", "postgres", "the kind of store to test, or empty for each")
)

// kind is a kind of fault. Each pass after the first holds it weight times.
type kind struct {
	name   string
	weight int
	play   func(*world, *Fault) (hit bool)
}

func kinds() []kind {
	all := []kind{
		{"drain: kill -9 at a random moment", 4, duringDrain(anyMoment, killSoon)},
		{"drain: frozen past its lease", 1, duringDrain(anyMoment, freeze)},
		{"drain: broker restart", 1, duringDrain(anyMoment, restartBroker)},
		{"drain: broker connections cut", 3, duringDrain(anyMoment, cutBroker)},
		{"drain: database restart", 1, duringDrain(anyMoment, restartStore)},
		{"drain: database connections cut", 3, duringDrain(anyMoment, cutStore)},
		{"replay: kill -9 at a random moment", 5, duringReplay(kill)},
		{"replay: kill -9 while cut off from the database", 1, duringReplay(killCutOff)},
		{"replay: frozen past its lease", 1, duringReplay(freeze)},
		{"replay: database restart", 1, duringReplay(restartStore)},
		{"replay: database connections cut", 3, duringReplay(cutStore)},
		{"replay: target connections cut", 2, duringReplay(cutTarget)},
	}
	for _, step := range steps {
		all = append(all, killAt(step))
	}
	return all
}

func killAt(step string) kind {
	return kind{"drain: kill -9 at the step " + step, 1, duringDrain(step, kill)}
}

// plan draws n faults, or one of each kind if that is more.
func plan(n int) []kind {
	random := rand.New(rand.NewPCG(*seed, 0))
	var drawn []kind
	for pass := kinds(); ; {
		random.Shuffle(len(pass), func(i, j int) { pass[i], pass[j] = pass[j], pass[i] })
		if drawn = append(drawn, pass...); len(drawn) >= n {
			return drawn[:max(n, len(kinds()))]
		}
		pass = nil
		for _, k := range kinds() {
			pass = append(pass, slices.Repeat([]kind{k}, k.weight)...)
		}
	}
}

// suffer plays a fault until it hits, and returns how often it missed.
func (w *world) suffer(k kind) (missed int) {
	w.t.Helper()
	for ; missed < 10; missed++ {
		f, began := Fault{Kind: k.name}, time.Now()
		hit := k.play(w, &f)
		w.t.Logf("%s: hit %t, %.1f s", k.name, hit, time.Since(began).Seconds())
		if hit {
			w.history.Faults = append(w.history.Faults, f)
			slices.SortStableFunc(w.history.Faults, func(a, b Fault) int { return a.Began.Compare(b.Began) })
			return missed
		}
	}
	w.t.Fatalf("%s missed %d times in a row", k.name, missed)
	return missed
}

func TestFaults(t *testing.T) {
	if _, known := stores[*storeKind]; !known && *storeKind != "" {
		t.Fatalf("-store must be one of %v", slices.Sorted(maps.Keys(stores)))
	}
	b := newBroker(t)
	gated := compile(t, gatePatch)
	for _, name := range slices.Sorted(maps.Keys(stores)) {
		if *storeKind == "" || *storeKind == name {
			t.Run(name, func(t *testing.T) {
				s := stores[name](t)
				t.Run("the guarantees hold", func(t *testing.T) { testGuarantees(t, newWorld(t, gated, b, s)) })
				t.Run("a claim before the commit is caught", func(t *testing.T) {
					testMutant(t, newWorld(t, compile(t, gatePatch, mutantPatch), b, s))
				})
			})
		}
	}
}

func testGuarantees(t *testing.T, w *world) {
	hits, missed, drawn := map[string]int{}, 0, plan(*faults)
	for _, k := range drawn {
		missed += w.suffer(k)
		hits[k.name]++
	}
	report := w.finish()
	var table strings.Builder
	for _, name := range slices.Sorted(maps.Keys(hits)) {
		fmt.Fprintf(&table, "%4d  %s\n", hits[name], name)
	}
	t.Logf("seed %d: %d faults hit, and %d that missed are not counted\n%s"+
		"%d records produced: %d consumed, %d delivered, %d both\n%d calls repeated, at most %d of one replay by one fault; %d processes",
		*seed, len(drawn), missed, &table, w.sent, report.Consumed, report.Delivered, report.Both, report.Repeats, report.WorstRepeats, len(w.processes))
	if len(report.Broken) > 0 {
		t.Errorf("seed %d breaks the guarantees:\n%s\nledger: %+v", *seed, report, w.history.Ledger)
	}
	if report.Consumed == 0 || report.Delivered == 0 || report.Repeats == 0 {
		t.Error("the run proves too little: it needs consumed, delivered and repeated records")
	}
}

func testMutant(t *testing.T, w *world) {
	sound := maps.Clone(w.history.Produced)
	w.suffer(killAt("committed"))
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
}
