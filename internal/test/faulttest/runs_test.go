package faulttest

import (
	"slices"
	"testing"
)

// ran adds a process that ran between two calls of a sound history, and left the group at an offset.
func (h *History) ran(process int, command Command, from, to, exit int, group int64, output string) *Run {
	run := Run{Process: process, Command: command, Began: at(from), Ended: at(to), Seen: at(to).Add(1), Exit: exit, Output: output}
	if command.MovesGroup() {
		run.Backlog, run.Group = Offsets{0: 301}, Offsets{0: group}
	}
	h.Runs = append(h.Runs, run)
	slices.SortStableFunc(h.Runs, func(a, b Run) int { return a.Began.Compare(b.Began) })
	return h.run(process)
}

func (h *History) run(process int) *Run {
	return &h.Runs[slices.IndexFunc(h.Runs, func(r Run) bool { return r.Process == process })]
}

const replayed = "Delivered 300 records in 3s.\n\nSpill s\n  staged      301\n  delivered   300\n\nEvery staged record is\nsettled.\n"

// drainedAndReplayed is a sound history, with the drain 9 and the replay 1 that made it.
func drainedAndReplayed() *History {
	h := sound()
	h.Consumed[0].At = at(-9)
	h.ran(9, Drain, -5, -1, 0, 301, "Staged 301 records of orders in 1s. Claimed 300: group g has moved past them.")
	h.ran(1, Replay, 0, 301, 0, 0, replayed)
	return h
}

func TestCheckOutput(t *testing.T) {
	checkCases(t, drainedAndReplayed, map[string]checkCase{
		"nothing wrong":               {func(*History) {}, nil},
		"claimed more than it passed": {func(h *History) { h.run(9).Output = "Claimed 301: ..." }, []Rule{WrongCount}},
		"claimed less":                {func(h *History) { h.run(9).Output = "Claimed 299: ..." }, []Rule{WrongCount}},
		"claimed without a word":      {func(h *History) { h.run(9).Output = "Done." }, []Rule{WrongCount}},
		"claimed the rest of another's": {func(h *History) {
			h.ran(8, Drain, -8, -7, -1, 100, "")
			h.run(9).Output = "Claimed 201: ..."
		}, nil},
		"staged more than there was": {func(h *History) { h.run(9).Output = "Staged 1,301 records. Claimed 300" }, []Rule{WrongCount}},
		"left some of the backlog":   {func(h *History) { h.run(9).Group[0], h.run(9).Output = 201, "Claimed 200" }, []Rule{FalseSuccess}},
		"delivered more than it did": {func(h *History) { h.run(1).Output = "Delivered 301 records" }, []Rule{WrongCount}},
		"delivered less":             {func(h *History) { h.run(1).Output = "Delivered 299 records" }, []Rule{WrongCount}},
		"could not save them all":    {func(h *History) { h.storeAway(10, 20).run(1).Output = "Delivered 299 records" }, nil},
		"a ledger ahead of the target": {func(h *History) {
			h.ran(2, Replay, 0, 100, 3, 0, "Delivered 0 records\n  delivered   101\n")
		}, []Rule{WrongCount}},
		"settled too soon":    {func(h *History) { h.ran(2, Canary, 0, 100, 0, 0, "Every staged record is settled.") }, []Rule{FalseSuccess}},
		"exit 0 too soon":     {func(h *History) { h.ran(2, Replay, 0, 100, 0, 0, "") }, []Rule{FalseSuccess}},
		"settled, but exit 3": {func(h *History) { h.run(1).Exit = 3 }, []Rule{WrongExit}},
	})
}

// handedBack is a sound history that the hand-back 1 made.
func handedBack() *History {
	h := sound()
	h.InOrder, h.Consumed[0].At = true, at(-9)
	run := h.ran(1, HandBack, 0, 302, 0, 301, "Staged 301 records and delivered 300 in 3s.\n\nHanded back: the application goes on in order.")
	run.Starts, run.Started = 1, at(301)
	return h
}

// thawed adds a hand-back that began before the first, and ended after it.
func (h *History) thawed() *Run { return h.ran(2, HandBack, -5, 400, 3, 301, "") }

func TestCheckHandBack(t *testing.T) {
	checkCases(t, handedBack, map[string]checkCase{
		"nothing wrong":             {func(*History) {}, nil},
		"the application ran early": {func(h *History) { h.consumed(300).Consumed[1].Committed = false }, []Rule{Overtaken}},
		"started twice":             {func(h *History) { h.run(1).Starts = 2 }, []Rule{WrongStart}},
		"never started":             {func(h *History) { h.run(1).Starts = 0 }, []Rule{WrongStart}},
		"started too soon":          {func(h *History) { h.run(1).Started = at(299) }, []Rule{WrongStart}},
		"handed back, but exit 3":   {func(h *History) { h.run(1).Exit = 3 }, []Rule{WrongExit}},
		"a thawed one stops":        {func(h *History) { h.thawed() }, nil},
		"a thawed one exits 0":      {func(h *History) { h.thawed().Exit = 0 }, []Rule{NotFenced, WrongExit}},
		"a thawed one starts it":    {func(h *History) { h.thawed().Starts = 1 }, []Rule{NotFenced, WrongStart}},
		"a thawed one claims": {func(h *History) {
			h.Produced[ID{0, 301}] = Record{"key", "new"}
			h.thawed().Group[0] = 302
		}, []Rule{NotFenced, Lost}},
	})
}

// undone is a history in which a canary delivers record 2, an undo gives all back, and the application consumes them.
func undone() *History {
	h := sound()
	h.Consumed[0].At, h.Calls = at(-9), h.Calls[1:2]
	h.Ledger.States = map[string]int64{"released": 300, "delivered": 1}
	for offset := int64(1); offset <= 300; offset++ {
		h.Consumed = append(h.Consumed, Consumption{ID{0, offset}, at(30), true})
		if offset != 2 {
			h.Rows[ID{0, offset}] = "released"
		}
	}
	h.ran(9, Drain, -5, -1, 0, 301, "Claimed 300")
	h.ran(2, Undo, 10, 20, 0, 1, "Gave 299 undelivered records back to group g. The application will see up to 1\nrecord twice.")
	return h
}

func TestCheckUndo(t *testing.T) {
	checkCases(t, undone, map[string]checkCase{
		"nothing wrong":         {func(*History) {}, nil},
		"gave another number":   {func(h *History) { h.run(2).Output = "Gave 300 records. It will see up to 1 record twice" }, []Rule{WrongCount}},
		"hid a repeat":          {func(h *History) { h.run(2).Output = "Gave 299 records. It will see none twice" }, []Rule{WrongCount}},
		"gave back, but exit 1": {func(h *History) { h.run(2).Exit = 1 }, []Rule{WrongExit}},
		"did not move the group": {func(h *History) { h.run(2).Group[0], h.run(2).Output = 301, "" },
			[]Rule{FalseSuccess, HandledTwice}},
		"consumed, given back and replayed": {func(h *History) {
			h.Consumed[2].At, h.Calls[0].At = at(5), at(40)
			h.run(2).Output = "Gave 300 records. It will see up to 1 record twice"
		}, nil},
		"moved it too far": {func(h *History) { h.Consumed = append(h.Consumed, Consumption{ID{}, at(30), true}) }, []Rule{Rewound}},
	})
}

// fromQueue is a sound history of a queue, whose messages the store has numbered from 1,000.
func fromQueue() *History {
	h := sound()
	h.Batch, h.Consumed, h.Rows = 10, nil, map[ID]string{}
	delete(h.Produced, ID{})
	for i := range h.Calls {
		h.Calls[i].Offset += 1000
		h.Rows[h.Calls[i].ID] = "delivered"
	}
	h.Ledger = Ledger{Staged: 300, States: map[string]int64{"delivered": 300}}
	h.ran(9, Drain, -5, -1, 0, 301, "Staged 300 records. Claimed 300: the queue no longer holds them.")
	return h
}

// stageAgain delivers copies of the first n messages.
func (h *History) stageAgain(n int) {
	for _, c := range h.Calls[:n] {
		c.Offset += 1000
		c.IdempotencyKey, c.At = c.String(), at(400)
		h.Calls, h.Rows[c.ID] = append(h.Calls, c), "delivered"
		h.Ledger.Staged++
		h.Ledger.States["delivered"]++
	}
}

func (h *History) costBatch(when int) *History {
	h.Faults = append(h.Faults, Fault{Began: at(when), Batches: 1})
	return h
}

func TestCheckQueue(t *testing.T) {
	checkCases(t, fromQueue, map[string]checkCase{
		"nothing wrong":              {func(*History) {}, nil},
		"a copy without a fault":     {func(h *History) { h.stageAgain(1) }, []Rule{StagedTwice}},
		"a death costs a batch":      {func(h *History) { h.costBatch(-7).stageAgain(10) }, nil},
		"a death costs more":         {func(h *History) { h.costBatch(-7).stageAgain(11) }, []Rule{StagedTwice}},
		"a copy from before a fault": {func(h *History) { h.costBatch(350).stageAgain(1) }, []Rule{StagedTwice}},
		"a message is missing":       {func(h *History) { h.Calls[7].Value = h.Calls[6].Value }, []Rule{Lost, StagedTwice}},
		"staged out of order":        {func(h *History) { h.Calls[3].Record, h.Calls[4].Record = h.Calls[4].Record, h.Calls[3].Record }, []Rule{OutOfOrder}},
		"the queue still holds some": {func(h *History) { h.run(9).Group[0] = 200 }, []Rule{FalseSuccess, WrongCount}},
	})
}
