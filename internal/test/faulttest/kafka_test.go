//go:build unix

package faulttest

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/spillway/spillway/internal/test/testserver"
)

const partitions, nodes = 6, 3

// cluster is the Kafka that all worlds share. So a broker that one of them kills is missed by all.
type cluster struct {
	started func() (*testserver.KafkaServer, error)
	// turn is held by the world that may kill a broker.
	turn sync.Mutex

	mu      sync.Mutex
	outages []Fault
}

// newCluster returns a cluster that starts on first use.
func newCluster(t *testing.T) *cluster {
	var server *testserver.KafkaServer
	t.Cleanup(func() {
		if server != nil {
			must(t, server.Close())
		}
	})
	return &cluster{started: sync.OnceValues(func() (_ *testserver.KafkaServer, err error) {
		starting.Lock()
		defer starting.Unlock()
		server, err = testserver.StartKafka(t.Context(), testserver.KafkaOptions{Brokers: nodes, Properties: map[string]string{
			"min.insync.replicas": "2", "log.retention.check.interval.ms": "300000",
		}})
		return server, err
	})}
}

// kafka is one world's topic and group. Spillway alone reaches them through proxies.
type kafka struct {
	*testserver.KafkaServer
	*cluster
	topic, group string
	client       *kgo.Client
	admin        *kadm.Client
	hasTurn      bool
	writes       writes
}

func newKafka(w *world, c *cluster) broker {
	server, err := c.started()
	must(w.t, err)
	k := &kafka{KafkaServer: server, cluster: c, topic: server.Topic(w.t, partitions, nil), client: server.Client(w.t, kgo.UnknownTopicRetries(-1))}
	k.group, k.admin = k.topic+"-service", kadm.NewClient(k.client)
	addrs, proxies := proxyCluster(w.t, server.Addrs, &k.writes)
	w.kafka = k
	return broker{
		flags:   []string{"-b", strings.Join(addrs, ","), "-g", k.group, "-t", k.topic, "--from", "earliest", "--wait", "3m"},
		proxies: proxies, send: func(records []Record) { k.send(w, records) }, offsets: func() Offsets { return k.offsets(w) },
	}
}

func (k *kafka) send(w *world, records []Record) {
	for _, record := range records {
		r := &kgo.Record{Topic: k.topic, Value: []byte(record.Value)}
		if record.Key != "" {
			r.Key = []byte(record.Key)
		}
		k.client.Produce(w.t.Context(), r, func(r *kgo.Record, err error) {
			w.produced(ID{r.Partition, r.Offset}, record, err)
		})
	}
}

// ask repeats a request until the cluster answers it.
func (k *kafka) ask(w *world, what string, request func(context.Context) error) {
	w.t.Helper()
	w.until(what, func() bool {
		ctx, cancel := context.WithTimeout(w.t.Context(), 20*time.Second)
		defer cancel()
		return request(ctx) == nil
	})
}

func (k *kafka) offsets(w *world) (offsets Offsets) {
	w.until("the group's offsets", func() bool {
		offsets = k.readOffsets(w.t.Context(), k.group)
		return offsets != nil
	})
	return offsets
}

// readOffsets returns nil if the cluster does not answer.
func (k *kafka) readOffsets(ctx context.Context, group string) Offsets {
	ctx, cancel := context.WithTimeout(ctx, 20*time.Second)
	defer cancel()
	committed, err := k.admin.FetchOffsets(kadm.RequireStable(ctx), group)
	if err != nil || committed.Error() != nil {
		return nil
	}
	offsets := Offsets{}
	committed.Each(func(o kadm.OffsetResponse) { offsets[o.Partition] = o.At })
	return offsets
}

// awaitEmpty waits until the group has no members, since a request to leave can be lost with its coordinator.
func (k *kafka) awaitEmpty(w *world) {
	k.ask(w, "the group to be empty", func(ctx context.Context) error {
		groups, err := k.admin.DescribeGroups(ctx, k.group)
		if len(groups[k.group].Members) > 0 {
			return kerr.NonEmptyGroup
		}
		return errors.Join(err, groups.Error())
	})
}

func (k *kafka) leader(w *world) (node int32) {
	partition := w.random.Int32N(partitions)
	k.ask(w, "a leader", func(ctx context.Context) error {
		topics, err := k.admin.ListTopics(ctx, k.topic)
		node = topics[k.topic].Partitions[partition].Leader
		return errors.Join(err, topics.Error(), topics[k.topic].Partitions[partition].Err)
	})
	return node
}

func (k *kafka) coordinator(w *world) (node int32) {
	k.ask(w, "the coordinator", func(ctx context.Context) error {
		found := k.admin.FindGroupCoordinators(ctx, k.group)
		node = found[k.group].NodeID
		return found.Error()
	})
	return node
}

// awaitTurn comes before the scenario, since a process cannot be held back for as long as other worlds may take.
func (w *world) awaitTurn() {
	if !w.kafka.hasTurn {
		w.kafka.turn.Lock()
		w.kafka.hasTurn = true
	}
}

func (w *world) endTurn() {
	if w.kafka != nil && w.kafka.hasTurn {
		w.kafka.hasTurn = false
		w.kafka.turn.Unlock()
	}
}

// killNode kills a broker, and returns once it is back in step, so that the next one may die. The world must have the turn.
func killNode(choose func(*kafka, *world) int32) injection {
	return func(w *world, _ *Fault, _ *process, release func()) bool {
		defer w.endTurn()
		k := w.kafka
		node := int(choose(k, w))
		k.mu.Lock()
		k.outages = append(k.outages, Fault{Kind: "a broker is away", Began: time.Now(), Over: time.Now().Add(24 * time.Hour)})
		k.mu.Unlock()
		k.Kill(w.t, node)
		release()
		k.Start(w.t, node)
		k.ask(w, "the replicas to catch up", func(ctx context.Context) error {
			topics, err := k.admin.ListTopicsWithInternal(ctx)
			topics.EachPartition(func(p kadm.PartitionDetail) {
				if len(p.ISR) < len(p.Replicas) {
					err = fmt.Errorf("%s lacks a replica", p.Topic)
				}
			})
			return err
		})
		k.mu.Lock()
		defer k.mu.Unlock()
		k.outages[len(k.outages)-1].Over = time.Now()
		return true
	}
}

// outages returns the times at which a broker of the world's cluster was away.
func (w *world) outages() []Fault {
	if w.kafka == nil {
		return nil
	}
	w.kafka.mu.Lock()
	defer w.kafka.mu.Unlock()
	return slices.Clone(w.kafka.outages)
}
