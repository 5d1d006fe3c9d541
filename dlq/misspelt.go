package dlq

import (
	"context"
	"errors"
	"slices"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/errkind"
	"github.com/spillway/spillway/internal/expression"
	"github.com/spillway/spillway/internal/store"
	"github.com/spillway/spillway/internal/text"
)

// ErrNoField is in the chain of the error for a change whose Where reads a field
// that the letters lack, where they have one of a near name. Nothing has been changed.
var ErrNoField = errors.New("no dead letter has the field")

// fieldSearchLimit is how many letters must lack a field for it to count as missing.
const fieldSearchLimit = 10_000

// checkFields refuses a misspelt field, which is null, so that != would pick every
// letter. A field that is merely missing passes: that is often why the letters died.
func (d *Desk) checkFields(ctx context.Context, parts []*store.Partition, filter Filter) error {
	_, where, err := filter.compile()
	if err != nil || where == nil {
		return err
	}
	missing := slices.DeleteFunc(where.Fields(), func(f expression.Field) bool { return f.Optional })
	if len(missing) == 0 {
		return nil
	}
	var outline expression.Outline
	var looked int64
	filter.Where = ""
	if err := d.scan(ctx, parts, spillway.ID{}, filter, new(Skipped), func(p *store.Partition, letters []*store.Letter) (bool, error) {
		err := d.eachRecord(ctx, p, letters, func(l *store.Letter, r *spillway.Record) error {
			if len(missing) == 0 {
				return nil
			}
			view := d.view(ctx, current(p, l, r), l)
			var errDecoder error
			missing = slices.DeleteFunc(missing, func(f expression.Field) bool {
				found, err := f.In(view)
				if err != nil && spillway.ClassOf(err) != spillway.Rejected { // The decoder is away. A value that it rejects just has no fields.
					errDecoder = err
				}
				return found
			})
			outline.Add(view, len(missing) > 0)
			looked++
			return errDecoder
		})
		return len(missing) > 0 && looked < fieldSearchLimit, err
	}); err != nil {
		return err
	}
	for _, field := range missing {
		if advice, near := outline.Advice(field); near {
			return errkind.Errorf(ErrNoField, `nothing was changed: --where reads %s, which is not in the %s looked at. %s A field that may rightly be in none is written get(value, "name") or get(headers, "name")`,
				text.Safe(field.String()), text.Plural(looked, "dead letter"), advice)
		}
	}
	return nil
}
