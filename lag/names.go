package lag

import (
	"context"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/errkind"
	"github.com/spillway/spillway/internal/text/naming"
	"github.com/spillway/spillway/source"
)

// ErrUsage is [spillway.ErrUsage].
var ErrUsage = spillway.ErrUsage

// unknown returns the error for a topic or group that the broker lacks, with the names that may be meant.
func unknown(ctx context.Context, src source.Source, kind, name string, list func(context.Context) ([]string, error)) error {
	return errkind.Usage("%s", naming.Unknown(ctx, src.Address(), kind, name, list))
}
