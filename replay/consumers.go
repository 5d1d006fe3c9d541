package replay

import (
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/samber/lo"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/store"
	"github.com/spillway/spillway/internal/text"
)

const (
	// handledOver is how far back the handled rate looks. It spans several automatic commits.
	handledOver = 20 * time.Second
	// namedStalls bounds Consumers.Stalled, and retellAfter the messages about them.
	namedStalls, retellAfter = 10, 30 * time.Second
)

// Consumers is what a replay sees of the group that it forwards to.
type Consumers struct {
	Group   string `json:"group"`
	Members int    `json:"members"`
	// Rebalancing means that the group's partitions are changing hands.
	Rebalancing bool `json:"rebalancing,omitempty"`
	// Partitions is how many the group is forwarded to.
	Partitions int `json:"partitions"`
	// Unfinished counts those that have records to commit, and Finished those that have had some and have none.
	Unfinished int `json:"unfinished_partitions"`
	Finished   int `json:"finished_partitions"`
	// Forwarded counts the records that are written and not yet committed.
	Forwarded int64 `json:"forwarded"`
	// HandledRate is the records committed a second, lately.
	HandledRate float64 `json:"handled_rate"`
	// BehindSeconds is about how long the slowest partition needs for what is pending or forwarded. It is nil while that is unknown.
	BehindSeconds *float64 `json:"behind_seconds"`
	// StalledCount counts the partitions that have work and do not move. Stalled names the ten that stopped first.
	StalledCount int     `json:"stalled_count"`
	Stalled      []Stall `json:"stalled,omitempty"`
	// Error, if not empty, is why the group cannot be read now. The rest is then as it was last seen.
	Error string `json:"error,omitempty"`
}

// Stall is a partition of the target in which the group does not move.
type Stall struct {
	// ID is where the group stands, and Record the spill's first record from there on, if it has one.
	ID     string    `json:"id"`
	Record string    `json:"record,omitempty"`
	Since  time.Time `json:"since"`
	// Waiting counts the partition's forwarded records.
	Waiting int `json:"waiting"`
}

// countHandled adds to the samples of the handled rate, which begin with the first work. The caller holds mu.
func (f *forwarder) countHandled(n int, now time.Time) {
	total := lo.LastOrEmpty(f.handled).settled + int64(n)
	if total == 0 && f.uncommitted() == 0 {
		f.handled = nil
	}
	if n > 0 || f.uncommitted() == 0 || f.moved.IsZero() {
		f.moved = now
	}
	f.handled = append(f.handled, sample{now, total})
	for now.Sub(f.handled[0].at) > handledOver {
		f.handled = f.handled[1:]
	}
}

func (f *forwarder) uncommitted() int {
	return lo.SumBy(f.all, func(p *targetPartition) int { return p.pace.Uncommitted() })
}

// stalled returns the partitions that have been seen not to move, those that stopped first at the front. The caller holds mu.
func (f *forwarder) stalled() []*targetPartition {
	list := lo.Filter(f.all, func(p *targetPartition, _ int) bool { return p.unfinished() })
	// A consumer with several partitions may leave one waiting for as long as a poll of another takes.
	longest := lo.Max(lo.Map(list, func(p *targetPartition, _ int) time.Duration { return p.pace.Interval() }))
	list = slices.DeleteFunc(list, func(p *targetPartition) bool {
		return !p.pace.Overdue(f.seen) || f.seen.Sub(p.pace.Since()) < 2*longest
	})
	slices.SortStableFunc(list, func(a, b *targetPartition) int { return a.pace.Since().Compare(b.pace.Since()) })
	return list
}

// consumers describes the group. The caller holds mu.
func (f *forwarder) consumers(now time.Time) *Consumers {
	stalled := f.stalled()
	c := &Consumers{Group: f.to.Group(), Members: f.members, Rebalancing: f.rebalancing, Partitions: len(f.all), Forwarded: int64(f.uncommitted()), HandledRate: rateOf(f.handled), StalledCount: len(stalled)}
	for _, p := range stalled[:min(len(stalled), namedStalls)] {
		c.Stalled = append(c.Stalled, Stall{spillway.ID{Topic: p.Topic, Partition: p.Number, Offset: p.committed}.String(), p.stalledOn, p.pace.Since().UTC(), p.pace.Uncommitted()})
	}
	c.Unfinished = lo.CountBy(f.all, (*targetPartition).unfinished)
	c.Finished = lo.CountBy(f.all, func(p *targetPartition) bool { return p.awaited > 0 }) - c.Unfinished
	if f.errLook != nil {
		c.Error = storable(f.errLook.Error())
	} else if unseen := now.Sub(f.seen); unseen > blindAfter {
		c.Error = "cannot read group " + text.Safe(c.Group) + ": the broker has not answered for " + text.Duration(unseen.Round(time.Second))
	}
	intervals := slices.Sorted(slices.Values(lo.Compact(lo.Map(f.all, func(p *targetPartition, _ int) time.Duration { return p.pace.Interval() }))))
	behind, unread := 0.0, f.stats.pending
	for _, p := range f.all {
		behind, unread = max(behind, p.pace.Behind(p.Backlog(), lo.NthOrEmpty(intervals, len(intervals)/2), now)), unread-int64(p.Backlog())
	}
	if unread > 0 {
		behind += float64(unread) / c.HandledRate
	}
	if !math.IsInf(behind, 0) && c.Error == "" {
		c.BehindSeconds = &behind
	}
	return c
}

// note says what the replay waits for, if it is for the consumers.
func (c *Consumers) note() string {
	switch {
	case c.Error != "":
		return text.Clip(c.Error, 200)
	case c.Forwarded == 0:
		return ""
	case c.Members == 0:
		return text.Count(c.Forwarded) + " forwarded; group " + text.Safe(c.Group) + " has no members"
	}
	note := text.Count(c.Forwarded) + " forwarded to " + text.Plural(int64(c.Members), "consumer")
	if c.Rebalancing {
		note += "; rebalancing"
	}
	if c.StalledCount > 0 {
		note += "; " + text.Plural(int64(c.StalledCount), "partition") + " not moving"
	}
	return note
}

// tellOfOutage tells a person when the group can no longer be read, and when it can again.
func (f *forwarder) tellOfOutage() {
	f.mu.Lock()
	var c *Consumers
	if now := time.Now(); f.toldBlind != (now.Sub(f.seen) > blindAfter) {
		c, f.toldBlind = f.consumers(now), !f.toldBlind
	}
	f.mu.Unlock()
	switch {
	case c == nil:
	case c.Error != "":
		f.opts.Notify("No commit can be seen, so nothing more is delivered: " + text.Clip(c.Error, 300) + ". Trying again.")
	default:
		f.opts.Notify("Group " + text.Safe(c.Group) + " can be read again.")
	}
}

// tellOfStalls finds the records at which partitions have stalled, and tells a person when more have.
func (f *forwarder) tellOfStalls() error {
	f.mu.Lock()
	now := time.Now()
	stalled := f.stalled()
	unnamed := lo.KeyBy(lo.Filter(stalled[:min(len(stalled), namedStalls)], func(p *targetPartition, _ int) bool { return p.stalledOn == "" && p.pace.Uncommitted() > 0 }),
		func(p *targetPartition) spillway.Partition { return p.Partition })
	f.mu.Unlock()
	first := map[spillway.Partition]store.Forward{}
	if len(unnamed) > 0 {
		if err := f.spill.EachForward(f.storeCtx, func(p spillway.Partition) bool { return unnamed[p] != nil }, func(to spillway.Partition, some []store.Forward) {
			if before, seen := first[to]; !some[0].InDoubt && (!seen || some[0].At < before.At) {
				first[to] = some[0]
			}
		}); err != nil {
			return err
		}
	}
	f.mu.Lock()
	for to, forward := range first {
		if part, found := lo.Find(f.parts, func(p *store.Partition) bool { return p.ID == forward.Part }); found && forward.At >= unnamed[to].committed {
			unnamed[to].stalledOn = spillway.ID{Topic: part.Topic, Partition: part.Number, Offset: forward.Offset}.String()
		}
	}
	var c *Consumers
	if f.toldStalled = min(f.toldStalled, len(stalled)); len(stalled) > f.toldStalled && now.Sub(f.toldAt) > retellAfter {
		c, f.toldStalled, f.toldAt = f.consumers(now), len(stalled), now
	}
	f.mu.Unlock()
	if c != nil && len(c.Stalled) > 0 && c.Error == "" {
		f.opts.Notify(c.Advice() + " For the commands: spillway status")
	}
	return nil
}

// Advice says why partitions may have stalled, and what to do. It is for people, and empty if none has.
func (c *Consumers) Advice() string {
	if len(c.Stalled) == 0 {
		return ""
	}
	group, first := text.Safe(c.Group), c.Stalled[0]
	if c.Members == 0 {
		return fmt.Sprintf("Group %s has no members, so %s not delivered. Start its consumers.", group, text.Plural(c.Forwarded, "forwarded record")+text.Verb(c.Forwarded, " is", " are"))
	}
	at := text.Safe(first.ID)
	if first.Record != "" {
		at += ", which is record " + text.Safe(first.Record)
	}
	return fmt.Sprintf("Group %s does not move in %d of %s, so what is forwarded there is not delivered. It has stood for %s at %s.%s If the consumer's log shows it failing on that record, skip it. "+
		"If it commits only every so many records or when it closes, stop it cleanly once nothing is pending.",
		group, c.StalledCount, text.Plural(int64(c.Partitions), "partition"), text.Duration(time.Since(first.Since).Round(time.Second)), at,
		lo.Ternary(c.Rebalancing, " The group is rebalancing, which may be all that holds it up.", ""))
}

// finished reports whether the group has committed all that was written. A nil forwarder has. The caller holds mu.
func (f *forwarder) finished(snap *store.Snapshot) bool {
	return f == nil || snap.Count(spillway.Forwarded) == 0 && f.sched.Unsaved() == 0 && !slices.ContainsFunc(f.all, (*targetPartition).unfinished)
}
