//go:build unix

package e2e

import (
	"context"
	"math"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/spillway/spillway/internal/evidence/pasted"
	"github.com/spillway/spillway/internal/test/testserver"
	"github.com/spillway/spillway/lag/plan"
)

// Both sides keep to a timetable, so that a busy machine delays them without changing their rates.
func TestPlanPredictsARealCatchUp(t *testing.T) {
	t.Parallel()
	const produceRate, consumeRate = 200, 600
	backlog, sample := sized(8000, 40_000), sized("6s", "12s")
	k, s := testserver.Kafka(t), newShell(t)
	testserver.Spillway(t)
	topic := k.Topic(t, 1, map[string]string{"retention.ms": "3600000"})
	group := topic + "-service"
	producer := k.Client(t, kgo.DefaultProduceTopic(topic), kgo.ProducerLinger(20*time.Millisecond))
	records := make([]*kgo.Record, backlog)
	for i := range records {
		records[i] = kgo.StringRecord("order")
	}
	must(t, producer.ProduceSync(t.Context(), records...).FirstErr())
	consumer := k.Client(t, kgo.ConsumeTopics(topic), kgo.ConsumerGroup(group), kgo.DisableAutoCommit())
	ctx, cancel := context.WithTimeout(t.Context(), patience())
	var running sync.WaitGroup
	defer running.Wait()
	defer cancel()
	must(t, consumer.CommitRecords(ctx, consumer.PollRecords(ctx, 1).Records()...))

	start := time.Now()
	due := func(n int64, rate float64) time.Duration {
		return time.Until(start.Add(time.Duration(float64(n) / rate * float64(time.Second))))
	}
	running.Go(func() {
		for n := int64(0); ctx.Err() == nil; n++ {
			time.Sleep(due(n, produceRate))
			producer.Produce(ctx, kgo.StringRecord("order"), nil)
		}
	})
	caughtUp := make(chan time.Time, 1)
	running.Go(func() {
		defer close(caughtUp)
		for committed := start; ctx.Err() == nil; {
			var last *kgo.Record
			var end int64
			consumer.PollRecords(ctx, 10).EachPartition(func(p kgo.FetchTopicPartition) {
				if len(p.Records) > 0 {
					last, end = p.Records[len(p.Records)-1], p.HighWatermark
				}
			})
			if last == nil {
				continue
			}
			// A fetch's watermark is old by the time that its records are handled, so the timetable decides.
			if last.Offset+1 >= end && float64(last.Offset) >= float64(backlog)+produceRate*(time.Since(start).Seconds()-0.2) {
				caughtUp <- time.Now()
				return
			}
			if time.Sleep(due(last.Offset, consumeRate)); time.Since(committed) > 50*time.Millisecond && due(last.Offset, consumeRate) > -100*time.Millisecond {
				_ = consumer.CommitRecords(ctx, last) // The next commit makes up for it.
				committed = time.Now()
			}
		}
	})

	time.Sleep(time.Second)
	p := s.run(0, "plan", "-b", k.Addr, "-g", group, "--sample", sample, "--json")
	planned := time.Now()
	var r plan.Result
	if p.decode(&r); r.CatchUpSeconds == nil || r.Consumers != 1 || r.RetentionSeconds == nil || *r.RetentionSeconds != 3600 {
		t.Fatalf("want a catch-up of one consumer, and the topic's retention: %s", p)
	}
	took := (<-caughtUp).Sub(planned).Seconds()
	t.Logf("lag %d at %.0f in and %.0f out a second: predicted %.1f s, took %.1f s", r.Lag, r.ProduceRate, r.ConsumeRate, *r.CatchUpSeconds, took)
	if math.Abs(took-*r.CatchUpSeconds) > 0.15**r.CatchUpSeconds {
		t.Errorf("the catch-up took %.1f s, over 15%% from the plan: %s", took, p)
	}
}

func TestPlanReadsKafkasOwnTool(t *testing.T) {
	t.Parallel()
	k, s := testserver.Kafka(t), newShell(t)
	topic := k.Topic(t, 2, nil)
	group := topic + " service 1"
	producer := k.Client(t, kgo.DefaultProduceTopic(topic), kgo.RecordPartitioner(kgo.ManualPartitioner()))
	for range 30 {
		producer.Produce(t.Context(), kgo.StringRecord("order"), nil)
	}
	must(t, producer.Flush(t.Context()))
	consumer := k.Client(t, kgo.ConsumeTopics(topic), kgo.ConsumerGroup(group), kgo.DisableAutoCommit(), kgo.ClientID("order client 7"))
	must(t, consumer.CommitRecords(t.Context(), consumer.PollRecords(t.Context(), 1).Records()...))

	for _, more := range [][]string{nil, {"--verbose"}} {
		table := k.Tool(t, "org.apache.kafka.tools.consumer.group.ConsumerGroupCommand",
			slices.Concat([]string{"--bootstrap-server", k.Addr, "--describe", "--group", group}, more)...)
		reports, err := pasted.Parse(strings.NewReader(table))
		if err != nil || len(reports) != 1 {
			t.Fatalf("%d reports, %v:\n%s", len(reports), err, table)
		}
		if r := reports[0]; r.Group != group || r.Lag != 29 || len(r.Partitions) != 2 || len(r.Members) != 1 || r.Members[0].ClientID != "order client 7" {
			t.Errorf("got %+v from:\n%s", r, table)
		}
		var r plan.Result
		s.run(0, "plan", "--from-file", s.saved("lag.txt", table), "--produce-rate", "1", "--consumer-rate", "2", "--json").decode(&r)
		if r.CatchUpSeconds == nil || *r.CatchUpSeconds != 29 {
			t.Errorf("want a catch-up of 29 s: %+v", r)
		}
	}
}
