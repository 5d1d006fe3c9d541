package lag

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/samber/lo"
)

const (
	// rareCommits is a little over the longest time between commits that is common: the 30 s of Kafka Streams.
	rareCommits = 35 * time.Second
	// usualCommitDelay is how far a commit may trail the log's end in a consumer that keeps up.
	usualCommitDelay = 3 * time.Second
	// More than manyUnacked unacknowledged messages are a backlog, if consuming them takes over longUnacked.
	manyUnacked, longUnacked = 1000, time.Minute
)

// classifyPartitions finds where the group is behind. Lag alone does not show that, since a busy group
// always has some. It is behind where, at the end of the sample, it has not consumed what waited at
// the start, or is falling further behind.
func (d *diagnosis) classifyPartitions() {
	// If some member commits often, the others should too.
	commitsOften := slices.ContainsFunc(slices.Collect(maps.Values(d.consumers)), func(c *consumer) bool { return len(c.commits) >= 2 })
	var lagging []*Partition
	var caughtUp int
	for i := range d.report.Partitions {
		p := &d.report.Partitions[i]
		switch {
		case p.Lag == nil:
		case d.phantom(p):
			d.phantoms = append(d.phantoms, p)
		case *p.Lag == 0:
			caughtUp += int(min(1, lo.FromPtr(p.Committed)))
		case !d.keptUp(p):
			lagging = append(lagging, p)
		}
	}
	for _, p := range lagging {
		commits := len(d.consumers[p.Member].commits)
		alone := len(lagging) == 1 && caughtUp > 0 && *p.Lag >= 10
		counted := p.Committed == nil && d.span() >= time.Second
		if commits >= 2 || counted || lo.FromPtr(p.AgeSeconds) >= rareCommits.Seconds() || d.span() >= rareCommits ||
			d.span() >= minSample && (commits == 1 || commitsOften || alone) || d.withoutMembers() {
			d.behind = append(d.behind, p)
		} else {
			d.unsure = append(d.unsure, p)
		}
	}
	slices.SortStableFunc(d.behind, func(a, b *Partition) int { return cmp.Compare(*b.Lag, *a.Lag) })
}

func (d *diagnosis) keptUp(p *Partition) bool {
	first, last := d.first().positions[p.id()], d.last().positions[p.id()]
	if last.backlog == nil {
		offset := *last.committed
		if head := d.heads[p.id()].Records; len(head) > 0 { // A consumer does not commit past a marker until a record follows it.
			offset = head[0].Offset
		}
		return first.extent != nil && offset >= first.extent.End && !d.fallingBehind(p, offset)
	}
	if p.AtLeast {
		return false
	}
	// Consumers without a limit take in a whole backlog, and leave none of it ready.
	if unacked := lo.FromPtr(last.backlog.InFlight); unacked > manyUnacked && last.consumed() != nil && float64(unacked) > lo.FromPtr(p.ConsumeRate)*longUnacked.Seconds() {
		return false
	}
	for _, r := range d.readings {
		if b := r.positions[p.id()].backlog; b != nil && b.Ready == 0 && (last.consumed() == nil || lo.FromPtr(b.InFlight) == 0) {
			return true
		}
	}
	return first.backlog != nil && d.consumedIn(p.id()) >= max(1, first.backlog.Ready)
}

// withoutMembers reports whether the group had no member at any time in the sample, and did not move.
func (d *diagnosis) withoutMembers() bool {
	if d.report.Consumers == nil || *d.report.Consumers > 0 || d.consumers[""] != nil && len(d.consumers[""].commits) > 0 {
		return false
	}
	return !slices.ContainsFunc(d.readings, func(r reading) bool { return len(r.group.Members) > 0 })
}

// fallingBehind reports whether a partition fell behind in the sample itself: its
// commits trail the end by more and more, or they have stopped while records came.
func (d *diagnosis) fallingBehind(p *Partition, offset int64) bool {
	end := func(r reading) int64 { return lo.FromPtr(r.positions[p.id()].extent).End }
	// trails reports whether a record that was there some time before t is still waiting.
	trails := func(t time.Time, by time.Duration) bool {
		return slices.ContainsFunc(d.readings, func(r reading) bool { return !r.endsAt.After(t.Add(-by)) && end(r) > offset })
	}
	lagAt := func(t time.Time) int64 {
		r := d.readings[slices.IndexFunc(d.readings, func(r reading) bool { return r.at.Equal(t) })]
		return end(r) - lo.FromPtr(r.positions[p.id()].committed)
	}
	commits, now := d.consumers[p.Member].commits, d.last().at
	switch len(commits) {
	case 0:
		return trails(now, minSample)
	case 1:
		return trails(commits[0], minSample)
	}
	first, last := commits[0], commits[len(commits)-1]
	usual := last.Sub(first) / time.Duration(len(commits)-1)
	return trails(last, usualCommitDelay) && 4*lagAt(last) > 5*lagAt(first) || now.Sub(last) > 3*usual && trails(now, minSample)
}
