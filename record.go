package spillway

import (
	"bytes"
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"
)

// Record is one message, exactly as the broker held it. A nil Key, Value or
// header value is null, and is never confused with an empty one.
type Record struct {
	Topic     string
	Partition int32
	Offset    int64
	// Timestamp has millisecond precision. Kafka's "no timestamp" is time.UnixMilli(-1).
	Timestamp time.Time
	Key       []byte
	Value     []byte
	Headers   []Header
	// NativeID is the broker's own name for the message, where that is not an offset.
	NativeID string
}

// Header is a record's header. Names may repeat, and may hold any bytes.
type Header struct {
	Key   string
	Value []byte
}

// ID returns the record's identity.
func (r *Record) ID() ID { return ID{r.Topic, r.Partition, r.Offset} }

// Size returns the bytes in the record's key, value and headers.
func (r *Record) Size() int {
	n := len(r.Key) + len(r.Value)
	for _, h := range r.Headers {
		n += len(h.Key) + len(h.Value)
	}
	return n
}

// Equal reports whether two records have the same identity and content.
func (r *Record) Equal(o *Record) bool {
	return r.ID() == o.ID() && r.Timestamp.Equal(o.Timestamp) && r.NativeID == o.NativeID &&
		sameBytes(r.Key, o.Key) && sameBytes(r.Value, o.Value) &&
		slices.EqualFunc(r.Headers, o.Headers, func(a, b Header) bool {
			return a.Key == b.Key && sameBytes(a.Value, b.Value)
		})
}

func sameBytes(a, b []byte) bool { return (a == nil) == (b == nil) && bytes.Equal(a, b) }

// ID identifies a record within a spill. Its text is topic:partition:offset.
type ID struct {
	Topic     string
	Partition int32
	Offset    int64
}

func (id ID) String() string {
	return id.Topic + ":" + strconv.Itoa(int(id.Partition)) + ":" + strconv.FormatInt(id.Offset, 10)
}

// MarshalText makes an ID a string in JSON.
func (id ID) MarshalText() ([]byte, error) { return []byte(id.String()), nil }

// UnmarshalText is [ParseID].
func (id *ID) UnmarshalText(b []byte) (err error) {
	*id, err = ParseID(string(b))
	return err
}

// ParseID reads the text of an ID. The topic may itself hold colons.
func ParseID(s string) (ID, error) {
	fields := strings.Split(strings.TrimSpace(s), ":")
	if n := len(fields); n >= 3 {
		topic := strings.Join(fields[:n-2], ":")
		partition, errP := strconv.ParseUint(fields[n-2], 10, 31)
		offset, errO := strconv.ParseUint(fields[n-1], 10, 63)
		if topic != "" && errP == nil && errO == nil {
			return ID{topic, int32(partition), int64(offset)}, nil
		}
	}
	return ID{}, fmt.Errorf("%q is not a record ID: write topic:partition:offset, such as orders:3:1042", s)
}

// Partition names one partition of one topic.
type Partition struct {
	Topic  string `json:"topic"`
	Number int32  `json:"partition"`
}

func (p Partition) String() string { return p.Topic + ":" + strconv.Itoa(int(p.Number)) }

// Compare orders partitions by topic, then by number.
func (p Partition) Compare(o Partition) int {
	return cmp.Or(cmp.Compare(p.Topic, o.Topic), cmp.Compare(p.Number, o.Number))
}

// Range is the offsets from From up to, but excluding, To.
type Range struct {
	From int64 `json:"from"`
	To   int64 `json:"to"`
}

// Len returns the number of offsets in the range. Not every offset holds a record.
func (r Range) Len() int64 { return max(0, r.To-r.From) }
