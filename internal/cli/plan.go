package cli

import (
	"context"
	"errors"
	"io"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/spillway/spillway/internal/errkind"
	"github.com/spillway/spillway/internal/status"
	"github.com/spillway/spillway/internal/text"
	"github.com/spillway/spillway/lag/plan"
)

type planFlags struct {
	plan.Input
	preset, file string
	hotShare     float64
	sample       time.Duration
}

// planned is what plan prints.
type planned struct {
	Group string `json:"group,omitempty"`
	plan.Result
	// Rough means that the consume rate, and all that follows from it, rests on too few commits.
	Rough bool `json:"consume_rate_rough,omitempty"`
	// Assumptions say what was neither given nor measured.
	Assumptions []string `json:"assumptions"`
}

func newPlan(a *app) *cobra.Command {
	var o planFlags
	cmd := &cobra.Command{
		Use: "plan", GroupID: groupFind, Args: cobra.NoArgs, Annotations: traits{printsOnly: ""},
		Short: "Work out the catch-up time, the consumers needed and the risk from retention",
		Long: `Plan says when a group catches up, how many consumers would do it in time, and
whether retention deletes records first. It compares waiting, adding consumers,
raising retention and draining, and changes nothing.

The figures come from flags, a live group (-b and -g), or the output of the
broker's own tool (--from-file). A flag overrides what was measured, and that
overrides a preset. The rates are taken to stay as they are.`,
		Example: `  spillway plan -b kafka:9092 -g order-service
  spillway plan --lag 1.2M --produce-rate 2000 --consumer-rate 300 --consumers 8 --partitions 12
  spillway plan --from-file lag.txt --produce-rate 2000 --consumer-rate 300
  spillway plan --preset payments --system sqs --consumers 20`,
		RunE: func(cmd *cobra.Command, _ []string) error { return a.runPlan(cmd.Context(), &o) },
	}
	f := cmd.Flags()
	f.SortFlags = false
	f.Var(count(&o.Lag, 0), "lag", "how many records wait")
	f.Var(perSecond(&o.ProduceRate), "produce-rate", "records that arrive a second")
	f.Var(perSecond(&o.ConsumerRate), "consumer-rate", "records that one consumer handles a second")
	f.Var(count(&o.Consumers, 1), "consumers", "how many consumers there are")
	f.Var(count(&o.Partitions, 0), "partitions", "how many partitions, queues or shards there are")
	f.Var(duration(&o.Within, 30*time.Minute), "within", "the time in which the group should catch up")
	f.Var(fraction(&o.Headroom), "headroom", "spare capacity in the consumers needed, such as 0.2 or 20%")
	f.Var(duration(&o.Retention, 7*24*time.Hour), "retention", "how long the broker keeps a record; 0 is for ever")
	f.Var(size(&o.RetentionBytes, 0), "retention-bytes", "how much the broker keeps of each partition; 0 is no limit")
	f.Var(size(&o.MessageSize, 0), "message-size", "the mean size of a record")
	f.Var(duration(&o.RebalancePause, 0), "rebalance-pause", "time lost to a rebalance, added to the catch-up")
	f.Var(fraction(&o.hotShare), "hot-share", "the hottest partition's share of the lag and of what arrives, such as 40%")
	f.StringVar(&o.System, "system", "", "the `SYSTEM`: "+strings.Join(plan.Systems(), ", ")+" (default: the broker's, or kafka)")
	f.StringVar(&o.preset, "preset", "", "start from an example `WORKLOAD`: "+strings.Join(plan.Presets(), ", "))
	f.StringVar(&o.file, "from-file", "", "read kafka-consumer-groups.sh --describe or mqadmin consumerProgress output from a `FILE`, or - for standard input")
	f.Var(duration(&o.sample, 12*time.Second), "sample", "how long to watch a live group for its rates")
	return cmd
}

// fraction is a flag such as 0.2 or 20%.
func fraction(into *float64) value[float64] {
	return value[float64]{into, "fraction", func(s string) (float64, error) {
		number, percent := strings.CutSuffix(strings.TrimSpace(s), "%")
		f, err := strconv.ParseFloat(strings.TrimSpace(number), 64)
		if inRange := f >= 0 && f < 1e6; err != nil || !inRange {
			return 0, errors.New("write it like 0.2 or 20%")
		}
		if percent {
			f /= 100
		}
		return f, nil
	}, func(f float64) string { return strconv.FormatFloat(f, 'f', -1, 64) }}
}

func (a *app) runPlan(ctx context.Context, o *planFlags) error {
	if err := a.settings.positive("within"); err != nil {
		return err
	}
	if o.hotShare > 1 {
		return errkind.Usage("--hot-share is a share of the whole: write 0.4 or 40%%")
	}
	if _, err := plan.Calculate(plan.Input{System: o.System, Within: o.Within, Headroom: o.Headroom}); err != nil {
		return errkind.Usage("%v", err)
	}
	figures, err := a.planFigures(ctx, o)
	if err != nil {
		return err
	}
	if figures.RetentionBytes > 0 && figures.MessageSize == 0 {
		return errkind.Usage("--retention-bytes needs --message-size, such as --message-size 1KB")
	}
	result, err := plan.Calculate(figures.Input)
	if err != nil {
		return errkind.Usage("%v", err)
	}
	p := planned{figures.group, result, figures.rough, figures.assumptions()}
	return a.out.print(p, func(w io.Writer) {
		writePlan(w, p, figures)
		if figures.broker != "" && result.Lag > 0 && (result.Risk != plan.Healthy || result.ExceedsPartitions) {
			flags := figures.broker
			if a.settings.group != "" {
				flags += " -g " + text.ShellQuote(a.settings.group)
			}
			for _, topic := range a.settings.topics {
				flags += " -t " + text.ShellQuote(topic)
			}
			writeSteps(w, []status.Step{{Why: "Find the cause before you choose:", Command: "spillway diagnose " + flags}})
		}
	})
}
