package progress

import (
	"testing"
	"time"
)

func TestTimeWithoutWorkIsNoStall(t *testing.T) {
	var p pace
	start := time.Now()
	for second, want := range []time.Duration{9: 3 * time.Second} {
		now, step := start.Add(time.Duration(second)*time.Second), Step{Done: 9000, Idle: second <= 6}
		p.add(now, step)
		if got := p.read(now, step).stalled; got != want {
			t.Errorf("after %d s it is stalled for %s, want %s", second, got, want)
		}
	}
}

func TestWorkThatMeasuresItselfIsBelieved(t *testing.T) {
	for want, own := range map[string]Pace{
		"1 of 11 (9%), 0.02/s, 8m20s left": {Rate: 0.02, SecondsLeft: 500},
		"1 of 11 (9%)":                     {Rate: 3, Measuring: true},
		"1 of 11 (9%), stalled 40s":        {},
	} {
		var p pace
		start, step := time.Now(), Step{Done: 1, Total: 11, Pace: &own}
		p.add(start, step)
		if got := p.read(start.Add(40*time.Second), step).plain(); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}
