package faulttest

import (
	"fmt"
	"slices"
	"time"
)

// Recovery is what more is seen of a recover. In its history, Calls are what the catch-up consumers
// handled, each under its place in the catch-up topic.
type Recovery struct {
	// Spells are the times in which the application ran after a start command.
	Spells []Spell
	// Counted is a time by which the store had each record as delivered.
	Counted map[ID]time.Time
	// ApplicationRuns and CatchupRuns say who was left running when the last process had ended.
	ApplicationRuns, CatchupRuns bool
	// Uncommitted means that a commit of a catch-up consumer failed.
	Uncommitted bool
	// LateWrites counts the batches of a replaced process that the broker appended after those of its successor.
	LateWrites int
}

// Spell is a time in which the application ran. To is zero if nothing stopped it.
type Spell struct {
	From, To time.Time
	// Group is where it went on from.
	Group Offsets
}

// checkRecovery believes only what the application and the catch-up consumers handled.
func (r *Report) checkRecovery(o *outcome) {
	rec, handled := o.Recovery, o.handled()
	for _, c := range o.Calls {
		id, ok := o.origin(c)
		if !ok || o.Produced[id] != c.Record {
			r.add(Altered, c.ID)
		}
		if slices.ContainsFunc(rec.Spells, func(s Spell) bool { return c.At.After(s.From) && (s.To.IsZero() || c.At.Before(s.To)) }) {
			r.add(BothRan, id)
		}
	}
	r.checkRewinds(o, handled)
	r.checkRewrites(o)
	for id, at := range rec.Counted {
		if !o.delivered.by(id, at) {
			r.add(CountedEarly, id)
		}
	}
	for _, s := range rec.Spells {
		if n := o.unhandled(s.Group, s.From); n > 0 {
			r.add(WrongStart)
			r.Details = append(r.Details, fmt.Sprintf("the application was started with %d claimed records unhandled", n))
		}
	}
	for rule, broken := range map[Rule]bool{LeftStopped: !rec.ApplicationRuns, LeftRunning: rec.CatchupRuns, LateWrite: rec.LateWrites > 0} {
		if broken {
			r.add(rule)
		}
	}
}

// checkRewinds allows a key's records to be handled again only as a consumer that goes back does it: each one, in order, up
// to the newest. Anything else leaves an old record applied over a newer one.
func (r *Report) checkRewinds(o *outcome, handled []Consumption) {
	byKey := map[string][]ID{}
	for _, c := range handled {
		if key := o.Produced[c.ID].Key; key != "" {
			byKey[key] = append(byKey[key], c.ID)
		}
	}
	for _, ids := range byKey {
		for i, id := range ids {
			passedOver := func(newer ID) bool {
				return newer.Offset > id.Offset && (i+1 == len(ids) || newer.Offset < ids[i+1].Offset)
			}
			if slices.Contains(ids[:i], id) && slices.ContainsFunc(ids[:i], passedOver) {
				r.add(Stale, id)
			}
		}
	}
}

// checkRewrites allows a record two places in the catch-up topic only if a process was halted, and
// a place to be handled twice only if a consumer's own commit failed.
func (r *Report) checkRewrites(o *outcome) {
	halted := len(o.Stalls) > 0 || slices.ContainsFunc(o.Faults, func(f Fault) bool { return f.Effect != NoRepeats })
	places := firstTimes{}
	for _, c := range o.Calls {
		id, _ := o.origin(c)
		if places.has(c.ID) && !o.Recovery.Uncommitted || !places.has(c.ID) && o.delivered[id].Before(c.At) && !halted {
			r.add(Unexplained, id)
		}
		places.note(c.ID, c.At)
	}
}

// checkRecover holds a run's counts to what the catch-up consumers had handled when it ended.
func (v verdict) checkRecover() {
	handled := v.count(func(id ID) bool { return v.delivered.by(id, v.run.Ended) })
	v.within(SaysCommitted, 0, handled)
	v.within(SaysLedger, 0, handled)
	says := v.phrases.has(SaysHandedBack) || v.phrases.has(SaysEnded)
	if v.run.Exit == 0 && !says {
		v.fail(WrongExit, "it did not say %q", SaysHandedBack)
	}
	if says && !slices.ContainsFunc(v.Recovery.Spells, func(s Spell) bool { return s.From.Before(v.run.Ended) }) {
		v.fail(FalseSuccess, "the application had not been started")
	}
}
