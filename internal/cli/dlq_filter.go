package cli

import (
	"errors"
	"fmt"
	"time"

	"github.com/spf13/pflag"

	"github.com/spillway/spillway/dlq"
	"github.com/spillway/spillway/internal/errkind"
	"github.com/spillway/spillway/internal/status"
	"github.com/spillway/spillway/internal/text"
)

var filterFlags = []string{"cause", "key", "since", "until", "where"}

func addFilter(f *pflag.FlagSet, filter *dlq.Filter) {
	f.SortFlags = false
	f.StringVar(&filter.Cause, "cause", "", "only the dead letters of the cause with this `ID`, from dlq summary")
	f.StringVar(&filter.Key, "key", "", "only those with this `KEY`")
	f.Var(moment(&filter.Since), "since", "only those that last died at or after this time, or so long ago, such as 2h")
	f.Var(moment(&filter.Until), "until", "only those that last died before this time, or so long ago")
	f.StringVar(&filter.Where, "where", "", "only those for which `EXPR` is true; it sees the record, and error, class and attempts")
}

// checkFilter refuses an empty filter, as an unset shell variable gives: it would pick more than was meant.
func (a *app) checkFilter() error {
	for _, name := range filterFlags {
		if a.settings.typed[name] && a.settings.cmd.Flags().Lookup(name).Value.String() == "" {
			return errkind.Usage("--%s is empty: give it a value, or leave it out. To redrive or discard every dead letter, use --all", name)
		}
	}
	if a.settings.typed["as-of"] && a.settings.cmd.Flags().Lookup("as-of").Value.String() == "" {
		return errkind.Usage("--as-of is empty: give it the mark from a dry run, or leave it out")
	}
	return nil
}

// moment is a flag such as 2026-12-25T03:00:00Z, 2026-12-25 03:00 in the local zone, or 2h for so long ago.
func moment(into *time.Time) value[time.Time] {
	return value[time.Time]{into, "time", func(s string) (time.Time, error) {
		if t, ok := text.ParseMoment(s); ok && t.Unix() > 0 && t.UTC().Year() <= 9999 {
			return t, nil
		}
		return time.Time{}, errors.New("write a time such as 2026-12-25T03:00:00Z, or a duration ago such as 2h")
	}, func(t time.Time) string {
		if t.IsZero() {
			return ""
		}
		return t.UTC().Format("2006-01-02T15:04:05.999Z")
	}}
}

// filterWords returns the flags that pick the same letters again.
func (a *app) filterWords() (words []string) {
	for _, name := range filterFlags {
		if flag := a.settings.cmd.Flags().Lookup(name); flag != nil && flag.Changed {
			words = append(words, "--"+name, text.ShellQuote(flag.Value.String()))
		}
	}
	return words
}

// suggestOnDesk is suggest for a dlq command, which must read values as this one does.
func (a *app) suggestOnDesk(spill string, words ...string) string {
	if a.settings.schemas.Registry != "" {
		words = append(words, "--schema-registry", pasteable("schema-registry", a.settings.schemas.Registry))
	}
	for _, file := range a.settings.schemas.Files {
		words = append(words, "--schema-file", text.ShellQuote(file))
	}
	return a.open.suggester(spill).Command(append([]string{"dlq"}, words...)...)
}

// selection is the flags and arguments that pick dead letters to change.
type selection struct {
	dlq.Selection
	dryRun bool
}

func (s *selection) add(f *pflag.FlagSet) {
	f.SortFlags = false
	f.BoolVar(&s.All, "all", false, "every dead letter of the spill")
	addFilter(f, &s.Filter)
	f.StringVar(&s.AsOf, "as-of", "", "leave out those that have died since the dry run that gave this `MARK`")
	f.BoolVar(&s.dryRun, "dry-run", false, "say what would be changed, and change nothing")
}

func (s *selection) parse(args []string) (err error) {
	if s.IDs, err = parseIDs(args); err != nil {
		return err
	}
	if err := s.Validate(); err != nil {
		return errkind.Usage("%v", err)
	}
	return nil
}

func skippedSteps(s dlq.Skipped) []status.Step { return leftOutSteps(s, "on which --where failed") }

func leftOutSteps(s dlq.Skipped, why string) []status.Step {
	if s.Count == 0 {
		return []status.Step{}
	}
	return []status.Step{{Why: fmt.Sprintf("Left out %s %s. The first is %s: %s",
		text.Plural(s.Count, "dead letter"), why, text.Safe(s.First.String()), text.Clip(s.Error, 300))}}
}
