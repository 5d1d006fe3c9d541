package kafka

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/source"
)

const (
	pieceBytes = 2 << 20
	// What a record and a header take in memory beside their bytes. Without
	// them, a piece of empty records would have no bound.
	recordOverhead = 144
	headerOverhead = 40
)

// decoder turns one answer into pieces. It decompresses a batch at a time, so
// it holds one piece and one batch, however much the whole answer expands to.
type decoder struct {
	partition        spillway.Partition
	want             spillway.Range
	aborted          abortedTransactions
	lastDecompressor lastDecompressor
	scratch          scratch
	emit             func(source.Batch) error

	next  int64 // every offset before it is emitted, or in piece
	epoch int32 // of the leader that wrote the offset before next; -1 if unknown

	piece     source.Batch
	pieceSize int
	capacity  int               // how many records the next piece is likely to hold
	headers   []spillway.Header // spare room, shared out among records
}

func newDecoder(p spillway.Partition, want spillway.Range, aborted []kmsg.FetchResponseTopicPartitionAbortedTransaction, decompressor kgo.Decompressor, emit func(source.Batch) error) *decoder {
	d := &decoder{partition: p, want: want, aborted: newAbortedTransactions(aborted), emit: emit, next: want.From, epoch: noEpoch}
	d.lastDecompressor.Decompressor = decompressor
	d.piece.From = want.From
	return d
}

// run emits the whole batches in data. The broker may have cut the last one short.
func (d *decoder) run(ctx context.Context, data []byte) error {
	for d.next < d.want.To {
		if err := ctx.Err(); err != nil {
			return err
		}
		batch, rest := cutBatch(data)
		if batch == nil {
			break
		}
		data = rest
		if err := d.add(batch); err != nil {
			return err
		}
	}
	if d.next == d.want.From {
		return fmt.Errorf("cannot read %s at offset %d: %w (it sent only earlier records)", d.partition, d.next, source.ErrUnavailable)
	}
	return d.flush()
}

func (d *decoder) add(raw []byte) error {
	// Every record is asked for, so that each lines up with its timestamp.
	opts := kgo.ProcessFetchPartitionOpts{KeepControlRecords: true, Pools: []kgo.Pool{&d.scratch}}
	decoded, end := kgo.ProcessFetchPartition(opts, &kmsg.FetchResponseTopicPartition{RecordBatches: raw}, &d.lastDecompressor, nil)
	if decoded.Err != nil {
		return d.damaged(decoded.Err)
	}
	records := decoded.Records

	epoch := noEpoch
	if raw[magicAt] == 2 { // older formats have neither transactions nor epochs
		var batch kmsg.RecordBatch
		if err := batch.ReadFrom(raw); err != nil {
			return d.damaged(err)
		}
		if len(records) != int(batch.NumRecords) {
			return d.damaged(fmt.Errorf("only %d of its %d records can be read", len(records), batch.NumRecords))
		}
		hidden := d.aborted.track(&batch, records)
		if hidden {
			records = nil
		} else if err := restoreTimestamps(records, &batch, d.lastDecompressor.last); err != nil {
			return d.damaged(err)
		}
		if batch.FirstOffset < d.want.To { // otherwise want ends in a gap before this batch
			epoch = batch.PartitionLeaderEpoch
		}
	}

	d.epoch = epoch
	for i, r := range records {
		if r.Offset < d.next {
			continue
		}
		if r.Offset >= d.want.To {
			break
		}
		d.keep(r, len(records)-i)
		if d.pieceSize >= pieceBytes {
			if err := d.flush(); err != nil {
				return err
			}
		}
	}
	d.next = max(d.next, min(end, d.want.To))
	return nil
}

// keep adds r to the piece. left counts r and the records after it in its batch.
func (d *decoder) keep(r *kgo.Record, left int) {
	record := spillway.Record{
		Topic: d.partition.Topic, Partition: d.partition.Number, Offset: r.Offset,
		Timestamp: r.Timestamp, Key: r.Key, Value: r.Value,
	}
	if r.Timestamp.IsZero() && r.Attrs.TimestampType() < 0 { // the oldest format has none
		record.Timestamp = time.UnixMilli(-1)
	}
	if n := len(r.Headers); n > 0 {
		if len(d.headers) < n {
			d.headers = make([]spillway.Header, max(n, min(n*left, 1024)))
		}
		record.Headers, d.headers = d.headers[:n:n], d.headers[n:]
		for i, h := range r.Headers {
			record.Headers[i] = spillway.Header(h)
		}
	}
	if d.piece.Records == nil {
		d.piece.Records = make([]spillway.Record, 0, min(int64(max(d.capacity, min(left, 1024))), d.want.To-r.Offset))
	}
	d.piece.Records = append(d.piece.Records, record)
	d.pieceSize += recordOverhead + headerOverhead*len(r.Headers) + record.Size()
	d.next = r.Offset + 1
}

func (d *decoder) flush() error {
	piece := d.piece
	piece.To = d.next
	if piece.Len() == 0 {
		return nil
	}
	piece.Epoch = epochOrNil(d.epoch)
	d.capacity = len(piece.Records) + len(piece.Records)/16
	d.piece, d.pieceSize = source.Batch{Range: spillway.Range{From: d.next}}, 0
	return d.emit(piece)
}

// damaged emits what came before the damage, so that the error names the very offset.
func (d *decoder) damaged(cause error) error {
	if err := d.flush(); err != nil {
		return err
	}
	return fmt.Errorf("cannot read %s: the batch at offset %d is damaged (%w). Check the leader's disk with kafka-dump-log.sh, or move the leadership to a sound replica",
		d.partition, d.next, cause)
}

// Every format of a batch starts with its offset and length, and has its version at one place.
const (
	lengthAt = 8
	bodyAt   = 12
	magicAt  = 16
	// epochAt holds only in the format of version 2.
	epochAt = 12
)

// cutBatch splits the first batch off data. It is nil if data holds no whole one.
func cutBatch(data []byte) (batch, rest []byte) {
	if len(data) <= magicAt+1 {
		return nil, nil
	}
	size := bodyAt + int64(binary.BigEndian.Uint32(data[lengthAt:]))
	if size <= magicAt+1 || size > int64(len(data)) {
		return nil, nil
	}
	return data[:size], data[size:]
}

// The bits of a batch's attributes.
const (
	codecBits        = 0b000111
	logAppendTimeBit = 0b001000
	transactionalBit = 0b010000
	controlBit       = 0b100000
)

// lastDecompressor is a decompressor that remembers its last result.
type lastDecompressor struct {
	kgo.Decompressor
	last []byte
}

func (d *lastDecompressor) Decompress(src []byte, codec kgo.CompressionCodecType) (_ []byte, err error) {
	d.last, err = d.Decompressor.Decompress(src, codec)
	return d.last, err
}

// scratch is the room for franz-go's form of a batch's records, which are copied out before the next batch.
type scratch []kgo.Record

func (s *scratch) GetRecords(n int) []kgo.Record {
	clear(*s)
	*s = slices.Grow((*s)[:0], n)[:n]
	return *s
}

func (s *scratch) PutRecords([]kgo.Record) {}

// restoreTimestamps reads the records' timestamps again. franz-go counts them
// in nanoseconds, which wraps after the year 2262, and a producer that writes
// microseconds by mistake is well past that.
func restoreTimestamps(records []*kgo.Record, batch *kmsg.RecordBatch, unpacked []byte) error {
	if batch.Attributes&codecBits == 0 {
		unpacked = batch.Records
	}
	for _, r := range records {
		if batch.Attributes&logAppendTimeBit != 0 {
			r.Timestamp = time.UnixMilli(batch.MaxTimestamp)
			continue
		}
		size, n := binary.Varint(unpacked)
		if n <= 0 || size < 2 || size > int64(len(unpacked)-n) {
			return errors.New("a record's length is wrong")
		}
		delta, _ := binary.Varint(unpacked[n+1:]) // after a byte of attributes
		r.Timestamp = time.UnixMilli(batch.FirstTimestamp + delta)
		unpacked = unpacked[n+int(size):]
	}
	return nil
}

// abortedTransactions holds, by producer, the first offsets of the aborted
// transactions whose markers are still to come, lowest first.
type abortedTransactions map[int64][]int64

func newAbortedTransactions(list []kmsg.FetchResponseTopicPartitionAbortedTransaction) abortedTransactions {
	a := abortedTransactions{}
	for _, t := range list {
		a[t.ProducerID] = append(a[t.ProducerID], t.FirstOffset)
	}
	for _, firsts := range a {
		slices.Sort(firsts)
	}
	return a
}

// track notes a batch, and reports whether it is a marker, or part of an aborted
// transaction. It must be given every batch of the answer, in order.
func (a abortedTransactions) track(batch *kmsg.RecordBatch, records []*kgo.Record) bool {
	firsts := a[batch.ProducerID]
	if batch.Attributes&controlBit == 0 {
		last := batch.FirstOffset + int64(batch.LastOffsetDelta)
		return batch.Attributes&transactionalBit != 0 && len(firsts) > 0 && firsts[0] <= last
	}
	// A marker's key is a version and then a type, which is 0 for an abort.
	if len(records) > 0 && len(records[0].Key) >= 4 && binary.BigEndian.Uint16(records[0].Key[2:]) == 0 {
		ended, _ := slices.BinarySearch(firsts, batch.FirstOffset+1)
		a[batch.ProducerID] = firsts[ended:]
	}
	return true
}
