package pace

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

// consumer takes up to 500 records in a poll, and spends work on each.
type consumer struct {
	work time.Duration
	// commits reports whether it commits now. It is asked between polls, or after each record if eager.
	commits func(sinceCommit time.Duration, uncommitted int64) bool
	eager   bool
	// elsewhere is the time that it spends on other partitions before each poll.
	elsewhere time.Duration
}

// follow forwards an endless backlog to the consumer. It returns the records handled, and of the second half the largest window and whether a commit was overdue.
func follow(c consumer, span time.Duration) (handled int64, largest int, overdue bool) {
	const tick = 10 * time.Millisecond
	var p Pace
	p.Share(1, 1)
	var written, polled, committed int64
	var spent time.Duration
	start := time.Unix(1, 0)
	lastCommit, back := start, start
	for now := start; now.Sub(start) < span; now = now.Add(tick) {
		if now.Sub(start)%(100*time.Millisecond) == 0 {
			if p.Commit(committed, true, now); p.Room() <= 0 {
				p.Grow(now)
			}
			for ; p.Room() > 0; written++ {
				p.Wrote(written, now)
			}
			if now.Sub(start) > span/2 {
				largest, overdue = max(largest, p.Uncommitted()), overdue || p.Overdue(now)
			}
		}
		for spent += tick; ; handled, spent = handled+1, spent-c.work {
			if (c.eager || handled == polled) && c.commits(now.Sub(lastCommit), handled-committed) {
				committed, lastCommit = handled, now
			}
			if handled == polled && !now.Before(back) {
				polled = min(written, polled+500)
			}
			if handled < polled {
				back = now.Add(c.elsewhere)
			}
			if handled == polled {
				spent = 0
			}
			if spent < c.work {
				break
			}
		}
	}
	return handled, largest, overdue
}

func TestWindowKeepsEachKindOfConsumerBusyAndStaysNearTwoCommits(t *testing.T) {
	always := func(time.Duration, int64) bool { return true }
	auto := func(since time.Duration, _ int64) bool { return since >= 5*time.Second }
	for name, c := range map[string]struct {
		consumer
		most int
	}{
		"after each poll":   {consumer{200 * time.Millisecond, always, false, 0}, 32},
		"after each record": {consumer{200 * time.Millisecond, always, true, 0}, 16},
		"slowly":            {consumer{time.Second, always, false, 0}, 256},
		"quickly":           {consumer{time.Millisecond, always, false, 0}, 3000},
		"every 5 s":         {consumer{200 * time.Millisecond, auto, false, 0}, 256},
		"quickly every 5 s": {consumer{time.Millisecond, auto, false, 0}, 12_000},
		"every 5,000":       {consumer{time.Millisecond, func(_ time.Duration, n int64) bool { return n >= 5000 }, true, 0}, 11_000},
	} {
		const span = 10 * time.Minute
		handled, largest, overdue := follow(c.consumer, span)
		assert.GreaterOrEqual(t, float64(handled), 0.93*float64(span/c.work), name)
		assert.LessOrEqual(t, largest, c.most, name)
		assert.False(t, overdue, name)
	}
}

func TestWindowStaysSmallForAConsumerThatTakesAllOfItInEachPoll(t *testing.T) {
	_, largest, overdue := follow(consumer{200 * time.Millisecond, func(time.Duration, int64) bool { return true }, false, 3 * time.Second}, 10*time.Minute)
	assert.LessOrEqual(t, largest, 128)
	assert.False(t, overdue)
}

func TestWindowStopsAtItsCapWithoutCommits(t *testing.T) {
	handled, largest, overdue := follow(consumer{time.Millisecond, func(time.Duration, int64) bool { return false }, false, 0}, 2*time.Minute)
	assert.Equal(t, [2]int{Cap, Cap}, [2]int{int(handled), largest})
	assert.True(t, overdue)
}

func TestACrashAndARebalanceOnlyDoubleAWindowThatHasBroughtCommits(t *testing.T) {
	var p Pace
	p.Share(1, 1)
	var written int64
	now := time.Unix(1, 0)
	pass := func(span time.Duration, look func(time.Time)) {
		for end := now.Add(span); now.Before(end); now = now.Add(100 * time.Millisecond) {
			for look(now); p.Room() > 0; written++ {
				p.Wrote(written, now)
			}
		}
	}
	for committed := int64(1); committed <= 50; committed++ {
		pass(200*time.Millisecond, p.Grow)
		p.Commit(committed, true, now)
	}
	usual := p.Uncommitted() + p.Room()
	pass(45*time.Second, p.Grow)
	pass(30*time.Second, p.Hold)
	pass(time.Duration(2*usual)*200*time.Millisecond, p.Grow)
	assert.Equal(t, 2*usual, p.Uncommitted())
	pass(40*time.Second, p.Grow)
	assert.Equal(t, Cap, p.Uncommitted(), "the new consumer may commit only every so many records")
}

func TestACommitCountsOnlyWhatWasWritten(t *testing.T) {
	var p Pace
	now := time.Unix(1, 0)
	for _, offset := range []int64{3, 4, 9, 20} { // Another producer has the offsets between.
		p.Wrote(offset, now)
	}
	assert.Equal(t, 3, p.Commit(15, false, now.Add(time.Second)))
	first, _ := p.First()
	assert.Equal(t, int64(20), first)
	assert.False(t, p.Overdue(now.Add(10*time.Second)))
	assert.True(t, p.Overdue(now.Add(12*time.Second)))
}
