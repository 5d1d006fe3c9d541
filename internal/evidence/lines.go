package evidence

import (
	"bufio"
	"bytes"
	"errors"
	"io"
	"strings"

	"github.com/spillway/spillway/internal/text"
)

// maxLine is how much of a line is looked at. A JSON log has a whole stack trace in one, with the root cause last.
const maxLine = 1 << 20

// decode returns the text of r, and fails with errTooLarge past maxSize.
func decode(r io.Reader) io.Reader {
	return loneReturns{text.NewReader(&withoutHoles{Reader: bufio.NewReader(&limited{r, maxSize}), lineStart: true})}
}

type limited struct {
	io.Reader
	left int
}

func (l *limited) Read(p []byte) (int, error) {
	n, err := l.Reader.Read(p)
	l.left -= n
	if l.left < 0 {
		return 0, errTooLarge
	}
	return n, err
}

// withoutHoles drops the NULs before a line. A log that was rotated by copytruncate has one for each byte that was
// cut off, since its writer goes on at the old position.
type withoutHoles struct {
	*bufio.Reader
	lineStart bool
}

func (h *withoutHoles) Read(p []byte) (int, error) {
	const hole = "\x00\x00\x00\x00" // UTF-16 has fewer in a row.
	inHole := false
	if h.lineStart {
		start, err := h.Peek(len(hole))
		if err != nil && !errors.Is(err, io.EOF) {
			return 0, err
		}
		inHole = string(start) == hole
	}
	for len(p) > 0 {
		if _, err := h.Peek(1); err != nil {
			return 0, err
		}
		ahead, _ := h.Peek(h.Buffered()) // Neither this nor Discard can fail on what is buffered.
		if inHole && ahead[0] == 0 {
			_, _ = h.Discard(len(ahead) - len(bytes.TrimLeft(ahead, "\x00")))
			continue
		}
		if i := bytes.Index(ahead, []byte("\n\x00")); i >= 0 {
			ahead = ahead[:i+1]
		}
		n, _ := h.Discard(copy(p, ahead))
		h.lineStart = p[n-1] == '\n'
		return n, nil
	}
	return 0, nil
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

// eachLine calls f with the start of each line of decoded text, without colours.
func eachLine(decoded io.Reader, f func(line string)) error {
	lines := bufio.NewReaderSize(decoded, maxLine)
	for continued := false; ; {
		piece, err := lines.ReadSlice('\n')
		more := errors.Is(err, bufio.ErrBufferFull)
		if err != nil && !more && !errors.Is(err, io.EOF) {
			return err
		}
		if more {
			piece = text.WholeRunes(piece)
		}
		if !continued && len(piece) > 0 {
			f(text.StripColour(strings.ReplaceAll(strings.TrimSuffix(string(piece), "\n"), "\u00a0", " ")))
		}
		if errors.Is(err, io.EOF) {
			return nil
		}
		continued = more
	}
}
