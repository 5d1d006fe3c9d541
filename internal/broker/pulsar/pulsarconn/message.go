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
	headerPrefix        = "pulsar."
	headerKey           = headerPrefix + "key"
	headerOrderingKey   = headerPrefix + "ordering-key"
	headerEventTime     = headerPrefix + "event-time"
	headerKeyBase64     = headerPrefix + "key-base64"
	headerSchema        = headerPrefix + "schema"
	headerSchemaVersion = headerPrefix + "schema-version"
	headerProperty      = headerPrefix + "property."
)

// Records returns the entry's messages. The partition is -1 in a topic that has none.
func (e *Entry) Records(partition int) ([]spillway.Record, error) {
	id := fmt.Sprintf("%d:%d:%d", e.Ledger, e.Number, partition)
	if m := e.empty; m != nil {
		r := spillway.Record{NativeID: id, Timestamp: m.Published, Value: []byte{}}
		describe(&r, m.Key, m.OrderingKey, m.Event)
		return e.markKeys([]spillway.Record{r}, id)
	}
	if e.unread != "" {
		return nil, unreadable(id, e.unread)
	}
	records := make([]spillway.Record, len(e.Messages))
	for i, m := range e.Messages {
		r := &records[i]
		r.NativeID, r.Timestamp, r.Value = id, m.PublishTime(), m.Payload()
		if m.ID().BatchSize() > 1 {
			r.NativeID += ":" + strconv.Itoa(int(m.ID().BatchIdx()))
		}
		if e.compressedEmpty {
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
	return e.markKeys(records, id)
}

func unreadable(id, why string) error {
	return fmt.Errorf("cannot read message %s (%s). It and those after it stay in the subscription: "+
		"have the application consume it, or give it up with pulsar-admin topics skip, and drain again", id, why)
}

// markKeys adds a header where a message's key is bytes in base64. That takes reading the entry again, which most keys rule out.
func (e *Entry) markKeys(records []spillway.Record, id string) (_ []spillway.Record, err error) {
	var flags []bool
	for i := range records {
		key, index := "", 0
		if e.empty != nil {
			key = e.empty.Key
		} else {
			key, index = e.Messages[i].Key(), int(max(0, e.Messages[i].ID().BatchIdx()))
		}
		if !looksBase64(key) {
			continue
		}
		if flags == nil {
			if flags, err = e.frame.binaryKeys(); err != nil {
				return nil, unreadable(id, err.Error())
			}
		}
		if index >= len(flags) {
			return nil, unreadable(id, errFrame.Error())
		}
		if flags[index] {
			records[i].Headers = append(records[i].Headers, spillway.Header{Key: headerKeyBase64, Value: []byte("true")})
		}
	}
	return records, nil
}

func looksBase64(key string) bool {
	if key == "" || len(key)%4 != 0 {
		return false
	}
	_, err := base64.StdEncoding.DecodeString(key)
	return err == nil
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

	schemaVersion []byte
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

// Message is the reverse of [Entry.Records], for a [Producer]. Pulsar's keys and properties are
// text, and a property has one value: other bytes become base64, and a repeated name gets a number.
func Message(r *spillway.Record) *pulsar.ProducerMessage {
	m := &pulsar.ProducerMessage{Payload: r.Value, Properties: map[string]string{}}
	key, ordered := r.Key, slices.ContainsFunc(r.Headers, func(h spillway.Header) bool { return h.Key == headerOrderingKey })
	binary := false
	if ordered {
		key, m.OrderingKey = nil, string(r.Key)
	}
	for _, h := range r.Headers {
		name, value := strings.ToValidUTF8(strings.TrimPrefix(h.Key, headerProperty), "?"), string(h.Value)
		switch {
		case h.Key == headerOrderingKey, h.Key == headerSchema, h.Key == headerSchemaVersion:
			continue
		case h.Key == headerKeyBase64:
			binary = true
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
	m.Key = string(key)
	if !utf8.Valid(key) {
		m.Key, binary = base64.StdEncoding.EncodeToString(key), true
	}
	if binary && looksBase64(m.Key) { // A person may have corrected the key.
		m.Properties[carrierKeyBytes] = ""
	}
	return m
}
