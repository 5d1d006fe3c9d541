package ranges_test

import (
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/store/ranges"
	"github.com/spillway/spillway/internal/test/seeded"
)

const limit = 40

// anyRange may be empty or backward.
var anyRange = rapid.Custom(func(t *rapid.T) spillway.Range {
	from := rapid.Int64Range(0, limit-10).Draw(t, "from")
	return spillway.Range{From: from, To: from + rapid.Int64Range(-2, 9).Draw(t, "length")}
})

func bits(rs ...spillway.Range) (b uint64) {
	for _, r := range rs {
		for offset := r.From; offset < r.To; offset++ {
			b |= 1 << offset
		}
	}
	return b
}

func TestSetAgreesWithABitmap(t *testing.T) {
	seeded.Check(t, func(t *rapid.T) {
		as, bs := rapid.SliceOfN(anyRange, 0, 8).Draw(t, "a"), rapid.SliceOfN(anyRange, 0, 8).Draw(t, "b")
		r, set := anyRange.Draw(t, "r"), ranges.Of(as...)
		a, b, before := bits(as...), bits(bs...), slices.Clone(set)
		check := func(name string, got ranges.Set, want uint64) {
			for i, piece := range got {
				if piece.Len() == 0 || i > 0 && piece.From <= got[i-1].To {
					t.Fatalf("%s gave %v, whose ranges are empty, touch or are out of order", name, got)
				}
			}
			if bits(got...) != want || !slices.Equal(set, before) {
				t.Fatalf("%s of %v gave %v and left %v, want the offsets %b", name, before, got, set, want)
			}
		}
		check("Of", set, a)
		check("Add", set.Add(bs...), a|b)
		check("Without", set.Without(ranges.Of(bs...)), a&^b)
		check("Within", set.Within(r), a&bits(r))
		check("Missing", set.Missing(r), bits(r)&^a)

		var length, end int64
		for offset, reach := int64(limit), int64(limit); offset >= 0; offset-- {
			has := a&(1<<offset) != 0
			if has {
				length, end = length+1, max(end, offset+1)
			} else {
				reach = offset
			}
			if set.Has(offset) != has || set.Reach(offset) != reach {
				t.Fatalf("at %d of %v: Has is %t and Reach is %d", offset, set, set.Has(offset), set.Reach(offset))
			}
		}
		if set.Len() != length || set.End() != end {
			t.Fatalf("%v has Len %d and End %d", set, set.Len(), set.End())
		}
	})
}
