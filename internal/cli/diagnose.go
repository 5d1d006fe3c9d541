package cli

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/spillway/spillway/internal/errkind"
	"github.com/spillway/spillway/internal/evidence"
	"github.com/spillway/spillway/internal/evidence/pasted"
	"github.com/spillway/spillway/internal/status"
	"github.com/spillway/spillway/internal/text"
	"github.com/spillway/spillway/lag"
	"github.com/spillway/spillway/source"
)

func newDiagnose(a *app) *cobra.Command {
	var sample time.Duration
	var table string
	var sources evidence.Sources
	cmd := &cobra.Command{
		Use: "diagnose", GroupID: groupFind, Args: cobra.NoArgs, Annotations: traits{printsOnly: ""},
		Short: "Find the cause of the lag, with its evidence and the next step",
		Long: `Watch a group's offsets and members, read some of its waiting records, and rank what is wrong,
the likeliest cause first. Without -g, take the group with the most lag. Where the sample is too
short to tell, it says so.

Thread dumps, a running JVM, a consumer's log or settings, and a probe of a dependency show what
the consumers wait for. They work with or without a broker. It only reads, and exits 0 whatever
it finds.`,
		Example: `  spillway diagnose -b kafka:9092 -g order-service
  spillway diagnose -b kafka:9092 -g order-service --pid 4711 --log app.log
  spillway diagnose --threads dump1.txt --threads dump2.txt
  spillway diagnose --from-file describe.txt --log app.log --consumer-config application.yml`,
		RunE: func(cmd *cobra.Command, _ []string) error {
			return runDiagnose(cmd.Context(), a.open, sample, table, sources)
		},
	}
	f := cmd.Flags()
	f.SortFlags = false
	f.Var(duration(&sample, 12*time.Second), "sample", "how long to watch the group; it should span two of its commits")
	f.StringVar(&table, "from-file", "", fromFileHelp)
	f.StringArrayVar(&sources.Threads, "threads", nil, "a `FILE` with Java thread dumps of the JDK, Arthas or Actuator, or - for standard input; may repeat")
	f.IntVar(&sources.PID, "pid", 0, "take three thread dumps of the JVM with this process `ID`, and read its heap use and GC time")
	f.StringVar(&sources.ThreadPattern, "thread-pattern", "", "a `REGEXP` that picks the consumer threads by name or frame")
	f.StringVar(&sources.Log, "log", "", "the consumer's log `FILE`, or - for standard input")
	f.StringArrayVar(&sources.Probes, "probe", nil, "time a few GET requests to a dependency's `URL`; may repeat")
	f.StringArrayVar(&sources.Configs, "consumer-config", nil, "check the consumer's settings in a `FILE` of properties, YAML or logged ConsumerConfig values, or - for standard input; may repeat")
	return cmd
}

// diagnosed is what diagnose prints.
type diagnosed struct {
	Group    string        `json:"group,omitempty"`
	Findings []lag.Finding `json:"findings"`
	// Rough means that the consume rate in the findings rests on too few commits.
	Rough bool `json:"consume_rate_rough,omitempty"`
	// Notes say what could not be checked.
	Notes  []string        `json:"notes,omitempty"`
	Staged []status.Staged `json:"staged,omitempty"`
}

func runDiagnose(ctx context.Context, op *opener, sample time.Duration, table string, sources evidence.Sources) error {
	s := op.settings
	if err := s.checkFromFile(table, "broker", "sample", "spill"); err != nil {
		return err
	}
	sources.HasPID, sources.StdinTaken = s.given("pid"), table == "-"
	findings, err := sources.Findings(ctx, op.out.stdin)
	if err != nil {
		return err
	}
	d := &diagnosed{}
	if table != "" {
		if err := d.examineTable(op, table); err != nil {
			return err
		}
	} else if len(findings) == 0 || s.broker != "" || s.typed["group"] || s.typed["spill"] {
		err := d.examineBroker(ctx, op, sample)
		if err != nil && (len(findings) == 0 || isUsage(err) || ctx.Err() != nil) {
			return err
		}
		if err != nil { // What the files show is still worth having.
			d.Findings, d.Notes = lag.Rank(findings), []string{"The broker was not checked: " + text.Safe(err.Error())}
			return cmp.Or(op.out.print(d, d.write), errReported)
		}
	}
	d.Findings = lag.Rank(append(d.Findings, findings...))
	return op.out.print(d, d.write)
}

// onlyTheWorst is the note on the groups that were left out.
const onlyTheWorst = "Of %d groups, only %s was diagnosed, since it has the most lag. Name another with -g."

func (d *diagnosed) examineTable(op *opener, path string) error {
	reports, _, err := pasted.Read(path, op.out.stdin, op.settings.group, op.settings.topics)
	if err != nil {
		return err
	}
	worst := slices.MaxFunc(reports, func(a, b lag.Report) int { return cmp.Compare(a.Lag, b.Lag) })
	d.Group, d.Findings, d.Notes = worst.Group, worst.Findings(), worst.Notes
	if len(reports) > 1 {
		d.Notes = append(d.Notes, fmt.Sprintf(onlyTheWorst, len(reports), text.Safe(worst.Group)))
	}
	for _, r := range reports { // Such a group counts as having no lag, and so is never the worst.
		if r.Group != worst.Group && len(r.PastEnd()) > 0 {
			d.Notes = append(d.Notes, "The offset of group "+text.Safe(r.Group)+" is past the end of its log, so it may lose records. Diagnose it too.")
		}
	}
	return nil
}

func (d *diagnosed) examineBroker(ctx context.Context, op *opener, sample time.Duration) error {
	src, st, err := op.openForLag(ctx)
	if err != nil {
		return err
	}
	o := lag.Options{Group: op.settings.group, Topics: op.settings.topics, Sample: sample, Flags: brokerFlags(op.settings, src)}
	if _, isLog := src.(source.Log); isLog && o.Group == "" {
		all, err := lag.MeasureAll(ctx, src, lag.Options{Topics: op.settings.topics})
		if err != nil {
			return err
		}
		if len(all) == 0 {
			return errkind.Usage("the broker at %s has no such group that this user may see. Check -b and -t, or name one with -g", src.Address())
		}
		o.Group = all[0].Group
		if len(all) > 1 {
			d.Notes = append(d.Notes, fmt.Sprintf(onlyTheWorst, len(all), text.Safe(o.Group)))
		}
	}
	sayWatching(op.out, sample)
	findings, report, err := lag.Diagnose(ctx, src, o)
	d.Findings = findings
	if report == nil {
		return err
	}
	d.Group, d.Staged = report.Group, status.AddStaged(ctx, st, op.suggester("").Flags, report)[0].Staged
	d.Notes, d.Rough = append(d.Notes, report.Notes...), report.ConsumeRateRough
	for i, f := range d.Findings {
		if f.Weight == lag.WeightClear && len(d.Staged) > 0 {
			d.Findings[i].Next, d.Findings[i].Command = "But staged work still waits in the store:", d.Staged[0].Next
		}
	}
	return err
}

func (d *diagnosed) write(w io.Writer) {
	if d.Group != "" {
		fmt.Fprintf(w, "Group %s\n\n", text.Safe(d.Group))
	}
	if len(d.Findings) == 0 {
		fmt.Fprintln(w, "Nothing was found that would cause lag.")
	}
	for i, f := range d.Findings {
		if i > 0 {
			fmt.Fprintln(w)
		}
		fmt.Fprintf(w, "%d. %s\n", i+1, f.Cause)
		lines := strings.Split(f.Evidence, "\n")
		say(w, "%s", text.Safe(lines[0]))
		for _, line := range lines[1:] {
			fmt.Fprintln(w, "    "+text.Safe(line))
		}
		say(w, "Next: %s", text.Safe(f.Next))
		if f.Command != "" {
			fmt.Fprintln(w, "  "+text.Safe(f.Command))
		}
		if f.Peek != "" {
			say(w, "To see whose records wait, count them by key, or by a field such as value.customer:")
			fmt.Fprintln(w, "  "+text.Safe(f.Peek))
		}
	}
	for _, note := range d.Notes {
		paragraph(w, "Note: %s", text.Safe(note))
	}
	writeSteps(w, status.StagedSteps(d.Staged))
}
