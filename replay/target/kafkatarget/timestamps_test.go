package kafkatarget_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/test/brokertest"
	"github.com/spillway/spillway/internal/test/sourcetest"
	"github.com/spillway/spillway/internal/test/testserver"
	"github.com/spillway/spillway/replay/target"
	"github.com/spillway/spillway/replay/target/kafkatarget"
)

const day = 24 * time.Hour

func aged(ages ...time.Duration) (batch []*target.Delivery) {
	for i, age := range ages {
		batch = append(batch, &target.Delivery{Record: spillway.Record{
			Topic: "orders", Offset: int64(i), Key: fmt.Append(nil, i), Timestamp: time.Now().Add(-age).Truncate(time.Millisecond),
		}})
	}
	return batch
}

func (b broker) testOldRecords(t *testing.T) {
	lost, kept := b.Topic(t, 1, nil), b.Topic(t, 1, nil)
	old := aged(8 * day)
	errs := b.target(t, kept).DeliverBatch(t.Context(), aged(0, 8*day, 0))
	require.Len(t, errs, 3)
	brokertest.RequireClass(t, spillway.Misconfigured, errs[1], "--timestamp now")
	brokertest.RequireClass(t, spillway.Unavailable, errs[0], "orders:0:1")

	now := b.target(t, kept)
	now.Timestamps = kafkatarget.TimestampNow
	deliver(t, now, old)
	assert.Empty(t, old[0].Headers, "the delivery was changed")

	// The broker's deletion of this one shows that it has also passed over the other.
	unchecked := b.target(t, lost)
	unchecked.Timestamps = kafkatarget.TimestampUnchecked
	deliver(t, unchecked, old)
	admin := b.Admin(t)
	sourcetest.Await(t, "the broker to delete a record of eight days ago", func() bool {
		starts, err := admin.ListStartOffsets(t.Context(), lost)
		return err == nil && starts[lost][0].Offset == 1
	})
	got := b.read(t, kept)
	require.Len(t, got, 1)
	assert.WithinDuration(t, time.Now(), got[0].Timestamp, 10*time.Minute)
	original := spillway.Header{Key: "spillway.original-timestamp", Value: old[0].Timestamp.UTC().AppendFormat(nil, "2006-01-02T15:04:05.000Z")}
	assert.Equal(t, original, got[0].Headers[0])

	deliver(t, now, deliveries(got))
	again := b.read(t, kept)[1]
	assert.Equal(t, original, again.Headers[0], "a second hop keeps the first time")
	assert.Len(t, again.Headers, len(got[0].Headers))
}

func (b broker) testTimestampLimits(t *testing.T) {
	for _, c := range []struct {
		setting          string
		age              time.Duration
		refusal, warning string
	}{
		{"", day, "", ""},
		{"", 5 * day, "", "more than half"},
		{"", 7*day - 30*time.Minute, "keeps a record for 7d", ""},
		{"", -2 * time.Hour, "message.timestamp.after.max.ms", ""},
		{"retention.ms=3600000", 10 * time.Minute, "", ""},
		{"retention.ms=3600000", 50 * time.Minute, "keeps a record for 1h", ""},
		{"retention.ms=-1", 800 * day, "", ""},
		{"retention.ms=9223372036854775807", 800 * day, "", ""},
		{"retention.bytes=1048576", day, "", "keeps only 1 MiB of each partition"},
		{"cleanup.policy=compact", 8 * day, "", ""},
		{"cleanup.policy=compact,delete", 8 * day, "retention.ms", ""},
		{"message.timestamp.type=LogAppendTime", 8 * day, "", "LogAppendTime"},
		{"message.timestamp.before.max.ms=3600000", 2 * time.Hour, "message.timestamp.before.max.ms", ""},
	} {
		configs := map[string]string{}
		if name, value, ok := strings.Cut(c.setting, "="); ok {
			configs[name] = value
		}
		topic, d := b.Topic(t, 1, configs), aged(c.age)[0]
		to := b.target(t, topic)
		from, until, err := to.SafeTimestamps(t.Context())
		require.NoError(t, err)
		assert.Equal(t, c.refusal == "", !d.Timestamp.Before(from) && (until.IsZero() || !d.Timestamp.After(until)), "%+v is in the safe span", c)
		if c.refusal != "" {
			brokertest.RequireClass(t, spillway.Misconfigured, to.CheckTimestamp(t.Context(), d), c.refusal)
			assert.ErrorContains(t, to.Deliver(t.Context(), d), "--timestamp now")
			assert.Empty(t, b.read(t, topic), "%+v", c)
			continue
		}
		require.NoError(t, to.CheckTimestamp(t.Context(), d))
		require.NoError(t, to.Deliver(t.Context(), d))
		assert.Len(t, b.read(t, topic), 1, "%+v", c)
		if warnings := to.Warnings(); c.warning == "" {
			assert.Empty(t, warnings, "%+v", c)
		} else {
			assert.Contains(t, strings.Join(warnings, " "), c.warning)
		}
	}
}

func (b broker) testOnlyTheRightToWrite(t *testing.T) {
	topic, admin := b.Topic(t, 1, nil), b.Admin(t)
	_, err := admin.CreateACLs(t.Context(), kadm.NewACLs().ResourcePatternType(kadm.ACLPatternLiteral).Topics(topic).Allow("User:ANONYMOUS").Operations(kadm.OpWrite, kadm.OpRead))
	require.NoError(t, err)
	sourcetest.Await(t, "the ACL to apply", func() bool {
		described, err := admin.DescribeTopicConfigs(t.Context(), topic)
		return err != nil || described[0].Err != nil
	})
	to := b.target(t, topic)
	deliver(t, to, aged(time.Minute))
	assert.Contains(t, strings.Join(to.Warnings(), " "), "is not checked")
	for _, way := range []string{"--operation DescribeConfigs", "--timestamp now", "--timestamp unchecked"} {
		brokertest.RequireClass(t, spillway.Misconfigured, to.Deliver(t.Context(), aged(2 * time.Hour)[0]), way)
	}
	for _, mode := range []kafkatarget.Timestamps{kafkatarget.TimestampNow, kafkatarget.TimestampUnchecked} {
		to := b.target(t, topic)
		to.Timestamps = mode
		deliver(t, to, aged(2*time.Hour))
	}
	assert.Len(t, b.read(t, topic), 3)
}

func TestSettingsOfOtherBrokers(t *testing.T) {
	t.Parallel()
	for refusal, settings := range map[string]map[string]string{
		"message.timestamp.difference.max.ms": {"retention.ms": "-1", "message.timestamp.before.max.ms": "9223372036854775807", "message.timestamp.difference.max.ms": "60000"},
		"does not give retention.ms":          {"cleanup.policy": "delete"},
		`gives retention.ms as "a week"`:      {"retention.ms": "a week"},
	} {
		b := broker{testserver.Embedded(t)}
		topic := b.Topic(t, 1, nil)
		b.Cluster.ControlKey(kmsg.DescribeConfigs.Int16(), func(r kmsg.Request) (kmsg.Response, error, bool) {
			resp := r.ResponseKind().(*kmsg.DescribeConfigsResponse)
			resp.Resources = []kmsg.DescribeConfigsResponseResource{{ResourceType: kmsg.ConfigResourceTypeTopic, ResourceName: topic}}
			for name, value := range settings {
				resp.Resources[0].Configs = append(resp.Resources[0].Configs, kmsg.DescribeConfigsResponseResourceConfig{Name: name, Value: &value})
			}
			return resp, nil, true
		})
		brokertest.RequireClass(t, spillway.Misconfigured, b.target(t, topic).Deliver(t.Context(), aged(day)[0]), refusal)
		assert.Empty(t, b.read(t, topic))
	}
}

func TestLimitOnSizeIsToldWithNewTimestampsToo(t *testing.T) {
	t.Parallel()
	b := broker{testserver.Embedded(t)}
	for policy, warnings := range map[string]int{"delete": 1, "compact": 0} {
		to := b.target(t, b.Topic(t, 1, map[string]string{"retention.bytes": "1048576", "cleanup.policy": policy}))
		to.Timestamps = kafkatarget.TimestampNow
		_, _, err := to.SafeTimestamps(t.Context())
		require.NoError(t, err)
		assert.Len(t, to.Warnings(), warnings, policy)
	}
}
