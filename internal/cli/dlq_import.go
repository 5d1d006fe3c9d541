package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/spf13/cobra"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/dlq"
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
		RunE: func(cmd *cobra.Command, args []string) error {
			switch {
			case len(args) > 1 || len(args) == 1 && a.settings.typed["topic"]:
				return errkind.Usage("import one file, or topics with -t, at a time")
			case len(args) == 0 && len(a.settings.topics) == 0 && a.settings.spill == "":
				return errkind.Usage("say what to import: a topic, as in -b kafka:9092 -t orders-dlt, or a file that dlq export wrote")
			}
			st, err := a.open.openStore(cmd.Context())
			if err != nil {
				return err
			}
			var done dlq.Imported
			opts := dlq.ImportOptions{Spill: a.settings.spill, Progress: a.out.counting("Importing")}
			if len(args) == 1 {
				done, err = a.importFile(cmd.Context(), st, args[0], opts)
			} else {
				done, err = a.importTopics(cmd.Context(), st, opts)
			}
			switch {
			case err == nil:
				return a.reportImport(cmd.Context(), st, done)
			case errors.Is(err, dlq.ErrOtherKind):
				return errkind.Usage("%v", err)
			case done.Letters > 0:
				sofar := fmt.Sprintf("Before that, %s went into spill %s. Import again for the rest: none is added twice.", text.Plural(done.Letters, "dead letter"), done.Spill)
				if cmd.Context().Err() != nil { // After a signal, the error is not shown.
					a.out.notify("Stopped. " + sofar)
				}
				return fmt.Errorf("%w\n%s", err, sofar)
			case len(args) == 1:
				return fmt.Errorf("%w\nNothing was imported.", err)
			}
			return err
		},
	}
}

func (a *app) importFile(ctx context.Context, st *staging.Store, path string, opts dlq.ImportOptions) (dlq.Imported, error) {
	if path == "-" {
		// A terminal claims that it can seek.
		return dlq.ImportFile(ctx, struct{ io.Reader }{a.out.stdin}, "standard input", st, opts)
	}
	f, err := os.Open(path)
	if err != nil {
		return dlq.Imported{}, err
	}
	a.open.keep(f)
	return dlq.ImportFile(ctx, f, path, st, opts)
}

func (a *app) importTopics(ctx context.Context, st *staging.Store, opts dlq.ImportOptions) (dlq.Imported, error) {
	topics := a.settings.topics
	sp, err := a.open.findSpill(ctx, st, store.NameFor(a.settings.spill, "", topics))
	if err != nil && (len(topics) == 0 || !errors.Is(err, store.ErrNoSpill)) {
		return dlq.Imported{}, err
	}
	if len(topics) == 0 {
		snap, err := sp.Snapshot(ctx)
		if err != nil {
			return dlq.Imported{}, err
		}
		for _, p := range snap.Partitions {
			topics = append(topics, p.Topic)
		}
	}
	src, err := a.open.openSource(ctx, sp, fetchFlags{})
	if err != nil {
		return dlq.Imported{}, err
	}
	log, ok := src.(source.Log)
	if !ok {
		return dlq.Imported{}, errkind.Usage("%s is a queue, which cannot be read without consuming it: use spillway drain", src.Address())
	}
	return dlq.ImportTopics(ctx, log, st, topics, opts)
}

func (a *app) reportImport(ctx context.Context, st *staging.Store, done dlq.Imported) error {
	if _, err := a.open.findSpill(ctx, st, done.Spill); err != nil {
		return err
	}
	ledger, err := st.Ledger(ctx, done.Spill)
	if err != nil {
		return err
	}
	steps := []status.Step{}
	if done.Lost > 0 {
		steps = append(steps, status.Step{Why: text.Plural(done.Lost, "offset") + " of the topic expired since the last import, unread. Import more often than its retention."})
	}
	if done.Unexplained > 0 {
		steps = append(steps, status.Step{Why: "No header gives an error for " + text.Count(done.Unexplained) +
			" of them. Check that this is a dead-letter topic; Kafka Connect needs errors.deadletterqueue.context.headers.enable=true."})
	}
	if ledger.States[spillway.Dead] > 0 {
		steps = append(steps, status.Step{Why: "To see their causes:", Command: a.open.suggester(done.Spill).Command("dlq", "summary")})
	}
	err = a.out.print(struct {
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
	if err == nil && done.Lost > 0 {
		return errAct
	}
	return err
}
