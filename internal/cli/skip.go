package cli

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"slices"
	"strconv"

	"github.com/samber/lo"
	"github.com/spf13/cobra"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/drain"
	"github.com/spillway/spillway/internal/errkind"
	"github.com/spillway/spillway/internal/status"
	"github.com/spillway/spillway/internal/store"
	"github.com/spillway/spillway/internal/text"
)

type skipCommand struct {
	*opener
	options                   drain.SkipOptions
	stopCommand, startCommand string
	// broker is the flags with which a suggested command reaches the same broker and store.
	broker string
}

func newSkip(a *app) *cobra.Command {
	c := &skipCommand{opener: a.open}
	cmd := &cobra.Command{
		Use: "skip ID", GroupID: groupRecover,
		Short: "Move a Kafka group past one record that blocks it, and keep that as a dead letter",
		Long: `Keep one record as a dead letter, and move the group past it. Later records of its key go on
without it. The ID is topic:partition:offset, as diagnose prints it.

Unless the group stands at that record, skip stops nothing, changes nothing, and exits 3. So
after any interruption, run the same command again: it never skips a second record. The move
needs the group's consumers stopped.

For a catch-up group, give the --store of the recover or replay, which may go on running, and
commands that stop and start the catch-up consumers. The ID may be the record's in either topic.`,
		Example: `  spillway skip orders:3:61 -b kafka:9092 -g order-service --reason 'not JSON' --wait 5m
  spillway skip orders:3:61 -b kafka:9092 -g order-service --reason 'not JSON' \
    --stop-command 'kubectl scale deploy/orders --replicas=0' \
    --start-command 'kubectl scale deploy/orders --replicas=8'
  spillway skip orders-catchup:17:61 -b kafka:9092 -g order-service-catchup --reason 'not JSON' --wait 5m`,
		RunE: func(cmd *cobra.Command, args []string) error { return c.run(cmd.Context(), args) },
	}
	f := cmd.Flags()
	f.SortFlags = false
	f.StringVar(&c.options.Reason, "reason", "", "why, as `TEXT` for the dead letter and the audit trail; required")
	f.Var(duration(&c.options.Wait, 0), "wait", "how long to wait for the group's members to leave (with --stop-command, 5m)")
	f.StringVar(&c.stopCommand, "stop-command", "", "a shell `COMMAND` that stops the group's consumers; runs only if the group stands at the record")
	f.StringVar(&c.startCommand, "start-command", "", "a shell `COMMAND` that starts them again; runs at the end, also after a failure")
	markSecret(f, "stop-command", "start-command")
	return cmd
}

func (c *skipCommand) run(ctx context.Context, args []string) (err error) {
	s, o := c.settings, &c.options
	if len(args) != 1 {
		return errkind.Usage("give the ID of one record, such as orders:3:61. To see where a group is stuck: spillway diagnose")
	}
	if o.ID, err = spillway.ParseID(args[0]); err != nil {
		return errkind.Usage("%v", err)
	}
	if s.typed["topic"] && slices.ContainsFunc(s.topics, func(topic string) bool { return topic != o.ID.Topic }) {
		return errkind.Usage("the record's ID names its topic, %s, and -t names another: leave -t out", text.Safe(o.ID.Topic))
	}
	s.topics = []string{o.ID.Topic}
	st, err := c.openStore(ctx)
	if err != nil {
		return err
	}
	src, err := c.openSourceFor(ctx, st)
	if err != nil {
		return err
	}
	if err := c.checkStoreLasts(ctx, st); err != nil {
		return err
	}
	c.broker = brokerFlags(s, src)
	o.Spill, o.Group, o.Notify = s.spill, s.group, c.out.notify
	o.Stop, o.Start = hook(c.out, "--stop-command", c.stopCommand), hook(c.out, "--start-command", c.startCommand)
	result, err := drain.Skip(ctx, src, st, *o)
	if err != nil && !result.Skipped && result.Blocked == "" {
		return err
	}
	_, _ = c.findSpill(context.WithoutCancel(ctx), st, result.Spill) // Only to learn whether suggestions must name the spill.
	steps := c.steps(result)
	errPrint := c.out.print(struct {
		drain.SkipResult
		Store string        `json:"store"`
		Next  []status.Step `json:"next"`
	}{result, st.Location(), steps}, func(w io.Writer) {
		say(w, "%s", describeSkip(result, st.Location()))
		writeSteps(w, steps)
	})
	return cmp.Or(err, errPrint, actIf(result.Blocked != ""))
}

func describeSkip(r drain.SkipResult, location string) string {
	record, group := text.Safe(r.ID.String()), text.Safe(r.Group)
	if r.At != nil && *r.At != r.ID {
		record += " (forwarded as " + text.Safe(r.At.String()) + ")"
	}
	kept := fmt.Sprintf("It is %s in spill %s, in %s.", lo.Ternary(r.State == spillway.Dead, "a dead letter", cmp.Or(string(r.State), "settled")), r.Spill, location)
	switch {
	case r.Already:
		return fmt.Sprintf("Record %s has been skipped already, so group %s was not moved. %s", record, group, kept)
	case r.Skipped && r.Class == store.Skipped:
		return fmt.Sprintf("Skipped %s: group %s has moved past it. %s Later records of its key go on without it.", record, group, kept)
	case r.Skipped:
		return fmt.Sprintf("Moved group %s past %s, and left the record as it was. %s", group, record, kept)
	}
	var why string
	switch r.Blocked {
	case drain.BlockedLiveMembers:
		why = fmt.Sprintf("group %s has %s, and Kafka lets only members move its offsets.", group, describeMembers(r.Members))
	case drain.BlockedGroupMoved:
		why = fmt.Sprintf("the offsets of group %s move though it has no members, as they do under a consumer that assigns its partitions by hand.", group)
	case drain.BlockedRunning:
		why = fmt.Sprintf("a drain, relay or recover of spill %s is running, and would claim the backlog once the application stops.", r.Spill)
	case drain.BlockedOpenIntent:
		why = fmt.Sprintf("a drain or an undo of spill %s was interrupted while it moved group %s, and finishing that would move it further.", r.Spill, group)
	default:
		why = "group " + group + " " + describeStanding(r) + "."
		if recordExpired(r) {
			why = fmt.Sprintf("the record has expired at the broker, whose log now begins at offset %d. The %s", r.LogStart, why)
		}
	}
	if r.State != "" && r.State != spillway.Unclaimed {
		why += " " + kept
	}
	return fmt.Sprintf("Did not skip %s: %s", record, why)
}

func recordExpired(r drain.SkipResult) bool { return r.At != nil && r.At.Offset < r.LogStart }

func describeStanding(r drain.SkipResult) string {
	switch {
	case r.At == nil:
		return "stands at no copy of it, and none is waiting for that group"
	case r.Offset < 0:
		return fmt.Sprintf("has no offset in %s:%d, so it is not known where it stands", text.Safe(r.At.Topic), r.At.Partition)
	case r.Offset < r.LogStart:
		return fmt.Sprintf("stands at offset %d, which is gone, so it will jump when it next reads, by default over its whole backlog", r.Offset)
	case r.Head == nil:
		return fmt.Sprintf("stands at offset %d, where no record waits", r.Offset)
	case r.Offset > r.At.Offset:
		return "is past it, at " + text.Safe(r.Head.String())
	case r.Head.Offset > r.At.Offset:
		return "stands at " + text.Safe(r.Head.String()) + ", and there is no record at the offset given"
	}
	return "stands before it, at " + text.Safe(r.Head.String())
}

func (c *skipCommand) steps(r drain.SkipResult) []status.Step {
	suggest, steps := c.suggester(r.Spill), []status.Step{}
	onGroup := func(why string, words string) {
		steps = append(steps, status.Step{Why: why, Command: "spillway " + words + " " + c.broker + " -g " + text.ShellQuote(r.Group)})
	}
	again := "skip " + quoteID(c.options.ID) + " --reason " + text.ShellQuote(c.options.Reason) + " --wait 5m"
	drainFrom := func(more string) string {
		return fmt.Sprintf("drain -t %s --partition %d %s --wait 5m", text.ShellQuote(r.ID.Topic), r.ID.Partition, more)
	}
	offset := strconv.FormatInt(r.ID.Offset, 10)
	before := r.At != nil && r.Head != nil && r.Head.Offset < r.At.Offset
	if r.LeftStopped {
		steps = append(steps, status.Step{Why: "The group's consumers have been stopped, and there is no --start-command. Start them."})
	} else if r.Skipped && !r.Already && c.options.Start == nil {
		steps = append(steps, status.Step{Why: "The group's consumers can start again."})
	}
	switch {
	case r.Skipped && r.State == spillway.Dead:
		return append(steps, suggest.Step("To see the record:", "dlq", "show", quoteID(r.ID)))
	case r.Skipped:
	case r.Blocked == drain.BlockedLiveMembers:
		onGroup("Stop every one of them (pausing is not enough), then run:", again)
	case r.Blocked == drain.BlockedGroupMoved:
		onGroup("Stop that consumer, then run:", again)
	case r.Blocked == drain.BlockedRunning:
		steps = append(steps, suggest.Step("Let it take the record with the rest, or end it and skip again. To see it:", "status"))
	case r.Blocked == drain.BlockedOpenIntent:
		steps = append(steps, status.Step{Why: "Run that drain or undo again first."})
	case recordExpired(r):
		onGroup("To see where the group stands, and what has expired under it:", "diagnose")
	case r.Offset < 0 && r.At != nil && !r.CatchUp:
		onGroup("If the application needs no earlier record there, stop it, and take this one into the store as pending:", drainFrom("--from "+offset+" --max-records 1"))
	case before && !r.CatchUp:
		onGroup("A consumer that commits whole batches stands before the record that it fails on. To take the records before it into the store, "+
			"as pending for a replay, stop the application and run this. Then skip again:", drainFrom("--until "+offset))
	case before:
		steps = append(steps, status.Step{Why: "A consumer that commits whole batches stands before the record that it fails on. " +
			"Have the catch-up consumers commit each record, as with max.poll.records=1, and skip again once they stand at it."})
	default:
		onGroup("To see where it is stuck, if it is:", "diagnose")
	}
	return steps
}
