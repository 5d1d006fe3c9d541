package jsonl

import (
	"bytes"
	"errors"
	"fmt"
	"slices"
	"strings"
	"unsafe"

	"github.com/valyala/fastjson"

	"github.com/spillway/spillway"
)

// AppendHeaders appends h as a JSON array. The result is valid UTF-8 and holds no NUL.
func AppendHeaders(dst []byte, h []spillway.Header) []byte {
	dst = append(dst, '[')
	for i := range h {
		if i > 0 {
			dst = append(dst, ',')
		}
		dst = appendText(append(dst, `{"key`...), bytesOf(h[i].Key))
		dst = appendNullable(append(dst, `,"value`...), h[i].Value)
		dst = append(dst, '}')
	}
	return append(dst, ']')
}

var parsers fastjson.ParserPool

// ParseHeaders reads what AppendHeaders wrote, or any JSON that means the
// same. No bytes at all mean no headers. The result shares no memory with b.
func ParseHeaders(b []byte) ([]spillway.Header, error) {
	if len(b) == 0 || string(b) == "[]" {
		return nil, nil
	}
	if err := checkUnicode(b); err != nil {
		return nil, fmt.Errorf("read headers: %w", err)
	}
	if h, ok := parsePlain(b); ok {
		return h, nil
	}
	p := parsers.Get()
	defer parsers.Put(p)
	parsed, err := parseJSON(p, b)
	if err != nil {
		return nil, fmt.Errorf("read headers: %w", err)
	}
	return readHeaders(parsed, new(object))
}

// parsePlain reads the exact output of AppendHeaders for headers that needed
// no escape and no base64, in two allocations.
func parsePlain(b []byte) ([]spillway.Header, bool) {
	if b[0] != '[' || bytes.IndexByte(b, '\\') >= 0 {
		return nil, false
	}
	s := stringOf(b[1:])
	headers := make([]spillway.Header, 0, strings.Count(s, `{"key":"`))
	for {
		key, afterKey, ok := cutString(s, `{"key":"`)
		if !ok {
			return nil, false
		}
		h := spillway.Header{Key: key}
		if rest, null := strings.CutPrefix(afterKey, `,"value":null`); null {
			s = rest
		} else if value, rest, ok := cutString(afterKey, `,"value":"`); ok {
			from := len(b) - len(afterKey) + len(`,"value":"`)
			h.Value, s = b[from:from+len(value)], rest
		} else {
			return nil, false
		}
		headers = append(headers, h)
		if s == "}]" {
			return detach(headers), true
		}
		s, ok = strings.CutPrefix(s, "},")
		if !ok {
			return nil, false
		}
	}
}

// detach moves the headers' bytes into one allocation of their own. The JSON
// around them would otherwise stay in memory, where no budget counts it.
func detach(headers []spillway.Header) []spillway.Header {
	size := 0
	for _, h := range headers {
		size += len(h.Key) + len(h.Value)
	}
	own := make([]byte, 0, size)
	move := func(b []byte) []byte {
		own = append(own, b...)
		return own[len(own)-len(b) : len(own) : len(own)]
	}
	for i := range headers {
		h := &headers[i]
		h.Key = stringOf(move(bytesOf(h.Key)))
		if h.Value != nil {
			h.Value = move(h.Value)
		}
	}
	return headers
}

// stringOf returns b as a string without copying it. The bytes must not change while that is in use.
func stringOf(b []byte) string {
	return unsafe.String(unsafe.SliceData(b), len(b)) //nolint:gosec // No slice that is handed out reaches these bytes.
}

// cutString returns what lies between prefix and the next quote, and what follows that.
func cutString(s, prefix string) (inside, rest string, ok bool) {
	if after, found := strings.CutPrefix(s, prefix); found {
		return strings.Cut(after, `"`)
	}
	return "", "", false
}

// readHeaders uses o for each in turn.
func readHeaders(all *fastjson.Value, o *object) ([]spillway.Header, error) {
	if !isNull(all) && !is(all, fastjson.TypeArray) {
		return nil, errors.New("read headers: they must be an array")
	}
	headers := slices.Grow([]spillway.Header(nil), len(all.GetArray()))
	for i, h := range all.GetArray() {
		o.read(h)
		for i := range o.fields {
			o.fields[i].name = strings.ToLower(o.fields[i].name)
		}
		if key, encoded := o.both("key"); isNull(key) == isNull(encoded) {
			o.refuse("header %d needs one of key and key_base64", i+1)
		} else if value, encoded := o.both("value"); !isNull(value) && !isNull(encoded) {
			o.refuse("header %d has both value and value_base64", i+1)
		}
		headers = append(headers, spillway.Header{Key: stringOf(o.bytes("key")), Value: o.bytes("value")})
	}
	if err := o.err; err != nil {
		o.err = nil
		return nil, fmt.Errorf("read headers: %w", err)
	}
	return headers, nil
}
