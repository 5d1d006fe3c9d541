package faulttest

import (
	"slices"
	"time"
)

// progress is how much finished work a crash may repeat.
const progress = time.Second

// repeatCause is a fault, by its index, and a replay whose calls it repeated.
type repeatCause struct{ fault, process int }

// checkRepeats finds the fault behind each repeat, and holds each fault to its allowance.
func (r *Report) checkRepeats(h *History) {
	unsaved, late := map[repeatCause][]Call{}, map[repeatCause][]Call{}
	previous := map[ID]Call{}
	faults := slices.Concat(h.Faults, h.Stalls)
	for _, again := range h.Calls {
		first, repeat := previous[again.ID]
		previous[again.ID] = again
		if !repeat || first.Cut {
			continue
		}
		b, call, isLate := explain(h.Faults, first, again)
		if b.fault < 0 {
			b, call, isLate = explain(h.Stalls, first, again)
			if b.fault < 0 {
				r.add(Unexplained, again.ID)
				continue
			}
			b.fault += len(h.Faults)
			r.StallRepeats++
		}
		if !isLate {
			unsaved[b] = append(unsaved[b], call)
		} else if !slices.Contains(late[b], call) {
			late[b] = append(late[b], call)
		}
	}
	for b, calls := range unsaved {
		r.WorstRepeats = max(r.WorstRepeats, len(calls))
		if !withinProgress(h, faults[b.fault], b.process, calls) {
			r.addCalls(TooManyRepeats, calls)
		}
	}
	for _, calls := range late {
		if len(calls) > h.Workers {
			r.addCalls(TooManyRepeats, calls)
		}
	}
}

func (r *Report) addCalls(rule Rule, calls []Call) {
	for _, c := range calls {
		r.add(rule, c.ID)
	}
}

// couldLoseProgress reports whether the fault came between two calls, and could keep the first from being saved.
func (f Fault) couldLoseProgress(first, again Call) bool {
	reached := f.Effect == StoreAway || f.Effect == ReplayHalted && f.Process == first.Process
	return reached && f.Began.Before(again.At) && (f.Over.IsZero() || first.At.Before(f.Over))
}

// explain finds the fault that kept the first call from being saved. Failing that, it looks for a
// call that may have been on its way when its replay was last halted. Without either, the fault is -1.
func explain(faults []Fault, first, again Call) (_ repeatCause, _ Call, late bool) {
	if i := slices.IndexFunc(faults, func(f Fault) bool { return f.couldLoseProgress(first, again) }); i >= 0 {
		return repeatCause{i, first.Process}, first, false
	}
	for i, f := range slices.Backward(faults) {
		for _, c := range []Call{again, first} {
			if f.Effect == ReplayHalted && f.Process == c.Process && c.At.After(f.Began) {
				return repeatCause{i, c.Process}, c, true
			}
		}
	}
	return repeatCause{fault: -1}, Call{}, false
}

// withinProgress reports whether a replay stopped sending within a second of
// the oldest outcome that it failed to save.
//
// The target cannot see when a replay read an answer, or began a call. But at
// each end of that second at most Workers calls were in flight, so the bound
// holds on a machine of any speed.
func withinProgress(h *History, f Fault, process int, repeated []Call) bool {
	if len(repeated) <= h.Workers {
		return true
	}
	slices.SortFunc(repeated, func(a, b Call) int { return a.At.Compare(b.At) })
	end, resumed := repeated[h.Workers].At.Add(progress), f.HeldUntil
	if last := repeated[len(repeated)-1].At; !resumed.IsZero() && last.After(resumed) {
		resumed = last
	}
	beyond := 0
	for _, c := range h.Calls {
		if c.Process == process && c.At.After(end) && (resumed.IsZero() || !c.At.After(resumed)) {
			beyond++
		}
	}
	return beyond <= h.Workers
}
