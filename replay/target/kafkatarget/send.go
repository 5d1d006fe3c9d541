package kafkatarget

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"time"

	kafkago "github.com/segmentio/kafka-go"
	"github.com/segmentio/kafka-go/protocol"
	"github.com/segmentio/kafka-go/protocol/produce"
	"github.com/segmentio/kafka-go/protocol/rawproduce"

	"github.com/spillway/spillway/replay/target"
)

const (
	// chunkBytes is well within the 1 MB that a topic takes by default, even uncompressed.
	chunkBytes   = 512 << 10
	requestBytes = 4 << 20
	// maxBatchBytes is just under the default of socket.request.max.bytes. A broker
	// hangs up on more without a word, which would look like an outage for ever.
	maxBatchBytes = 100<<20 - 4<<10

	replicaTimeout = 25 * time.Second
	requestTimeout = replicaTimeout + 5*time.Second
)

// call is one DeliverBatch. Each record's error is set by one goroutine only.
type call struct {
	target *Target
	route  route
	// batch is given, with the timestamps that it is written with.
	given, batch []*target.Delivery
	errs         []error
	// writer and offsets are nil unless the call is a writer's.
	writer  *writer
	offsets []int64
}

// queue is what is still to be written to one partition. Each chunk is indexes
// into the call's batch, and becomes one Kafka batch.
type queue struct {
	partition int32
	chunks    [][]int
	lastBytes int       // in the last chunk
	sequence  *sequence // nil unless the call is a writer's
}

func (q *queue) add(i int, d *target.Delivery) {
	size := d.Size() + len(d.Topic) + len(d.IdempotencyKey) + 100 // with our headers' names, and framing
	if len(q.chunks) == 0 || q.lastBytes+size > chunkBytes {
		q.chunks, q.lastBytes = append(q.chunks, nil), 0
	}
	last := &q.chunks[len(q.chunks)-1]
	*last = append(*last, i)
	q.lastBytes += size
}

// send writes the queues of one broker. A request carries the first chunk of
// as many as fit, so a partition never has two chunks in flight.
func (c *call) send(ctx context.Context, queues []*queue) {
	for len(queues) > 0 {
		if err := c.request(ctx, queues); err != nil {
			for _, q := range queues {
				c.failQueue(ctx, q, err)
			}
		}
		queues = slices.DeleteFunc(queues, func(q *queue) bool { return len(q.chunks) == 0 })
	}
}

func (c *call) request(ctx context.Context, queues []*queue) error {
	if err := c.target.requests.Acquire(ctx, 1); err != nil {
		return err
	}
	defer c.target.requests.Release(1)

	var parts []rawproduce.RequestPartition
	sent := map[int32]*queue{}
	size := 0
	for _, q := range queues {
		if c.route.leader(q.partition) < 0 {
			c.failQueue(ctx, q, fmt.Errorf("partition %d has no leader", q.partition))
			continue
		}
		set, err := c.encode(q)
		if err != nil {
			return err
		}
		if len(set) > maxBatchBytes {
			c.applyAnswer(ctx, q, kafkago.MessageSizeTooLarge, "", 0)
			continue
		}
		size += len(set)
		if size > requestBytes && len(parts) > 0 {
			break
		}
		parts = append(parts, rawproduce.RequestPartition{Partition: q.partition, RecordSet: protocol.RawRecordSet{Reader: bytes.NewReader(set)}})
		sent[q.partition] = q
		if q.sequence != nil {
			q.sequence.open = pick(c.given, q.chunks[0])
		}
	}
	if len(parts) == 0 {
		return nil
	}

	resp, err := c.route.roundTrip(ctx, requestTimeout, &rawproduce.Request{
		Acks:    int16(kafkago.RequireAll),
		Timeout: int32(replicaTimeout.Milliseconds()),
		Topics:  []rawproduce.RequestTopic{{Topic: c.target.topic, Partitions: parts}},
	})
	if err != nil {
		return err
	}
	for _, t := range resp.(*produce.Response).Topics {
		for _, p := range t.Partitions {
			if q := sent[p.Partition]; q != nil {
				delete(sent, p.Partition)
				detail := p.ErrorMessage
				if len(p.RecordErrors) > 0 {
					detail = p.RecordErrors[0].BatchIndexErrorMessage
				}
				c.applyAnswer(ctx, q, kafkago.Error(p.ErrorCode), detail, p.BaseOffset)
			}
		}
	}
	for _, q := range sent {
		c.failQueue(ctx, q, errors.New("the broker did not answer for every partition"))
	}
	return nil
}

// applyAnswer applies the broker's answer to the queue's first chunk. Kafka refuses
// a batch whole for one bad record, so it is halved until that record is alone.
func (c *call) applyAnswer(ctx context.Context, q *queue, code kafkago.Error, detail string, offset int64) {
	chunk := q.chunks[0]
	class, blamed := recordFaults[code]
	if s := q.sequence; s != nil && blamed {
		s.open = nil
	} else if s != nil && code == 0 {
		s.open, s.next = nil, (s.next+int32(len(chunk)))&math.MaxInt32
		for n, i := range chunk {
			c.offsets[i] = offset + int64(n)
		}
	}
	switch {
	case code == 0:
		q.chunks = q.chunks[1:]
	case !blamed:
		c.failQueue(ctx, q, code)
	case len(chunk) > 1:
		half := len(chunk) / 2
		q.chunks = slices.Replace(q.chunks, 0, 1, chunk[:half], chunk[half:])
	default:
		q.chunks = q.chunks[1:]
		c.errs[chunk[0]] = class.Wrap(c.target.refusal(c.batch[chunk[0]], code, detail))
	}
}

// failQueue fails all that is left in the queue, so that no record overtakes one that failed.
func (c *call) failQueue(ctx context.Context, q *queue, err error) {
	if ctx.Err() == nil || errors.Is(ctx.Err(), context.DeadlineExceeded) {
		c.route.faulty.Store(true)
	}
	err = c.target.failure(err)
	for _, chunk := range q.chunks {
		for _, i := range chunk {
			c.errs[i] = err
		}
	}
	q.chunks = nil
}
