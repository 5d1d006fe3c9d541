// Package envelope reads the headers that Spillway, Spring Kafka and Kafka
// Connect add to a record when they write it to a dead-letter topic.
package envelope

import (
	"cmp"
	"encoding/binary"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spillway/spillway"
)

// Envelope is what the headers say of a record's death. What they leave out is zero, or -1.
type Envelope struct {
	// Writer is spillway, spring or connect; or empty if there are no such headers.
	Writer    string
	Topic     string
	Partition int32
	Offset    int64
	// Consumer is the spill, group or connector that failed.
	Consumer string
	Class    spillway.Class
	Error    string
	Attempts int
	At       time.Time
}

type writer struct {
	name string
	// marks begin the names of the headers that only a dead letter has, and extras those that go with them.
	marks, extras []string
	read          func(headers, *Envelope)
}

var writers = []writer{
	{"spillway", []string{"spillway.dead."}, []string{HeaderID, HeaderIdempotencyKey, HeaderGroup}, readSpillway},
	{"spring", []string{"kafka_dlt-", "kafka_original-", "kafka_exception-"}, []string{"retry_topic-", "kafka_deliveryAttempt", "springDeserializerException"}, readSpring},
	{"connect", []string{connect}, nil, readConnect},
}

func begins(name string, prefixes []string) bool {
	return slices.ContainsFunc(prefixes, func(prefix string) bool { return strings.HasPrefix(name, prefix) })
}

// writerOf returns the writer of the latest death: each appends its headers.
func writerOf(all []spillway.Header) *writer {
	for _, h := range slices.Backward(all) {
		for i := range writers {
			if begins(h.Key, writers[i].marks) {
				return &writers[i]
			}
		}
	}
	return nil
}

// Read never fails: a header that is null or damaged counts as absent.
func Read(all []spillway.Header) Envelope {
	e := Envelope{Partition: -1, Offset: -1, Class: spillway.Failed}
	if w := writerOf(all); w != nil {
		e.Writer = w.name
		w.read(all, &e)
	}
	return e
}

// Strip returns the headers without those of the latest death and its retries. It does not change all.
func Strip(all []spillway.Header) []spillway.Header {
	w := writerOf(all)
	if w == nil {
		return all
	}
	return slices.DeleteFunc(slices.Clone(all), func(h spillway.Header) bool { return begins(h.Key, w.marks) || begins(h.Key, w.extras) })
}

type headers []spillway.Header

func (all headers) first(names ...string) []byte {
	for _, h := range all {
		if slices.Contains(names, h.Key) {
			return h.Value
		}
	}
	return nil
}

func (all headers) last(names ...string) string {
	for _, h := range slices.Backward(all) {
		if slices.Contains(names, h.Key) {
			return string(h.Value)
		}
	}
	return ""
}

func readSpillway(h headers, e *Envelope) {
	if id, err := spillway.ParseID(h.last(HeaderID)); err == nil {
		e.Topic, e.Partition, e.Offset = id.Topic, id.Partition, id.Offset
	}
	e.Consumer, e.Error = h.last("spillway.dead.spill"), h.last("spillway.dead.error")
	if e.Class = spillway.Class(h.last("spillway.dead.class")); e.Class != "skipped" { // No delivery fails with that class.
		e.Class = spillway.ClassOf(&spillway.Failure{Class: e.Class})
	}
	e.Attempts = int(max(0, decimal(h.last("spillway.dead.attempts"), 30)))
	if at, err := time.Parse(time.RFC3339Nano, h.last("spillway.dead.at")); err == nil {
		e.At = at
	}
}

// readSpring takes the first of the original headers, since the later ones name retry topics.
func readSpring(h headers, e *Envelope) {
	original := func(name string) []byte { return h.first("kafka_dlt-original-"+name, "kafka_original-"+name) }
	exception := func(name string) string {
		return cmp.Or(h.last("kafka_dlt-exception-"+name, "kafka_exception-"+name), h.last("kafka_dlt-key-exception-"+name))
	}
	e.Topic, e.Consumer = string(original("topic")), string(original("consumer-group"))
	if b := original("partition"); len(b) == 4 && b[0] < 0x80 {
		e.Partition = int32(binary.BigEndian.Uint32(b))
	}
	if b := original("offset"); len(b) == 8 && b[0] < 0x80 {
		e.Offset = int64(binary.BigEndian.Uint64(b))
	}
	class := cmp.Or(exception("cause-fqcn"), exception("fqcn"))
	e.Error = rootCause(class, exception("message"), exception("stacktrace"))
	if names := class + " " + exception("fqcn"); strings.Contains(names, "DeserializationException") || strings.Contains(names, "ConversionException") {
		e.Class = spillway.Rejected
	}
}

const connect = "__connect.errors."

func readConnect(h headers, e *Envelope) {
	e.Topic, e.Consumer = h.last(connect+"topic"), h.last(connect+"connector.name")
	e.Partition, e.Offset = int32(decimal(h.last(connect+"partition"), 31)), decimal(h.last(connect+"offset"), 63)
	e.Error = rootCause(h.last(connect+"exception.class.name"), h.last(connect+"exception.message"), h.last(connect+"exception.stacktrace"))
	if stage := h.last(connect + "stage"); strings.HasSuffix(stage, "_CONVERTER") || stage == "TRANSFORMATION" {
		e.Class = spillway.Rejected
	}
}

func decimal(s string, bits int) int64 {
	n, err := strconv.ParseUint(s, 10, bits)
	if err != nil {
		return -1
	}
	return int64(n)
}

// rootCause returns the innermost exception of a stack trace. The outermost is
// the framework's own, and the same for problems that have nothing in common.
func rootCause(class, message, trace string) string {
	const mark = "\nCaused by: "
	if at := strings.LastIndex(trace, mark); at >= 0 {
		line, _, _ := strings.Cut(trace[at+len(mark):], "\n")
		class = strings.TrimSpace(line)
		if strings.Contains(class, ": ") {
			return class
		}
	}
	if class == "" || message == "" {
		return class + message
	}
	return class + ": " + message
}
