package notify

import (
	"errors"
	"fmt"
	"os"
	"syscall"
	"testing"
	"time"

	"github.com/samber/lo"
	"github.com/stretchr/testify/require"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/breaker"
	"github.com/spillway/spillway/drain"
	"github.com/spillway/spillway/internal/errkind"
	"github.com/spillway/spillway/internal/status"
	"github.com/spillway/spillway/internal/store"
	"github.com/spillway/spillway/relay"
	"github.com/spillway/spillway/replay"
	"github.com/spillway/spillway/staging"
)

// content stands wherever a record's content can be.
const content = "card-4111"

// night drives a run by the second. heard lists its notices as "event@time", with a minus for a problem's end.
type night struct {
	t *testing.T
	run
	elapsed time.Duration
	heard   []string
	notices []Notice
	// settled and done count what has moved, and died the deaths.
	settled, done, died int64
}

func newNight(t *testing.T, w Work) *night {
	w.After, w.CallTimeout = DefaultAfter, lo.CoalesceOrEmpty(w.CallTimeout, replay.DefaultTimeout)
	w.Group, w.Suggest = "orders", status.Suggester{Spill: "orders"}
	return &night{t: t, run: run{Work: w}}
}

func (n *night) now() time.Time { return time.Unix(1e9, 0).Add(n.elapsed) }

func (n *night) hear(notices []Notice) {
	for _, notice := range notices {
		require.NotContains(n.t, fmt.Sprint(notice), content)
		n.heard = append(n.heard, fmt.Sprintf("%s%s@%s", lo.Ternary(notice.Resolved, "-", ""), notice.Event, n.elapsed))
	}
	n.notices = append(n.notices, notices...)
}

// pass lets time go by, with each of the reports once a second.
func (n *night) pass(d time.Duration, reports ...func(*night)) {
	for end := n.elapsed + d; n.elapsed < end; n.elapsed += time.Second {
		for _, report := range reports {
			report(n)
		}
		n.hear(n.tick(n.now()))
	}
}

// replaying reports a replay with work that settles a record at each interval, or never at 0.
func replaying(every time.Duration, change func(*replay.Progress)) func(*night) {
	return func(n *night) {
		if every > 0 && n.elapsed%every == 0 {
			n.settled++
		}
		p := replay.Progress{Settled: n.settled, Pending: 1000, Breaker: breaker.Closed, Note: content, Died: n.died, Dead: n.died}
		if change != nil {
			change(&p)
		}
		n.onReplay(n.now(), p)
	}
}

func limitedBy(by string) func(*replay.Progress) {
	return func(p *replay.Progress) { p.LimitedBy = by }
}

func forwarding(c replay.Consumers) func(*replay.Progress) {
	return func(p *replay.Progress) { p.Consumers = &c }
}

func failing(times int) func(*replay.Progress) {
	return func(p *replay.Progress) {
		p.LimitedBy, p.Stuck = replay.LimitedByRetries, []replay.Stuck{{ID: "orders/0@7", Failures: times, Since: time.Unix(1e9, 0), Error: content}}
	}
}

func waiting(what string) func(*night) {
	return func(n *night) {
		n.onDrain(n.now(), drain.Progress{Done: n.done, Total: n.done, WaitingFor: what, Note: content})
	}
}

// behind reports a drain that has more to stage, and stages so much each second.
func behind(step int64) func(*night) {
	return func(n *night) {
		n.done += step
		n.onDrain(n.now(), drain.Progress{Done: n.done, Total: n.done + 1000})
	}
}

var (
	healthy = replaying(time.Second, nil)
	idle    = replaying(0, func(p *replay.Progress) { p.Pending = 0 })
	open    = replaying(0, func(p *replay.Progress) { p.Breaker, p.LimitedBy = breaker.Open, replay.LimitedByBreaker })
	paused  = replaying(0, limitedBy(replay.LimitedByPause))
)

type reports = []func(*night)

func TestHealthyAndDeliberatelySlowWorkIsNeverTold(t *testing.T) {
	for name, c := range map[string]struct {
		Work
		reports
	}{
		"a fast relay":                {Work{Command: "relay"}, reports{behind(10), healthy}},
		"an idle relay":               {Work{Command: "relay", Endless: true}, reports{waiting(""), idle}},
		"a round of a hand-back":      {Work{Command: "relay"}, reports{behind(0), healthy}},
		"an idle drain that follows":  {Work{Command: "drain", Endless: true}, reports{waiting("")}},
		"a queue that others emptied": {Work{Command: "drain", Endless: true, OnQueue: true}, reports{behind(0)}},
		"a drain under a quota":       {Work{Command: "drain"}, reports{waiting(drain.WaitingForQuota)}},
		"a low rate":                  {Work{}, reports{replaying(20*time.Minute, limitedBy(replay.LimitedByRate))}},
		"a delay":                     {Work{}, reports{replaying(0, limitedBy(replay.LimitedByDelay))}},
		"a long backoff":              {Work{}, reports{replaying(0, failing(1))}},
		"long calls":                  {Work{CallTimeout: 10 * time.Minute}, reports{replaying(9*time.Minute, limitedBy(replay.LimitedByTarget))}},
		"rare commits":                {Work{}, reports{replaying(20*time.Minute, forwarding(replay.Consumers{Members: 2, Forwarded: 9}))}},
		"old dead letters":            {Work{}, reports{replaying(time.Second, func(p *replay.Progress) { p.Dead = 50 })}},
		"a standby": {Work{}, reports{replaying(0, func(p *replay.Progress) {
			p.LimitedBy, p.Breaker, p.Consumers = replay.LimitedByOthers, breaker.Open, &replay.Consumers{Forwarded: 9}
		})}},
	} {
		n := newNight(t, c.Work)
		n.pass(time.Hour, c.reports...)
		require.Empty(t, n.heard, name)
	}
}

func TestEachProblemIsToldOnceWithAStepAndEndsOnce(t *testing.T) {
	stalled := []replay.Stall{{ID: "wide/3@12"}}
	for _, c := range []struct {
		Work
		report      func(*night)
		told, ended string
	}{
		{Work{}, open, "breaker_open@1m0s", "-breaker_open@20m30s"},
		{Work{}, paused, "paused@10m0s", "-paused@20m0s"},
		{Work{}, replaying(0, limitedBy(replay.LimitedByStore)), "stalled@2m0s", "-stalled@20m10s"},
		{Work{}, replaying(time.Second, failing(5)), "stalled@2m0s", "-stalled@20m10s"},
		{Work{Command: "drain"}, behind(0), "stalled@2m0s", "-stalled@20m10s"},
		{Work{}, replaying(0, func(p *replay.Progress) { p.Budget = replay.StoppedMaxDead }), "max_dead@10s", "-max_dead@21m0s"},
		{Work{}, replaying(0, func(p *replay.Progress) { p.Budget = replay.StoppedMaxDeadStreak }), "max_dead_streak@10s", "-max_dead_streak@21m0s"},
		{Work{}, replaying(0, func(p *replay.Progress) {
			p.Tenants = &replay.Tenants{Down: 1, Named: []replay.Tenant{{Name: content, Note: content}}}
		}), "tenant_down@1m0s", "-tenant_down@20m30s"},
		{Work{}, replaying(0, forwarding(replay.Consumers{Forwarded: 9})), "no_consumers@1m0s", "-no_consumers@20m10s"},
		{Work{}, replaying(0, forwarding(replay.Consumers{Error: content})), "broker_unavailable@1m0s", "-broker_unavailable@20m10s"},
		{Work{}, replaying(0, forwarding(replay.Consumers{Members: 1, Forwarded: 9, StalledCount: 1, Stalled: stalled})), "stuck_partition@3m0s", "-stuck_partition@21m0s"},
		{Work{}, replaying(0, forwarding(replay.Consumers{Members: 1, Forwarded: 9, StalledCount: 1, Rebalancing: true})), "rebalancing@2m0s", "-rebalancing@21m0s"},
		{Work{Command: "drain"}, waiting(drain.WaitingForMembers), "live_members@10s", "-live_members@20m10s"},
		{Work{Command: "drain", Stops: true}, waiting(drain.WaitingForStop), "live_members@3m0s", "-live_members@20m10s"},
		{Work{Command: "drain"}, waiting(drain.WaitingForOffsets), "group_moved@1m0s", "-group_moved@21m0s"},
		{Work{Command: "drain"}, waiting(drain.WaitingForBroker), "broker_unavailable@1m0s", "-broker_unavailable@20m10s"},
		{Work{Command: "relay"}, waiting(drain.WaitingForRoom), "max_store@1m0s", "-max_store@25m0s"},
		{Work{Command: "recover"}, waiting(relay.WaitingForCatchup), "start_catchup@10s", "-start_catchup@20m0s"},
		{Work{Command: "recover"}, waiting(drain.WaitingForStart), "start_application@10s", "-start_application@20m0s"},
	} {
		n := newNight(t, c.Work)
		n.pass(20*time.Minute, c.report)
		n.pass(10*time.Minute, lo.Ternary(c.Command == "", healthy, behind(1)))
		require.Equal(t, []string{c.told, c.ended}, n.heard)
		require.Equal(t, n.notices[0].Key, n.notices[1].Key)
		require.Contains(t, n.notices[0].Text, lo.Ternary(n.notices[0].Event == "group_moved", "\nStop", "\n  spillway "))
	}
}

func TestWorkThatHangsWithoutAReportStalls(t *testing.T) {
	for command, report := range map[string]func(*night){"replay": healthy, "drain": waiting("")} {
		n := newNight(t, Work{Command: command, Endless: true})
		n.pass(time.Second, report)
		n.pass(time.Hour)
		require.Equal(t, []string{"stalled@2m0s"}, n.heard)
	}
}

func TestAProblemThatFlapsIsOneProblem(t *testing.T) {
	n := newNight(t, Work{})
	n.pass(50*time.Second, open)
	n.pass(10*time.Second, healthy)
	for range 10 {
		n.pass(2*time.Minute, open)
		n.pass(10*time.Second, healthy)
	}
	require.Equal(t, []string{"breaker_open@2m0s"}, n.heard)
}

func TestAStallDoesNotEndForAnotherProblem(t *testing.T) {
	n := newNight(t, Work{})
	n.pass(3*time.Minute, replaying(0, nil))
	n.pass(3*time.Minute, open)
	n.pass(3*time.Minute, paused)
	n.pass(time.Minute, healthy)
	require.Equal(t, []string{"stalled@2m0s", "breaker_open@4m0s", "-breaker_open@6m30s", "-stalled@9m10s"}, n.heard)
}

func TestATrickleOfDeadLettersIsToldOnce(t *testing.T) {
	n := newNight(t, Work{HandBack: true})
	for range 4 {
		n.died++
		n.pass(15*time.Minute, healthy)
	}
	n.pass(time.Hour, healthy)
	require.Equal(t, []string{"dead_letters@10s", "-dead_letters@1h15m10s"}, n.heard)
	require.Contains(t, n.notices[0].Text, "no hand-back until")
	require.Contains(t, n.notices[1].Text, "still has 4 dead letters")
}

func TestOnlyANewLossIsToldDuringTheWork(t *testing.T) {
	n := newNight(t, Work{Command: "drain", Endless: true})
	for _, lost := range []int64{5, 9, 20} {
		n.pass(time.Minute, func(n *night) { n.onDrain(n.now(), drain.Progress{Lost: lost}) })
	}
	require.Equal(t, []string{"data_lost@1m0s"}, n.heard)
}

func TestTheLastNotice(t *testing.T) {
	dead := staging.Ledger{States: map[spillway.State]int64{spillway.Dead: 1}}
	for _, c := range []struct {
		Work
		Outcome
		event    string
		severity Severity
		says     string
	}{
		{Work{}, Outcome{Summary: "It delivered 3 records."}, "finished", Info, "finished. It delivered 3"},
		{Work{}, Outcome{MustAct: true, Ledger: dead}, "dead_letters", Warning, "must act"},
		{Work{}, Outcome{MustAct: true, Reason: "max_outage", Ledger: dead}, "max_outage", Error, "before its end"},
		{Work{}, Outcome{MustAct: true, Gaps: true}, "data_lost", Critical, "MAY BE LOST"},
		{Work{}, Outcome{Signal: os.Interrupt}, "interrupted", Info, "same command again"},
		{Work{}, Outcome{Signal: syscall.SIGTERM}, "interrupted", Warning, "terminated"},
		{Work{Endless: true}, Outcome{Signal: syscall.SIGTERM}, "interrupted", Info, "terminated"},
		{Work{Endless: true}, Outcome{Signal: syscall.SIGHUP}, "interrupted", Warning, "hangup"},
		{Work{}, Outcome{Signal: os.Interrupt, ApplicationStopped: true}, "interrupted", Critical, "MAY BE STOPPED"},
		{Work{HandBack: true}, Outcome{ApplicationStopped: true}, "start_application", Critical, "start the application now"},
		{Work{}, Outcome{Err: store.ErrHandedBack, ApplicationStopped: true}, "taken_over", Info, "another process"},
		{Work{}, Outcome{Err: errors.New(content)}, "error", Error, "in its log"},
		{Work{}, Outcome{Err: errkind.Usage(content)}, "error", Error, "in its log"},
		{Work{}, Outcome{Err: spillway.Misconfigured.Wrap(errors.New("HTTP 401: " + content))}, "error", Error, "answered HTTP 401"},
		{Work{}, Outcome{Err: errors.Join(errors.New(content), Quotable(errors.New("--start-command failed")))}, "error", Error, "It was: --start-command failed."},
	} {
		n := newNight(t, c.Work)
		n.pass(time.Second, healthy)
		n.hear(n.end(n.now(), c.Outcome))
		last := lo.LastOrEmpty(n.notices)
		require.Equal(t, []any{c.event, c.severity}, []any{last.Event, last.Severity})
		require.Contains(t, last.Text, c.says)
	}
}

func TestAnErrorAtTheStartIsQuotedOnlyIfNoRecordWasRead(t *testing.T) {
	text := func(w Work, err error) string {
		n := newNight(t, w)
		return lo.FirstOrEmpty(n.end(n.now(), Outcome{Err: err})).Text
	}
	require.Contains(t, text(Work{Command: "drain"}, errors.New("no answer from https://db/hush?a=hush")), "It was: no answer from https://db/...")
	require.NotContains(t, text(Work{Command: "drain", OnQueue: true}, errors.New(content)), content)
	require.NotContains(t, text(Work{Command: "replay"}, errors.New(content)), content)
	require.NotContains(t, text(Work{Command: "relay"}, spillway.Unavailable.Wrap(errors.New(content))), content)
	require.Contains(t, text(Work{Command: "replay"}, errkind.Usage("say where")), "say where")
	require.Empty(t, text(Work{Command: "replay", Attended: true}, errkind.Usage("say where")))
}

func TestTheEndLeavesOneAlertOpenAndCallsNoProblemOverThatIsNot(t *testing.T) {
	ending := func(o Outcome) []Notice {
		n := newNight(t, Work{})
		n.pass(2*time.Minute, open)
		return n.end(n.now(), o)
	}
	finished, failed, stopped := ending(Outcome{}), ending(Outcome{MustAct: true, Reason: "max_outage"}), ending(Outcome{Signal: os.Interrupt})
	require.Equal(t, []any{2, true, false}, []any{len(finished), finished[0].Resolved, finished[0].pagerOnly})
	require.Equal(t, []any{2, true, true}, []any{len(failed), failed[1].Resolved, failed[1].pagerOnly})
	require.Equal(t, failed[0].Key, finished[1].Key, "the run that finishes resolves the alert of one that did not")
	require.Len(t, stopped, 1)
	require.NotEqual(t, failed[0].Key, stopped[0].Key)

	n := newNight(t, Work{})
	n.pass(2*time.Minute, open)
	n.pass(time.Second, healthy)
	n.hear(n.end(n.now(), Outcome{MustAct: true}))
	require.Equal(t, []string{"breaker_open@1m0s", "-breaker_open@2m1s", "needs_person@2m1s"}, n.heard)
	require.False(t, n.notices[1].pagerOnly, "the breaker did close")
}
