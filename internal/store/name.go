package store

import (
	"cmp"
	"slices"
	"strings"
)

// NameFor returns the name of the spill for a drain: the one given, or else its
// group, or else its topics, in whatever order and however often they were given.
func NameFor(given, group string, topics []string) string {
	return cmp.Or(given, group, strings.Join(slices.Compact(slices.Sorted(slices.Values(topics))), "+"))
}
