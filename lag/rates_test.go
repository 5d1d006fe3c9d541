package lag_test

import (
	"context"
	"fmt"
	"math"
	"strings"
	"testing"
	"time"

	"github.com/spillway/spillway/source"
)

func TestAConsumeRateIsNearTheTruthOrCalledRough(t *testing.T) {
	const truth = 5.3
	for _, batch := range []time.Duration{time.Second, 5 * time.Second, 10 * time.Second, 30 * time.Second, 94 * time.Second} {
		for _, sample := range []time.Duration{5 * time.Second, 12 * time.Second, 70 * time.Second} {
			for tenth := range time.Duration(10) {
				findings, r := diagnose(t, sample, logOf(flow{in: 20, out: truth, lag: 20_000, every: batch, phase: batch * tenth / 10}))
				if r.ConsumeRate == nil {
					continue
				}
				where := fmt.Sprintf("batches of %s, a sample of %s, from %d tenths: %.2f/s, %v, %v", batch, sample, tenth, *r.ConsumeRate, findings, r.Notes)
				switch {
				case !r.ConsumeRateRough && math.Abs(*r.ConsumeRate-truth) > truth/4:
					t.Errorf("a wrong rate is not called rough: %s", where)
				case r.ConsumeRateRough && sample > 2*batch:
					t.Errorf("a good rate is called rough: %s", where)
				case r.ConsumeRateRough != strings.Contains(fmt.Sprint(r.Notes), "is rough"),
					findings[0].Cause == "slow_consumers" && r.ConsumeRateRough != strings.Contains(findings[0].Evidence, "roughly"):
					t.Errorf("the words and the field disagree: %s", where)
				}
			}
		}
	}
}

func TestAStuckPartitionLosesOneRecordToTheStore(t *testing.T) {
	const every = 5 * time.Second
	findings, _ := diagnose(t, 12*time.Second, logOf(flow{in: 100, out: 100, every: every}, flow{in: 100, lag: 50_000, every: every}))
	if f := findings[0]; f.Cause != "stuck_partition" || !strings.Contains(f.Command, "--partition 1 --max-records 1 ") {
		t.Errorf("got %v", findings)
	}
}

// oneMember is a log whose first member owns both partitions.
type oneMember struct{ fakeLog }

func (l oneMember) Group(ctx context.Context, name string) (source.Group, error) {
	g, err := l.fakeLog.Group(ctx, name)
	g.Members = g.Members[:1]
	g.Members[0].Assigned = append(g.Members[0].Assigned, orders(1))
	return g, err
}

func TestACatchUpNamesThePartitionThatStandsStill(t *testing.T) {
	findings, _ := diagnose(t, 12*time.Second, func(now time.Time) source.Source {
		return oneMember{fakeLog{start: now, flows: []flow{{in: 1, lag: 2800, every: time.Second}, {in: 1, out: 30, lag: 2000, every: time.Second}}}}
	})
	if got := fmt.Sprint(findings); !strings.Contains(got, "catches up in") || !strings.Contains(got, "orders:0 did not move") {
		t.Errorf("got %s", got)
	}
}
