package speed

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// clock feeds a meter five times a second, as a replay does.
type clock struct {
	Meter
	now      time.Time
	ticks    int
	count    int64
	expected time.Duration
}

// run adds what rise gives for each tick, and returns the readings.
func (c *clock) run(seconds int, rise func(tick int) int64) (readings []Reading) {
	for range 5 * seconds {
		c.ticks++
		c.now, c.count = c.now.Add(200*time.Millisecond), c.count+rise(c.ticks)
		c.Add(c.now, c.count)
		readings = append(readings, c.Read(c.now, c.expected))
	}
	return readings
}

func every(ticks int, n int64) func(int) int64 {
	return func(tick int) int64 {
		if tick%ticks == 0 {
			return n
		}
		return 0
	}
}

func wantSteady(t *testing.T, readings []Reading, rate, within float64) {
	t.Helper()
	for i, r := range readings {
		require.InEpsilon(t, rate, r.Steady, within, "reading %d: %+v", i, r)
	}
}

func TestASlowPaceIsNoStandstill(t *testing.T) {
	c := clock{expected: 5 * time.Second}
	require.NotContains(t, c.run(10, every(25, 1)), Reading{})
	for _, r := range c.run(120, every(25, 1)) {
		require.Equal(t, Reading{Rate: 0.2, Steady: 0.2}, r)
	}
	require.Equal(t, Reading{}, c.run(16, every(1, 0))[79])

	var unexpected clock
	unexpected.run(180, every(300, 1))
	wantSteady(t, unexpected.run(600, every(300, 1)), 1.0/60, 0.001)
}

func TestBurstsAndNoiseEvenOut(t *testing.T) {
	var bursts, noisy clock
	twoTicksInFiveSeconds := func(tick int) int64 { return int64(max(0, 2-tick%25)) * 100 }
	bursts.run(30, twoTicksInFiveSeconds)
	wantSteady(t, bursts.run(60, twoTicksInFiveSeconds), 60, 0.15)

	waves := func(tick int) int64 { return 70 + int64(tick/15%2)*60 }
	noisy.run(30, waves)
	wantSteady(t, noisy.run(60, waves), 500, 0.03)
}

func TestAnOutageAndAChangeOfPaceAreSoonForgotten(t *testing.T) {
	var c clock
	c.run(60, every(1, 200))
	require.Equal(t, Reading{}, c.run(60, every(1, 0))[16])
	back := c.run(10, every(1, 200))
	for _, r := range back[:5] {
		require.True(t, r.Measuring)
	}
	wantSteady(t, back[5:], 1000, 0.001)

	c.run(30, every(1, 200))
	c.run(10, every(1, 20))
	wantSteady(t, c.run(30, every(1, 20)), 100, 0.5)
	wantSteady(t, c.run(5, every(1, 20)), 100, 0.001)
	require.Less(t, len(c.rises), 160)
}
