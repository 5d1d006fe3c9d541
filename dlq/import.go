package dlq

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/samber/lo"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/record/envelope"
	"github.com/spillway/spillway/internal/store"
	"github.com/spillway/spillway/internal/text"
)

// ErrOtherKind is in the chain of the error for an import into a spill that was
// drained, or imported from the other kind of place. Nothing has been changed.
var ErrOtherKind = store.ErrOtherKind

// ImportOptions says where imported letters go.
type ImportOptions struct {
	// Spill is created if need be. By default it is named after the topics, or is "imported" for a file.
	Spill string
	// Progress, if set, is called now and then with the count of letters read so far.
	Progress func(letters int64)
}

// Imported is what an import has done. After an error it counts what is in the
// store, and the same import goes on with the rest.
type Imported struct {
	// Spill is empty if none was created or found.
	Spill string `json:"spill"`
	// Event is the import's ID in the audit trail, or 0 if there was nothing new.
	Event int64 `json:"event"`
	// Letters counts the new dead letters.
	Letters int64 `json:"letters"`
	// Known counts the lines of a file whose records the spill had already. They stay as they are.
	Known int64 `json:"known"`
	// Unexplained counts the new letters for which neither a header nor the file gave an error.
	Unexplained int64 `json:"unexplained"`
	// Lost counts the offsets of a topic that expired between two imports.
	Lost int64 `json:"lost"`
}

// Origin is where an imported letter first died, as its headers say.
type Origin struct {
	// Writer is spillway, spring or connect.
	Writer string `json:"writer"`
	// Topic is empty, and Partition and Offset are -1, where no header gives them.
	Topic     string `json:"topic"`
	Partition int32  `json:"partition"`
	Offset    int64  `json:"offset"`
	// Consumer is the spill, the group or the connector that failed on it.
	Consumer string `json:"consumer,omitempty"`
}

func originOf(r *spillway.Record) *Origin {
	e := envelope.Read(r.Headers)
	if e.Writer == "" {
		return nil
	}
	return &Origin{e.Writer, text.Clip(text.Safe(e.Topic), 255), e.Partition, e.Offset, text.Clip(text.Safe(e.Consumer), 255)}
}

const noErrorGiven = "imported without an error: it has no dead-letter headers of Spillway, Spring Kafka or Kafka Connect that give one"

// letterFromHeaders returns the letter of a record in a dead-letter topic.
func letterFromHeaders(r *spillway.Record) *store.Letter {
	e, at := envelope.Read(r.Headers), time.Now()
	for _, t := range []time.Time{r.Timestamp, e.At} {
		if validTime(t) {
			at = t
		}
	}
	last := store.NewAttempt(at, e.Class, cmp.Or(e.Error, noErrorGiven))
	return &store.Letter{Class: last.Class, Error: last.Error, Attempts: e.Attempts, First: last.At, Last: last.At, History: []store.Attempt{last}}
}

// validTime reports whether a time is one that was meant, and that JSON can hold.
func validTime(t time.Time) bool { return t.Unix() > 0 && t.UTC().Year() <= 9999 }

// importer adds pages of letters to a spill, as one event.
type importer struct {
	*Desk
	auditEntry
	opts   ImportOptions
	result Imported
}

func newImporter(opts ImportOptions, from string) *importer {
	return &importer{opts: opts, auditEntry: auditEntry{action: "import", detail: detail{From: from}}}
}

func (im *importer) open(ctx context.Context, s *store.Store, kind, address string) error {
	sp, err := s.CreateImported(ctx, im.opts.Spill, kind, address)
	if err == nil {
		im.Desk, im.result.Spill = &Desk{spill: sp}, sp.Name
	}
	return err
}

// add stages batches, with a letter for each record. It passes over what the spill has.
func (im *importer) add(ctx context.Context, batches []store.Batch, letters []*store.Letter, also func(*store.Tx)) error {
	parts := lo.UniqMap(batches, func(b store.Batch, _ int) int64 { return b.Part })
	err := im.commit(ctx, parts, &im.auditEntry, func(tx *store.Tx, _ int64, counts *detail) error {
		if also != nil {
			also(tx)
		}
		added, err := tx.Import(batches, letters)
		counts.Letters += added
		return err
	})
	if err != nil {
		return fmt.Errorf("import into spill %s: %w", im.spill.Name, err)
	}
	im.result.Event, im.result.Letters = im.event, im.detail.Letters
	for _, l := range letters {
		if l.State == store.LetterDead && l.Error == noErrorGiven {
			im.result.Unexplained++
		}
	}
	if im.opts.Progress != nil {
		im.opts.Progress(im.result.Letters + im.result.Known)
	}
	return nil
}
