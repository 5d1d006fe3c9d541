package cli

import (
	"bytes"
	"context"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"io"
	"strings"
	"unicode/utf8"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/expression"
	"github.com/spillway/spillway/internal/record/schema"
	"github.com/spillway/spillway/internal/record/schema/framing"
	"github.com/spillway/spillway/internal/text"
)

// These keep a large record from flooding the terminal.
const (
	shownBytes   = 4096
	shownBinary  = 512
	shownLines   = 200
	shownHeaders = 50
)

// decodedValue is a value, and what its schema makes of it.
type decodedValue struct {
	value  []byte
	framed bool
	// Schema and JSON are set if it was decoded, and Error if that failed.
	Schema string          `json:"schema,omitempty"`
	JSON   json.RawMessage `json:"value,omitempty"`
	Error  string          `json:"error,omitempty"`
}

// decodeValue never fails: a dead letter can be shown while its registry is away.
func decodeValue(ctx context.Context, codec *schema.Codec, value []byte, of *spillway.Record) decodedValue {
	record := &spillway.Record{Value: value}
	if of != nil {
		record.Headers = of.Headers
	}
	r := decodedValue{value: value, framed: framing.Present(record)}
	if codec != nil && r.framed {
		document, _, err := codec.RecordToJSON(ctx, record)
		if err != nil {
			r.Error = text.Safe(err.Error())
		} else {
			r.Schema, r.JSON = codec.Describe(ctx, record), text.TrimBOM(document)
		}
	}
	return r
}

func (r decodedValue) IsZero() bool { return r.Schema == "" && r.Error == "" }

func writeValue(w io.Writer, title string, r decodedValue) {
	size := text.Bytes(int64(len(r.value)))
	switch {
	case len(r.value) == 0:
		fmt.Fprintf(w, "\n%s\n  %s\n", title, printable(r.value))
	case r.Schema != "":
		fmt.Fprintf(w, "\n%s (%s, %s)\n", title, r.Schema, size)
		writeLines(w, "  ", indented(r.JSON), shownLines)
	case r.framed || isBinary(r.value):
		fmt.Fprintf(w, "\n%s (binary, %s)\n", title, size)
		writeLines(w, "  ", hex.Dump(r.value[:min(len(r.value), shownBinary)]), shownLines)
		if len(r.value) > shownBinary {
			fmt.Fprintln(w, "  … (--json gives it whole)")
		}
		if r.Error != "" {
			fmt.Fprintf(w, "  It was not decoded: %s\n", r.Error)
		} else if r.framed {
			fmt.Fprintln(w, "  It seems to have a schema. To read it, add --schema-registry URL or --schema-file PATH.")
		}
	default:
		fmt.Fprintf(w, "\n%s (%s)\n", title, size)
		writeLines(w, "  ", indented(r.value), shownLines)
	}
}

// indented returns JSON with its numbers and its order of keys as they are, and other text unchanged.
func indented(value []byte) string {
	var b bytes.Buffer
	// The limit on nesting bounds what the indentation adds.
	if _, err := expression.ParseJSON(value); err != nil || len(value) > 1<<20 || json.Indent(&b, value, "", "  ") != nil {
		return string(value)
	}
	return b.String()
}

func writeLines(w io.Writer, indent, content string, most int) {
	left := 4 * shownBytes
	for line := range strings.Lines(content) {
		most--
		if most < 0 || left <= 0 {
			fmt.Fprintln(w, indent+"… (--json gives it whole)")
			return
		}
		line = strings.TrimSuffix(line, "\n")
		if rest, tabbed := strings.CutPrefix(line, "\t"); tabbed {
			line = "    " + rest
		}
		left -= len(line)
		if len(line) > shownBytes {
			line = text.Head(line, shownBytes) + "… (--json gives it whole)"
		}
		fmt.Fprintln(w, indent+text.Safe(line))
	}
}

func isBinary(b []byte) bool {
	return !utf8.Valid(b) || bytes.ContainsFunc(b, func(r rune) bool { return r < '\a' || r > '\r' && r < ' ' && r != '\x1b' })
}

// printable returns a record's bytes as one line for a terminal.
func printable(b []byte) string {
	switch {
	case b == nil:
		return "(null)"
	case len(b) == 0:
		return "(empty)"
	case len(b) <= 32 && isBinary(b):
		return fmt.Sprintf("(hex) % x", b)
	case len(b) > shownBytes:
		return fmt.Sprintf("%s… (%s in all; --json gives it whole)", text.Safe(string(text.Head(b, shownBytes))), text.Bytes(int64(len(b))))
	}
	return text.Safe(string(b))
}
