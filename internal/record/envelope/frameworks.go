package envelope

import (
	"cmp"
	"strings"
	"time"

	"github.com/spillway/spillway"
)

// These begin the names of headers.
const (
	connect = "__connect.errors."
	streams = "__streams.errors."
)

func readSpillway(r *spillway.Record, e *Envelope) {
	h := headers(r.Headers)
	if id, err := spillway.ParseID(h.last(HeaderID)); err == nil {
		e.Topic, e.Partition, e.Offset = id.Topic, id.Partition, id.Offset
	}
	e.Consumer, e.Error, e.Attempts = h.last("spillway.dead.spill"), h.last("spillway.dead.error"), attempts(h.last("spillway.dead.attempts"))
	if e.Class = spillway.Class(h.last("spillway.dead.class")); e.Class != "skipped" { // No delivery fails with that class.
		e.Class = spillway.ClassOf(&spillway.Failure{Class: e.Class})
	}
	if at, err := time.Parse(time.RFC3339Nano, h.last("spillway.dead.at")); err == nil {
		e.At = at
	}
}

// readSpring takes the first of the original headers, since the later ones name retry topics.
func readSpring(r *spillway.Record, e *Envelope) {
	h := headers(r.Headers)
	original := func(name string) []byte { return h.first("kafka_dlt-original-"+name, "kafka_original-"+name) }
	exception := func(name string) string {
		return cmp.Or(h.last("kafka_dlt-exception-"+name, "kafka_exception-"+name), h.last("kafka_dlt-key-exception-"+name))
	}
	e.Topic, e.Consumer = string(original("topic")), string(original("consumer-group"))
	e.Partition, e.Offset = int32(javaNumber(original("partition"), 4)), javaNumber(original("offset"), 8)
	class := cmp.Or(exception("cause-fqcn"), exception("fqcn"))
	e.blame(rootCause(class, exception("message"), exception("stacktrace")), class, exception("fqcn"))
}

func readConnect(r *spillway.Record, e *Envelope) {
	h := headers(r.Headers)
	h.place(connect, e)
	e.Consumer = h.last(connect + "connector.name")
	e.Error = rootCause(h.last(connect+"exception.class.name"), h.last(connect+"exception.message"), h.last(connect+"exception.stacktrace"))
	if stage := h.last(connect + "stage"); strings.HasSuffix(stage, "_CONVERTER") || stage == "TRANSFORMATION" {
		e.Class = spillway.Rejected
	}
}

// readStreams also takes the longer names that libraries used before Kafka Streams had dead letters of its own.
func readStreams(r *spillway.Record, e *Envelope) {
	h := headers(r.Headers)
	h.place(streams, e)
	// Some releases write the exception's message after its class.
	class, _, _ := strings.Cut(h.last(streams+"exception", streams+"exception.class.name"), ": ")
	e.blame(rootCause(class, h.last(streams+"message", streams+"exception.message"), h.last(streams+"stacktrace", streams+"exception.stack_trace")), class)
}

// readQuarkus returns the reader for one of its strategies. That with delayed retries names the last retry topic.
func readQuarkus(prefix string) func(*spillway.Record, *Envelope) {
	return func(r *spillway.Record, e *Envelope) {
		h := headers(r.Headers)
		h.place(prefix, e)
		class, reason, cause := h.last(prefix+"exception-class-name"), h.last(prefix+"reason"), h.last(prefix+"cause-class-name")
		e.blame(rootCause(cmp.Or(cause, class), cmp.Or(h.last(prefix+"cause"), reason), ""), class, cause)
		if unread := h.last("deserialization-failure-reason"); unread != "" {
			e.Class, e.Error = spillway.Rejected, cmp.Or(e.Error, unread)
		}
	}
}

// number reads one that is in decimal, or else in Java's bytes.
func number(s string, size int) int64 {
	if n := decimal(s, 8*size-1); n >= 0 {
		return n
	}
	return javaNumber([]byte(s), size)
}

func readCloudStream(r *spillway.Record, e *Envelope) {
	h := headers(r.Headers)
	e.Topic, e.Partition, e.Offset = h.last("x-original-topic"), int32(number(h.last("x-original-partition"), 4)), number(h.last("x-original-offset"), 8)
	readSpringsException(h, e)
}

func readSpringsException(h headers, e *Envelope) {
	trace := h.last("x-exception-stacktrace")
	class, _, _ := strings.Cut(trace, "\n")
	class, _, _ = strings.Cut(strings.TrimSpace(class), ": ")
	class = cmp.Or(h.last("x-exception-fqcn"), class)
	e.blame(rootCause(class, h.last("x-exception-message"), trace), class)
}

// readKarafka takes the headers of its present releases, and of those that put the partition's number in the key's place.
func readKarafka(r *spillway.Record, e *Envelope) {
	h, prefix := headers(r.Headers), "source_"
	if h.last(prefix+"consumer_group") == "" {
		prefix = "original_"
	}
	h.place(prefix, e)
	e.Consumer, e.Attempts = h.last(prefix+"consumer_group"), attempts(h.last(prefix+"attempts"))
	if key := h.first(prefix + "key"); key != nil {
		e.Key, e.Rekeyed = append([]byte(nil), key...), true // An empty one stands for none.
	}
	e.Error = cmp.Or(rootCause(h.last("error_class"), h.last("error_message"), ""), Unexplained+"from topic "+e.Topic+" by group "+e.Consumer+": Karafka records no error")
}

func readWatermill(r *spillway.Record, e *Envelope) {
	h := headers(r.Headers)
	e.Topic, e.Consumer, e.Error = h.last("topic_poisoned"), h.last("handler_poisoned"), h.last("reason_poisoned")
}
