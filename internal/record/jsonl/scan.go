package jsonl

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"strings"
	"unicode"

	"github.com/valyala/fastjson"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/text"
)

// largestObject holds Kafka's largest record in base64.
const largestObject = 160 << 20

// mostItems bounds the memory of a parsed object, which each item costs whatever its size.
const mostItems = 1_000_000

// betweenObjects is what may stand between objects beside white space: an array's
// punctuation, and the invisible characters that joining and pasting files leave.
const betweenObjects = "[],\u200B\x1a" + text.BOM

// Scanner reads records from JSON objects. Beside one to a line, it takes what
// editors and jq make of that: any of [text.NewReader]'s encodings, blank
// lines, indented objects, and an array of them.
type Scanner struct {
	r      *bufio.Reader
	object []byte
	at     int
	parser parser
	// Line is where the last object, or the fault, began, and Size is that object's bytes.
	Line, Size int
}

// NewScanner returns a scanner of r.
func NewScanner(r io.Reader) *Scanner {
	r = bufio.NewReaderSize(r, 256<<10) // The decoder asks for 4 KiB at a time.
	return &Scanner{r: bufio.NewReaderSize(text.NewReader(r), 64<<10), at: 1}
}

// Next returns the next record as [ParseRecord] reads it, and its letter if it has one; or io.EOF.
func (s *Scanner) Next() (r spillway.Record, l *Letter, err error) {
	parsed, err := s.next()
	if s.Size = len(s.object); err == nil {
		r, err = s.parser.record(s.object, parsed)
	}
	if err == nil {
		l, err = s.parser.letter()
	}
	return r, l, err
}

// next fills s.object, and parses it.
func (s *Scanner) next() (*fastjson.Value, error) {
	for {
		s.Line = s.at
		switch c, _, err := s.r.ReadRune(); {
		case err != nil:
			return nil, err
		case c == '{':
			return s.rest()
		case c == '\n':
			s.at++
		case c == '`': // The fence around a paste from a chat, with the name of its language.
			for next, _ := s.r.Peek(1); len(next) > 0 && next[0] != '\n' && next[0] != '{'; next, _ = s.r.Peek(1) {
				_, _ = s.r.Discard(1) // It has been peeked.
			}
		case !unicode.IsSpace(c) && !strings.ContainsRune(betweenObjects, c):
			return nil, fmt.Errorf("it has %q where a JSON object should begin with {. The form is JSON Lines, and not CSV", c)
		}
	}
}

func (s *Scanner) rest() (*fastjson.Value, error) {
	s.object = append(s.object[:0], '{')
	buffered, _ := s.r.Peek(s.r.Buffered())
	if end := bytes.IndexByte(buffered, '\n'); end > 0 && buffered[end-1] == '}' { // Mostly the object is just this line.
		s.object = append(s.object, buffered[:end]...)
		if parsed, err := s.parser.json.ParseBytes(s.object); err == nil {
			_, _ = s.r.Discard(end) // They have been peeked.
			return parsed, nil
		}
		s.object = s.object[:1]
	}
	inString, escaped, depth, items, last := false, false, 1, 0, byte('{')
	for depth > 0 {
		if _, err := s.r.Peek(1); errors.Is(err, io.EOF) {
			return nil, errCutShort
		} else if err != nil {
			return nil, err
		} else if len(s.object) > largestObject {
			return nil, fmt.Errorf("its object is larger than the limit of %s", text.Bytes(largestObject))
		}
		b, _ := s.r.Peek(s.r.Buffered())
		n := 0
		for ; n < len(b) && depth > 0; n++ {
			c := b[n]
			switch {
			case !structural[c]:
				escaped = false
			case c == '{' && last == '\n':
				return nil, errCutShort
			case c == '\n' && inString:
				return nil, errors.New("a line ends inside a string: it was cut short, or wrapped when it was copied")
			case c == '\n':
				s.at++
			case escaped:
				escaped = false
			case inString:
				inString, escaped = c != '"', c == '\\'
			case c == '"':
				inString = true
			case c == ',':
				items++
			case c == '{':
				depth++
			case c == '}':
				depth--
			}
			last = c
		}
		if items > mostItems {
			return nil, fmt.Errorf("its object has more fields and items than the limit of %s", text.Count(mostItems))
		}
		s.object = append(s.object, b[:n]...)
		_, _ = s.r.Discard(n) // They have been peeked.
	}
	return parseJSON(&s.parser.json, s.object)
}

var (
	errCutShort = errors.New("its object is cut short: it has no closing brace")
	structural  = [256]bool{',': true, '{': true, '}': true, '"': true, '\\': true, '\n': true}
)
