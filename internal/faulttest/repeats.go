package faulttest

import (
	"slices"
	"time"
)

// progress is how much finished work a crash may repeat.
const progress = time.Second

// blame is a fault, by its index, and a replay whose calls it repeated.
type blame struct{ fault, process int }

// checkRepeats finds the fault behind each repeat, and holds each fault to its allowance.
func (r *Report) checkRepeats(h *History) {
	unsaved, late := map[blame][]Call{}, map[blame][]Call{}
	previous := map[ID]Call{}
	for _, again := range h.Calls {
		first, repeat := previous[again.ID]
		previous[again.ID] = again
		if !repeat || first.Cut {
			continue
		}
		if i := slices.IndexFunc(h.Faults, func(f Fault) bool { return f.forgot(first, again) }); i >= 0 {
			b := blame{i, first.Process}
			unsaved[b] = append(unsaved[b], first)
		} else if b, call, ok := landedLate(h.Faults, again, first); ok {
			if !slices.Contains(late[b], call) {
				late[b] = append(late[b], call)
			}
		} else {
			r.add(Unexplained, again.ID)
		}
	}
	for b, calls := range unsaved {
		r.WorstRepeats = max(r.WorstRepeats, len(calls))
		if !withinProgress(h, b, calls) {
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

// forgot reports whether the fault came between two calls, and could keep the first from being saved.
func (f Fault) forgot(first, again Call) bool {
	reached := f.Effect == StoreAway || f.Effect == ReplayHalted && f.Process == first.Process
	return reached && f.Began.Before(again.At) && (f.Over.IsZero() || first.At.Before(f.Over))
}

// landedLate looks among the calls for one that may have been on its way when its replay was last halted.
func landedLate(faults []Fault, calls ...Call) (blame, Call, bool) {
	for i, f := range slices.Backward(faults) {
		for _, c := range calls {
			if f.Effect == ReplayHalted && f.Process == c.Process && c.At.After(f.Began) {
				return blame{i, c.Process}, c, true
			}
		}
	}
	return blame{}, Call{}, false
}

// withinProgress reports whether a replay stopped sending within a second of
// the oldest outcome that it failed to save.
//
// The target cannot see when a replay read an answer, or began a call. But at
// each end of that second at most Workers calls were in flight, so the bound
// holds on a machine of any speed.
func withinProgress(h *History, b blame, repeated []Call) bool {
	if len(repeated) <= h.Workers {
		return true
	}
	slices.SortFunc(repeated, func(a, b Call) int { return a.At.Compare(b.At) })
	end, lifted := repeated[h.Workers].At.Add(progress), h.Faults[b.fault].Lifted
	if last := repeated[len(repeated)-1].At; !lifted.IsZero() && last.After(lifted) {
		lifted = last
	}
	beyond := 0
	for _, c := range h.Calls {
		if c.Process == b.process && c.At.After(end) && (lifted.IsZero() || !c.At.After(lifted)) {
			beyond++
		}
	}
	return beyond <= h.Workers
}
