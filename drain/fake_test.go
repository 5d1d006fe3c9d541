package drain

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/store/ranges"
	"github.com/spillway/spillway/source"
)

// fakeLog is the topic orders and the group app, for what a real broker cannot be made to do on cue.
type fakeLog struct {
	mu      sync.Mutex
	parts   []source.Partition
	gaps    ranges.Set // offsets without a record, in every partition
	padding int        // bytes added to each value
	edition string     // part of each value
	trip    int64      // offsets in one fetch
	offsets map[spillway.Partition]int64
	members []source.Member

	// onFetch runs before each fetch. onCommit runs in the place of each commit, which is apply.
	onFetch  func(ctx context.Context, want spillway.Range) error
	onCommit func(apply func() error) error
}

var application = []source.Member{{ID: "m1", Host: "10.0.4.17"}}

func part(n int) spillway.Partition { return spillway.Partition{Topic: "orders", Number: int32(n)} }

// newFake returns a log with a partition of that length for each offset of the group.
func newFake(end int64, offsets ...int64) *fakeLog {
	f := &fakeLog{trip: 30, offsets: map[spillway.Partition]int64{}}
	for i, offset := range offsets {
		f.parts = append(f.parts, source.Partition{Partition: part(i), End: end, Written: end})
		if offset != noOffset {
			f.offsets[part(i)] = offset
		}
	}
	return f
}

func (f *fakeLog) change(fn func()) {
	f.mu.Lock()
	defer f.mu.Unlock()
	fn()
}

func (f *fakeLog) records(n int, from, to int64) (records []spillway.Record) {
	for offset := from; offset < to; offset++ {
		if !f.gaps.Has(offset) {
			value := fmt.Appendf(make([]byte, f.padding, f.padding+32), "%s%d/%d", f.edition, n, offset)
			records = append(records, spillway.Record{Topic: "orders", Partition: int32(n), Offset: offset, Timestamp: time.UnixMilli(offset), Value: value})
		}
	}
	return records
}

func (f *fakeLog) wantOffsets(t *testing.T, want ...int64) {
	t.Helper()
	var got []int64
	for _, p := range f.parts {
		got = append(got, offsetOf(source.Group{Offsets: f.offsets}, p.Partition))
	}
	if !slices.Equal(got, want) {
		t.Fatalf("the group stands at %v, want %v", got, want)
	}
}

func (f *fakeLog) Address() string                          { return "fake:9092" }
func (f *fakeLog) Close() error                             { return nil }
func (f *fakeLog) Topics(context.Context) ([]string, error) { return []string{"orders"}, nil }
func (f *fakeLog) Groups(context.Context) ([]string, error) { return []string{"app"}, nil }

func (f *fakeLog) Partitions(_ context.Context, topics []string) (parts []source.Partition, err error) {
	for _, topic := range topics {
		if topic != "orders" {
			return nil, &source.UnknownTopicError{Topic: topic}
		}
	}
	f.change(func() { parts = slices.Clone(f.parts) })
	return parts, nil
}

func (f *fakeLog) OffsetsAt(_ context.Context, _ []string, t time.Time) (map[spillway.Partition]int64, error) {
	offsets := map[spillway.Partition]int64{}
	for _, p := range f.parts {
		offsets[p.Partition] = min(max(p.Start, t.UnixMilli()), p.End)
	}
	return offsets, nil
}

func (f *fakeLog) Fetch(ctx context.Context, p source.Partition, want spillway.Range, emit func(source.Batch) error) error {
	if f.onFetch != nil {
		if err := f.onFetch(ctx, want); err != nil {
			return err
		}
	}
	var start int64
	f.change(func() { start = f.parts[p.Number].Start })
	if want.From < start {
		return emit(source.Batch{Range: spillway.Range{From: want.From, To: min(start, want.To)}, Lost: true})
	}
	want.To = min(want.To, want.From+f.trip)
	return emit(source.Batch{Range: want, Records: f.records(int(p.Number), want.From, want.To)})
}

func (f *fakeLog) Group(_ context.Context, name string) (g source.Group, err error) {
	if name == "app" {
		f.change(func() {
			g = source.Group{Name: name, Exists: len(f.offsets)+len(f.members) > 0, Members: f.members, Offsets: maps.Clone(f.offsets)}
		})
	}
	return g, nil
}

func (f *fakeLog) Commit(_ context.Context, _ string, offsets map[spillway.Partition]int64) error {
	apply := func() error {
		f.mu.Lock()
		defer f.mu.Unlock()
		if len(f.members) > 0 {
			return source.ErrGroupActive
		}
		maps.Copy(f.offsets, offsets)
		return nil
	}
	if f.onCommit != nil {
		return f.onCommit(apply)
	}
	return apply()
}
