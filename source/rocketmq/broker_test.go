package rocketmq_test

import (
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/drain"
	"github.com/spillway/spillway/internal/broker/rocketmq/rocketconn"
	"github.com/spillway/spillway/internal/test/brokertest"
	"github.com/spillway/spillway/internal/test/relaytest"
	"github.com/spillway/spillway/internal/test/sourcetest"
	"github.com/spillway/spillway/internal/test/testserver"
	"github.com/spillway/spillway/lag"
	"github.com/spillway/spillway/replay"
	"github.com/spillway/spillway/replay/target"
	"github.com/spillway/spillway/replay/target/rocketmqtarget"
	"github.com/spillway/spillway/source"
	"github.com/spillway/spillway/source/rocketmq"
)

type offsets = map[spillway.Partition]int64

func (c *cluster) conformance(t *testing.T) {
	sourcetest.Run(t, sourcetest.Harness{
		Open: func(t *testing.T) source.Log { return open(t, c.login) }, Topic: c.topic, Produce: c.produce, LargestValue: 4<<20 - 10_000,
		Join: func(t *testing.T, group, topic string) func() {
			_, kill := c.Consume(t, group, topic, true)
			return kill
		},
	})
}

func (c *cluster) target(t *testing.T, topic string) *rocketmqtarget.Target {
	to, err := rocketmqtarget.New(c.login, topic)
	return brokertest.Closing(t, to, err)
}

func (c *cluster) javaMessages(t *testing.T) {
	topic, side := c.topic(t, 1), c.topic(t, 1)
	ids := c.ProduceCompressed(t, topic)
	c.read(t, topic, 3)
	st := brokertest.Store(t)
	earliest, err := drain.ParsePosition("earliest")
	require.NoError(t, err)
	brokertest.Drain(t, open(t, c.login), st, drain.Options{Topics: []string{topic}, From: earliest})
	_, err = replay.Run(t.Context(), st, c.target(t, side), replay.Options{})
	require.NoError(t, err)

	copies := c.read(t, side, 3)
	require.Len(t, copies, 3)
	for i, kind := range []string{"LZ4", "ZSTD", "ZLIB"} {
		r, headers := copies[i], map[string]string{}
		for _, h := range r.Headers {
			headers[h.Key] = string(h.Value)
		}
		require.NotEmpty(t, headers["spillway.idempotency-key"])
		delete(headers, "spillway.idempotency-key")
		require.Equal(t, map[string]string{
			"TAGS": "paid", "KEYS": "order-1 order-2", "city": "Zürich", "rocketmq.flag": "7", "spillway.id": spillway.ID{Topic: topic, Offset: int64(i)}.String(),
		}, headers)
		require.Equal(t, []string{ids[i], "customer-9", strings.Repeat(kind, 5000)}, []string{r.NativeID, string(r.Key), string(r.Value)})
	}
}

// started returns a queue that holds n messages, and has a group of its topic's name at its start.
func (c *cluster) started(t *testing.T, n int) (*rocketmq.Source, spillway.Partition) {
	src, p := open(t, c.login), spillway.Partition{Topic: c.topic(t, 1)}
	c.produce(t, p, sourcetest.Numbered("a", n)...)
	require.NoError(t, src.Commit(t.Context(), p.Topic, offsets{p: 0}))
	return src, p
}

func (c *cluster) access(t *testing.T) {
	_, p := c.started(t, 1)
	failures := func(access, secret string) (names []string) {
		for _, check := range open(t, rocketmq.Connection{NameServers: c.login.NameServers, AccessKey: access, SecretKey: secret}).Examine(t.Context(), p.Topic, []string{p.Topic}) {
			if check.Result == source.Failed {
				names = append(names, strings.Fields(check.Name)[0])
				require.Contains(t, check.Detail, "access was refused")
				require.NotRegexp(t, "hush|administrator|only-a-reader", check.Detail)
			}
		}
		return names
	}
	require.Empty(t, failures(testserver.RocketMQAdmin, testserver.RocketMQSecret))
	require.Equal(t, []string{"Claim"}, failures(testserver.RocketMQReader, testserver.RocketMQSecret))
	require.Equal(t, []string{"Broker", "Pull"}, failures(testserver.RocketMQAdmin, "hush-wrong"))
	require.Equal(t, []string{"Broker", "Pull"}, failures("", ""))
}

func (c *cluster) tls(t *testing.T) {
	_, p := c.started(t, 3)
	conn := c.login
	conn.TLS = &tls.Config{RootCAs: x509.NewCertPool()}
	_, err := rocketmq.Open(t.Context(), conn)
	require.ErrorContains(t, err, "--tls-ca")
	conn.TLS.RootCAs.AddCert(c.CA.Certificate)
	src := open(t, conn)
	extent := sourcetest.Extent(t, src, p)
	sourcetest.Expect(t, src, extent, sourcetest.Whole(extent), sourcetest.Numbered("a", 3))
}

func (c *cluster) times(t *testing.T) {
	src, p := c.started(t, 40)
	stored := c.read(t, p.Topic, 40)[39].Timestamp
	sourcetest.Await(t, "the clock to move on", func() bool { return time.Since(stored) > 5*time.Millisecond })
	c.produce(t, p, sourcetest.Numbered("b", 2)...)
	all := c.read(t, p.Topic, 42)
	for at, want := range map[time.Time]int64{time.UnixMilli(-1): 0, all[39].Timestamp.Add(time.Microsecond): 40, all[40].Timestamp: 40, time.Now().Add(time.Hour): 42} {
		got, err := src.OffsetsAt(t.Context(), []string{p.Topic}, at)
		require.NoError(t, err)
		require.Equal(t, offsets{p: want}, got, at)
	}
}

func (c *cluster) undoAndRetries(t *testing.T) {
	src, p := c.started(t, 70)
	group := p.Topic
	retries, dead := spillway.Partition{Topic: c.create(t, "%RETRY%"+group, 1)}, spillway.Partition{Topic: c.create(t, "%DLQ%"+group, 1)}
	require.NoError(t, src.Commit(t.Context(), group, offsets{retries: 0}))
	stands := func(want offsets) {
		t.Helper()
		g, err := src.Group(t.Context(), group)
		require.NoError(t, err)
		require.Equal(t, want, g.Offsets)
	}
	stands(offsets{p: 0})
	c.produce(t, retries, sourcetest.Numbered("retry", 3)...)
	c.produce(t, dead, sourcetest.Numbered("dead", 2)...)

	findings, report, err := lag.Diagnose(t.Context(), src, lag.Options{Group: group})
	require.NoError(t, err)
	require.EqualValues(t, 73, report.Lag)
	require.Contains(t, report.Facts, source.Fact{Name: "kept in " + dead.Topic, Value: "2"})
	require.EqualValues(t, 72*3600, *report.Topics[0].RetentionSeconds)
	for _, cause := range []string{"retry_backlog", "dead_letter_queue"} {
		require.True(t, slices.ContainsFunc(findings, func(f lag.Finding) bool { return f.Cause == cause }), "%s in %v", cause, findings)
	}

	st := brokertest.Store(t)
	result := brokertest.Drain(t, src, st, drain.Options{Group: group, Topics: []string{p.Topic, retries.Topic}})
	require.EqualValues(t, 73, result.Claimed)
	stands(offsets{p: 70, retries: 3})
	verified, err := drain.Verify(t.Context(), src, st, drain.VerifyOptions{})
	require.NoError(t, err)
	require.EqualValues(t, 73, verified.Matched)
	_, err = drain.Undo(t.Context(), src, st, drain.UndoOptions{})
	require.NoError(t, err)
	stands(offsets{p: 0, retries: 0})
}

func (c *cluster) pendingReset(t *testing.T) {
	src, p := c.started(t, 5)
	c.call(t, 200, nil, []byte(`{"groupName":"`+p.Topic+`"}`))
	c.call(t, 222, rocketconn.Fields{"topic": p.Topic, "group": p.Topic, "timestamp": "0", "isForce": "true", "queueId": "0", "offset": "1"}, nil)
	result, err := drain.Run(t.Context(), src, brokertest.Store(t), drain.Options{Group: p.Topic})
	require.ErrorContains(t, err, "ignored the new offset")
	require.Zero(t, result.Claimed)
}

func (c *cluster) refusedRecords(t *testing.T) {
	topic := c.topic(t, 1)
	to, body := c.target(t, topic), []byte("body")
	for i, r := range []spillway.Record{
		{}, {Value: make([]byte, 5<<20)}, {Value: make([]byte, 17<<20)}, {Value: body, Key: []byte("\xff")}, {Value: body, Key: []byte("a\x02DELAY\x013")},
		{Value: body, Headers: []spillway.Header{{Key: "a", Value: []byte("1")}, {Key: "a", Value: []byte("2")}}},
	} {
		err := to.Deliver(t.Context(), &target.Delivery{Record: r})
		require.Error(t, err, i)
		require.Equal(t, spillway.Rejected, spillway.ClassOf(err), "%d: %v", i, err)
	}
	// A body that is not what its flags say stays as it is, and a delay that has passed is not served again.
	broken := spillway.Header{Key: "rocketmq.compression", Value: []byte("769")}
	require.NoError(t, to.Deliver(t.Context(), &target.Delivery{Record: spillway.Record{Value: []byte("no zlib"), Headers: []spillway.Header{broken, {Key: "DELAY", Value: []byte("18")}}}}))
	sourcetest.Same(t, c.read(t, topic, 1), []spillway.Record{{Value: []byte("no zlib"), Headers: []spillway.Header{broken}}})

	err := c.target(t, "no-such-topic").Check(t.Context())
	brokertest.RequireClass(t, spillway.Misconfigured, err, "mqadmin updateTopic")
}

func (c *cluster) batches(t *testing.T) {
	var batch []*target.Delivery
	var want []spillway.Record
	for i, size := range []int{1, 2, 200_000, 200_000, 5 << 20, 7, 300_000, 9, 9} {
		r := spillway.Record{Key: fmt.Append(nil, i), Value: make([]byte, size), NativeID: fmt.Sprint("ID", i), Headers: []spillway.Header{{Key: "rocketmq.flag", Value: fmt.Append(nil, -1-i)}}}
		batch = append(batch, &target.Delivery{Record: r})
		if i != 4 {
			want = append(want, r)
		}
	}
	for _, topic := range []string{c.topic(t, 1), c.create(t, "%RETRY%batches", 1)} { // The second takes no batch.
		for i, err := range c.target(t, topic).DeliverBatch(t.Context(), batch) {
			if i == 4 {
				require.Equal(t, spillway.Rejected, spillway.ClassOf(err))
			} else {
				require.NoError(t, err, i)
			}
		}
		got := c.read(t, topic, len(want))
		sourcetest.Same(t, got, want)
		for i, r := range got {
			require.Equal(t, want[i].NativeID, r.NativeID)
		}
	}
}

func (c *cluster) relay(t *testing.T) {
	src, p := c.started(t, 0)
	relaytest.Run(t, src, brokertest.Store(t), drain.Options{Group: p.Topic}, func(values []string) {
		var records []spillway.Record
		for _, v := range values {
			records = append(records, spillway.Record{Key: []byte("key"), Value: []byte(v)})
		}
		c.produce(t, p, records...)
	})
}
