package rocketmq_test

import (
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/drain"
	"github.com/spillway/spillway/internal/broker/rocketmq/rocketconn"
	"github.com/spillway/spillway/internal/test/brokertest"
	"github.com/spillway/spillway/internal/test/sourcetest"
	"github.com/spillway/spillway/replay/target"
	"github.com/spillway/spillway/source"
	"github.com/spillway/spillway/source/rocketmq"
)

// unlisted has consumers that send the broker no heartbeat: each asks for messages as a proxy does for its clients.
func (c *cluster) unlisted(t *testing.T) {
	for name, ask := range map[string]func(topic string){
		"pop": func(topic string) {
			c.call(t, 200050, rocketconn.Fields{
				"consumerGroup": topic, "topic": topic, "queueId": "-1", "maxMsgNums": "1", "invisibleTime": "3600000", "pollTime": "0", "bornTime": "0", "initMode": "0", "order": "false",
			}, nil)
		},
		"pull": func(topic string) {
			c.call(t, 11, rocketconn.Fields{
				"consumerGroup": topic, "topic": topic, "queueId": "0", "queueOffset": "0", "maxMsgNums": "1", "sysFlag": "4", "commitOffset": "0",
				"suspendTimeoutMillis": "0", "subscription": "*", "subVersion": "0", "expressionType": "TAG",
			}, nil)
		},
	} {
		src, p := c.started(t, 10)
		group := p.Topic
		rocketmq.SetPollGap(src, time.Hour)
		before, err := src.Group(t.Context(), group)
		require.NoError(t, err)
		require.Empty(t, before.Members)
		require.False(t, before.ByHand)

		ask(p.Topic)
		assert.ErrorIs(t, src.Commit(t.Context(), group, offsets{p: 5}), source.ErrGroupActive, name)
		result := brokertest.Drain(t, src, brokertest.Store(t), drain.Options{Group: group})
		if !assert.Equal(t, drain.BlockedLiveMembers, result.Blocked, name) {
			continue
		}
		require.Contains(t, result.Members[0].ClientID, "POP or behind a proxy")
		require.Zero(t, result.Claimed)
		seen, err := src.Inspect(t.Context(), group, []string{p.Topic})
		require.NoError(t, err)
		require.Contains(t, fmt.Sprint(seen.Facts), "shown as one")
		require.True(t, slices.ContainsFunc(src.Examine(t.Context(), group, []string{p.Topic}), func(check source.Check) bool {
			return check.Result == source.Warning && strings.Contains(check.Detail, "behind a proxy")
		}))

		// One that has stopped asking may be stuck and still commit, which the claim must watch for.
		rocketmq.SetPollGap(src, 50*time.Millisecond)
		sourcetest.Await(t, "the consumer to count as gone", func() bool {
			g, err := src.Group(t.Context(), group)
			require.NoError(t, err)
			return len(g.Members) == 0 && g.ByHand
		})
		require.NoError(t, src.Commit(t.Context(), group, offsets{p: 10}))
	}
}

// lasting sends an old record whose properties would delay or cancel it, to topics that may not keep it for a consumer.
func (c *cluster) lasting(t *testing.T) {
	topic, old := c.topic(t, 1), time.Now().Add(-8*24*time.Hour)
	for name, value := range map[string]any{
		"TIMER_DELIVER_MS": time.Now().Add(time.Hour).UnixMilli(), "TIMER_DELAY_SEC": 3600, "TIMER_DELAY_MS": 3_600_000, "DELAY": 18, "TRAN_MSG": true,
	} {
		require.NoError(t, c.target(t, topic).Deliver(t.Context(), &target.Delivery{Record: spillway.Record{
			Timestamp: old, Value: []byte(name), Headers: []spillway.Header{{Key: name, Value: fmt.Append(nil, value)}, {Key: "TIMER_DEL_UNIQKEY", Value: []byte("1")}},
		}}))
	}
	for _, r := range c.read(t, topic, 5) {
		require.WithinDuration(t, time.Now(), r.Timestamp, 10*time.Minute, "retention counts from the store time")
	}
	require.Regexp(t, "No group consumes.*3d", brokertest.Warnings(t, c.target(t, topic)))
	_, consumed := c.started(t, 0)
	require.Empty(t, brokertest.Warnings(t, c.target(t, consumed.Topic)))

	compacted := topic + "-compacted"
	c.call(t, 17, rocketconn.Fields{
		"topic": compacted, "defaultTopic": "TBW102", "readQueueNums": "1", "writeQueueNums": "1", "perm": "6", "topicFilterType": "SINGLE_TAG", "order": "false",
		"attributes": "+cleanup.policy=COMPACTION",
	}, nil)
	sourcetest.Await(t, "the topic's route", func() bool {
		_, err := c.admin.Route(t.Context(), compacted)
		return err == nil
	})
	require.Contains(t, brokertest.Warnings(t, c.target(t, compacted)), "is compacted")
}

// fakeCluster has one broker, on which group app stands at offset 3 of topic orders. answer may speak first.
func fakeCluster(t *testing.T, brokerID int, answer func(*rocketconn.Frame) *rocketconn.Frame) *rocketmq.Source {
	return open(t, rocketmq.Connection{NameServers: []string{serve(t, func(addr string, request *rocketconn.Frame) *rocketconn.Frame {
		if own := answer(request); own != nil {
			return own
		}
		body := func(format string, args ...any) *rocketconn.Frame {
			return &rocketconn.Frame{Body: fmt.Appendf(nil, format, args...), Fields: rocketconn.Fields{"offset": "3"}, Version: 453}
		}
		switch request.Code {
		case 106: // Here a name server lists an acting master under its own ID, and in a route under 0.
			return body(`{"brokerAddrTable":{"broker-a":{"brokerAddrs":{%d:%q,12:"127.0.0.1:1"},"enableActingMaster":true},"broker-b":{"brokerAddrs":{0:%[2]q}}}}`, brokerID, addr)
		case 105:
			if request.Fields["topic"] != "orders" {
				return &rocketconn.Frame{Code: 17}
			}
			return body(`{"brokerDatas":[{"brokerName":"broker-a","brokerAddrs":{0:%q}}],"queueDatas":[{"brokerName":"broker-a","readQueueNums":1}]}`, addr)
		case 203:
			return &rocketconn.Frame{Code: 206}
		case 208:
			return body(`{"offsetTable":{{"brokerName":"broker-a","queueId":0,"topic":"orders"}:{"brokerOffset":9,"consumerOffset":3}}}`)
		}
		return body("{}")
	})}})
}

func TestAnActingMasterIsAskedForConsumers(t *testing.T) {
	var asked atomic.Int32
	src := fakeCluster(t, 2, func(request *rocketconn.Frame) *rocketconn.Frame {
		if request.Code != 203 {
			return nil
		}
		n := asked.Add(1)
		if n%2 == 0 { // Only one of the two brokers has the consumer.
			return &rocketconn.Frame{Body: []byte(`{"connectionSet":[{"clientId":"worker","clientAddr":"10.0.0.7:1"}]}`)}
		}
		return nil
	})
	require.ErrorIs(t, src.Commit(t.Context(), "app", offsets{fakeQueue.Partition: 3}), source.ErrGroupActive)
	require.Contains(t, src.Coverage(), "A replica acts for the master of broker-a")
	require.NotContains(t, src.Coverage(), "POSSIBLY DOWN")
}

func TestWhereConsumersCanHideTheClaimIsWatched(t *testing.T) {
	for name, c := range map[string]struct {
		code    int
		answer  rocketconn.Frame
		watched bool
	}{
		"5.2":        {},
		"4.9":        {345, rocketconn.Frame{Code: 3}, false},
		"5.0":        {345, rocketconn.Frame{Version: 413, Body: []byte("{}")}, true},
		"with proxy": {105, rocketconn.Frame{Body: []byte("{}")}, true},
	} {
		src := fakeCluster(t, 0, func(request *rocketconn.Frame) *rocketconn.Frame {
			if request.Code == c.code && (c.code != 105 || request.Fields["topic"] == "DefaultHeartBeatSyncerTopic") {
				return new(c.answer)
			}
			return nil
		})
		g, err := src.Group(t.Context(), "app")
		require.NoError(t, err, name)
		assert.Equal(t, c.watched, g.ByHand, name)
		assert.Equal(t, c.code == 105, strings.Contains(src.Coverage(), "proxy"), name)
	}
}

// ACL 2.0 wants GET for each of these requests, and ACL 1.0 nothing.
func TestAnAccountWithoutGETIsToldSo(t *testing.T) {
	for _, code := range []int{30, 31, 203, 208, 345} {
		var moved atomic.Bool
		src := fakeCluster(t, 0, func(request *rocketconn.Frame) *rocketconn.Frame {
			moved.CompareAndSwap(false, request.Code == 15)
			if request.Code == code && request.Fields["consumerGroup"] != "TOOLS_CONSUMER" {
				return &rocketconn.Frame{Code: 16, Remark: "no matched policies."}
			}
			return nil
		})
		assert.True(t, slices.ContainsFunc(src.Examine(t.Context(), "app", []string{"orders"}), func(check source.Check) bool {
			return check.Result == source.Failed && strings.Contains(check.Fix, "GET")
		}), code)
		if code == 203 || code == 345 {
			assert.ErrorContains(t, src.Commit(t.Context(), "app", offsets{fakeQueue.Partition: 3}), "GET", code)
			assert.False(t, moved.Load(), code)
		}
	}
}
