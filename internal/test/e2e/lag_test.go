//go:build unix

package e2e

import (
	"fmt"
	"math"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/spillway/spillway/internal/test/testserver"
	"github.com/spillway/spillway/lag"
)

func TestLagAgreesWithKafkasOwnTool(t *testing.T) {
	t.Parallel()
	k, width := testserver.Kafka(t), sized[int32](120, 1000)
	s := &scene{shell: newShell(t), kafka: k, admin: k.Admin(t), topic: k.Topic(t, int(width), nil), width: width}
	s.group, s.producer = s.topic+"-service", s.newProducer()
	start := time.Now()
	s.produce(20*int(width), func(i int, r *kgo.Record) { r.Timestamp = start.Add(time.Duration(i/int(width)-20) * time.Hour) })
	s.transaction(s.topic, 3) // The tool counts up to the high watermark, past an open transaction.
	offsets := make([]int64, width)
	for p := range offsets {
		offsets[p] = int64(p%22) - 1
	}
	s.commit(offsets...)

	var r lag.Report
	var p *process
	for range sized(1, 5) {
		p, r = s.run(0, s.args("lag", "--sample", "0", "--json")...), lag.Report{}
		p.decode(&r)
		t.Logf("lag of %d partitions: %.2f s, %d with an age", width, p.took.Seconds(), int(width)-strings.Count(p.stdout.String(), `"age_seconds":null,"produce_rate":null,"consume_rate":null,"start"`))
	}
	if len(r.Partitions) != int(width) || r.ProduceRate != nil || r.ConsumeRate != nil {
		t.Fatalf("want every partition, and no rates: %s", p)
	}
	theirs, total := map[string]string{}, int64(0)
	for line := range strings.Lines(k.Tool(t, "org.apache.kafka.tools.consumer.group.ConsumerGroupCommand", "--bootstrap-server", k.Addr, "--describe", "--group", s.group)) {
		if f := strings.Fields(line); len(f) > 5 && f[0] == s.group {
			n, _ := strconv.ParseInt(f[5], 10, 64)
			theirs[f[2]], total = strings.Join(f[3:6], " "), total+n
		}
	}
	if total == 0 || r.Lag != total {
		t.Errorf("the lag is %d, and Kafka's tool says %d", r.Lag, total)
	}
	for i, part := range r.Partitions {
		ours := ""
		if part.Committed != nil {
			ours = fmt.Sprint(*part.Committed, *part.End, *part.Lag)
		}
		if want := theirs[strconv.Itoa(i)]; ours != want || (part.Lag == nil) != (offsets[i] < 0) {
			t.Errorf("partition %d: committed, end and lag are %q, and Kafka's tool says %q", i, ours, want)
		}
		switch want := float64(20-offsets[i]) * 3600; {
		case offsets[i] < 0:
		case part.AgeSeconds == nil: // A loaded machine may run out of time, and must then say so.
			wantText(t, strings.Join(r.Notes, "\n"), "took too long")
		case math.Abs(*part.AgeSeconds-want) > 1800:
			t.Errorf("partition %d: the age is %.0f s, want about %.0f", i, *part.AgeSeconds, want)
		}
	}
	s.wantEmpty()
}

func TestLagShowsRatesOwnersAndATrend(t *testing.T) {
	t.Parallel()
	s := newScene(t, testserver.Kafka(t), 2, map[string]string{"retention.ms": "3600000"})
	s.members(1, taking(100*time.Millisecond))
	s.produce(1000, aged(time.Minute))
	s.stream(100)
	watch := s.start(s.args("lag", "--watch", "--sample", "3s")...)

	var r lag.Report
	p := s.run(0, s.args("lag", "--sample", "8s", "--json")...)
	p.decode(&r)
	within := func(v *float64, least, most float64) bool { return v != nil && *v >= least && *v <= most }
	if !within(r.ProduceRate, 60, 140) || !within(r.ConsumeRate, 2, 14) || !within(r.AgeSeconds, 60, 600) || !within(r.RecordBytes, 15, 25) ||
		!within(r.Topics[0].RetentionSeconds, 3600, 3600) || *r.Topics[0].RetentionBytes != lag.Unlimited || r.Partitions[0].Host == "" {
		t.Errorf("want about 100/s in and 10/s out, for over a minute: %s", p)
	}
	watch.until("a trend", func() bool { return strings.Contains(watch.stdout.String(), "█ growing by") })
	watch.signal(syscall.SIGINT)
	watch.wait(130)
}

func TestLagListsTheWorstGroupFirstAndAddsStagedWork(t *testing.T) {
	t.Parallel()
	s := newScene(t, testserver.Kafka(t), 2, nil)
	s.produce(1000, nil)
	worst := s.group
	s.group = s.topic + "-audit"
	s.commit(490, 500)
	type listing struct {
		Groups []struct {
			Group      string
			Lag, Total int64
		}
	}
	want := func(groups string, more ...string) {
		t.Helper()
		var l listing
		s.run(0, append([]string{"lag", "-b", s.kafka.Addr, "-t", s.topic, "--sample", "0", "--json"}, more...)...).decode(&l)
		if got := fmt.Sprint(l.Groups); got != groups {
			t.Errorf("groups: %s, want %s", got, groups)
		}
	}
	want(fmt.Sprintf("[{%s 1000 1000} {%s 10 10}]", worst, s.group), "--store", "s.db")
	wantText(t, s.run(0, "diagnose", "-b", s.kafka.Addr, "-t", s.topic, "--sample", "0").text(), "1. no_consumers", "Of 2 groups, only "+worst)
	wantText(t, s.run(2, "lag", "-b", s.kafka.Addr, "-g", worst+"s").text(), "Did you mean --group "+worst)
	wantText(t, s.run(2, "diagnose", "-b", s.kafka.Addr, "-g", worst, "-t", s.topic+"x").text(), "has no topic")
	s.wantEmpty()
	if topics, err := s.admin.ListTopics(t.Context()); err != nil || topics.Has(s.topic+"x") {
		t.Errorf("a topic was created (%v)", err)
	}

	s.run(0, "drain", "-b", s.kafka.Addr, "-g", worst, "--store", "s.db")
	want(fmt.Sprintf("[{%s 0 1000} {%s 10 10}]", worst, s.group), "--store", "s.db")
	wantText(t, s.run(0, "lag", "-g", worst, "--sample", "0", "--store", "s.db").text(), "1,000 more in the store", "spillway status --store s.db")
	wantText(t, s.run(0, "diagnose", "-g", worst, "--sample", "0", "--store", "s.db").text(), "staged work still waits")
}

func TestPartitionsGrowShowsWhatItBreaksAndAsks(t *testing.T) {
	t.Parallel()
	k, s := testserver.Kafka(t), newShell(t)
	topic := k.Topic(t, 4, nil)
	client := k.Client(t, kgo.DefaultProduceTopic(topic))
	places := func() map[string]int32 {
		var records []*kgo.Record
		for i := range 500 {
			records = append(records, kgo.KeyStringRecord(strconv.Itoa(i), "order"))
		}
		must(t, client.ProduceSync(t.Context(), records...).FirstErr())
		places := map[string]int32{}
		for _, r := range records {
			places[string(r.Key)] = r.Partition
		}
		return places
	}
	before := places()
	grow := []string{"partitions", "grow", "-b", k.Addr, "-t", topic, "--count"}
	wantText(t, s.run(2, append(grow, "6")...).text(), "No waiting record moves", "Of 500 keys", "murmur2", "--yes")
	wantText(t, s.run(0, append(grow, "6", "--dry-run", "--yes")...).text(), "nothing was changed")
	wantText(t, s.run(2, append(grow, "3", "--yes")...).text(), "has 4 partitions")

	var g struct {
		lag.Growth
		Grown bool
	}
	s.run(0, append(grow, "6", "--yes", "--json")...).decode(&g)
	client = k.Client(t, kgo.DefaultProduceTopic(topic))
	moved := 0
	for key, place := range places() {
		if place != before[key] {
			moved++
		}
	}
	if !g.Grown || g.From != 4 || g.Matched != 500 || moved == 0 || g.Moved != moved {
		t.Errorf("%d keys changed partition, but it said %+v", moved, g)
	}
	wantText(t, s.run(0, append(grow, "6")...).text(), "already has 6")
	s.wantEmpty()
}
