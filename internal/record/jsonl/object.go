package jsonl

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"
	"unicode/utf16"
	"unicode/utf8"

	"github.com/valyala/fastjson"
)

// parseJSON returns a value that is good until p parses again. It lets wrong escapes pass: see [checkEscapes].
func parseJSON(p *fastjson.Parser, b []byte) (*fastjson.Value, error) {
	v, err := p.ParseBytes(b)
	if err == nil {
		return v, nil
	}
	// fastjson's own error quotes the text, which may be private.
	if syntax, ok := errors.AsType[*json.SyntaxError](json.Unmarshal(b, new(json.RawMessage))); ok {
		return nil, fmt.Errorf("not JSON at byte %d: %w", syntax.Offset, syntax)
	}
	return nil, fmt.Errorf("it is nested to a greater depth than the limit of %d", fastjson.MaxDepth)
}

func is(v *fastjson.Value, kind fastjson.Type) bool { return v != nil && v.Type() == kind }

func isNull(v *fastjson.Value) bool { return v == nil || v.Type() == fastjson.TypeNull }

// object is a JSON object, and the first fault met in reading its fields.
// No fault quotes a field's content, which may be large or private.
type object struct {
	fields []field
	err    error
}

type field struct {
	name  string
	value *fastjson.Value
	// encoded means that the name went on with _base64.
	encoded bool
}

// read makes o the object v, or one without fields if v is none.
func (o *object) read(v *fastjson.Value) {
	o.fields = o.fields[:0]
	v.GetObject().Visit(func(key []byte, value *fastjson.Value) {
		name, encoded := strings.CutSuffix(stringOf(key), "_base64")
		o.fields = append(o.fields, field{name, value, encoded})
	})
}

// get returns the last field of a name, or nil.
func (o *object) get(name string) *fastjson.Value {
	plain, _ := o.both(name)
	return plain
}

// both also returns the field in base64.
func (o *object) both(name string) (plain, encoded *fastjson.Value) {
	for i := range o.fields {
		if f := &o.fields[i]; f.name == name && f.encoded {
			encoded = f.value
		} else if f.name == name {
			plain = f.value
		}
	}
	return plain, encoded
}

func (o *object) refuse(format string, args ...any) {
	if o.err == nil {
		o.err = fmt.Errorf(format, args...)
	}
}

// number reads a whole number that must be there.
func (o *object) number(name string, bits int) int64 {
	v := o.get(name)
	if isNull(v) {
		o.refuse("%s is missing", name)
		return 0
	}
	n, err := v.Int64()
	if err != nil || bits == 32 && n != int64(int32(n)) {
		o.refuse("%s must be a whole number of %d bits", name, bits)
	}
	return n
}

// text returns "" for null.
func (o *object) text(name string) string { return string(o.shared(name, o.get(name))) }

// shared returns a string's bytes in the parser's memory.
func (o *object) shared(name string, v *fastjson.Value) []byte {
	if !isNull(v) && !is(v, fastjson.TypeString) {
		o.refuse("%s must be a string, in quotes", name)
	}
	return v.GetStringBytes()
}

// bytes reads a field that is text, null, or in base64 under a longer name.
func (o *object) bytes(name string) []byte {
	switch plain, encoded := o.both(name); {
	case !isNull(plain) && !isNull(encoded):
		o.refuse("it has both %s and %[1]s_base64", name)
	case !isNull(plain):
		return append([]byte{}, o.shared(name, plain)...)
	case !isNull(encoded):
		b, err := base64.StdEncoding.AppendDecode([]byte{}, encoded.GetStringBytes())
		if err != nil || !is(encoded, fastjson.TypeString) {
			o.refuse("%s_base64 must be a string in standard base64", name)
		}
		return b
	}
	return nil
}

// time reads RFC 3339, and also the years beyond 0 to 9999 that time.Parse refuses. It returns the zero time for null.
func (o *object) time(name string) time.Time {
	v := o.get(name)
	if isNull(v) {
		return time.Time{}
	}
	s := stringOf(v.GetStringBytes())
	if t, err := time.Parse(time.RFC3339, s); err == nil {
		return t.UTC()
	}
	if end := 1 + strings.IndexByte(s[min(1, len(s)):], '-'); end >= 4 && end <= 10 {
		year, errYear := strconv.Atoi(s[:end])
		standIn := 2000 + year%400 // The calendar repeats every 400 years.
		if t, err := time.Parse(time.RFC3339, strconv.Itoa(standIn)+s[end:]); err == nil && errYear == nil {
			return t.UTC().AddDate(year-standIn, 0, 0)
		}
	}
	o.refuse("%s must be a time such as 2026-12-25T03:00:00.000Z", name)
	return time.Time{}
}

// escapes calls each, until it returns false, with the place of every backslash that begins an escape.
func escapes(b []byte, each func(at int) bool) {
	for i := 0; i < len(b); i += 2 { // What a backslash escapes starts no escape.
		next := bytes.IndexByte(b[i:], '\\')
		if i += next; next < 0 || !each(i) {
			return
		}
	}
}

// checkUnicode refuses what a parser would turn into U+FFFD without a word.
func checkUnicode(b []byte) error {
	if !utf8.Valid(b) {
		return errors.New("it is not UTF-8, so not JSON; other bytes go in a _base64 field")
	}
	return checkEscapes(b)
}

func checkEscapes(b []byte) (err error) {
	second := -1
	escapes(b, func(i int) bool {
		switch r := escapedRune(b[i:]); {
		case r < 0 && (i+1 == len(b) || strings.IndexByte(`"\/bfnrt`, b[i+1]) < 0):
			err = fmt.Errorf("not JSON at byte %d: a backslash must begin an escape", i+1)
		case i != second && utf16.IsSurrogate(r):
			if second = i + 6; utf16.DecodeRune(r, escapedRune(b[second:])) == utf8.RuneError {
				err = fmt.Errorf("%s is half of a character; other bytes than UTF-8 go in a _base64 field", b[i:second])
			}
		}
		return err == nil
	})
	return err
}

// escapedRune returns the value of the \uXXXX that b starts with, or -1.
func escapedRune(b []byte) rune {
	if len(b) >= 6 && b[0] == '\\' && b[1] == 'u' {
		if n, err := strconv.ParseUint(string(b[2:6]), 16, 16); err == nil {
			return rune(n)
		}
	}
	return -1
}
