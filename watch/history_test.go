package watch

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/spillway/spillway/internal/test/seeded"
	"github.com/spillway/spillway/lag"
)

var epoch = time.Date(2026, 12, 25, 3, 0, 0, 0, time.UTC)

func logAt(start, committed, end int64) *lag.Report {
	r := &lag.Report{Partitions: []lag.Partition{{Topic: "orders", Start: &start, Committed: &committed, End: &end, Lag: new(end - committed)}}}
	r.Total()
	return r
}

// simulate runs an hour of rounds, in which committed gives the group's offset by the second. It returns when the group was late, and when it kept up.
func simulate(o Options, rate int64, committed func(second int64) int64) (late, keptUp []int64) {
	g := &group{}
	for second := int64(0); second < 3600; second += int64(o.Every.Seconds()) {
		r := logAt(0, max(0, committed(second)), rate*second)
		r.Partitions[0].AgeSeconds = new(1e6) // The records bear the times of old events.
		g.add(r, epoch.Add(time.Duration(second)*time.Second), o.patience(new(1)))
		if g.late {
			late = append(late, second)
		}
		if g.keepsUp {
			keptUp = append(keptUp, second)
		}
	}
	return late, keptUp
}

func TestAGroupThatCommitsAtAUsualPaceIsNeverLateAndOneThatStopsSoonIs(t *testing.T) {
	seeded.Check(t, func(t *rapid.T) {
		o := Options{Every: time.Duration(rapid.IntRange(1, 60).Draw(t, "every")) * time.Second}
		rate, commitEvery := rapid.Int64Range(1, 1e5).Draw(t, "rate"), rapid.Int64Range(1, 30).Draw(t, "commit every")
		trail := rapid.Int64Range(0, 5).Draw(t, "trail")
		healthy := func(second int64) int64 { return rate * (second/commitEvery*commitEvery - trail) }
		late, _ := simulate(o, rate, healthy)
		require.Empty(t, late)

		late, keptUp := simulate(o, rate, func(second int64) int64 {
			if second >= 1000 && second < 2000 {
				return healthy(1000)
			}
			return healthy(second)
		})
		patience, every := int64(o.patience(new(1)).Seconds()), int64(o.Every.Seconds())
		require.LessOrEqual(t, late[0], 1000+patience+2*every)
		require.Less(t, late[len(late)-1], int64(2000))
		for _, second := range keptUp {
			require.False(t, second >= late[0] && second < 2000, "kept up at %d s", second)
		}
		require.Greater(t, keptUp[len(keptUp)-1], int64(3500))
	})
}

func TestASlowGroupIsLateThoughItMoves(t *testing.T) {
	late, keptUp := simulate(Options{Every: DefaultEvery}, 100, func(second int64) int64 { return 70 * second })
	require.Less(t, late[0], int64(900))
	require.Less(t, keptUp[len(keptUp)-1], late[0])
}

func TestAGroupThatCommitsEveryTenMinutesDoesNotEndAndBeginAtEachCommit(t *testing.T) {
	late, keptUp := simulate(Options{Every: DefaultEvery}, 100, func(second int64) int64 { return 100 * (second/600*600 - 1) })
	require.Less(t, keptUp[len(keptUp)-1], late[0])
}

func TestLossNeedsTwoRounds(t *testing.T) {
	for name, c := range map[string]struct {
		rounds  [][3]int64
		deleted int64
	}{
		"the log's start passed the group":         {[][3]int64{{0, 10, 90}, {40, 10, 95}, {50, 10, 99}}, 40},
		"the group trimmed its log between reads":  {[][3]int64{{0, 10, 90}, {0, 10, 95}, {40, 10, 99}}, 0},
		"a last transaction marker has expired":    {[][3]int64{{10, 9, 10}, {10, 9, 10}, {10, 9, 10}}, 0},
		"a record that was seen waiting has, too ": {[][3]int64{{0, 9, 10}, {0, 9, 10}, {10, 9, 10}, {10, 9, 10}}, 1},
	} {
		g := &group{}
		for i, r := range c.rounds {
			g.add(logAt(r[0], r[1], r[2]), epoch.Add(time.Duration(i)*time.Minute), time.Hour)
		}
		require.Equal(t, c.deleted, g.deleted, name)
	}
}

func TestAQueueIsLateByItsAgeOrElseByNeverBeingEmpty(t *testing.T) {
	for name, c := range map[string]struct {
		p    lag.Partition
		late bool
	}{
		"old":                      {lag.Partition{Lag: new(int64(5)), AgeSeconds: new(500.0)}, true},
		"young":                    {lag.Partition{Lag: new(int64(5000)), AgeSeconds: new(2.0)}, false},
		"ready":                    {lag.Partition{Lag: new(int64(5)), Ready: new(int64(5))}, true},
		"a few in flight":          {lag.Partition{Lag: new(int64(5)), Ready: new(int64(0)), InFlight: new(int64(5))}, false},
		"a backlog, all in flight": {lag.Partition{Lag: new(int64(5000)), Ready: new(int64(0)), InFlight: new(int64(5000))}, true},
		"not due":                  {lag.Partition{Lag: new(int64(5)), Delayed: new(int64(5)), AgeSeconds: new(500.0)}, false},
	} {
		g := &group{}
		for i := range 4 {
			g.add(&lag.Report{Partitions: []lag.Partition{c.p}}, epoch.Add(time.Duration(i)*time.Minute), 2*time.Minute)
			require.False(t, i == 0 && g.late, "%s: late after one look", name)
		}
		require.Equal(t, c.late, g.late, name)
	}
}

func TestAGroupThatIsLosingRecordsDoesNotKeepUp(t *testing.T) {
	truncated := logAt(0, 10, 2)
	truncated.Partitions[0].Lag = new(int64(0))
	for _, last := range []*lag.Report{logAt(500, 10, 900), truncated} {
		g := &group{}
		for i, r := range []*lag.Report{logAt(0, 10, 10), logAt(0, 10, 10), last} {
			g.add(r, epoch.Add(time.Duration(i)*time.Second), time.Hour)
			require.Equal(t, i == 1, g.keepsUp, i)
		}
	}
}

func TestAYoungPartitionDoesNotHideOneWhoseAgeIsNotKnown(t *testing.T) {
	r := logAt(0, 10, 900)
	young := r.Partitions[0]
	young.Number, young.AgeSeconds = 1, new(36.0)
	r.Partitions = append(r.Partitions, young)
	r.Total()
	r.Topics[0].RetentionSeconds = new(3600.0)
	g := &group{}
	g.add(r, epoch, time.Minute)
	g.add(r, epoch.Add(time.Minute), time.Minute)
	require.Nil(t, g.RetentionUsed)
}

func TestQuotedRecordsAreLeftOut(t *testing.T) {
	require.Equal(t, "It is stuck at 5.", withoutQuotations("It is stuck at 5. The first record is this one:\nkey  A17"))
	require.Equal(t, "Most have the same key.", withoutQuotations("Most have the same key.\nkey  A17"))
}
