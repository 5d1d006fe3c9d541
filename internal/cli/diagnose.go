package cli

import (
	"context"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/spillway/spillway/internal/errkind"
	"github.com/spillway/spillway/internal/text"
	"github.com/spillway/spillway/lag"
	"github.com/spillway/spillway/source"
)

func newDiagnose(a *app) *cobra.Command {
	var sample time.Duration
	var evidence evidenceFlags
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
  spillway diagnose --threads dump1.txt --threads dump2.txt`,
		RunE: func(cmd *cobra.Command, _ []string) error { return a.diagnose(cmd.Context(), sample, &evidence) },
	}
	cmd.Flags().SortFlags = false
	cmd.Flags().Var(duration(&sample, 12*time.Second), "sample", "how long to watch the group; it should span two of its commits")
	evidence.add(cmd.Flags())
	return cmd
}

// diagnosed is what diagnose prints.
type diagnosed struct {
	Group    string        `json:"group,omitempty"`
	Findings []lag.Finding `json:"findings"`
	// Rough means that the consume rate in the findings rests on too few commits.
	Rough bool `json:"consume_rate_rough,omitempty"`
	// Notes say what could not be checked.
	Notes  []string     `json:"notes,omitempty"`
	Staged []stagedWork `json:"staged,omitempty"`
}

func (a *app) diagnose(ctx context.Context, sample time.Duration, evidence *evidenceFlags) error {
	findings, given, err := a.evidence(ctx, evidence)
	if err != nil {
		return err
	}
	d := &diagnosed{}
	if !given || a.settings.broker != "" || a.settings.typed["group"] || a.settings.typed["spill"] {
		err := a.diagnoseBroker(ctx, sample, d)
		if err != nil && (!given || isUsage(err) || ctx.Err() != nil) {
			return err
		}
		if err != nil { // What the files show is still worth having.
			d.Findings, d.Notes = lag.Rank(findings), []string{"The broker was not checked: " + text.Safe(err.Error())}
			if err := a.out.print(d, d.write); err != nil {
				return err
			}
			return errReported
		}
	}
	d.Findings = lag.Rank(append(d.Findings, findings...))
	return a.out.print(d, d.write)
}

func (a *app) diagnoseBroker(ctx context.Context, sample time.Duration, d *diagnosed) error {
	src, st, err := a.openToLook(ctx)
	if err != nil {
		return err
	}
	o := lag.Options{Group: a.settings.group, Topics: a.settings.topics, Sample: sample, Flags: brokerFlags(a.settings, src)}
	if _, isLog := src.(source.Log); isLog && o.Group == "" {
		all, err := lag.MeasureAll(ctx, src, lag.Options{Topics: a.settings.topics})
		if err != nil {
			return err
		}
		if len(all) == 0 {
			return errkind.Usage("the broker at %s has no such group that this user may see. Check -b and -t, or name one with -g", src.Address())
		}
		if o.Group = all[0].Group; len(all) > 1 {
			d.Notes = append(d.Notes, fmt.Sprintf("Of %d groups, only %s was diagnosed, since it has the most lag. Name another with -g.", len(all), text.Safe(o.Group)))
		}
	}
	a.sayWatching(sample, false)
	findings, report, err := lag.Diagnose(ctx, src, o)
	if d.Findings = findings; report == nil {
		return err
	}
	d.Group, d.Staged = report.Group, a.addStaged(ctx, st, []*lag.Report{report})[0].Staged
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
	}
	for _, note := range d.Notes {
		fmt.Fprintln(w)
		say(w, "Note: %s", text.Safe(note))
	}
	writeSteps(w, stagedSteps(d.Staged))
}
