package cli

import (
	"github.com/spf13/pflag"

	"github.com/spillway/spillway/dlq"
	"github.com/spillway/spillway/internal/errkind"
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
func checkFilter(s *settings) error {
	for _, name := range filterFlags {
		if s.typed[name] && s.cmd.Flags().Lookup(name).Value.String() == "" {
			return errkind.Usage("--%s is empty: give it a value, or leave it out. To redrive or discard every dead letter, use --all", name)
		}
	}
	if s.typed["as-of"] && s.cmd.Flags().Lookup("as-of").Value.String() == "" {
		return errkind.Usage("--as-of is empty: give it the mark from a dry run, or leave it out")
	}
	return nil
}

// filterWords returns the flags that pick the same letters again.
func filterWords(s *settings) (words []string) {
	for _, name := range filterFlags {
		if flag := s.cmd.Flags().Lookup(name); flag != nil && flag.Changed {
			words = append(words, "--"+name, text.ShellQuote(flag.Value.String()))
		}
	}
	return words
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
	return s.Validate()
}

// options returns those of a change whose progress is shown with this verb.
func (s *selection) options(out *printer, verb string) []dlq.Option {
	if s.dryRun {
		return []dlq.Option{dlq.DryRun(), dlq.Progress(out.counting("Counting"))}
	}
	return []dlq.Option{dlq.Progress(out.counting(verb))}
}
