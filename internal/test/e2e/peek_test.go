//go:build unix

package e2e

import (
	"encoding/json"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/demo/orders"
	"github.com/spillway/spillway/internal/test/testserver"
	"github.com/spillway/spillway/peek"
	"github.com/spillway/spillway/source/kafka"
)

// peeked is the JSON of peek, with or without --top.
type peeked struct {
	peek.Ranking
	Records []struct{ Key, State string }
}

// The steps run one after another, so that under -full each has the machine to itself.
func TestPeekIsQuickAndSmall(t *testing.T) {
	if !*full {
		t.Parallel()
	}
	n := sized[int64](4000, 1_200_000)
	k := testserver.Kafka(t)
	s := newScene(t, k, partitions, nil)
	const hot, rare = "customer-00000", "customer-00042"
	counts := map[string]int64{}
	topic := orders.Topic{Connection: kafka.Connection{Brokers: k.Addrs}, Name: s.topic, Orders: orders.NewGenerator(orders.Spec{Keys: int(n / 20), HotShare: 0.2})}
	must(t, topic.Produce(t.Context(), n, func(r spillway.Record) { counts[string(r.Key)]++ }))

	run := func(where string, place []string, args ...string) (out peeked) {
		t.Helper()
		p := s.run(0, slices.Concat([]string{"peek", "--json"}, place, args)...)
		p.decode(&out)
		cpu := p.cmd.ProcessState.UserTime() + p.cmd.ProcessState.SystemTime()
		t.Logf("%s, peek %s: %.2f s, %.2f s of CPU, peak RSS %d MB", where, strings.Join(args, " "), p.took.Seconds(), cpu.Seconds(), p.peakRSS/1e6)
		if p.peakRSS >= memoryLimit || *full && (p.peakRSS == 0 || p.took >= 5*time.Second) {
			t.Errorf("want under 5 s and %d MB", memoryLimit/1_000_000)
		}
		if out.Read != n || !out.Complete {
			t.Errorf("it did not read all %d: %+v", n, out.Coverage)
		}
		return out
	}
	wantHot := func(out peeked) {
		t.Helper()
		if first := out.Top[0]; string(first.Value) != `"`+hot+`"` || first.Count != counts[hot] || out.Approximate || *out.Distinct != len(counts) {
			t.Errorf("want %d of %s among %d keys, got %+v", counts[hot], hot, len(counts), first)
		}
	}
	wantRare := func(out peeked, state spillway.State) {
		t.Helper()
		if out.Matched != counts[rare] || len(out.Records) != int(counts[rare]) || out.Records[0].Key != rare || out.Records[0].State != string(state) {
			t.Errorf("want %d %s records of %s, got %+v", counts[rare], state, rare, out.Records)
		}
	}

	broker := []string{"-b", k.Addr, "-g", s.group}
	wantHot(run("broker", broker, "--top", "key"))
	wantHot(run("broker", broker, "--top", "value.customer"))
	for _, unique := range []string{"value.orderId", "raw"} {
		if out := run("broker", broker, "--top", unique); out.Top[0].Count != 1 || out.Approximate != *full || !json.Valid(out.Top[0].Value) {
			t.Errorf("each %s comes once, got %+v", unique, out.Top[0])
		}
	}
	wantRare(run("broker", broker, "--key", rare), peek.Waiting)
	s.wantEmpty()

	// Each drain stages all n, so peek has not moved the group.
	for _, st := range []store{sqliteStore(t), postgresStore(t)} {
		s.run(0, s.args("drain", "--copy-only", "--store", st.address)...)
		wantRare(run(st.driver, []string{"--store", st.address}, "--key", rare), spillway.Unclaimed)
		wantHot(run(st.driver, []string{"--store", st.address}, "--top", "key"))
	}

	// A broker that is only in the environment is read, unless a flag means the store.
	s.env = append(s.env, "SPILLWAY_BROKER="+k.Addr, "SPILLWAY_GROUP="+s.group)
	wantText(t, s.run(0, "peek", "--limit", "1").text(), "wait at the broker", "--after")
	wantText(t, s.run(2, "recover", "--dry-run", "--catchup-partitions", "16", "--filter", `age < "1h"`).text(), "cannot read age")
	wantText(t, s.run(1, "peek", "--state", "dead").text(), "holds no spill")
}
