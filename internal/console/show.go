package console

import (
	"bytes"
	"context"
	"encoding/hex"
	"encoding/json"
	"strings"
	"time"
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
	shownHeaders = 50
	// Indenting multiplies a document's size by its depth.
	maxIndentDepth = 32
)

// shownRecord is a record for a person to read.
type shownRecord struct {
	Time    *string       `json:"timestamp"`
	Key     shown         `json:"key"`
	Value   shown         `json:"value"`
	Headers []shownHeader `json:"headers"`
	// Correction is the value that is sent in the place of Value, if a person has given one.
	Correction  *shown `json:"correction,omitempty"`
	MoreHeaders int    `json:"more_headers"`
}

type shownHeader struct {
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
	s := &shownRecord{Key: inline(r.Key), Value: showValue(ctx, r, decoder), Headers: []shownHeader{}, MoreHeaders: max(0, len(r.Headers)-shownHeaders)}
	if r.Timestamp.UnixMilli() != -1 {
		s.Time = new(r.Timestamp.UTC().Format(time.RFC3339Nano))
	}
	for _, h := range r.Headers[:len(r.Headers)-s.MoreHeaders] {
		s.Headers = append(s.Headers, shownHeader{text.Clip(inline([]byte(h.Key)).Text, 200), inline(h.Value)})
	}
	return s
}

func inline(b []byte) shown {
	if b == nil {
		return shown{Form: "null"}
	}
	return shown{Form: "text", Text: text.Safe(string(b[:min(len(b), shownInline)])), Size: len(b), Cut: len(b) > shownInline}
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
	lines := strings.Split(string(b[:min(len(b), shownValue)]), "\n")
	for i, line := range lines {
		lines[i] = text.Safe(line)
	}
	s.Text, s.Cut = strings.Join(lines, "\n"), len(b) > shownValue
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
