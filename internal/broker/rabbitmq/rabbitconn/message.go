package rabbitconn

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/text"
)

// Properties are headers that begin with own. An application's header that begins so is escaped.
const (
	own            = "amqp."
	escaped        = own + "header."
	typeOf         = own + "type-of."
	maxShortString = 255
)

func texts(p *amqp.Publishing) map[string]*string {
	return map[string]*string{
		"content-type": &p.ContentType, "content-encoding": &p.ContentEncoding, "correlation-id": &p.CorrelationId, "reply-to": &p.ReplyTo,
		"expiration": &p.Expiration, "message-id": &p.MessageId, "type": &p.Type, "user-id": &p.UserId, "app-id": &p.AppId,
	}
}

// Record returns a message as a record, whose key is the routing key.
func Record(d *amqp.Delivery) spillway.Record {
	r := spillway.Record{Key: []byte(d.RoutingKey), Value: d.Body, NativeID: d.MessageId, Timestamp: time.UnixMilli(-1)}
	if r.Value == nil {
		r.Value = []byte{}
	}
	add := func(name, value string) {
		r.Headers = append(r.Headers, spillway.Header{Key: name, Value: []byte(value)})
	}
	add(own+"exchange", d.Exchange)
	for _, p := range [][2]string{
		{"content-type", d.ContentType}, {"content-encoding", d.ContentEncoding}, {"correlation-id", d.CorrelationId}, {"reply-to", d.ReplyTo},
		{"expiration", d.Expiration}, {"message-id", d.MessageId}, {"type", d.Type}, {"user-id", d.UserId}, {"app-id", d.AppId},
	} {
		if p[1] != "" {
			add(own+p[0], p[1])
		}
	}
	add(own+"delivery-mode", strconv.Itoa(int(d.DeliveryMode)))
	if d.Priority != 0 {
		add(own+"priority", strconv.Itoa(int(d.Priority)))
	}
	if !d.Timestamp.IsZero() {
		add(own+"timestamp", strconv.FormatInt(d.Timestamp.Unix(), 10))
		if year := d.Timestamp.Year(); year >= 1970 && year <= 9999 { // Some producers send milliseconds.
			r.Timestamp = d.Timestamp
		}
	}
	if d.Redelivered {
		add(own+"redelivered", "true")
	}
	for _, name := range slices.Sorted(maps.Keys(d.Headers)) {
		kind, value := flatten(d.Headers[name])
		if kind != "string" {
			add(typeOf+name, kind)
		}
		if strings.HasPrefix(name, own) {
			name = escaped + name
		}
		add(name, value)
	}
	return r
}

// Publishing undoes [Record], for a connection of this user. Another broker's record becomes a persistent message.
func Publishing(r *spillway.Record, user string) (amqp.Publishing, error) {
	p := amqp.Publishing{Body: r.Value, DeliveryMode: amqp.Persistent, MessageId: r.NativeID, Headers: amqp.Table{}}
	properties, kinds, values := texts(&p), map[string]string{}, map[string][]any{}
	for _, h := range r.Headers {
		if name, ok := strings.CutPrefix(h.Key, typeOf); ok {
			kinds[name] = string(h.Value)
		}
	}
	for _, h := range r.Headers {
		var err error
		value := string(h.Value)
		switch property, isOwn := strings.CutPrefix(h.Key, own); {
		case isOwn && properties[property] != nil:
			*properties[property] = value
		case h.Key == own+"delivery-mode":
			_, err = fmt.Sscan(value, &p.DeliveryMode)
		case h.Key == own+"priority":
			_, err = fmt.Sscan(value, &p.Priority)
		case h.Key == own+"timestamp":
			var seconds int64
			seconds, err = strconv.ParseInt(value, 10, 64)
			p.Timestamp = time.Unix(seconds, 0)
		case h.Key == own+"exchange":
			p.Headers["spillway.exchange"] = value
		case h.Key == own+"redelivered", strings.HasPrefix(h.Key, typeOf):
		default:
			name := strings.TrimPrefix(h.Key, escaped)
			p.Headers[name], err = restore(kinds[name], value)
			if len(name) > maxShortString {
				err = fmt.Errorf("its name is over %d bytes", maxShortString)
			}
			values[name] = append(values[name], p.Headers[name])
			if len(values[name]) > 1 { // Other brokers let a name repeat.
				p.Headers[name] = values[name]
			}
		}
		if err != nil {
			return p, fmt.Errorf("header %s cannot be sent: %w", text.Safe(text.Clip(h.Key, 60)), err)
		}
	}
	for name, value := range properties {
		if len(*value) > maxShortString {
			return p, fmt.Errorf("its %s is over %d bytes", name, maxShortString)
		}
	}
	if _, moved := p.Headers["spillway.key"]; r.Key != nil && !moved { // After a first move, the key is only a side queue's name.
		p.Headers["spillway.key"] = string(r.Key)
	}
	if p.UserId != "" && p.UserId != user { // The broker would refuse it.
		p.Headers["spillway.user-id"], p.UserId = p.UserId, ""
	}
	for _, name := range []string{"CC", "BCC"} { // The broker would send copies to the queues that they name.
		if value, ok := p.Headers[name]; ok {
			p.Headers["spillway."+name] = value
			delete(p.Headers, name)
		}
	}
	return p, nil
}

// RoutingKey returns the key with which a record's message was first published. That is the record's own,
// unless a replay to a queue has put the queue's name in its place, which dead-lettering then keeps.
func RoutingKey(r *spillway.Record) string {
	var first string
	var moved, toQueue bool
	for _, h := range r.Headers {
		switch h.Key {
		case "spillway.key":
			first, moved = string(h.Value), true
		case own + "exchange", "x-first-death-exchange":
			toQueue = toQueue || len(h.Value) == 0
		}
	}
	if moved && toQueue {
		return first
	}
	return string(r.Key)
}

// Expires reports whether a record's message has an expiration of its own.
func Expires(r *spillway.Record) bool {
	return slices.ContainsFunc(r.Headers, func(h spillway.Header) bool { return h.Key == own+"expiration" })
}

// HeaderSize returns no less than the bytes that a message's properties and headers take in their one frame.
func HeaderSize(p *amqp.Publishing) int {
	size := 64 + fieldSize(p.Headers)
	for _, value := range texts(p) {
		size += 1 + len(*value)
	}
	return size
}

func fieldSize(v any) int {
	size := 9
	switch v := v.(type) {
	case string:
		size += len(v)
	case []byte:
		size += len(v)
	case []any:
		for _, item := range v {
			size += fieldSize(item)
		}
	case amqp.Table:
		for name, item := range v {
			size += 1 + len(name) + fieldSize(item)
		}
	}
	return size
}
