// Package naming works out which topics are meant, and what a mistyped name may have been.
package naming

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/spillway/spillway/internal/errkind"
	"github.com/spillway/spillway/internal/text"
	"github.com/spillway/spillway/source"
)

// TopicsOf returns the topics that a group has offsets for, or that its members read.
func TopicsOf(g source.Group) []string {
	topics := map[string]bool{}
	for p := range g.Offsets {
		topics[p.Topic] = true
	}
	for _, m := range g.Members {
		for _, p := range m.Assigned {
			topics[p.Topic] = true
		}
	}
	return slices.Sorted(maps.Keys(topics))
}

// AssignmentOf returns a text that is the same for the same members with the same partitions, in whatever order the members come.
func AssignmentOf(members []source.Member) string {
	lines := make([]string, len(members))
	for i, m := range members {
		lines[i] = fmt.Sprint(m.ID, m.Assigned)
	}
	slices.Sort(lines)
	return strings.Join(lines, "\n")
}

// Unknown returns the usage error for a topic or group that the broker at an address lacks, with the names that may be meant.
func Unknown(ctx context.Context, address, kind, name string, list func(context.Context) ([]string, error)) error {
	known, _ := list(ctx) // The name is wrong with or without a hint.
	hint := "Check --" + kind + " and --broker"
	if near := text.Near(name, known); len(near) > 0 {
		for i := range near {
			near[i] = "--" + kind + " " + text.ShellQuote(near[i])
		}
		hint = "Did you mean " + strings.Join(near, " or ") + "?"
	} else if len(known) > 0 {
		hint = "It has " + text.Safe(text.List(known, 10)) + ". " + hint
	}
	return errkind.Usage("the broker at %s has no %s %s. %s", address, kind, text.Clip(text.Safe(name), 255), hint)
}
