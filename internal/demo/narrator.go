package demo

import (
	"context"
	"fmt"
	"io"
	"os"
	"runtime"
	"strings"
	"sync"
	"time"

	"golang.org/x/term"

	"github.com/spillway/spillway/internal/concurrent"
	"github.com/spillway/spillway/internal/text"
)

const (
	maxColumns = 80
	// readingTime lets a person take in one chapter before the next scrolls it away.
	readingTime = 1400 * time.Millisecond

	bold, dim, green, yellow, cyan = "1", "2", "1;32", "33", "1;36"
)

// narrator writes the story. It is also where a command's output goes when
// that is no file, so it is safe for concurrent use.
type narrator struct {
	mu      sync.Mutex
	w       io.Writer
	failure error

	columns                   int
	terminal, escapes, colour bool
}

func newNarrator(w io.Writer) *narrator {
	n := &narrator{w: w, columns: maxColumns}
	if f, ok := w.(*os.File); ok && term.IsTerminal(int(f.Fd())) {
		n.terminal = true
		// Of the consoles of Windows, only Windows Terminal is sure to know escapes.
		n.escapes = os.Getenv("TERM") != "dumb" && (runtime.GOOS != "windows" || os.Getenv("WT_SESSION") != "")
		n.colour = n.escapes && os.Getenv("NO_COLOR") == ""
		if columns, _, err := term.GetSize(int(f.Fd())); err == nil && columns > 0 {
			n.columns = min(columns, maxColumns)
		}
	}
	return n
}

func (n *narrator) Write(b []byte) (int, error) {
	n.mu.Lock()
	defer n.mu.Unlock()
	written, err := n.w.Write(b)
	if err != nil {
		n.failure = fmt.Errorf("write the demo's output: %w", err)
	}
	return written, err
}

// output returns what a command must write to so that it reaches w. A file is
// handed over as it is, so that the command can tell a terminal.
func (n *narrator) output(w io.Writer) io.Writer {
	if _, isFile := w.(*os.File); !isFile && w == n.w {
		return n
	}
	return w
}

func (n *narrator) styled(style, s string) string {
	if !n.colour {
		return s
	}
	return "\x1b[" + style + "m" + s + "\x1b[0m"
}

func (n *narrator) line(s string) { fmt.Fprintln(n, s) }

func (n *narrator) heading(title string) {
	rule := strings.Repeat("-", max(n.columns-len(title)-5, 2))
	n.line("\n" + n.styled(dim, "-- ") + n.styled(cyan, title) + n.styled(dim, " "+rule))
}

// say writes a paragraph.
func (n *narrator) say(format string, args ...any) {
	n.line(text.Wrap(fmt.Sprintf(format, args...), n.columns-1))
}

// interject writes a line while a command may be drawing its bar, which it will draw again below.
func (n *narrator) interject(s string) {
	s = n.styled(yellow, s)
	if n.escapes {
		s = "\r\x1b[J" + s
	}
	n.line(s)
}

// pause waits if a person is reading. It fails once nobody can read any more.
func (n *narrator) pause(ctx context.Context) error {
	n.mu.Lock()
	failure := n.failure
	n.mu.Unlock()
	if failure != nil {
		return failure
	}
	if n.terminal {
		return concurrent.Sleep(ctx, readingTime)
	}
	return ctx.Err()
}
