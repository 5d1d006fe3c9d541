package kafkatarget

import (
	"bytes"
	"encoding/binary"
	"hash/crc32"
	"io"
	"sync"
	"time"

	"github.com/pierrec/lz4/v4"
	kafkago "github.com/segmentio/kafka-go"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/record/envelope"
	"github.com/spillway/spillway/replay/target"
)

// Positions in a record set: its size, and then one batch.
const (
	batchAt   = 4
	lengthAt  = batchAt + 8
	crcAt     = batchAt + 17
	checkedAt = crcAt + 4
)

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// encoder holds the buffers that one batch after another is built in.
type encoder struct {
	record, records []byte
	packed          bytes.Buffer
	lz4             *lz4.Writer
}

var encoders = sync.Pool{New: func() any { return &encoder{lz4: lz4.NewWriter(nil)} }}

// encode returns the queue's first chunk as a record set of one batch.
// kafka-go's own encoder would turn timestamp 0 into now, and wrap those after
// the year 2262.
func (c *call) encode(q *queue) ([]byte, error) {
	batch, chunk, group := c.batch, q.chunks[0], []byte(nil)
	e := encoders.Get().(*encoder)
	header := kmsg.RecordBatch{
		PartitionLeaderEpoch: -1, Magic: 2, Attributes: int16(c.target.producer.codec),
		ProducerID: -1, ProducerEpoch: -1, FirstSequence: -1,
		LastOffsetDelta: int32(len(chunk) - 1), NumRecords: int32(len(chunk)),
	}
	if w := c.writer; w != nil {
		header.ProducerID, header.ProducerEpoch, header.FirstSequence, group = w.id, w.epoch, q.sequence.next, []byte(w.group.name)
	}
	now := time.Now().UnixMilli()
	e.records = e.records[:0]
	for n, i := range chunk {
		millis := now
		if !batch[i].Timestamp.IsZero() {
			millis = batch[i].Timestamp.UnixMilli()
		}
		if n == 0 {
			header.FirstTimestamp, header.MaxTimestamp = millis, millis
		}
		header.MaxTimestamp = max(header.MaxTimestamp, millis)
		e.record = appendRecord(e.record[:0], batch[i], group, millis-header.FirstTimestamp, n)
		e.records = appendSized(e.records, e.record)
	}
	header.Records = e.records
	if codec := c.target.producer.codec; codec != 0 {
		if err := e.pack(codec); err != nil {
			return nil, err
		}
		header.Records = e.packed.Bytes()
	}

	// The set is a new slice, since a request that timed out may still be reading it.
	set := header.AppendTo(make([]byte, batchAt, 128+len(header.Records)))
	binary.BigEndian.PutUint32(set, uint32(len(set)-batchAt))
	binary.BigEndian.PutUint32(set[lengthAt:], uint32(len(set)-lengthAt-4))
	binary.BigEndian.PutUint32(set[crcAt:], crc32.Checksum(set[checkedAt:], castagnoli))
	if cap(e.records) <= 2*chunkBytes { // a huge record's buffers are not worth keeping
		encoders.Put(e)
	}
	return set, nil
}

func (e *encoder) pack(codec kafkago.Compression) error {
	e.packed.Reset()
	var w io.WriteCloser = e.lz4
	if codec == kafkago.Lz4 {
		e.lz4.Reset(&e.packed)
		// Java's block size: the broker and every consumer allocate a buffer that large.
		if err := e.lz4.Apply(lz4.BlockSizeOption(lz4.Block64Kb), lz4.ChecksumOption(false)); err != nil {
			return err
		}
	} else {
		w = codec.Codec().NewWriter(&e.packed)
	}
	if _, err := w.Write(e.records); err != nil {
		return err
	}
	return w.Close()
}

func appendRecord(b []byte, d *target.Delivery, group []byte, timestampDelta int64, offsetDelta int) []byte {
	b = append(b, 0) // attributes
	b = binary.AppendVarint(b, timestampDelta)
	b = binary.AppendVarint(b, int64(offsetDelta))
	b = appendNullable(b, d.Key)
	b = appendNullable(b, d.Value)

	headers := headersOf(d, group)
	b = binary.AppendVarint(b, int64(len(headers)))
	for _, h := range headers {
		b = appendNullable(appendSized(b, h.Key), h.Value)
	}
	return b
}

// headersOf returns the record's own headers, and then ours. group is empty unless the record is forwarded.
func headersOf(d *target.Delivery, group []byte) []spillway.Header {
	if d.Topic == "" && d.IdempotencyKey == "" {
		return d.Headers
	}
	headers := make([]spillway.Header, 0, len(d.Headers)+3)
	for _, h := range d.Headers {
		// All go if any is new, so that an old key never stands beside a new ID.
		if h.Key != HeaderID && h.Key != HeaderIdempotencyKey && h.Key != envelope.HeaderGroup {
			headers = append(headers, h)
		}
	}
	if d.Topic != "" {
		headers = append(headers, spillway.Header{Key: HeaderID, Value: []byte(d.ID().String())})
	}
	if d.IdempotencyKey != "" {
		headers = append(headers, spillway.Header{Key: HeaderIdempotencyKey, Value: []byte(d.IdempotencyKey)})
	}
	if len(group) > 0 {
		headers = append(headers, spillway.Header{Key: envelope.HeaderGroup, Value: group})
	}
	return headers
}

func appendSized[T string | []byte](b []byte, data T) []byte {
	return append(binary.AppendVarint(b, int64(len(data))), data...)
}

func appendNullable(b, data []byte) []byte {
	if data == nil {
		return binary.AppendVarint(b, -1)
	}
	return appendSized(b, data)
}
