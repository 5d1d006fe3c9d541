package text

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math"
	"os"
	"strings"
	"sync"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// sniffSize is how much of a file's start decides what kind of file it is.
const sniffSize = 1024

var errBinary = errors.New("it is binary data, not text; unpack it if it is compressed, or save it as UTF-8")

// ReadFile returns a file's text as [NewReader] reads it. It refuses a folder,
// a binary file, and a file of more than limit bytes. The path may name a pipe.
// The error names the path, and is [fs.ErrNotExist] if nothing is there.
func ReadFile(path string, limit int64) (string, error) {
	content, err := readFile(path, limit)
	if err != nil {
		if named, ok := errors.AsType[*fs.PathError](err); ok {
			err = named.Err
		}
		return "", fmt.Errorf("read %s: %w", Safe(path), err)
	}
	return content, nil
}

func readFile(path string, limit int64) (string, error) {
	f, err := os.Open(path)
	if err != nil {
		return "", err
	}
	defer f.Close()
	info, err := f.Stat()
	if err != nil {
		return "", err
	}
	if info.IsDir() {
		return "", errors.New("it is a folder; name a file in it")
	}
	tooLarge := fmt.Errorf("it is larger than the limit of %s; check that it is the right file, or shorten it", Bytes(limit))
	if info.Mode().IsRegular() && info.Size() > limit {
		return "", tooLarge
	}
	raw := &io.LimitedReader{R: f, N: min(limit, math.MaxInt64-1) + 1} // A pipe has no size, and a file may grow.
	var content strings.Builder
	_, err = io.Copy(&content, NewReader(raw))
	switch {
	case err != nil:
		return "", err
	case raw.N <= 0:
		return "", tooLarge
	case strings.Contains(content.String(), "\x00"):
		return "", errBinary
	}
	return content.String(), nil
}

// NewReader reads text as editors and shells save it: UTF-8, or UTF-16 in
// either byte order, with or without a byte order mark. It yields UTF-8 with
// no mark, and LF in the place of CRLF. Other bytes, such as those of Latin-1,
// pass unchanged, since a guess at their encoding could alter them.
//
// The first Read waits for 1 KiB or the end, and fails if that is binary data.
func NewReader(r io.Reader) io.Reader {
	return lazyReader(sync.OnceValues(func() (io.Reader, error) {
		raw := bufio.NewReader(r)
		head, err := raw.Peek(sniffSize)
		rest := io.Reader(raw)
		if errors.Is(err, io.EOF) {
			rest = bytes.NewReader(head) // A terminal reports its end only once.
		} else if err != nil {
			return nil, err
		}
		decoder := unicode.BOMOverride(unmarkedDecoder(head))
		if start, _, _ := transform.Bytes(decoder, head); isBinary(start) {
			return nil, errBinary
		}
		return transform.NewReader(rest, transform.Chain(decoder, crlf{})), nil
	}))
}

// lazyReader reads from a reader that is made at the first Read.
type lazyReader func() (io.Reader, error)

func (open lazyReader) Read(p []byte) (int, error) {
	r, err := open()
	if err != nil {
		return 0, err
	}
	return r.Read(p)
}

// unmarkedDecoder knows UTF-16 by the zero byte that each ASCII character has
// in it, always on the same side.
func unmarkedDecoder(head []byte) transform.Transformer {
	var zeros [2]int
	for i, c := range head {
		if c == 0 {
			zeros[i%2]++
		}
	}
	order, most, other := unicode.LittleEndian, zeros[1], zeros[0]
	if other > most {
		order, most, other = unicode.BigEndian, other, most
	}
	if len(head)%2 != 0 || most <= len(head)/8 || other > most/4 {
		return transform.Nop
	}
	return unicode.UTF16(order, unicode.IgnoreBOM).NewDecoder()
}

// isBinary looks for a NUL, or for many of the control characters that no terminal uses.
func isBinary(b []byte) bool {
	odd := 0
	for _, c := range b {
		if c < '\a' || '\r' < c && c < ' ' && c != '\x1b' {
			odd++
		}
	}
	return bytes.IndexByte(b, 0) >= 0 || odd > max(1, len(b)/20)
}

// crlf drops each CR that an LF follows.
type crlf struct{ transform.NopResetter }

func (crlf) Transform(dst, src []byte, atEOF bool) (written, read int, err error) {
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
