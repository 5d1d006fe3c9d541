package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"

	"github.com/samber/lo"
	"github.com/spf13/cobra"

	"github.com/spillway/spillway/dlq"
	"github.com/spillway/spillway/drain"
	"github.com/spillway/spillway/internal/broker"
	"github.com/spillway/spillway/internal/errkind"
	"github.com/spillway/spillway/internal/status"
	"github.com/spillway/spillway/internal/store"
	"github.com/spillway/spillway/internal/text"
	"github.com/spillway/spillway/source"
	"github.com/spillway/spillway/staging"
)

type importCommand struct {
	*opener
	opts dlq.ImportOptions
	yes  bool
	// drained is nil unless a queue is imported.
	drained *drain.Result
	// reread means that only expressions are applied.
	reread bool
}

func newDLQImport(a *app) *cobra.Command {
	c := &importCommand{opener: a.open}
	cmd := &cobra.Command{
		Use:   "import [FILE]",
		Short: "Read dead letters from a dead-letter topic or queue, or from a file",
		Long: `Read a dead-letter topic or queue; or a file (- is standard input) that dlq export, kcat -J or
rpk topic consume wrote. The letters go into a spill of their own, named after the topic or
"imported", where the other dlq commands find them. Run it again to add what is new.

It knows the headers of Spring, Kafka Connect, Kafka Streams, Quarkus, Karafka, Watermill,
RabbitMQ, SQS, RocketMQ and Pulsar. For others, give --error and --origin, which the spill
remembers. dlq redrive --to origin sends each letter back to where it came from.

On Kafka, RocketMQ and Kinesis it joins no group, and changes nothing at the broker. On the
others it takes the messages out of their queue, so it asks first.`,
		Example: `  spillway dlq import -b kafka:9092 -t orders-dlt
  spillway dlq import -b amqp://user@rabbit/ -t orders.dlq --yes
  spillway dlq import -b kafka:9092 -t failed --error 'headers["reason"]' --origin '"orders"'
  spillway dlq import dead.jsonl --spill from-staging`,
		RunE: func(cmd *cobra.Command, args []string) error { return c.run(cmd.Context(), args) },
	}
	f := cmd.Flags()
	f.SortFlags = false
	f.StringVar(&c.opts.Error, "error", "", "take each letter's error from the result of `EXPR`, also for those imported before; none forgets it")
	f.StringVar(&c.opts.Origin, "origin", "", "take the topic or queue that each letter came from, from the result of `EXPR`; none forgets it")
	f.BoolVar(&c.yes, "yes", false, "do not ask before taking a queue's messages")
	a.settings.schemas.add(f)
	return cmd
}

func (c *importCommand) run(ctx context.Context, args []string) (err error) {
	collectLessOften()
	op := c.opener
	if c.opts.Decoder, err = op.decoder(); err != nil {
		return err
	} else if err := c.opts.Validate(); err != nil {
		return err
	}
	switch {
	case len(args) > 1 || len(args) == 1 && op.settings.typed["topic"]:
		return errkind.Usage("import one file, or topics with -t, at a time")
	case op.settings.typed["error"] && c.opts.Error == "", op.settings.typed["origin"] && c.opts.Origin == "":
		return errkind.Usage("--error or --origin is empty: give it an expression, or leave it out")
	case len(args) == 0 && len(op.settings.topics) == 0 && op.settings.spill == "":
		return errkind.Usage("say what to import: a topic, as in %s, or a file that dlq export wrote", broker.ExampleImport)
	}
	st, err := op.openStore(ctx)
	if err != nil {
		return err
	}
	var done dlq.Imported
	c.opts.Spill, c.opts.Progress = op.settings.spill, op.out.counting("Importing")
	if len(args) == 1 {
		done, err = importFile(ctx, op, st, args[0], c.opts)
	} else {
		done, err = c.fromBroker(ctx, st)
	}
	switch {
	case err == nil:
		return c.report(ctx, st, done)
	case errors.Is(err, dlq.ErrOtherKind):
		return errkind.Usage("%v", err)
	case done.Letters > 0:
		sofar := fmt.Sprintf("Before that, %s went into spill %s. Import again for the rest: %s.", text.Plural(done.Letters, "dead letter"), done.Spill,
			lo.Ternary(c.drained == nil, "none is added twice", "the last of those may come twice"))
		if c.drained != nil {
			writeDoubts(op.out.stderr, *c.drained)
		}
		if ctx.Err() != nil { // After a signal, the error is not shown.
			op.out.notify("Stopped. " + sofar)
		}
		return fmt.Errorf("%w\n%s", err, sofar)
	case len(args) == 1:
		return fmt.Errorf("%w\nNothing was imported.", err)
	}
	return err
}

func importFile(ctx context.Context, op *opener, st *staging.Store, path string, opts dlq.ImportOptions) (dlq.Imported, error) {
	if path == "-" {
		// A terminal claims that it can seek.
		return dlq.ImportFile(ctx, struct{ io.Reader }{op.out.stdin}, "standard input", st, opts)
	}
	f, err := os.Open(path)
	if err != nil {
		return dlq.Imported{}, err
	}
	op.keep(f)
	return dlq.ImportFile(ctx, f, path, st, opts)
}

func (c *importCommand) fromBroker(ctx context.Context, st *staging.Store) (dlq.Imported, error) {
	op, topics := c.opener, c.settings.topics
	sp, err := op.findSpill(ctx, st, store.NameFor(op.settings.spill, "", topics))
	if err != nil && (len(topics) == 0 || !errors.Is(err, store.ErrNoSpill)) {
		return dlq.Imported{}, err
	}
	if len(topics) == 0 && sp.Imported != store.FromTopic && c.opts.Error+c.opts.Origin != "" {
		c.reread = true
		return dlq.Reread(ctx, st, c.opts)
	} else if len(topics) == 0 && sp.Imported == store.FromFile {
		return dlq.Imported{}, errkind.Usage("spill %s came from a file: name a file to add to it", sp.Name)
	} else if len(topics) == 0 {
		snap, err := sp.Snapshot(ctx)
		if err != nil {
			return dlq.Imported{}, err
		}
		topics = snap.Topics()
	}
	src, err := op.openSource(ctx, sp)
	if err != nil {
		return dlq.Imported{}, err
	}
	if log, ok := src.(source.Log); ok {
		if op.settings.typed["group"] {
			op.out.notify("--group has no effect: this import reads the topic without a group.")
		}
		return dlq.ImportTopics(ctx, log, st, topics, c.opts)
	}
	if err := op.checkStoreLasts(ctx, st); err != nil {
		return dlq.Imported{}, err
	}
	opts := dlq.QueueOptions{ImportOptions: c.opts, Notify: op.out.notify, Confirm: func(what string) error {
		if c.yes {
			op.out.notify(what)
		}
		return op.out.confirm(ctx, what+" Import them into "+st.Location()+"?", c.yes)
	}}
	if op.settings.typed["group"] { // One from a file or a variable is the application's, on another topic.
		opts.Group = op.settings.group
	}
	done, drained, err := dlq.ImportQueues(ctx, src.(source.Queue), st, topics, opts)
	c.drained = &drained
	return done, err
}

func (c *importCommand) report(ctx context.Context, st *staging.Store, done dlq.Imported) error {
	op, drained := c.opener, lo.FromPtr(c.drained)
	if _, err := op.findSpill(ctx, st, done.Spill); err != nil {
		return err
	}
	ledger, err := st.Ledger(ctx, done.Spill)
	if err != nil {
		return err
	}
	steps := status.ImportSteps(op.suggester(done.Spill), ledger, done)
	if drained.Blocked != "" {
		why := "Not all was taken: a consumer holds some of the messages."
		if len(drained.Members) > 0 {
			why = "Not all was taken: group " + text.Safe(drained.Group) + " has " + describeMembers(drained.Members) + "."
		}
		steps = slices.Insert(steps, 0, status.Step{Why: why + " Stop every consumer of the dead letters, and import again."})
	}
	err = op.out.print(struct {
		staging.Ledger
		Import  dlq.Imported  `json:"import"`
		Blocked string        `json:"blocked,omitempty"`
		Gaps    []string      `json:"gaps,omitempty"`
		Counts  []drain.Count `json:"counts,omitempty"`
		Next    []status.Step `json:"next"`
	}{ledger, done, drained.Blocked, drained.Gaps, drained.Counts, steps}, func(w io.Writer) {
		if c.reread {
			fmt.Fprint(w, "Applied the expressions to the spill's dead letters, and imported none")
		} else {
			fmt.Fprintf(w, "Imported %s", text.Plural(done.Letters, "new dead letter"))
		}
		if done.Known > 0 {
			fmt.Fprintf(w, "; the spill had %s already, and keeps its own history and corrections of those", text.Count(done.Known))
		}
		if done.Explained > 0 {
			fmt.Fprintf(w, ". --error has changed the error of %s", text.Plural(done.Explained, "earlier one"))
		}
		fmt.Fprintf(w, ".\n\nSpill %s\n", ledger.Spill)
		writeLedger(w, ledger)
		writeDoubts(w, drained)
		writeSteps(w, steps)
	})
	return cmp.Or(err, actIf(done.Lost > 0 || drained.Blocked != "" || len(drained.Gaps) > 0))
}
