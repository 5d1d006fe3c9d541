package faulttest

import (
	"fmt"
	"go/build"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"
)

// at is the time of a sound history's nth call.
func at(n int) time.Time { return time.Unix(1000, 0).Add(time.Duration(n) * 10 * time.Millisecond) }

// sound returns a history of one key: the application consumes record 0, and
// replay 1 delivers records 1 to 300, a hundred a second.
func sound() *History {
	h := &History{
		Produced: map[ID]Record{}, Rows: map[ID]string{{}: "released"}, Workers: 2,
		Consumed: []Consumption{{At: at(0), Committed: true}},
		Ledger:   Ledger{Staged: 301, States: map[string]int64{"released": 1, "delivered": 300, "dead": 0}},
	}
	for n := range 301 {
		id, record := ID{Offset: int64(n)}, Record{"key", fmt.Sprint(n)}
		h.Produced[id] = record
		if n > 0 {
			h.Rows[id] = "delivered"
			h.Calls = append(h.Calls, Call{ID: id, Record: record, IdempotencyKey: id.String(), Process: 1, At: at(n)})
		}
	}
	return h
}

// repeat has a replay send some calls again, after all the others.
func (h *History) repeat(process, from, to int) {
	for _, c := range h.Calls[from:to] {
		c.Process, c.At = process, at(100+len(h.Calls))
		h.Calls = append(h.Calls, c)
	}
}

func (h *History) killed(process int) *History {
	h.Faults = append(h.Faults, Fault{Effect: ReplayHalted, Process: process, Began: at(301)})
	return h
}

func (h *History) storeAway(from, to int) *History {
	h.Faults = append(h.Faults, Fault{Effect: StoreAway, Began: at(from), HeldUntil: at(to), Over: at(to + 1)})
	return h
}

func (h *History) consumed(offset int64) *History {
	h.Consumed = append(h.Consumed, Consumption{ID{Offset: offset}, at(5), true})
	return h
}

func (h *History) stalled(process int) *History {
	h.Stalls = append(h.Stalls, Fault{Effect: ReplayHalted, Process: process, Began: at(301), HeldUntil: at(301), Over: at(350)})
	return h
}

// checkCase is a change to a sound history, and all the rules that it breaks.
type checkCase struct {
	change func(*History)
	want   []Rule
}

func TestCheck(t *testing.T) {
	checkCases(t, sound, map[string]checkCase{
		"nothing wrong":                          {func(*History) {}, nil},
		"never staged":                           {func(h *History) { h.Produced[ID{1, 0}] = Record{} }, []Rule{Lost}},
		"released, but not consumed":             {func(h *History) { h.Consumed = nil }, []Rule{Lost, WrongState}},
		"marked delivered, but not sent":         {func(h *History) { h.Calls = h.Calls[1:] }, []Rule{Lost, WrongState}},
		"other bytes":                            {func(h *History) { h.Calls[3].Value = "x" }, []Rule{Altered}},
		"overtaken":                              {func(h *History) { h.Calls[3], h.Calls[4] = h.Calls[4], h.Calls[3] }, []Rule{OutOfOrder}},
		"one idempotency key for two":            {func(h *History) { h.Calls[3].IdempotencyKey = "0:1" }, []Rule{KeyShared}},
		"a new idempotency key":                  {func(h *History) { h.killed(1).repeat(2, 299, 300); h.Calls[300].IdempotencyKey = "x" }, []Rule{KeyChanged}},
		"a repeat without a fault":               {func(h *History) { h.repeat(1, 299, 300) }, []Rule{Unexplained}},
		"a repeat after another's death":         {func(h *History) { h.killed(3).repeat(2, 299, 300) }, []Rule{Unexplained}},
		"a repeat after an old outage":           {func(h *History) { h.storeAway(10, 20).repeat(2, 299, 300) }, []Rule{Unexplained}},
		"a cut call is repeated":                 {func(h *History) { h.repeat(1, 5, 6); h.Calls[5].Cut = true }, nil},
		"a kill repeats a second":                {func(h *History) { h.killed(1).repeat(2, 200, 300) }, nil},
		"a kill repeats more":                    {func(h *History) { h.killed(1).repeat(2, 190, 300) }, []Rule{TooManyRepeats}},
		"a kill repeats old calls":               {func(h *History) { h.killed(1).repeat(2, 10, 20) }, []Rule{TooManyRepeats}},
		"sending on without the store":           {func(h *History) { h.storeAway(100, 300).repeat(2, 100, 300) }, []Rule{TooManyRepeats}},
		"calls in flight arrive late":            {func(h *History) { h.killed(2).repeat(2, 10, 12) }, nil},
		"more arrive late than can be in flight": {func(h *History) { h.killed(2).repeat(2, 10, 13) }, []Rule{TooManyRepeats}},
		"consumed and delivered":                 {func(h *History) { h.consumed(7) }, []Rule{HandledTwice}},
		"consumed while a claim was open":        {func(h *History) { h.consumed(7).Doubts = []Doubt{{at(4), at(6)}} }, nil},
		"the group was moved back":               {func(h *History) { h.consumed(0) }, []Rule{Rewound}},
		"a dead letter":                          {func(h *History) { h.Rows[ID{0, 9}] = "dead" }, []Rule{Unsettled, WrongLedger}},
		"a counter is off":                       {func(h *History) { h.Ledger.Staged++ }, []Rule{WrongLedger}},
		"a stall repeats a second":               {func(h *History) { h.stalled(1).repeat(2, 200, 300) }, nil},
		"a stall repeats more":                   {func(h *History) { h.stalled(1).repeat(2, 190, 300) }, []Rule{TooManyRepeats}},
	})
}

func checkCases(t *testing.T, sound func() *History, cases map[string]checkCase) {
	for name, c := range cases {
		h := sound()
		c.change(h)
		report := Check(h)
		if got := slices.Sorted(maps.Keys(report.Broken)); !slices.Equal(got, slices.Sorted(slices.Values(c.want))) {
			t.Errorf("%s: want %q, and the checker says:\n%s", name, c.want, report)
		}
	}
}

func TestCheckerImportsOnlyTheStandardLibrary(t *testing.T) {
	checker, err := build.ImportDir(".", 0)
	if err != nil {
		t.Fatal(err)
	}
	for _, path := range checker.Imports {
		if strings.Contains(path, ".") {
			t.Errorf("the checker imports %s", path)
		}
	}
}
