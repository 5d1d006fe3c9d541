//go:build unix

package e2e

import (
	"context"
	"os"
	"path/filepath"
	"sync"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/demo/orders"
)

// relay returns the arguments that relay the group to the service, with --json.
func (in *incident) relay(more ...string) []string {
	return append([]string{"relay", "-b", in.kafka.Addr, "-g", in.group, "--to", in.service.URL, "--json"}, more...)
}

// keepProducing produces so many orders a second until stop is called.
func (in *incident) keepProducing(rate int64) (stop func()) {
	done := make(chan struct{})
	var producer sync.WaitGroup
	producer.Go(func() {
		for began, sent := time.Now(), int64(0); ; {
			select {
			case <-done:
				return
			case <-time.After(100 * time.Millisecond):
			}
			due := int64(time.Since(began).Seconds() * float64(rate))
			if err := in.topic.Produce(context.Background(), due-sent, nil); err != nil {
				in.t.Error(err)
				return
			}
			sent = due
		}
	})
	stop = sync.OnceFunc(func() {
		close(done)
		producer.Wait()
	})
	in.t.Cleanup(stop)
	return stop
}

func TestHandBackKeepsOrderUnderAProducer(t *testing.T) {
	onEachStore(t, func(t *testing.T, s store) {
		in := newIncident(t, s, sized[int64](5000, 200_000), orders.Spec{Keys: 300})
		stopProducing := in.keepProducing(200)
		started := filepath.Join(t.TempDir(), "started")
		relay := in.start(in.relay("--hand-back", "--start-command", "touch "+started+"; sleep 2")...)
		relay.until("the start command", func() bool { _, err := os.Stat(started); return err == nil })

		// The application starts at once, from the group's offsets, and calls the same inventory.
		application := in.kafka.Client(t, kgo.ConsumerGroup(in.group), kgo.ConsumeTopics(in.topic.Name), kgo.ConsumeResetOffset(kgo.NewOffset().AtStart()))
		ctx, cancel := context.WithTimeout(t.Context(), patience())
		defer cancel()
		byApplication := 0
		consume := func() {
			fetches := application.PollFetches(ctx)
			must(t, fetches.Err())
			for r := range fetches.RecordsAll() {
				must(t, in.service.Apply("the application", r.Value))
				byApplication++
			}
		}
		for byApplication < 300 {
			consume()
		}
		stopProducing()
		for in.service.Counts().Orders < in.topic.Orders.Tally().Orders {
			consume()
		}
		var result struct {
			Staged     int64
			HandedBack bool `json:"handed_back"`
		}
		relay.wait(0).decode(&result)
		relay.wantLedger(states{spillway.Delivered: result.Staged})
		if counts := in.wantStock(); !result.HandedBack || counts.Repeats > 0 {
			t.Fatalf("%d repeats: %s", counts.Repeats, relay)
		}
		t.Logf("relay delivered %d orders, and the application %d", result.Staged, byApplication)
	})
}

func TestHandBackDoesNotStartTheApplicationOverADeadLetter(t *testing.T) {
	t.Parallel()
	in := newIncident(t, sqliteStore(t), 1000, orders.Spec{Keys: 50, Poison: []int64{consumed + 100}})
	started := filepath.Join(t.TempDir(), "started")
	handBack := in.relay("--hand-back", "--start-command", "touch "+started)
	if ledger := in.run(3, handBack...).ledger(); ledger[spillway.Dead] != 1 || ledger[spillway.Held] == 0 {
		t.Fatalf("ledger %v, want one dead letter and its key held", ledger)
	}
	if _, err := os.Stat(started); err == nil {
		t.Fatal("the application was started")
	}
	in.service.Fix()
	in.run(0, "dlq", "redrive", "--all")
	in.run(0, handBack...).wantLedger(states{spillway.Delivered: 1000})
	_, err := os.Stat(started)
	must(t, err)
	in.wantStock()
}

func TestRelayWithAWrongTargetClaimsNothing(t *testing.T) {
	t.Parallel()
	in := newIncident(t, sqliteStore(t), 100, orders.Spec{})
	in.run(2, in.relay("--filter", "value.")...)
	must(t, in.service.Close())
	in.run(1, in.relay()...)
	in.run(1, "status")
	if lag := in.lag(); lag != 100 {
		t.Fatalf("lag %d, want the whole backlog", lag)
	}
}
