//go:build unix

package e2e

import (
	"bytes"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/spillway/spillway/internal/test/testserver"
	"github.com/spillway/spillway/lag"
)

// brokerCauses stage each cause. The name up to a slash is what must come first, and says is in that finding.
var brokerCauses = map[string]struct {
	width   int32
	configs map[string]string
	stage   func(*scene)
	says    []string
}{
	"healthy/busy, and commits every 5s": {width: 4, says: []string{"Records arrive at"}, stage: func(s *scene) {
		s.consume(taking(0))
		s.consume(taking(0))
		s.awaitMembers(2)
		s.stream(300)
	}},
	"healthy/with old timestamps and short transactions": {width: 2, stage: func(s *scene) {
		s.members(1, taking(0))
		client, ctx := s.newProducer(kgo.TransactionalID(s.topic)), s.t.Context()
		s.running.Go(func() {
			for client.BeginTransaction() == nil && client.ProduceSync(ctx, s.records(20, aged(48*time.Hour))...).FirstErr() == nil && pause(ctx, 300*time.Millisecond) {
				_ = client.EndTransaction(ctx, kgo.TryCommit) // A failure ends the loop at its next turn.
			}
		})
	}},
	"no_consumers": {width: 2, says: []string{"has no members", "1,000 records wait", "spillway drain -b"}, stage: func(s *scene) { s.produce(1000, nil) }},
	"stuck_partition": {width: 3, says: []string{":1 stayed at offset 5", `poison\x1b[2J\xff`, "spillway skip ", ":1:5 -b "}, stage: func(s *scene) {
		s.members(3, func(r *kgo.Record) time.Duration {
			if bytes.HasPrefix(r.Value, []byte("poison")) {
				return time.Hour
			}
			return 0
		})
		s.produce(60, func(i int, r *kgo.Record) {
			if i == 16 {
				r.Value = []byte("poison\x1b[2J\xff")
			}
		})
		eventually(s.t, "the commit before the poison", func() bool {
			offsets, _ := s.admin.FetchOffsets(s.t.Context(), s.group)
			return offsets[s.topic][1].At == 5
		})
		s.stream(60)
	}},
	"slow_consumers": {width: 6, says: []string{"never catches up", "spillway plan"}, stage: func(s *scene) {
		s.members(2, taking(100*time.Millisecond))
		s.produce(3000, nil)
		s.stream(100)
	}},
	"slow_host": {width: 3, says: []string{"member laggard", "127.0.0.1"}, stage: func(s *scene) {
		s.consume(taking(300*time.Millisecond), kgo.ClientID("laggard"), kgo.AutoCommitInterval(time.Second))
		s.consume(taking(0))
		s.consume(taking(0))
		s.awaitMembers(3)
		s.stream(150)
	}},
	"producer_spike": {width: 2, says: []string{"times the 2/s"}, stage: func(s *scene) {
		now := time.Now()
		s.produce(1200, func(i int, r *kgo.Record) { r.Timestamp = now.Add(time.Duration(i-1200) * time.Second / 2) })
		s.commit(600, 600)
		s.members(2, taking(50*time.Millisecond))
		s.stream(300)
	}},
	"producer_retries": {width: 2, says: []string{`{"payment":`, "--unique-key"}, stage: func(s *scene) {
		s.members(2, taking(100*time.Millisecond))
		s.produce(6000, func(i int, r *kgo.Record) { r.Key, r.Value = nil, fmt.Appendf(nil, `{"payment":%d}`, i/10) })
	}},
	"hot_partition": {width: 4, says: []string{":2 got", `tenant\x1b[31m-7`}, stage: func(s *scene) {
		s.members(4, taking(50*time.Millisecond))
		s.produce(6000, func(i int, r *kgo.Record) {
			if i%25 > 0 {
				r.Partition, r.Key = 2, []byte("tenant\x1b[31m-7")
			}
		})
	}},
	"idle_consumers": {width: 2, says: []string{"2 of the 4 members have no partition"}, stage: func(s *scene) {
		s.members(4, taking(100*time.Millisecond))
		s.produce(6000, nil)
	}},
	"rebalancing": {width: 4, says: []string{"The group rebalanced"}, stage: func(s *scene) {
		s.members(1, taking(100*time.Millisecond))
		s.produce(6000, nil)
		ctx := s.t.Context()
		s.running.Go(func() {
			for pause(ctx, time.Second) {
				if client, err := kgo.NewClient(s.member(kgo.DisableAutoCommit())...); err == nil {
					pause(ctx, 1500*time.Millisecond)
					client.Close()
				}
			}
		})
	}},
	"oversized_messages": {width: 1, says: []string{"900 KiB"}, stage: func(s *scene) {
		s.members(1, taking(4*time.Second))
		s.produce(40, func(_ int, r *kgo.Record) {
			r.Key, r.Value = nil, append(r.Value, make([]byte, 900<<10-len(r.Value))...)
		})
	}},
	"open_transaction": {width: 1, says: []string{"transactional.id billing-7", "from offset 0", "500 later offsets"}, stage: func(s *scene) {
		s.members(1, taking(0))
		s.transaction("billing-7", 1)
		s.produce(499, nil)
	}},
	"phantom_lag": {width: 2, says: []string{"holds no record"}, stage: func(s *scene) {
		must(s.t, s.transaction(s.topic, 10).EndTransaction(s.t.Context(), kgo.TryCommit))
		must(s.t, s.transaction(s.topic, 10).EndTransaction(s.t.Context(), kgo.TryAbort))
		s.commit(5, 5)
		s.members(1, taking(0))
	}},
	"retention_risk/by time": {width: 2, configs: map[string]string{"retention.ms": "36000000"}, says: []string{"kept for 10h: 90%", "retention.ms="}, stage: func(s *scene) {
		s.produce(100, aged(9*time.Hour))
	}},
	"retention_risk/by size": {width: 1, configs: map[string]string{"retention.bytes": "1048576"}, says: []string{"keeps 1 MiB", "retention.bytes="}, stage: func(s *scene) {
		s.produce(900, func(_ int, r *kgo.Record) { r.Value = append(r.Value, make([]byte, 1000)...) })
	}},
	"data_lost": {width: 1, says: []string{"deleted 300 offsets", "offsets 100 to 399", "--copy-only"}, stage: func(s *scene) {
		s.produce(1000, nil)
		s.commit(100)
		var before kadm.Offsets
		before.AddOffset(s.topic, 0, 400, -1)
		_, err := s.admin.DeleteRecords(s.t.Context(), before)
		must(s.t, err)
	}},
}

// wantFirst fails unless a diagnosis puts the cause first, saying all of says. A healthy group must have no other finding.
func (s *scene) wantFirst(cause, sample string, says ...string) {
	s.t.Helper()
	var d struct{ Findings []lag.Finding }
	p := s.run(0, s.args("diagnose", "--json", "--sample", sample)...)
	p.decode(&d)
	if len(d.Findings) == 0 || d.Findings[0].Cause != cause || cause == "healthy" && len(d.Findings) > 1 {
		s.t.Fatalf("want %s first: %s", cause, p)
	}
	f := d.Findings[0]
	if cause == "hot_partition" || cause == "producer_spike" {
		wantText(s.t, s.run(0, strings.Fields(f.Peek)[1:]...).text(), "waiting records of group", "COUNT")
	}
	all := strings.Join([]string{f.Evidence, f.Next, f.Command}, "\n")
	wantText(s.t, all, says...)
	if strings.Contains(all, "\x1b") || strings.Contains(all, "%!") || f.Next == "" {
		s.t.Errorf("the finding is not fit for a terminal: %q", all)
	}
	s.wantEmpty()
}

func TestDiagnosePutsEachCauseFirst(t *testing.T) {
	t.Parallel()
	k := testserver.Kafka(t)
	testserver.Spillway(t)
	tests := map[string]func(*testing.T){}
	for name, c := range brokerCauses {
		tests[name] = func(t *testing.T) {
			s := newScene(t, k, c.width, c.configs)
			c.stage(s)
			cause, _, _ := strings.Cut(name, "/")
			s.wantFirst(cause, "12s", c.says...)
		}
	}
	tests["a short sample"] = func(t *testing.T) {
		s := newScene(t, k, 2, nil)
		s.consume(taking(0), kgo.AutoCommitInterval(time.Hour))
		s.awaitMembers(1)
		s.produce(100, func(_ int, r *kgo.Record) { r.Timestamp = time.Now().Add(time.Minute) }) // Young, however slow the machine.
		s.wantFirst("inconclusive", "0", "too short", "--sample 12s")
	}
	sideBySide(t, tests)
}

func TestDiagnoseSeesABrokerThatIsDown(t *testing.T) {
	t.Parallel()
	k := testserver.NewKafka(t, testserver.KafkaOptions{Brokers: 2})
	s := newScene(t, k, 2, nil)
	k.Kill(t, 1)
	eventually(t, "the cluster to give the broker up", func() bool {
		time.Sleep(200 * time.Millisecond)
		topics, err := s.admin.ListTopics(t.Context(), s.topic)
		p := topics[s.topic].Partitions
		return err == nil && len(p[0].ISR) == 1 && len(p[1].ISR) == 1
	})
	s.wantFirst("under_replicated", "0", "on broker 1 are out of sync", "kafka-topics.sh")
}
