package demo

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/demo/orders"
	"github.com/spillway/spillway/internal/text"
	"github.com/spillway/spillway/internal/text/progress"
)

// chapters is the story, in order. Each numbers itself by its place here.
var chapters = []struct {
	title string
	play  func(*incident, context.Context) error
}{
	{"The backlog", (*incident).produceBacklog},
	{"Find the cause, and make a plan", (*incident).findCause},
	{"Drain it into a store", (*incident).drain},
	{"Replay it, through an outage", (*incident).replay},
	{"Look at the dead letters", (*incident).inspect},
	{"Fix the cause, and redrive", (*incident).redrive},
	{"Check the stock", (*incident).check},
}

func (in *incident) introduce() {
	in.narrator.line(in.narrator.styled(bold, "Spillway demo: the night a consumer fell behind") + "\n")
	in.narrator.say("The commands and their output are real. The rest runs on this machine alone, and is gone when the demo ends.")
	in.narrator.line("")
	in.narrator.line("  Broker   " + in.result.Broker + " (embedded; speaks Kafka's protocol)")
	in.narrator.line("  Service  " + in.result.Service + " (the inventory)")
	in.narrator.line("  Store    " + text.Safe(in.result.Store) + " (SQLite)")
}

func (in *incident) produceBacklog(ctx context.Context) error {
	in.narrator.say("Group %s reads topic %s, and calls the inventory service for each order. "+
		"It gets through %s of them. Then the service slows down, and the orders keep coming.", group, topic, text.Count(in.consumed))
	in.narrator.line("")
	if err := in.topic.Consume(ctx, in.consumed, group, in.service.Inventory); err != nil {
		return err
	}
	meter, step := progress.New(in.narrator.output(in.Log)), progress.Step{Verb: "Producing", Total: in.Records - in.arriving()}
	err := in.topic.Produce(ctx, step.Total, func(spillway.Record) {
		step.Done++
		if step.Done%1000 == 0 || step.Done == step.Total {
			meter.Update(step)
		}
	})
	meter.Close()
	return err
}

func (in *incident) findCause(ctx context.Context) error {
	in.narrator.say("The lag alert goes off. Diagnose watches the group and reads some of the waiting orders. Plan then works out whether waiting, or more consumers, would do.")
	err := in.whileFallingBehind(ctx, func() error {
		for _, command := range []string{"diagnose", "plan"} {
			if err := in.run(ctx, exitDone, command, "-b", in.result.Broker, "-g", group, "--sample", "1.5s"); err != nil {
				return err
			}
		}
		return nil
	})
	if err != nil {
		return err
	}
	in.narrator.line("")
	in.narrator.say("The group is %s orders behind, over %d partitions. You stop the consumer.", text.Count(in.Records), partitions)
	return nil
}

func (in *incident) drain(ctx context.Context) error {
	in.narrator.say("Drain stages the backlog in the store, and only then claims it: it moves the group's offsets past what is safely on disk.")
	if err := in.run(ctx, exitDone, "drain", "-b", in.result.Broker, "-g", group); err != nil {
		return err
	}
	if err := in.narrator.pause(ctx); err != nil {
		return err
	}
	return in.run(ctx, exitDone, "status")
}

func (in *incident) replay(ctx context.Context) error {
	in.narrator.say("Replay delivers many customers' orders at once, and each customer's in order. " +
		"A third of the way through, the service will go down. Nobody will touch the keyboard.")
	defer in.scheduleOutage(ctx)()
	return in.run(ctx, exitMustAct, "replay", "--to", in.service.URL, "--breaker-wait", "2s")
}

func (in *incident) inspect(ctx context.Context) error {
	var list struct {
		Letters []struct{ ID, Class string } `json:"dead_letters"`
	}
	if err := in.query(ctx, &list, "dlq", "list"); err != nil {
		return err
	}
	dead, poison := int64(len(list.Letters)), int64(len(in.spec().Poison))
	if dead != poison {
		return fmt.Errorf("the demo has %s, but replay left %s", text.Plural(poison, "poison order"), text.Plural(dead, "dead letter"))
	}
	in.narrator.say("The outage made no dead letter. But the service rejected %d orders, so replay set them aside, "+
		"held those customers' later orders, and exited 3: a person must act.", dead)
	if err := in.run(ctx, exitDone, "dlq", "list"); err != nil {
		return err
	}
	if err := in.narrator.pause(ctx); err != nil {
		return err
	}
	return in.run(ctx, exitDone, "dlq", "show", list.Letters[0].ID)
}

func (in *incident) redrive(ctx context.Context) error {
	in.service.Fix()
	in.narrator.say("The shop sells a %s that the inventory has never heard of. You add it to the catalogue. "+
		"Redrive then delivers each dead letter, and after it the orders that it held.", orders.NewSKU)
	return in.run(ctx, exitDone, "dlq", "redrive", "--all", "--to", in.service.URL)
}

func (in *incident) check(context.Context) error {
	produced, applied := in.topic.Orders.Tally(), in.service.Counts()
	in.result.Produced, in.result.Applied, in.result.Refused = produced, applied, in.service.Refused()
	in.narrator.say("The service kept its own books. Here they are, beside what was produced.")

	const row = "  %-10s %14s %20s"
	in.narrator.line("\n" + in.narrator.styled(dim, fmt.Sprintf(row, "SKU", "Units ordered", "Taken out of stock")))
	for _, sku := range slices.Sorted(maps.Keys(produced.Units)) {
		verdict := in.narrator.styled(green, "ok")
		if produced.Units[sku] != applied.Units[sku] {
			verdict = in.narrator.styled(yellow, "DIFFERS")
		}
		in.narrator.line(fmt.Sprintf(row, sku, text.Count(produced.Units[sku]), text.Count(applied.Units[sku])) + "  " + verdict)
	}
	if err := applied.Check(produced); err != nil {
		return fmt.Errorf("%w. That is a fault in Spillway: please report it, with the output above", err)
	}
	in.narrator.line("\n" + in.narrator.styled(green, "The stock matches."))
	in.narrator.say("All %s orders (%s before the incident, %s replayed) were applied once, byte for byte, and in each customer's order.",
		text.Count(produced.Orders), text.Count(in.consumed), text.Count(in.Records))
	return nil
}

func (in *incident) conclude() {
	in.narrator.heading("Next")
	in.narrator.line("  spillway demo --keep           leaves it all running, for you to try")
	in.narrator.line("  spillway demo --records 1.2M   the incident at full size")
	in.narrator.line("  spillway diagnose --help       for a backlog of your own")
}

// keep leaves a new backlog to practise on, and waits for the context to end.
func (in *incident) keep(ctx context.Context) error {
	const more = 1000
	if err := in.topic.Produce(ctx, more, nil); err != nil {
		return err
	}
	in.narrator.heading("Your turn")
	in.narrator.say("It is all still running, and %s new orders have arrived. In another terminal, try:", text.Count(more))
	in.narrator.line("")
	if !in.onPath() {
		in.narrator.line("  alias spillway=" + text.ShellQuote(text.ShellQuote(in.Executable)))
	}
	in.narrator.line("  " + text.ShellCommand("cd", in.dir))
	for _, args := range [][]string{
		{"lag", "-b", in.result.Broker, "-g", group, "--sample", "0"},
		{"drain", "-b", in.result.Broker, "-g", group},
		{"status"},
		{"replay", "--to", in.service.URL, "--limit", "10"},
		{"replay", "--to", in.service.URL, "--rate", "200"},
	} {
		in.narrator.line("  spillway " + text.ShellCommand(append(args, "--store", storeFile)...))
	}
	in.narrator.line("  " + text.ShellCommand("curl", in.service.URL))
	in.narrator.line("\nPress Ctrl-C to stop it all and remove the store.")
	<-ctx.Done()
	return nil
}
