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

	"github.com/tidwall/gjson"
)

// surelyJSON is several times quicker than encoding/json, whose limit on nesting it keeps within.
func surelyJSON(b []byte) bool {
	const deepest = 10_000
	return (len(b) < deepest || bytes.Count(b, []byte("["))+bytes.Count(b, []byte("{")) < deepest) && gjson.ValidBytes(b)
}

func checkJSON(b []byte) error {
	if !surelyJSON(b) {
		if syntax, ok := errors.AsType[*json.SyntaxError](json.Unmarshal(b, new(json.RawMessage))); ok {
			return fmt.Errorf("not JSON at byte %d: %w", syntax.Offset, syntax)
		}
	}
	return nil
}

// object is a JSON object, and the first fault met in reading its fields.
// No fault quotes a field's content, which may be large or private.
type object struct {
	fields []field
	err    error
}

type field struct {
	name  string
	value gjson.Result
}

// read makes o the object v, or one without fields if v is none.
func (o *object) read(v gjson.Result) {
	if o.fields = o.fields[:0]; v.IsObject() {
		v.ForEach(func(name, value gjson.Result) bool {
			o.fields = append(o.fields, field{name.Str, value})
			return true
		})
	}
}

var absent gjson.Result

// get returns the last field of a name. One that is absent is null, and does not exist.
func (o *object) get(name string) *gjson.Result {
	for i := len(o.fields) - 1; i >= 0; i-- {
		if o.fields[i].name == name {
			return &o.fields[i].value
		}
	}
	return &absent
}

func (o *object) refuse(format string, args ...any) {
	if o.err == nil {
		o.err = fmt.Errorf(format, args...)
	}
}

func (o *object) isNull(name string) bool { return o.get(name).Type == gjson.Null }

// number reads a whole number that must be there.
func (o *object) number(name string, bits int) int64 {
	n, err := strconv.ParseInt(o.get(name).Raw, 10, bits)
	if o.isNull(name) {
		o.refuse("%s is missing", name)
	} else if err != nil {
		o.refuse("%s must be a whole number of %d bits", name, bits)
	}
	return n
}

// text returns "" for null. The result may share the object's memory.
func (o *object) text(name string) string {
	v := o.get(name)
	if v.Type != gjson.String && v.Type != gjson.Null {
		o.refuse("%s must be a string, in quotes", name)
	}
	return v.Str
}

// bytes reads a field that is text, null, or in base64 under a longer name.
func (o *object) bytes(name string) []byte {
	encoded := o.get(name + "_base64")
	switch {
	case !o.isNull(name) && encoded.Type != gjson.Null:
		o.refuse("it has both %s and %[1]s_base64", name)
	case !o.isNull(name):
		return []byte(o.text(name))
	case encoded.Type != gjson.Null:
		b, err := base64.StdEncoding.DecodeString(encoded.Str)
		if err != nil || encoded.Type != gjson.String {
			o.refuse("%s_base64 must be a string in standard base64", name)
		}
		return b
	}
	return nil
}

// time reads RFC 3339, and also the years beyond 0 to 9999 that time.Parse refuses. It returns the zero time for null.
func (o *object) time(name string) time.Time {
	s := o.get(name).Str
	if t, err := time.Parse(time.RFC3339, s); err == nil || o.isNull(name) {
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
	return checkSurrogates(b)
}

func checkSurrogates(b []byte) (err error) {
	if !bytes.Contains(b, []byte(`\u`)) {
		return nil
	}
	second := -1
	escapes(b, func(i int) bool {
		if r := escapedRune(b[i:]); i != second && utf16.IsSurrogate(r) {
			if second = i + 6; utf16.DecodeRune(r, escapedRune(b[second:])) == utf8.RuneError {
				err = fmt.Errorf("%s is half of a character; other bytes than UTF-8 go in a _base64 field", b[i:second])
			}
		}
		return err == nil
	})
	return err
}

// escapedRune returns the value of the \uXXXX that b starts with, or 0.
func escapedRune(b []byte) rune {
	if len(b) < 6 || b[0] != '\\' || b[1] != 'u' {
		return 0
	}
	n, _ := strconv.ParseUint(string(b[2:6]), 16, 16)
	return rune(n)
}
