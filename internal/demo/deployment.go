package demo

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/spillway/spillway/internal/concurrent"
	"github.com/spillway/spillway/internal/text"
)

// deployment stands in for an orchestrator's: it runs as many copies of a consumer as a file says, so that any shell can scale it.
type deployment struct {
	consumer
	name, file string
	// replicas is how many run from the start.
	replicas int
}

// scale returns the shell command that asks for n copies.
func (d *deployment) scale(n int) string { return fmt.Sprintf("echo %d > %s", n, d.file) }

// deploy follows the deployment's file until running ends, and then stops its copies.
func (in *incident) deploy(ctx, running context.Context, d *deployment) error {
	for n := d.replicas; running.Err() == nil; {
		copies, failed := errgroup.WithContext(running)
		working, stop := context.WithCancel(failed)
		for range n {
			copies.Go(func() error { return in.consume(ctx, working, &d.consumer) })
		}
		was := n
		for n == was && concurrent.Sleep(working, 20*time.Millisecond) == nil {
			content, _ := os.ReadFile(filepath.Join(in.dir, d.file)) // It may be absent, or half written.
			if asked, err := strconv.Atoi(strings.TrimSpace(string(content))); err == nil && strings.HasSuffix(string(content), "\n") {
				n = asked
			}
		}
		stop()
		if err := copies.Wait(); err != nil {
			return err
		}
		if n != was {
			in.narrator.interject(fmt.Sprintf(">> %s: %s, %s.", d.name, text.Plural(int64(n), "consumer"), d.state(n)))
		}
	}
	return nil
}

func (d *deployment) state(n int) string {
	if n == 0 {
		return "after " + text.Plural(d.handled.Load(), "order")
	}
	return "reading " + d.topic
}
