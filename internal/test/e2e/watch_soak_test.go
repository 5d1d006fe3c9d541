//go:build unix

package e2e

import (
	"context"
	"flag"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/spillway/spillway/internal/test/testserver"
)

var healthyFor = flag.Duration("healthy-for", time.Hour, "how long TestHealthyTrafficSendsNoNotice runs under -full")

// Without -full, the rounds and commits are ten times as quick, and the traffic lasts seconds.
func TestHealthyTrafficSendsNoNotice(t *testing.T) {
	t.Parallel()
	scale := sized[time.Duration](10, 1)
	k := testserver.Embedded(t)
	if *full {
		k = testserver.NewKafka(t, testserver.KafkaOptions{})
	}
	ctx, commitEvery := t.Context(), func(d time.Duration) kgo.Opt { return kgo.AutoCommitInterval(d / scale) }
	every := func(s *scene, d time.Duration, work func()) {
		s.running.Go(func() {
			for pause(ctx, d/scale) {
				work()
			}
		})
	}
	send := func(s *scene, n int, change func(int, *kgo.Record)) {
		s.producer.ProduceSync(ctx, s.records(n, change)...)
	} // It fails only as the test ends.

	steady := newScene(t, k, 4, nil)
	steady.stream(100)
	steady.consume(taking(0), commitEvery(5*time.Second))

	streams := newScene(t, k, 2, nil)
	streams.stream(20)
	streams.consume(taking(0), commitEvery(30*time.Second))

	bursts := newScene(t, k, 2, nil)
	every(bursts, 3*time.Minute, func() { send(bursts, 4000, nil) })
	bursts.consume(taking(5*time.Millisecond/scale), commitEvery(5*time.Second))

	sparse := newScene(t, k, 8, map[string]string{"retention.ms": "120000", "segment.ms": "30000"})
	every(sparse, 47*time.Second, func() { send(sparse, 1, nil) })
	sparse.consume(taking(0), commitEvery(5*time.Second))

	backdated := newScene(t, k, 2, nil)
	every(backdated, 2*time.Second, func() { send(backdated, 10, aged(6*24*time.Hour)) })
	backdated.consume(taking(0), commitEvery(5*time.Second))

	transactions := newScene(t, k, 2, nil)
	writer := transactions.newProducer(kgo.TransactionalID(transactions.topic))
	every(transactions, 4*time.Minute, func() {
		if writer.BeginTransaction() == nil && writer.ProduceSync(ctx, transactions.records(10, nil)...).FirstErr() == nil {
			_ = writer.EndTransaction(ctx, kgo.TryCommit) // It fails only as the test ends.
		}
	})
	transactions.consume(taking(0), commitEvery(5*time.Second))

	idle := newScene(t, k, 1, nil)
	idle.produce(10, nil)
	idle.commit(10)

	// A second member comes and goes, as in a deployment.
	redeployed := newScene(t, k, 4, nil)
	redeployed.stream(20)
	redeployed.consume(taking(0), commitEvery(5*time.Second))
	every(redeployed, 5*time.Minute, func() {
		client, err := kgo.NewClient(redeployed.member(commitEvery(5 * time.Second))...)
		if err != nil {
			t.Error(err)
			return
		}
		defer client.Close()
		a, cancel := context.WithTimeout(ctx, time.Minute/scale)
		defer cancel()
		for a.Err() == nil {
			client.PollFetches(a)
		}
	})
	for _, s := range []*scene{steady, streams, bursts, sparse, backdated, transactions, redeployed} {
		s.awaitMembers(1)
	}

	length, hook := sized(5*time.Second, *healthyFor), newChannel(t)
	var watchers []*process
	for _, rounds := range sized([]string{"200ms"}, []string{"30s", "2s"}) {
		sh := newShell(t)
		sh.limit = length + patience()
		args := []string{"watch", "-b", k.Addr, "--every", rounds, "--protect-at", "60%", "--notify", hook.url, "--log-level", "debug"}
		watchers = append(watchers, sh.start(append(args, sized([]string{"--behind", "4s"}, nil)...)...))
	}
	time.Sleep(length)
	if posts := hook.all(); len(posts) > 0 {
		t.Fatalf("healthy traffic was told of: %+v", posts)
	}

	// The same watchers do tell of a group that is behind.
	idle.produce(10, nil)
	watchers[0].until("the notices", func() bool { return len(hook.all()) >= len(watchers) })
	for i, w := range watchers {
		w.signal(syscall.SIGTERM)
		t.Logf("%d rounds in %s", strings.Count(w.wait(143).measure().stderr.String(), "msg=round"), length)
		if p := hook.all()[i]; p.Group != idle.group {
			t.Errorf("healthy traffic was told of: %+v", p)
		}
	}
}
