//go:build unix

package e2e

import (
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/demo/orders"
)

func TestBacklogIsDeliveredOnceInKeyOrder(t *testing.T) {
	t.Parallel()
	onEachStore(t, func(t *testing.T, s store) {
		n := sized[int64](10_000, 1_200_000)
		in := newIncident(t, s, n, orders.Spec{Keys: int(n / 20)})
		in.run(0, in.drain()...).measure().wantLedger(states{spillway.Pending: n})

		described := in.kafka.Tool(t, "org.apache.kafka.tools.consumer.group.ConsumerGroupCommand",
			"--bootstrap-server", in.kafka.Addr, "--describe", "--group", in.group)
		caughtUp := 0
		for line := range strings.Lines(described) {
			// GROUP TOPIC PARTITION CURRENT-OFFSET LOG-END-OFFSET LAG
			if f := strings.Fields(line); len(f) > 5 && f[0] == in.group && f[3] == f[4] && f[5] == "0" {
				caughtUp++
			}
		}
		if caughtUp != partitions {
			t.Fatalf("Kafka's tool shows lag 0 on %d of %d partitions:\n%s", caughtUp, partitions, described)
		}

		in.run(0, in.replay()...).measure().wantLedger(states{spillway.Delivered: n})
		// Both commands are safe to run again.
		in.run(0, in.drain()...).wantLedger(states{spillway.Delivered: n})
		in.run(0, in.replay()...).wantLedger(states{spillway.Delivered: n})
		if repeats := in.wantStock().Repeats; repeats != 0 {
			t.Errorf("%d calls were repeats", repeats)
		}
		var delivered int64
		must(t, s.open(t).QueryRow(`SELECT count(*) FROM spillway_records WHERE state = 'delivered'`).Scan(&delivered))
		if delivered != n {
			t.Errorf("the view shows %d delivered, want %d", delivered, n)
		}
	})
}

func TestOutageMakesNoDeadLetter(t *testing.T) {
	t.Parallel()
	for name, status := range map[string]int{"503": http.StatusServiceUnavailable, "500": http.StatusInternalServerError, "not listening": 0} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			onEachStore(t, func(t *testing.T, s store) {
				n := sized[int64](2000, 50_000)
				in := newIncident(t, s, n, orders.Spec{Keys: int(n / 10), HotShare: 0.05})
				in.run(0, in.drain()...)
				down := in.at(n/2, func() {
					if in.service.SetDown(status); status == 0 {
						in.service.Close()
					}
				})
				// At either size the outage outlasts a record's attempts many times over.
				replay := in.start(in.replay(sized([]string{"--backoff", "50ms", "--breaker-wait", "200ms"}, nil)...)...)
				replay.until("the outage", down)
				end := time.Now().Add(sized(3*time.Second, time.Minute))
				replay.until("the outage's end", func() bool { return time.Now().After(end) && (status == 0 || in.service.Refused() > 0) })
				if in.service.SetDown(0); status == 0 {
					must(t, in.service.Listen())
				}

				replay.wait(0).measure().wantLedger(states{spillway.Delivered: n})
				t.Logf("%d calls were refused, and %d repeated", in.service.Refused(), in.wantStock().Repeats)
			})
		})
	}
}

func TestLiveMembersPreventTheClaim(t *testing.T) {
	t.Parallel()
	onEachStore(t, func(t *testing.T, s store) {
		const n = 1000
		in := newIncident(t, s, n, orders.Spec{Keys: 50})
		member := in.kafka.Client(t, kgo.ConsumerGroup(in.group), kgo.ConsumeTopics(in.topic.Name), kgo.DisableAutoCommit())
		must(t, member.PollRecords(t.Context(), 1).Err())

		in.run(3, in.drain()...).wantLedger(states{spillway.Unclaimed: n})
		wantText(t, in.run(3, "drain", "-b", in.kafka.Addr, "-g", in.group).text(), "1 live member", "--wait")
		in.run(3, in.replay()...).wantLedger(states{spillway.Unclaimed: n})
		if lag, applied := in.lag(), in.service.Counts().Orders; lag != n || applied != consumed {
			t.Fatalf("with a live member, the lag became %d and %d orders were replayed", lag, applied-consumed)
		}

		// The spill remembers its broker and group.
		drain := in.start("drain", "--spill", in.group, "--wait", "5m", "--json")
		member.Close()
		drain.wait(0).wantLedger(states{spillway.Pending: n})
		if lag := in.lag(); lag != 0 {
			t.Errorf("lag %d after the claim", lag)
		}
		in.run(0, in.replay()...)
		in.wantStock()
	})
}
