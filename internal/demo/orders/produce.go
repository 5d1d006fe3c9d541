package orders

import (
	"cmp"
	"context"
	"fmt"

	"github.com/twmb/franz-go/pkg/kadm"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/broker/kafka/kafkaconn"
	"github.com/spillway/spillway/replay/target"
	"github.com/spillway/spillway/replay/target/kafkatarget"
	"github.com/spillway/spillway/source/kafka"
)

// batchBytes is about how much is made before it is written.
const batchBytes = 2 << 20

// Topic is a Kafka topic, which must exist, and the orders that go to it.
type Topic struct {
	Connection kafka.Connection
	Name       string
	Orders     *Generator
}

// Produce writes the next n orders. If each is not nil, it sees every order before it is written.
func (t Topic) Produce(ctx context.Context, n int64, each func(spillway.Record)) error {
	to, err := kafkatarget.New(t.Connection, t.Name)
	if err != nil {
		return fmt.Errorf("produce orders: %w", err)
	}
	defer to.Close()
	var batch []*target.Delivery
	for n > 0 {
		batch = batch[:0]
		for size := 0; n > 0 && size < batchBytes; n-- {
			d := &target.Delivery{Record: t.Orders.Next()}
			if each != nil {
				each(d.Record)
			}
			batch, size = append(batch, d), size+d.Size()
		}
		if err := cmp.Or(to.DeliverBatch(ctx, batch)...); err != nil {
			return fmt.Errorf("produce orders to %s: %w", t.Name, err)
		}
	}
	return nil
}

// Consume plays the time before an incident: it writes the next n orders, has
// the inventory apply them, and commits the group's offsets at the topic's end.
// An order of these that is replayed shows in the inventory as applied twice.
func (t Topic) Consume(ctx context.Context, n int64, group string, inventory *Inventory) error {
	var rejected error
	err := t.Produce(ctx, n, func(r spillway.Record) { rejected = cmp.Or(rejected, inventory.Apply(group, r.Value)) })
	if err := cmp.Or(err, rejected); err != nil {
		return err
	}
	client, err := kafkaconn.Settings(t.Connection).Reader()
	if err != nil {
		return fmt.Errorf("commit the offsets of group %s: %w", group, err)
	}
	defer client.Close()
	admin := kadm.NewClient(client)
	ends, err := admin.ListEndOffsets(ctx, t.Name)
	if err = cmp.Or(err, ends.Error()); err == nil {
		var offsets kadm.Offsets // With leader epochs they would look like those of a consumer that may still run.
		ends.Each(func(end kadm.ListedOffset) { offsets.AddOffset(end.Topic, end.Partition, end.Offset, -1) })
		err = admin.CommitAllOffsets(ctx, group, offsets)
	}
	if err != nil {
		return fmt.Errorf("commit the offsets of group %s: %w", group, err)
	}
	return nil
}
