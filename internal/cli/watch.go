package cli

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"os"
	"strings"
	"time"

	"golang.org/x/term"

	"github.com/spillway/spillway/internal/errkind"
)

// look takes one look at something, and returns it for JSON and for people.
type look func(context.Context) (any, func(io.Writer), error)

// show prints one look; or, to watch, a new one at each interval until it is interrupted.
func (p *printer) show(ctx context.Context, watch bool, interval time.Duration, take look) error {
	if watch && p.json {
		return errkind.Usage("--json prints one document, and --watch never ends: run the command in a loop instead")
	}
	for {
		v, write, err := take(ctx)
		if err != nil {
			return err
		}
		if !watch {
			return p.print(v, write)
		}
		var screen bytes.Buffer
		fmt.Fprintf(&screen, "%s  (Ctrl-C to stop)\n\n", time.Now().Format(time.TimeOnly))
		write(&screen)
		if isTerminal(p.stdout) { // Home, then each line over the old one, so that nothing flickers.
			fmt.Fprint(p.stdout, "\x1b[H"+strings.ReplaceAll(screen.String(), "\n", "\x1b[K\n")+"\x1b[J")
		} else {
			fmt.Fprintln(p.stdout, screen.String())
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
