package text

import (
	"cmp"
	"slices"
	"strings"

	"github.com/hbollon/go-edlib"
	"github.com/samber/lo"
)

// Near returns up to three of the known names that name may be a slip for,
// the likeliest first: those a few edits away, in any case, and then those
// that hold it or are held in it.
func Near(name string, known []string) []string {
	type match struct {
		name  string
		edits int
	}
	typed := strings.ToLower(strings.TrimSpace(name))
	a := []rune(typed)
	limit := min(max(len(a)/3, 1), 3)
	var matches []match
	for _, k := range known {
		lower := strings.ToLower(k)
		b := []rune(lower)
		gap := max(len(a), len(b)) - min(len(a), len(b))
		edits := limit + 1
		if gap <= limit {
			edits = edlib.OSADamerauLevenshteinDistance(typed, lower) // A swap of neighbours is one edit.
		}
		switch {
		case k == name:
		case edits <= limit && edits < len(a):
			matches = append(matches, match{k, edits})
		case min(len(a), len(b)) >= 3 && (strings.Contains(lower, typed) || strings.Contains(typed, lower)):
			matches = append(matches, match{k, gap})
		}
	}
	slices.SortFunc(matches, func(x, y match) int {
		return cmp.Or(cmp.Compare(x.edits, y.edits), cmp.Compare(x.name, y.name))
	})
	matches = slices.Compact(matches)
	return lo.Map(matches[:min(len(matches), 3)], func(m match, _ int) string { return m.name })
}
