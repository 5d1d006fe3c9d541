package dlq

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/samber/lo"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/expression"
	"github.com/spillway/spillway/internal/record/envelope"
	"github.com/spillway/spillway/internal/store"
	"github.com/spillway/spillway/internal/text"
)

// ErrOtherKind is in the chain of the error for an import into a spill that was
// drained, or imported from another kind of place. Nothing has been changed.
var ErrOtherKind = store.ErrOtherKind

// ImportOptions says where imported letters go, and how they are read.
type ImportOptions struct {
	// Spill is created if need be. By default it is named after the topics, or is "imported" for a file.
	Spill string
	// Error and Origin are expressions that give a letter's error, and the topic or queue that it came from, for
	// those that no known headers explain. The spill remembers them, until "none". They also apply to the letters
	// that it has already. Where one gives null or fails, the headers count.
	Error, Origin string
	// Decoder reads values that are not JSON, for those expressions.
	Decoder Decoder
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
	// NoOrigin counts the new letters whose origin is not known.
	NoOrigin int64 `json:"no_origin"`
	// Explained counts the earlier letters that got another error from [ImportOptions.Error].
	Explained int64 `json:"explained,omitempty"`
	// ErrorFailed and OriginFailed are the letters on which those expressions failed, or gave null.
	ErrorFailed  Skipped `json:"error_failed,omitzero"`
	OriginFailed Skipped `json:"origin_failed,omitzero"`
}

// noErrorGiven must never change, since people keep the ID of its cause.
const noErrorGiven = "imported without an error: it has no dead-letter headers of Spillway, Spring Kafka or Kafka Connect that give one"

// letterOf returns the letter that a record's headers describe.
func letterOf(r *spillway.Record, e envelope.Envelope) *store.Letter {
	at := time.Now()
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
	// errorFrom and originFrom are the spill's expressions. Each may be nil.
	errorFrom, originFrom *expression.Program
}

func newImporter(opts ImportOptions, from string) (*importer, error) {
	return &importer{opts: opts, auditEntry: auditEntry{action: "import", detail: detail{From: from}}}, opts.Validate()
}

func (im *importer) open(ctx context.Context, s *store.Store, kind, address string) error {
	sp, err := s.CreateImported(ctx, im.opts.Spill, kind, address)
	if err != nil {
		return err
	}
	return im.adopt(ctx, sp)
}

// add stages batches, and passes over what the spill has. given is nil, or has for each record its letter, or nil to go by its headers.
func (im *importer) add(ctx context.Context, worker *store.Worker, batches []store.Batch, given []*store.Letter, also func(*store.Tx)) error {
	var letters []*store.Letter
	var placed []bool
	for _, b := range batches {
		for i := range b.Records {
			l, hasOrigin, err := im.read(ctx, &b.Records[i], lo.NthOrEmpty(given, len(letters)))
			if err != nil {
				return fmt.Errorf("read %s: %w", text.Safe(b.Records[i].ID().String()), err)
			}
			l.Ref = store.Ref{Part: b.Part, Offset: b.Records[i].Offset}
			letters, placed = append(letters, l), append(placed, hasOrigin)
		}
	}
	lock := store.Lock{Parts: lo.UniqMap(batches, func(b store.Batch, _ int) int64 { return b.Part }), Worker: worker}
	err := im.commit(ctx, lock, &im.auditEntry, func(tx *store.Tx, _ int64, counts *detail) error {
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
	for i, l := range letters {
		if l.State == store.LetterDead && l.Error == noErrorGiven {
			im.result.Unexplained++
		}
		if l.State == store.LetterDead && !placed[i] {
			im.result.NoOrigin++
		}
	}
	if im.opts.Progress != nil {
		im.opts.Progress(im.result.Letters + im.result.Known)
	}
	return nil
}

// read returns a record's letter, which is l unless that is nil.
func (im *importer) read(ctx context.Context, r *spillway.Record, l *store.Letter) (_ *store.Letter, hasOrigin bool, err error) {
	e := envelope.Read(r)
	if l == nil {
		l = letterOf(r, e)
	}
	if im.errorFrom == nil && im.originFrom == nil {
		return l, e.Origin != envelope.Origin{}, nil
	}
	view := expression.NewView(ctx, r, im.decoder)
	message, errError := im.errorOf(view, r)
	if message != "" {
		l.Error, l.History[len(l.History)-1].Error = message, message
	}
	origin, errOrigin := im.givenOrigin(view, r)
	return l, e.Origin != envelope.Origin{} || origin != "", cmp.Or(errError, errOrigin)
}
