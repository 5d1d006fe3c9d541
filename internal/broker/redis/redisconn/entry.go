package redisconn

import (
	"cmp"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spillway/spillway"
)

const keyField, idField = "key", "spillway-id"

var (
	valueFields = []string{"value", "data", "payload", "body", "message"}
	entryID     = regexp.MustCompile(`^\d+-\d+$`)
)

// ID returns the ID of an entry, or of a line of XPENDING.
func ID(entry any) string { return Text(At(entry, 0)) }

// Record converts an entry as Redis sends it. Every field is a header, in order. Those
// that became the key and the value are null there, which no field can be, and so keep their place.
func Record(entry any) spillway.Record {
	r := spillway.Record{NativeID: ID(entry)}
	r.Timestamp = Time(r.NativeID)
	for field := range slices.Chunk(List(At(entry, 1)), 2) {
		value, _ := At(field, 1).([]byte)
		r.Headers = append(r.Headers, spillway.Header{Key: Text(field[0]), Value: value})
	}
	extract := func(match func(spillway.Header) bool) (value []byte) {
		if i := slices.IndexFunc(r.Headers, match); i >= 0 {
			value, r.Headers[i].Value = r.Headers[i].Value, nil
		}
		return value
	}
	r.Key = extract(func(h spillway.Header) bool { return h.Key == keyField })
	r.Value = extract(func(h spillway.Header) bool { return slices.Contains(valueFields, h.Key) })
	if r.Value == nil {
		r.Value = extract(func(h spillway.Header) bool { return h.Key != keyField })
	}
	return r
}

// Fields undoes [Record], or lays out a record of another broker. The last field names the original.
func Fields(r *spillway.Record) (fields []any) {
	own := entryID.MatchString(r.NativeID) && slices.ContainsFunc(r.Headers, func(h spillway.Header) bool { return h.Value == nil })
	if !own && r.Key != nil {
		fields = append(fields, keyField, r.Key)
	}
	if !own && r.Value != nil {
		fields = append(fields, valueFields[0], r.Value)
	}
	for _, h := range r.Headers {
		if own && h.Value == nil {
			h.Value = r.Value
			if h.Key == keyField {
				h.Value = r.Key
			}
		}
		fields = append(fields, h.Key, h.Value)
	}
	return append(fields, idField, cmp.Or(r.NativeID, r.ID().String()))
}

// Time returns the time in an entry's ID, or "no timestamp" where a producer chose one that is none.
func Time(id string) time.Time {
	ms, _, _ := strings.Cut(id, "-")
	n, err := strconv.ParseInt(ms, 10, 44)
	if err != nil {
		n = -1
	}
	return time.UnixMilli(n)
}

// Before reports whether the ID a comes before b.
func Before(a, b string) bool {
	return slices.CompareFunc(strings.Split(a, "-"), strings.Split(b, "-"), func(x, y string) int {
		return cmp.Or(cmp.Compare(len(x), len(y)), cmp.Compare(x, y))
	}) < 0
}
