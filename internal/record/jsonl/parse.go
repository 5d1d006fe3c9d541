package jsonl

import (
	"errors"
	"fmt"
	"time"

	"github.com/valyala/fastjson"

	"github.com/spillway/spillway"
)

// parser reads records, and keeps its memory between them.
type parser struct {
	json       fastjson.Parser
	line, part object
}

// ParseRecord reads what AppendRecord wrote, or any JSON that means the same; or what kcat -J or rpk topic consume
// prints. It ignores unknown fields, and id, which only repeats three others. A key, headers, native_id and the time
// may be left out. A value may not, so that a misspelt one never becomes a tombstone. The result shares no memory with b.
func ParseRecord(b []byte) (spillway.Record, error) {
	var p parser
	parsed, err := parseJSON(&p.json, b)
	if err != nil {
		return spillway.Record{}, fmt.Errorf("read a record: %w", err)
	}
	return p.record(b, parsed)
}

func (p *parser) record(b []byte, parsed *fastjson.Value) (_ spillway.Record, err error) {
	o := &p.line
	o.read(parsed)
	byKcat := o.get("payload") != nil && o.get("value") == nil
	switch {
	case !is(parsed, fastjson.TypeObject):
		err = errors.New("it must be one JSON object, in braces")
	case byKcat: // It prints bytes as they are.
		err = checkEscapes(b)
	default:
		err = checkUnicode(b)
	}
	o.err = err
	topic := o.bytes("topic")
	r := spillway.Record{
		Topic: stringOf(topic), Partition: int32(o.number("partition", 32)), Offset: o.number("offset", 64),
		Timestamp: time.UnixMilli(-1), NativeID: string(o.bytes("native_id")),
	}
	if topic == nil {
		o.refuse("topic is missing")
	}
	switch {
	case byKcat:
		p.readKcat(&r)
	case is(o.get("timestamp"), fastjson.TypeNumber):
		p.readRpk(&r)
	default:
		if !isNull(o.get("timestamp")) {
			r.Timestamp = o.time("timestamp")
		}
		p.readContent(&r, `value is missing; for a tombstone, write "value":null`)
	}
	if o.err != nil {
		return spillway.Record{}, fmt.Errorf("read a record: %w", o.err)
	}
	return r, nil
}

func (p *parser) readContent(r *spillway.Record, noValue string) {
	o := &p.line
	if r.Key, r.Value = o.bytes("key"), o.bytes("value"); o.get("value") == nil && r.Value == nil {
		o.refuse("%s", noValue)
	}
	if o.err == nil {
		r.Headers, o.err = readHeaders(o.get("headers"), &p.part)
	}
}

// Failure is a failure of a dead letter. What the line leaves out is zero.
type Failure struct {
	At    time.Time
	Class spillway.Class
	Error string
}

// Letter is the field dead_letter of an export's line. Its Failure is the last.
type Letter struct {
	Failure
	First      time.Time
	Attempts   int
	History    []Failure
	Correction Correction
}

// letter returns that of the line which record has just read, or nil if it has none.
func (p *parser) letter() (*Letter, error) {
	o, v := &p.part, p.line.get("dead_letter")
	if isNull(v) {
		return nil, nil
	}
	if o.read(v); !is(v, fastjson.TypeObject) {
		o.refuse("it must be an object")
	}
	failure := func(at string) Failure {
		return Failure{o.time(at), spillway.Class(o.text("class")), o.text("error")}
	}
	l := &Letter{Failure: failure("last_at"), First: o.time("first_at")}
	if !isNull(o.get("attempts")) {
		l.Attempts = int(o.number("attempts", 32))
	}
	history, correction := o.get("history"), o.get("correction")
	if !isNull(history) && !is(history, fastjson.TypeArray) {
		o.refuse("history must be an array")
	}
	for _, entry := range history.GetArray() {
		if o.read(entry); !is(entry, fastjson.TypeObject) {
			o.refuse("history must hold objects")
		}
		l.History = append(l.History, failure("at"))
	}
	if !isNull(correction) {
		o.read(correction)
		l.Correction = readCorrection(o)
	}
	if err := o.err; err != nil {
		o.err = nil
		return nil, fmt.Errorf("dead_letter: %w", err)
	}
	return l, nil
}
