package cli

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"log/slog"
	"os"
	"strings"
	"sync"
	"time"

	"golang.org/x/term"

	"github.com/spillway/spillway/drain"
	"github.com/spillway/spillway/internal/concurrent"
	"github.com/spillway/spillway/internal/errkind"
	"github.com/spillway/spillway/internal/status"
	"github.com/spillway/spillway/internal/text"
	"github.com/spillway/spillway/internal/text/progress"
)

// printer is the terminal of one run: its result, its messages, its progress and its questions.
type printer struct {
	stdin          io.Reader
	stdout, stderr io.Writer
	// json means that the result is one JSON document, and printed that the result is out.
	json, printed bool
	meter         *progress.Meter
	// log is nil where the log is plain text and has no debug lines. If structured, it is JSON.
	log        *slog.Logger
	structured bool
	// told holds the messages of notifyOnce.
	told sync.Map
}

// notify tells the person of something while the command runs.
func (p *printer) notify(message string) { p.meter.Log("%s", message) }

// notifyOnce is notify for what a command may come across again.
func (p *printer) notifyOnce(message string) {
	if _, told := p.told.LoadOrStore(message, true); !told {
		p.notify(message)
	}
}

// print writes the command's result: v with --json, and otherwise what human writes.
func (p *printer) print(v any, human func(w io.Writer)) error {
	if p.meter != nil {
		p.meter.Close()
	}
	p.printed = true
	if !p.json {
		human(p.stdout)
		return nil
	}
	b, err := json.Marshal(v)
	if err == nil {
		_, err = fmt.Fprintf(p.stdout, "%s\n", b)
	}
	return err
}

// show prints what read returns, for JSON and for people; or, to watch, reads and prints at each interval until it is interrupted.
func (p *printer) show(ctx context.Context, watch bool, interval time.Duration, read func(context.Context) (any, func(io.Writer), error)) error {
	if watch && p.json {
		return errkind.Usage("--json prints one document, and --watch never ends: run the command in a loop instead")
	}
	for {
		v, write, err := read(ctx)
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
		if err := concurrent.Sleep(ctx, interval); err != nil {
			return err
		}
	}
}

func isTerminal(stream any) bool {
	f, ok := stream.(*os.File)
	return ok && term.IsTerminal(int(f.Fd()))
}

// confirm asks a question, unless --yes has answered it. Anything but yes is an error that exits 2.
func (p *printer) confirm(ctx context.Context, question string, yes bool) error {
	if yes {
		return nil
	}
	if !isTerminal(p.stdin) {
		return errkind.Usage("%s There is no terminal to ask on, so nothing was changed. To go ahead, add --yes", question)
	}
	p.meter.Yield()
	fmt.Fprintf(p.stderr, "%s [y/N] ", question)
	answer := make(chan string, 1)
	go func() {
		line, _ := bufio.NewReader(p.stdin).ReadString('\n') // The end of the input is a no.
		answer <- strings.ToLower(strings.TrimSpace(line))
	}()
	select {
	case <-ctx.Done():
		fmt.Fprintln(p.stderr)
		return ctx.Err()
	case word := <-answer:
		if word == "y" || word == "yes" {
			return nil
		}
		return errkind.Usage("the answer was not yes, so nothing was changed")
	}
}

// progressAs shows a command's progress under a verb.
func (p *printer) progressAs(verb string) func(drain.Progress) {
	return func(at drain.Progress) {
		p.meter.Update(progress.Step{Verb: verb, Done: at.Done, Total: at.Total, Note: at.Note})
	}
}

func writeSteps(w io.Writer, steps []status.Step) {
	for _, s := range steps {
		paragraph(w, "%s", s.Why)
		if s.Command != "" {
			fmt.Fprintln(w, "  "+s.Command)
		}
	}
}

// say writes a paragraph, folded at 100 columns or the width of a narrower terminal.
func say(w io.Writer, format string, args ...any) {
	columns := 100
	if f, ok := w.(*os.File); ok {
		if width, _, err := term.GetSize(int(f.Fd())); err == nil && width > 0 {
			columns = min(columns, width-1)
		}
	}
	fmt.Fprintln(w, text.Wrap(fmt.Sprintf(format, args...), columns))
}

// paragraph is say after an empty line.
func paragraph(w io.Writer, format string, args ...any) {
	fmt.Fprintln(w)
	say(w, format, args...)
}

// showEach returns what show makes of each item.
func showEach[T any](items []T, show func(T) string) []string {
	words := make([]string, len(items))
	for i, item := range items {
		words[i] = show(item)
	}
	return words
}
