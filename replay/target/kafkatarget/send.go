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

	"github.com/spillway/spillway/internal/text"
	"github.com/spillway/spillway/replay/target"
)

const (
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
	// refusedIn, unless 0, is the size of a request with other partitions in which the first chunk, of one record,
	// was too large. That gets a request of its own before it is blamed, since the whole may have been meant.
	refusedIn int
}

func (q *queue) add(i int, d *target.Delivery, chunkBytes int) {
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
	p, empty := c.target.producer, requestOverhead+len(c.target.topic)
	size := empty
	for _, q := range queues {
		if c.route.leader(q.partition) < 0 {
			c.failQueue(ctx, q, fmt.Errorf("partition %d has no leader", q.partition))
			continue
		}
		if q.refusedIn > 0 && len(parts) > 0 {
			continue
		}
		set, err := c.encode(q)
		if err != nil {
			return err
		}
		more := partitionOverhead + len(set)
		if empty+more > p.most {
			c.applyAnswer(ctx, q, kafkago.MessageSizeTooLarge, notSent, 0)
			continue
		}
		if size+more > p.request && len(parts) > 0 {
			break
		}
		size += more
		parts = append(parts, rawproduce.RequestPartition{Partition: q.partition, RecordSet: protocol.RawRecordSet{Reader: bytes.NewReader(set)}})
		sent[q.partition] = q
		if q.sequence != nil {
			q.sequence.open = pick(c.given, q.chunks[0])
		}
		if q.refusedIn > 0 {
			break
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
	if err = c.target.watchSize(c.route.connection, size, err); err != nil {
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
				code := kafkago.Error(p.ErrorCode)
				if (code == kafkago.MessageSizeTooLarge || code == kafkago.RecordListTooLarge) && len(parts) > 1 && len(q.chunks[0]) == 1 {
					q.refusedIn = size
					continue
				}
				c.applyAnswer(ctx, q, code, detail, p.BaseOffset)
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
	if q.refusedIn > 0 && code == 0 {
		c.target.warn("request size", "The broker of topic %s refused a request of %s as too large, and took its records in smaller ones. To spare it that, %s.",
			c.target.topic, text.Bytes(int64(q.refusedIn)), c.target.sizeAdvice(q.refusedIn))
	}
	q.refusedIn = 0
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
