package kafkatarget

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/record/envelope"
	"github.com/spillway/spillway/replay/target"
	"github.com/spillway/spillway/source/kafka"
)

// Origin writes each record of a dead-letter topic back to the topic that its
// headers name, without the error and retry headers. A record without a key
// goes to its original partition, if the topic still has that.
type Origin struct {
	// Timestamps may be set before the first use.
	Timestamps Timestamps

	topicSet
}

var (
	_ target.Batcher   = (*Origin)(nil)
	_ target.Checker   = (*Origin)(nil)
	_ target.Previewer = (*Origin)(nil)
	_ target.Warner    = (*Origin)(nil)

	_ target.TimestampChecker = (*Origin)(nil)
)

// NewOrigin returns a target for the topics of a cluster. It connects on first use.
func NewOrigin(conn kafka.Connection) (*Origin, error) {
	if len(conn.Brokers) == 0 {
		return nil, errors.New("no Kafka broker is named: give one as host:port")
	}
	return &Origin{topicSet: topicSet{conn: conn}}, nil
}

// SafeTimestamps returns an empty span where timestamps are checked, since each record names its own topic.
func (o *Origin) SafeTimestamps(context.Context) (from, to time.Time, err error) {
	if o.Timestamps != TimestampOriginal {
		return from, to, nil
	}
	now := time.Now()
	return now.Add(time.Second), now, nil
}

// CheckTimestamp is [Target.CheckTimestamp] for the record's original topic. A
// record that names none passes, since it is rejected when it is delivered.
func (o *Origin) CheckTimestamp(ctx context.Context, d *target.Delivery) error {
	if t, err := o.targetFor(d, envelope.Read(d.Headers).Topic); err == nil {
		return t.CheckTimestamp(ctx, d)
	}
	return nil
}

// BatchSize is how many records a call should hold.
func (o *Origin) BatchSize() int { return batchSize }

// Deliver returns nil once every in-sync replica has the record.
func (o *Origin) Deliver(ctx context.Context, d *target.Delivery) error {
	return o.DeliverBatch(ctx, []*target.Delivery{d})[0]
}

// DeliverBatch returns an error, or nil, for each delivery. One that names no topic is rejected.
func (o *Origin) DeliverBatch(ctx context.Context, batch []*target.Delivery) []error {
	return byTarget(batch, func(d *target.Delivery) (*Target, error) {
		t, err := o.targetFor(d, envelope.Read(d.Headers).Topic)
		return t, spillway.Rejected.Wrap(err)
	}, func(t *Target, indexes []int) []error {
		c, partitions := &call{}, make([]int32, len(indexes))
		for i, d := range pick(batch, indexes) {
			bare := *d
			bare.Headers = envelope.Strip(d.Headers)
			c.given, partitions[i] = append(c.given, &bare), envelope.Read(d.Headers).Partition
		}
		return t.deliver(ctx, c, partitions)
	})
}

// Preview returns the records as they would be written.
func (o *Origin) Preview(ctx context.Context, batch []*target.Delivery) (string, error) {
	var shown []string
	for _, d := range batch {
		e, bare := envelope.Read(d.Headers), *d
		t, err := o.targetFor(d, e.Topic)
		if err != nil {
			return "", spillway.Rejected.Wrap(err)
		}
		bare.Headers = envelope.Strip(d.Headers)
		lines, err := t.Preview(ctx, []*target.Delivery{&bare})
		if err != nil {
			return "", err
		}
		if d.Key == nil && e.Partition >= 0 {
			lines = strings.Replace(lines, "any partition", fmt.Sprintf("partition %d if it has that", e.Partition), 1)
		}
		shown = append(shown, lines)
	}
	return strings.Join(shown, "\n"), nil
}

func (o *Origin) targetFor(d *target.Delivery, topic string) (*Target, error) {
	if topic == "" || topic == d.Topic {
		return nil, errors.New("its headers name no original topic: redrive it with --to kafka://host:port/topic")
	}
	t, err := o.get(topic, o.Timestamps)
	if err != nil {
		return nil, fmt.Errorf("its original topic: %w", err)
	}
	return t, nil
}
