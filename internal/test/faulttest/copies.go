package faulttest

import (
	"slices"
	"time"
)

// checkCopies holds the messages of a queue that were staged twice to the
// batches that faults may cost. A fault can touch only what was in the queue then.
func (r *Report) checkCopies(o *outcome) {
	if !o.queue() {
		return
	}
	type allowance struct {
		from, to Offsets
		left     int
	}
	var allowances []*allowance
	for _, f := range o.Faults {
		_, from := o.lastSteadyOffsets(f.Began)
		allowances = append(allowances, &allowance{from, o.producedAfter(f.Began), f.Batches * o.Batch})
	}
	rows, messages := map[ID]bool{}, map[ID]bool{}
	for _, c := range o.Calls {
		id, known := o.origin(c)
		isCopy := known && messages[id] && !rows[c.ID]
		rows[c.ID], messages[id] = true, messages[id] || known
		if !isCopy {
			continue
		}
		r.Copies++
		i := slices.IndexFunc(allowances, func(a *allowance) bool { return a.left > 0 && !a.from.past(id) && a.to.past(id) })
		if i < 0 {
			r.add(StagedTwice, id)
			continue
		}
		allowances[i].left--
	}
}

// producedAfter returns how far the producer had got when the first drain after t began.
func (o *outcome) producedAfter(t time.Time) Offsets {
	for _, run := range o.Runs {
		if run.Command == Drain && run.Began.After(t) {
			return run.Backlog
		}
	}
	return Offsets{0: int64(len(o.Produced))}
}
