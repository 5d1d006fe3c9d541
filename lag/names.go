package lag

import (
	"context"
	"errors"
	"fmt"

	"github.com/spillway/spillway/internal/naming"
	"github.com/spillway/spillway/source"
)

// ErrUsage is in the chain of an error that the options are to blame for, such as an unknown group.
var ErrUsage = errors.New("wrong usage")

type usageError struct{ error }

func (usageError) Is(target error) bool { return target == ErrUsage }

func usage(format string, args ...any) error { return usageError{fmt.Errorf(format, args...)} }

// unknown returns the error for a topic or group that the broker lacks, with the names that may be meant.
func unknown(ctx context.Context, src source.Source, kind, name string, list func(context.Context) ([]string, error)) error {
	return usage("%s", naming.Unknown(ctx, src.Address(), kind, name, list))
}
