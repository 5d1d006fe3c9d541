package cli

import (
	"encoding/json"
	"fmt"
	"io"
	"log/slog"
	"sync"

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
