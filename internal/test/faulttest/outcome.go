package faulttest

import (
	"maps"
	"slices"
	"time"
)

// firstTimes holds when something first happened to each record.
type firstTimes map[ID]time.Time

func (f firstTimes) note(id ID, at time.Time) {
	if !f.has(id) {
		f[id] = at
	}
}

func (f firstTimes) has(id ID) bool {
	_, ok := f[id]
	return ok
}

func (f firstTimes) by(id ID, t time.Time) bool { return f.has(id) && !f[id].After(t) }

// outcome is a history, with what became of each record that was produced.
type outcome struct {
	*History
	delivered, consumed firstTimes
	// committed holds what the application surely took from the group: it committed it, with no claim in doubt and no undo after.
	committed firstTimes
	byValue   map[string]ID
}

func outcomeOf(h *History) *outcome {
	o := &outcome{History: h, delivered: firstTimes{}, consumed: firstTimes{}, committed: firstTimes{}, byValue: map[string]ID{}}
	for id, record := range h.Produced {
		o.byValue[record.Value] = id
	}
	for _, c := range h.Calls {
		if id, ok := o.origin(c); ok {
			o.delivered.note(id, c.At)
		}
	}
	var end time.Time
	if n := len(h.Runs); n > 0 {
		end = h.Runs[n-1].Ended
	}
	for _, c := range h.Consumed {
		o.consumed.note(c.ID, c.At)
		if c.Committed && !o.inDoubt(c.At) && (c.At.After(end) || !o.givenBack(c.ID, c.At, end)) {
			o.committed.note(c.ID, c.At)
		}
	}
	return o
}

func (o *outcome) queue() bool { return o.Batch > 0 }

// origin returns the producer's ID for what a call delivered.
func (o *outcome) origin(c Call) (ID, bool) {
	if !o.queue() && o.Recovery == nil {
		return c.ID, true
	}
	id, ok := o.byValue[c.Value]
	return id, ok
}

// called returns the calls, under the producer's IDs.
func (o *outcome) called() (list []Consumption) {
	for _, c := range o.Calls {
		if id, ok := o.origin(c); ok {
			list = append(list, Consumption{ID: id, At: c.At})
		}
	}
	return list
}

// handled returns those and what the application consumed, in order of time.
func (o *outcome) handled() []Consumption {
	return slices.SortedStableFunc(slices.Values(append(o.called(), o.Consumed...)), func(a, b Consumption) int { return a.At.Compare(b.At) })
}

func (o *outcome) inDoubt(at time.Time) bool {
	return slices.ContainsFunc(o.Doubts, func(d Doubt) bool { return at.After(d.From) && at.Before(d.To) })
}

// givenBack reports whether an undo moved the group back before the record, between two times in either order.
func (o *outcome) givenBack(id ID, from, to time.Time) bool {
	if to.Before(from) {
		from, to = to, from
	}
	return slices.ContainsFunc(o.Runs, func(r Run) bool {
		return r.Command == Undo && r.Ended.After(from) && r.Began.Before(to) && !r.Group.past(id)
	})
}

// count returns how many of the produced records meet a condition.
func (o *outcome) count(meets func(ID) bool) (n int64) {
	for id := range o.Produced {
		if meets(id) {
			n++
		}
	}
	return n
}

// unhandled counts the records behind the offsets that were neither consumed nor delivered by then.
func (o *outcome) unhandled(behind Offsets, by time.Time) int64 {
	return o.count(func(id ID) bool { return behind.past(id) && !o.delivered.by(id, by) && !o.consumed.by(id, by) })
}

// alone reports whether nothing but this run can have moved the group, from a time until it was seen.
func (o *outcome) alone(run Run, from time.Time) bool {
	return !slices.ContainsFunc(o.Runs, func(other Run) bool {
		return other.Process != run.Process && other.Command.MovesGroup() && other.Ended.After(from) && other.Began.Before(run.Seen)
	})
}

// lastSteadyOffsets returns when the group was last seen, before t, with no move under way or in doubt.
// It also returns the lowest offsets at which the group has been seen from then until t.
func (o *outcome) lastSteadyOffsets(t time.Time) (at time.Time, lowest Offsets) {
	lowest = Offsets{}
	for _, r := range o.Runs {
		if r.Command.MovesGroup() && r.Exit == 0 && r.Seen.Before(t) && r.Seen.After(at) && o.alone(r, r.Ended) {
			at, lowest = r.Seen, maps.Clone(r.Group)
		}
	}
	for _, r := range o.Runs {
		if r.Command.MovesGroup() && r.Seen.After(at) && r.Began.Before(t) {
			for p, offset := range lowest {
				lowest[p] = min(offset, r.Group[p])
			}
		}
	}
	return at, lowest
}

// highest returns the furthest that the group has been seen before t.
func (o *outcome) highest(t time.Time) Offsets {
	highest := Offsets{}
	for _, r := range o.Runs {
		for p, offset := range r.Group {
			if r.Seen.Before(t) {
				highest[p] = max(highest[p], offset)
			}
		}
	}
	return highest
}
