package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"runtime/debug"

	"github.com/cespare/xxhash/v2"
	"github.com/samber/lo"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/demo/orders"
	"github.com/spillway/spillway/internal/text"
)

const hotKey = "customer-00000"

// data describes a topic. One with fewer Orders, and all else equal, is a prefix of the other.
type data struct {
	Orders, Keys, Size, Partitions int
	// Hot gives half of the orders to hotKey. Flood puts those of four keys in five before all others. Others leaves either out.
	Hot, Flood, Others bool
	// Spread gives one order in six to hotKey.
	Spread bool
	// Copy names a topic of its own, for a run that adds to it.
	Copy string
	// Of is the size of the data that this is a prefix of, or 0.
	Of int
}

func (b *bench) scaled(n int) int { return max(100, int(float64(n)*b.scale)) }

func (b *bench) orders(n int) data {
	return data{Orders: b.scaled(n), Keys: b.scaled(100_000), Size: 300, Partitions: 8}
}

func (b *bench) prefix(d data, n int) data {
	if !b.full {
		d.Of, d.Orders = d.Orders, b.scaled(n)
	}
	return d
}

func (d data) topic() string {
	return fmt.Sprintf("orders-%d-%d-%d-%d-%t-%t%s%s%s", d.Orders, d.Keys, d.Size, d.Partitions, d.Hot, d.Others,
		lo.Ternary(d.Flood, "-flood", ""), lo.Ternary(d.Spread, "-spread", ""), d.Copy)
}

func (d data) floods(key int) bool { return d.Flood && key < d.Keys*4/5 }

func (d data) String() string {
	if d.Hot {
		return "the other keys' half of " + text.Count(int64(d.Orders))
	}
	if d.Flood {
		return "the other tenants' fifth of " + text.Count(int64(d.Orders))
	}
	if d.Of > 0 {
		return "first " + text.Count(int64(d.Orders)) + " of " + text.Count(int64(d.Of))
	}
	return text.Count(int64(d.Orders))
}

func (d data) generator() *orders.Generator {
	return orders.NewGenerator(orders.Spec{Seed: 7, Keys: d.Keys, Size: d.Size, HotShare: lo.If(d.Hot, 0.5).ElseIf(d.Spread, 1.0/6).Else(0)})
}

func (d data) each(do func(spillway.Record)) {
	var behind []spillway.Record
	generator := d.generator()
	for range d.Orders {
		switch r := generator.Next(); {
		case d.Flood && !d.floods(keyOf(r.Value)):
			behind = append(behind, r)
		case !d.Others || d.Hot && string(r.Key) != hotKey:
			do(r)
		}
	}
	for _, r := range behind {
		do(r)
	}
}

// content is what a complete copy of some data holds.
type content struct {
	Records  int64
	Checksum uint64
}

// produce fills the data's topic, unless an earlier invocation has. The topic's
// content is noted in a file, and only once all of it is written.
func (b *bench) produce(ctx context.Context, d data) (want content, err error) {
	client, err := kgo.NewClient(kgo.SeedBrokers(b.Kafka), kgo.DefaultProduceTopic(d.topic()),
		kgo.ProducerBatchCompression(kgo.Lz4Compression()), kgo.ProducerBatchMaxBytes(256<<10),
		kgo.MaxBufferedRecords(100_000), kgo.MaxBufferedBytes(64<<20), kgo.UnknownTopicRetries(-1))
	if err != nil {
		return want, err
	}
	defer client.Close()
	admin, file := kadm.NewClient(client), b.path(d.topic()+".txt")
	admin.SetTimeoutMillis(120_000)
	topics, err := admin.ListTopics(ctx)
	if err != nil {
		return want, err
	}
	if topics.Has(d.topic()) {
		noted, _ := os.ReadFile(file) // Scanning reports its absence.
		if _, err := fmt.Sscan(string(noted), &want.Records, &want.Checksum); err != nil {
			return want, fmt.Errorf("topic %s was left half written: start -serve again", d.topic())
		}
		return want, nil
	}
	note("producing %s", d.topic())
	_, err = admin.CreateTopic(ctx, int32(d.Partitions), 1, nil, d.topic())
	if err := errors.Join(err, os.RemoveAll(file)); err != nil {
		return want, err
	}
	defer debug.SetGCPercent(debug.SetGCPercent(800))
	var first kgo.FirstErrPromise
	d.each(func(r spillway.Record) {
		want.Records++
		want.Checksum += xxhash.Sum64(r.Value)
		if ctx.Err() == nil {
			client.Produce(ctx, &kgo.Record{Key: r.Key, Value: r.Value}, first.Promise())
		}
	})
	if err := errors.Join(client.Flush(ctx), ctx.Err()); err != nil {
		return want, err
	}
	if err := first.Err(); err != nil {
		return want, fmt.Errorf("produce %s: %w", d.topic(), err)
	}
	if err := flushDisk(ctx); err != nil {
		return want, err
	}
	return want, os.WriteFile(file, fmt.Append(nil, want.Records, want.Checksum), 0o644)
}

func (b *bench) withAdmin(do func(*kadm.Client) error) error {
	client, err := kgo.NewClient(kgo.SeedBrokers(b.Kafka))
	if err != nil {
		return err
	}
	defer client.Close()
	return do(kadm.NewClient(client))
}

// dropTopic undoes produce, if that has run.
func (b *bench) dropTopic(ctx context.Context, d data) error {
	return b.withAdmin(func(admin *kadm.Client) error {
		if _, err := admin.DeleteTopic(ctx, d.topic()); err != nil && !errors.Is(err, kerr.UnknownTopicOrPartition) {
			return err
		}
		return os.RemoveAll(b.path(d.topic() + ".txt"))
	})
}

// groupAtStart makes a group that has the whole topic as its backlog.
func (b *bench) groupAtStart(ctx context.Context, d data) (string, error) {
	var offsets kadm.Offsets
	for partition := range int32(d.Partitions) {
		offsets.AddOffset(d.topic(), partition, 0, -1)
	}
	group := newGroup()
	return group, b.withAdmin(func(admin *kadm.Client) error { return admin.CommitAllOffsets(ctx, group, offsets) })
}
