package relay

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"time"

	"github.com/samber/lo"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/drain"
	"github.com/spillway/spillway/internal/errkind"
	"github.com/spillway/spillway/internal/store"
	"github.com/spillway/spillway/internal/text"
	"github.com/spillway/spillway/internal/text/naming"
	"github.com/spillway/spillway/lag"
	"github.com/spillway/spillway/lag/plan"
	"github.com/spillway/spillway/source"
)

// maxPartitions is the most that RecoverOptions.Partitions may be.
const maxPartitions = 2048

// RecoverPlan is what a recovery will do. A number that is nil could not be measured.
type RecoverPlan struct {
	// Drain is what is still to be staged.
	Drain drain.Plan `json:"drain"`
	// Broker is the address of the cluster that has Topics, and Group is the one that reads them.
	Broker     string         `json:"catchup_broker"`
	Group      string         `json:"catchup_group"`
	Topics     []CatchupTopic `json:"catchup_topics"`
	Partitions int            `json:"catchup_partitions"`
	// Backlog is the records that wait, at the broker or in the spill.
	Backlog int64 `json:"backlog"`
	// ProduceRate and ConsumerRate are records a second: those that arrive, and those that one consumer handles.
	ProduceRate  *float64 `json:"produce_rate"`
	ConsumerRate *float64 `json:"consumer_rate"`
	// ExpectedSeconds is the time that a consumer for each partition takes, with what still arrives. It is also nil if they never catch up.
	ExpectedSeconds *float64 `json:"expected_seconds"`
	// StoreFree and BrokerFree are the bytes left on their disks.
	StoreFree  *int64 `json:"store_free_bytes"`
	BrokerFree *int64 `json:"broker_free_bytes"`
	// Notes are sentences on what could not be checked, and on risks.
	Notes []string `json:"notes"`
	// Resumed means that an earlier run has begun this recovery, and HandedBack that it has come that far.
	Resumed    bool `json:"resumed"`
	HandedBack bool `json:"handed_back"`
	// Nothing means that an earlier recovery has ended, and that no backlog has built up since.
	Nothing bool `json:"nothing_to_do"`
}

// CatchupTopic is a topic that a recovery makes.
type CatchupTopic struct {
	Name   string       `json:"name"`
	Source string       `json:"source"`
	Shape  source.Shape `json:"shape"`
	// Partitions is how many it has already, or 0.
	Partitions int `json:"partitions"`
}

func (p *RecoverPlan) names() []string {
	return lo.Map(p.Topics, func(t CatchupTopic, _ int) string { return t.Name })
}

func (p *RecoverPlan) note(format string, args ...any) {
	p.Notes = append(p.Notes, fmt.Sprintf(format, args...))
}

// makePlan makes every check that changes nothing.
func (r *recovery) makePlan(ctx context.Context, src source.Source) error {
	var ok bool
	switch r.src, ok = src.(source.Creator); {
	case !ok:
		return ErrNotOffered
	case r.Partitions < 0 || r.Partitions > maxPartitions:
		return errkind.Usage("--catchup-partitions must be from 1 to %d", maxPartitions)
	case r.StopCatchup.Timeout > 0 && r.StopCatchup.Do == nil:
		return errkind.Usage("--catchup-stop-timeout limits --catchup-stop-command, without which nothing waits for those consumers to stop: give both, or neither")
	case r.Drain.Group == "":
		return errkind.Usage("name the application's consumer group with -g")
	}
	log, err := r.to.Log(ctx)
	if err != nil {
		return err
	}
	if r.cluster, ok = log.(source.Creator); !ok {
		return errkind.Usage("the broker at %s cannot create topics", log.Address())
	}
	if r.to.Group() == r.Drain.Group && log.Address() == src.Address() {
		return errkind.Usage("--catchup-group is the application's own group, which must be empty while the catch-up consumers run: choose another")
	}
	p := &r.result.Plan
	p.Broker, p.Group, p.Notes = log.Address(), r.to.Group(), []string{}
	snap, err := r.findSpill(ctx)
	if err != nil {
		return err
	}
	if err := r.chooseTopics(ctx, snap); err != nil {
		return err
	}
	if p.Drain, err = drain.Preview(ctx, src, r.store, r.Drain); err != nil {
		return err
	}
	if p.HandedBack = r.handedBack; r.handedBack {
		return nil
	}
	for _, check := range []func(context.Context, *store.Snapshot) error{r.checkTopics, r.checkGroup, r.checkOptions, r.estimate, r.checkRights, r.checkRoom} {
		if err := check(ctx, snap); err != nil || p.Nothing {
			return err
		}
	}
	return nil
}

// findSpill learns how far earlier runs have come. The snapshot is empty where there is no spill.
func (r *recovery) findSpill(ctx context.Context) (snap *store.Snapshot, err error) {
	r.Drain.Spill = store.NameFor(r.Drain.Spill, r.Drain.Group, nil)
	r.Replay.Spill = r.Drain.Spill
	if r.spill, err = store.Of(r.store).Spill(ctx, r.Drain.Spill); errors.Is(err, store.ErrNoSpill) {
		return &store.Snapshot{}, nil
	} else if err != nil {
		return nil, err
	}
	if snap, err = r.spill.Snapshot(ctx); err != nil {
		return nil, err
	}
	r.saved, r.lastHandBack = snap.Settings.Recovery, snap.Settings.HandBack.Event
	r.result.ApplicationStopped = r.saved.Stopped
	begun, handed := r.saved.Event != 0, r.lastHandBack > r.saved.Event
	r.result.Plan.Resumed = begun && !r.saved.Ended
	r.handedBack = r.result.Plan.Resumed && handed && snap.Count(spillway.Pending, spillway.Forwarded) == 0
	r.result.Overtaken = r.handedBack && snap.Settings.HandBack.Overtaken
	if begun && snap.Settings.Forwarding.Undone {
		return nil, errkind.Usage("spillway undo has given back records that are still in the catch-up topics, whose consumers would handle them after later ones. Remove those topics with spillway purge, then run this again")
	}
	return snap, nil
}

// chooseTopics fills in the source topics, and names a catch-up topic for each.
func (r *recovery) chooseTopics(ctx context.Context, snap *store.Snapshot) error {
	p := &r.result.Plan
	group, err := r.src.Group(ctx, r.Drain.Group)
	if err != nil {
		return err
	}
	reads := slices.Sorted(maps.Keys(assignedTo(group))) // It may also have offsets for topics that it no longer reads.
	if len(reads) == 0 || group.Rebalancing {
		reads = naming.TopicsOf(group)
	}
	r.Drain.Topics, _ = lo.CoalesceSlice(slices.Compact(slices.Sorted(slices.Values(r.Drain.Topics))), r.saved.Sources, slices.Sorted(slices.Values(lo.Union(reads, snap.DrainedTopics()))))
	for _, topic := range r.Drain.Topics {
		p.Topics = append(p.Topics, CatchupTopic{Name: r.to.Topic(topic), Source: topic})
	}
	switch {
	case !lo.Every(r.Drain.Topics, snap.DrainedTopics()):
		return errkind.Usage("spill %s also holds records of %s, and a recovery forwards all of a spill. Name every topic with -t, or begin another spill with --spill NAME",
			r.Drain.Spill, text.Safe(text.List(lo.Without(snap.DrainedTopics(), r.Drain.Topics...), 5)))
	case len(lo.FindDuplicates(p.names())) > 0:
		return errkind.Usage("the group reads %s, and each needs a catch-up topic of its own: put {topic} in --catchup-topic", text.Safe(text.List(r.Drain.Topics, 5)))
	case r.saved.Event != 0 && (r.saved.Group != p.Group || !lo.ElementsMatch(lo.Keys(r.saved.Topics), p.names()) || !slices.Equal(r.saved.Sources, r.Drain.Topics)):
		return r.errOtherRecovery()
	}
	if others := lo.Without(reads, r.Drain.Topics...); len(others) > 0 {
		p.note("The group also reads %s, which nobody handles while the application is stopped.", text.Safe(text.List(others, 5)))
	}
	if len(r.Drain.Partitions) > 0 {
		p.note("Nobody handles the partitions that --partition leaves out while the application is stopped.")
	}
	p.Partitions = cmp.Or(r.Partitions, r.saved.Partitions)
	return nil
}

// estimate measures the group, and works out the partitions and the time.
func (r *recovery) estimate(ctx context.Context, snap *store.Snapshot) error {
	p, measure := &r.result.Plan, lag.Options{Group: r.Drain.Group, Topics: r.Drain.Topics}
	if !p.Resumed && r.Sample > 0 { // A rerun may find the application stopped, and must not keep it so for longer.
		measure.Sample = r.Sample
		r.Replay.Notify("Watching the group for " + text.Duration(r.Sample) + ", to work out the time.")
	}
	report, err := lag.Measure(ctx, r.src, measure)
	if err != nil {
		return err
	}
	claimed := snap.Count(spillway.Pending, spillway.Forwarded)
	p.Backlog, p.ProduceRate = report.Lag+claimed, report.ProduceRate
	if p.Nothing = r.saved.Ended && claimed == 0 && float64(p.Backlog) <= lo.FromPtr(p.ProduceRate)*residue.Seconds(); p.Nothing {
		return nil
	}
	draft, given := plan.NewDraft(), plan.Overrides{Lag: &p.Backlog, ConsumerRate: lo.EmptyableToPtr(r.ConsumerRate), Within: lo.EmptyableToPtr(r.Within)}
	draft.UseReport(report)
	now, err := draft.Estimate(given)
	if err != nil {
		return errkind.Usage("%v", err)
	}
	option, _ := lo.Find(now.Options, func(o plan.Option) bool { return o.Name == "recover" })
	p.Partitions = cmp.Or(p.Partitions, option.Consumers)
	given.Consumers, given.Partitions = &p.Partitions, &p.Partitions
	wide, err := draft.Estimate(given)
	if p.ConsumerRate = lo.EmptyableToPtr(now.ConsumerRate); err != nil || p.ConsumerRate == nil {
		return err
	}
	held := math.Inf(1) // The time that the limit on the rate allows.
	if gain := r.Replay.Rate - lo.FromPtr(p.ProduceRate); gain > 0 {
		held = float64(p.Backlog) / gain
	}
	switch p.ExpectedSeconds = wide.CatchUpSeconds; {
	case p.ExpectedSeconds == nil:
		p.note("At these rates %s would never catch up; %d would.", text.Plural(int64(p.Partitions), "consumer"), max(option.Consumers, int(lo.FromPtr(wide.NeededConsumers))))
	case r.Replay.Rate > 0 && held > *p.ExpectedSeconds:
		p.ExpectedSeconds = lo.Ternary(math.IsInf(held, 1), nil, &held)
		p.note("It is --rate that sets the time: it holds them to %s in all.", text.Rate(r.Replay.Rate))
	case now.ConsumeRateRough:
		p.note("The time is rough, since the sample saw few commits.")
	}
	return nil
}

// residue is how much of what arrives may wait for an application that has just been started, and is no backlog.
const residue = time.Minute
