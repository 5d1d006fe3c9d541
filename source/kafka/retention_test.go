package kafka

import (
	"errors"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/kversion"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/test/sourcetest"
	"github.com/spillway/spillway/internal/test/testserver"
	"github.com/spillway/spillway/lag"
	"github.com/spillway/spillway/source"
)

// testLocalStart holds a real broker to the request that tiered storage needs.
func (b broker) testLocalStart(t *testing.T) {
	s, p := b.open(t, Config{}), b.partition(t, nil)
	produce(t, b.producer(t), p, sourcetest.Numbered("a", 10)...)
	limits := map[string]source.Retention{p.Topic: {Tiered: true, Stored: map[int32]int64{0: 500}}}
	require.NoError(t, s.addRemoteSizes(t.Context(), limits))
	assert.EqualValues(t, 500, limits[p.Topic].Stored[0])
}

func TestTieredStorageCountsTowardRetention(t *testing.T) {
	b := broker{testserver.Embedded(t)}
	s, p := b.open(t, Config{}), b.partition(t, nil)
	produce(t, b.producer(t), p, sourcetest.Numbered("a", 100)...)
	require.NoError(t, s.Commit(t.Context(), "app", map[spillway.Partition]int64{p: 0}))
	var localStart atomic.Int64
	control := func(key kmsg.Key, answer func(kmsg.Request, kmsg.Response) bool) {
		b.Cluster.ControlKey(key.Int16(), func(r kmsg.Request) (kmsg.Response, error, bool) {
			b.Cluster.KeepControl()
			resp := r.ResponseKind()
			return resp, nil, answer(r, resp)
		})
	}
	control(kmsg.DescribeConfigs, func(_ kmsg.Request, resp kmsg.Response) bool {
		resource := kmsg.DescribeConfigsResponseResource{ResourceName: p.Topic}
		for name, value := range map[string]string{"retention.ms": "-1", "retention.bytes": "10000", "remote.storage.enable": "true"} {
			resource.Configs = append(resource.Configs, kmsg.DescribeConfigsResponseResourceConfig{Name: name, Value: &value})
		}
		resp.(*kmsg.DescribeConfigsResponse).Resources = []kmsg.DescribeConfigsResponseResource{resource}
		return true
	})
	control(kmsg.DescribeLogDirs, func(_ kmsg.Request, resp kmsg.Response) bool {
		resp.(*kmsg.DescribeLogDirsResponse).Dirs = []kmsg.DescribeLogDirsResponseDir{{Topics: []kmsg.DescribeLogDirsResponseDirTopic{{
			Topic: p.Topic, Partitions: []kmsg.DescribeLogDirsResponseDirTopicPartition{{Size: 95 * (100 - localStart.Load())}},
		}}}}
		return true
	})
	control(kmsg.ListOffsets, func(r kmsg.Request, resp kmsg.Response) bool {
		resp.(*kmsg.ListOffsetsResponse).Topics = []kmsg.ListOffsetsResponseTopic{{Topic: p.Topic, Partitions: []kmsg.ListOffsetsResponseTopicPartition{{Offset: localStart.Load()}}}}
		return r.(*kmsg.ListOffsetsRequest).Topics[0].Partitions[0].Timestamp == -4
	})

	localStart.Store(90)
	findings, _, err := lag.Diagnose(t.Context(), s, lag.Options{Group: "app"})
	require.NoError(t, err)
	if !slices.ContainsFunc(findings, func(f lag.Finding) bool {
		return f.Cause == "retention_risk" && strings.Contains(f.Evidence, "tiered storage included: 95%")
	}) {
		t.Errorf("with a tenth of the records local: %+v", findings)
	}

	localStart.Store(100)
	r, err := lag.Measure(t.Context(), s, lag.Options{Group: "app"})
	require.NoError(t, err)
	if notes := strings.Join(r.Notes, " "); r.Partitions[0].StoredBytes != nil || !strings.Contains(notes, "Tiered storage") || !strings.Contains(notes, "is not known") {
		t.Errorf("with no record local: %+v, and the notes %q", r.Partitions[0], notes)
	}
}

func TestRequestThatTheBrokerLacksIsNotRetried(t *testing.T) {
	versions := kversion.Stable()
	for _, key := range []kmsg.Key{kmsg.DescribeConfigs, kmsg.DescribeLogDirs, kmsg.OffsetForLeaderEpoch, kmsg.ListGroups} {
		versions.SetMaxKeyVersion(key.Int16(), -1)
	}
	lacking, hangingUp := testserver.Embedded(t, kfake.MaxVersions(versions), kfake.SeedTopics(1, "orders")), testserver.Embedded(t, kfake.SeedTopics(1, "orders"))
	hangingUp.Cluster.ControlKey(kmsg.DescribeConfigs.Int16(), func(kmsg.Request) (kmsg.Response, error, bool) {
		hangingUp.Cluster.KeepControl()
		return nil, errors.New("hung up"), true
	})
	for cause, server := range map[string]*testserver.KafkaServer{"does not support": lacking, "cannot read the settings": hangingUp} {
		s, p := broker{server}.open(t, Config{}), spillway.Partition{Topic: "orders"}
		s.retryFor = time.Hour
		require.NoError(t, s.Commit(t.Context(), "app", map[spillway.Partition]int64{p: 0}))
		r, err := lag.Measure(t.Context(), s, lag.Options{Group: "app"})
		require.NoError(t, err)
		if !strings.Contains(strings.Join(r.Notes, " "), cause) || strings.Contains(strings.Join(r.Notes, " "), "deadline") {
			t.Errorf("got the notes %q, want %q without a time-out", r.Notes, cause)
		}
		if server == lacking {
			ends, err := s.EpochEnds(t.Context(), map[spillway.Partition]int32{p: 0})
			require.NoError(t, err)
			assert.Empty(t, ends)
			_, err = s.Groups(t.Context())
			wantFinal(t, err, cause)
		}
	}
}

func TestInspectDoesNotPassATopicThatItCannotSee(t *testing.T) {
	s := broker{testserver.Embedded(t)}.open(t, Config{})
	if _, err := s.Inspect(t.Context(), "", []string{"gone"}); !errors.Is(err, kerr.UnknownTopicOrPartition) {
		t.Errorf("got %v", err)
	}
}
