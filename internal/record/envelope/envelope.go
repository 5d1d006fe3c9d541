// Package envelope reads the headers that a framework or a broker adds to a record when it makes a dead letter of it.
package envelope

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spillway/spillway"
)

// Envelope is what the headers say of a record's death. What they leave out is zero, or -1.
type Envelope struct {
	// Writer is the name of an entry of the table of writers; or empty if there are no such headers.
	Writer string
	Origin
	Partition int32
	Offset    int64
	// Key is the record's original key if Rekeyed, which means that the dead letter may have another.
	Key     []byte
	Rekeyed bool
	// Consumer is the spill, group, subscription, handler or connector that failed.
	Consumer string
	Class    spillway.Class
	Error    string
	Attempts int
	At       time.Time
}

// Origin is where a dead letter came from. It is zero if that is not known.
type Origin struct {
	// Topic is a topic or a queue.
	Topic string
	// Exchange is the one at RabbitMQ to which it was published.
	Exchange string
	// Group is the one at RocketMQ that alone is to get it again.
	Group string
}

// Unexplained begins the error of a letter whose writer records none. The rest says only where it died, so its cause is the same.
const Unexplained = "dead-lettered "

// ErrNoOrigin is the error for a dead letter that cannot be sent back.
var ErrNoOrigin = spillway.Rejected.Wrap(errors.New("its origin is not known: give one with dlq import --origin EXPR, or name a target with --to"))

// MaxOrigins bounds the connections that headers, or a wrong expression, can cause.
const MaxOrigins = 1000

// ErrManyOrigins is the error for the first origin past the limit.
var ErrManyOrigins = spillway.Misconfigured.Wrap(fmt.Errorf("the dead letters name more origins than the limit of %d: check dlq import --origin, or redrive a part at a time", MaxOrigins))

// writer is something that makes dead letters. A name of a header that ends in * stands for all that begin so.
type writer struct {
	name string
	// marks are the headers that only a dead letter has, and extras those that go with them.
	marks, extras []string
	// needs, if there are any, are headers of which it also has one, since an application may use a mark's name for itself.
	needs []string
	read  func(*spillway.Record, *Envelope)
	// topic, unless empty, begins the name of every topic of this writer, and of no other.
	topic string
	// byBroker means that it counts only where no application has left its marks, which say more.
	byBroker bool
}

func among(name string, names []string) bool {
	for _, n := range names {
		if prefix, open := strings.CutSuffix(n, "*"); name == n || open && strings.HasPrefix(name, prefix) {
			return true
		}
	}
	return false
}

func (w *writer) hasNeeds(r *spillway.Record) bool {
	return w.needs == nil || slices.ContainsFunc(r.Headers, func(h spillway.Header) bool { return among(h.Key, w.needs) })
}

// writerOf returns the writer of the latest death: each appends its headers.
func writerOf(r *spillway.Record) (found *writer) {
	for i := range writers {
		if w := &writers[i]; w.topic != "" && strings.HasPrefix(r.Topic, w.topic) {
			return w
		}
	}
	for _, h := range slices.Backward(r.Headers) {
		for i := range writers {
			if w := &writers[i]; among(h.Key, w.marks) && w.hasNeeds(r) {
				if !w.byBroker {
					return w
				}
				found = w
			}
		}
	}
	return found
}

// Read never fails: a header that is null or damaged counts as absent.
func Read(r *spillway.Record) Envelope {
	e := Envelope{Partition: -1, Offset: -1, Class: spillway.Failed}
	if w := writerOf(r); w != nil {
		e.Writer = w.name
		w.read(r, &e)
	}
	if given := Header(r.Headers, HeaderOrigin); given != "" {
		e.Origin, e.Partition, e.Offset = Origin{Topic: given}, -1, -1
	}
	if e.Topic == r.Topic { // Sent there, it would only be a dead letter again.
		e.Topic = ""
	}
	return e
}

// Strip returns a record's headers without those of the latest death and its retries. It does not change r.
func Strip(r *spillway.Record) []spillway.Header {
	w := writerOf(r)
	return slices.DeleteFunc(slices.Clone(r.Headers), func(h spillway.Header) bool {
		name := strings.TrimPrefix(h.Key, amqpType)
		return name == HeaderOrigin || w != nil && (among(name, w.marks) || among(name, w.extras))
	})
}

// Unwrap makes r the record that it was before it died, and returns what it has taken off. It changes none of r's bytes.
func Unwrap(r *spillway.Record) Envelope {
	e := Read(r)
	if r.Headers = Strip(r); e.Rekeyed {
		r.Key = e.Key
	}
	return e
}
