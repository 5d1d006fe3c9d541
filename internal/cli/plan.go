package cli

import (
	"cmp"
	"context"
	"io"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/spillway/spillway/internal/broker"
	"github.com/spillway/spillway/internal/errkind"
	"github.com/spillway/spillway/internal/evidence/pasted"
	"github.com/spillway/spillway/internal/status"
	"github.com/spillway/spillway/internal/text"
	"github.com/spillway/spillway/lag"
	"github.com/spillway/spillway/lag/plan"
	"github.com/spillway/spillway/source"
)

type planCommand struct {
	*opener
	input        plan.Input
	preset, file string
	hotShare     float64
	sample       time.Duration
}

func newPlan(a *app) *cobra.Command {
	c := &planCommand{opener: a.open, input: plan.NewDraft().Input}
	in := &c.input
	cmd := &cobra.Command{
		Use: "plan", GroupID: groupFind, Args: cobra.NoArgs, Annotations: traits{printsOnly: ""},
		Short: "Work out the catch-up time, the consumers needed and the risk from retention",
		Long: `Plan says when a group catches up, how many consumers would do it in time, and
whether retention deletes records first. It compares waiting, adding consumers,
raising retention, draining and, on Kafka, recover. It changes nothing.

The figures come from flags, a live group (-b and -g), or the output of the
broker's own tool (--from-file). A flag overrides what was measured, and that
overrides a preset. The rates are taken to stay as they are.`,
		Example: `  spillway plan -b kafka:9092 -g order-service
  spillway plan --lag 1.2M --produce-rate 2000 --consumer-rate 300 --consumers 8 --partitions 12
  spillway plan --from-file lag.txt --produce-rate 2000 --consumer-rate 300
  spillway plan --preset payments --system sqs --consumers 20`,
		RunE: c.run,
	}
	f := cmd.Flags()
	f.SortFlags = false
	f.Var(count(&in.Lag, 0), "lag", "how many records wait")
	f.Var(perSecond(&in.ProduceRate), "produce-rate", "records that arrive a second")
	f.Var(perSecond(&in.ConsumerRate), "consumer-rate", "records that one consumer handles a second")
	f.Var(count(&in.Consumers, in.Consumers), "consumers", "how many consumers there are")
	f.Var(count(&in.Partitions, 0), "partitions", "how many partitions, queues or shards there are")
	f.Var(duration(&in.Within, in.Within), "within", "the time in which the group should catch up")
	f.Var(fraction(&in.Headroom), "headroom", "spare capacity in the consumers needed, such as 0.2 or 20%")
	f.Var(duration(&in.Retention, in.Retention), "retention", "how long the broker keeps a record; 0 is for ever")
	f.Var(size(&in.RetentionBytes, 0), "retention-bytes", "how much the broker keeps of each partition; 0 is no limit")
	f.Var(size(&in.MessageSize, 0), "message-size", "the mean size of a record")
	f.Var(duration(&in.RebalancePause, 0), "rebalance-pause", "time lost to a rebalance, added to the catch-up")
	f.Var(fraction(&c.hotShare), "hot-share", "the hottest partition's share of the lag and of what arrives, such as 40%")
	f.StringVar(&in.System, "system", "", "the `SYSTEM`: "+strings.Join(plan.Systems(), ", ")+" (default: the broker's, or kafka)")
	f.StringVar(&c.preset, "preset", "", "start from an example `WORKLOAD`: "+strings.Join(plan.Presets(), ", "))
	f.StringVar(&c.file, "from-file", "", fromFileHelp)
	f.Var(duration(&c.sample, 12*time.Second), "sample", "how long to watch a live group for its rates")
	return cmd
}

func (c *planCommand) run(cmd *cobra.Command, _ []string) error {
	if err := c.settings.positive("within"); err != nil {
		return err
	}
	if c.hotShare > 1 {
		return errkind.Usage("--hot-share is a share of the whole: write 0.4 or 40%%")
	}
	// A wrong --system or --headroom is refused before a broker is watched.
	if _, err := plan.Calculate(plan.Input{System: c.input.System, Within: c.input.Within, Headroom: c.input.Headroom}); err != nil {
		return errkind.Usage("%v", err)
	}
	draft := &plan.Draft{Input: c.input}
	if c.preset != "" {
		if err := draft.UsePreset(c.preset); err != nil {
			return errkind.Usage("%v", err)
		}
	}
	src, err := c.measure(cmd.Context(), draft)
	if err != nil {
		return err
	}
	overrides := c.overrides()
	estimate, err := draft.Estimate(overrides)
	if err != nil {
		return errkind.Usage("%v", err)
	}
	return c.out.print(estimate, func(w io.Writer) {
		writePlan(w, estimate, *cmp.Or(overrides.Within, &draft.Within))
		if src != nil && estimate.Lag > 0 && (estimate.Risk != plan.Healthy || estimate.ExceedsPartitions) {
			writeSteps(w, []status.Step{{Why: "Find the cause before you choose:", Command: diagnoseLine(c.settings, src, c.settings.group)}})
		}
	})
}

// measure gives the draft the report that the flags name, if any. It returns the broker if it has asked one.
func (c *planCommand) measure(ctx context.Context, draft *plan.Draft) (source.Source, error) {
	s := c.settings
	lagGiven := s.given("lag") || c.preset != ""
	switch {
	case c.file != "" && s.typed["broker"]:
		return nil, errkind.Usage("give -b or --from-file, not both")
	case c.file != "":
		return nil, c.readFile(draft)
	case s.typed["broker"] || s.broker != "" && (s.typed["group"] || !lagGiven):
		return c.watchBroker(ctx, draft)
	case !lagGiven:
		return nil, errkind.Usage("say what to plan for: a live group (-b %s -g GROUP), --from-file FILE, --preset web-events, "+
			"or figures such as --lag 1.2M --produce-rate 2000 --consumer-rate 300 --consumers 8", broker.ExampleAddress)
	}
	return nil, nil
}

func (c *planCommand) readFile(draft *plan.Draft) error {
	reports, system, err := pasted.Read(c.file, c.out.stdin, c.settings.group, c.settings.topics)
	if err != nil {
		return err
	}
	if len(reports) > 1 {
		return errkind.Usage("the input has several groups. Pick one with -g: %s", pasted.Groups(reports))
	}
	draft.System = system
	draft.UseReport(&reports[0])
	return nil
}

func (c *planCommand) watchBroker(ctx context.Context, draft *plan.Draft) (source.Source, error) {
	s := c.settings
	src, err := c.openSource(ctx, nil)
	if err != nil {
		return nil, err
	}
	if _, isLog := src.(source.Log); isLog && s.group == "" {
		return nil, errkind.Usage("name the group with -g. To see all groups: spillway lag %s", brokerFlags(s, src))
	}
	options := lag.Options{Group: s.group, Topics: s.topics, Sample: c.sample}
	if s.given("produce-rate") && s.given("consumer-rate") && !s.given("sample") {
		options.Sample = 0
	}
	if options.Sample > 0 {
		c.out.notify("Watching the backlog for " + text.Duration(options.Sample) + ".")
	}
	report, err := lag.Measure(ctx, src, options)
	if err != nil {
		return nil, err
	}
	if strings.Contains(s.broker, "://") {
		draft.System = broker.NameOf(strings.TrimSpace(s.broker))
	}
	draft.UseReport(report)
	return src, nil
}

func (c *planCommand) overrides() plan.Overrides {
	s, in := c.settings, &c.input
	return plan.Overrides{
		System:         ifGiven(s, "system", &in.System),
		Lag:            ifGiven(s, "lag", &in.Lag),
		ProduceRate:    ifGiven(s, "produce-rate", &in.ProduceRate),
		ConsumerRate:   ifGiven(s, "consumer-rate", &in.ConsumerRate),
		Consumers:      ifGiven(s, "consumers", &in.Consumers),
		Partitions:     ifGiven(s, "partitions", &in.Partitions),
		Within:         ifGiven(s, "within", &in.Within),
		Headroom:       ifGiven(s, "headroom", &in.Headroom),
		Retention:      ifGiven(s, "retention", &in.Retention),
		RetentionBytes: ifGiven(s, "retention-bytes", &in.RetentionBytes),
		MessageSize:    ifGiven(s, "message-size", &in.MessageSize),
		RebalancePause: ifGiven(s, "rebalance-pause", &in.RebalancePause),
		HotShare:       c.hotShare,
	}
}
