package jsonl

import (
	"bytes"
	"slices"
	"time"
	"unicode/utf8"

	"github.com/samber/lo"
	"github.com/valyala/fastjson"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/record/envelope"
)

// readKcat reads a line of kcat -J.
func (p *parser) readKcat(r *spillway.Record) {
	o := &p.line
	for _, name := range []string{"payload_error", "key_error", "value_schema_id", "key_schema_id"} {
		if o.get(name) != nil {
			o.refuse("kcat has decoded it, so its bytes are not there: dump it again without -s, or import the topic itself")
		}
	}
	if r.Key, r.Value = o.bytes("key"), o.bytes("payload"); !isNull(o.get("ts")) {
		r.Timestamp = time.UnixMilli(o.number("ts", 64))
	}
	add := func(name []byte, named bool, value *fastjson.Value) {
		h := spillway.Header{Key: string(name)}
		if is(value, fastjson.TypeString) {
			h.Value = append([]byte{}, value.GetStringBytes()...)
		}
		if r.Headers = append(r.Headers, h); !named || h.Value == nil && !is(value, fastjson.TypeNull) {
			o.refuse("headers must be names and values in turn, as kcat -J prints them")
		}
	}
	headers := o.get("headers")
	headers.GetObject().Visit(func(name []byte, values *fastjson.Value) {
		if !is(values, fastjson.TypeArray) {
			add(name, true, values)
		}
		for _, value := range values.GetArray() {
			add(name, true, value)
		}
	})
	for pair := range slices.Chunk(headers.GetArray(), 2) {
		add(pair[0].GetStringBytes(), is(pair[0], fastjson.TypeString), append(pair, nil)[1])
	}
	if !isNull(headers) && !is(headers, fastjson.TypeObject) && !is(headers, fastjson.TypeArray) {
		add(nil, false, nil)
	}
}

// readRpk reads an object of rpk topic consume, which prints an escaped U+FFFD for each byte that is not UTF-8.
func (p *parser) readRpk(r *spillway.Record) {
	const again = "import the topic itself, or dump it with kcat -J"
	o := &p.line
	if r.Timestamp = time.UnixMilli(o.number("timestamp", 64)); o.get("value_size") != nil {
		o.refuse("it has no value, because of --meta-only: dump it again without that")
	}
	for _, name := range []string{"key", "value"} {
		if mangled(o.get(name)) {
			o.refuse("its %s is binary, and rpk has lost some of the bytes: %s", name, again)
		}
	}
	damaged := lo.Map(o.get("headers").GetArray(), func(h *fastjson.Value, _ int) bool { return mangled(h) })
	p.readContent(r, `value is missing, and rpk prints neither a tombstone nor an empty value: add "value":null or "value":"", or `+again)
	if o.err != nil || !slices.Contains(damaged, true) {
		return
	}
	bare := *r
	e := envelope.Unwrap(&bare) // The headers that it takes off, such as Spring's binary offset, only describe its death.
	for i := range damaged {
		isSent := slices.ContainsFunc(bare.Headers, func(kept spillway.Header) bool { return kept.Key == r.Headers[i].Key })
		if damaged[i] && (isSent || e.Rekeyed && bytes.Equal(e.Key, r.Headers[i].Value)) {
			o.refuse("header %d is binary, and rpk has lost some of the bytes: %s", i+1, again)
		}
	}
}

// mangled tells the escape from a U+FFFD that the record really had, which is printed as it is.
// It must come before v is read, which undoes its escapes.
func mangled(v *fastjson.Value) (found bool) {
	if v == nil {
		return false
	}
	b := v.MarshalTo(nil)
	escapes(b, func(i int) bool {
		found = escapedRune(b[i:]) == utf8.RuneError
		return !found
	})
	return found
}
