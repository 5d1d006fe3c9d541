//go:build unix

package faulttest

import (
	"maps"
	"slices"
	"syscall"
	"time"

	"github.com/spillway/spillway/internal/test/testserver"
)

// The steps at which a process uses the place of its packs.
const (
	storing  = "before storing an object"
	stored   = "between storing an object and its commit"
	fetching = "before fetching a pack"
	pruning  = "between pruning rows and their objects"
)

var objectSteps = []string{storing, stored, fetching, pruning}

func objectKinds() (all []kind) {
	// The short form has a kind only for the commands in brief.
	add := func(fault string, needs need, plays map[Command]scenario, brief ...Command) {
		for _, command := range slices.Sorted(maps.Keys(plays)) {
			k := kind{command, fault, 1, plays[command], needs | needsObjects}
			if !slices.Contains(brief, command) {
				k.needs |= needsTime
			}
			all = append(all, k)
		}
	}
	writing := func(at string, hit injection) map[Command]scenario {
		return map[Command]scenario{Drain: duringDrain(at, hit), Relay: duringRelay(at, hit)}
	}
	frozen := func(at string) map[Command]scenario {
		return map[Command]scenario{Drain: duringDrain(at, freeze(drainAgain)), Relay: duringRelay(at, freeze(relayAgain))}
	}
	for _, f := range []struct {
		name  string
		hit   injection
		brief []Command
	}{
		{"S3 away", failS3(1, testserver.S3Away), []Command{Drain}},
		{"S3 hangs", failS3(1, testserver.S3Hanging), nil},
		{"S3 slow", failS3(1, testserver.S3Slow(700*time.Millisecond)), []Command{Replay}},
		{"S3 answers 503 at random", failS3(0.6, testserver.S3SlowDown), []Command{Replay}},
	} {
		plays := writing(storing, f.hit)
		plays[Replay] = duringFetch(f.hit)
		add(f.name, needsS3, plays, f.brief...)
	}
	add("a PUT's answer lost", needsS3, writing(storing, failS3(0.8, testserver.S3LosesAnswers)), Drain)
	add("kill -9 "+stored, 0, writing(stored, kill), Drain)
	// Frozen before that, a process stores its object after its successor has stored the same records.
	add("frozen "+storing, needsLog, frozen(storing))
	add("frozen "+stored, needsLog, frozen(stored), Drain)
	inPruning := func(hit injection) map[Command]scenario {
		return map[Command]scenario{Relay: duringRelay(pruning, hit)}
	}
	add("S3 away "+pruning, needsS3, inPruning(failS3(1, testserver.S3Away)), Relay)
	add("S3 answers 503 "+pruning, needsS3, inPruning(failS3(0.6, testserver.S3SlowDown)))
	add("kill -9 "+pruning, 0, inPruning(kill))
	add("frozen "+pruning, 0, inPruning(freeze(relayAgain)))
	return all
}

// duringFetch returns a stretch of replaying, in which a replay gets the fault with packs left to fetch.
// It needs a new backlog, since a replay reads far ahead of its calls.
func duringFetch(hit injection) scenario {
	return func(w *world, f *Fault) bool {
		w.awaitReplays()
		w.produce(backlog)
		w.takeOver()
		stop := w.anyStep(fetching)
		victim := w.start(Replay, stop)
		release := w.hold(victim, stop, func() {})
		w.replays = []*process{victim}
		w.keepReplaying()
		return w.inject(hit, f, victim, release)
	}
}

// settleABlock sees to it that a relay has something to prune. A released record keeps its block for good.
func (w *world) settleABlock() {
	for more := 50; ; more = 2000 {
		w.produce(more)
		w.takeOver()
		w.deliverAll()
		var settled int
		if w.query("SELECT count(*) FROM spillway_blocks WHERE kinds = 32", &settled); settled > 0 { // The bit of delivered, alone.
			return
		}
	}
}

// testObjectMutants has one process after another make a mistake with its objects.
func testObjectMutants(w *world) {
	broken := func(want ...Rule) {
		w.t.Helper()
		w.audit()
		w.target.with(func() { w.history.Calls = slices.Clone(w.target.calls) })
		w.history.Rows = w.rows()
		var report *Report
		w.with(func() { report = Check(&w.history) })
		delete(report.Broken, WrongLedger) // None has been read.
		w.t.Logf("the checker says:\n%s", report)
		if got := slices.Sorted(maps.Keys(report.Broken)); !slices.Equal(got, slices.Sorted(slices.Values(want))) {
			w.t.Fatalf("want %q", want)
		}
	}
	broken()

	w.mutant = wasteful
	relay := w.start(Relay, gate{pruning, 1})
	w.hold(relay, gate{pruning, 1}, func() {})()
	relay.signal(syscall.SIGTERM)
	w.wait(relay, terminated)

	w.mutant = impatient
	w.layout.s3.set(w, testserver.S3Away)
	w.produce(backlog)
	w.takeOver()
	broken(DeletedInUse, BadPack, ClaimedUnstored, Unmatched, Lost, Unsettled) // The last two only say that no replay has run.
}
