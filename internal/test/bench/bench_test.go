package main

import (
	"context"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/cespare/xxhash/v2"

	"github.com/spillway/spillway"
)

func TestTallyFailsUnlessEachRecordComesOnce(t *testing.T) {
	var values [][]byte
	var want content
	data{Orders: 130, Keys: 10, Size: 300}.each(func(r spillway.Record) {
		values = append(values, r.Value)
		want.Records++
		want.Checksum += xxhash.Sum64(r.Value)
	})
	for name, output := range map[string][][]byte{
		"whole":                  values,
		"missing":                values[1:],
		"duplicated":             slices.Concat(values, values[64:65]),
		"missing and duplicated": slices.Concat(values[1:], values[1:2]),
		"stray":                  slices.Concat(values, [][]byte{[]byte("{}")}),
		"cut short":              slices.Concat(values[1:], [][]byte{values[0][:200]}),
	} {
		for _, hashed := range []bool{true, false} {
			c := newTally(len(values), hashed)
			for _, value := range output {
				c.add(value)
			}
			if err := c.check(want); (err == nil) != (name == "whole" || name == "cut short" && !hashed) {
				t.Errorf("%s, hashed %t: got %v", name, hashed, err)
			}
		}
	}
}

func TestStatistics(t *testing.T) {
	runs := []sample{{Seconds: 9}, {Seconds: 1}, {Seconds: 2}, {Seconds: 4}}
	if odd, even := spreadOf(runs[:3], sample.seconds), spreadOf(runs, sample.seconds); odd != (spread{1, 2, 9}) || even != (spread{1, 3, 9}) {
		t.Errorf("spreads are %v and %v", odd, even)
	}
	at := func(second int64) time.Time { return time.Unix(second, 0) }
	s := sampleOf([]point{{at(10), 10}, {at(14), 30}, {at(16), 90}, {at(20), 100}}, at(0))
	if s.rate() != 9 || s.Steady != 30 {
		t.Errorf("the rate is %v and the steady rate %v, want 9 and 30", s.rate(), s.Steady)
	}
}

func rated(name string, rates ...int64) *entry {
	e := &entry{Name: name}
	for _, rate := range rates {
		e.Samples = append(e.Samples, sample{Records: rate, Seconds: 1})
	}
	return e
}

func TestVerdicts(t *testing.T) {
	for name, c := range map[string]struct {
		judge goal
		rate  int64
		want  string
	}{
		"the limit, reached":           {ofTheLimit, 171, "85% | 85.5% of 200/s | met"},
		"the limit, not reached":       {ofTheLimit, 169, "85% | 84.5% of 200/s | **missed**"},
		"another W's limit":            {ofItsLimit(ours, write+" fast"), 171, "85% | 57.0% of 300/s | **missed**"},
		"a multiple within the limit":  {timesPeer(benthos, 3), 171, "3x | 2.85x | **missed**"},
		"a multiple beyond it":         {timesPeer(connect, 5), 171, "5x | 3.42x | **replaced** by 85% of the limit, which 5x would pass; that goal is reached, at 85.5% of 200/s"},
		"and its replacement missed":   {timesPeer(connect, 5), 169, "5x | 3.38x | **replaced** by 85% of the limit, which 5x would pass; that goal is **missed**, at 84.5% of 200/s"},
		"reached all the same":         {timesPeer(connect, 5), 250, "5x | 5.00x | met"},
		"one that is never replaced":   {timesAsFast(ours, connect, 10), 199, "10x | 3.98x | **missed**"},
		"a peer that was not run":      {timesPeer(playbook, 20), 171, "20x | | not run"},
		"room that was not measured":   {roomWithin(ours, 1.2), 171, "at most 1.2x | | not run"},
		"room within the bound":        {roomWithin("small", 1.2), 171, "1.20x: 120 MB against 100 MB | met"},
		"room past it":                 {roomWithin("large", 1.2), 171, "1.21x: 121 MB against 100 MB | **missed**"},
		"quicker than the other":       {noSlower("small", "large"), 171, "1.00 s against 1.01 s | met"},
		"slower than the other":        {noSlower("large", "small"), 171, "1.01 s against 1.00 s | **missed**"},
		"no other to be compared with": {noSlower("small", playbook), 171, "no slower | | not run"},
	} {
		r := rowResult{Entries: []*entry{
			rated(read, 600), rated(write, 300), rated(write+" fast", 600), rated(ours, c.rate), rated(connect, 50), rated(benthos, 60),
			{Name: "small", Samples: []sample{{Seconds: 1, Room: 120e6, Topic: 100e6}}}, {Name: "large", Samples: []sample{{Seconds: 1.01, Room: 121e6, Topic: 100e6}}},
		}}
		if got := c.judge(r).cells(r); !strings.HasSuffix(got, c.want) {
			t.Errorf("%s: got %q, want it to end with %q", name, got, c.want)
		}
	}
}

func TestSettingsAreChosenByMedians(t *testing.T) {
	cases := []struct {
		name   string
		rates  []int64
		runs   int
		chosen bool
	}{
		{write, []int64{400, 200, 210}, 3, false},
		{write, []int64{100, 300, 310}, 3, true},
		{connect, []int64{100, 60, 60}, 3, false},
		{connect, []int64{80, 70, 70}, 3, true},
		{connect, []int64{74, 900, 900}, 1, false}, // Its one run is above the others' medians.
	}
	var r row
	var entries []*entry
	for _, c := range cases {
		e := &entry{Name: c.name}
		entries = append(entries, e)
		r.contenders = append(r.contenders, contender{run: func(context.Context, task) (sample, error) {
			return sample{Records: c.rates[len(e.Samples)], Seconds: 1}, nil
		}})
	}
	if err := (&bench{runs: 3}).runRounds(t.Context(), r, make([]task, len(cases)), entries); err != nil {
		t.Fatal(err)
	}
	for i, c := range cases {
		if e := entries[i]; len(e.Samples) != c.runs || e.Outrun == c.chosen {
			t.Errorf("%s at %v has %d runs, and outrun is %t", c.name, c.rates, len(e.Samples), e.Outrun)
		}
	}
}

func TestThePageKeepsTheTablesThatWereNotRun(t *testing.T) {
	var rows []row
	for _, name := range []string{"a", "b", "c", "d"} {
		rows = append(rows, row{name: name, title: "Table " + name, targets: []goal{ofTheLimit, timesPeer(connect, 5)}})
	}
	result := func(setting string, rate int64) rowResult {
		return rowResult{Setting: setting + "\n", Entries: []*entry{rated(read, 600), rated(write, 300), rated(ours, rate), rated(connect, 10)}}
	}
	all := results{"a": result("old", 10), "b": result("old", 20), "c": result("old, not at "+statedSize, 30)}
	page := markdown(rows, all, nil)
	for _, name := range []string{"b", "d", "a", "c"} {
		all[name] = result("new", 190)
		if page = markdown(rows, results{name: all[name]}, parseResults(page)); page != markdown(rows, all, nil) {
			t.Fatalf("after %s, the page is\n%s\nand should be\n%s", name, page, markdown(rows, all, nil))
		}
	}
	if got := markdown(rows[:3], nil, parseResults(page)); got != page {
		t.Errorf("a table that is no row's did not stay:\n%s", got)
	}
}

func TestKeyOrder(t *testing.T) {
	var values [][]byte
	data{Orders: 3, Keys: 1, Size: 300}.each(func(r spillway.Record) { values = append(values, r.Value) })
	for _, numbers := range [][]int{{0, 1, 2}, {0, 2, 1}, {1, 2}, {0, 0, 1}} {
		order := newKeyOrder(1)
		for _, n := range numbers {
			order.end(order.begin(values[n]))
		}
		if err := order.check(); (err == nil) != slices.Equal(numbers, []int{0, 1, 2}) {
			t.Errorf("%v: got %v", numbers, err)
		}
	}
}
