package kafkatarget

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/record/envelope"
	"github.com/spillway/spillway/replay/target"
	"github.com/spillway/spillway/source/kafka"
)

// Origin writes each record of a dead-letter topic back to the topic that its
// headers name, without the error and retry headers. A record goes to its original
// partition if they name one that the topic has, since its producer may not have hashed keys as Java does.
type Origin struct {
	// Timestamps may be set before the first use.
	Timestamps Timestamps

	topicSet
}

var (
	_ target.Batcher   = (*Origin)(nil)
	_ target.Checker   = (*Origin)(nil)
	_ target.Origin    = (*Origin)(nil)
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
	if t, err := o.targetFor(d); err == nil {
		return t.CheckTimestamp(ctx, d)
	}
	return nil
}

// CheckOrigin fails unless the record names a topic that the cluster has.
func (o *Origin) CheckOrigin(ctx context.Context, d *target.Delivery) error {
	t, err := o.targetFor(d)
	if err != nil {
		return err
	}
	route, err := t.route(ctx)
	if err == nil {
		t.unwrap(route, d)
	}
	return err
}

// unwrap returns a letter as it is to be written, and the partition that it names, or -1.
func (t *Target) unwrap(route route, d *target.Delivery) (*target.Delivery, int32) {
	bare := *d
	_, partition := placeOf(envelope.Unwrap(&bare.Record))
	if int(partition) >= len(route.partitions) {
		partition = -1
	}
	switch {
	case bare.Key == nil || len(route.partitions) == 1:
	case partition < 0:
		t.warn("no partition", "Letters that name no partition of topic %s go where Java's producer puts their keys. "+
			"librdkafka and Sarama choose otherwise by default, so a letter may be consumed beside other records of its key.", t.topic)
	case route.partitionOf(bare.Key) != int(partition):
		t.warn("partition", `Letters go back to the partitions of topic %s that they name, where Java's producer would now put some of their keys elsewhere. `+
			`That is right for a producer that is not Java's. If instead the topic has gained partitions, first import again with --origin '"%[1]s"'.`, t.topic)
	}
	return &bare, partition
}

// BatchSize is how many records a call should hold.
func (o *Origin) BatchSize() int { return batchSize }

// Deliver returns nil once every in-sync replica has the record.
func (o *Origin) Deliver(ctx context.Context, d *target.Delivery) error {
	return o.DeliverBatch(ctx, []*target.Delivery{d})[0]
}

// DeliverBatch returns an error, or nil, for each delivery. One that names no topic is rejected.
func (o *Origin) DeliverBatch(ctx context.Context, batch []*target.Delivery) []error {
	return byTarget(batch, o.targetFor, func(t *Target, indexes []int) []error {
		c, partitions := &call{}, make([]int32, len(indexes))
		route, err := t.route(ctx)
		if err != nil {
			return slices.Repeat([]error{err}, len(indexes))
		}
		for i, d := range pick(batch, indexes) {
			d, partitions[i] = t.unwrap(route, d)
			c.given = append(c.given, d)
		}
		return t.deliver(ctx, c, partitions)
	})
}

// Preview returns the records as they would be written.
func (o *Origin) Preview(ctx context.Context, batch []*target.Delivery) (string, error) {
	var shown []string
	for _, d := range batch {
		t, err := o.targetFor(d)
		if err != nil {
			return "", err
		}
		route, err := t.route(ctx)
		if err != nil {
			return "", err
		}
		bare, partition := t.unwrap(route, d)
		if partition >= 0 {
			bare.To = &spillway.Partition{Topic: t.topic, Number: partition}
		}
		lines, err := t.Preview(ctx, []*target.Delivery{bare})
		if err != nil {
			return "", err
		}
		shown = append(shown, lines)
	}
	return strings.Join(shown, "\n"), nil
}

// placeOf also reads topic:partition, which a person may give as the origin. The partition is -1 if it is not known.
func placeOf(e envelope.Envelope) (topic string, partition int32) {
	topic, number, _ := strings.Cut(e.Topic, ":")
	if n, err := strconv.ParseUint(number, 10, 31); err == nil {
		return topic, int32(n)
	}
	return e.Topic, e.Partition
}

func (o *Origin) targetFor(d *target.Delivery) (*Target, error) {
	topic, _ := placeOf(envelope.Read(&d.Record))
	if topic == "" || topic == d.Topic {
		return nil, envelope.ErrNoOrigin
	}
	t, err := o.get(topic, o.Timestamps)
	if err != nil {
		return nil, spillway.Rejected.Wrap(fmt.Errorf("its original topic: %w", err))
	}
	return t, nil
}
