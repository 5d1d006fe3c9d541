//go:build unix

package recovery

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/samber/lo"
	"github.com/stretchr/testify/assert"

	"github.com/spillway/spillway/internal/test/testserver"
)

type row = testserver.OrderRow

func fromCatchUp(r row) bool { return strings.HasSuffix(r.Topic, "-catchup") }

func place(r row) string { return fmt.Sprintf("%s:%d:%d", r.Topic, r.Partition, r.Offset) }

type event struct {
	order  string
	number int
}

func eventOf(r row) event { return event{r.Order, r.Event} }

// faults returns what is wrong with a table, given the number of each order's last event.
//
// A consumer that had not committed goes back and repeats records, so an event may come again from the same
// place, or once from the catch-up topic after the application. No step may pass over an event.
func faults(rows []row, last map[string]int) (found []string) {
	at, handled := map[string]int{}, map[event]row{}
	for _, r := range rows {
		if r.Event > at[r.Order]+1 {
			found = append(found, fmt.Sprintf("out of order: %s handled event %d of %s (%s) after event %d", r.Instance, r.Event, r.Order, place(r), at[r.Order]))
		}
		if before, ok := handled[eventOf(r)]; ok && place(before) != place(r) && (fromCatchUp(before) || !fromCatchUp(r)) {
			found = append(found, fmt.Sprintf("delivered twice: event %d of %s, as %s and as %s", r.Event, r.Order, place(before), place(r)))
		}
		at[r.Order], handled[eventOf(r)] = r.Event, r
	}
	for _, order := range slices.Sorted(maps.Keys(last)) {
		for number := 1; number <= last[order]; number++ {
			if _, ok := handled[event{order, number}]; !ok {
				found = append(found, fmt.Sprintf("lost: event %d of %s", number, order))
			}
		}
		if at[order] != last[order] {
			found = append(found, fmt.Sprintf("unfinished: %s ends on event %d of %d", order, at[order], last[order]))
		}
	}
	return found
}

// span is a stretch of time.
type span struct{ from, to time.Time }

func (s span) length() time.Duration { return s.to.Sub(s.from) }

// rate returns how many different events were handled in each second of a span.
func rate(rows []row, s span) float64 {
	within := lo.Filter(rows, func(r row, _ int) bool { return r.At.After(s.from) && !r.At.After(s.to) })
	return float64(len(lo.UniqBy(within, eventOf))) / s.length().Seconds()
}

// longestPause returns the longest time between two rows, less any part of it in which an instance was starting, and the row that ended it.
func longestPause(rows []row, startUps []span) (longest time.Duration, endedBy row) {
	rows = slices.SortedFunc(slices.Values(rows), func(a, b row) int { return a.At.Compare(b.At) })
	startUps = slices.SortedFunc(slices.Values(startUps), func(a, b span) int { return a.from.Compare(b.from) })
	for i := 1; i < len(rows); i++ {
		rest := span{rows[i-1].At, rows[i].At}
		pause := rest.length()
		for _, s := range startUps {
			if overlap := (span{lo.Latest(s.from, rest.from), lo.Earliest(s.to, rest.to)}); overlap.length() > 0 {
				pause, rest.from = pause-overlap.length(), overlap.to
			}
		}
		if pause > longest {
			longest, endedBy = pause, rows[i]
		}
	}
	return longest, endedBy
}

func TestTheCheckerTellsARepeatFromAFault(t *testing.T) {
	source := func(n int) row { return row{Order: "a", Event: n, Topic: "orders", Offset: int64(n)} }
	catchUp := func(n int, offset int64) row {
		return row{Order: "a", Event: n, Topic: "orders-catchup", Offset: offset}
	}
	for name, test := range map[string]struct {
		rows []row
		want string
	}{
		"each once":                   {[]row{source(1), catchUp(2, 0), source(3)}, ""},
		"a repeat after the claim":    {[]row{source(1), source(2), catchUp(1, 0), catchUp(2, 1), source(3)}, ""},
		"a repeat after a crash":      {[]row{catchUp(1, 0), catchUp(2, 1), catchUp(1, 0), catchUp(2, 1), source(3)}, ""},
		"a hand-back too early":       {[]row{catchUp(1, 0), source(3), catchUp(2, 1)}, "out of order"},
		"a repeat that is cut short":  {[]row{catchUp(1, 0), catchUp(2, 1), catchUp(1, 0), source(3)}, "out of order"},
		"a repeat after the last":     {[]row{catchUp(1, 0), catchUp(2, 1), source(3), catchUp(2, 1)}, "unfinished"},
		"a record forwarded twice":    {[]row{catchUp(1, 0), catchUp(1, 1), catchUp(2, 2), source(3)}, "delivered twice"},
		"a hand-back too far back":    {[]row{catchUp(1, 0), source(1), source(2), source(3)}, "delivered twice"},
		"an end that is not handled":  {[]row{source(1), source(2)}, "lost"},
		"an order that is never seen": {nil, "lost"},
	} {
		first, _, _ := strings.Cut(lo.FirstOrEmpty(faults(test.rows, map[string]int{"a": 3})), ":")
		assert.Equal(t, test.want, first, name)
	}
}

func TestAPauseLeavesOutStartUpsOnce(t *testing.T) {
	second := func(n int64) time.Time { return time.Unix(n, 0) }
	rows := []row{{At: second(0)}, {At: second(3)}, {At: second(20), Event: 3}}
	pause, endedBy := longestPause(rows, []span{{second(8), second(15)}, {second(5), second(12)}, {second(30), second(40)}})
	assert.Equal(t, 7*time.Second, pause)
	assert.Equal(t, 3, endedBy.Event)
}
