package main

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"net/http"
	"runtime"
	"runtime/debug"
	"sync/atomic"

	"github.com/jackc/pgx/v5"
	"github.com/twmb/franz-go/pkg/kgo"
	"golang.org/x/sync/errgroup"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/database"
	"github.com/spillway/spillway/internal/store"
	"github.com/spillway/spillway/source"
	"github.com/spillway/spillway/source/kafka"
)

// pollTopic reads with a plain franz-go consumer.
func pollTopic(ctx context.Context, j job, begin func()) error {
	c := newTally(j.Task.Orders, false)
	begin()
	client, err := kgo.NewClient(kgo.SeedBrokers(j.Broker), kgo.ConsumeTopics(j.Task.topic()), kgo.FetchIsolationLevel(kgo.ReadCommitted()))
	if err != nil {
		return err
	}
	for c.distinct.Load() < j.Task.Want.Records { // The client is left open: closing it is no reading.
		fetches := client.PollFetches(ctx)
		if err := fetches.Err(); err != nil {
			return err
		}
		fetches.EachRecord(func(r *kgo.Record) { c.add(r.Value) })
	}
	return c.check(j.Task.Want)
}

// fetchTopic reads with Spillway's source, one reader for each partition.
func fetchTopic(ctx context.Context, j job, begin func()) error {
	c := newTally(j.Task.Orders, false)
	src, err := kafka.Open(ctx, kafka.Config{Connection: kafka.Connection{Brokers: []string{j.Broker}}, FetchMinBytes: j.MinBytes, FetchMaxBytes: j.MaxBytes, FetchMaxWait: j.MaxWait})
	if err != nil {
		return err
	}
	defer src.Close()
	partitions, err := src.Partitions(ctx, []string{j.Task.topic()})
	if err != nil {
		return err
	}
	begin()
	readers, ctx := errgroup.WithContext(ctx)
	for _, p := range partitions {
		readers.Go(func() (err error) {
			for left := (spillway.Range{From: p.Start, To: p.End}); left.Len() > 0 && err == nil; {
				err = src.Fetch(ctx, p, left, func(batch source.Batch) error {
					for i := range batch.Records {
						c.add(batch.Records[i].Value)
					}
					left.From = batch.To
					return nil
				})
			}
			return err
		})
	}
	if err := readers.Wait(); err != nil {
		return err
	}
	return c.check(j.Task.Want)
}

// readStore reads every staged row in one scan.
func readStore(ctx context.Context, j job, begin func()) error {
	c := newTally(j.Task.Orders, false)
	conn, err := pgx.Connect(ctx, j.Store)
	if err != nil {
		return err
	}
	defer conn.Close(ctx)
	begin()
	rows, err := conn.Query(ctx, "SELECT record_value, record_key, record_offset, record_time, headers FROM spillway_staged")
	if err != nil {
		return err
	}
	for rows.Next() {
		c.add(rows.RawValues()[0])
	}
	if err := rows.Err(); err != nil {
		return err
	}
	return c.check(j.Task.Want)
}

// rowsPerCommit is the drain's own default.
const rowsPerCommit = 20_000

// writeStore writes rows from memory into the store's table, with no states, checkpoints or ledger.
func writeStore(ctx context.Context, j job, begin func()) error {
	st, err := openStore(ctx, j.Store)
	if err != nil {
		return err
	}
	defer st.Close()
	inner := store.Of(st)
	if _, err := inner.Create(ctx, "bench", "", ""); err != nil {
		return err
	}
	// The partitions take turns, each with a transaction of rising offsets.
	var batches []database.Rows
	n := 0
	j.Task.each(func(r spillway.Record) {
		if n%rowsPerCommit == 0 {
			batches = append(batches, database.Rows{Part: int64(len(batches)%j.Task.Partitions + 1), Records: make([]spillway.Record, 0, rowsPerCommit)})
		}
		last := &batches[len(batches)-1]
		r.Offset = int64(n)
		last.Records = append(last.Records, r)
		n++
	})
	debug.SetGCPercent(10) // Or its garbage would spread over as much fresh memory again as the rows take.
	runtime.GC()
	begin()
	return inParallel(len(batches), j.Connections, func(i int) error {
		return inner.DB().Write(ctx, func(c *database.Conn) error { return c.Copy(batches[i : i+1]) })
	})
}

// postOrders is a bare HTTP loop.
func postOrders(_ context.Context, j job, begin func()) error {
	var values [][]byte
	j.Task.each(func(r spillway.Record) { values = append(values, r.Value) })
	client := &http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: j.Connections, DisableCompression: true}}
	runtime.GC()
	begin()
	return inParallel(len(values), j.Connections, func(i int) error {
		response, err := client.Post(j.URL, "application/json", bytes.NewReader(values[i]))
		if err != nil {
			return err
		}
		defer response.Body.Close()
		if _, err = io.Copy(io.Discard, response.Body); response.StatusCode != http.StatusNoContent {
			return fmt.Errorf("the target answered %s", response.Status)
		}
		return err
	})
}

// inParallel has some workers do the numbers from 0 up to n.
func inParallel(n, workers int, do func(int) error) error {
	var next atomic.Int64
	var all errgroup.Group
	for range workers {
		all.Go(func() error {
			for i := int(next.Add(1)) - 1; i < n; i = int(next.Add(1)) - 1 {
				if err := do(i); err != nil {
					return err
				}
			}
			return nil
		})
	}
	return all.Wait()
}
