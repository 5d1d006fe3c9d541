package kafka

import (
	"encoding/binary"
	"hash/crc32"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/test/sourcetest"
	"github.com/spillway/spillway/source"
)

// rawBatch returns a batch of records that have nothing but a timestamp.
func rawBatch(first int64, millis ...int64) []byte {
	batch := kmsg.RecordBatch{
		FirstOffset: first, Magic: 2, ProducerID: -1, ProducerEpoch: -1, FirstSequence: -1,
		LastOffsetDelta: int32(len(millis) - 1), NumRecords: int32(len(millis)),
		FirstTimestamp: millis[0], MaxTimestamp: slices.Max(millis),
	}
	for i, m := range millis {
		record := kmsg.Record{TimestampDelta64: m - millis[0], OffsetDelta: int32(i)}
		record.Length = int32(len(record.AppendTo(nil)) - 1)
		batch.Records = record.AppendTo(batch.Records)
	}
	return setChecksum(batch.AppendTo(nil))
}

// setChecksum sets a batch's length and checksum.
func setChecksum(raw []byte) []byte {
	binary.BigEndian.PutUint32(raw[lengthAt:], uint32(len(raw)-bodyAt))
	binary.BigEndian.PutUint32(raw[magicAt+1:], crc32.Checksum(raw[magicAt+5:], crc32.MakeTable(crc32.Castagnoli)))
	return raw
}

func decode(t *testing.T, data []byte) (pieces []source.Batch, err error) {
	err = newDecoder(spillway.Partition{Topic: "orders"}, spillway.Range{To: 1 << 20}, nil, kgo.DefaultDecompressor(), func(b source.Batch) error {
		pieces = append(pieces, b)
		return nil
	}).run(t.Context(), data)
	return pieces, err
}

func TestAnswerCutAnywhere(t *testing.T) {
	first, second := rawBatch(0, 1, 2), rawBatch(2, 3, 4)
	for n := range len(second) {
		pieces, err := decode(t, slices.Concat(first, second[:n]))
		if err != nil || len(pieces) != 1 || pieces[0].To != 2 || len(pieces[0].Records) != 2 {
			t.Fatalf("cut after %d bytes: got %+v, %v; want the first batch alone", n, pieces, err)
		}
	}
}

func TestDamagedBatchIsNeverSkipped(t *testing.T) {
	flipped, short, unknown := rawBatch(2, 3, 4), rawBatch(2, 3, 4), rawBatch(2, 3, 4)
	flipped[len(flipped)-2] ^= 1
	short = setChecksum(short[:len(short)-3])
	unknown[magicAt] = 9
	for _, damaged := range [][]byte{flipped, short, unknown} {
		pieces, err := decode(t, slices.Concat(rawBatch(0, 1, 2), damaged, rawBatch(4, 5)))
		wantFinal(t, err, "orders:0: the batch at offset 2 is damaged")
		if len(pieces) != 1 || pieces[0].To != 2 {
			t.Errorf("got %+v, want only what precedes the damage", pieces)
		}
	}
}

func TestEmptyRecordsComeInPiecesToo(t *testing.T) {
	pieces, err := decode(t, rawBatch(0, make([]int64, 50_000)...))
	if err != nil || len(pieces) != 4 || pieces[3].To != 50_000 {
		t.Errorf("got %d pieces and error %v, want four that reach the end", len(pieces), err)
	}
}

func TestOldMessageFormats(t *testing.T) {
	v0 := kmsg.MessageV0{Offset: 0, Key: []byte{}, Value: []byte("v0")}
	v1 := kmsg.MessageV1{Offset: 1, Magic: 1, Timestamp: 7, Value: []byte("v1")}
	var data []byte
	for _, raw := range [][]byte{v0.AppendTo(nil), v1.AppendTo(nil)} {
		binary.BigEndian.PutUint32(raw[lengthAt:], uint32(len(raw)-bodyAt))
		binary.BigEndian.PutUint32(raw[bodyAt:], crc32.ChecksumIEEE(raw[magicAt:]))
		data = append(data, raw...)
	}
	pieces, err := decode(t, data)
	require.NoError(t, err)
	sourcetest.Same(t, pieces[0].Records, []spillway.Record{
		{Key: []byte{}, Value: []byte("v0"), Timestamp: time.UnixMilli(-1)},
		{Value: []byte("v1"), Timestamp: time.UnixMilli(7)},
	})
}
