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
	p, err := expression.Compile(source)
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

// adoptExpressions has the spill remember those that were given, and takes the others from it.
func (im *importer) adoptExpressions(ctx context.Context) error {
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
	if im.originFrom, err = compileFlag("--origin", snap.Settings.OriginFrom); err != nil || im.opts.Error == "" {
		return err
	}
	return im.explainEarlier(ctx, snap.Partitions)
}

// explainEarlier reads again the errors of the letters that the spill has. A queue cannot give them a second time.
func (im *importer) explainEarlier(ctx context.Context, parts []*store.Partition) error {
	return im.scan(ctx, parts, spillway.ID{}, Filter{}, new(Skipped), func(p *store.Partition, letters []*store.Letter) (bool, error) {
		changed := map[store.Ref]string{}
		if err := im.eachRecord(ctx, p, letters, func(l *store.Letter, r *spillway.Record) error {
			if r == nil || l.Redrive != 0 {
				return nil
			}
			message, err := im.errorOf(expression.NewView(ctx, r, im.decoder), r)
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
