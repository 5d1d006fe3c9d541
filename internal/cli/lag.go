package cli

import (
	"context"
	"io"
	"time"

	"github.com/spf13/cobra"

	"github.com/spillway/spillway/internal/errkind"
	"github.com/spillway/spillway/internal/evidence/pasted"
	"github.com/spillway/spillway/internal/status"
	"github.com/spillway/spillway/internal/text"
	"github.com/spillway/spillway/lag"
	"github.com/spillway/spillway/source"
)

const fromFileHelp = "read the table of kafka-consumer-groups.sh, rpk, kafkactl or mqadmin from a `FILE`, or - for standard input"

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
		RunE: func(cmd *cobra.Command, _ []string) error { return runLag(cmd.Context(), a.open, o) },
	}
	f := cmd.Flags()
	f.SortFlags = false
	f.Var(duration(&o.sample, 5*time.Second), "sample", "how long to watch the offsets for the rates; 0 answers at once, without them")
	f.BoolVar(&o.watch, "watch", false, "show it afresh after each sample, with the trend, until interrupted")
	f.Var(count(&o.rows, 20), "rows", "show only so many rows, those with the most lag; 0 shows all, as --json always does")
	f.StringVar(&o.file, "from-file", "", fromFileHelp)
	return cmd
}

func runLag(ctx context.Context, op *opener, o lagFlags) error {
	if o.file != "" {
		return lagFromFile(op.settings, op.out, o)
	}
	src, st, err := op.openForLag(ctx)
	if err != nil {
		return err
	}
	_, isLog := src.(source.Log)
	options := lag.Options{Group: op.settings.group, Topics: op.settings.topics, Sample: o.sample}
	view := &lagView{rows: o.rows, several: isLog && op.settings.group == "", watching: o.watch, trends: map[string][]int64{}}
	pause := max(0, 2*time.Second-o.sample)
	return op.out.show(ctx, o.watch, pause, func(ctx context.Context) (any, func(io.Writer), error) {
		options := options
		if o.watch && len(view.trends) == 0 {
			options.Sample, view.trends[""] = 0, nil // The first screen comes at once.
		}
		if !o.watch {
			sayWatching(op.out, options.Sample)
		}
		reports, err := measureLag(ctx, src, options, view.several)
		if err != nil {
			return nil, nil, err
		}
		view.set(status.AddStaged(ctx, st, op.suggester("").Flags, reports...))
		if !o.watch && len(view.groups) > 0 && view.groups[0].Lag != 0 {
			view.next = []status.Step{{Why: "To find out whether that is a problem, and why:", Command: diagnoseLine(op.settings, src, view.groups[0].Group)}}
		}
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
func sayWatching(out *printer, sample time.Duration) {
	if sample > time.Second && isTerminal(out.stderr) {
		out.notify("Watching the backlog for " + text.Duration(sample) + "...")
	}
}

// checkFromFile refuses the flags that are only for a live broker, if a file is named.
func (s *settings) checkFromFile(file string, live ...string) error {
	for _, flag := range live {
		if file != "" && s.typed[flag] {
			return errkind.Usage("--from-file reads one moment that is past, and asks no broker: leave out --%s", flag)
		}
	}
	return nil
}

func lagFromFile(s *settings, out *printer, o lagFlags) error {
	if err := s.checkFromFile(o.file, "broker", "watch", "sample"); err != nil {
		return err
	}
	reports, _, err := pasted.Read(o.file, out.stdin, s.group, s.topics)
	if err != nil {
		return err
	}
	groups := make([]status.GroupLag, len(reports))
	for i := range reports {
		groups[i] = status.GroupLag{Report: &reports[i], Total: reports[i].Lag}
	}
	view := &lagView{rows: o.rows, several: len(groups) > 1}
	view.set(groups)
	return out.print(view.document(), view.write)
}
