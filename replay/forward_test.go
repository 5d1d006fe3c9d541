package replay_test

import (
	"context"
	"fmt"
	"io"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/samber/lo"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/test/sourcetest"
	"github.com/spillway/spillway/internal/test/storetest"
	"github.com/spillway/spillway/internal/test/testserver"
	"github.com/spillway/spillway/replay"
	"github.com/spillway/spillway/replay/target"
	"github.com/spillway/spillway/replay/target/kafkatarget"
	"github.com/spillway/spillway/source/kafka"
)

const forwarded = spillway.Forwarded

// forwarding is a spill of 2 partitions, and a topic of 4 on real Kafka that a group reads.
type forwarding struct {
	*rig
	kafka        *testserver.KafkaServer
	topic, group string
}

func newForwarding(t *testing.T, each int64) *forwarding {
	t.Parallel()
	k := testserver.Kafka(t)
	records := orders(2, each, 40)
	for i := range records { // As in a real topic, a key has one partition.
		records[i].Key = fmt.Append(records[i].Key, "/", records[i].Partition)
	}
	topic := k.Topic(t, 4, testserver.AnyRecords())
	return &forwarding{newRig(t, storetest.SQLite(t).Open(t), records), k, topic, topic + "-group"}
}

func (f *forwarding) target() *kafkatarget.Group {
	to, err := kafkatarget.NewGroup(kafka.Connection{Brokers: f.kafka.Addrs}, f.topic, f.group)
	require.NoError(f.t, err)
	f.t.Cleanup(func() { to.Close() })
	return to
}

func (f *forwarding) forward(opts replay.Options) replay.Result {
	f.t.Helper()
	result, err := f.try(f.target(), opts)
	require.NoError(f.t, err)
	return result
}

// unread forwards a first window, which nobody reads.
func (f *forwarding) unread() (n int64) {
	f.t.Helper()
	result := f.forward(replay.Options{MaxOutage: time.Second})
	require.Equal(f.t, replay.StoppedUncommitted, result.Stopped)
	require.Zero(f.t, result.States[delivered])
	require.Positive(f.t, result.States[forwarded])
	return result.States[forwarded]
}

func (f *forwarding) join(m *testserver.Member) *testserver.Member {
	return f.kafka.Join(f.t, m, f.group, f.topic)
}

// joinOnceStarted returns a Progress function that has the member join when the replay has given the group its offsets.
func (f *forwarding) joinOnceStarted(m *testserver.Member, also func(*replay.Consumers)) func(replay.Progress) {
	join := sync.OnceFunc(func() { f.join(m) })
	return func(p replay.Progress) {
		if p.Consumers != nil {
			join()
			also(p.Consumers)
		}
	}
}

func sourceOf(r *kgo.Record) spillway.ID {
	h, _ := lo.Find(r.Headers, func(h kgo.RecordHeader) bool { return h.Key == kafkatarget.HeaderID })
	return storetest.Must(spillway.ParseID(string(h.Value)))
}

// wantOnceInOrder checks what a member has handled, where records with the same result of by keep their order.
func wantOnceInOrder(t *testing.T, m *testserver.Member, n int, by func(*kgo.Record) any) {
	t.Helper()
	require.Len(t, lo.UniqBy(m.Handled(), sourceOf), n)
	require.Len(t, m.Handled(), n)
	for group, records := range lo.GroupBy(m.Handled(), by) {
		require.True(t, slices.IsSortedFunc(records, func(a, b *kgo.Record) int { return int(sourceOf(a).Offset - sourceOf(b).Offset) }), group)
		require.Len(t, lo.UniqBy(records, func(r *kgo.Record) int32 { return r.Partition }), 1, group)
	}
}

func byKey(r *kgo.Record) any { return string(r.Key) }

func TestForwardedRecordsAreDeliveredOnlyByACommit(t *testing.T) {
	f := newForwarding(t, 2000)
	require.Less(t, f.unread(), int64(200), "only a window goes ahead")

	_, err := f.try(f.rig, replay.Options{})
	require.ErrorContains(t, err, "could overtake")
	_, err = f.try(f.target(), replay.Options{Order: replay.OrderPartition, Force: true})
	require.ErrorContains(t, err, "other partitions")

	m := f.join(&testserver.Member{}) // It would start at the end, had the replay not given it offsets.
	assert.Equal(t, int64(4000), f.forward(replay.Options{}).Delivered)
	wantOnceInOrder(t, m, 4000, byKey)
	storetest.WantLedger(t, f.spill, counts{delivered: 4000})
}

func TestNothingIsWrittenForMembersWithoutOffsets(t *testing.T) {
	f := newForwarding(t, 10)
	f.join(&testserver.Member{})
	sourcetest.Await(t, "the member", func() bool {
		groups, _ := f.kafka.Admin(t).DescribeGroups(t.Context(), f.group)
		return len(groups[f.group].Members) > 0
	})
	assert.Equal(t, replay.StoppedNoOffsets, f.forward(replay.Options{}).Stopped)
	storetest.Must(f.kafka.Admin(t).ListEndOffsets(t.Context(), f.topic)).Each(func(o kadm.ListedOffset) { assert.Zero(t, o.Offset) })
}

func TestAStuckPartitionIsNamedAndHoldsUpNoOther(t *testing.T) {
	f := newForwarding(t, 2000)
	var poison atomic.Pointer[kgo.Record]
	var cured atomic.Bool
	m := &testserver.Member{Handle: func(r *kgo.Record) bool {
		if r.Partition == 1 && r.Offset == 3 {
			poison.Store(r)
			return cured.Load()
		}
		return true
	}}
	var stall replay.Stall
	var others int
	f.forward(replay.Options{Progress: f.joinOnceStarted(m, func(c *replay.Consumers) {
		if c.StalledCount == 1 && c.Stalled[0].Record != "" && !cured.Load() {
			stall, others = c.Stalled[0], len(m.Handled())
			cured.Store(true)
		}
	})})
	assert.Equal(t, f.topic+":1:3", stall.ID)
	assert.Equal(t, sourceOf(poison.Load()).String(), stall.Record)
	assert.Equal(t, lo.CountBy(m.Handled(), func(r *kgo.Record) bool { return r.Partition != 1 || r.Offset < 3 }), others)
	wantOnceInOrder(t, m, 4000, byKey)
}

func TestABrokerThatIsAwayIsNotBlamedOnARecord(t *testing.T) {
	f := newForwarding(t, 200)
	f.kafka = testserver.NewKafka(t, testserver.KafkaOptions{})
	f.kafka.CreateTopic(t, f.topic, 4, testserver.AnyRecords())
	var working atomic.Bool
	m := &testserver.Member{Handle: func(*kgo.Record) bool { return working.Load() }}
	var seen atomic.Pointer[replay.Consumers]
	var stalls atomic.Int64
	var forwarding sync.WaitGroup
	forwarding.Go(func() {
		f.forward(replay.Options{Progress: f.joinOnceStarted(m, func(c *replay.Consumers) {
			if seen.Store(c); c.Error != "" {
				stalls.Add(int64(c.StalledCount))
			}
		})})
	})
	sourcetest.Await(t, "a first window", func() bool { return lo.FromPtr(seen.Load()).Forwarded > 0 })
	f.kafka.Kill(t, 0)
	time.Sleep(12 * time.Second) // Longer than a stall takes to be reported.
	assert.Equal(t, 1, strings.Count(seen.Load().Error, "cannot read group"), seen.Load().Error)
	assert.Zero(t, stalls.Load())
	f.kafka.Start(t, 0)
	working.Store(true)
	forwarding.Wait()
	assert.Len(t, lo.UniqBy(m.Handled(), sourceOf), 400)
}

func TestAConsumerThatCommitsEverySoManyGetsAllAndItsTailIsNotDelivered(t *testing.T) {
	f := newForwarding(t, 160)
	m := &testserver.Member{CommitEvery: 100}
	// The first commit takes about 9 s. If the last records lie in one partition, its window grows only after twice that.
	result := f.forward(replay.Options{MaxOutage: 40 * time.Second, Progress: f.joinOnceStarted(m, func(*replay.Consumers) {})})
	assert.Equal(t, replay.StoppedUncommitted, result.Stopped)
	storetest.WantLedger(t, f.spill, counts{delivered: 300, forwarded: 20})
	m.Stop()
	f.forward(replay.Options{})
	storetest.WantLedger(t, f.spill, counts{delivered: 320})
	wantOnceInOrder(t, m, 320, byKey)
}

func TestACommitPastExpiredRecordsProvesNothing(t *testing.T) {
	for _, choice := range []string{replay.InDoubtResend, replay.InDoubtAccept} {
		t.Run(choice, func(t *testing.T) {
			f := newForwarding(t, 200)
			f.unread()
			admin := f.kafka.Admin(t)
			end, _ := storetest.Must(admin.ListEndOffsets(t.Context(), f.topic)).Lookup(f.topic, 0)
			storetest.Must(admin.DeleteRecords(t.Context(), kadm.OffsetsList{{Topic: f.topic, At: 2}}.Offsets()))
			// As a consumer does that finds its offset gone: it passes the records that are left, too.
			require.NoError(t, admin.CommitAllOffsets(t.Context(), f.group, kadm.OffsetsList{{Topic: f.topic, At: end.Offset, LeaderEpoch: -1}}.Offsets()))
			for range 2 {
				result := f.forward(replay.Options{})
				require.Equal(t, []any{replay.StoppedInDoubt, end.Offset, int64(0)}, []any{result.Stopped, result.InDoubt, result.States[delivered]})
			}
			m := f.join(&testserver.Member{})
			assert.Zero(t, f.forward(replay.Options{IfInDoubt: choice}).InDoubt)
			storetest.WantLedger(t, f.spill, counts{delivered: 400})
			assert.Len(t, m.Handled(), 400-lo.Ternary(choice == replay.InDoubtAccept, int(end.Offset), 0))
		})
	}
}

func TestATopicThatWasMadeAgainPutsItsRecordsInDoubt(t *testing.T) {
	f := newForwarding(t, 200)
	n := f.unread()
	storetest.Must(f.kafka.Admin(t).DeleteTopic(t.Context(), f.topic))
	f.kafka.CreateTopic(t, f.topic, 2, testserver.AnyRecords())
	assert.Equal(t, n, f.forward(replay.Options{}).InDoubt)
	m := &testserver.Member{}
	f.forward(replay.Options{IfInDoubt: replay.InDoubtResend, Progress: f.joinOnceStarted(m, func(*replay.Consumers) {})})
	wantOnceInOrder(t, m, 400, byKey)
}

// crashing writes one batch, and ends the replay before that is saved.
type crashing struct {
	target.Forwarder
	real target.Writer
}

func (c crashing) Writer(id int64, epoch int16) target.Writer {
	return crashing{real: c.Forwarder.Writer(id, epoch)}
}

func (c crashing) Append(ctx context.Context, batch []*target.Delivery) ([]int64, []error) {
	offsets, _ := c.real.Append(ctx, batch)
	return offsets, slices.Repeat([]error{spillway.Misconfigured.Wrap(io.EOF)}, len(batch))
}

func TestWhatACrashLeftUnsavedIsNotWrittenAgain(t *testing.T) {
	f := newForwarding(t, 200)
	_, err := f.try(crashing{Forwarder: f.target()}, replay.Options{})
	require.ErrorIs(t, err, io.EOF)
	storetest.WantLedger(t, f.spill, counts{pending: 400})
	m := f.join(&testserver.Member{})
	sourcetest.Await(t, "the unsaved records", func() bool { return len(m.Handled()) > 0 })
	f.forward(replay.Options{Limit: 1}) // A second stop must not hide the rest of them.
	f.forward(replay.Options{})
	wantOnceInOrder(t, m, 400, byKey)
}

func TestAChoiceHoldsOnlyForTheDoubtsAtTheStart(t *testing.T) {
	f, admin := newForwarding(t, 200), testserver.Kafka(t).Admin(t)
	expire := sync.OnceFunc(func() {
		storetest.Must(admin.DeleteRecords(t.Context(), kadm.OffsetsList{{Topic: f.topic, At: 2}}.Offsets()))
	})
	result := f.forward(replay.Options{IfInDoubt: replay.InDoubtAccept, Progress: func(p replay.Progress) {
		if lo.FromPtr(p.Consumers).Unfinished == 4 && p.Consumers.Forwarded >= 32 {
			expire()
		}
	}})
	assert.Equal(t, []any{replay.StoppedInDoubt, int64(2), int64(0)}, []any{result.Stopped, result.InDoubt, result.States[delivered]})
}

func TestTheOrderDecidesThePartition(t *testing.T) {
	for name, c := range map[string]struct {
		replay.Options
		by func(*kgo.Record) any
	}{
		"partition": {replay.Options{Order: replay.OrderPartition}, func(r *kgo.Record) any { return sourceOf(r).Partition }},
		"order key": {replay.Options{OrderKey: "offset % 7"}, func(r *kgo.Record) any { return [2]int64{int64(sourceOf(r).Partition), sourceOf(r).Offset % 7} }},
	} {
		t.Run(name, func(t *testing.T) {
			f, m := newForwarding(t, 200), &testserver.Member{}
			c.Progress = f.joinOnceStarted(m, func(*replay.Consumers) {})
			f.forward(c.Options)
			wantOnceInOrder(t, m, 400, c.by)
		})
	}
}

func TestForwardedRecordsCanBeSentElsewhereOnRequest(t *testing.T) {
	f := newForwarding(t, 100)
	f.unread()
	f.run(replay.Options{Include: []spillway.State{forwarded}})
	assert.Len(t, f.calls, 200)
	storetest.WantLedger(t, f.spill, counts{delivered: 200})
}

func TestASecondReplayStandsBy(t *testing.T) {
	f, m := newForwarding(t, 1000), &testserver.Member{}
	progress := f.joinOnceStarted(m, func(*replay.Consumers) {})
	var both sync.WaitGroup
	for range 2 {
		both.Go(func() {
			_, err := f.try(f.target(), replay.Options{Rate: 1000, Progress: progress})
			assert.NoError(t, err)
		})
	}
	both.Wait()
	wantOnceInOrder(t, m, 2000, byKey)
}

func TestAWrapperThatHidesTheGroupDeliversNothing(t *testing.T) {
	f := newForwarding(t, 1)
	_, err := f.try(struct{ target.Batcher }{f.target()}, replay.Options{})
	require.ErrorContains(t, err, "target.Forwarder")
	storetest.WantLedger(t, f.spill, counts{pending: 2})
}

func TestACompactedTopicIsRefused(t *testing.T) {
	f := newForwarding(t, 1)
	f.topic = f.kafka.Topic(t, 1, map[string]string{"cleanup.policy": "compact"})
	_, err := f.try(f.target(), replay.Options{})
	require.ErrorContains(t, err, "is compacted")
}
