// Spillway drains a consumer's backlog into a SQL store, replays it in key
// order, and accounts for every record. Run it without arguments for its commands.
package main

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

func main() {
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
	os.Exit(run(ctx, os.Args[1:], os.Stdin, os.Stdout, os.Stderr))
}
