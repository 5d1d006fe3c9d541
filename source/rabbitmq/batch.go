package rabbitmq

import (
	"errors"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/broker/rabbitmq/rabbitconn"
)

const (
	// gatherFor bounds the time that one batch is waited for.
	gatherFor = 2 * time.Second
	// ackTimeout bounds the wait for a quorum queue to apply an acknowledgement.
	ackTimeout = 30 * time.Second
)

// batch has a channel to itself, so its delivery tags count from 1, and one acknowledgement covers it and nothing else.
type batch struct {
	source *Source
	queue  string
	want   int
	// classic means that the queue is known to be one, and others counts its consumers before this batch.
	classic bool
	others  int
	// uncounted means that the queue did not count the last acknowledged batch among its consumers, as a classic one never does.
	uncounted bool

	channel *amqp.Channel
	records []spillway.Record
	// holders is how many consumers a quorum queue counts for this batch: one for a subscription, or for each basic.get.
	holders int
	// sent is the most messages that the broker can have sent, and redelivered counts those received that had gone back.
	sent, redelivered int
	// atRisk means that the batch failed when the broker may have sent messages.
	atRisk bool
	first  *rabbitconn.Name
	// maxRequeues and lastRequeues are the highest and the last of the messages' counts of deliveries.
	maxRequeues, lastRequeues int64
}

// fill tries one way to read after another, until one brings messages.
func (b *batch) fill(conn *amqp.Connection, ways ...func() error) (err error) {
	if b.channel, err = conn.Channel(); err != nil {
		return err
	}
	for _, read := range ways {
		if err = read(); err != nil || len(b.records) > 0 {
			break
		}
	}
	if name, known := b.source.client.Arriving(); err != nil && known && b.first == nil {
		b.first = &name
	}
	// A request that the broker has refused took no message.
	refusal, _ := errors.AsType[*amqp.Error](err)
	b.atRisk = err != nil && (len(b.records) > 0 || refusal == nil || !refusal.Server || !refusal.Recover)
	if err != nil || len(b.records) == 0 {
		_ = b.channel.Close() // A lost channel gives its messages back too.
	}
	return err
}

// add refuses a message that follows a missed one, which its acknowledgement would cover.
func (b *batch) add(d *amqp.Delivery) (err error) {
	if d.Headers, err = b.source.client.Headers(d.Headers); err != nil {
		return err
	}
	if d.DeliveryTag != uint64(len(b.records))+1 {
		return &amqp.Error{Code: amqp.ChannelError, Reason: "a message came late"}
	}
	if b.first == nil {
		b.first = &rabbitconn.Name{RoutingKey: d.RoutingKey, MessageID: d.MessageId}
	}
	if d.Redelivered {
		b.redelivered++
	}
	b.lastRequeues = requeuesOf(d)
	b.maxRequeues = max(b.maxRequeues, b.lastRequeues)
	b.source.adviseOf(b.queue, d)
	b.records = append(b.records, rabbitconn.Record(d))
	return nil
}

func (b *batch) get() error {
	want := b.want
	if !b.classic {
		want = min(want, maxGets)
	}
	for began := time.Now(); len(b.records) < want && time.Since(began) < gatherFor; {
		b.sent = len(b.records) + 1
		d, ok, err := b.channel.Get(b.queue, false)
		if err != nil || !ok {
			return err
		}
		if err := b.add(&d); err != nil {
			return err
		}
		b.holders = len(b.records)
	}
	return nil
}

func (b *batch) subscribe() error {
	const tag = "spillway"
	if err := b.channel.Qos(b.want, 0, false); err != nil {
		return err
	}
	b.sent = b.want
	deliveries, err := b.channel.Consume(b.queue, tag, false, false, false, false, nil)
	if err != nil {
		return err
	}
	b.holders = 1
	late := time.After(gatherFor)
	for waiting := true; waiting && len(b.records) < b.want; {
		select {
		case d, open := <-deliveries:
			if !open {
				return amqp.ErrClosed
			}
			if err := b.add(&d); err != nil {
				return err
			}
		case <-late: // Other consumers took the rest, or the network is slow.
			waiting = false
		}
	}
	// Without this, the acknowledgement would bring more messages, only for them to be requeued.
	if err := b.channel.Cancel(tag, false); err != nil {
		return err
	}
	for d := range deliveries {
		if err := b.add(&d); err != nil {
			return err
		}
	}
	return nil
}

// acknowledge returns once the queue has the acknowledgement, which has no answer of its own, and closes the channel.
// A count on the same channel reaches the queue after it. A quorum queue must also commit it, and counts the batch
// among its consumers until then. Only an open channel sends it again to a new leader.
func (b *batch) acknowledge() error {
	defer b.channel.Close() // If that fails, the result of the acknowledgement stands.
	before, err := rabbitconn.CountOn(b.channel, b.queue)
	if err != nil {
		return err
	}
	if err := b.channel.Ack(uint64(len(b.records)), true); err != nil {
		return err
	}
	// On a classic queue that is not known as one, a consumer that has just joined would pass for the batch, and never leave.
	counted := !b.classic && !b.uncounted && before.Consumers >= b.holders && before.Consumers > b.others
	b.uncounted = before.Consumers < b.holders
	afterAck := max(b.others, before.Consumers-b.holders)
	for began, pause := time.Now(), time.Millisecond; ; pause = min(2*pause, 100*time.Millisecond) {
		now, err := rabbitconn.CountOn(b.channel, b.queue)
		if err != nil || !counted || now.Consumers <= afterAck {
			return err
		}
		if time.Since(began) > ackTimeout {
			return errors.New("the queue does not show that it has applied the acknowledgement, or a consumer joined just then")
		}
		time.Sleep(pause)
	}
}
