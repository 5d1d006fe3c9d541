//go:build unix

package faulttest

import (
	"fmt"
	"maps"
	"sync"

	"github.com/spillway/spillway/internal/test/testserver"
)

const kafkaCluster, rabbitMQ, redis = "kafka", "rabbitmq", "redis"

// broker is where a world's records come from.
type broker struct {
	// flags and env lead Spillway to the records, through the proxies.
	flags, env []string
	proxies    []*testserver.ProxyServer
	// send writes the last records that the world has made. Only Kafka returns before it has them.
	send func([]Record)
	// offsets returns [Run.Group].
	offsets func() Offsets
	// stop and start restart a queue's server.
	stop, start func()
	// restagesWhenCut means that its page allows a batch to be staged twice for a lost connection, and not only for a drain's death.
	restagesWhenCut bool
}

var brokers = map[string]func(*world, *cluster) broker{kafkaCluster: newKafka, rabbitMQ: newRabbitMQ, redis: newRedis}

// starting is held while a large server starts. It gets the processors to itself, since it may run out of time on a busy machine.
var starting sync.Mutex

// awaitStarts waits for the servers that are starting.
func awaitStarts() {
	starting.Lock()
	defer starting.Unlock()
}

// produce starts to write n records. Most share a few hundred keys, some have one hot key, and some none.
func (w *world) produce(n int) {
	records := make([]Record, n)
	for i := range records {
		w.sent++
		records[i].Value = fmt.Sprintf("record %d %x", w.sent, w.data.Uint64())
		if share := w.data.IntN(100); share >= 3 {
			records[i].Key = fmt.Sprint("key-", w.data.IntN(300))
		} else if share > 0 {
			records[i].Key = "hot"
		}
	}
	w.broker.send(records)
}

// produced takes the broker's answer to a record.
func (w *world) produced(id ID, record Record, err error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if err != nil {
		w.errProduce = err
		return
	}
	w.history.Produced[id], w.ends[id.Partition] = record, max(w.ends[id.Partition], id.Offset+1)
}

// flush waits until the broker has all that was produced.
func (w *world) flush() {
	w.t.Helper()
	w.until("the broker to take the records", func() bool {
		w.mu.Lock()
		defer w.mu.Unlock()
		must(w.t, w.errProduce)
		return len(w.history.Produced) == w.sent
	})
}

// backlog returns how far the producer has surely got.
func (w *world) backlog() Offsets {
	w.mu.Lock()
	defer w.mu.Unlock()
	return maps.Clone(w.ends)
}

// allTaken reports whether the broker has nothing left for the group.
func (w *world) allTaken() bool { return maps.Equal(w.broker.offsets(), w.backlog()) }
