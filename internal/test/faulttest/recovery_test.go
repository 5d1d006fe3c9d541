package faulttest

import (
	"testing"
	"time"
)

// recovered is a sound history that the recover 1 made. The catch-up topic has record n at offset 1,000 + n.
func recovered() *History {
	h := sound()
	h.InOrder, h.Consumed[0].At = true, at(-9)
	h.Recovery = &Recovery{Spells: []Spell{{From: at(301), Group: Offsets{0: 301}}}, Counted: map[ID]time.Time{{0, 7}: at(8)}, ApplicationRuns: true}
	for i := range h.Calls {
		h.Calls[i].Offset += 1000
	}
	h.ran(1, Recover, 0, 302, 0, 301, "Group g committed 300 records in 3s.\n\nSpill s\n  delivered   300\n\nHanded back.")
	return h
}

// rewrite has some records handled again, from new places in the catch-up topic, before the application starts.
func (h *History) rewrite(from, to int) {
	for _, c := range h.Calls[from:to] {
		c.Offset, c.At = c.Offset+1000, at(300).Add(time.Duration(len(h.Calls)))
		h.Calls = append(h.Calls, c)
	}
}

// reread has the last record handled again from its place.
func (h *History) reread() *Recovery {
	h.rewrite(299, 300)
	h.Calls[300].ID = h.Calls[299].ID
	return h.Recovery
}

func TestCheckRecovery(t *testing.T) {
	checkCases(t, recovered, map[string]checkCase{
		"nothing wrong": {func(*History) {}, nil},
		"forwarded, and never handled": {func(h *History) { h.Calls = h.Calls[:299] },
			[]Rule{Lost, WrongState, WrongStart, WrongCount}},
		"another key":                   {func(h *History) { h.Calls[3].Key = "x" }, []Rule{Altered}},
		"overtaken":                     {func(h *History) { h.Calls[3].Record, h.Calls[4].Record = h.Calls[4].Record, h.Calls[3].Record }, []Rule{OutOfOrder, Overtaken}},
		"a kill repeats the tail":       {func(h *History) { h.killed(1).rewrite(290, 300) }, nil},
		"a repeat without a fault":      {func(h *History) { h.rewrite(290, 300) }, []Rule{Unexplained}},
		"an old record comes last":      {func(h *History) { h.killed(1).rewrite(290, 295) }, []Rule{Stale}},
		"a repeat passes some over":     {func(h *History) { h.killed(1).rewrite(290, 292); h.rewrite(295, 300) }, []Rule{Stale}},
		"the consumers were moved back": {func(h *History) { h.killed(1).reread() }, []Rule{Unexplained}},
		"their own commit failed":       {func(h *History) { h.reread().Uncommitted = true }, nil},
		"counted before it was handled": {func(h *History) { h.Recovery.Counted[ID{0, 7}] = at(6) }, []Rule{CountedEarly}},
		"printed before it was handled": {func(h *History) { h.ran(2, Recover, 0, 100, 3, 301, "Group g committed 101 records") }, []Rule{WrongCount}},
		"started too soon":              {func(h *History) { h.Recovery.Spells[0].From = at(299) }, []Rule{WrongStart, BothRan}},
		"handed back too soon":          {func(h *History) { h.ran(2, Recover, 0, 100, 0, 301, "Handed back.") }, []Rule{FalseSuccess}},
		"exit 0 without a hand-back":    {func(h *History) { h.run(1).Output = "" }, []Rule{WrongExit}},
		"left stopped":                  {func(h *History) { h.Recovery.ApplicationRuns = false }, []Rule{LeftStopped}},
		"left running":                  {func(h *History) { h.Recovery.CatchupRuns = true }, []Rule{LeftRunning}},
		"a late write is taken":         {func(h *History) { h.Recovery.LateWrites = 1 }, []Rule{LateWrite}},
	})
}
