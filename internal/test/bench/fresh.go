package main

import (
	"context"
	"errors"
	"os"
	"slices"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/spillway/spillway/internal/concurrent"
)

const (
	arrivalEvery, arrivalsFor = 10 * time.Millisecond, time.Minute
	// Arrivals are judged from settleIn after the relay's start. It must first read the backlog, and catch up with what came meanwhile.
	settleIn = 20 * time.Second
	onTime   = 2 * time.Second
)

// relayWithArrivals starts a relay on a staged backlog while new orders keep coming, and times each from its producer to the target.
func (b *bench) relayWithArrivals(flags ...string) runner {
	return func(ctx context.Context, t task) (s sample, err error) {
		backlog, arrivals := t.Orders, int(arrivalsFor/arrivalEvery)
		t.Copy = newGroup()
		client, err := kgo.NewClient(kgo.SeedBrokers(b.Kafka), kgo.DefaultProduceTopic(t.topic()), kgo.ProducerLinger(0))
		if err != nil {
			return s, err
		}
		defer client.Close()
		defer func() { err = errors.Join(err, b.dropTopic(ctx, t.data)) }()
		if _, err = b.produce(ctx, t.data); err == nil {
			_, err = b.stage(ctx, b.near(), task{data: t.data})
		}
		ledger, errLedger := readLedger(ctx, b.near().store)
		if err := errors.Join(err, errLedger); err != nil {
			return s, err
		}
		generator := t.generator()
		for range backlog {
			generator.Next()
		}

		t.Orders += arrivals
		e := newEndpoint(t, 10*time.Millisecond)
		defer e.Close()
		t.Orders = backlog
		arrived := make([]atomic.Pointer[time.Time], arrivals)
		e.awaits = func(_, number int) bool {
			if number >= backlog {
				arrived[number-backlog].Store(new(time.Now()))
			}
			return true
		}
		p, err := b.spillway(ctx, t, append([]string{"relay", "-b", b.Kafka, "-g", ledger.Spill, "--store", b.near().store, "--to", e.URL}, flags...)...)
		if err != nil {
			return s, err
		}
		var first kgo.FirstErrPromise
		sent := make([]time.Time, arrivals)
		for i := range sent {
			_ = concurrent.Sleep(ctx, time.Until(p.began.Add(time.Duration(i)*arrivalEvery))) // The producer reports an interruption.
			r := generator.Next()
			sent[i] = time.Now()
			client.Produce(ctx, &kgo.Record{Key: r.Key, Value: r.Value}, first.Promise())
		}
		err = errors.Join(first.Err(), concurrent.Sleep(ctx, 2*onTime))

		var waits []time.Duration
		s = p.stop(os.Interrupt)
		for i, at := range sent {
			wait := time.Hour
			if end := arrived[i].Load(); end != nil {
				wait = end.Sub(at)
			}
			if wait > onTime {
				s.LateUntil = at.Sub(p.began).Seconds()
			}
			if at.Sub(p.began) >= settleIn {
				waits = append(waits, wait)
			}
		}
		slices.Sort(waits)
		s.Records, s.Wait99 = e.tally.distinct.Load(), waits[len(waits)*99/100].Seconds()
		return s, errors.Join(err, e.checkSoFar())
	}
}
