package expression

import (
	"encoding/json"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"unicode/utf16"
	"unicode/utf8"

	"github.com/spillway/spillway/internal/text"
)

const (
	maxValueBytes = 64 << 20
	maxItems      = 1_000_000
	maxDepth      = 200
)

// ParseJSON returns a document as expressions see it, for a [Decoder] that has turned a value into JSON.
func ParseJSON(document []byte) (any, error) { return parseJSON(string(document)) }

// parseJSON decodes s. encoding/json would turn bytes that are not UTF-8 and
// lone surrogates into U+FFFD, which makes different unique keys equal, and has
// no limit on the memory that it takes. Strings in the result share memory with s.
func parseJSON(s string) (any, error) { return parse(s, false) }

// parse is parseJSON that, if exact, keeps a decimal that a float64 would round as a json.Number.
func parse(s string, exact bool) (any, error) {
	switch {
	case s == "":
		return nil, errors.New("not JSON: it is empty")
	case len(s) > maxValueBytes:
		return nil, fmt.Errorf("it is larger than the limit of %s", text.Bytes(maxValueBytes))
	case strings.HasPrefix(s, "\xff\xfe"), strings.HasPrefix(s, "\xfe\xff"), strings.HasPrefix(s, "{\x00"):
		return nil, errors.New("not JSON: it is UTF-16, not UTF-8")
	case s[0] == 0:
		return nil, errors.New("not JSON: it starts with a zero byte, as values written with a schema registry do")
	}
	p := parser{s: s, exact: exact, at: len(s) - len(text.TrimBOM(s))}
	value := p.value(0)
	p.skipSpace()
	if p.at < len(s) {
		p.unexpected()
	}
	if p.err != nil {
		return nil, p.err
	}
	return value, nil
}

// parser keeps its first error, and then stands at the end of the input.
type parser struct {
	s         string
	exact     bool
	at, items int
	err       error
}

func (p *parser) fail(format string, args ...any) {
	if p.err == nil {
		p.err = fmt.Errorf(format, args...)
	}
	p.at = len(p.s)
}

func (p *parser) unexpected() {
	if p.at >= len(p.s) {
		p.fail("not JSON: it ends too soon")
	} else {
		p.fail("not JSON: unexpected %q at byte %d", p.s[p.at:p.at+1], p.at+1)
	}
}

func (p *parser) skipSpace() {
	for p.at < len(p.s) && (p.s[p.at] == ' ' || p.s[p.at] == '\n' || p.s[p.at] == '\r' || p.s[p.at] == '\t') {
		p.at++
	}
}

// take passes c, if that comes next.
func (p *parser) take(c byte) bool {
	if p.at < len(p.s) && p.s[p.at] == c {
		p.at++
		return true
	}
	return false
}

// token is take after any spaces.
func (p *parser) token(c byte) bool {
	p.skipSpace()
	return p.take(c)
}

func (p *parser) need(c byte) {
	if !p.token(c) {
		p.unexpected()
	}
}

func (p *parser) word(w string) bool {
	found := strings.HasPrefix(p.s[p.at:], w)
	if found {
		p.at += len(w)
	}
	return found
}

func (p *parser) value(depth int) any {
	p.items++
	switch {
	case p.items > maxItems:
		p.fail("it has more items than the limit of %s", text.Count(maxItems))
	case depth > maxDepth:
		p.fail("it nests deeper than the limit of %d", maxDepth)
	case p.token('"'):
		return p.string()
	case p.take('{'):
		return p.object(depth)
	case p.take('['):
		return p.array(depth)
	case p.word("true"):
		return true
	case p.word("false"):
		return false
	case !p.word("null"):
		return p.number()
	}
	return nil
}

func (p *parser) object(depth int) map[string]any {
	object := map[string]any{}
	if p.token('}') {
		return object
	}
	for more := true; more; more = p.token(',') {
		p.need('"')
		key := p.string()
		p.need(':')
		object[key] = p.value(depth + 1)
	}
	p.need('}')
	return object
}

func (p *parser) array(depth int) []any {
	array := []any{}
	if p.token(']') {
		return array
	}
	for more := true; more; more = p.token(',') {
		array = append(array, p.value(depth+1))
	}
	p.need(']')
	return array
}

func (p *parser) digits() {
	from := p.at
	for p.at < len(p.s) && p.s[p.at]-'0' <= 9 {
		p.at++
	}
	if p.at == from {
		p.unexpected()
	}
}

func (p *parser) number() any {
	from := p.at
	p.take('-')
	if !p.take('0') {
		p.digits()
	}
	point := p.at
	if p.take('.') {
		p.digits()
	}
	if p.take('e') || p.take('E') {
		_ = p.take('+') || p.take('-')
		p.digits()
	}
	if p.err != nil {
		return nil
	}
	if point == p.at || strings.Trim(p.s[point:p.at], ".0") == "" {
		return integer(p.s[from:point])
	}
	if f, err := strconv.ParseFloat(p.s[from:p.at], 64); err == nil && (!p.exact || keepsDigits(f, p.s[from:p.at])) {
		return f
	}
	return json.Number(p.s[from:p.at])
}

// string reads what follows an opening quote.
func (p *parser) string() string {
	var unescaped []byte
	for from := p.at; p.at < len(p.s) && p.s[p.at] >= ' '; {
		p.at++
		switch p.s[p.at-1] {
		case '"':
			if unescaped == nil {
				return p.s[from : p.at-1]
			}
			return string(append(unescaped, p.s[from:p.at-1]...))
		case '\\':
			unescaped = p.escape(append(unescaped, p.s[from:p.at-1]...))
			from = p.at
		}
	}
	p.unexpected()
	return ""
}

// escape appends what the text after a backslash stands for.
func (p *parser) escape(dst []byte) []byte {
	const written, meant = `"\/bfnrt`, "\"\\/\b\f\n\r\t"
	for i := range len(written) {
		if p.take(written[i]) {
			return append(dst, meant[i])
		}
	}
	r, ok := codeUnit(p.s[p.at-1:])
	if !ok {
		p.unexpected()
		return dst
	}
	p.at += len("uXXXX")
	if !utf16.IsSurrogate(r) {
		return utf8.AppendRune(dst, r)
	}
	if low, _ := codeUnit(p.s[p.at:]); utf16.DecodeRune(r, low) != utf8.RuneError {
		p.at += len(`\uXXXX`)
		return utf8.AppendRune(dst, utf16.DecodeRune(r, low))
	}
	// A lone surrogate takes the three bytes that UTF-8 would give it, if it allowed one.
	return append(dst, 0xed, 0x80|byte(r>>6&0x3f), 0x80|byte(r&0x3f))
}

// codeUnit reads a \uXXXX at the start of s.
func codeUnit(s string) (rune, bool) {
	if len(s) < 6 || s[:2] != `\u` {
		return 0, false
	}
	n, err := strconv.ParseUint(s[2:6], 16, 16)
	return rune(n), err == nil
}
