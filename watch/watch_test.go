package watch

import (
	"context"
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	"github.com/samber/lo"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/drain"
	"github.com/spillway/spillway/internal/store"
	"github.com/spillway/spillway/internal/test/storetest"
	"github.com/spillway/spillway/lag"
	"github.com/spillway/spillway/source"
)

func TestTwoWatchersTellOnceAndTheSecondTellsTheEnd(t *testing.T) {
	c := newCluster(t, nil)
	c.write(500, 0)
	for group, offset := range map[string]int64{"order-a": 100, "order-b": 500, "order-old": 0, "billing": 0} {
		c.moveTo(group, offset)
	}
	o := Options{Groups: []string{"order-*", "odrer"}, Except: []string{"*-old"}, Tell: c.hook}
	first := c.start(nil, o)
	second := c.start(nil, o)
	first.says("No group that this user may see matches odrer")
	second.says("Another watcher")

	begin := c.told(1)[0]
	require.Contains(t, begin.Text, "Group order-a is behind (no_consumers): 400 records wait")
	require.Contains(t, begin.Text, "\n  spillway drain -b "+c.broker.Addr+" -g order-a")
	require.Equal(t, int64(400), *second.rounds(8).Groups[0].Lag, "the one that does not tell measures too")
	listed := storetest.Must(Groups(t.Context(), c.store.Open(t)))
	require.Equal(t, []string{"order-a no_consumers true", "order-b  true"}, lo.Map(listed, func(g Group, _ int) string { return fmt.Sprint(g.Name, " ", g.Cause, " ", g.Watched) }))

	first.stop()
	second.says("This watcher has taken over")
	second.rounds(8)
	c.moveTo("order-a", 500)
	end := c.told(2)[1]
	require.Equal(t, begin.Key, end.Key)
	second.rounds(5)
	second.stop()
	require.Equal(t, []string{"order-a no_consumers", "order-a no_consumers ended"}, outline(c.told(0)))
	require.False(t, storetest.Must(Groups(t.Context(), c.store.Open(t)))[0].Watched)
}

func TestANoticeOutlastsAHookThatIsDownAndARestart(t *testing.T) {
	c := newCluster(t, nil)
	c.write(50, 0)
	c.moveTo("shop", 0)
	c.setHookDown(true)
	w := c.start(nil, Options{Tell: c.hook})
	w.says("A notice was not delivered")
	c.moveTo("shop", 50)
	w.until("the end", func() bool { return len(w.noticed) == 2 })
	w.stop()

	c.setHookDown(false)
	c.start(nil, Options{Tell: c.hook})
	require.Equal(t, []string{"shop no_consumers", "shop no_consumers ended"}, outline(c.told(2)))
}

func TestAWatcherWithoutAHookGivesWay(t *testing.T) {
	c := newCluster(t, nil)
	c.write(50, 0)
	c.moveTo("shop", 0)
	byHand := c.start(nil, Options{})
	byHand.until("a notice", func() bool { return len(byHand.noticed) == 1 })
	c.start(nil, Options{Tell: c.hook})
	require.Equal(t, []string{"shop no_consumers"}, outline(c.told(1)))
	byHand.says("Another watcher")
}

func TestRiskAndLossAreToldAndTheEndHidesNeither(t *testing.T) {
	c := newCluster(t, map[string]string{"retention.ms": "36000000"})
	c.write(100, time.Hour)
	c.moveTo("shop", 0)
	w := c.start(nil, Options{Tell: c.hook})
	require.False(t, c.told(1)[0].Urgent)

	_, err := c.admin.AlterTopicConfigs(t.Context(), []kadm.AlterConfig{{Name: "retention.ms", Value: new("4800000")}}, c.topic)
	require.NoError(t, err)
	require.Contains(t, c.told(2)[1].Text, "has used 75% of the retention")

	var upTo kadm.Offsets
	upTo.AddOffset(c.topic, 0, 30, -1)
	require.NoError(t, storetest.Must(c.admin.DeleteRecords(t.Context(), upTo)).Error())
	require.Contains(t, c.told(3)[2].Text, "The broker has deleted 30 offsets")

	_, err = drain.Run(t.Context(), c.source(), c.store.Open(t), drain.Options{Group: "shop"})
	require.NoError(t, err)
	end := c.told(4)[3]
	require.Contains(t, end.Text, "That does not mean that it has consumed everything")
	require.Contains(t, end.Text, "70 drained records")
	w.rounds(3)
	all := c.told(0)
	require.Equal(t, []string{"shop no_consumers", "shop retention_risk", "shop data_lost", "shop no_consumers ended"}, outline(all))
	require.NotContains(t, fmt.Sprint(all), "private")
}

func TestTheEndHasTheEventThatWasToldThoughTheCauseHasChanged(t *testing.T) {
	var told []string
	w := &watcher{staging: storetest.SQLite(t).Open(t), Options: Options{Noticed: func(n Notice) { told = append(told, n.Event) }}}
	g := &group{id: "0123456789ab"}
	g.Name, g.Report, g.marks = "shop", logAt(0, 0, 9), map[spillway.Partition]mark{{}: {}}
	for _, cause := range []string{"stuck_partition", "slow_consumers"} {
		g.found = &lag.Finding{Cause: cause}
		w.judgeLag(t.Context(), g)
	}
	require.Equal(t, "slow_consumers", g.Cause)
	g.keepsUp = true
	w.judgeLag(t.Context(), g)
	require.Equal(t, []string{"stuck_partition", "stuck_partition"}, told)
}

func TestRoundsThatAreTooFarApartToProtectAreWarnedOf(t *testing.T) {
	c := newCluster(t, map[string]string{"retention.ms": "1000"})
	c.moveTo("shop", 0)
	c.start(nil, Options{ProtectAt: 0.9}).says("The topics of shop have so short a retention")
}

func TestAnOffsetPastTheEndIsToldOnce(t *testing.T) {
	c := newCluster(t, nil)
	c.write(5, 0)
	c.moveTo("shop", 900)
	w := c.start(nil, Options{Tell: c.hook})
	require.Contains(t, c.told(1)[0].Text, "is past the end of "+c.topic+":0")
	require.Nil(t, w.rounds(5).Groups[0].Lag)
	require.Equal(t, []string{"shop data_lost"}, outline(c.told(0)))
}

func TestAGroupThatIsDeletedWhileNobodyWatchesEndsItsProblem(t *testing.T) {
	c := newCluster(t, nil)
	c.write(50, 0)
	c.moveTo("shop", 0)
	w := c.start(nil, Options{Tell: c.hook})
	c.told(1)
	w.stop()
	require.NoError(t, storetest.Must(c.admin.DeleteGroup(t.Context(), "shop")).Err)

	c.start(nil, Options{Tell: c.hook})
	end := c.told(2)[1]
	require.True(t, end.Resolved)
	require.Contains(t, end.Text, "It had not caught up")
	st := c.store.Open(t)
	until(t, "the group to leave the list", func() bool { return len(storetest.Must(Groups(t.Context(), st))) == 0 })
}

// faulty is a broker of which all, or one topic, can be away.
type faulty struct {
	source.Log
	away    atomic.Bool
	offline atomic.Pointer[string]
}

func (f *faulty) Groups(ctx context.Context) ([]string, error) {
	if f.away.Load() {
		return nil, source.ErrUnavailable
	}
	return f.Log.Groups(ctx)
}

func (f *faulty) Partitions(ctx context.Context, topics []string) ([]source.Partition, error) {
	if lo.Contains(topics, lo.FromPtr(f.offline.Load())) {
		return nil, source.ErrUnavailable
	}
	return f.Log.Partitions(ctx, topics)
}

func TestWhatCannotBeMeasuredIsToldAndNotShownAsZero(t *testing.T) {
	c := newCluster(t, nil)
	c.moveTo("shop", 0)
	c.topic = c.broker.Topic(t, 1, nil)
	c.moveTo("billing", 0)
	src := &faulty{Log: c.source()}
	w := c.start(src, Options{Tell: c.hook})

	src.offline.Store(&c.topic)
	c.told(1)
	groups := lo.KeyBy(w.rounds(1).Groups, func(g Group) string { return g.Name })
	require.Nil(t, groups["billing"].Lag)
	require.NotNil(t, groups["shop"].Lag, "one topic without a leader blinds no other group")
	src.offline.Store(nil)
	c.told(2)

	src.away.Store(true)
	c.told(3)
	require.Nil(t, w.rounds(6).Groups[0].Lag)
	src.away.Store(false)
	require.Equal(t, []string{"billing cannot_measure", "billing cannot_measure ended", " cannot_measure", " cannot_measure ended"}, outline(c.told(4)))
}

func TestAWatcherThatCannotReachTheBrokerLetsAnotherTell(t *testing.T) {
	c := newCluster(t, nil)
	c.moveTo("shop", 0)
	cut := &faulty{Log: c.source()}
	c.start(cut, Options{Tell: c.hook})
	c.start(&faulty{Log: c.source()}, Options{Tell: c.hook})
	cut.away.Store(true)
	c.write(50, 0)
	require.ElementsMatch(t, []string{" cannot_measure", "shop no_consumers"}, outline(c.told(2)))
}

func TestAStoreThatIsAwayIsTold(t *testing.T) {
	c := newCluster(t, nil)
	c.moveTo("shop", 0)
	w := c.start(nil, Options{Tell: c.hook})
	inner := store.Of(c.store.Open(t))
	storetest.Exec(t, inner, "ALTER TABLE spillway_watched RENAME TO away")
	c.told(1)
	c.write(50, 0)
	w.until("the lag", func() bool { return lo.FromPtr(w.round.Groups[0].Lag) == 50 })
	storetest.Exec(t, inner, "ALTER TABLE away RENAME TO spillway_watched")
	require.ElementsMatch(t, []string{" store_unavailable", " store_unavailable ended", "shop no_consumers"}, outline(c.told(3)))
}

func TestAStoreThatCanOnlyBeReadIsTold(t *testing.T) {
	for _, table := range []string{"spillway_watched", "spillway_workers"} {
		t.Run(table, func(t *testing.T) {
			c := newCluster(t, nil)
			c.moveTo("shop", 0)
			c.start(nil, Options{Tell: c.hook})
			inner := store.Of(c.store.Open(t))
			for _, write := range []string{"INSERT", "UPDATE"} {
				storetest.Exec(t, inner, "CREATE TRIGGER no_"+write+" BEFORE "+write+" ON "+table+" BEGIN SELECT RAISE(ABORT, 'no room'); END")
			}
			require.Contains(t, c.told(1)[0].Text, "no room")
			storetest.Exec(t, inner, "DROP TRIGGER no_UPDATE")
			storetest.Exec(t, inner, "DROP TRIGGER no_INSERT")
			require.Equal(t, []string{" store_unavailable", " store_unavailable ended"}, outline(c.told(2)))
		})
	}
}

func TestRecordsThatADrainHasCopiedAreNotCalledGoneForGood(t *testing.T) {
	c := newCluster(t, nil)
	c.write(100, 0)
	c.moveTo("shop", 0)
	_, err := drain.Run(t.Context(), c.source(), c.store.Open(t), drain.Options{Group: "shop", CopyOnly: true})
	require.NoError(t, err)
	c.deleteBefore(30)
	c.start(nil, Options{Tell: c.hook})
	told := c.toldOf(eventLost, 1)[0].Text
	require.Contains(t, told, "Spill shop has copies of all of them")
	require.Contains(t, told, "-g shop --if-expired claim")
	require.NotContains(t, told, "producer")
}

// queues is a broker without groups, whose queues hold so many messages.
type queues struct {
	source.Queue
	waiting map[string]*atomic.Int64
}

func (queues) Address() string                            { return "amqp://rabbit" }
func (q queues) Topics(context.Context) ([]string, error) { return lo.Keys(q.waiting), nil }
func (q queues) Waiting(_ context.Context, name string) (int64, error) {
	return q.waiting[name].Load(), nil
}

func TestQueuesAreWatchedOneByOneAndNeverCopied(t *testing.T) {
	c := newCluster(t, nil)
	src := queues{waiting: map[string]*atomic.Int64{"orders": {}, "orders-eu": {}, "mail": {}}}
	for _, o := range []Options{{Groups: []string{"shop"}}, {ProtectAt: 0.6}, {Every: time.Millisecond}} {
		require.ErrorIs(t, Run(t.Context(), src, c.store.Open(t), o), spillway.ErrUsage)
	}
	src.waiting["orders"].Store(900)
	src.waiting["mail"].Store(900)
	w := c.start(src, Options{Topics: []string{"orders*"}, Tell: c.hook, sample: 1100 * time.Millisecond})
	require.Len(t, w.rounds(1).Groups, 2)
	begin := c.told(1)[0]
	require.Equal(t, "orders", begin.Spill)
	require.Contains(t, begin.Text, "Queue orders is behind")
	require.Contains(t, begin.Text, "-b amqp://rabbit -t orders")
	src.waiting["orders"].Store(0)
	require.True(t, c.told(2)[1].Resolved)
}
