package text

import (
	"cmp"
	"slices"
	"strings"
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
			edits = distance(a, b)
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
	var names []string
	for _, m := range matches[:min(len(matches), 3)] {
		names = append(names, m.name)
	}
	return names
}

// distance counts the insertions, deletions, changes and swaps of neighbours that turn a into b.
func distance(a, b []rune) int {
	older, above, row := make([]int, len(b)+1), make([]int, len(b)+1), make([]int, len(b)+1)
	for j := range row {
		row[j] = j
	}
	for i := range a {
		older, above, row = above, row, older
		row[0] = i + 1
		for j := range b {
			change := above[j]
			if a[i] != b[j] {
				change++
			}
			row[j+1] = min(change, above[j+1]+1, row[j]+1)
			if i > 0 && j > 0 && a[i] == b[j-1] && a[i-1] == b[j] {
				row[j+1] = min(row[j+1], older[j-1]+1)
			}
		}
	}
	return row[len(b)]
}
