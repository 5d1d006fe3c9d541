package jsonl

import (
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"time"
	"unicode/utf16"
	"unicode/utf8"

	"github.com/spillway/spillway"
)

// ParseRecord reads what AppendRecord wrote, or any JSON that means the same.
// It ignores unknown fields, and id, which only repeats three others. A key,
// headers and native_id may be left out. A value may not, so that a misspelt
// one never becomes a tombstone. The result shares no memory with b.
func ParseRecord(b []byte) (spillway.Record, error) {
	if err := checkUnicode(b); err != nil {
		return spillway.Record{}, fmt.Errorf("read a record: %w", err)
	}
	// A struct would also take "Key" or "VALUE", which are unknown fields.
	var o object
	if err := json.Unmarshal(b, &o.fields); err != nil || o.fields == nil {
		if syntax, ok := errors.AsType[*json.SyntaxError](err); ok {
			return spillway.Record{}, fmt.Errorf("read a record: not JSON at byte %d: %w", syntax.Offset, err)
		}
		return spillway.Record{}, errors.New("read a record: it must be one JSON object, in braces")
	}
	r := spillway.Record{
		Topic:     string(o.bytes("topic")),
		Partition: required[int32](&o, "partition", "a whole number of 32 bits"),
		Offset:    required[int64](&o, "offset", "a whole number of 64 bits"),
		Timestamp: o.time("timestamp"),
		Key:       o.bytes("key"),
		Value:     o.bytes("value"),
		NativeID:  string(o.bytes("native_id")),
	}
	if o.isNull("topic") && o.isNull("topic_base64") {
		o.refuse("topic is missing")
	}
	if o.fields["value"] == nil && r.Value == nil {
		o.refuse(`value is missing; for a tombstone, write "value":null`)
	}
	if o.err == nil {
		r.Headers, o.err = ParseHeaders(o.fields["headers"])
	}
	if o.err != nil {
		return spillway.Record{}, fmt.Errorf("read a record: %w", o.err)
	}
	return r, nil
}

// object is a JSON object, and the first fault met in reading its fields.
// No fault quotes a field's content, which may be large or private.
type object struct {
	fields map[string]json.RawMessage
	err    error
}

func (o *object) refuse(format string, args ...any) {
	if o.err == nil {
		o.err = fmt.Errorf(format, args...)
	}
}

func (o *object) isNull(name string) bool {
	return o.fields[name] == nil || string(o.fields[name]) == "null"
}

func required[T any](o *object, name, form string) (v T) {
	if o.isNull(name) {
		o.refuse("%s is missing", name)
	} else if json.Unmarshal(o.fields[name], &v) != nil {
		o.refuse("%s must be %s", name, form)
	}
	return v
}

// bytes reads a field that is text, null, or in base64 under a longer name.
func (o *object) bytes(name string) []byte {
	encoded := name + "_base64"
	switch {
	case !o.isNull(name) && !o.isNull(encoded):
		o.refuse("it has both %s and %s", name, encoded)
	case !o.isNull(name):
		return []byte(required[string](o, name, "a string, in quotes"))
	case !o.isNull(encoded):
		return required[[]byte](o, encoded, "a string in standard base64")
	}
	return nil
}

var yearAndRest = regexp.MustCompile(`^(-?\d{4,9})(-.*)$`)

// time reads RFC 3339, and also the years beyond 0 to 9999 that time.Parse refuses.
func (o *object) time(name string) time.Time {
	const form = "a time such as 2026-12-25T03:00:00.000Z"
	if m := yearAndRest.FindStringSubmatch(required[string](o, name, form)); m != nil {
		year, _ := strconv.Atoi(m[1])
		standIn := 2000 + year%400 // The calendar repeats every 400 years.
		if t, err := time.Parse(time.RFC3339, strconv.Itoa(standIn)+m[2]); err == nil {
			return t.UTC().AddDate(year-standIn, 0, 0)
		}
	}
	o.refuse("%s must be %s", name, form)
	return time.Time{}
}

// checkUnicode refuses what encoding/json would turn into U+FFFD without a word.
func checkUnicode(b []byte) error {
	if !utf8.Valid(b) {
		return errors.New("it is not UTF-8, so not JSON; other bytes go in a _base64 field")
	}
	for i := 0; i < len(b); i++ {
		if b[i] != '\\' {
			continue
		}
		if r := escapedRune(b[i:]); utf16.IsSurrogate(r) {
			if utf16.DecodeRune(r, escapedRune(b[i+6:])) == utf8.RuneError {
				return fmt.Errorf("%s is half of a character; other bytes than UTF-8 go in a _base64 field", b[i:i+6])
			}
			i += 6
		}
		i++ // What a backslash escapes starts no escape.
	}
	return nil
}

// escapedRune returns the value of the \uXXXX that b starts with, or 0.
func escapedRune(b []byte) rune {
	if len(b) < 6 || b[0] != '\\' || b[1] != 'u' {
		return 0
	}
	n, _ := strconv.ParseUint(string(b[2:6]), 16, 16)
	return rune(n)
}
