// Package jsonl holds the JSON Lines form of a record, which file targets,
// exports and the store's headers share. The form is lossless: null stays
// apart from empty, and bytes that are not UTF-8 go in a field whose name ends
// in _base64.
package jsonl

import (
	"encoding/base64"
	"strconv"
	"strings"
	"unicode/utf8"
	"unsafe"

	"github.com/spillway/spillway"
)

// timeLayout is RFC 3339 with milliseconds. A year outside 0 to 9999 takes a
// sign or more digits, so that every timestamp keeps its value.
const timeLayout = "2006-01-02T15:04:05.000Z"

// AppendRecord appends r as one JSON object, without a newline.
func AppendRecord(dst []byte, r *spillway.Record) []byte {
	dst = append(dst, `{"id":"`...)
	dst = appendEscaped(dst, bytesOf(strings.ToValidUTF8(r.Topic, "\uFFFD")))
	dst = strconv.AppendInt(append(dst, ':'), int64(r.Partition), 10)
	dst = strconv.AppendInt(append(dst, ':'), r.Offset, 10)
	dst = appendText(append(dst, `","topic`...), bytesOf(r.Topic))
	dst = strconv.AppendInt(append(dst, `,"partition":`...), int64(r.Partition), 10)
	dst = strconv.AppendInt(append(dst, `,"offset":`...), r.Offset, 10)
	dst = r.Timestamp.UTC().AppendFormat(append(dst, `,"timestamp":"`...), timeLayout)
	dst = appendNullable(append(dst, `","key`...), r.Key)
	dst = appendNullable(append(dst, `,"value`...), r.Value)
	dst = AppendHeaders(append(dst, `,"headers":`...), r.Headers)
	if r.NativeID != "" {
		dst = appendText(append(dst, `,"native_id`...), bytesOf(r.NativeID))
	}
	return append(dst, '}')
}

// AppendString appends s as a JSON string, with U+FFFD for what is not UTF-8.
func AppendString(dst []byte, s string) []byte {
	return append(appendEscaped(append(dst, '"'), bytesOf(strings.ToValidUTF8(s, "\uFFFD"))), '"')
}

// bytesOf returns the bytes of s without copying them. They must only be read.
func bytesOf(s string) []byte {
	return unsafe.Slice(unsafe.StringData(s), len(s)) //nolint:gosec // Never written to.
}

// appendNullable is appendText for a field that is null when b is nil.
func appendNullable(dst, b []byte) []byte {
	if b == nil {
		return append(dst, `":null`...)
	}
	return appendText(dst, b)
}

// appendText completes a field whose name is written up to its closing quote.
func appendText(dst, b []byte) []byte {
	if utf8.Valid(b) {
		dst = appendEscaped(append(dst, `":"`...), b)
	} else {
		dst = base64.StdEncoding.AppendEncode(append(dst, `_base64":"`...), b)
	}
	return append(dst, '"')
}

// plain marks the bytes that stand for themselves in a JSON string.
var plain = func() (t [256]bool) {
	for c := ' '; c < 0x7f; c++ {
		t[c] = c != '"' && c != '\\'
	}
	return t
}()

// appendEscaped appends valid UTF-8 as the inside of a JSON string.
func appendEscaped(dst, b []byte) []byte {
	const hex = "0123456789abcdef"
	from := 0
	for i := 0; i < len(b); {
		if plain[b[i]] {
			i++
			continue
		}
		r, size := rune(b[i]), 1
		if r >= utf8.RuneSelf {
			r, size = utf8.DecodeRune(b[i:])
			if !isControl(r) {
				i += size
				continue
			}
		}
		dst = append(dst, b[from:i]...)
		switch r {
		case '"', '\\':
			dst = append(dst, '\\', b[i])
		case '\n':
			dst = append(dst, '\\', 'n')
		case '\r':
			dst = append(dst, '\\', 'r')
		case '\t':
			dst = append(dst, '\\', 't')
		default:
			dst = append(dst, '\\', 'u', hex[r>>12&15], hex[r>>8&15], hex[r>>4&15], hex[r&15])
		}
		i += size
		from = i
	}
	return append(dst, b[from:]...)
}

// isControl reports whether a rune beyond ASCII is one that JSON allows raw,
// but that steers a terminal or that some readers take for the end of a line.
func isControl(r rune) bool {
	return r <= 0x9f || 0x2028 <= r && r <= 0x202e || 0x2066 <= r && r <= 0x2069
}
