package main

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"os"
	"strings"
	"time"

	"golang.org/x/term"
)

// look takes one look at something, and returns it for JSON and for people.
type look func(context.Context) (any, func(io.Writer), error)

// show prints one look; or, to watch, a new one at each interval until it is interrupted.
func (a *app) show(ctx context.Context, watch bool, interval time.Duration, take look) error {
	if watch && a.json {
		return usage("--json prints one document, and --watch never ends: run the command in a loop instead")
	}
	for {
		v, write, err := take(ctx)
		if err != nil {
			return err
		}
		if !watch {
			return a.print(v, write)
		}
		var screen bytes.Buffer
		fmt.Fprintf(&screen, "%s  (Ctrl-C to stop)\n\n", time.Now().Format(time.TimeOnly))
		write(&screen)
		if isTerminal(a.stdout) { // Home, then each line over the old one, so that nothing flickers.
			fmt.Fprint(a.stdout, "\x1b[H"+strings.ReplaceAll(screen.String(), "\n", "\x1b[K\n")+"\x1b[J")
		} else {
			fmt.Fprintln(a.stdout, screen.String())
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(interval):
		}
	}
}

func isTerminal(stream any) bool {
	f, ok := stream.(*os.File)
	return ok && term.IsTerminal(int(f.Fd()))
}
