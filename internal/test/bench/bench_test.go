package main

import (
	"math"
	"slices"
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

	rated := func(name string, rate int64) *entry {
		return &entry{Name: name, Samples: []sample{{Records: rate, Seconds: 1}}}
	}
	for rate, met := range map[int64]bool{169: false, 171: true} { // The limit is 200.
		r := rowResult{Entries: []*entry{rated(read, 600), rated(write, 300), rated(ours, rate), rated(connect, 50), rated(benthos, 60)}}
		if ofTheLimit(r).met != met || timesPeer(connect, 5)(r).met != met {
			t.Errorf("at %d/s, the limit's target and a multiple beyond it should both have met = %t", rate, met)
		}
		if timesPeer(benthos, 3)(r).met {
			t.Errorf("%d/s counts as three times 60/s", rate)
		}
		if v := timesPeer(playbook, 20)(r); v.met || !math.IsNaN(v.figure) {
			t.Errorf("a peer that was not run gives %+v", v)
		}
	}
}
