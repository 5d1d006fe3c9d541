//go:build unix

package faulttest

import (
	"context"
	"math"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// application is a member of the group. It is slow, and gets stuck after a number of records.
type application struct {
	handled atomic.Int64
	stop    context.CancelFunc
	left    chan struct{}
}

// startApplication returns once the application has handled a record, so the group must have a backlog.
func (w *world) startApplication() { w.startApplicationFor(10 + w.random.Int64N(100)) }

func (w *world) startApplicationFor(limit int64) {
	w.t.Helper()
	client, err := kgo.NewClient(kgo.SeedBrokers(w.kafka.Addrs...), kgo.ConsumerGroup(w.kafka.group), kgo.ConsumeTopics(w.kafka.topic),
		kgo.DisableAutoCommit(), kgo.SessionTimeout(6*time.Second), kgo.HeartbeatInterval(time.Second), kgo.FetchMaxWait(100*time.Millisecond))
	must(w.t, err)
	ctx, stop := context.WithCancel(w.t.Context())
	app := &application{stop: stop, left: make(chan struct{})}
	go func() {
		defer close(app.left)
		defer client.Close()
		for app.handled.Load() < limit && ctx.Err() == nil {
			if records := client.PollRecords(ctx, 10).Records(); len(records) > 0 {
				w.consume(client, records)
				app.handled.Add(int64(len(records)))
				time.Sleep(20 * time.Millisecond)
			}
		}
		<-ctx.Done()
	}()
	w.application = app
	w.until("the application to handle a record", func() bool { return app.handled.Load() > 0 })
}

// consume handles records, and then commits them. A commit that fails is the application's own repeat.
func (w *world) consume(client *kgo.Client, records []*kgo.Record) {
	at, committed := time.Now(), false
	ends := map[int32]kgo.EpochOffset{}
	for _, r := range records {
		ends[r.Partition] = kgo.EpochOffset{Epoch: r.LeaderEpoch, Offset: r.Offset + 1}
	}
	ctx, cancel := context.WithTimeout(context.Background(), 10*time.Second)
	defer cancel()
	client.CommitOffsetsSync(ctx, map[string]map[int32]kgo.EpochOffset{w.kafka.topic: ends},
		func(_ *kgo.Client, _ *kmsg.OffsetCommitRequest, response *kmsg.OffsetCommitResponse, err error) {
			committed = err == nil && len(response.Topics) == 1 && len(response.Topics[0].Partitions) == len(ends)
			if committed {
				for _, p := range response.Topics[0].Partitions {
					committed = committed && kerr.ErrorForCode(p.ErrorCode) == nil
				}
			}
		})
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, r := range records {
		w.history.Consumed = append(w.history.Consumed, Consumption{ID{r.Partition, r.Offset}, at, committed})
	}
}

func (w *world) stopApplication() {
	if app := w.application; app != nil {
		app.stop()
		<-app.left
		w.application = nil
		if w.t.Context().Err() == nil {
			w.kafka.awaitEmpty(w)
		}
	}
}

// runApplicationBriefly has the application come, handle some records and leave. Nothing may be claiming.
func (w *world) runApplicationBriefly() {
	w.t.Helper()
	w.produce(50)
	w.flush()
	w.startApplication()
	w.stopApplication()
}

// catchUp is a run in which the application consumes until no more comes.
func (w *world) catchUp() {
	w.t.Helper()
	w.produce(50)
	w.flush()
	w.startApplicationFor(math.MaxInt64)
	w.until("the application to catch up", func() bool {
		before := w.application.handled.Load()
		time.Sleep(time.Second / 2)
		return w.application.handled.Load() == before
	})
	w.stopApplication()
}
