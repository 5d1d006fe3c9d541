package watch

import (
	"slices"
	"testing"
	"time"

	"github.com/samber/lo"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"

	"github.com/spillway/spillway/drain"
	"github.com/spillway/spillway/lag"
)

func (c *cluster) deleteBefore(offset int64) {
	var offsets kadm.Offsets
	offsets.AddOffset(c.topic, 0, offset, -1)
	_, err := c.admin.DeleteRecords(c.t.Context(), offsets)
	require.NoError(c.t, err)
}

// toldOf waits for so many notices of an event, and returns all of those.
func (c *cluster) toldOf(event string, n int) (of []Notice) {
	c.t.Helper()
	until(c.t, event, func() bool {
		of = lo.Filter(c.told(0), func(n Notice, _ int) bool { return n.Event == event })
		return len(of) >= n
	})
	return of
}

func TestAFullStoreKeepsItsCopiesAndOnlyTheRestIsCalledLost(t *testing.T) {
	c := newCluster(t, map[string]string{"retention.ms": "3600000"})
	c.write(10, 50*time.Minute) // Each has 16 bytes.
	c.moveTo("shop", 0)
	o := Options{ProtectAt: 0.6, MaxStore: 4 * 16, Tell: c.hook}
	first := c.start(nil, o)
	require.Contains(t, c.toldOf(eventUnprotected, 1)[0].Text, "6 offsets of the backlog are not copied")

	c.deleteBefore(3)
	require.Contains(t, c.toldOf(eventExpired, 1)[0].Text, "3 records that the application may never read are safe")
	first.rounds(4)
	require.Empty(t, c.toldOf(eventLost, 0))
	c.deleteBefore(6)
	require.Contains(t, c.toldOf(eventLost, 1)[0].Text, "deleted 2 offsets")
	first.stop()

	// The group is reset while nobody watches.
	c.moveTo("shop", 10)
	o.MaxStore = 0
	second := c.start(nil, o)
	require.Contains(t, c.toldOf(eventExpired, 2)[1].Text, "spillway drain --missed claim")
	result, err := drain.Run(t.Context(), c.source(), c.store.Open(t), drain.Options{Missed: drain.ExpiredRelease})
	require.NoError(t, err)
	require.EqualValues(t, 8, result.Released)
	require.True(t, c.toldOf(eventExpired, 3)[2].Resolved)
	second.rounds(4)
	require.Len(t, c.toldOf(eventLost, 1), 1)
	require.True(t, slices.ContainsFunc(c.toldOf(eventUnprotected, 2), func(n Notice) bool { return n.Resolved }))
}

func TestAWatcherWithoutProtectAtEndsTheProblemsOfTheLast(t *testing.T) {
	c := newCluster(t, map[string]string{"retention.ms": "3600000"})
	c.write(10, 50*time.Minute)
	c.moveTo("shop", 0)
	first := c.start(nil, Options{ProtectAt: 0.6, MaxStore: 4 * 16, Tell: c.hook})
	c.toldOf(eventUnprotected, 1)
	c.deleteBefore(3)
	c.toldOf(eventExpired, 1)
	first.stop()

	c.start(nil, Options{Tell: c.hook})
	c.moveTo("shop", 10)
	_, err := drain.Run(t.Context(), c.source(), c.store.Open(t), drain.Options{Missed: drain.ExpiredRelease})
	require.NoError(t, err)
	for _, event := range []string{eventUnprotected, eventExpired} {
		until(t, "the end of "+event, func() bool { return slices.ContainsFunc(c.toldOf(event, 1), func(n Notice) bool { return n.Resolved }) })
	}
}

func TestABacklogThatCannotBeCopiedIsToldOfOnceAndEndsOnce(t *testing.T) {
	refused := drain.Protection{Uncovered: drain.UncoveredOtherSpill, Why: "The spill is another's."}
	full := drain.Protection{Uncovered: drain.UncoveredFull, Why: "There is no room.", Remains: true}
	share := func(used float64) func(*group) { return func(g *group) { g.RetentionUsed = &used } }
	caughtUp := func(g *group) { g.RetentionUsed, g.keepsUp, g.waited, g.copying = new(0.0), true, 0, false }
	for name, c := range map[string]struct {
		pass  drain.Protection
		then  []func(*group)
		ended bool
	}{
		"the share wavers":        {refused, []func(*group){share(0.59), share(0.61), share(0.58), share(0.62)}, false},
		"the group goes":          {refused, []func(*group){func(g *group) { g.deleted, g.gone, g.Report, g.RetentionUsed = 5, true, nil, nil }}, true},
		"a restart":               {refused, []func(*group){func(g *group) { g.guard = guard{}; caughtUp(g) }}, true},
		"another incident begins": {refused, []func(*group){caughtUp, share(0.7), func(g *group) { g.waited = time.Minute }}, true},
		"the group jumps":         {full, []func(*group){caughtUp}, false},
	} {
		var told []bool
		w := &watcher{Options: Options{ProtectAt: 0.6, Noticed: func(n Notice) { told = append(told, n.Resolved) }}}
		g := &group{id: "0123456789ab", guard: guard{passEnded: epoch, copying: true}, history: history{waited: time.Minute}}
		g.Report, g.Protection = &lag.Report{}, &c.pass
		for _, change := range append([]func(*group){share(0.61)}, c.then...) {
			change(g)
			w.judgeProtection(g)
			w.judgeProtection(g)
		}
		require.Equal(t, lo.Ternary(c.ended, []bool{false, true}, []bool{false}), told, name)
	}
}
