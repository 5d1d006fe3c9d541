package faulttest

import (
	"fmt"
	"slices"
)

// verdict is the check of one run's output and exit code.
type verdict struct {
	*outcome
	report  *Report
	run     Run
	phrases phrases
}

func (r *Report) checkRun(o *outcome, run Run) {
	v := verdict{o, r, run, findPhrases(run.Output)}
	for phrase := range v.phrases {
		r.Found[phrase]++
	}
	if run.Command == Recover {
		v.checkRecover()
		return
	}
	v.checkDeliveries()
	switch run.Command {
	case Drain:
		v.checkDrain()
	case Replay, Canary:
		v.checkSettled()
	case Relay:
		v.checkStaged()
	case HandBack:
		v.checkStaged()
		v.checkSettled()
		v.checkHandBack()
		v.checkFence()
	case Undo:
		v.checkUndo()
	}
}

func (v verdict) fail(rule Rule, format string, args ...any) {
	v.report.add(rule)
	v.report.Details = append(v.report.Details, fmt.Sprintf("%s %d, exit %d: %s", v.run.Command, v.run.Process, v.run.Exit, fmt.Sprintf(format, args...)))
}

// within holds the number of a phrase to its bounds. A run that did not say it counts as 0, unless it failed or was killed.
func (v verdict) within(p Phrase, least, most int64) {
	if n := v.phrases[p]; (v.phrases.has(p) || v.run.Exit == 0) && (n < least || n > most) {
		v.fail(WrongCount, "%q was %d, and the truth is from %d to %d", p, n, least, most)
	}
}

// touched reports whether a fault or a stall that meets the condition came while the process ran.
func (v verdict) touched(meets func(Fault) bool) bool {
	return slices.ContainsFunc(slices.Concat(v.Faults, v.Stalls), func(f Fault) bool { return f.during(v.run) && meets(f) })
}

// checkDeliveries holds a count of deliveries to the answers that the target gave
// to the process. It may be lower only where a fault kept the process from saving.
func (v verdict) checkDeliveries() {
	var answers int64
	own, all := map[ID]bool{}, map[ID]bool{}
	for _, c := range v.Calls {
		if c.Cut || c.At.After(v.run.Ended) {
			continue
		}
		all[c.ID] = true
		if c.Process == v.run.Process {
			own[c.ID] = true
			answers++
		}
	}
	least := int64(len(own))
	if v.touched(func(f Fault) bool {
		return f.Effect == StoreAway || f.Effect == ReplayHalted && f.Process == v.run.Process
	}) {
		least = 0
	}
	v.within(SaysDelivered, least, answers)
	v.within(SaysLedger, 0, int64(len(all)))
}

// checkSettled holds that nothing was left of what had been claimed before the run's last call.
func (v verdict) checkSettled() {
	says := v.phrases.has(SaysSettled)
	if says && v.run.Command == Replay && v.run.Exit > 0 {
		v.fail(WrongExit, "it said %q", SaysSettled)
	}
	if !says && (v.run.Command != Replay || v.run.Exit != 0) {
		return
	}
	since := v.run.Began
	for _, c := range v.Calls {
		if c.Process == v.run.Process && c.At.Before(v.run.Ended) {
			since = c.At
		}
	}
	_, claimed := v.lastSteadyOffsets(since)
	if n := v.unhandled(claimed, v.run.Ended); n > 0 {
		v.fail(FalseSuccess, "%d claimed records had not been delivered", n)
	}
}

// again is how many of a queue's messages the run may have taken twice.
func (v verdict) again() (n int64) {
	for _, f := range v.Faults {
		if f.during(v.run) {
			n += int64(f.Batches * v.Batch)
		}
	}
	return n
}

func (v verdict) checkStaged() {
	_, from := v.lastSteadyOffsets(v.run.Began)
	until := Offsets(nil)
	if i := slices.IndexFunc(v.Runs, func(r Run) bool { return r.Began.After(v.run.Ended) && r.Command.MovesGroup() && r.Exit == 0 }); i >= 0 && v.Runs[i].Command != Undo {
		until = v.Runs[i].Group
	}
	v.within(SaysStaged, 0, v.again()+v.count(func(id ID) bool { return !from.past(id) && (until == nil || until.past(id)) }))
}

// checkDrain holds a claim to the records that the group has passed since it was last at
// rest, and that the application did not take. A drain that had no help and no fault claimed them all.
func (v verdict) checkDrain() {
	v.checkStaged()
	v.checkBacklogTaken()
	rested, from := v.lastSteadyOffsets(v.run.Began)
	passed := func(id ID) bool { return !from.past(id) && v.run.Group.past(id) }
	var least int64
	if v.run.Exit == 0 && v.alone(v.run, rested) && !v.touched(func(Fault) bool { return true }) {
		least = v.count(func(id ID) bool {
			return passed(id) && !v.consumed.by(id, v.run.Seen) && !v.delivered.by(id, v.run.Began)
		})
	}
	v.within(SaysClaimed, least, v.again()+v.count(func(id ID) bool { return passed(id) && !v.committed.by(id, v.run.Ended) }))
}

func (v verdict) checkBacklogTaken() {
	if v.run.Exit != 0 {
		return
	}
	if n := v.count(func(id ID) bool { return v.run.Backlog.past(id) && !v.run.Group.past(id) }); n > 0 {
		v.fail(FalseSuccess, "%d records of its backlog were still the group's", n)
	}
}

func (v verdict) checkHandBack() {
	says, run := v.phrases.has(SaysHandedBack), v.run
	if run.Exit >= 0 && says != (run.Exit == 0) {
		v.fail(WrongExit, "saying %q is %t", SaysHandedBack, says)
	}
	if run.Starts > 1 || run.Exit >= 0 && says != (run.Starts == 1) {
		v.fail(WrongStart, "the start command ran %d times, and saying %q is %t", run.Starts, SaysHandedBack, says)
	}
	v.checkBacklogTaken()
	if run.Starts == 0 || v.replacement() != nil {
		return
	}
	if n := v.unhandled(run.Group, run.Started); n > 0 {
		v.fail(WrongStart, "the application was started with %d claimed records undelivered", n)
	}
}

// replacement returns the hand-back that began after this one, and handed back before this one ended.
func (v verdict) replacement() *Run {
	for _, r := range v.Runs {
		if r.Command == HandBack && r.Starts > 0 && r.Began.After(v.run.Began) && r.Ended.Before(v.run.Ended) {
			return &r
		}
	}
	return nil
}

func (v verdict) checkFence() {
	other := v.replacement()
	if other == nil {
		return
	}
	if v.run.Exit == 0 || v.run.Starts > 0 {
		v.fail(NotFenced, "it ran the start command %d times, though process %d had handed back", v.run.Starts, other.Process)
	}
	claimed := v.count(func(id ID) bool {
		return !other.Group.past(id) && v.run.Group.past(id) && !v.consumed.by(id, v.run.Seen)
	})
	sent := v.count(func(id ID) bool { return !v.delivered.by(id, other.Ended) && v.delivered.by(id, v.run.Ended) })
	if claimed+sent > 0 {
		v.fail(NotFenced, "it claimed %d records and delivered %d after process %d had handed back", claimed, sent, other.Process)
	}
}

// checkUndo holds that nothing undelivered is left behind the group, and that the application was warned of all it sees twice.
func (v verdict) checkUndo() {
	run := v.run
	if v.phrases.has(SaysGave) && run.Exit > 0 {
		v.fail(WrongExit, "it said %q", SaysGave)
	}
	if n := v.unhandled(run.Group, run.Ended); run.Exit == 0 && n > 0 {
		v.fail(FalseSuccess, "%d undelivered records were still behind the group", n)
	}
	if !v.phrases.has(SaysGave) {
		return
	}
	claimed := v.highest(run.Began)
	back := func(id ID) bool { return claimed.past(id) && !run.Group.past(id) && !v.delivered.by(id, run.Ended) }
	v.within(SaysGave, v.count(func(id ID) bool { return back(id) && !v.consumed.by(id, run.Ended) }), v.count(back))
	twice := map[ID]bool{}
	for _, c := range v.Consumed {
		twice[c.ID] = twice[c.ID] || c.Committed && c.At.Before(run.Began)
	}
	ahead := func(id ID) bool { return !run.Group.past(id) }
	v.within(SaysTwice, v.count(func(id ID) bool { return ahead(id) && (twice[id] || v.delivered.by(id, run.Ended)) }), v.count(ahead))
}
