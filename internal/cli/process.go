package cli

import (
	"context"
	"os"
	"os/signal"
	"runtime/debug"
	"syscall"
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
