package exectarget

import (
	"bufio"
	"bytes"
	"io"
	"os"
	"os/exec"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/spillway/spillway/internal/text"
)

const (
	closeWait = 3 * time.Second
	// pipeWait bounds the wait for a pipe that a process outside the copy's group keeps open.
	pipeWait       = 2 * time.Second
	maxAnswerBytes = 64 << 10
	maxStderrLine  = 4 << 10
)

// worker is one copy of the program.
type worker struct {
	cmd  *exec.Cmd
	tree *processTree
	// input is the copy's standard input. Its other end stays open here too, to show what the copy never read.
	input, inputEnd *os.File
	stderr          *lines
	// answers has the lines of its standard output, and is closed after the last.
	answers          chan []byte
	exited, quitting chan struct{}
	// answered belongs to the call that has the worker.
	answered bool

	stopping sync.Once
	stopped  atomic.Bool
	// unread, once it has stopped, is how many bytes of its input were left.
	unread int
}

func start(words []string, stderr func(string)) (_ *worker, err error) {
	w := &worker{
		cmd: exec.Command(words[0], words[1:]...), stderr: &lines{each: stderr},
		answers: make(chan []byte), exited: make(chan struct{}), quitting: make(chan struct{}),
	}
	if w.inputEnd, w.input, err = os.Pipe(); err != nil {
		return nil, err
	}
	output, outputEnd, err := os.Pipe()
	if err == nil {
		defer outputEnd.Close()
		w.cmd.Stdin, w.cmd.Stdout, w.cmd.Stderr, w.cmd.WaitDelay = w.inputEnd, outputEnd, w.stderr, pipeWait
		w.cmd.Env = append(os.Environ(), "PYTHONUNBUFFERED=1") // Python would keep its answers until it had 8 KB of them.
		w.tree, err = startTree(w.cmd)
	}
	if err != nil {
		for _, f := range []*os.File{w.input, w.inputEnd, output} {
			f.Close()
		}
		return nil, err
	}
	go w.readAnswers(output)
	go func() {
		_ = w.cmd.Wait() // ProcessState tells how it ended.
		w.stderr.flush()
		w.tree.kill() // What it has started would keep its output open.
		close(w.exited)
	}()
	return w, nil
}

// readAnswers passes lines on, and a line that is too long in pieces, which are no answers.
func (w *worker) readAnswers(output *os.File) {
	defer close(w.answers)
	defer output.Close()
	for reader := bufio.NewReaderSize(output, maxAnswerBytes); ; {
		line, _, err := reader.ReadLine()
		if err != nil {
			return
		}
		if len(bytes.TrimSpace(line)) > 0 {
			select {
			case w.answers <- bytes.Clone(line):
			case <-w.quitting:
			}
		}
	}
}

// stop closes the copy's input, gives it so long to end, and kills it and all that it has started.
func (w *worker) stop(wait time.Duration) {
	w.stopping.Do(func() {
		w.stopped.Store(true)
		close(w.quitting)
		w.input.Close()
		select {
		case <-w.exited:
		case <-time.After(wait):
			w.tree.kill()
			_ = w.cmd.Process.Kill() // It may have left its group.
			<-w.exited
		}
		unread, _ := io.Copy(io.Discard, w.inputEnd)
		w.unread = int(unread)
		w.inputEnd.Close()
	})
}

// lines passes on what a copy writes to its standard error.
type lines struct {
	each    func(string)
	partial []byte
	// last is the latest line. It may be read once the copy has exited.
	last string
}

func (l *lines) Write(b []byte) (int, error) {
	for _, c := range b {
		if c == '\n' {
			l.flush()
			continue
		}
		l.partial = append(l.partial, c)
		// A long line is passed on in pieces, each of which ends with a whole character.
		if len(l.partial) >= maxStderrLine && len(text.WholeRunes(l.partial)) == len(l.partial) || len(l.partial) == 2*maxStderrLine {
			l.flush()
		}
	}
	return len(b), nil
}

func (l *lines) flush() {
	line := strings.ReplaceAll(strings.TrimRight(string(l.partial), " \r"), "\t", "    ")
	l.partial = l.partial[:0]
	if line == "" {
		return
	}
	l.last = line
	if l.each != nil {
		l.each(text.Safe(line))
	}
}
