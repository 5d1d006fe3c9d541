package demo

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/concurrent"
	"github.com/spillway/spillway/internal/demo/orders"
	"github.com/spillway/spillway/internal/text"
	"github.com/spillway/spillway/internal/text/progress"
)

const (
	// sample is how long a command watches the group.
	sample = "1.5s"
	// secondBacklog is the orders that are replayed to the service, and poisonOrders those of them that it rejects.
	secondBacklog, poisonOrders = 5000, 3
)

// chapters is the story, in order. Each numbers itself by its place here.
var chapters = []struct {
	title string
	play  func(*incident, context.Context) error
}{
	{"The backlog", (*incident).produceBacklog},
	{"Find the cause, and make a plan", (*incident).findCause},
	{"Recover, through more copies of the same consumer", (*incident).recover},
	{"Check the application's books", (*incident).checkRecovery},
	{"Another way: straight to a service, through an outage", (*incident).replay},
	{"Dead letters: fix the cause, and redrive", (*incident).redrive},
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
	in.narrator.say("The application, group %s, has a consumer for each of the %d partitions of topic %s, so more replicas would sit idle. "+
		"Each takes %s to book an order in the inventory. Then a sale begins, and orders come faster than that.", group, partitions, topic, text.Duration(in.orderCost()))
	in.narrator.line("")
	if err := in.topic.Consume(ctx, in.consumed, group, in.service.Inventory); err != nil {
		return err
	}
	meter, step := progress.New(in.narrator.output(in.Log)), progress.Step{Verb: "Producing", Total: in.Records}
	err := in.topic.Produce(ctx, step.Total, func(spillway.Record) {
		step.Done++
		if step.Done%1000 == 0 || step.Done == step.Total {
			meter.Update(step)
		}
	})
	meter.Close()
	if err == nil {
		in.openShop(ctx)
	}
	return err
}

func (in *incident) findCause(ctx context.Context) error {
	in.narrator.say("The lag alert goes off. Diagnose watches the group and reads some of the waiting orders. Plan then works out whether waiting, or more consumers, would do.")
	for in.application.handled.Load() < 4*partitions { // Until then its consumers are still joining.
		if err := concurrent.Sleep(ctx, 20*time.Millisecond); err != nil {
			return err
		}
	}
	for _, command := range []string{"diagnose", "plan"} {
		if err := in.run(ctx, exitDone, command, "-b", in.result.Broker, "-g", group, "--sample", sample); err != nil {
			return err
		}
	}
	return nil
}

func (in *incident) recover(ctx context.Context) error {
	in.narrator.say("Recover spreads the backlog over a topic of %d partitions, each customer's orders in order. A copy of the application reads that: "+
		"the same code, with another topic and group. Here a file sets the replicas of each, where you would run kubectl scale. Orders keep coming.", catchupPartitions)
	return in.run(ctx, exitDone, "recover", "-b", in.result.Broker, "-g", group, "--yes", "--catchup-partitions", strconv.Itoa(catchupPartitions), "--sample", sample,
		"--catchup-start-command", in.catchup.scale(catchupPartitions), "--stop-command", in.application.scale(0),
		"--catchup-stop-command", in.catchup.scale(0), "--start-command", in.application.scale(partitions))
}

func (in *incident) checkRecovery(ctx context.Context) error {
	if err := cmp.Or(in.shop.endOrders(), in.awaitApplied(ctx), in.shop.close()); err != nil {
		return err
	}
	in.result.ByApplication, in.result.ByCatchup = in.application.handled.Load(), in.catchup.handled.Load()
	in.narrator.say("The consumers booked each order that they handled. Here are those books, beside what was produced.")
	in.showStock()
	return in.check(fmt.Sprintf("%s before the sale, %s by the application since, %s by its copy",
		text.Count(in.consumed), text.Count(in.result.ByApplication), text.Count(in.result.ByCatchup)))
}

func (in *incident) replay(ctx context.Context) error {
	for i := range int64(poisonOrders) { // They come after the outage, which keeps the two stories apart.
		in.topic.Orders.Poison(secondBacklog/2 + i*100)
	}
	if err := in.topic.Produce(ctx, secondBacklog, nil); err != nil {
		return err
	}
	in.narrator.say("Another night the application is down, and %s orders wait. All that it does is call the inventory, so Spillway can do that itself. "+
		"Drain moves the backlog into the store. Replay delivers it, and the service will fail on the way.", text.Count(secondBacklog))
	if err := in.run(ctx, exitDone, "drain", "-b", in.result.Broker, "-g", group); err != nil {
		return err
	}
	defer in.scheduleOutage(ctx, secondBacklog/5)()
	return in.run(ctx, exitMustAct, "replay", "--to", in.service.URL, "--breaker-wait", "1s")
}

func (in *incident) redrive(ctx context.Context) error {
	var list struct {
		Letters []struct{} `json:"dead_letters"`
	}
	if err := in.query(ctx, &list, "dlq", "list"); err != nil {
		return err
	}
	if dead := int64(len(list.Letters)); dead != poisonOrders {
		return fmt.Errorf("the demo has %s, but replay left %s", text.Plural(poisonOrders, "poison order"), text.Plural(dead, "dead letter"))
	}
	in.narrator.say("The outage made no dead letter. But the service rejected %d orders, so replay set them aside, "+
		"held those customers' later orders, and exited 3: a person must act.", poisonOrders)
	if err := cmp.Or(in.run(ctx, exitDone, "dlq", "list"), in.narrator.pause(ctx)); err != nil {
		return err
	}
	in.service.Fix()
	in.narrator.line("")
	in.narrator.say("You add the %s to the catalogue. Redrive then delivers each dead letter, and after it the orders that it held.", orders.NewSKU)
	if err := in.run(ctx, exitDone, "dlq", "redrive", "--all", "--to", in.service.URL); err != nil {
		return err
	}
	return in.check(text.Count(secondBacklog) + " of them replayed")
}

func (in *incident) showStock() {
	produced, applied := in.topic.Orders.Tally(), in.service.Counts()
	const row = "  %-10s %14s %20s"
	in.narrator.line("\n" + in.narrator.styled(dim, fmt.Sprintf(row, "SKU", "Units ordered", "Taken out of stock")))
	for _, sku := range slices.Sorted(maps.Keys(produced.Units)) {
		verdict := in.narrator.styled(green, "ok")
		if produced.Units[sku] != applied.Units[sku] {
			verdict = in.narrator.styled(yellow, "DIFFERS")
		}
		in.narrator.line(fmt.Sprintf(row, sku, text.Count(produced.Units[sku]), text.Count(applied.Units[sku])) + "  " + verdict)
	}
}

// check holds the service's own books to what was produced. how says who applied the orders.
func (in *incident) check(how string) error {
	produced, applied := in.topic.Orders.Tally(), in.service.Counts()
	in.result.Produced, in.result.Applied, in.result.Refused = produced, applied, in.service.Refused()
	if err := applied.Check(produced); err != nil {
		return fmt.Errorf("%w. That is a fault in Spillway: please report it, with the output above", err)
	}
	in.narrator.line("\n" + in.narrator.styled(green, "The stock matches."))
	in.narrator.say("All %s orders (%s) were applied once, byte for byte, and in each customer's order.", text.Count(produced.Orders), how)
	return nil
}

func (in *incident) advise() {
	in.narrator.heading("Which way")
	for _, way := range [][2]string{
		{"recover", "The logic is in a Kafka consumer, and you can run more copies of it with another topic and group. Start here."},
		{"replay to HTTP", "A service's endpoint does all that the consumer does. It works on every broker."},
		{"replay to SQL", "The consumer only writes rows, and one statement can do the same."},
		{"drain alone", "Retention or a full disk threatens the backlog. Make it safe now, and deliver it later."},
	} {
		const indent = 18
		in.narrator.line("  " + in.narrator.styled(bold, fmt.Sprintf("%-*s", indent-2, way[0])) +
			strings.ReplaceAll(text.Wrap(way[1], max(in.narrator.columns-indent-1, 20)), "\n", "\n"+strings.Repeat(" ", indent)))
	}
}

func (in *incident) conclude() {
	in.narrator.heading("Next")
	in.narrator.line("  spillway demo --keep           leaves it all running, for you to try")
	in.narrator.line("  spillway demo --records 1.2M   the incident at full size")
	in.narrator.line("  spillway recover --help        for a backlog of your own")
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
