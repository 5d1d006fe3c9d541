// Package ranges is a set of offsets, kept as ranges.
package ranges

import (
	"slices"
	"sort"

	"github.com/samber/lo"

	"github.com/spillway/spillway"
)

// Set is a set of offsets: ranges in order, none empty, and no two touching.
// Its methods never change the receiver.
type Set []spillway.Range

// Of returns the set that holds the given ranges.
func Of(rs ...spillway.Range) Set { return Set(nil).Add(rs...) }

// OfOffsets returns the set that holds the ascending offsets.
func OfOffsets(offsets []int64) (s Set) {
	for _, offset := range offsets {
		if n := len(s); n > 0 && s[n-1].To == offset {
			s[n-1].To++
		} else {
			s = append(s, spillway.Range{From: offset, To: offset + 1})
		}
	}
	return s
}

// Add returns the set with the ranges added.
func (s Set) Add(rs ...spillway.Range) Set {
	all := slices.Concat(s, rs)
	sort.Slice(all, func(i, j int) bool { return all[i].From < all[j].From })
	var out Set
	for _, r := range all {
		switch last := len(out) - 1; {
		case r.Len() == 0:
		case last >= 0 && r.From <= out[last].To:
			out[last].To = max(out[last].To, r.To)
		default:
			out = append(out, r)
		}
	}
	return out
}

// Missing returns the parts of r that are not in the set.
func (s Set) Missing(r spillway.Range) Set {
	var out Set
	for _, have := range s.Within(r) {
		if have.From > r.From {
			out = append(out, spillway.Range{From: r.From, To: have.From})
		}
		r.From = have.To
	}
	if r.Len() > 0 {
		out = append(out, r)
	}
	return out
}

// Within returns the parts of r that are in the set.
func (s Set) Within(r spillway.Range) Set {
	var out Set
	for _, have := range s {
		if both := (spillway.Range{From: max(have.From, r.From), To: min(have.To, r.To)}); both.Len() > 0 {
			out = append(out, both)
		}
	}
	return out
}

// Without returns the set with the other's offsets taken out.
func (s Set) Without(other Set) Set {
	var out Set
	for _, r := range s {
		out = append(out, other.Missing(r)...)
	}
	return out
}

// Intersect returns the offsets that are in both sets.
func (s Set) Intersect(other Set) Set {
	var out Set
	for _, r := range s {
		out = append(out, other.Within(r)...)
	}
	return out
}

// Reach returns the first offset, at or after from, that is not in the set.
func (s Set) Reach(from int64) int64 {
	i := sort.Search(len(s), func(i int) bool { return s[i].To > from })
	if i < len(s) && s[i].From <= from {
		return s[i].To
	}
	return from
}

// Has reports whether the offset is in the set.
func (s Set) Has(offset int64) bool { return s.Reach(offset) > offset }

// End returns the offset after the set's last, or 0 for an empty set.
func (s Set) End() int64 {
	if len(s) == 0 {
		return 0
	}
	return s[len(s)-1].To
}

// Len returns the number of offsets in the set.
func (s Set) Len() int64 {
	return lo.SumBy(s, spillway.Range.Len)
}
