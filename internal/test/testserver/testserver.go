// Package testserver gives tests the real servers that Spillway talks to:
// Apache Kafka and PostgreSQL, on loopback ports. The shared ones run in
// containers where a local Docker engine answers, and as local processes
// otherwise; TEST_SERVERS=docker or local decides instead. A server that one
// test has to itself is always a local process, so that it can read the test's
// files and be killed.
//
// A test that needs one is skipped under -short and at no other time: if the
// server cannot be had, the test fails and says what to install.
package testserver

import (
	"context"
	"fmt"
	"io"
	"os"
	"sync"
	"testing"
	"time"
)

// waitLimit bounds each wait for a server. It is sized for a machine that is
// busy with several test binaries; a server that has exited is noticed at once.
const waitLimit = 3 * time.Minute

// Main runs a package's tests and then stops the servers that they shared:
//
//	func TestMain(m *testing.M) { os.Exit(testserver.Main(m)) }
func Main(m *testing.M) int {
	code := m.Run()
	for resource := range sharedResources.Range {
		if err := resource.(io.Closer).Close(); err != nil {
			fmt.Fprintln(os.Stderr, "testserver:", err)
			code = max(code, 1)
		}
	}
	return code
}

// sharedResources is the set of what [Main] closes. Holding a scratch folder here also keeps its cleaner waiting.
var sharedResources sync.Map

// shared returns the function that gives a test binary's one server of a kind. A failure
// to start is remembered, so that every test reports it and only the first waits for it.
func shared[S io.Closer](start func(inContainer bool) (S, error)) func() (S, error) {
	return sync.OnceValues(func() (server S, err error) {
		inContainer, err := inContainers()
		if err != nil {
			return server, err
		}
		if server, err = start(inContainer); err == nil {
			sharedResources.Store(server, true)
		}
		return server, err
	})
}

// A node is one running copy of a server, in a process or a container. It
// keeps its ports and its data from one start to the next.
type node interface {
	// start launches the server, unless it runs, and does not wait for it.
	start(ctx context.Context) error
	// kill ends the server as a crash would, and returns once it is gone.
	kill() error
	// remove kills the server for good.
	remove() error
	// crashed returns an error if the server ended without being killed.
	crashed() error
	// logTail returns the end of the server's output.
	logTail() string
}

// await calls check until it succeeds, a node crashes or waitLimit has passed.
func await(ctx context.Context, what string, nodes []node, check func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(ctx, waitLimit)
	defer cancel()
	for {
		attempt, done := context.WithTimeout(ctx, 10*time.Second)
		err := check(attempt)
		done()
		if err == nil {
			return nil
		}
		for _, n := range nodes {
			if crash := n.crashed(); crash != nil {
				return fmt.Errorf("wait for %s: %w\n%s", what, crash, n.logTail())
			}
		}
		select {
		case <-time.After(50 * time.Millisecond):
		case <-ctx.Done():
			var logs string
			for _, n := range nodes {
				logs += "\n" + n.logTail()
			}
			return fmt.Errorf("gave up waiting for %s: %w%s", what, err, logs)
		}
	}
}

func skipIfShort(t testing.TB, need string) {
	t.Helper()
	if testing.Short() {
		t.Skipf("needs %s; run without -short", need)
	}
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatalf("testserver: %v", err)
	}
}

// closeAfter returns a server that must have started without an error, and closes it when the test ends.
func closeAfter[S io.Closer](t testing.TB, server S, err error) S {
	t.Helper()
	must(t, err)
	t.Cleanup(func() { must(t, server.Close()) })
	return server
}

// tail keeps the end of a log, where the cause of a failure is.
func tail(log []byte) string {
	return string(log[max(0, len(log)-4096):])
}
