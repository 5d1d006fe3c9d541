package lag

import (
	"context"
	"errors"

	"github.com/spillway/spillway/source"
)

// Measure reports on one group. It takes about o.Sample.
func Measure(ctx context.Context, src source.Source, o Options) (*Report, error) {
	return nil, errors.ErrUnsupported
}
