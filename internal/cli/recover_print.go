package cli

import (
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/samber/lo"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/drain"
	"github.com/spillway/spillway/internal/status"
	"github.com/spillway/spillway/internal/store"
	"github.com/spillway/spillway/internal/text"
	"github.com/spillway/spillway/relay"
	"github.com/spillway/spillway/replay"
)

func writeRecoverPlan(w io.Writer, p relay.RecoverPlan, location string) {
	group, sources := text.Safe(p.Drain.Group), text.Safe(text.List(p.Drain.Topics, 4))
	if p.HandedBack {
		say(w, "An earlier run has handed the backlog of group %s back. What is left is to see the application started, and to verify.", group)
		return
	}
	say(w, "%s group %s: %s of %s %s.", lo.Ternary(p.Resumed, "Going on with", "The plan for"), group, text.Plural(p.Backlog, "record"), sources, text.Verb(p.Backlog, "waits", "wait"))
	fmt.Fprintln(w)
	item := func(name, format string, args ...any) {
		fmt.Fprintf(w, "  %-9s %s\n", name, strings.ReplaceAll(text.Wrap(fmt.Sprintf(format, args...), 66), "\n", "\n            "))
	}
	for _, t := range p.Topics {
		item("Topic", "%s at %s: %s, %s, kept until the purge", text.Safe(t.Name), text.Safe(p.Broker), text.Plural(int64(p.Partitions), "partition"), text.Plural(int64(t.Shape.Replicas), "replica"))
	}
	item("Group", "%s, with up to %s. What they call must take that load.", text.Safe(p.Group), text.Plural(int64(p.Partitions), "consumer"))
	switch {
	case p.ExpectedSeconds != nil && p.ProduceRate != nil:
		item("Time", "about %s with all of them, at %s each, while %s arrive; longer where a few keys have most records", text.Span(*p.ExpectedSeconds), text.Rate(*p.ConsumerRate), text.Rate(*p.ProduceRate))
	case p.ExpectedSeconds != nil:
		item("Time", "about %s with all of them, at %s each, if nothing more arrives; longer where a few keys have most records", text.Span(*p.ExpectedSeconds), text.Rate(*p.ConsumerRate))
	case p.ConsumerRate != nil:
		item("Time", "never, at %s each", text.Rate(*p.ConsumerRate))
	case !p.Resumed:
		item("Time", "unknown, since the group was not seen to consume: give --consumer-rate, or a longer --sample")
	}
	item("Pause", "a second or two after the application has left its group, which takes 45 s more if it does not close cleanly; at the end, one commit interval and the time to stop the catch-up consumers and start the application")
	free := ""
	if p.StoreFree != nil {
		free = ", which has " + text.Bytes(*p.StoreFree) + " free"
	}
	item("Store", "about %s more in %s%s", text.Bytes(p.Drain.Room), location, free)
	item("Layout", "%s", describeLayouts(p.Drain))
	if p.Drain.PackAdvice != "" {
		paragraph(w, "%s", p.Drain.PackAdvice)
	}
	for _, note := range p.Notes {
		paragraph(w, "%s", note)
	}
	if expired := lo.SumBy(p.Drain.Partitions, func(p drain.PartitionPlan) int64 { return p.Expired }); expired > 0 {
		paragraph(w, "LOST: %s had expired at the broker before anyone read them.", text.Plural(expired, "offset"))
	}
	writeCatchupSettings(w, p)
}

// writeCatchupSettings shows what a copy of the application must change.
func writeCatchupSettings(w io.Writer, p relay.RecoverPlan) {
	paragraph(w, "The catch-up consumers are the application with these settings.%s", lo.Ternary(p.Resumed, "", " Start none before recover says so."))
	group, topics := text.Safe(p.Group), text.Safe(catchupTopics(p))
	fmt.Fprintf(w, "\n  Spring    spring.kafka.consumer.group-id=%s\n            the property in @KafkaListener(topics = ...): %s\n", group, topics)
	fmt.Fprintf(w, "  Quarkus   kafka.group.id=%s\n", group)
	for _, t := range p.Topics {
		fmt.Fprintf(w, "            mp.messaging.incoming.CHANNEL.topic=%s\n", text.Safe(t.Name))
	}
	fmt.Fprintf(w, "  A client  group.id=%s, subscribed to %s\n", group, topics)
	paragraph(w, "Their broker is %s. Turn off their other listeners and scheduled jobs.", text.Safe(p.Broker))
}

func writeRecovered(w io.Writer, r relay.RecoverResult, took time.Duration) {
	say(w, "Group %s committed %s in %s%s.", text.Safe(r.ToGroup), text.Plural(r.Delivered, "record"), text.Duration(took), lo.Ternary(r.Plan.Resumed, ", in this run", ""))
	writeExpired(w, r.Result.Result)
	if r.Verified != nil {
		writeVerify(w, *r.Verified, "")
	}
	fmt.Fprintf(w, "\nSpill %s%s\n", r.Spill, asPacks(r.Ledger))
	writeLedger(w, r.Ledger)
	writeDoubts(w, r.Drain)
}

func recoverSteps(suggest status.Suggester, r relay.RecoverResult, flags *recoverFlags, err error) (steps []status.Step) {
	undelivered := r.States[spillway.Pending]+r.States[spillway.Forwarded]+r.States[spillway.Held]+r.States[spillway.Dead] > r.Skipped
	switch {
	case r.Plan.Nothing:
		return []status.Step{suggest.Step("This recovery has ended, and no backlog has built up since, so nothing was done. To remove its records, topics and group:", "purge")}
	case flags.DryRun && r.Blocked == "":
		return []status.Step{{Why: "Nothing was changed. To do it, run the same command without --dry-run."}}
	case r.HandedBack:
		return handedBackSteps(suggest, r, flags)
	case errors.Is(err, store.ErrHandedBack):
		return []status.Step{{Why: "Another process has finished this recovery. Check that the application is running, since this one may have stopped it again."}}
	case errors.Is(err, store.ErrTakenOver):
		return []status.Step{}
	case r.StartFailed:
		return []status.Step{{Why: "The backlog is handed back, but THE APPLICATION MAY STILL BE STOPPED. Start it now, and run the same command again to verify."}}
	case r.Blocked != "":
		steps = []status.Step{{Why: r.Why}}
		if harm := r.Blocked == relay.BlockedOtherTopics || r.Blocked == relay.BlockedWrongGroup; harm && !r.CatchupStopped {
			steps = append(steps, status.Step{Why: "Stop the catch-up consumers NOW."})
		}
	case r.Drain.Blocked != "" && err == nil:
		steps = drainSteps(suggest, r.Drain, &flags.drain, func(o drain.Options, more ...string) string {
			return lo.Ternary(slices.Contains(more, "--if-expired"), sameRelay(o, more...), "the same command")
		})
	case err == nil && r.Stopped != "":
		steps = replaySteps(suggest, r.Result.Result, &flags.replay, nil)
	case err == nil && r.States[spillway.Dead] > r.Skipped:
		steps = []status.Step{
			suggest.Step("The application would overtake the dead letters. See why there "+text.Verb(r.States[spillway.Dead], "is one:", "are any:"), "dlq", "summary"),
			suggest.Step("Once a cause is fixed, make its dead letters pending, or give them up with dlq discard. Skipped ones may stay:", "dlq", "redrive", "--cause", "CAUSE"),
		}
	}
	switch {
	case r.ApplicationStopped && undelivered:
		return append(steps, status.Step{Why: "Not handed back. Keep the application stopped, since it would overtake what is not delivered, and run the same command again: until then new records wait."})
	case r.ApplicationStopped:
		return append(steps, status.Step{Why: "Not handed back, and THE APPLICATION MAY BE STOPPED. No claimed record is waiting, so start it, or run the same command again."})
	case r.Blocked == replay.StoppedNoOffsets:
		return steps
	}
	if steps = append(steps, status.Step{Why: "Recover has left the application alone. To go on, run the same command again."}); r.Stopped != "" && r.Stopped != replay.StoppedNoOffsets {
		steps = append(steps, status.Step{Why: "The catch-up consumers have not been stopped, and can stay for that."})
	}
	return steps
}

func handedBackSteps(suggest status.Suggester, r relay.RecoverResult, flags *recoverFlags) (steps []status.Step) {
	application := "The application has been started, and goes on from where the catch-up consumers ended"
	switch {
	case r.Blocked != "":
		steps = []status.Step{{Why: r.Why + " Start it."}}
	case r.Verified == nil && flags.drain.startCommand == "":
		steps = []status.Step{{Why: "Handed back. Start the application if it is not running, and run the same command again to verify."}}
	case r.Overtaken:
		steps = []status.Step{{Why: overtaken + " It has been started."}}
	case r.Skipped > 0:
		steps = []status.Step{suggest.Step("Handed back. "+application+", without "+text.Plural(r.Skipped, "skipped record")+" that later ones of the same key have overtaken. For what to do with "+text.Verb(r.Skipped, "it:", "them:"), "status")}
	default:
		steps = []status.Step{{Why: "Handed back. " + application + ", in order."}}
	}
	if !r.CatchupStopped {
		steps = append(steps, status.Step{Why: "Stop the catch-up consumers if they still run: they have nothing more to read."})
	}
	if r.Verified != nil {
		steps = append(steps, repairSteps(suggest, *r.Verified, false)...)
	}
	if r.Verified != nil && r.Verified.FaultCount == 0 && r.States[spillway.Dead] == 0 {
		steps = append(steps, suggest.Step("When you no longer need the records, remove them, with the catch-up topics and group:", "purge"))
	}
	return steps
}
