package faulttest

import (
	"fmt"
	"maps"
	"slices"
	"strings"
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
)

// Report is the verdict on a history.
type Report struct {
	// Broken holds the records that break each rule. For WrongLedger there are none.
	Broken map[Rule][]ID
	// Consumed, Delivered and Both count records, and Repeats calls.
	Consumed, Delivered, Both, Repeats int
	// WorstRepeats is the most calls of one replay that one fault repeated.
	WorstRepeats int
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
	return strings.Join(lines, "\n")
}

// Check holds a finished history against the guarantees.
func Check(h *History) *Report {
	r := &Report{Broken: map[Rule][]ID{}}
	delivered := r.checkCalls(h)
	consumed := r.checkApplication(h, delivered)
	for id := range h.Produced {
		if !consumed[id] && !delivered[id] {
			r.add(Lost, id)
		}
	}
	r.checkRepeats(h)
	r.checkLedger(h, consumed, delivered)
	r.Consumed, r.Delivered, r.Repeats = len(consumed), len(delivered), len(h.Calls)-len(delivered)
	for rule, ids := range r.Broken {
		slices.SortFunc(ids, ID.compare)
		r.Broken[rule] = slices.Compact(ids)
	}
	return r
}

func (r *Report) checkCalls(h *History) (delivered map[ID]bool) {
	type lane struct {
		partition int32
		key       string
	}
	delivered = map[ID]bool{}
	keys, taken, newest := map[ID]string{}, map[string]bool{"": true}, map[lane]int64{}
	for _, c := range h.Calls {
		if produced, ok := h.Produced[c.ID]; !ok || produced != c.Record {
			r.add(Altered, c.ID)
		}
		if delivered[c.ID] {
			if keys[c.ID] != c.IdempotencyKey {
				r.add(KeyChanged, c.ID)
			}
			continue
		}
		if taken[c.IdempotencyKey] {
			r.add(KeyShared, c.ID)
		}
		delivered[c.ID], keys[c.ID], taken[c.IdempotencyKey] = true, c.IdempotencyKey, true
		if l := (lane{c.Partition, c.Key}); c.Offset >= newest[l] {
			newest[l] = c.Offset
		} else if c.Key != "" {
			r.add(OutOfOrder, c.ID)
		}
	}
	return delivered
}

func (r *Report) checkApplication(h *History, delivered map[ID]bool) (consumed map[ID]bool) {
	consumed = map[ID]bool{}
	committed := map[ID]bool{}
	for _, c := range h.Consumed {
		if committed[c.ID] {
			r.add(Rewound, c.ID)
		}
		if delivered[c.ID] && !consumed[c.ID] {
			r.Both++
		}
		inDoubt := func(d Doubt) bool { return c.At.After(d.From) && c.At.Before(d.To) }
		if delivered[c.ID] && c.Committed && !slices.ContainsFunc(h.Doubts, inDoubt) {
			r.add(HandledTwice, c.ID)
		}
		consumed[c.ID], committed[c.ID] = true, committed[c.ID] || c.Committed
	}
	return consumed
}

func (r *Report) checkLedger(h *History, consumed, delivered map[ID]bool) {
	rows := map[string]int64{}
	for id, state := range h.Rows {
		rows[state]++
		switch {
		case state != "delivered" && state != "released":
			r.add(Unsettled, id)
		case state == "delivered" && !delivered[id], state == "released" && !consumed[id]:
			r.add(WrongState, id)
		}
	}
	for id := range delivered {
		if state := h.Rows[id]; state == "" || state == "released" {
			r.add(WrongState, id)
		}
	}
	states := maps.Clone(h.Ledger.States)
	maps.DeleteFunc(states, func(_ string, n int64) bool { return n == 0 })
	if !maps.Equal(states, rows) || h.Ledger.Staged != int64(len(h.Rows)) || len(h.Ledger.Lost) > 0 {
		r.add(WrongLedger)
	}
}
