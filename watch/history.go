package watch

import (
	"time"

	"github.com/samber/lo"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/text/naming"
	"github.com/spillway/spillway/lag"
	"github.com/spillway/spillway/source"
)

const (
	// inTimeToEnd is how many marks in a row each partition must pass in time before its group is no longer behind.
	// A group that commits too seldom passes none in time, so it is told of once, and not at each commit.
	inTimeToEnd = 2
	// deletedToCount is how many rounds in a row prove that records were deleted. In one, a group may
	// have committed, and trimmed its log, between the reading of the two.
	deletedToCount = 2
	// manyInFlight unacknowledged messages may be a backlog that consumers without a limit have taken in.
	manyInFlight = 1000
)

// mark follows one partition's oldest waiting record. It goes by offsets where the broker has them, since a
// record's timestamp may be that of an event long past.
type mark struct {
	// end is where the log ended at the time at. The mark is passed when the group has committed that.
	end int64
	at  time.Time
	// waited is how long a record has waited, at least.
	waited time.Duration
	// inTime counts the marks in a row that were passed before the group was behind.
	inTime int
	// committed is the group's last offset, and deleted counts the rounds in a row in which the log began after it.
	committed int64
	deleted   int
}

// next returns the mark after a measurement. The zero mark is that of a partition that has not been seen.
func (m mark) next(p lag.Partition, now time.Time, patience time.Duration) mark {
	fresh := mark{end: lo.FromPtr(p.End), at: now, committed: lo.FromPtr(p.Committed)}
	switch {
	case nothingWaits(p, m):
		fresh.end, fresh.inTime = fresh.committed, m.inTime+1
		return fresh
	case m.at.IsZero():
		m = fresh
	case hasOffsets(p) && *p.Committed >= m.end, !hasOffsets(p) && p.AgeSeconds != nil && *p.AgeSeconds < patience.Seconds():
		fresh.inTime = lo.Ternary(m.waited < patience, m.inTime+1, 0)
		m = fresh
	case !hasOffsets(p) && p.AgeSeconds != nil: // Such a broker takes the time itself.
		m.waited = time.Duration(min(*p.AgeSeconds, 9e9) * float64(time.Second))
	default:
		m.waited = now.Sub(m.at)
	}
	if m.waited >= patience {
		m.inTime = 0
	}
	m.committed, m.deleted = fresh.committed, lo.Ternary(deletedOf(p) > 0, m.deleted+1, 0)
	return m
}

func hasOffsets(p lag.Partition) bool { return p.Committed != nil && p.End != nil }

// deletedOf returns how many of the offsets that the group has yet to commit the broker no longer has.
func deletedOf(p lag.Partition) int64 {
	if p.Committed == nil || p.Start == nil {
		return 0
	}
	return max(0, *p.Start-*p.Committed)
}

func nothingWaits(p lag.Partition, m mark) bool {
	switch {
	case *p.Lag == lo.FromPtr(p.Delayed), p.AgeSeconds != nil && *p.AgeSeconds == 0: // Lag of that age is transaction markers.
		return true
	case hasOffsets(p): // No consumer commits past a last marker, which expires one day.
		return *p.Lag == 1 && deletedOf(p) == 1 && m.waited == 0
	}
	return p.AgeSeconds == nil && p.Ready != nil && *p.Ready == 0 && lo.FromPtr(p.InFlight) <= manyInFlight
}

// history is what the rounds so far show of a group.
type history struct {
	marks map[spillway.Partition]mark
	// late means that a record has waited too long, and waited is the longest wait.
	// keepsUp is more than not late: see inTimeToEnd.
	late, keepsUp bool
	waited        time.Duration
	// blind means that only a diagnosis can tell whether it keeps up: the broker gives neither offsets nor ages.
	blind bool
	// deleted counts the offsets that the broker has deleted before the group committed them.
	deleted int64
	// overtaken means that, at the edge of retention, the log's start and the group both passed
	// an offset between two rounds. The group may have consumed it, or been reset past it.
	overtaken bool
	// pastEnd counts the rounds in a row in which its offset was past the end of a log.
	pastEnd int

	// lagBefore and rebalancesBefore are from the last round in which it kept up, at keptUp; or from the first.
	keptUp           time.Time
	lagBefore        int64
	rebalancesBefore int
	assignment       *string
}

// add takes in a measurement.
func (g *group) add(r *lag.Report, now time.Time, patience time.Duration) {
	atEdge := g.late && lo.FromPtr(g.RetentionUsed) >= retentionDanger
	before := g.marks
	g.marks, g.keepsUp, g.waited, g.blind, g.deleted, g.overtaken = map[spillway.Partition]mark{}, true, 0, false, 0, false
	for _, p := range r.Partitions {
		if p.Lag == nil {
			continue
		}
		id := spillway.Partition{Topic: p.Topic, Number: p.Number}
		last, seen := before[id]
		m := last.next(p, now, patience)
		g.marks[id], g.waited, g.keepsUp = m, max(g.waited, m.waited), g.keepsUp && m.inTime >= inTimeToEnd && m.deleted == 0
		g.blind = g.blind || !hasOffsets(p) && p.AgeSeconds == nil
		if m.deleted >= deletedToCount {
			g.deleted += deletedOf(p)
		}
		if atEdge && seen && hasOffsets(p) && lo.FromPtr(p.Start) > last.committed && deletedOf(p) == 0 {
			g.overtaken = true
		}
	}
	g.pastEnd = lo.Ternary(len(r.PastEnd()) > 0, g.pastEnd+1, 0)
	g.late, g.keepsUp = g.waited >= patience, g.keepsUp && len(g.marks) > 0 && g.pastEnd == 0
	g.countRebalances(r.Members)
	g.show(r, now)
	if g.keepsUp && g.waited == 0 || g.keptUp.IsZero() {
		g.keptUp, g.lagBefore, g.rebalancesBefore = now, r.Lag, g.Rebalances
	}
}

func (g *group) countRebalances(members []source.Member) {
	assignment := naming.AssignmentOf(members)
	if g.assignment != nil && *g.assignment != assignment {
		g.Rebalances++
	}
	g.assignment = &assignment
}

// seenToKeepUp takes a diagnosis's word for it, where the rounds cannot tell.
func (h *history) seenToKeepUp(now time.Time) {
	for id := range h.marks {
		h.marks[id] = mark{at: now, inTime: inTimeToEnd}
	}
	h.late, h.keepsUp, h.waited = false, true, 0
}
