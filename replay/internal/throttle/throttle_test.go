package throttle

import (
	"math"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/samber/lo"
)

var epoch = time.Unix(1e9, 0)

// drive offers up to 10,000 calls a second to a target that asks for a second's pause, and returns those that it takes a second.
// The offer climbs to that from 200, and doubles in each ramp.
func drive(t *testing.T, ramp, from, to time.Duration, takes func(at time.Duration) bool) (perSecond float64) {
	var th Throttle
	var pauseEnds time.Duration
	offered := 0.0
	for at := time.Duration(0); at < to; at += 100 * time.Microsecond {
		now := epoch.Add(at)
		if at%(10*time.Millisecond) == 0 {
			th.Tick(now)
		}
		if offered = min(offered, 1) + 0.02*math.Exp2(min(at.Seconds()/ramp.Seconds(), 6)); offered < 1 || !th.Allows(now) {
			continue
		}
		offered--
		if at < pauseEnds {
			t.Fatalf("a call at %s, in a pause until %s", at, pauseEnds)
		}
		th.Begin(now)
		if !takes(at) {
			th.Refused(now, now, time.Second)
			pauseEnds = at + time.Second
		} else if at >= from {
			perSecond += 1 / (to - from).Seconds()
		}
	}
	return perSecond
}

func bucket(size float64) func(time.Duration) bool {
	tokens, last := size, time.Duration(0)
	return func(at time.Duration) bool {
		if tokens, last = min(size, tokens+1000*(at-last).Seconds()), at; tokens < 1 {
			return false
		}
		tokens--
		return true
	}
}

func fixedWindow(shift time.Duration) func(time.Duration) bool {
	calls := map[time.Duration]int{}
	return func(at time.Duration) bool {
		calls[(at+shift)/time.Second]++
		return calls[(at+shift)/time.Second] <= 1000
	}
}

func slidingWindow() func(time.Duration) bool {
	var taken []time.Duration
	return func(at time.Duration) bool {
		if len(taken) >= 1000 && at-taken[len(taken)-1000] < time.Second {
			return false
		}
		taken = append(taken, at)
		return true
	}
}

func TestItComesNearEveryKindOfLimit(t *testing.T) {
	for _, ramp := range []time.Duration{time.Millisecond, 60 * time.Millisecond, 125 * time.Millisecond, 250 * time.Millisecond, 500 * time.Millisecond} {
		for name, takes := range map[string]func(time.Duration) bool{
			"a bucket of 20": bucket(20), "a bucket of 100": bucket(100), "a bucket of 300": bucket(300), "a bucket of 1000": bucket(1000),
			"each second": fixedWindow(0), "each second, begun late in one": fixedWindow(920 * time.Millisecond), "any second": slidingWindow(),
		} {
			// So small a bucket shows least of the limit at the first pause, and the search takes longer.
			if got := drive(t, ramp, 0, time.Minute, takes); got < lo.Ternary(name == "a bucket of 20", 770.0, 800) {
				t.Errorf("%s, with a ramp of %s: %.0f calls a second, of 1,000", name, ramp, got)
			}
		}
	}
}

func TestThePaceEndsWhenTheLimitDoes(t *testing.T) {
	limited := bucket(100)
	if got := drive(t, time.Millisecond, 50*time.Second, time.Minute, func(at time.Duration) bool { return at > 20*time.Second || limited(at) }); got < 9999 {
		t.Errorf("%.0f calls a second", got)
	}
}

func TestPausesThatAreNotAboutTheRateDoNotWearItDown(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 1))
	if got := drive(t, time.Millisecond, 0, 5*time.Minute, func(time.Duration) bool { return random.IntN(100) > 0 }); got < 50 {
		t.Errorf("%.0f calls a second, where about 100 get through between two pauses", got)
	}
}
