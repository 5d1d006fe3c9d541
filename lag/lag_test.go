package lag_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/spillway/spillway/lag"
	"github.com/spillway/spillway/source"
)

// diagnose runs on a fake clock. A report that holds NaN would fail to marshal.
func diagnose(t *testing.T, sample time.Duration, open func(now time.Time) source.Source) (findings []lag.Finding, report *lag.Report) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		var err error
		if findings, report, err = lag.Diagnose(t.Context(), open(time.Now()), lag.Options{Group: "g", Sample: sample}); err == nil {
			_, err = json.Marshal(report)
		}
		if err != nil || len(findings) == 0 {
			t.Fatalf("findings %v, error %v", findings, err)
		}
	})
	return findings, report
}

func logOf(flows ...flow) func(time.Time) source.Source {
	return func(now time.Time) source.Source { return fakeLog{start: now, flows: flows} }
}

func TestAGroupThatKeepsUpGetsNoAlarm(t *testing.T) {
	for _, every := range []time.Duration{100 * time.Millisecond, 5 * time.Second, 10 * time.Second, 30 * time.Second} {
		for _, sample := range []time.Duration{0, time.Second, 5 * time.Second, 7 * time.Second, 12 * time.Second, 40 * time.Second} {
			for tenth := range time.Duration(10) {
				phase := every * tenth / 10
				findings, _ := diagnose(t, sample, logOf(
					flow{in: 500, out: 500, every: every, phase: phase}, flow{in: 20, out: 20, every: every, phase: (phase + every/3) % every}))
				f := findings[0]
				if len(findings) > 1 || f.Cause != "healthy" && (f.Cause != "inconclusive" || sample > every+time.Second && sample >= 7*time.Second) {
					t.Fatalf("commits every %s from %s, sample %s: %v", every, phase, sample, findings)
				}
			}
		}
	}
}

func TestTheConsumeRateDoesNotDependOnWhenCommitsFall(t *testing.T) {
	for _, sample := range []time.Duration{2 * time.Second, 5 * time.Second, 7 * time.Second, 12 * time.Second} {
		for phase := time.Duration(0); phase < 5*time.Second; phase += 350 * time.Millisecond {
			_, r := diagnose(t, sample, logOf(flow{in: 200, out: 50, lag: 60_000, every: 5 * time.Second, phase: phase}))
			if sample < 5*time.Second {
				if r.ConsumeRate != nil || r.Partitions[0].ConsumeRate != nil || !strings.Contains(fmt.Sprint(r.Notes), "too short") {
					t.Fatalf("a sample of %s gave a rate: %+v", sample, r)
				}
			} else if r.ConsumeRate == nil || math.Abs(*r.ConsumeRate-50) > 3 || math.Abs(*r.ProduceRate-200) > 1 || math.Abs(*r.AgeSeconds-305) > 10 {
				t.Fatalf("sample %s, phase %s: want 200/s in and 50/s out, for 5m: %+v", sample, phase, r)
			}
		}
	}
}

func TestALogNeedsNoOptionalInterface(t *testing.T) {
	const s = 5 * time.Second
	well, slow, stalled := flow{in: 100, out: 100, every: s}, flow{in: 100, out: 10, lag: 50_000, every: s}, flow{in: 100, lag: 50_000, every: s}
	for says, flows := range map[string][]flow{
		"slow_consumers: never catches up":       {slow, slow},
		"slow_consumers: Nothing was committed":  {stalled, stalled},
		"slow_consumers: consumes 20/s":          {{in: 200, out: 20, every: s}},
		"stuck_partition: orders:0 stayed":       {{in: 100, every: s}, well},
		"slow_host: Slow hosts: 10.0.0.1.":       {well, slow, well},
		"stuck_partition: orders:1 stayed":       {well, stalled},
		"hot_partition: orders:0 got 90%":        {{in: 900, out: 100, lag: 50_000, every: s}, well},
		"healthy: but the group is catching up:": {{in: 100, out: 1000, lag: 25_000, every: s}},
	} {
		findings, _ := diagnose(t, 12*time.Second, logOf(flows...))
		if cause, evidence, _ := strings.Cut(says, ": "); findings[0].Cause != cause || !strings.Contains(findings[0].Evidence, evidence) {
			t.Errorf("want %s, got %v", says, findings)
		}
	}
}

// partlyCommitted is a log whose group has never committed in its first partition.
type partlyCommitted struct{ fakeLog }

func (l partlyCommitted) Group(ctx context.Context, name string) (source.Group, error) {
	g, err := l.fakeLog.Group(ctx, name)
	delete(g.Offsets, orders(0))
	return g, err
}

func TestRecordsWithoutAnOffsetAreNotHealthy(t *testing.T) {
	well := flow{in: 100, out: 100, every: 5 * time.Second}
	for cause, first := range map[string]flow{"inconclusive": well, "healthy": {every: well.every}} {
		findings, _ := diagnose(t, 12*time.Second, func(now time.Time) source.Source {
			return partlyCommitted{fakeLog{start: now, flows: []flow{first, well}}}
		})
		if f := findings[0]; f.Cause != cause || strings.Contains(f.Evidence, "no offset for orders:0") != (cause == "inconclusive") {
			t.Errorf("want %s, got %v", cause, findings)
		}
	}
}

func TestQueues(t *testing.T) {
	plain := func(at func(int64) source.Backlog) func(time.Time) source.Source {
		return func(now time.Time) source.Source { return fakeQueue{start: now, at: at} }
	}
	counting := func(at func(int64) source.Backlog, own ...source.Finding) func(time.Time) source.Source {
		return func(now time.Time) source.Source {
			return countingQueue{fakeQueue{start: now, at: at}, source.Inspection{Facts: []source.Fact{{Name: "prefetch", Value: "1"}}, Findings: own}}
		}
	}
	growing := func(s int64) source.Backlog {
		return source.Backlog{Ready: 5000 + 90*s, InFlight: new(int64(4)), Delayed: new(int64(6)), Consumers: new(4), Produced: new(100 * s), Consumed: new(10 * s)}
	}
	for says, open := range map[string]func(time.Time) source.Source{
		"slow_consumers: grows by 90/s":                       plain(growing),
		"slow_consumers: it consumes 10/s while 100/s arrive": counting(growing),
		"small_prefetch: its own":                             counting(growing, source.Finding{Cause: "small_prefetch", Evidence: "its own"}),
		"no_consumers: spillway drain -b amqp://rabbit -t jobs": counting(func(int64) source.Backlog {
			return source.Backlog{Ready: 7, Consumers: new(0)}
		}),
		"healthy: keep up": counting(func(s int64) source.Backlog {
			return source.Backlog{Ready: 40, InFlight: new(int64(9)), Consumers: new(2), Produced: new(100 * s), Consumed: new(100 * s)}
		}),
		"healthy: delayed": counting(func(int64) source.Backlog {
			return source.Backlog{InFlight: new(int64(0)), Delayed: new(int64(9000)), Consumers: new(1)}
		}),
		"inconclusive: was not counted": counting(func(int64) source.Backlog { return source.Backlog{Consumers: new(1)} }),
		"slow_consumers: consumes 10/s": counting(func(s int64) source.Backlog {
			return source.Backlog{InFlight: new(500_000 + 90*s), Consumers: new(1), Produced: new(100 * s), Consumed: new(10 * s)}
		}),
		"slow_consumers: Nothing was acknowledged": counting(func(int64) source.Backlog {
			return source.Backlog{Ready: 50, InFlight: new(int64(1)), Consumers: new(1), Produced: new(int64(0)), Consumed: new(int64(0))}
		}),
		"healthy: falls": counting(func(s int64) source.Backlog { // The consumers reject most.
			return source.Backlog{Ready: 2000 - 100*s, InFlight: new(int64(1)), Consumers: new(1), Produced: new(100 * s), Consumed: new(10 * s)}
		}),
		"healthy: Nothing waits": plain(func(int64) source.Backlog { return source.Backlog{} }),
	} {
		findings, _ := diagnose(t, 10*time.Second, open)
		if cause, part, _ := strings.Cut(says, ": "); findings[0].Cause != cause || !strings.Contains(findings[0].Evidence+findings[0].Command, part) {
			t.Errorf("want %s, got %v", says, findings)
		}
	}

	_, r := diagnose(t, 10*time.Second, counting(growing))
	if p := r.Partitions[0]; r.Lag != 5910 || *p.Ready != 5900 || *p.InFlight != 4 || *p.Delayed != 6 || *r.Consumers != 4 || len(r.Facts) != 1 {
		t.Errorf("report: %+v", r)
	}
	_, r = diagnose(t, 10*time.Second, plain(growing))
	b, _ := json.Marshal(r)
	for _, field := range []string{"committed", "end", "age_seconds", "produce_rate", "consume_rate", "consumers", "retention_seconds"} {
		if !strings.Contains(string(b), `"`+field+`":null`) {
			t.Errorf("%s is not known, and must be null: %s", field, b)
		}
	}
	queue := plain(growing)(time.Now())
	if _, err := lag.Measure(t.Context(), queue, lag.Options{Topics: []string{"job"}}); !errors.Is(err, lag.ErrUsage) || !strings.Contains(err.Error(), "Did you mean --topic jobs") {
		t.Errorf("an unknown queue: %v", err)
	}
	if _, err := lag.PreviewGrowth(t.Context(), queue, "jobs", 2); !errors.Is(err, lag.ErrUsage) {
		t.Errorf("growing a queue: %v", err)
	}
}

func TestRank(t *testing.T) {
	clear, note, symptom, cause := lag.WeightClear, lag.WeightNote, lag.WeightSymptom, lag.WeightCause
	for _, c := range [][2][]int{{{note, clear}, {clear, note}}, {{clear, note, symptom, cause}, {cause, symptom, note}}} {
		var findings []lag.Finding
		var got []int
		for _, weight := range c[0] {
			findings = append(findings, lag.Finding{Weight: weight})
		}
		for _, f := range lag.Rank(findings) {
			got = append(got, f.Weight)
		}
		if fmt.Sprint(got) != fmt.Sprint(c[1]) {
			t.Errorf("%v is ranked as %v, want %v", c[0], got, c[1])
		}
	}
}
