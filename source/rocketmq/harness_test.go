package rocketmq_test

import (
	"flag"
	"fmt"
	"os"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/broker/rocketmq/rocketconn"
	"github.com/spillway/spillway/internal/test/brokertest"
	"github.com/spillway/spillway/internal/test/sourcetest"
	"github.com/spillway/spillway/internal/test/testserver"
	"github.com/spillway/spillway/source/rocketmq"
)

var full = flag.Bool("full", false, "drain 100,000 messages, and check the result with mqadmin")

type cluster struct {
	*testserver.RocketMQServer
	login  rocketmq.Connection
	admin  *rocketconn.Client
	broker string
	topics atomic.Int32
}

func TestOnARealBroker(t *testing.T) {
	c := &cluster{RocketMQServer: testserver.RocketMQ(t)}
	c.login = rocketmq.Connection{NameServers: []string{c.Addr}, AccessKey: testserver.RocketMQAdmin, SecretKey: testserver.RocketMQSecret}
	c.admin = rocketconn.New(rocketconn.Settings(c.login))
	t.Cleanup(func() { require.NoError(t, c.admin.Close()) })
	sourcetest.Await(t, "the broker to register", func() bool {
		if brokers, _ := c.admin.Brokers(t.Context()); len(brokers) > 0 {
			c.broker = brokers[0].Master
		}
		return c.broker != ""
	})
	brokertest.Parallel(t, map[string]func(*testing.T){
		"conformance": c.conformance, "java messages": c.javaMessages, "access": c.access, "tls": c.tls, "times": c.times,
		"undo and retries": c.undoAndRetries, "pending reset": c.pendingReset, "refused records": c.refusedRecords, "incident": c.incident,
		"batches": c.batches, "relay": c.relay, "unlisted": c.unlisted, "lasting": c.lasting, "dead letters": c.deadLetters,
	})
}

func open(t *testing.T, conn rocketmq.Connection) *rocketmq.Source {
	t.Helper()
	src, err := rocketmq.Open(t.Context(), conn)
	return brokertest.Closing(t, src, err)
}

func (c *cluster) call(t *testing.T, code int, fields rocketconn.Fields, body []byte) {
	t.Helper()
	_, err := c.admin.Call(t.Context(), c.broker, code, fields, body)
	require.NoError(t, err)
}

func (c *cluster) topic(t *testing.T, queues int) string {
	return c.create(t, fmt.Sprintf("orders-%d-%d", os.Getpid(), c.topics.Add(1)), queues)
}

func (c *cluster) create(t *testing.T, topic string, queues int) string {
	t.Helper()
	n := fmt.Sprint(queues)
	c.call(t, 17, rocketconn.Fields{"topic": topic, "defaultTopic": "TBW102", "readQueueNums": n, "writeQueueNums": n, "perm": "6", "topicFilterType": "SINGLE_TAG", "order": "false"}, nil)
	sourcetest.Await(t, "the topic's route", func() bool {
		_, err := c.admin.Route(t.Context(), topic)
		return err == nil
	})
	return topic
}

// produce sends batches, as a producer does, and waits until they can be read.
func (c *cluster) produce(t *testing.T, p spillway.Partition, records ...spillway.Record) {
	t.Helper()
	src := open(t, c.login)
	want := sourcetest.Extent(t, src, p).End + int64(len(records))
	fields := rocketconn.Fields{
		"producerGroup": "test", "topic": p.Topic, "defaultTopic": p.Topic, "defaultTopicQueueNums": "1", "queueId": fmt.Sprint(p.Number),
		"sysFlag": "0", "flag": "0", "bornTimestamp": fmt.Sprint(time.Now().UnixMilli()), "batch": "true", "properties": "",
	}
	var batch []byte
	for i, r := range records {
		properties := "__SHARDINGKEY\x01" + string(r.Key) + "\x02"
		if strings.HasPrefix(p.Topic, "%") { // These take no batches.
			fields["batch"], fields["properties"] = "false", properties
			c.call(t, 10, fields, r.Value)
			continue
		}
		batch = appendBatched(batch, r.Value, properties)
		if len(batch) > 100_000 || i == len(records)-1 {
			c.call(t, 10, fields, batch)
			batch = nil
		}
	}
	sourcetest.Await(t, "the messages to be readable", func() bool { return sourcetest.Extent(t, src, p).End == want })
}

func appendBatched(b, body []byte, properties string) []byte {
	for _, n := range []int{22 + len(body) + len(properties), 0, 0, 0, len(body)} {
		b = append(b, byte(n>>24), byte(n>>16), byte(n>>8), byte(n))
	}
	return append(append(append(b, body...), byte(len(properties)>>8), byte(len(properties))), properties...)
}

// read returns all of a topic, queue after queue.
func (c *cluster) read(t *testing.T, topic string, count int) (all []spillway.Record) {
	t.Helper()
	src := open(t, c.login)
	sourcetest.Await(t, fmt.Sprint(count, " messages"), func() bool {
		parts, err := src.Partitions(t.Context(), []string{topic})
		require.NoError(t, err)
		all = nil
		for _, p := range parts {
			records, lost := sourcetest.Read(t, src, p, sourcetest.Whole(p))
			require.Empty(t, lost)
			all = append(all, records...)
		}
		return len(all) >= count
	})
	return all
}
