package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/spf13/cobra"

	"github.com/spillway/spillway/dlq"
	"github.com/spillway/spillway/internal/broker"
	"github.com/spillway/spillway/internal/errkind"
	"github.com/spillway/spillway/internal/status"
	"github.com/spillway/spillway/internal/store"
	"github.com/spillway/spillway/internal/text"
	"github.com/spillway/spillway/source"
	"github.com/spillway/spillway/staging"
)

func newDLQImport(a *app) *cobra.Command {
	return &cobra.Command{
		Use:   "import [FILE]",
		Short: "Read dead letters from a dead-letter topic, or from an export",
		Long: `Read a dead-letter topic of Spillway, Spring Kafka or Kafka Connect, or a file that dlq export
wrote (- is standard input). They go into a spill of their own, named after the topic or
"imported", where the other dlq commands find them. Run it again to add what is new.

It joins no group, and changes nothing at the broker. dlq redrive --to origin sends each back to
the topic that it came from.`,
		Example: `  spillway dlq import -b kafka:9092 -t orders-dlt
  spillway dlq import dead.jsonl --spill from-staging`,
		RunE: func(cmd *cobra.Command, args []string) error { return runImport(cmd.Context(), a.open, args) },
	}
}

func runImport(ctx context.Context, op *opener, args []string) error {
	switch {
	case len(args) > 1 || len(args) == 1 && op.settings.typed["topic"]:
		return errkind.Usage("import one file, or topics with -t, at a time")
	case len(args) == 0 && len(op.settings.topics) == 0 && op.settings.spill == "":
		return errkind.Usage("say what to import: a topic, as in %s, or a file that dlq export wrote", broker.ExampleImport)
	}
	st, err := op.openStore(ctx)
	if err != nil {
		return err
	}
	var done dlq.Imported
	opts := dlq.ImportOptions{Spill: op.settings.spill, Progress: op.out.counting("Importing")}
	if len(args) == 1 {
		done, err = importFile(ctx, op, st, args[0], opts)
	} else {
		done, err = importTopics(ctx, op, st, opts)
	}
	switch {
	case err == nil:
		return reportImport(ctx, op, st, done)
	case errors.Is(err, dlq.ErrOtherKind):
		return errkind.Usage("%v", err)
	case done.Letters > 0:
		sofar := fmt.Sprintf("Before that, %s went into spill %s. Import again for the rest: none is added twice.", text.Plural(done.Letters, "dead letter"), done.Spill)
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

func importTopics(ctx context.Context, op *opener, st *staging.Store, opts dlq.ImportOptions) (dlq.Imported, error) {
	topics := op.settings.topics
	sp, err := op.findSpill(ctx, st, store.NameFor(op.settings.spill, "", topics))
	if err != nil && (len(topics) == 0 || !errors.Is(err, store.ErrNoSpill)) {
		return dlq.Imported{}, err
	}
	if len(topics) == 0 {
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
	log, ok := src.(source.Log)
	if !ok {
		return dlq.Imported{}, errkind.Usage("%s is a queue, which cannot be read without consuming it: use spillway drain", src.Address())
	}
	return dlq.ImportTopics(ctx, log, st, topics, opts)
}

func reportImport(ctx context.Context, op *opener, st *staging.Store, done dlq.Imported) error {
	if _, err := op.findSpill(ctx, st, done.Spill); err != nil {
		return err
	}
	ledger, err := st.Ledger(ctx, done.Spill)
	if err != nil {
		return err
	}
	steps := status.ImportSteps(op.suggester(done.Spill), ledger, done)
	err = op.out.print(struct {
		staging.Ledger
		Import dlq.Imported  `json:"import"`
		Next   []status.Step `json:"next"`
	}{ledger, done, steps}, func(w io.Writer) {
		fmt.Fprintf(w, "Imported %s", text.Plural(done.Letters, "new dead letter"))
		if done.Known > 0 {
			fmt.Fprintf(w, "; the spill had %s already, and keeps its own history and corrections of those", text.Count(done.Known))
		}
		fmt.Fprintf(w, ".\n\nSpill %s\n", ledger.Spill)
		writeLedger(w, ledger)
		writeSteps(w, steps)
	})
	return cmp.Or(err, actIf(done.Lost > 0))
}
