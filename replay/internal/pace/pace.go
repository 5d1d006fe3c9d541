// Package pace sizes the window of one partition that records are forwarded to, from its group's commits.
// It does no I/O and reads no clock.
package pace

import (
	"math"
	"slices"
	"time"

	"github.com/samber/lo"

	"github.com/spillway/spillway"
)

const (
	// first is what a consumer gets at first, from all its partitions. One that commits after each poll takes it all in one.
	first = 8
	// Cap is the size to which a window grows while no commit comes.
	Cap = 20_000
	// usualPoll and longestPoll are the defaults of max.poll.records and max.poll.interval.ms.
	usualPoll, longestPoll = 500, 5 * time.Minute
	// usualInterval is a little over the default of auto.commit.interval.ms.
	usualInterval = 6 * time.Second
	// most is the size to which it grows with a fast consumer's commits.
	most = 1_000_000

	// leastCover is how long a window lasts at least, however often commits come.
	leastCover = 2 * time.Second
	// probeAfter is when the first window doubles, and growEvery when it doubles again. Two parts show
	// whether the consumer had time to spare: one that was busy commits the first part alone.
	probeAfter, growEvery = 500 * time.Millisecond, 2500 * time.Millisecond
	// deadMember outlasts the default session timeout, for which a consumer that has crashed keeps its partitions.
	deadMember = time.Minute
	// leastStall is the shortest time without a commit that is reported.
	leastStall = 10 * time.Second
)

// Pace follows what has been written to a partition, and what is committed. It has no room until [Pace.Share].
type Pace struct {
	// size is a fraction where a consumer has many partitions, and least is what it begins at.
	size, least float64
	attended    bool
	// runs are the offsets that are written and not committed, and uncommitted their number.
	runs        []run
	uncommitted int
	committed   int64
	// steps and intervals are those of the last two commits, the later first.
	steps     [2]int
	intervals [2]time.Duration
	// poll is the time that the consumer needs if it has taken all that it can in one poll.
	poll time.Duration
	// held means that the next commit's interval will say nothing of the consumer's pace.
	held bool
	// since is the last commit, or else the first write after it left nothing.
	since, growAt time.Time
}

// run is offsets that were written at about one time.
type run struct {
	spillway.Range
	at time.Time
}

// Wrote notes a record at an offset.
func (p *Pace) Wrote(offset int64, now time.Time) {
	if offset < p.committed {
		return
	}
	if p.uncommitted == 0 {
		p.since, p.growAt = now, now.Add(lo.Ternary(p.Interval() == 0, probeAfter, p.patience()))
	}
	p.uncommitted++
	if n := len(p.runs) - 1; n >= 0 && p.runs[n].To == offset && now.Sub(p.runs[n].at) < probeAfter {
		p.runs[n].To++
		return
	}
	p.runs = append(p.runs, run{spillway.Range{From: offset, To: offset + 1}, now})
}

// Found is Wrote for a record that an earlier process wrote. How long the consumer has been at it is unknown.
func (p *Pace) Found(offset int64, now time.Time) {
	p.Wrote(offset, now)
	p.size, p.steps[0], p.intervals[0], p.growAt = float64(p.uncommitted), first, leastCover, now.Add(2*growEvery)
}

// Commit notes where the group stands, and returns how many records that has passed. more means that others wait for the window.
func (p *Pace) Commit(offset int64, more bool, now time.Time) (step int) {
	if offset == p.committed {
		return 0
	}
	p.committed = offset
	for i := range p.runs {
		r := &p.runs[i]
		passed := min(r.Len(), max(0, offset-r.From))
		r.From, step = r.From+passed, step+int(passed)
	}
	if step > 0 {
		p.runs, p.uncommitted = slices.DeleteFunc(p.runs, func(r run) bool { return r.Len() == 0 }), p.uncommitted-step
		if !p.held || p.Interval() == 0 {
			p.resize(step, max(now.Sub(p.since), 50*time.Millisecond), more)
		}
		p.held = false
	}
	p.since, p.growAt = now, now.Add(p.patience())
	return step
}

func (p *Pace) resize(step int, interval time.Duration, more bool) {
	if p.intervals[0] == 0 {
		p.steps[0], p.intervals[0] = step, interval
	}
	p.steps, p.intervals = [2]int{step, p.steps[0]}, [2]time.Duration{interval, p.intervals[0]}
	size := float64(p.steps[0] + p.steps[1])
	dry := more && p.uncommitted == 0
	switch {
	case dry && interval > usualInterval && 2*step > 3*p.steps[1] && 2*interval > 3*p.intervals[1]:
		// More records only put the commit off, so the consumer commits after each poll and was never idle.
		size = float64(step) / 2
	case dry:
		size = float64(2 * step)
	case more: // A window that shrinks must not leave the next poll empty, or that would pass for a consumer that ran dry.
		size = max(size, float64(p.uncommitted+step/8))
	}
	p.size = min(max(size, p.rate()*leastCover.Seconds()), most)
	p.expectPoll(lo.Ternary(dry, p.Room(), p.uncommitted))
}

func (p *Pace) expectPoll(records int) {
	p.poll = min(time.Duration(float64(min(records, usualPoll))/p.rate()*float64(time.Second)), longestPoll)
}

// rate returns the records a second of the last two commits. It is NaN before the first.
func (p *Pace) rate() float64 {
	return float64(p.steps[0]+p.steps[1]) / (p.intervals[0] + p.intervals[1]).Seconds()
}

// Interval returns the longer of the last two times between commits, or 0.
func (p *Pace) Interval() time.Duration { return max(p.intervals[0], p.intervals[1]) }

// patience returns how long a commit may take.
func (p *Pace) patience() time.Duration { return max(growEvery, 2*p.Interval(), p.poll*3/2) }

// Share says how many members read how many partitions.
func (p *Pace) Share(members, partitions int) {
	if p.least, p.attended = first, members > 0; p.attended {
		p.least *= min(1, float64(members)/float64(partitions))
	}
}

// Grow doubles the window, up to [Cap], if a commit is overdue. It is for a window that keeps records waiting.
// Without members it takes twice as long: a consumer may be starting, or may assign its partitions by hand.
//
// A window that has brought commits doubles once, and then waits until a crash can no longer be the cause.
// Else the next consumer would get all of it in one poll, which it may not finish within max.poll.interval.ms.
func (p *Pace) Grow(now time.Time) {
	due := lo.Ternary(p.attended, p.growAt, p.growAt.Add(growEvery))
	if size := max(p.size, p.least); !now.Before(due) && size < Cap {
		wait := max(p.patience(), lo.Ternary(p.Interval() > 0, deadMember, 0))
		p.size, p.growAt = min(2*size, Cap), lo.Latest(now.Add(growEvery), p.since.Add(wait))
	}
}

// Hold keeps the window from growing until a consumer that begins now can have committed it.
func (p *Pace) Hold(now time.Time) {
	if p.held = true; p.Interval() > 0 {
		p.expectPoll(p.uncommitted)
	}
	p.growAt = lo.Latest(p.growAt, now.Add(p.patience()))
}

// Room returns how many more records may be written. It is negative where the window has shrunk.
func (p *Pace) Room() int { return int(math.Ceil(max(p.size, p.least))) - p.uncommitted }

// Uncommitted returns how many records are written and not committed.
func (p *Pace) Uncommitted() int { return p.uncommitted }

// First returns the lowest offset that is written and not committed.
func (p *Pace) First() (offset int64, any bool) {
	return lo.MinBy(p.runs, func(a, b run) bool { return a.From < b.From }).From, p.uncommitted > 0
}

// Since returns when the partition last moved, or was given something to do.
func (p *Pace) Since() time.Time { return p.since }

// Excuse forgets how long the partition has not moved, after a time in which it could not.
func (p *Pace) Excuse(now time.Time) {
	p.since = now
	p.Hold(now)
}

// Overdue reports whether it has not moved for far longer than its commits have taken so far.
func (p *Pace) Overdue(now time.Time) bool {
	return now.Sub(p.since) > max(leastStall, 3*p.Interval(), 2*p.poll)
}

// Behind returns about how long the consumer needs for what is written and for so many more, or +Inf if
// that is unknown. It leaves out the wait for a commit, up to usual.
func (p *Pace) Behind(more int, usual time.Duration, now time.Time) (seconds float64) {
	if p.uncommitted > 0 {
		seconds = max(0, now.Sub(p.runs[0].at)-min(usual, p.Interval())).Seconds()
	}
	switch {
	case more == 0:
		return seconds
	case p.Interval() == 0:
		return math.Inf(1)
	}
	return seconds + float64(more)/p.rate()
}
