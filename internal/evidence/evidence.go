// Package evidence finds causes of lag on the consumer's side: in Java thread
// dumps, a running JVM, a log, a dependency's latency and the consumer's settings.
//
// Any of these may hold secrets, so a finding quotes only names of classes,
// frames and threads, and numbers. It never quotes a message or a setting's text.
package evidence

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"time"

	"github.com/spillway/spillway/internal/text"
)

// maxSize is the largest log or thread dump that is read.
const maxSize = 256 << 20

// maxLine is how much of a line is looked at.
const maxLine = 16 << 10

// slow is the mean time of a record or a call from which it is named as a cause.
const slow = 500 * time.Millisecond

var errTooLarge = fmt.Errorf("it is larger than the limit of %s; give its end, as in: tail -c 200000000 FILE > end.log", text.Bytes(maxSize))

// ReadFile hands the file at path to parse, or stdin if path is "-". Its error names the file.
func ReadFile[T any](ctx context.Context, path string, stdin io.Reader, parse func(io.Reader) (T, error)) (result T, err error) {
	name := text.Safe(path)
	defer func() {
		if err != nil {
			err = fmt.Errorf("read %s: %w", name, text.WithoutPath(err))
		}
	}()
	if path == "-" {
		name = "standard input"
		return parse(cancellable{ctx, stdin})
	}
	f, err := os.Open(path)
	if err != nil {
		return result, err
	}
	defer f.Close()
	switch info, err := f.Stat(); {
	case err != nil:
		return result, err
	case info.IsDir():
		return result, errors.New("it is a folder; name a file in it")
	case info.Size() > maxSize:
		return result, errTooLarge
	}
	return parse(cancellable{ctx, f})
}

type cancellable struct {
	ctx context.Context
	io.Reader
}

func (c cancellable) Read(p []byte) (int, error) {
	if err := c.ctx.Err(); err != nil {
		return 0, err
	}
	return c.Reader.Read(p)
}

// loneReturns makes a line end of each CR. Otherwise a file with no other would be one line, and cut at maxLine.
type loneReturns struct{ io.Reader }

func (r loneReturns) Read(p []byte) (int, error) {
	n, err := r.Reader.Read(p)
	for i, c := range p[:n] {
		if c == '\r' {
			p[i] = '\n'
		}
	}
	return n, err
}

// eachLine calls f with the start of each line, trimmed.
func eachLine(r io.Reader, f func(line string)) error {
	limited := &io.LimitedReader{R: r, N: maxSize + 1}
	lines := bufio.NewReaderSize(loneReturns{text.NewReader(limited)}, maxLine)
	for continued := false; ; {
		piece, more, err := lines.ReadLine()
		switch {
		case limited.N == 0:
			return errTooLarge
		case errors.Is(err, io.EOF):
			return nil
		case err != nil:
			return err
		case !continued:
			f(strings.TrimSpace(strings.ReplaceAll(string(piece), "\u00a0", " ")))
		}
		continued = more
	}
}

func plural(n int, noun string) string { return text.Plural(int64(n), noun) }

// throughput says what a time for each record allows.
func throughput(each time.Duration) string {
	each = max(each, time.Microsecond)
	return fmt.Sprintf("one thread handles at most %s, and 1,000/s take %s",
		text.Rate(1/each.Seconds()), text.Plural(int64((each+time.Millisecond-1)/time.Millisecond), "thread"))
}
