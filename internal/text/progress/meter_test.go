package progress

import (
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/rivo/uniseg"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// screen is a writer that can be read while the meter writes.
type screen struct {
	mu sync.Mutex
	b  strings.Builder
}

func (s *screen) Write(p []byte) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.b.Write(p)
}

// take returns what was written since the last call.
func (s *screen) take() string {
	synctest.Wait()
	s.mu.Lock()
	defer s.mu.Unlock()
	defer s.b.Reset()
	return s.b.String()
}

// run moves the step on, twice a second, between the meter's ticks.
func run(m *Meter, s *Step, seconds int, done, total int64) {
	for range 2 * seconds {
		time.Sleep(time.Second/2 - time.Nanosecond)
		s.Done, s.Total = s.Done+done/2, s.Total+total/2
		m.Update(*s)
		time.Sleep(time.Nanosecond)
	}
}

func TestPlainLines(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var out screen
		m := New(&out)
		s := Step{Verb: "Replaying", Done: 500_000, Total: 1_200_000}
		m.Update(s)
		run(m, &s, 5, 10_000, 0)
		assert.Equal(t, "Replaying 550,000 of 1,200,000 (45%), 10,000/s, 1m5s left\n", out.take())
		run(m, &s, 5, 1000, 0)
		assert.Equal(t, "Replaying 555,000 of 1,200,000 (46%), 1,000/s, 10m45s left\n", out.take(), "the rate is a recent one")
		run(m, &s, 5, 1000, 1000)
		assert.Equal(t, "Replaying 560,000 of 1,205,000 (46%), 1,000/s\n", out.take(), "work arrives as fast as it is done")

		s.Note = "HTTP 503: \x1b[2J"
		m.Update(s)
		time.Sleep(time.Second)
		r, _ := m.read()
		assert.Zero(t, r.left)
		time.Sleep(4 * time.Second)
		assert.Equal(t, "Replaying 560,000 of 1,205,000 (46%), stalled 5s; HTTP 503: \\x1b[2J\n", out.take())

		s = Step{Verb: "Draining"}
		m.Update(s)
		run(m, &s, 5, 2, 0)
		assert.Equal(t, "Draining 10, 2.0/s\n", out.take())

		m.Update(Step{Verb: "Draining", Done: 1<<62 - 1, Total: 1 << 62})
		m.Log("key %s\n", "\x1b")
		m.Close()
		m.Close()
		time.Sleep(time.Minute)
		assert.Regexp(t, `^key \\x1b\nDraining [\d,]+ of [\d,]+ \(99%\)\n$`, out.take())
	})
}

func TestNothingBeforeTheFirstUpdate(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var out screen
		m := start(&out, func() int { return 80 }, nil)
		time.Sleep(time.Minute)
		m.Close()
		assert.Empty(t, out.take())
	})
}

func TestTerminal(t *testing.T) {
	for noColor, filled := range map[string]string{"": "\x1b[32m===============\x1b[0m", "1": "==============="} {
		t.Setenv("NO_COLOR", noColor)
		synctest.Test(t, func(t *testing.T) {
			var out screen
			columns := 80
			m := start(&out, func() int { return columns }, nil)
			m.Update(Step{Verb: "Draining", Done: 5, Total: 10})
			m.Log("hello")
			assert.Equal(t, eraseDown+"hello\n"+eraseDown+"Draining ["+filled+"               ] 50%  5 of 10\r", out.take())
			columns = 25
			m.Close()
			m.Log("after")
			assert.Equal(t, eraseDown+"Draining 50%  5 of 10\r\nafter\n", out.take())
			m.Log("The breaker is open: 11 of 20 calls failed.\nGo on with: spillway resume --spill orders")
			assert.Equal(t, "The breaker is open: 11\nof 20 calls failed.\nGo on with: spillway resume --spill orders\n", out.take())
		})
	}
}

func TestLineFitsEveryWidth(t *testing.T) {
	r := reading{Step: Step{Verb: "Replaying", Done: 550_000, Total: 1_200_000}, rate: 10_000, left: 65 * time.Second}
	assert.Equal(t, "Replaying 45%  10,000/s  1m5s left", r.fit(39, false))
	assert.Equal(t, "Replaying [=========           ] 45%  550,000 of 1,200,000  10,000/s  1m5s left", r.fit(79, false))
	for _, r.Note = range []string{"", "waiting", strings.Repeat("库存服务", 40), strings.Repeat("a\n", 200)} {
		for _, r.Total = range []int64{0, 1, 1_200_000} {
			for columns := range 200 {
				line := r.fit(columns, false)
				require.LessOrEqual(t, uniseg.StringWidth(line), columns, line)
				require.NotContains(t, line, "\n")
				if columns >= 39 && r.Note != "" {
					require.Contains(t, line, r.Note[:1], "the reason for a wait is never left out")
				}
			}
		}
	}
	assert.Equal(t, "库存e\u0301", clip("库存e\u0301", 5))
	assert.Equal(t, "库…", clip("库存e\u0301", 4))
}
