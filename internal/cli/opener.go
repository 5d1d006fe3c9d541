package cli

import (
	"context"
	"errors"
	"io"
	"slices"

	"github.com/spillway/spillway/internal/broker/driver"
	"github.com/spillway/spillway/internal/errkind"
	"github.com/spillway/spillway/internal/record/schema"
	"github.com/spillway/spillway/internal/store"
	"github.com/spillway/spillway/internal/text"
	"github.com/spillway/spillway/staging"
)

// opener opens the store, the spill, the broker and the targets that the settings name, and closes them at the end.
type opener struct {
	settings *settings
	out      *printer
	closers  []io.Closer
	// codec is nil until the schemas that the flags name, if any, have been loaded.
	codec *schema.Codec
	// fetch is zero, for the defaults, unless the command drains.
	fetch driver.Fetch
	// alone means that the store holds one spill, which a suggested command need not name.
	alone bool
	// toOrigin holds the words that send the spill's dead letters back, if the first that waits has a known origin.
	toOrigin []string
}

// fork returns an opener for work that runs beside the command, with connections of its own.
func (op *opener) fork(out *printer) *opener { return &opener{settings: op.settings, out: out} }

// keep closes c when the command has ended.
func (op *opener) keep(c io.Closer) { op.closers = append(op.closers, c) }

// close closes all that has been opened, the last first.
func (op *opener) close() {
	for _, c := range slices.Backward(op.closers) {
		_ = c.Close() // All that had to be durable was made so before it was reported.
	}
}

// openSpill opens the store, and finds the spill that the flags name.
func (op *opener) openSpill(ctx context.Context) (*staging.Store, *store.Spill, error) {
	st, err := op.openStore(ctx)
	if err != nil {
		return nil, nil, err
	}
	sp, err := op.findSpill(ctx, st, op.settings.spillName())
	if errors.Is(err, store.ErrWhichSpill) && len(op.settings.topics) > 0 { // A plain copy bears the name of its topics.
		if copied, errCopy := op.findSpill(ctx, st, store.NameFor("", "", op.settings.topics)); !errors.Is(errCopy, store.ErrNoSpill) {
			return st, copied, errCopy
		}
	}
	if err == nil {
		err = op.checkWholeSpill(ctx, sp)
	}
	return st, sp, err
}

// checkWholeSpill refuses a -t that leaves out one of the spill's topics, where the
// command would send, discard, give back or delete that topic's records all the same.
func (op *opener) checkWholeSpill(ctx context.Context, sp *store.Spill) error {
	chooser, changes := op.settings.cmd.Annotations[wholeSpill]
	if !changes || !op.settings.typed["topic"] || sp.Name == store.NameFor("", "", op.settings.topics) && sp.Group == "" {
		return nil
	}
	snap, err := sp.Snapshot(ctx)
	if err != nil {
		return err
	}
	advice := ""
	if chooser != "" {
		advice = ", or choose with " + chooser + ` 'topic == "NAME"'`
	}
	for _, p := range snap.Partitions {
		if !slices.Contains(op.settings.topics, p.Topic) {
			return errkind.Usage("spill %s holds records of %s, and -t does not choose among a spill's topics. Leave it out to take them all%s", sp.Name, text.Safe(p.Topic), advice)
		}
	}
	return nil
}

func (op *opener) findSpill(ctx context.Context, st *staging.Store, name string) (*store.Spill, error) {
	names, err := st.Spills(ctx)
	if err != nil {
		return nil, err
	}
	op.alone = len(names) == 1
	sp, err := store.Of(st).Spill(ctx, name)
	if op.toOrigin = nil; err == nil && sp.Imported != "" {
		op.toOrigin = op.originWords(sp, firstOrigin(ctx, st, sp))
	}
	return sp, err
}
