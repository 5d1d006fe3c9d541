package kafka

import (
	"bytes"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/test/sourcetest"
	"github.com/spillway/spillway/source"
)

// stored returns the headers of the partition's batches, as the broker keeps them.
func stored(t *testing.T, s *Source, p source.Partition) (batches []kmsg.RecordBatch) {
	t.Helper()
	for want := sourcetest.Whole(p); want.Len() > 0; {
		answer, err := s.fetchOnce(t.Context(), p, want, s.config.FetchMaxBytes, true)
		require.NoError(t, err)
		for raw, rest := cutBatch(answer.RecordBatches); raw != nil; raw, rest = cutBatch(rest) {
			var batch kmsg.RecordBatch
			require.NoError(t, batch.ReadFrom(raw))
			batches = append(batches, batch)
			want.From = batch.FirstOffset + int64(batch.LastOffsetDelta) + 1
		}
	}
	return batches
}

// The broker compresses, so these are the frames of the Java libraries.
func (b broker) testCodecs(t *testing.T) {
	s, client := b.open(t, Config{}), b.producer(t, kgo.ProducerBatchCompression(kgo.NoCompression()))
	produced := slices.Concat(sourcetest.Numbered("a", 5000), sourcetest.Awkward()[:5])
	for codec, name := range []string{"uncompressed", "gzip", "snappy", "lz4", "zstd"} {
		partition := b.partition(t, map[string]string{"compression.type": name})
		produce(t, client, partition, produced...)
		p := sourcetest.Extent(t, s, partition)
		largest := slices.MaxFunc(stored(t, s, p), func(a, b kmsg.RecordBatch) int { return int(a.NumRecords - b.NumRecords) })
		if got := int(largest.Attributes & codecBits); got != codec || largest.NumRecords < 3 {
			t.Fatalf("%s: the broker keeps %d records in codec %d", name, largest.NumRecords, got)
		}
		inside := spillway.Range{From: largest.FirstOffset + 1, To: largest.FirstOffset + int64(largest.LastOffsetDelta)}
		sourcetest.Expect(t, s, p, sourcetest.Whole(p), produced)
		sourcetest.Expect(t, s, p, inside, produced[inside.From:inside.To])
	}
}

func (b broker) testSmallFetchLimit(t *testing.T) {
	partition, client := b.partition(t, nil), b.producer(t, kgo.ProducerBatchCompression(kgo.NoCompression()))
	produced := sourcetest.Numbered("a", 200)
	for batch := range slices.Chunk(produced, 20) {
		produce(t, client, partition, batch...)
	}
	// Each batch is larger than the first limit, and the others cut one in its header or its records.
	size := bodyAt + int(stored(t, b.open(t, Config{}), sourcetest.Extent(t, b.open(t, Config{}), partition))[0].Length)
	for _, limit := range []int{1, size + 5, size + 20, size * 5 / 2} {
		s := b.open(t, Config{FetchMaxBytes: limit})
		p := sourcetest.Extent(t, s, partition)
		sourcetest.Expect(t, s, p, sourcetest.Whole(p), produced)
	}
}

func (b broker) testPieces(t *testing.T) {
	partition := b.partition(t, nil)
	client := b.producer(t, kgo.ProducerBatchCompression(kgo.ZstdCompression()), kgo.ProducerBatchMaxBytes(4<<20))
	const records, size = 3000, 100 << 10
	produce(t, client, partition, slices.Repeat([]spillway.Record{{Value: bytes.Repeat([]byte("x"), size)}}, records)...)
	client.Close()

	s := b.open(t, Config{})
	p := sourcetest.Extent(t, s, partition)
	live := func() int64 {
		var m runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&m)
		return int64(m.HeapAlloc)
	}
	before, seen, pieces := live(), 0, 0
	require.NoError(t, s.Fetch(t.Context(), p, sourcetest.Whole(p), func(piece source.Batch) error {
		seen += len(piece.Records)
		if len(piece.Records)*size > pieceBytes+size {
			return fmt.Errorf("a piece has %d records", len(piece.Records))
		}
		pieces++
		if pieces%40 == 1 {
			if grown := live() - before; grown > 48<<20 {
				return fmt.Errorf("the fetch holds %d MiB", grown>>20)
			}
		}
		return nil
	}))
	assert.EqualValues(t, records, seen)
}

func (b broker) testOneProducersTransactions(t *testing.T) {
	partition, client := b.partition(t, nil), b.transactor(t)
	var visible []spillway.Record
	for i, commit := range []bool{false, true, false, false, true, false} {
		records := sourcetest.Numbered(fmt.Sprint(i), 3)
		records[1].Value = bytes.Repeat([]byte{byte(i)}, pieceBytes) // a piece ends within each
		require.NoError(t, client.BeginTransaction())
		produce(t, client, partition, records[:2]...)
		produce(t, client, partition, records[2])
		require.NoError(t, client.EndTransaction(t.Context(), kgo.TransactionEndTry(commit)))
		if commit {
			visible = append(visible, records...)
		}
	}
	for _, limit := range []int{DefaultFetchMaxBytes, 1} {
		s := b.open(t, Config{FetchMaxBytes: limit})
		p := afterTransactions(t, s, partition)
		all := sourcetest.Expect(t, s, p, sourcetest.Whole(p), visible)
		for from := p.Start; from < p.End; from++ {
			left := slices.DeleteFunc(slices.Clone(all), func(r spillway.Record) bool { return r.Offset < from })
			sourcetest.Expect(t, s, p, spillway.Range{From: from, To: p.End}, left)
		}
	}
}

func (b broker) testCompaction(t *testing.T) {
	partition := b.partition(t, map[string]string{
		"cleanup.policy": "compact", "segment.ms": "1", "min.cleanable.dirty.ratio": "0",
	})
	s := b.open(t, Config{})
	at := time.Now().Add(-time.Minute).Truncate(time.Second)
	write := func(client *kgo.Client, keys string) (records []spillway.Record) {
		at = at.Add(time.Second) // so that each batch starts a segment
		for _, key := range strings.Fields(keys) {
			records = append(records, spillway.Record{Key: []byte(key), Value: []byte(keys), Timestamp: at})
		}
		produce(t, client, partition, records...)
		return records
	}
	// Offsets 0-2 lose their ends, and 3-4 vanish. 5-6 stay as an empty batch, being their producer's last.
	early, late := b.producer(t), b.producer(t)
	first := write(early, "a keep b")
	write(early, "a b")
	write(early, "b a")
	second := write(late, "a b")
	third := write(late, "active")

	p := sourcetest.Extent(t, s, partition)
	sourcetest.Await(t, "compaction", func() bool {
		records, _ := sourcetest.Read(t, s, p, sourcetest.Whole(p))
		return len(records) == 4
	})
	if !slices.ContainsFunc(stored(t, s, p), func(b kmsg.RecordBatch) bool { return b.NumRecords == 0 }) {
		t.Fatal("compaction left no empty batch")
	}
	all := sourcetest.Expect(t, s, p, sourcetest.Whole(p), slices.Concat(first[1:2], second, third))
	for from := range p.End {
		for to := from + 1; to <= p.End; to++ {
			within := slices.DeleteFunc(slices.Clone(all), func(r spillway.Record) bool { return r.Offset < from || r.Offset >= to })
			sourcetest.Expect(t, s, p, spillway.Range{From: from, To: to}, within)
		}
	}
}

func (b broker) testTimestamps(t *testing.T) {
	s := b.open(t, Config{})
	partition := b.partition(t, map[string]string{"message.timestamp.after.max.ms": "9223372036854775807"})
	// The last two are microseconds and nanoseconds, written by mistake.
	millis := []int64{1_700_000_000_123, -1, 0, 1, 1_700_000_000_123_456, 1_700_000_000_123_456_789}
	req := kmsg.NewPtrProduceRequest()
	req.Acks, req.TimeoutMillis = -1, 30_000
	req.Topics = []kmsg.ProduceRequestTopic{{
		Topic: partition.Topic, TopicID: b.topicID(t, s, partition.Topic),
		Partitions: []kmsg.ProduceRequestTopicPartition{{Records: rawBatch(0, millis...)}},
	}}
	_, err := req.RequestWith(t.Context(), b.Client(t).SeedBrokers()[0])
	require.NoError(t, err)
	var want []spillway.Record
	for _, m := range millis {
		want = append(want, spillway.Record{Timestamp: time.UnixMilli(m)})
	}
	p := sourcetest.Extent(t, s, partition)
	sourcetest.Expect(t, s, p, sourcetest.Whole(p), want)

	partition = b.partition(t, map[string]string{"message.timestamp.type": "LogAppendTime"})
	before := time.Now().Truncate(time.Millisecond)
	produce(t, b.producer(t), partition, want[0], want[3])
	p = sourcetest.Extent(t, s, partition)
	for _, r := range sourcetest.Expect(t, s, p, sourcetest.Whole(p), make([]spillway.Record, 2)) {
		if r.Timestamp.Before(before) || r.Timestamp.After(time.Now()) {
			t.Errorf("got %s, want the time at which the broker took the record", r.Timestamp)
		}
	}
}

func (b broker) topicID(t *testing.T, s *Source, topic string) [16]byte {
	layouts, err := s.lookUp(t.Context(), topic)
	require.NoError(t, err)
	return layouts[topic].id
}

func (b broker) testShorterLog(t *testing.T) {
	s, partition := b.open(t, Config{}), b.partition(t, nil)
	produce(t, b.producer(t), partition, sourcetest.Numbered("a", 5)...)
	p := sourcetest.Extent(t, s, partition)
	s.retryFor = 0
	for _, from := range []int64{2, 5, 7} {
		wantFinal(t, s.Fetch(t.Context(), p, spillway.Range{From: from, To: 10}, discard), "truncated to offset 5")
	}
}

func (b broker) testBadNames(t *testing.T) {
	s := b.open(t, Config{})
	for _, name := range []string{"", "a b", "..", "\xff", strings.Repeat("x", 40_000)} {
		_, err := s.Partitions(t.Context(), []string{name})
		if _, ok := errors.AsType[*source.UnknownTopicError](err); !ok {
			t.Errorf("topic %.20q: got %v, want an UnknownTopicError", name, err)
		}
	}
	_, err := s.Group(t.Context(), "")
	wantFinal(t, err, "a group's name")
	p := b.partition(t, nil)
	wantFinal(t, s.Commit(t.Context(), p.Topic, map[spillway.Partition]int64{p: -1}), "never negative")
	p.Number = 9
	wantFinal(t, s.Commit(t.Context(), p.Topic, map[spillway.Partition]int64{p: 0}), "no partition "+p.String())
}
