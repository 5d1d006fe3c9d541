package evidence

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/spillway/spillway/internal/text"
	"github.com/spillway/spillway/lag"
)

var nextFor = map[string]string{
	causeIdle:     "These threads are not the bottleneck. If there is lag, look at other instances, the assignment of partitions, rebalances and the fetch settings.",
	causeSleeping: "Remove or shorten the sleep. If it is a retry's back-off, find what fails with --log.",
	causeLocked:   "More threads will not help. Shorten the work under the lock, or speed up the thread that is waited for: --thread-pattern shows what it does.",
	causeIO:       "Look at that dependency first: more consumers add to its load. Give its calls a time-out, and batch them. If it stays slow, drain the backlog and replay it later.",
	causeBusy:     "Profile that frame. If the host has no CPU to spare, add instances, up to the number of partitions.",
	causeDeadlock: "A deadlock never ends by itself. Keep this dump, restart the application, and make it take these locks in one order.",
}

// sighting is a consumer's thread in one dump.
type sighting struct {
	*thread
	activity
	holder *thread
}

// Threads says what the consumers' threads do in the dumps. If pattern is not
// nil, it picks the threads by their names or frames.
func Threads(dumps []Dump, pattern *regexp.Regexp) []lag.Finding {
	dumps = distinct(dumps)
	keys, guessed := consumers(dumps, pattern)
	byCause, history, total := map[string][]sighting{}, map[string][]*thread{}, 0
	var findings []lag.Finding
	for _, d := range dumps {
		holders, cycle := d.holders(), d.deadlocked()
		inCycle, stopped := map[*thread]bool{}, 0
		for _, t := range cycle {
			inCycle[t] = true
		}
		for _, t := range d.threads {
			if !keys[t.key()] {
				continue
			}
			s := sighting{t, t.activity(), holders[t.wants]}
			if inCycle[t] || inCycle[s.holder] {
				s.cause = causeDeadlock
				stopped++
			}
			byCause[s.cause], history[t.key()] = append(byCause[s.cause], s), append(history[t.key()], t)
			total++
		}
		if len(cycle) > 0 {
			findings = []lag.Finding{deadlock(cycle, holders, stopped)}
		}
	}
	findings = append(findings, blockers(dumps, byCause[causeLocked])...)
	if total == 0 && findings == nil {
		return []lag.Finding{{
			Cause: "threads_unknown", Weight: lag.WeightNote + 10,
			Evidence: "No thread in the dumps could be told to be a consumer's, or matches the pattern.",
			Next: "Check that this is the consumer's JVM, and that its threads have not died. Name them with --thread-pattern. " +
				"Virtual threads that wait are only in the dump of jcmd PID Thread.dump_to_file -format=json FILE.",
		}}
	}
	for _, cause := range []string{causeLocked, causeIO, causeSleeping, causeBusy, causeIdle} {
		if seen := byCause[cause]; len(seen) > 0 {
			f := summarize(seen, history, len(dumps), float64(len(seen))/float64(total), guessed)
			if cause == causeIdle && dumps[len(dumps)-1].partial {
				f.Next += " Arthas shows only the threads that it is asked for: thread -n -1 shows all."
			}
			findings = append(findings, f)
		}
	}
	return findings
}

// blockers gives the thread that Arthas's thread -b names, unless the consumers are seen to wait for it. That command
// shows the holder of a lock, and not those that wait.
func blockers(dumps []Dump, locked []sighting) []lag.Finding {
	for _, d := range slices.Backward(dumps) {
		for _, t := range d.threads {
			if t.blocks > 0 && !slices.ContainsFunc(locked, func(s sighting) bool { return s.owner == t.name }) {
				return []lag.Finding{{
					Cause: causeLocked, Weight: lag.WeightCause + 11, Next: nextFor[causeLocked],
					Evidence: fmt.Sprintf("%s holds a lock that blocks %s, and is %s at %s. The dump does not say whether those are consumers.%s",
						t.label(), plural(t.blocks, "other thread"), t.activity().doing, t.where(), t.stack()),
				}}
			}
		}
	}
	return nil
}

// distinct leaves out a dump that was given twice, in which every thread would seem stuck.
func distinct(dumps []Dump) (kept []Dump) {
	for _, d := range dumps[max(0, len(dumps)-maxDumps):] {
		if !slices.ContainsFunc(kept, func(k Dump) bool {
			return slices.EqualFunc(k.threads, d.threads, func(a, b *thread) bool {
				return a.elapsed != "" && a.elapsed == b.elapsed && a.key() == b.key()
			})
		}) {
			kept = append(kept, d)
		}
	}
	return kept
}

func summarize(seen []sighting, history map[string][]*thread, dumps int, share float64, guessed bool) lag.Finding {
	places, threads := map[string]int{}, map[string]bool{}
	var unmoved []string
	frozen := true
	for _, s := range seen {
		places[s.doing+s.where()]++
		past := history[s.key()]
		if !threads[s.key()] && len(past) > 1 && !slices.ContainsFunc(past, func(t *thread) bool { return !slices.Equal(t.frames, s.frames) }) {
			unmoved = append(unmoved, s.label())
			frozen = frozen && s.cpu != "" && past[0].cpu == past[len(past)-1].cpu
		}
		threads[s.key()] = true
	}
	typical := slices.MaxFunc(seen, func(a, b sighting) int { return cmp.Compare(places[a.doing+a.where()], places[b.doing+b.where()]) })
	whose := "consumer thread"
	if guessed {
		whose = "application thread"
	}
	var b strings.Builder
	fmt.Fprintf(&b, "%d of %s", len(threads), plural(len(history), whose))
	if dumps > 1 {
		fmt.Fprintf(&b, " (%.0f%% of the sightings in %d dumps)", share*100, dumps)
	}
	if len(places) > 1 {
		b.WriteString(", most often")
	} else {
		b.WriteString(":")
	}
	fmt.Fprintf(&b, " %s at %s.", typical.doing, typical.where())
	if h := typical.holder; h != nil && typical.cause == causeLocked {
		fmt.Fprintf(&b, " The lock, a %s, is held by %s, which is %s at %s.", typical.wantsClass, h.label(), h.activity().doing, h.where())
	} else if typical.owner != "" && typical.cause == causeLocked {
		fmt.Fprintf(&b, " The lock, a %s, is held by %s, whose stack is not in the dump.", typical.wantsClass, (&thread{name: typical.owner}).label())
	} else if typical.doing == "waiting for a lock" {
		b.WriteString(" The dump does not name its holder; jstack -l does for a ReentrantLock.")
	}
	stuck := len(unmoved) > 0 && typical.cause != causeIdle
	switch {
	case stuck && frozen:
		fmt.Fprintf(&b, " Never moved, and used no CPU, between the dumps: %s.", text.List(unmoved, 3))
	case stuck:
		fmt.Fprintf(&b, " Never moved from that stack in any dump: %s.", text.List(unmoved, 3))
	case dumps == 1:
		b.WriteString(" One dump is one moment: give three, some seconds apart.")
	}
	if guessed {
		b.WriteString(" No thread could be told to be a consumer's: name them with --thread-pattern.")
	}
	f := lag.Finding{Cause: typical.cause, Evidence: b.String() + typical.stack(), Next: nextFor[typical.cause], Weight: lag.WeightNote}
	switch {
	case f.Cause == causeIdle:
		f.Weight += 10
	case share >= 1.0/3 || stuck: // A healthy consumer is caught at work now and then.
		f.Weight = lag.WeightCause + int(share*10)
	}
	return f
}

func deadlock(cycle []*thread, holders map[string]*thread, stopped int) lag.Finding {
	f := lag.Finding{Cause: causeDeadlock, Next: nextFor[causeDeadlock], Weight: lag.WeightStopped + 5}
	f.Evidence = fmt.Sprintf("%s wait for each other's locks, which stops %s.", plural(len(cycle), "thread"), plural(stopped, "consumer thread"))
	if stopped == 0 {
		f.Evidence = plural(len(cycle), "thread") + " wait for each other's locks. No consumer thread is seen to wait for them."
		f.Weight = lag.WeightSymptom
	}
	for _, t := range cycle[:min(len(cycle), 6)] {
		f.Evidence += fmt.Sprintf("\n%s at %s", t.label(), t.where())
		if h := holders[t.wants]; h != nil {
			f.Evidence += fmt.Sprintf("\n  wants the %s that %s holds", t.wantsClass, h.label())
		}
	}
	return f
}

// label is the thread's name. Some clients name a thread after the URL that it calls.
func (t *thread) label() string {
	words := strings.Split(t.name, " ")
	for i, word := range words {
		if strings.Contains(word, "://") || strings.ContainsAny(word, "=?") {
			words[i] = "..."
		}
	}
	return `"` + text.Safe(text.Clip(strings.Join(words, " "), 100)) + `"`
}

// stack quotes the innermost frame, and the application's own with its neighbours.
func (t *thread) stack() string {
	quoted, own, skipped := "\n"+t.label(), t.own()%len(t.frames), false
	for i, frame := range t.frames[:min(own+2, len(t.frames))] {
		if i == 0 || i >= own-1 {
			quoted += "\n  at " + frame
		} else if !skipped {
			quoted, skipped = quoted+"\n  ...", true
		}
	}
	return quoted
}
