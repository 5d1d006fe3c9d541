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
