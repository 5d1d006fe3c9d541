package cli

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"runtime/debug"
	"strings"
	"syscall"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/store"
	"github.com/spillway/spillway/internal/text"
)

// softMemory makes the garbage collector work harder before the process reaches 256 MB.
const softMemory = 150 << 20

// collectLessOften spends some of the room below softMemory on speed. A drain's or a replay's
// heap is small and its garbage plentiful, so it would otherwise be collected many times a second.
func collectLessOften() {
	if os.Getenv("GOGC") == "" {
		debug.SetGCPercent(400)
	}
}

// Main runs the program on the arguments and streams of this process, and returns its exit code.
// Without a version, Go's own stamp stands in.
func Main(version string) int {
	if os.Getenv("GOMEMLIMIT") == "" {
		debug.SetMemoryLimit(softMemory)
	}
	ctx, stop := context.WithCancelCause(context.Background())
	signals := make(chan os.Signal, 2)
	signal.Notify(signals, os.Interrupt, syscall.SIGTERM)
	go func() {
		stop(interrupted{<-signals})
		os.Exit(interrupted{<-signals}.code()) // A second signal does not wait. That is as safe as any crash.
	}()
	if !signal.Ignored(syscall.SIGHUP) { // A lost terminal stops a command cleanly, however often it says so.
		hangups := make(chan os.Signal, 1)
		signal.Notify(hangups, syscall.SIGHUP)
		go func() { stop(interrupted{<-hangups}) }()
	}
	a := newApp(os.Args[1:], os.Stdin, os.Stdout, os.Stderr)
	a.version = version
	return a.run(ctx)
}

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

// stoppedBy returns the signal, if err is no more than a command's answer to one.
func stoppedBy(ctx context.Context, err error) (interrupted, bool) {
	signal, signalled := errors.AsType[interrupted](context.Cause(ctx))
	return signal, signalled && (errors.Is(err, context.Canceled) || errors.Is(err, signal))
}

// exit reports a command's error, and returns the exit code.
func (a *app) exit(ctx context.Context, err error) int {
	code := exitError
	signal, stopped := stoppedBy(ctx, err)
	switch {
	case err == nil:
		return exitDone
	case errors.Is(err, errAct):
		return exitAct
	case errors.Is(err, errReported):
		return exitError
	case stopped:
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
		lines := strings.Split(strings.ReplaceAll(strings.TrimSpace(err.Error()), "\t", "  "), "\n")
		fmt.Fprintln(a.out.stderr, "spillway:", strings.Join(showEach(lines, text.Safe), "\n"))
	}
	return code
}

func isUsage(err error) bool {
	return errors.Is(err, spillway.ErrUsage) || errors.Is(err, store.ErrWhichSpill)
}
