package cli

import (
	"context"
	"fmt"
	"io"
	"time"

	"github.com/samber/lo"
	"github.com/spf13/cobra"

	"github.com/spillway/spillway/internal/status"
	"github.com/spillway/spillway/internal/text"
	"github.com/spillway/spillway/replay"
	"github.com/spillway/spillway/staging"
)

func newPause(a *app) *cobra.Command {
	return controlCommand(a.open, a.out, &cobra.Command{
		Use: "pause", Short: "Keep the spill's replays from sending",
		Long: `Within two seconds, every replay of the spill stops beginning calls; those in flight end. The
pause lasts until resume, also for a replay that starts later. A drain goes on.`,
		Example: "  spillway pause",
	}, replay.Pause)
}

func newResume(a *app) *cobra.Command {
	return controlCommand(a.open, a.out, &cobra.Command{Use: "resume", Short: "End a pause", Example: "  spillway resume"}, replay.Resume)
}

func newTune(a *app) *cobra.Command {
	var rate float64
	var n int
	var slowCall time.Duration
	var priorities replay.Priorities
	cmd := controlCommand(a.open, a.out, &cobra.Command{
		Use: "tune", Short: "Change the pace or the priorities of running replays",
		Long: `The change reaches every replay of the spill within two seconds. The rate is for all of them
together, and the workers are for each. Those and --slow-call last until the last replay ends.

The spill remembers the priorities, also where no replay runs. A flag that is left out stays as it
is, and none removes it. A new --first replaces all the old ones.`,
		Example: `  spillway tune --rate 500
  spillway tune --rate none --workers auto --slow-call 5s
  spillway tune --first 'value.tier == "vip"' --tenant value.shop
  spillway tune --first none --fresh-first=false`,
	}, func(ctx context.Context, st *staging.Store, spill string) (replay.Controls, error) {
		s := a.settings
		if err := s.positive("slow-call"); err != nil {
			return replay.Controls{}, err
		}
		return replay.Tune(ctx, st, spill, replay.Tuning{
			Rate: ifGiven(s, "rate", &rate), Workers: ifGiven(s, "workers", &n), SlowCall: ifGiven(s, "slow-call", &slowCall), Priorities: &priorities,
		})
	})
	cmd.Flags().Var(perSecond(&rate), "rate", "the most records a second, or none")
	cmd.Flags().Var(workers(&n), "workers", "calls in flight, or auto")
	cmd.Flags().Var(duration(&slowCall, 0), "slow-call", "a call that takes longer counts against the target")
	addPriorities(cmd.Flags(), &priorities)
	cmd.Flags().SortFlags = false
	cmd.Flags().Lookup("workers").DefValue = "0" // Left out, it stays as it is.
	return cmd
}

func controlCommand(op *opener, out *printer, cmd *cobra.Command, change func(context.Context, *staging.Store, string) (replay.Controls, error)) *cobra.Command {
	cmd.GroupID, cmd.Args = groupSteer, cobra.NoArgs
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		st, sp, err := op.openSpill(cmd.Context())
		if err != nil {
			return err
		}
		c, err := change(cmd.Context(), st, sp.Name)
		if err != nil {
			return err
		}
		return out.print(c, func(w io.Writer) { writeControls(w, c, op.suggester(c.Spill)) })
	}
	return cmd
}

func writeControls(w io.Writer, c replay.Controls, suggest status.Suggester) {
	state := lo.Ternary(c.Paused, "is paused", "is not paused")
	if c.Replays == 0 {
		say(w, "Spill %s %s. No replay is running.", c.Spill, state)
	} else {
		rate := "no limit"
		if c.Rate > 0 {
			rate = fmt.Sprintf("%g a second", c.Rate)
		}
		say(w, "Spill %s %s, with %s running. Rate: %s. Workers: %s. A call is slow after %s%s.", c.Spill, state, text.Plural(int64(c.Replays), "replay"),
			rate, workers(&c.Workers), text.Seconds(c.SlowCallSeconds), lo.Ternary(c.SlowCallAuto, ", or four times the target's mean if that is more", ""))
	}
	if c.Priorities != "" {
		fmt.Fprintf(w, "Priorities: %s\n", text.Safe(c.Priorities))
	}
	if c.Note != "" {
		say(w, "%s", c.Note)
	}
	if c.Paused {
		writeSteps(w, []status.Step{suggest.Step("To go on:", "resume")})
	}
}
