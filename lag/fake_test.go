package lag_test

import (
	"context"
	"fmt"
	"math"
	"time"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/source"
)

// fakeQueue is one queue, jobs, whose backlog is a function of the time. It is meant for a synctest bubble.
type fakeQueue struct {
	source.Queue // Its nil methods panic, as any call that would consume should.
	start        time.Time
	at           func(seconds int64) source.Backlog
}

func (q fakeQueue) Address() string                          { return "amqp://rabbit" }
func (q fakeQueue) Topics(context.Context) ([]string, error) { return []string{"jobs"}, nil }
func (q fakeQueue) now() source.Backlog                      { return q.at(int64(time.Since(q.start).Seconds())) }

func (q fakeQueue) Waiting(_ context.Context, topic string) (int64, error) {
	if topic != "jobs" {
		return 0, &source.UnknownTopicError{Topic: topic}
	}
	return q.now().Ready, nil
}

// countingQueue also has counts, facts and findings of its own.
type countingQueue struct {
	fakeQueue
	seen source.Inspection
}

func (q countingQueue) Backlog(context.Context, string, []string) (map[spillway.Partition]source.Backlog, error) {
	return map[spillway.Partition]source.Backlog{{Topic: "jobs"}: q.now()}, nil
}

func (q countingQueue) Inspect(context.Context, string, []string) (source.Inspection, error) {
	return q.seen, nil
}

// fakeLog is a log with none of the optional interfaces. Its topic has a partition and a member for each flow.
type fakeLog struct {
	source.Log
	start time.Time
	flows []flow
}

// flow is a partition that has been written at a steady rate for an hour, and whose
// consumer was lag behind at the start. It commits at each multiple of every, less phase.
type flow struct {
	in, out      float64
	lag          int64
	every, phase time.Duration
}

const fakePast = 3600

func (f flow) end(at time.Duration) int64 { return int64(f.in * (fakePast + at.Seconds())) }

func (f flow) committed(at time.Duration) int64 {
	at = (at + f.phase).Truncate(f.every) - f.phase
	return min(f.end(at), f.end(0)-f.lag+int64(math.Ceil(f.out*at.Seconds())))
}

func orders(i int) spillway.Partition { return spillway.Partition{Topic: "orders", Number: int32(i)} }

func (l fakeLog) Address() string { return "fake://log" }

func (l fakeLog) Group(_ context.Context, name string) (source.Group, error) {
	g := source.Group{Name: name, Exists: true, Offsets: map[spillway.Partition]int64{}}
	for i, f := range l.flows {
		g.Offsets[orders(i)] = f.committed(time.Since(l.start))
		g.Members = append(g.Members, source.Member{ID: fmt.Sprint("m", i), Host: fmt.Sprint("10.0.0.", i), Assigned: []spillway.Partition{orders(i)}})
	}
	return g, nil
}

func (l fakeLog) Partitions(context.Context, []string) (partitions []source.Partition, _ error) {
	for i, f := range l.flows {
		end := f.end(time.Since(l.start))
		partitions = append(partitions, source.Partition{Partition: orders(i), End: end, Written: end})
	}
	return partitions, nil
}

func (l fakeLog) OffsetsAt(_ context.Context, _ []string, t time.Time) (map[spillway.Partition]int64, error) {
	offsets := map[spillway.Partition]int64{}
	for i, f := range l.flows {
		offsets[orders(i)] = max(0, f.end(t.Sub(l.start)))
	}
	return offsets, nil
}

func (l fakeLog) Fetch(_ context.Context, p source.Partition, want spillway.Range, emit func(source.Batch) error) error {
	b := source.Batch{Range: spillway.Range{From: want.From, To: min(want.To, want.From+50)}}
	for offset := b.From; offset < b.To; offset++ {
		sent := l.start.Add(time.Duration((float64(offset)/l.flows[p.Number].in - fakePast) * float64(time.Second)))
		b.Records = append(b.Records, spillway.Record{Topic: p.Topic, Partition: p.Number, Offset: offset, Timestamp: sent, Value: fmt.Append(nil, p.Number, offset)})
	}
	return emit(b)
}
