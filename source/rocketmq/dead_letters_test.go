package rocketmq_test

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/broker/rocketmq/rocketconn"
	"github.com/spillway/spillway/internal/test/clitest"
	"github.com/spillway/spillway/internal/test/sourcetest"
	"github.com/spillway/spillway/internal/test/testserver"
)

func (c *cluster) deadLetters(t *testing.T) {
	const total, lock, unlock = 60, 41, 42
	sh := clitest.New(t, testserver.RocketMQSecret, "SPILLWAY_ROCKETMQ_ACCESS_KEY="+testserver.RocketMQAdmin, "SPILLWAY_ROCKETMQ_SECRET_KEY="+testserver.RocketMQSecret)
	topic := c.topic(t, 1)
	group := topic + "-service"
	dead := "%DLQ%" + group
	var records []spillway.Record
	var want []string
	for i := range total {
		records = append(records, spillway.Record{Key: fmt.Append(nil, "k", i%7), Value: fmt.Append(nil, i)})
		want = append(want, fmt.Sprintf("%s k%d %d", topic, i%7, i))
	}
	c.produce(t, spillway.Partition{Topic: topic}, records...)
	got, _ := c.Refuse(t, group, topic)
	sourcetest.Await(t, "the dead-letter topic", func() bool {
		_, err := c.admin.Route(t.Context(), dead)
		return err == nil
	})
	c.read(t, dead, total)

	importing := []string{"dlq", "import", "-b", "rocketmq://" + c.Addr, "-t", dead}
	c.call(t, 17, rocketconn.Fields{"topic": dead, "defaultTopic": "TBW102", "readQueueNums": "1", "writeQueueNums": "1", "perm": "2", "topicFilterType": "SINGLE_TAG", "order": "false"}, nil)
	require.Contains(t, sh.Unwrapped(1, importing...), "mqadmin updateTopicPerm")
	c.create(t, dead, 1)
	require.Contains(t, sh.Run(0, importing...), "Imported 60 new dead letters")
	require.Equal(t, []string{"60 dead-lettered from topic " + topic + " by group " + group + ": RocketMQ records no error"}, sh.Causes())
	require.Contains(t, sh.Run(0, "dlq", "summary"), "--to origin")
	sourcetest.Await(t, "the consumer to commit on its retry topic", func() bool {
		return sh.Command("dlq", "redrive", dead+":0:0", "--to", "origin", "--dry-run").Run() == nil
	})

	// While a group holds the locks of an orderly consumer, the broker answers as ever, and makes a dead letter of what is sent to the group.
	locks := fmt.Appendf(nil, `{"consumerGroup":%q,"clientId":"orderly","onlyThisBroker":true,"mqSet":[{"topic":%q,"brokerName":"broker-a","queueId":0}]}`, group, topic)
	c.call(t, lock, nil, locks)
	require.Contains(t, sh.Unwrapped(1, "dlq", "redrive", "--all", "--to", "origin"), "has orderly consumers")
	require.Len(t, c.read(t, dead, total+1), total+1)
	c.call(t, unlock, nil, locks)

	sh.Run(0, "replay", "--to", "origin")
	sourcetest.Await(t, "the group to get its letters", func() bool { return len(got()) >= total })
	require.ElementsMatch(t, want, got())
	require.Len(t, c.read(t, topic, total), total, "other groups must not get them again")
}
