package faulttest

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"
)

// Rule is a way to break the guarantees.
type Rule string

// What [Check] can find.
const (
	Lost           Rule = "neither consumed nor delivered"
	Altered        Rule = "delivered, but not as produced"
	OutOfOrder     Rule = "first delivered after a later record of the key"
	KeyChanged     Rule = "repeated under another idempotency key"
	KeyShared      Rule = "delivered under no idempotency key, or another record's"
	Unexplained    Rule = "repeated with no fault to explain it"
	TooManyRepeats Rule = "repeated beyond what was in flight and one second"
	HandledTwice   Rule = "both consumed and delivered, with no claim in doubt"
	Rewound        Rule = "consumed again after the application had committed it"
	Unsettled      Rule = "left neither delivered nor released"
	WrongState     Rule = "in a state that is not what happened"
	WrongLedger    Rule = "the ledger does not add up"
	Overtaken      Rule = "first handled after a later record of the key, by the target or the application"
	StagedTwice    Rule = "staged twice, beyond the batches that a fault explains"
	WrongCount     Rule = "a command's count is not what happened"
	FalseSuccess   Rule = "a command reported a success that was none"
	WrongExit      Rule = "a command's exit code contradicts its words"
	WrongStart     Rule = "the start command ran twice, too early, or not for a hand-back"
	NotFenced      Rule = "a hand-back went on after another had handed back"
	Stale          Rule = "handled again after a later record of the key, which did not follow again"
	CountedEarly   Rule = "counted as delivered before any consumer had handled it"
	BothRan        Rule = "handled by a catch-up consumer after the application had been started"
	LeftStopped    Rule = "the application was left stopped"
	LeftRunning    Rule = "the catch-up consumers were left running"
	LateWrite      Rule = "the broker took a replaced process's write after its successor's"
)

// What [Check] can find in a packed spill.
const (
	Overlap         Rule = "in a pack whose row overlaps the one before"
	BadPack         Rule = "in a pack that is missing, or not what its row says"
	StoredAltered   Rule = "stored, but not as produced"
	ClaimedUnstored Rule = "claimed, with no pack to read it from"
	Unmatched       Rule = "has a state and no pack, or a pack and no state"
	Overwritten     Rule = "an object was written again with other bytes"
	DeletedInUse    Rule = "an object was deleted while it had a row"
	LeftByPurge     Rule = "the purge left something"
)

// Report is the verdict on a history.
type Report struct {
	// Broken holds the records that break each rule. For WrongLedger and the rules on commands there are none.
	Broken map[Rule][]ID
	// Details say which commands broke a rule, and how.
	Details []string
	// Found counts the runs in whose output each phrase was found.
	Found map[Phrase]int
	// Consumed, Delivered and Both count records, and Repeats calls.
	Consumed, Delivered, Both, Repeats int
	// WorstRepeats is the most calls of one replay that one fault repeated.
	WorstRepeats int
	// StallRepeats counts the repeats that only a stall explains, and Copies the messages of a queue that were staged again.
	StallRepeats, Copies int
}

func (r *Report) add(rule Rule, ids ...ID) { r.Broken[rule] = append(r.Broken[rule], ids...) }

// String names the first records that break each rule, as partition:offset.
func (r *Report) String() string {
	var lines []string
	for _, rule := range slices.Sorted(maps.Keys(r.Broken)) {
		line := string(rule)
		if ids := r.Broken[rule]; len(ids) > 0 {
			line = fmt.Sprintf("%s: %d records, from %v", rule, len(ids), ids[:min(len(ids), 10)])
		}
		lines = append(lines, line)
	}
	return strings.Join(append(lines, r.Details...), "\n")
}

// Check holds a finished history against the guarantees.
func Check(h *History) *Report {
	r := &Report{Broken: map[Rule][]ID{}, Found: map[Phrase]int{}}
	o := outcomeOf(h)
	rows := o.delivered
	if h.Recovery != nil {
		r.checkRecovery(o)
	} else {
		rows = r.checkCalls(o)
		r.checkRepeats(h)
	}
	r.checkApplication(o)
	for id := range h.Produced {
		if !o.consumed.has(id) && !o.delivered.has(id) {
			r.add(Lost, id)
		}
	}
	r.checkOrder(o)
	r.checkCopies(o)
	r.checkLedger(h, o.consumed, rows)
	if h.Packing != nil {
		r.checkPacking(o)
	}
	for _, run := range h.Runs {
		r.checkRun(o, run)
	}
	r.Consumed, r.Delivered, r.Repeats = len(o.consumed), len(o.delivered), len(h.Calls)-len(rows)
	for rule, ids := range r.Broken {
		slices.SortFunc(ids, ID.compare)
		r.Broken[rule] = slices.Compact(ids)
	}
	return r
}

// checkCalls returns the store's records that were delivered.
func (r *Report) checkCalls(o *outcome) (rows firstTimes) {
	rows = firstTimes{}
	keys, taken := map[ID]string{}, map[string]bool{"": true}
	for _, c := range o.Calls {
		if id, ok := o.origin(c); !ok || o.Produced[id] != c.Record {
			r.add(Altered, c.ID)
		}
		if rows.has(c.ID) {
			if keys[c.ID] != c.IdempotencyKey {
				r.add(KeyChanged, c.ID)
			}
			continue
		}
		if taken[c.IdempotencyKey] {
			r.add(KeyShared, c.ID)
		}
		rows[c.ID], keys[c.ID], taken[c.IdempotencyKey] = c.At, c.IdempotencyKey, true
	}
	return rows
}

func (r *Report) checkOrder(o *outcome) {
	r.checkKeyOrder(o, OutOfOrder, o.called())
	if o.InOrder {
		r.checkKeyOrder(o, Overtaken, o.handled())
	}
}

// checkKeyOrder holds the first handling of each record to the order of its key.
func (r *Report) checkKeyOrder(o *outcome, rule Rule, handled []Consumption) {
	type partitionKey struct {
		partition int32
		key       string
	}
	seen, newest := map[ID]bool{}, map[partitionKey]int64{}
	for _, c := range handled {
		k := partitionKey{c.Partition, o.Produced[c.ID].Key}
		if !seen[c.ID] && k.key != "" && c.Offset < newest[k] {
			r.add(rule, c.ID)
		}
		seen[c.ID], newest[k] = true, max(newest[k], c.Offset)
	}
}

func (r *Report) checkApplication(o *outcome) {
	committed := map[ID]time.Time{}
	for _, c := range o.Consumed {
		if at, ok := committed[c.ID]; ok && !o.givenBack(c.ID, at, c.At) {
			r.add(Rewound, c.ID)
		}
		if !c.Committed {
			continue
		}
		if at, ok := o.delivered[c.ID]; ok && !o.inDoubt(c.At) && !o.givenBack(c.ID, at, c.At) {
			r.add(HandledTwice, c.ID)
		}
		committed[c.ID] = c.At
	}
	for id := range o.consumed {
		if o.delivered.has(id) {
			r.Both++
		}
	}
}

func (r *Report) checkLedger(h *History, consumed, delivered firstTimes) {
	rows := map[string]int64{}
	for id, state := range h.Rows {
		rows[state]++
		switch {
		case state != "delivered" && state != "released":
			r.add(Unsettled, id)
		case state == "delivered" && !delivered.has(id), state == "released" && !consumed.has(id):
			r.add(WrongState, id)
		}
	}
	staged := int64(len(h.Rows))
	for id := range delivered {
		switch state := h.Rows[id]; {
		case state == "" && h.Prunes:
			rows["delivered"]++
			staged++
		case state == "" || state == "released":
			r.add(WrongState, id)
		}
	}
	states := maps.Clone(h.Ledger.States)
	maps.DeleteFunc(states, func(_ string, n int64) bool { return n == 0 })
	if !maps.Equal(states, rows) || h.Ledger.Staged != staged || len(h.Ledger.Lost) > 0 {
		r.add(WrongLedger)
	}
}
