package lag

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/spillway/spillway/internal/text"
	"github.com/spillway/spillway/source"
)

// ErrUsage is in the chain of an error that the options are to blame for, such as an unknown group.
var ErrUsage = errors.New("wrong usage")

type usageError struct{ error }

func (usageError) Is(target error) bool { return target == ErrUsage }

func usage(format string, args ...any) error { return usageError{fmt.Errorf(format, args...)} }

// unknown returns the error for a topic or group that the broker lacks, with the names that may be meant.
func unknown(ctx context.Context, src source.Source, kind, name string, list func(context.Context) ([]string, error)) error {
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
	return usage("the broker at %s has no %s %s. %s", src.Address(), kind, text.Clip(text.Safe(name), 255), hint)
}

// topicsOf returns the topics that a group has offsets for, or that its members read.
func topicsOf(g source.Group) []string {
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
