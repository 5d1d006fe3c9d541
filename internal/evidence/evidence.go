// Package evidence finds causes of lag on the consumer's side: in Java thread
// dumps, a running JVM, a log, a dependency's latency and the consumer's settings.
//
// Any of these may hold secrets, so a finding quotes only numbers, times, and names: of classes,
// frames, threads, groups, profiles and settings. It never quotes a message or another value.
package evidence

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"time"

	"github.com/spillway/spillway/internal/text"
)

// maxSize is the largest log or thread dump that is read.
const maxSize = 256 << 20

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

func plural(n int, noun string) string { return text.Plural(int64(n), noun) }

// throughput says what a time for each record allows.
func throughput(each time.Duration) string {
	each = max(each, time.Microsecond)
	return fmt.Sprintf("one thread handles at most %s, and 1,000/s take %s",
		text.Rate(1/each.Seconds()), text.Plural(int64((each+time.Millisecond-1)/time.Millisecond), "thread"))
}
