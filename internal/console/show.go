package console

import (
	"bytes"
	"context"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/dlq"
	"github.com/spillway/spillway/internal/text"
)

// These keep a large record from stalling a browser.
const (
	shownValue   = 64 << 10
	shownBinary  = 4 << 10
	shownInline  = 1 << 10
	shownHeader  = 16 << 10
	shownHeaders = 50
	// Indenting multiplies a document's size by its depth.
	maxIndentDepth = 32
)

// shownRecord is a record for a person to read.
type shownRecord struct {
	Time    *string      `json:"timestamp"`
	Key     shown        `json:"key"`
	Value   shown        `json:"value"`
	Headers []namedValue `json:"headers"`
	// Correction is the value that is sent in the place of Value, if a person has given one.
	Correction  *shown `json:"correction,omitempty"`
	MoreHeaders int    `json:"more_headers"`
}

type namedValue struct {
	Key   string `json:"key"`
	Value shown  `json:"value"`
}

// shown is bytes as text, in which nothing is invisible.
type shown struct {
	// Form is null, text, json, decoded or binary.
	Form string `json:"form"`
	Text string `json:"text"`
	Size int    `json:"size"`
	Cut  bool   `json:"cut"`
	Note string `json:"note,omitempty"`
}

func showRecord(ctx context.Context, r *spillway.Record, decoder dlq.Decoder) *shownRecord {
	s := &shownRecord{Key: inline(r.Key), Value: showValue(ctx, r, decoder), Headers: []namedValue{}, MoreHeaders: max(0, len(r.Headers)-shownHeaders)}
	if r.Timestamp.UnixMilli() != -1 {
		s.Time = new(r.Timestamp.UTC().Format(time.RFC3339Nano))
	}
	for _, h := range r.Headers[:len(r.Headers)-s.MoreHeaders] {
		s.Headers = append(s.Headers, namedValue{text.Clip(inline([]byte(h.Key)).Text, 200), showHeader(h.Value)})
	}
	return s
}

// inline shows a key on one line. A space of another kind than the plain one becomes an escape, since it looks the same.
func inline(b []byte) shown {
	if b == nil {
		return shown{Form: "null"}
	}
	var line strings.Builder
	for _, r := range text.Safe(string(text.Head(b, shownInline))) {
		if r != ' ' && unicode.IsSpace(r) {
			fmt.Fprintf(&line, `\u%04x`, r)
		} else {
			line.WriteRune(r)
		}
	}
	return shown{Form: "text", Text: line.String(), Size: len(b), Cut: len(b) > shownInline}
}

// showHeader keeps the lines of a value that has several, as a stack trace does.
func showHeader(b []byte) shown {
	if !utf8.Valid(b) || !bytes.Contains(bytes.TrimSpace(b), []byte("\n")) {
		return inline(b)
	}
	return shown{Form: "text", Text: safeLines(text.Head(b, shownHeader)), Size: len(b), Cut: len(b) > shownHeader}
}

// safeLines is [text.Safe], but for line feeds and the tabs that indent a line.
func safeLines(b []byte) string {
	lines := strings.Split(string(b), "\n")
	for i, line := range lines {
		rest := strings.TrimLeft(line, "\t")
		lines[i] = line[:len(line)-len(rest)] + text.Safe(rest)
	}
	return strings.Join(lines, "\n")
}

func showValue(ctx context.Context, r *spillway.Record, decoder dlq.Decoder) shown {
	if r.Value == nil {
		return shown{Form: "null"}
	}
	s, b := shown{Form: "text", Size: len(r.Value)}, r.Value
	if decoder != nil {
		ctx, cancel := context.WithTimeout(ctx, readTimeout/2)
		defer cancel()
		value, ok, err := decoder.Decode(ctx, r)
		var document bytes.Buffer
		if err == nil && ok {
			encoder := json.NewEncoder(&document)
			encoder.SetEscapeHTML(false)
			err = encoder.Encode(value)
		}
		if err != nil {
			s.Note = text.Safe("not decoded: " + err.Error())
		} else if ok {
			s.Form, b = "decoded", bytes.TrimSpace(document.Bytes())
		}
	}
	if !utf8.Valid(b) || bytes.IndexByte(b, 0) >= 0 {
		s.Form, s.Text, s.Cut = "binary", hex.Dump(b[:min(len(b), shownBinary)]), len(b) > shownBinary
		return s
	}
	if json.Valid(b) {
		if s.Form == "text" {
			s.Form = "json"
		}
		b = indent(b)
	}
	s.Text, s.Cut = safeLines(text.Head(b, shownValue)), len(b) > shownValue
	return s
}

// indent keeps numbers and the order of keys as they are. It leaves alone a document that would grow too large.
func indent(document []byte) []byte {
	if len(document) > 4*shownValue {
		return document
	}
	decoder, depth := json.NewDecoder(bytes.NewReader(document)), 0
	decoder.UseNumber()
	for token, err := decoder.Token(); err == nil; token, err = decoder.Token() {
		switch token {
		case json.Delim('{'), json.Delim('['):
			depth++
			if depth > maxIndentDepth {
				return document
			}
		case json.Delim('}'), json.Delim(']'):
			depth--
		}
	}
	var b bytes.Buffer
	_ = json.Indent(&b, document, "", "  ") // It is valid.
	return b.Bytes()
}
