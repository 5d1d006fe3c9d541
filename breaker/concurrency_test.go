package breaker_test

import (
	"container/heap"
	"fmt"
	"math"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/spillway/spillway/breaker"
)

// service gives the time and the outcome of a call that begins while so many are in flight.
type service func(now time.Duration, busy int) (took time.Duration, ok bool)

type flight struct {
	end, took time.Duration
	ok        bool
}

type flights []flight

func (f flights) Len() int           { return len(f) }
func (f flights) Less(i, j int) bool { return f[i].end < f[j].end }
func (f flights) Swap(i, j int)      { f[i], f[j] = f[j], f[i] }
func (f *flights) Push(x any)        { *f = append(*f, x.(flight)) }

func (f *flights) Pop() any {
	last := (*f)[len(*f)-1]
	*f = (*f)[:len(*f)-1]
	return last
}

// trace is each simulated second's successes, failures and highest limit.
type trace struct{ done, failed, limit []int }

func drive(s service, seconds, demand int) trace {
	c, epoch := breaker.NewConcurrency(8, 1024), time.Unix(0, 0)
	t := trace{make([]int, seconds), make([]int, seconds), make([]int, seconds)}
	var now time.Duration
	for flying := (flights{}); ; {
		for len(flying) < min(c.Limit(), demand) {
			took, ok := s(now, len(flying)+1)
			heap.Push(&flying, flight{now + took, took, ok})
		}
		f := heap.Pop(&flying).(flight)
		now = f.end
		second := int(now / time.Second)
		if second >= seconds {
			return t
		}
		o := breaker.Observation{End: epoch.Add(now), Took: f.took, Busy: len(flying) + 1}
		if f.ok {
			o.Done = 1
			t.done[second]++
		} else {
			t.failed[second]++
		}
		c.Observe(o)
		t.limit[second] = max(t.limit[second], c.Limit())
	}
}

func mean(values []int) (m float64) {
	for _, v := range values {
		m += float64(v) / float64(len(values))
	}
	return m
}

func atLeast(t *testing.T, what string, got, want float64) {
	t.Helper()
	if got < want {
		t.Errorf("%s: got %.0f, want at least %.0f", what, got, want)
	}
}

func atMost(t *testing.T, what string, got, want float64) {
	t.Helper()
	if got > want {
		t.Errorf("%s: got %.0f, want at most %.0f", what, got, want)
	}
}

func TestConcurrencyFindsTheKneeAndFollowsIt(t *testing.T) {
	for _, c := range []struct {
		name string
		// Past its capacity, the service's latency grows with this power of the load.
		power, jitter float64
	}{{"queues", 1, 0}, {"thrashes", 2, 0}, {"queues unevenly", 1, 0.5}, {"thrashes unevenly", 2, 0.5}, {"collapses", 3, 0.1}} {
		t.Run(c.name, func(t *testing.T) {
			for seed := range uint64(5) {
				random := rand.New(rand.NewPCG(seed, 1))
				got := drive(func(now time.Duration, busy int) (time.Duration, bool) {
					capacity := []float64{64, 32, 128}[now/time.Minute]
					load := math.Pow(max(1, float64(busy)/capacity), c.power)
					return time.Duration(200e6 * load * (1 + c.jitter*(2*random.Float64()-1))), true
				}, 180, math.MaxInt)
				for i, capacity := range []float64{64, 32, 128} {
					atLeast(t, "calls a second", mean(got.done[60*i+30:60*i+60]), 0.85*capacity*5)
					atMost(t, "the limit", mean(got.limit[60*i+30:60*i+60]), 2*capacity)
				}
			}
		})
	}
}

func TestConcurrencyClimbsWhileThatPays(t *testing.T) {
	got := drive(func(time.Duration, int) (time.Duration, bool) { return 200 * time.Millisecond, true }, 30, math.MaxInt)
	atLeast(t, "calls a second", mean(got.done[15:]), 0.9*1024*5)
	atMost(t, "the limit", mean(got.limit[15:]), 1024.5)
}

func TestConcurrencyDoesNotClimbWithoutDemand(t *testing.T) {
	got := drive(func(time.Duration, int) (time.Duration, bool) { return 20 * time.Millisecond, true }, 60, 5)
	atMost(t, "the limit", mean(got.limit), 8.5)
}

func TestConcurrencyBacksOffFromATargetThatShedsLoad(t *testing.T) {
	got := drive(func(_ time.Duration, busy int) (time.Duration, bool) {
		if busy > 64 {
			return time.Millisecond, false
		}
		return 200 * time.Millisecond, true
	}, 60, math.MaxInt)
	atLeast(t, "calls a second", mean(got.done[30:]), 0.8*320)
	atMost(t, "failures a second", mean(got.failed[30:]), 0.08*320)
}

func TestConcurrencyIsNotBroughtDownByOneBrokenShard(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 1))
	got := drive(func(now time.Duration, busy int) (time.Duration, bool) {
		if now > 20*time.Second && random.IntN(8) == 0 {
			return time.Millisecond, false
		}
		return time.Duration(200e6 * max(1, float64(busy)/64)), true
	}, 90, math.MaxInt)
	atLeast(t, "calls a second", mean(got.done[50:]), 0.8*320)
}

func TestConcurrencyClimbsThoughSomeCallsAlwaysFail(t *testing.T) {
	for _, share := range []float64{0.05, 0.4} {
		for _, failsIn := range []time.Duration{100 * time.Microsecond, 10 * time.Millisecond} {
			for seed := range uint64(8) {
				random := rand.New(rand.NewPCG(seed, 1))
				got := drive(func(_ time.Duration, busy int) (time.Duration, bool) {
					if random.Float64() < share {
						return failsIn, false
					}
					return time.Duration(10e6 * max(1, float64(busy)/128) * (0.9 + 0.2*random.Float64())), true
				}, 5, math.MaxInt)
				best := 128 * (1 - share) / ((1-share)*0.01 + share*failsIn.Seconds())
				atLeast(t, fmt.Sprintf("calls a second, with %g failing in %s", share, failsIn), mean(got.done[2:]), 0.8*best)
			}
		}
	}
}

func TestConcurrencyDoesNotClimbIntoSlowFailures(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 1))
	got := drive(func(_ time.Duration, busy int) (time.Duration, bool) {
		return 20 * time.Millisecond, random.Float64() < 64/float64(busy)
	}, 120, math.MaxInt)
	atLeast(t, "calls a second", mean(got.done[60:]), 0.85*3200)
	atMost(t, "the limit", mean(got.limit[60:]), 96)
}

func TestConcurrencyFindsASlowTargetsCapacityWithinAMinute(t *testing.T) {
	for _, capacity := range []float64{50, 150, 200, 300, 400, 500, 700, 1024} {
		random := rand.New(rand.NewPCG(1, 1))
		got := drive(func(_ time.Duration, busy int) (time.Duration, bool) {
			return time.Duration(1500e6 * max(1, float64(busy)/capacity) * (0.98 + 0.04*random.Float64())), true
		}, 60, math.MaxInt)
		atLeast(t, "calls a second", mean(got.done[48:]), 0.9*capacity/1.5)
	}
}
