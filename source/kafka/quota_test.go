package kafka

import (
	"context"
	"errors"
	"math/rand/v2"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kmsg"
	"golang.org/x/sync/errgroup"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/test/sourcetest"
	"github.com/spillway/spillway/internal/test/testserver"
	"github.com/spillway/spillway/source"
)

// testQuota reads more than the 3 MB that the quota allows in one of the broker's windows.
func (b broker) testQuota(t *testing.T) {
	const each = 50
	topic, client, random := b.Topic(t, 8, nil), b.producer(t), rand.NewChaCha8([32]byte{})
	for number := range int32(8) {
		for range each / 5 {
			records := make([]spillway.Record, 5)
			for i := range records {
				records[i].Value = make([]byte, 10_000)
				_, _ = random.Read(records[i].Value)
			}
			produce(t, client, spillway.Partition{Topic: topic, Number: number}, records...)
		}
	}
	admin, entity := b.Admin(t), kadm.ClientQuotaEntity{{Type: "client-id", Name: new("spillway")}}
	alter := func(remove bool) {
		altered, err := admin.AlterClientQuotas(context.Background(), []kadm.AlterClientQuotaEntry{{
			Entity: entity, Ops: []kadm.AlterClientQuotaOp{{Key: "consumer_byte_rate", Value: 300_000, Remove: remove}},
		}})
		require.NoError(t, err)
		require.NoError(t, altered[0].Err)
	}
	alter(false)
	defer alter(true)
	sourcetest.Await(t, "the broker to have the quota", func() bool {
		quotas, err := admin.DescribeClientQuotas(t.Context(), false, nil)
		return err == nil && len(quotas) > 0
	})

	var told []string
	s := b.open(t, Config{Notify: func(message string) { told = append(told, message) }})
	s.retryFor = 0 // Waiting for a quota is no fault.
	parts, err := s.Partitions(t.Context(), []string{topic})
	require.NoError(t, err)
	var read atomic.Int64
	var readers errgroup.Group
	readers.SetLimit(3)
	want := map[spillway.Partition]spillway.Range{}
	for _, p := range parts {
		want[p.Partition] = sourcetest.Whole(p)
		readers.Go(func() (err error) {
			for left := sourcetest.Whole(p); left.Len() > 0 && err == nil; {
				err = s.Fetch(t.Context(), p, left, func(batch source.Batch) error {
					left.From = batch.To
					read.Add(int64(len(batch.Records)))
					return nil
				})
			}
			return err
		})
	}
	require.NoError(t, readers.Wait())
	heads, err := s.Peek(t.Context(), want, 1)
	require.NoError(t, err)
	if read.Load() != 8*each || len(heads) != 8 || len(told) != 1 || !strings.Contains(told[0], "quota limits") {
		t.Errorf("read %d records, peeked at %d partitions, and told %q", read.Load(), len(heads), told)
	}
}

func TestQuotaThatLetsNothingThrough(t *testing.T) {
	b := broker{testserver.Embedded(t)}
	s, partition := b.open(t, Config{}), b.partition(t, nil)
	produce(t, b.producer(t), partition, sourcetest.Numbered("a", 10)...)
	p := sourcetest.Extent(t, s, partition)
	var asked atomic.Int32
	b.Cluster.ControlKey(kmsg.Fetch.Int16(), func(r kmsg.Request) (kmsg.Response, error, bool) {
		b.Cluster.KeepControl()
		asked.Store(r.(*kmsg.FetchRequest).MaxBytes)
		resp := r.ResponseKind().(*kmsg.FetchResponse)
		resp.ThrottleMillis = 1
		return resp, nil, true
	})
	assert.False(t, s.Throttled(), "it is throttled before any fetch")
	s.quota.timeout = 5 * minQuotaPause
	err := s.Fetch(t.Context(), p, sourcetest.Whole(p), discard)
	if !errors.Is(err, source.ErrThrottled) || !errors.Is(err, source.ErrUnavailable) || !strings.Contains(err.Error(), "consumer_byte_rate") || asked.Load() >= DefaultFetchMaxBytes {
		t.Errorf("got %v, after a fetch of %d bytes", err, asked.Load())
	}
	s.quota.brokers[b.Cluster.LeaderFor(p.Topic, 0)].resume = time.Now().Add(time.Hour)
	assert.True(t, s.Throttled(), "it is not throttled during a pause")
	ctx, cancel := context.WithTimeout(t.Context(), minQuotaPause)
	defer cancel()
	if _, err := s.Peek(ctx, map[spillway.Partition]spillway.Range{partition: sourcetest.Whole(p)}, 1); !errors.Is(err, source.ErrThrottled) || !errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("a peek that ran out of time got %v", err)
	}
}
