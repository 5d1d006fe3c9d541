package kafka

import (
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/test/testserver"
)

// A broker sends nothing of a batch that is larger than asked for, unless it comes first in the answer.
func TestPeekFindsRecordsInBatchesOfAnySize(t *testing.T) {
	t.Parallel()
	k, ctx := testserver.Kafka(t), t.Context()
	sizes := []int{10, 3 << 20, 100 << 10, 10, 900 << 10}
	topic := k.Topic(t, len(sizes), testserver.AnyRecords())
	client := k.Client(t, kgo.RecordPartitioner(kgo.ManualPartitioner()), kgo.ProducerBatchMaxBytes(8<<20), kgo.ProducerBatchCompression(kgo.NoCompression()))
	want := map[spillway.Partition]spillway.Range{}
	for p, size := range sizes {
		var records []*kgo.Record
		for range 3 {
			records = append(records, &kgo.Record{Topic: topic, Partition: int32(p), Value: make([]byte, size)})
		}
		require.NoError(t, client.ProduceSync(ctx, records...).FirstErr())
		want[spillway.Partition{Topic: topic, Number: int32(p)}] = spillway.Range{From: 1, To: 3}
	}
	got, err := broker{k}.open(t, Config{}).Peek(ctx, want, 1)
	require.NoError(t, err)
	for p := range want {
		b := got[p]
		if b.Range != (spillway.Range{From: 1, To: 2}) || len(b.Records) != 1 || b.Records[0].Offset != 1 || len(b.Records[0].Value) != sizes[p.Number] {
			t.Errorf("%s: %d records in %v, want only the one at offset 1", p, len(b.Records), b.Range)
		}
	}
}
