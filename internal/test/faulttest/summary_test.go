//go:build unix

package faulttest

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"
)

// summary adds up the worlds that have come to a verdict.
type summary struct {
	began time.Time

	mu                                           sync.Mutex
	byKind                                       map[string]map[string]int
	byPlace, byLayout                            map[string]int
	worlds, hits, missed, produced, runs, stalls int
	audits, orphans, pruned                      int
	total                                        Report
	broken                                       []string
}

func newSummary() *summary {
	return &summary{began: time.Now(), byKind: map[string]map[string]int{}, byPlace: map[string]int{}, byLayout: map[string]int{}}
}

func (s *summary) add(w *world, at setting, drawn []kind, missed int, r *Report) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, k := range drawn {
		if s.byKind[k.fault] == nil {
			s.byKind[k.fault] = map[string]int{}
		}
		s.byKind[k.fault][string(k.command)]++
	}
	s.byPlace[at.broker+at.store] += len(drawn)
	s.byLayout[at.layout+at.store] += len(drawn)
	if p := w.history.Packing; p != nil {
		s.audits += len(p.Audits)
	}
	s.orphans += w.orphans
	s.pruned += int(w.history.Ledger.Staged) - len(w.history.Rows)
	s.worlds++
	s.hits += len(drawn)
	s.missed += missed
	s.produced += w.sent
	s.runs += len(w.history.Runs)
	s.stalls += len(w.history.Stalls)
	s.total.Consumed += r.Consumed
	s.total.Delivered += r.Delivered
	s.total.Both += r.Both
	s.total.Repeats += r.Repeats
	s.total.StallRepeats += r.StallRepeats
	s.total.Copies += r.Copies
	s.total.WorstRepeats = max(s.total.WorstRepeats, r.WorstRepeats)
	for _, rule := range slices.Sorted(maps.Keys(r.Broken)) {
		s.broken = append(s.broken, fmt.Sprintf("%s (%s)", rule, at))
	}
}

// of returns the summary in Markdown, as docs/contributing/faults.md has it.
func (s *summary) of(worlds int) string {
	var b strings.Builder
	table := func(corner string, rows, columns []string, cell func(row, column string) int) {
		fmt.Fprintf(&b, "\n| %s | %s |\n|---|%s\n", corner, strings.Join(columns, " | "), strings.Repeat("--:|", len(columns)))
		for _, row := range rows {
			fmt.Fprintf(&b, "| %s |", row)
			for _, column := range columns {
				if n := cell(row, column); n > 0 {
					fmt.Fprint(&b, " ", n)
				}
				b.WriteString(" |")
			}
			b.WriteString("\n")
		}
	}
	broken, t := "None", s.total
	if s.worlds < worlds {
		s.broken = append(s.broken, fmt.Sprintf("Unknown in %d worlds that came to no verdict", worlds-s.worlds))
	}
	if len(s.broken) > 0 {
		broken = strings.Join(s.broken, "; ")
	}
	fmt.Fprintf(&b, "summary\n\n| Run | `-faults %d -seed %d` |\n|---|---|\n", *faults, *seed)
	fmt.Fprintf(&b, "| Faults | %d in %d worlds; %d more missed, and are not counted |\n", s.hits, s.worlds, s.missed)
	fmt.Fprintf(&b, "| Records | %d: %d consumed, %d delivered, %d both |\n", s.produced, t.Consumed, t.Delivered, t.Both)
	fmt.Fprintf(&b, "| Repeated calls | %d; at most %d of one process by one fault; %d from %d stalls |\n", t.Repeats, t.WorstRepeats, t.StallRepeats, s.stalls)
	fmt.Fprintf(&b, "| Messages of a queue staged twice | %d |\n| Commands checked | %d |\n", t.Copies, s.runs)
	fmt.Fprintf(&b, "| Records pruned | %d |\n| Packs | %d audits; %d objects without a row before the purge |\n", s.pruned, s.audits, s.orphans)
	fmt.Fprintf(&b, "| Broken rules | %s |\n| Time | %s |\n", broken, time.Since(s.began).Round(time.Second))
	table("Faults on", slices.Sorted(maps.Keys(brokers)), slices.Sorted(maps.Keys(stores)), func(broker, store string) int { return s.byPlace[broker+store] })
	table("Faults in", layoutNames, slices.Sorted(maps.Keys(stores)), func(layout, store string) int { return s.byLayout[layout+store] })
	table("Fault", slices.Sorted(maps.Keys(s.byKind)), []string{string(Drain), string(Replay), string(Relay), string(HandBack), string(Undo), string(Recover)},
		func(fault, command string) int { return s.byKind[fault][command] })
	return b.String()
}
