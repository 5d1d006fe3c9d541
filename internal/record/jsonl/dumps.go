package jsonl

import (
	"bytes"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/tidwall/gjson"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/record/envelope"
)

// readKcat reads a line of kcat -J.
func (p *parser) readKcat(r *spillway.Record) {
	o := &p.line
	for _, name := range []string{"payload_error", "key_error", "value_schema_id", "key_schema_id"} {
		if o.get(name).Exists() {
			o.refuse("kcat has decoded it, so its bytes are not there: dump it again without -s, or import the topic itself")
		}
	}
	if r.Key, r.Value = o.bytes("key"), o.bytes("payload"); !o.isNull("ts") {
		r.Timestamp = time.UnixMilli(o.number("ts", 64))
	}
	add := func(name, value gjson.Result) {
		h := spillway.Header{Key: strings.Clone(name.Str)}
		if value.Type == gjson.String {
			h.Value = []byte(value.Str)
		}
		if r.Headers = append(r.Headers, h); name.Type != gjson.String || h.Value == nil && value.Raw != "null" {
			o.refuse("headers must be names and values in turn, as kcat -J prints them")
		}
	}
	if headers := o.get("headers"); headers.IsObject() {
		headers.ForEach(func(name, values gjson.Result) bool {
			if !values.IsArray() {
				add(name, values)
				return true
			}
			for _, value := range values.Array() {
				add(name, value)
			}
			return true
		})
	} else {
		for pair := range slices.Chunk(headers.Array(), 2) {
			add(pair[0], append(pair, absent)[1])
		}
	}
}

// readRpk reads an object of rpk topic consume, which prints an escaped U+FFFD for each byte that is not UTF-8.
func (p *parser) readRpk(r *spillway.Record) {
	const again = "import the topic itself, or dump it with kcat -J"
	o := &p.line
	if r.Timestamp = time.UnixMilli(o.number("timestamp", 64)); o.get("value_size").Exists() {
		o.refuse("it has no value, because of --meta-only: dump it again without that")
	}
	p.readContent(r, `value is missing, and rpk prints neither a tombstone nor an empty value: add "value":null or "value":"", or `+again)
	for _, name := range []string{"key", "value"} {
		if mangled(o.get(name).Raw) {
			o.refuse("its %s is binary, and rpk has lost some of the bytes: %s", name, again)
		}
	}
	if o.err != nil || !mangled(o.get("headers").Raw) {
		return
	}
	bare := *r
	e := envelope.Unwrap(&bare) // The headers that it takes off, such as Spring's binary offset, only describe its death.
	for i, h := range o.get("headers").Array() {
		isSent := slices.ContainsFunc(bare.Headers, func(kept spillway.Header) bool { return kept.Key == r.Headers[i].Key })
		if mangled(h.Raw) && (isSent || e.Rekeyed && bytes.Equal(e.Key, r.Headers[i].Value)) {
			o.refuse("header %d is binary, and rpk has lost some of the bytes: %s", i+1, again)
		}
	}
}

// mangled tells the escape from a U+FFFD that the record really had, which is printed as it is.
func mangled(raw string) (found bool) {
	b := bytesOf(raw)
	escapes(b, func(i int) bool {
		found = escapedRune(b[i:]) == utf8.RuneError
		return !found
	})
	return found
}
