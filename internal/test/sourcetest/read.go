package sourcetest

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/source"
)

// Numbered returns n records whose values are prefix-0, prefix-1 and so on.
func Numbered(prefix string, n int) []spillway.Record {
	records := make([]spillway.Record, n)
	for i := range records {
		records[i] = spillway.Record{Key: fmt.Appendf(nil, "key-%d", i%7), Value: fmt.Appendf(nil, "%s-%d", prefix, i)}
	}
	return records
}

// Awkward returns records whose bytes are easily changed on the way.
func Awkward() []spillway.Record {
	return []spillway.Record{
		{},
		{Key: []byte{}, Value: []byte{}},
		{Key: []byte("tombstone")},
		{Value: []byte{}},
		{Key: []byte("a\x00\xff"), Value: []byte("\x00\xc3\x28\x1b[2J")},
		{Key: []byte("headers"), Value: []byte("v"), Headers: []spillway.Header{
			{Key: "null"}, {Key: "empty", Value: []byte{}}, {Key: "", Value: []byte("no name")},
			{Key: "twice", Value: []byte("1")}, {Key: "twice", Value: []byte("2")}, {Key: "a\x00\xff", Value: []byte("\x00\xff")},
		}},
	}
}

// Extent returns the partition as it stands now.
func Extent(t *testing.T, log source.Log, p spillway.Partition) source.Partition {
	t.Helper()
	all, err := log.Partitions(t.Context(), []string{p.Topic})
	require.NoError(t, err)
	require.Greater(t, len(all), int(p.Number), "look for %s", p)
	return all[p.Number]
}

// Whole returns the range of all that can be read.
func Whole(p source.Partition) spillway.Range { return spillway.Range{From: p.Start, To: p.End} }

// Read fetches all of want, and fails the test if any batch breaks a promise of Fetch.
func Read(t *testing.T, log source.Log, p source.Partition, want spillway.Range) (records []spillway.Record, lost []spillway.Range) {
	t.Helper()
	for next := want.From; next < want.To; {
		from := next
		err := log.Fetch(t.Context(), p, spillway.Range{From: from, To: want.To}, func(b source.Batch) error {
			if b.From != next || b.Len() == 0 || b.To > want.To || b.Lost && len(b.Records) > 0 {
				return fmt.Errorf("at offset %d came batch %v with %d records, lost: %t", next, b.Range, len(b.Records), b.Lost)
			}
			for _, r := range b.Records {
				if r.Topic != p.Topic || r.Partition != p.Number || r.Offset < next || r.Offset >= b.To {
					return fmt.Errorf("record %s is out of place in batch %v", r.ID(), b.Range)
				}
				next = r.Offset + 1
			}
			next, records = b.To, append(records, b.Records...)
			if b.Lost {
				lost = append(lost, b.Range)
			}
			return nil
		})
		if err != nil || next == from {
			t.Fatalf("fetch %v of %s: reached offset %d, error %v", want, p.Partition, next, err)
		}
	}
	return records, lost
}

// Expect reads want, and fails the test unless nothing is lost and the records have the expected content.
func Expect(t *testing.T, log source.Log, p source.Partition, want spillway.Range, expected []spillway.Record) []spillway.Record {
	t.Helper()
	records, lost := Read(t, log, p, want)
	require.Empty(t, lost, "%v of %s is reported as lost", lost, p.Partition)
	Same(t, records, expected)
	return records
}

// Same fails the test unless the records have the expected keys, values and
// headers, and timestamps where those are set.
func Same(t *testing.T, records, expected []spillway.Record) {
	t.Helper()
	require.Equal(t, len(expected), len(records), "the number of records")
	for i, want := range expected {
		got := records[i]
		want.Topic, want.Partition, want.Offset, want.NativeID = got.Topic, got.Partition, got.Offset, got.NativeID
		if want.Timestamp.IsZero() {
			want.Timestamp = got.Timestamp
		}
		if !got.Equal(&want) {
			t.Fatalf("record %d:\n got %s\nwant %s", i, show(got), show(want))
		}
	}
}

func show(r spillway.Record) string {
	bytes := func(b []byte) string {
		if b == nil {
			return "null"
		}
		return fmt.Sprintf("%.60q (%d bytes)", b, len(b))
	}
	s := fmt.Sprintf("time %d, key %s, value %s", r.Timestamp.UnixMilli(), bytes(r.Key), bytes(r.Value))
	for _, h := range r.Headers {
		s += fmt.Sprintf(", header %q %s", h.Key, bytes(h.Value))
	}
	return s
}

// Await fails the test unless done comes true within a minute.
func Await(t *testing.T, what string, done func() bool) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); !done(); time.Sleep(25 * time.Millisecond) {
		require.False(t, time.Now().After(deadline), "waited a minute for %s", what)
	}
}
