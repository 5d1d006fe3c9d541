package progress

import (
	"io"
	"log/slog"
)

// NewLogged returns a meter that writes its messages, and its progress every few seconds, to a structured log.
func NewLogged(log *slog.Logger) *Meter {
	m := start(io.Discard, nil)
	m.writeMu.Lock()
	defer m.writeMu.Unlock()
	m.logger = log
	return m
}

// Write makes the meter a writer of whole lines, each as by Log.
func (m *Meter) Write(line []byte) (int, error) {
	m.Log("%s", line)
	return len(line), nil
}

// writePlain shows a reading where there is no terminal.
func (m *Meter) writePlain(r reading) {
	if m.logger == nil {
		m.write(r.plain() + "\n")
		return
	}
	m.logger.Info("progress", "step", r.Verb, "done", r.Done, "total", r.Total, "rate", r.rate, "note", r.Note)
}
