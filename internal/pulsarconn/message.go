package pulsarconn

import (
	"cmp"
	"encoding/base64"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/apache/pulsar-client-go/pulsar"

	"github.com/spillway/spillway"
)

// The headers for what a message has besides its properties. A property whose own name begins with the prefix is put behind headerProperty.
const (
	headerPrefix      = "pulsar."
	headerKey         = headerPrefix + "key"
	headerOrderingKey = headerPrefix + "ordering-key"
	headerEventTime   = headerPrefix + "event-time"
	headerProperty    = headerPrefix + "property."
)

// Records returns the entry's messages. The partition is -1 in a topic that has none.
func (e *Entry) Records(partition int) ([]spillway.Record, error) {
	id := fmt.Sprintf("%d:%d:%d", e.Ledger, e.Number, partition)
	if m := e.empty; m != nil {
		r := spillway.Record{NativeID: id, Timestamp: m.Published, Value: []byte{}}
		describe(&r, m.Key, m.OrderingKey, m.Event)
		return []spillway.Record{r}, nil
	}
	if e.unread != "" {
		return nil, fmt.Errorf("cannot read message %s (%s). It and those after it stay in the subscription: "+
			"have the application consume it, or give it up with pulsar-admin topics skip, and drain again", id, e.unread)
	}
	records := make([]spillway.Record, len(e.Messages))
	for i, m := range e.Messages {
		r := &records[i]
		if r.NativeID, r.Timestamp, r.Value = id, m.PublishTime(), m.Payload(); m.ID().BatchSize() > 1 {
			r.NativeID += ":" + strconv.Itoa(int(m.ID().BatchIdx()))
		}
		if e.blank {
			r.Value = []byte{}
		}
		properties := m.Properties()
		for _, name := range slices.Sorted(maps.Keys(properties)) {
			h := spillway.Header{Key: name, Value: []byte(properties[name])}
			if strings.HasPrefix(name, headerPrefix) {
				h.Key = headerProperty + name
			}
			r.Headers = append(r.Headers, h)
		}
		describe(r, m.Key(), m.OrderingKey(), m.EventTime())
	}
	return records, nil
}

// describe makes the ordering key the record's key where there is one, since Pulsar keeps order by it.
func describe(r *spillway.Record, key, orderingKey string, event time.Time) {
	add := func(name, value string) {
		if value != "" {
			r.Headers = append(r.Headers, spillway.Header{Key: name, Value: []byte(value)})
		}
	}
	if order := cmp.Or(orderingKey, key); order != "" {
		r.Key = []byte(order)
	}
	if orderingKey != "" {
		add(headerOrderingKey, orderingKey)
		add(headerKey, key)
	}
	if event.UnixMilli() > 0 {
		add(headerEventTime, strconv.FormatInt(event.UnixMilli(), 10))
	}
}

// Summary is what is known of an entry apart from its content.
type Summary struct {
	Messages         int64
	Key, OrderingKey string
	Published, Event time.Time
}

// summarize reads the headers in which the admin API describes an entry. They garble a key that is not ASCII.
func summarize(h http.Header) Summary {
	s := Summary{Key: h.Get("X-Pulsar-partition-key")}
	n, _ := strconv.ParseInt(h.Get("X-Pulsar-num-batch-message"), 10, 32)
	orderingKey, _ := base64.StdEncoding.DecodeString(h.Get("X-Pulsar-Base64-ordering-key"))
	s.Messages, s.OrderingKey = max(1, n), string(orderingKey)
	s.Published, _ = time.Parse(time.RFC3339, h.Get("X-Pulsar-publish-time"))
	return s
}

// Message is the reverse of [Entry.Records]. Pulsar's keys and properties are
// text, and a property has one value: other bytes become base64, and a repeated name gets a number.
func Message(r *spillway.Record) *pulsar.ProducerMessage {
	m := &pulsar.ProducerMessage{Payload: r.Value, Properties: map[string]string{}}
	key, ordered := r.Key, slices.ContainsFunc(r.Headers, func(h spillway.Header) bool { return h.Key == headerOrderingKey })
	if ordered {
		key, m.OrderingKey = nil, string(r.Key)
	}
	for _, h := range r.Headers {
		name, value := strings.ToValidUTF8(strings.TrimPrefix(h.Key, headerProperty), "?"), string(h.Value)
		switch {
		case h.Key == headerOrderingKey:
			continue
		case h.Key == headerKey && ordered:
			key = h.Value
			continue
		case h.Key == headerEventTime:
			if millis, err := strconv.ParseInt(value, 10, 64); err == nil {
				m.EventTime = time.UnixMilli(millis)
				continue
			}
		case !utf8.ValidString(value):
			name, value = name+".base64", base64.StdEncoding.EncodeToString(h.Value)
		}
		free := name
		for n := 2; ; n++ {
			if _, taken := m.Properties[free]; !taken {
				break
			}
			free = name + "." + strconv.Itoa(n)
		}
		m.Properties[free] = value
	}
	if m.Key = string(key); !utf8.Valid(key) {
		m.Key = base64.StdEncoding.EncodeToString(key)
	}
	return m
}
