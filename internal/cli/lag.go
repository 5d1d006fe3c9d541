package cli

import (
	"cmp"
	"context"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/errkind"
	"github.com/spillway/spillway/internal/evidence/pasted"
	"github.com/spillway/spillway/internal/status"
	"github.com/spillway/spillway/internal/store"
	"github.com/spillway/spillway/internal/text"
	"github.com/spillway/spillway/lag"
	"github.com/spillway/spillway/source"
	"github.com/spillway/spillway/staging"
)

type lagFlags struct {
	sample time.Duration
	watch  bool
	file   string
	rows   int
}

func newLag(a *app) *cobra.Command {
	var o lagFlags
	cmd := &cobra.Command{
		Use: "lag", GroupID: groupFind, Args: cobra.NoArgs, Annotations: traits{printsOnly: ""},
		Short: "Show the lag, its age and the rates, by partition",
		Long: `Show how far a group is behind in each partition: its offsets, the age of the oldest waiting
record, the produce and consume rates, and the owner's host. Without -g, show every group, the
worst first. A value that was not measured is "-", and null with --json.

If the store exists, lag adds the staged work that the broker no longer shows. It only reads,
joins no group, and creates nothing.`,
		Example: `  spillway lag -b kafka:9092
  spillway lag -b kafka:9092 -g order-service --watch
  spillway lag -b kafka:9092 -g order-service --sample 0 --json
  spillway lag --from-file describe.txt`,
		RunE: func(cmd *cobra.Command, _ []string) error { return a.runLag(cmd.Context(), o) },
	}
	f := cmd.Flags()
	f.SortFlags = false
	f.Var(duration(&o.sample, 5*time.Second), "sample", "how long to watch the offsets for the rates; 0 answers at once, without them")
	f.BoolVar(&o.watch, "watch", false, "show it afresh after each sample, with the trend, until interrupted")
	f.Var(count(&o.rows, 20), "rows", "show only so many rows, those with the most lag; 0 shows all, as --json always does")
	f.StringVar(&o.file, "from-file", "", "read kafka-consumer-groups.sh --describe or mqadmin consumerProgress output from a `FILE`, or - for standard input")
	return cmd
}

// groupLag is a group's report, with the work that has left the broker.
type groupLag struct {
	*lag.Report
	Staged []stagedWork `json:"staged,omitempty"`
	// Total is the lag and the staged work together.
	Total int64 `json:"total"`
}

// stagedWork is what a spill has claimed, and not yet settled.
type stagedWork struct {
	Spill   string `json:"spill"`
	Broker  string `json:"broker"`
	Pending int64  `json:"pending"`
	Held    int64  `json:"held"`
	Dead    int64  `json:"dead"`
	Next    string `json:"next"`
}

func (s stagedWork) records() int64 { return s.Pending + s.Held + s.Dead }

func (a *app) runLag(ctx context.Context, o lagFlags) error {
	if o.file != "" {
		return a.lagFromFile(o)
	}
	src, st, err := a.openToLook(ctx)
	if err != nil {
		return err
	}
	_, isLog := src.(source.Log)
	options := lag.Options{Group: a.settings.group, Topics: a.settings.topics, Sample: o.sample}
	view := &lagView{rows: o.rows, several: isLog && a.settings.group == "", watching: o.watch, trends: map[string][]int64{}}
	pause := max(0, 2*time.Second-o.sample)
	return a.out.show(ctx, o.watch, pause, func(ctx context.Context) (any, func(io.Writer), error) {
		options := options
		if o.watch && len(view.trends) == 0 {
			options.Sample, view.trends[""] = 0, nil // The first screen comes at once.
		}
		a.sayWatching(options.Sample, o.watch)
		reports, err := measureLag(ctx, src, options, view.several)
		if err != nil {
			return nil, nil, err
		}
		view.set(a.addStaged(ctx, st, reports))
		view.next = a.lagSteps(src, view)
		return view.document(), view.write, nil
	})
}

func measureLag(ctx context.Context, src source.Source, o lag.Options, several bool) ([]*lag.Report, error) {
	if several {
		return lag.MeasureAll(ctx, src, o)
	}
	r, err := lag.Measure(ctx, src, o)
	return []*lag.Report{r}, err
}

// sayWatching tells a person why nothing happens for a while.
func (a *app) sayWatching(sample time.Duration, quiet bool) {
	if sample > time.Second && !quiet && isTerminal(a.out.stderr) {
		a.out.notify("Watching the backlog for " + text.Duration(sample) + "...")
	}
}

func (a *app) lagFromFile(o lagFlags) error {
	for _, flag := range []string{"broker", "watch", "sample"} {
		if a.settings.typed[flag] {
			return errkind.Usage("--from-file reads one moment that is past, and asks no broker: leave out --%s", flag)
		}
	}
	reports, _, err := pasted.Read(o.file, a.out.stdin, a.settings.group, a.settings.topics)
	if err != nil {
		return err
	}
	groups := make([]groupLag, len(reports))
	for i := range reports {
		groups[i] = groupLag{Report: &reports[i], Total: reports[i].Lag}
	}
	view := &lagView{rows: o.rows, several: len(groups) > 1}
	view.set(groups)
	return a.out.print(view.document(), view.write)
}

// openToLook opens the broker, and the store if it can: st is nil otherwise. A spill may stand for -b and -g.
func (a *app) openToLook(ctx context.Context) (src source.Source, st *staging.Store, err error) {
	if st, err = a.open.openStore(ctx); err != nil {
		if a.settings.broker == "" || isUsage(err) {
			return nil, nil, err
		}
		a.out.notify("The store cannot be read, so staged work is not counted: " + text.Safe(err.Error()))
	}
	if st != nil && a.settings.spill != "" && a.settings.group == "" {
		sp, err := a.open.findSpill(ctx, st, a.settings.spill)
		if err != nil {
			return nil, nil, err
		}
		a.settings.group = sp.Group
	}
	src, err = a.open.openSourceFor(ctx, st, fetchFlags{})
	return src, st, err
}

// addStaged adds each group's spills, which for queues are those without a group. One cluster has many
// addresses, so a spill is matched by group and topic alone, and its broker is shown.
func (a *app) addStaged(ctx context.Context, st *staging.Store, reports []*lag.Report) []groupLag {
	var spills []*store.Spill
	var failure error
	if st != nil {
		spills, failure = store.Of(st).Spills(ctx)
		a.open.alone = len(spills) == 1
	}
	groups := make([]groupLag, len(reports))
	for i, r := range reports {
		g, failure := groupLag{Report: r, Total: r.Lag}, failure
		for _, sp := range spills {
			if sp.Group != r.Group {
				continue
			}
			work, err := a.stagedWork(ctx, sp, r)
			if failure = cmp.Or(failure, err); work.records() > 0 {
				g.Staged, g.Total = append(g.Staged, work), g.Total+work.records()
			}
		}
		if failure != nil {
			r.Notes = append(r.Notes, "The store cannot be read, so staged work is not counted: "+text.Safe(failure.Error()))
		}
		groups[i] = g
	}
	return groups
}

// stagedWork counts a spill's records of the report's topics.
func (a *app) stagedWork(ctx context.Context, sp *store.Spill, r *lag.Report) (stagedWork, error) {
	work := stagedWork{Spill: sp.Name, Broker: sp.Address, Next: a.open.suggester(sp.Name).Command("status")}
	snap, err := sp.Snapshot(ctx)
	if err != nil {
		return work, err
	}
	for _, p := range snap.Partitions {
		if slices.ContainsFunc(r.Topics, func(t lag.Topic) bool { return t.Name == p.Topic }) {
			work.Pending += p.Count(spillway.Pending)
			work.Held += p.Count(spillway.Held)
			work.Dead += p.Count(spillway.Dead)
		}
	}
	return work, nil
}

func (a *app) lagSteps(src source.Source, v *lagView) []status.Step {
	if v.watching || len(v.groups) == 0 || v.groups[0].Lag == 0 {
		return nil
	}
	return []status.Step{{Why: "To find out whether that is a problem, and why:", Command: diagnoseLine(a.settings, src, v.groups[0].Group)}}
}

// diagnoseLine returns the command that diagnoses a group on the same broker.
func diagnoseLine(s *settings, src source.Source, group string) string {
	line := "spillway diagnose " + brokerFlags(s, src)
	if group != "" {
		line += " -g " + text.ShellQuote(group)
	}
	for _, topic := range s.topics {
		line += " -t " + text.ShellQuote(topic)
	}
	return line
}

// brokerFlags returns the flags with which a suggested command reaches the same broker and store.
func brokerFlags(s *settings, src source.Source) string {
	address := strings.TrimSpace(s.broker)
	if address == "" || text.RedactURL(address) != address {
		address = src.Address()
	}
	words := []string{"-b", text.ShellQuote(address)}
	s.cmd.Root().PersistentFlags().VisitAll(func(f *pflag.Flag) {
		own := slices.Contains([]string{"broker", "group", "topic", "json"}, f.Name)
		secret := slices.ContainsFunc([]string{"password", "secret", "token"}, func(word string) bool { return strings.HasSuffix(f.Name, word) })
		switch _, isList := f.Value.(pflag.SliceValue); {
		case !s.typed[f.Name] || own || secret || isList:
		case f.Value.Type() == "bool":
			words = append(words, "--"+f.Name+"="+f.Value.String())
		default:
			words = append(words, "--"+f.Name, pasteable(f.Name, f.Value.String()))
		}
	})
	return strings.Join(words, " ")
}
