package cli

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/store"
	"github.com/spillway/spillway/internal/text"
)

// The exit codes. Scripts depend on them.
const (
	exitDone  = 0
	exitError = 1
	exitUsage = 2
	exitAct   = 3
)

// errAct ends a command that has run, and has already said what a person must do.
var errAct = errors.New("a person must act")

// actIf returns errAct if a person must act, and otherwise nil.
func actIf(must bool) error {
	if must {
		return errAct
	}
	return nil
}

// errReported ends a command that has failed, and has already said how.
var errReported = errors.New("failed")

// interrupted is why the context of a command ends.
type interrupted struct{ signal os.Signal }

func (i interrupted) Error() string { return "stopped by a signal" }

func (i interrupted) code() int {
	if i.signal == os.Interrupt {
		return 130
	}
	return 143
}

// exit reports a command's error, and returns the exit code.
func (a *app) exit(ctx context.Context, err error) int {
	code := exitError
	signal, signalled := errors.AsType[interrupted](context.Cause(ctx))
	switch {
	case err == nil:
		return exitDone
	case errors.Is(err, errAct):
		return exitAct
	case errors.Is(err, errReported):
		return exitError
	case signalled && (errors.Is(err, context.Canceled) || errors.Is(err, signal)):
		code, err = signal.code(), signal
	case !a.began || isUsage(err):
		code = exitUsage
	}
	a.out.json = a.settings.json // A command line that was not understood may have asked for it too.
	if a.out.json && !a.out.printed {
		_ = a.out.print(map[string]string{"error": err.Error()}, nil) // The error below is the one that matters.
	}
	if code <= exitUsage && a.out.structured {
		a.out.log.Error(err.Error(), "exit", code)
	} else if code <= exitUsage {
		lines := strings.Split(strings.TrimSpace(err.Error()), "\n")
		for i, line := range lines {
			lines[i] = text.Safe(strings.ReplaceAll(line, "\t", "  "))
		}
		fmt.Fprintln(a.out.stderr, "spillway:", strings.Join(lines, "\n"))
	}
	return code
}

func isUsage(err error) bool {
	return errors.Is(err, spillway.ErrUsage) || errors.Is(err, store.ErrWhichSpill)
}
