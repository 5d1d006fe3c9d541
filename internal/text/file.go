package text

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math"
	"os"

	"github.com/samber/lo"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// BOM is the byte order mark. Joined files and pasted lines have it in their middle.
const BOM = "\uFEFF"

// checkedSize is how much of a stream's start must look like text.
const checkedSize = 1024

// ErrBinary refuses input that is not text. UTF-16 without a mark is among it, since each ASCII character has a zero byte there.
var ErrBinary = errors.New("it is binary data, or UTF-16 without a byte order mark; unpack it if it is compressed, or save it as UTF-8")

// ReadFile returns a file's text as [NewReader] reads it. It refuses a folder,
// a binary file, and a file of more than limit bytes. The path may name a pipe.
// The error names the path, and is [fs.ErrNotExist] if nothing is there.
func ReadFile(path string, limit int64) (string, error) {
	content, err := ReadBytes(path, limit)
	if err == nil {
		content, err = io.ReadAll(NewReader(bytes.NewReader(content)))
	}
	if err == nil && bytes.IndexByte(content, 0) >= 0 {
		err = ErrBinary
	}
	if err != nil {
		return "", fmt.Errorf("read %s: %w", Safe(path), err)
	}
	return string(content), nil
}

// WithoutPath drops the path that package os puts, unescaped, in its errors.
func WithoutPath(err error) error {
	if e, ok := errors.AsType[*fs.PathError](err); ok {
		return e.Err
	}
	return err
}

// ReadBytes is [ReadFile] for a file whose bytes must stay as they are. The error does not name the path.
func ReadBytes(path string, limit int64) ([]byte, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, WithoutPath(err)
	}
	defer f.Close()
	if info, err := f.Stat(); err == nil && info.IsDir() {
		return nil, errors.New("it is a folder; name a file in it")
	}
	content, err := io.ReadAll(io.LimitReader(f, min(limit, math.MaxInt64-1)+1))
	if int64(len(content)) > limit {
		return nil, fmt.Errorf("it is larger than the limit of %s; check that it is the right file, or shorten it", Bytes(limit))
	}
	return content, WithoutPath(err)
}

// NewReader is where bytes become text. It reads UTF-8, and UTF-16 that begins
// with a byte order mark. It yields UTF-8 with no mark, and LF in the place of
// CRLF. Other bytes, such as those of Latin-1, pass unchanged, since a guess at
// their encoding could alter them.
//
// The first Read waits for 1 KiB or the end, and returns [ErrBinary] if that is not text.
func NewReader(r io.Reader) io.Reader {
	return transform.NewReader(r, transform.Chain(unicode.BOMOverride(transform.Nop), &refuseBinary{}, crlf{}))
}

// TrimBOM returns s without a leading [BOM]. It is for what must keep its
// bytes, such as a record's value: unlike [NewReader], it decodes and copies nothing.
func TrimBOM[T string | []byte](s T) T {
	if len(s) >= len(BOM) && string(s[:len(BOM)]) == BOM {
		return s[len(BOM):]
	}
	return s
}

// refuseBinary passes its input on unchanged, unless that begins with binary data.
type refuseBinary struct{ checked bool }

func (t *refuseBinary) Reset() { t.checked = false }

func (t *refuseBinary) Transform(dst, src []byte, atEOF bool) (written, read int, err error) {
	switch {
	case t.checked:
	case len(src) < checkedSize && !atEOF:
		return 0, 0, transform.ErrShortSrc
	case isBinary(src[:min(len(src), checkedSize)]):
		return 0, 0, ErrBinary
	}
	t.checked = true
	return transform.Nop.Transform(dst, src, atEOF)
}

// isBinary looks for a NUL, or for many of the control characters that no terminal uses.
func isBinary(b []byte) bool {
	odd := lo.CountBy(b, func(c byte) bool { return c < '\a' || '\r' < c && c < ' ' && c != '\x1b' })
	return bytes.IndexByte(b, 0) >= 0 || odd > max(1, len(b)/20)
}

// crlf drops each CR that an LF follows.
type crlf struct{ transform.NopResetter }

func (crlf) Transform(dst, src []byte, atEOF bool) (written, read int, err error) {
	if len(src) <= len(dst) && bytes.IndexByte(src, '\r') < 0 {
		return copy(dst, src), len(src), nil
	}
	for ; read < len(src); read++ {
		if src[read] == '\r' {
			if read+1 == len(src) && !atEOF {
				return written, read, transform.ErrShortSrc
			}
			if read+1 < len(src) && src[read+1] == '\n' {
				continue
			}
		}
		if written == len(dst) {
			return written, read, transform.ErrShortDst
		}
		dst[written] = src[read]
		written++
	}
	return written, read, nil
}
