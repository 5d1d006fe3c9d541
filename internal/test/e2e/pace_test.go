//go:build unix

package e2e

import (
	"encoding/json"
	"fmt"
	"math"
	"net/http"
	"net/http/httptest"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/demo/orders"
	"github.com/spillway/spillway/internal/test/testserver"
)

func TestEndsAreDelayedAndTheRestFiltered(t *testing.T) {
	for _, messages := range []int{10, 3000} {
		t.Run(fmt.Sprint(messages), func(t *testing.T) {
			t.Parallel()
			k, sh, delay := testserver.Kafka(t), newShell(t), sized(8*time.Second, 20*time.Second)
			topic, now := k.Topic(t, 5, nil), time.Now()
			var records []*kgo.Record
			for i := range messages {
				at := now.Add(time.Duration(messages-i) * 2 * time.Second / time.Duration(messages)).Truncate(time.Millisecond) // The last is due first.
				records = append(records, &kgo.Record{
					Topic: topic, Partition: int32(i % 5), Key: fmt.Appendf(nil, "trip-%d", i), Timestamp: at,
					Value: fmt.Appendf(nil, `{"kind":%q,"at":%q}`, []string{"START", "BETWEEN", "END"}[i%3], at.Format(time.RFC3339Nano)),
				})
			}
			must(t, k.Client(t, kgo.RecordPartitioner(kgo.ManualPartitioner())).ProduceSync(t.Context(), records...).FirstErr())

			var mu sync.Mutex
			var late []time.Duration
			service := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
				var m struct {
					Kind string
					At   time.Time
				}
				if err := json.NewDecoder(r.Body).Decode(&m); err != nil || m.Kind != "END" {
					t.Errorf("the service got a %s (%v)", m.Kind, err)
				}
				mu.Lock()
				defer mu.Unlock()
				late = append(late, time.Since(m.At)-delay)
			}))
			defer service.Close()
			sh.run(0, "drain", "-b", k.Addr, "-t", topic, "--from", "earliest")
			ends := int64(messages / 3)
			sh.run(0, "replay", "--json", "--to", service.URL, "--workers", "5", "--filter", `value.kind == "END"`, "--delay", delay.String()).
				wantLedger(states{spillway.Delivered: ends, spillway.Filtered: int64(messages) - ends})
			// How late is for the replay's own tests, whose clock no other process can slow.
			if int64(len(late)) != ends || slices.Min(late) < 0 {
				t.Fatalf("%d calls, the earliest %s after its time", len(late), slices.Min(late))
			}
			t.Logf("%d ENDs came %s to %s after their time", ends, slices.Min(late), slices.Max(late))
		})
	}
}

// With -full this compares automatic workers with fixed ones. Otherwise it checks only that they climb, and that tune reaches them.
func TestAutomaticWorkersFindAServicesCapacity(t *testing.T) {
	t.Parallel()
	var capacity, busy, most, served atomic.Int64
	capacity.Store(64)
	service := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {
		n := busy.Add(1)
		most.Store(max(most.Load(), n))
		// Past its capacity it thrashes: twice the calls take four times as long.
		time.Sleep(time.Duration(200e6 * math.Pow(max(1, float64(n)/float64(capacity.Load())), 2)))
		busy.Add(-1)
		served.Add(1)
	}))
	defer service.Close()
	in := newIncident(t, sqliteStore(t), sized[int64](20_000, 100_000), orders.Spec{})
	in.run(0, in.drain()...)
	replay := in.start("replay", "--to", service.URL)
	replay.until("the first call", func() bool { return served.Load() > 0 })
	rate := func(after, over time.Duration) float64 {
		time.Sleep(after)
		before := served.Load()
		time.Sleep(over)
		return float64(served.Load()-before) / over.Seconds()
	}
	if *full {
		auto := map[int64]float64{64: rate(20*time.Second, 10*time.Second)}
		capacity.Store(32)
		auto[32] = rate(20*time.Second, 10*time.Second)
		for c, got := range auto {
			capacity.Store(c)
			var best float64
			for _, workers := range []int64{c * 7 / 8, c, c * 9 / 8} {
				in.run(0, "tune", "--workers", fmt.Sprint(workers))
				best = max(best, rate(3*time.Second, 10*time.Second))
			}
			if t.Logf("capacity %d: auto %.0f/s from 20 to 30 s, the best fixed setting %.0f/s", c, got, best); got < 0.85*best {
				t.Errorf("auto reached %.0f%%", 100*got/best)
			}
		}
	}
	replay.until("40 calls at once", func() bool { return most.Load() >= 40 })
	in.run(0, "pause")
	replay.until("the pause", func() bool { return rate(0, time.Second) == 0 && busy.Load() == 0 })
	in.run(0, "tune", "--workers", "3")
	most.Store(0)
	in.run(0, "resume")
	before := served.Load()
	replay.until("20 more calls", func() bool { return served.Load() >= before+20 })
	if most.Load() != 3 {
		t.Errorf("%d calls at once after tune --workers 3", most.Load())
	}
	replay.signal(syscall.SIGINT)
	replay.wait(130)
}
