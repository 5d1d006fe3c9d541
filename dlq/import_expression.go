package dlq

import (
	"cmp"
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/errkind"
	"github.com/spillway/spillway/internal/expression"
	"github.com/spillway/spillway/internal/record/envelope"
	"github.com/spillway/spillway/internal/store"
	"github.com/spillway/spillway/staging"
)

// noExpression removes the one that a spill remembers.
const noExpression = "none"

// Validate returns the error that any use of the options would, whatever the store holds.
func (o ImportOptions) Validate() error {
	_, errError := compileFlag("--error", o.Error)
	_, errOrigin := compileFlag("--origin", o.Origin)
	return cmp.Or(errError, errOrigin)
}

// compileFlag returns nil for no expression.
func compileFlag(flag, source string) (*expression.Program, error) {
	if source == "" || source == noExpression {
		return nil, nil
	}
	p, err := expression.CompileStable(source)
	if err != nil {
		return nil, errkind.Usage(`%s: %v. It is an expression, such as 'headers["x-reason"]', or '"orders"' for fixed text`, flag, err)
	}
	return p, nil
}

// textOf returns what p, which may be nil, gives of a record. No text counts as the record's fault.
func textOf(p *expression.Program, view *expression.View) (string, error) {
	if p == nil {
		return "", nil
	}
	result, err := p.Bytes(view)
	text := strings.TrimSpace(string(result))
	if err == nil && text == "" {
		err = rejected("%s gives nothing", p)
	}
	return text, err
}

// errorOf returns what the spill's expression gives as a record's error, or "" if it has none or that failed.
func (im *importer) errorOf(view *expression.View, r *spillway.Record) (string, error) {
	message, err := textOf(im.errorFrom, view)
	if err != nil {
		return "", im.result.ErrorFailed.note(r.ID(), err)
	}
	return store.NewAttempt(time.Time{}, "", envelope.RootCause(message)).Error, nil
}

// givenOrigin is errorOf for the origin.
func (im *importer) givenOrigin(view *expression.View, r *spillway.Record) (string, error) {
	origin, err := textOf(im.originFrom, view)
	if origin == r.Topic {
		err = rejected("it gives %s, where the dead letter is, and not where it came from", origin)
	}
	if err != nil {
		return "", im.result.OriginFailed.note(r.ID(), err)
	}
	return origin, nil
}

// Reread applies the Error and Origin of opts to the imported letters of its Spill, as an import would, and imports none.
func Reread(ctx context.Context, s *staging.Store, opts ImportOptions) (Imported, error) {
	im, err := newImporter(opts, "")
	if err != nil {
		return Imported{}, err
	}
	sp, err := store.Of(s).Spill(ctx, opts.Spill)
	if err != nil {
		return Imported{}, err
	} else if sp.Imported == "" {
		return Imported{}, sp.CheckImported(store.FromTopic)
	}
	err = im.adopt(ctx, sp)
	return im.result, err
}

// adopt has the spill remember the expressions that were given, and takes the others from it.
func (im *importer) adopt(ctx context.Context, sp *store.Spill) error {
	im.Desk, im.result.Spill = &Desk{sp, im.opts.Decoder}, sp.Name
	if im.opts.Error+im.opts.Origin != "" {
		if err := im.spill.Update(ctx, store.Lock{Spill: true}, func(tx *store.Tx) error {
			s := tx.Settings
			s.ErrorFrom, s.OriginFrom = cmp.Or(im.opts.Error, s.ErrorFrom), cmp.Or(im.opts.Origin, s.OriginFrom)
			return nil
		}); err != nil {
			return err
		}
	}
	snap, err := im.spill.Snapshot(ctx)
	if err != nil {
		return err
	}
	if im.errorFrom, err = compileFlag("--error", snap.Settings.ErrorFrom); err != nil {
		return err
	}
	if im.originFrom, err = compileFlag("--origin", snap.Settings.OriginFrom); err != nil || im.opts.Error+im.opts.Origin == "" {
		return err
	}
	return im.explainEarlier(ctx, snap.Partitions)
}

// explainEarlier reads again the errors and origins of the letters that the spill has. A queue cannot give them a second time.
func (im *importer) explainEarlier(ctx context.Context, parts []*store.Partition) error {
	return im.scan(ctx, parts, spillway.ID{}, Filter{}, new(Skipped), func(p *store.Partition, letters []*store.Letter) (bool, error) {
		changed := map[store.Ref]string{}
		if err := im.eachRecord(ctx, p, letters, func(l *store.Letter, r *spillway.Record) error {
			if r == nil {
				return nil
			}
			view := expression.NewView(ctx, r, im.decoder)
			if _, err := im.givenOrigin(view, r); err != nil || l.Redrive != 0 || im.opts.Error == "" {
				return err
			}
			message, err := im.errorOf(view, r)
			if e := envelope.Read(r); message == "" && (e.Error != "" || im.spill.Imported != store.FromFile) { // A file may have given the error.
				message = letterOf(r, e).Error
			}
			if message != "" && message != l.Error {
				changed[l.Ref] = message
			}
			return err
		}); err != nil || len(changed) == 0 {
			return true, err
		}
		var n int64
		if err := im.spill.Update(ctx, store.Lock{Parts: []int64{p.ID}}, func(tx *store.Tx) error {
			explained, err := tx.Explain(changed)
			n = max(n, explained) // A transaction that runs again after its commit finds nothing to change.
			return err
		}); err != nil {
			return false, fmt.Errorf("apply --error to spill %s: %w", im.spill.Name, err)
		}
		im.result.Explained += n
		return true, nil
	})
}
