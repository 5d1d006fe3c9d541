// Package progress shows how far a long command has come: a bar on a terminal,
// and plain lines elsewhere.
package progress

import (
	"fmt"
	"io"
	"log/slog"
	"os"
	"strings"
	"sync"
	"time"

	"golang.org/x/term"

	"github.com/spillway/spillway/internal/text"
)

const (
	redrawEvery = 200 * time.Millisecond
	plainEvery  = 5 * time.Second

	// eraseDown also clears the rows into which a narrowed terminal has folded the bar.
	eraseDown = "\r\x1b[J"
)

// Step is where the work stands.
type Step struct {
	// Verb, such as "Draining", leads the line. A new one starts the rate afresh.
	Verb string
	// Total is 0 if it is unknown.
	Done, Total int64
	// Note says what the work is waiting for, if anything.
	Note string
	// Idle means that there is no work just now, so that standing still is no stall.
	Idle bool
	// Pace, unless it is nil, is shown in the place of the meter's own measurement.
	Pace *Pace
}

// Pace is the speed of work that measures itself, and knows better what is a stall.
type Pace struct {
	// Rate is 0 for work that stands still, and SecondsLeft is 0 if it is unknown.
	Rate, SecondsLeft float64
	// Measuring means that neither is known yet.
	Measuring bool
}

// Meter shows the latest Step. It is safe for concurrent use.
type Meter struct {
	w      io.Writer
	logger *slog.Logger // If set, it takes the place of w.
	// columns is nil unless w is a terminal.
	columns func() int
	colour  bool

	// mu is never held while writing, so a blocked terminal does not block Update.
	mu      sync.Mutex
	step    Step
	started bool
	pace    pace

	writeMu sync.Mutex
	closed  bool
	stop    chan struct{}
}

// New returns a meter, which shows nothing before the first Update. It must be closed.
func New(w io.Writer) *Meter {
	f, ok := w.(*os.File)
	if !ok || os.Getenv("TERM") == "dumb" || !term.IsTerminal(int(f.Fd())) || !enableEscapes(f) {
		return start(w, nil, nil)
	}
	return start(w, func() int {
		if columns, _, err := term.GetSize(int(f.Fd())); err == nil && columns > 0 {
			return columns
		}
		return 80
	}, nil)
}

// NewLogged returns a meter that writes its messages, and its progress every few seconds, to a structured log.
func NewLogged(log *slog.Logger) *Meter { return start(io.Discard, nil, log) }

func start(w io.Writer, columns func() int, logger *slog.Logger) *Meter {
	m := &Meter{w: w, columns: columns, logger: logger, colour: os.Getenv("NO_COLOR") == "", stop: make(chan struct{})}
	every := plainEvery
	if columns != nil {
		every = redrawEvery
	}
	go func() {
		ticker := time.NewTicker(every)
		defer ticker.Stop()
		for {
			select {
			case <-m.stop:
				return
			case <-ticker.C:
				m.tick()
			}
		}
	}()
	return m
}

// Update records where the work stands. It writes nothing itself.
func (m *Meter) Update(s Step) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if s.Verb != m.step.Verb || s.Done < m.step.Done {
		m.pace = pace{}
	}
	m.step, m.started = s, true
	m.pace.add(time.Now(), s)
}

// Log writes a message above the bar, with any control codes but newlines escaped.
func (m *Meter) Log(format string, args ...any) {
	var message string
	for line := range strings.SplitSeq(strings.TrimRight(fmt.Sprintf(format, args...), "\n"), "\n") {
		// A folded command could not be pasted.
		line = text.Safe(line)
		if m.columns != nil && !strings.Contains(line, "spillway ") {
			line = text.Wrap(line, m.columns()-1)
		}
		message += line + "\n"
	}
	m.writeMu.Lock()
	defer m.writeMu.Unlock()
	if m.logger != nil {
		m.logger.Info(strings.TrimSuffix(message, "\n"))
	} else if r, ok := m.read(); ok && m.columns != nil && !m.closed {
		message = eraseDown + message + m.bar(r)
	}
	m.write(message)
}

// Write makes the meter a writer of whole lines, each as by Log.
func (m *Meter) Write(line []byte) (int, error) {
	m.Log("%s", line)
	return len(line), nil
}

// Yield frees the terminal for a question. A meter that has shown nothing yet stays open for the work that follows.
func (m *Meter) Yield() {
	if _, shown := m.read(); shown {
		m.Close()
	}
}

// Close writes the last line, and leaves the cursor below it. After it only Log writes.
func (m *Meter) Close() {
	m.writeMu.Lock()
	defer m.writeMu.Unlock()
	if m.closed {
		return
	}
	m.closed = true
	close(m.stop)
	r, ok := m.read()
	switch last := (reading{Step: r.Step}); { // A run that has ended has no rate and no time left.
	case ok && m.columns != nil:
		m.write(m.bar(last) + "\n")
	case ok:
		m.writePlain(last)
	}
}

func (m *Meter) tick() {
	m.writeMu.Lock()
	defer m.writeMu.Unlock()
	switch r, ok := m.read(); {
	case !ok || m.closed:
	case m.columns != nil:
		m.write(m.bar(r))
	default:
		m.writePlain(r)
	}
}

func (m *Meter) read() (reading, bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if !m.started {
		return reading{}, false
	}
	return m.pace.read(time.Now(), m.step), true
}

// bar leaves the cursor at the start of the line, where it stays however a
// resize folds the rest. The last column stays free, as some terminals wrap there.
func (m *Meter) bar(r reading) string {
	return eraseDown + r.fit(m.columns()-1, m.colour) + "\r"
}

// writePlain shows a reading where there is no terminal.
func (m *Meter) writePlain(r reading) {
	if m.logger == nil {
		m.write(r.plain() + "\n")
		return
	}
	m.logger.Info("progress", "step", r.Verb, "done", r.Done, "total", r.Total, "rate", r.rate, "note", r.Note)
}

// write ignores errors: work does not stop because nobody is watching.
func (m *Meter) write(s string) { _, _ = io.WriteString(m.w, s) }
