package plan_test

import (
	"encoding/json"
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/spillway/spillway/lag"
	"github.com/spillway/spillway/lag/plan"
)

func ExampleDraft() {
	report := &lag.Report{ // As lag.Measure returns it.
		Group: "order-service", Lag: 1_200_000, Consumers: new(1), ProduceRate: new(2000.0), ConsumeRate: new(1500.0),
		Partitions: []lag.Partition{{Topic: "orders", Lag: new(int64(1_200_000))}},
	}
	draft := plan.NewDraft()
	draft.UseReport(report)

	measured, _ := draft.Estimate(plan.Overrides{})
	fmt.Println(measured.Verdict())
	fmt.Println(measured.Assumptions[0])

	faster, _ := draft.Estimate(plan.Overrides{ConsumerRate: new(3000.0)})
	fmt.Println(faster.Verdict())
	// Output:
	// Group order-service never catches up at these rates. The first records expire unread in 28 days.
	// Retention is taken as 7d, which may be more than the broker keeps: give --retention.
	// Group order-service catches up in 20 min at these rates.
}

func TestAGroupThatKeepsUpIsHealthy(t *testing.T) {
	for behind, want := range map[int64]plan.Risk{4000: plan.Healthy, 400_000: plan.Danger} {
		r := &lag.Report{Consumers: new(1), ProduceRate: new(1000.0), ConsumeRate: new(990.0), Partitions: []lag.Partition{{Lag: &behind}}}
		r.Total()
		draft := plan.NewDraft()
		draft.UseReport(r)
		if got, err := draft.Estimate(plan.Overrides{}); err != nil || got.Risk != want {
			t.Errorf("a lag of %d is %s, want %s (%v)", behind, got.Risk, want, err)
		}
	}
}

// backlog has four members on two partitions. The first has most of the lag, and of what arrives.
func backlog() *lag.Report {
	r := &lag.Report{Group: "shop", Consumers: new(4), ProduceRate: new(100.0), ConsumeRate: new(400.0), Partitions: []lag.Partition{
		{Topic: "orders", Number: 0, Lag: new(int64(9000)), AgeSeconds: new(500.0), ProduceRate: new(80.0), ConsumeRate: new(250.0)},
		{Topic: "orders", Number: 1, Lag: new(int64(1000)), Start: new(int64(0)), End: new(int64(2000)), StoredBytes: new(int64(100_000))},
	}}
	r.Total()
	return r
}

func TestFromAReportToAnEstimate(t *testing.T) {
	noOffsets := func(r *lag.Report) { r.Lag, r.Partitions[0].Lag, r.Partitions[1].Lag = 0, nil, nil }
	for name, c := range map[string]struct {
		system    string
		change    func(*lag.Report)
		overrides plan.Overrides
		want      string
	}{
		"idle members share no rate":     {want: `"consumer_rate":200,"consumers":4,`},
		"a queue has no idle members":    {system: "sqs", want: `"consumer_rate":100,"consumers":4,`},
		"the hottest partition":          {overrides: plan.Overrides{ProduceRate: new(50.0)}, want: `{"name":"orders:0","lag":9000,"produce_rate":40,"consume_rate":250,`},
		"a given share":                  {overrides: plan.Overrides{HotShare: 0.5}, want: `{"name":"","lag":5000,"produce_rate":50,`},
		"a given lag drops the age":      {overrides: plan.Overrides{Lag: new(int64(100))}, want: `"lag_age_seconds":1,`},
		"a given rate is every member's": {overrides: plan.Overrides{ConsumerRate: new(90.0)}, want: `"produce_rate":80,"consume_rate":0,`},
		"no members":                     {change: func(r *lag.Report) { r.Consumers = nil }, want: `"consumer_rate":400,"consumers":1,`},
		"no consume rate":                {change: func(r *lag.Report) { r.ConsumeRate = nil }, want: "is 10,000 records behind. For its catch-up time"},
		"no produce rate":                {change: func(r *lag.Report) { r.ProduceRate = nil }, want: "That is if nothing more arrives."},
		"a rough rate":                   {change: func(r *lag.Report) { r.ConsumeRateRough = true }, want: "That is rough"},
		"retention by time":              {change: func(r *lag.Report) { r.Topics[0].RetentionSeconds = new(3600.0) }, want: `"retention_seconds":3600,`},
		"retention by stored size":       {change: func(r *lag.Report) { r.Topics[0].RetentionBytes = new(int64(1e6)) }, want: `"backlog_bytes":500000,`},
		"no retention by default":        {system: "redis", want: `"retention_limit":"none"`},
		"a lower bound":                  {change: func(r *lag.Report) { r.AtLeast = true }, want: `"lag":50000,`},
		"a lower bound without a rate":   {change: func(r *lag.Report) { r.AtLeast, r.ProduceRate = true, nil }, want: "the broker does not count the rest"},
		"no offsets":                     {change: noOffsets, want: "its lag is not known"},
		"no offsets, and a given lag":    {change: noOffsets, overrides: plan.Overrides{Lag: new(int64(600))}, want: "catches up in 2 s"},
		"an unknown system":              {system: "nats", want: "there is no system"},
	} {
		r, draft := backlog(), plan.NewDraft()
		if c.change != nil {
			c.change(r)
		}
		draft.System = c.system
		draft.UseReport(r)
		estimate, err := draft.Estimate(c.overrides)
		document, _ := json.Marshal(estimate)
		require.Contains(t, fmt.Sprint(string(document), estimate.Verdict(), err), c.want, name)
	}
}

func TestAnEstimateLeavesItsDraftAsItIs(t *testing.T) {
	draft := plan.NewDraft()
	require.NoError(t, draft.UsePreset("payments"))
	require.Error(t, draft.UsePreset("pay"))
	draft.UseReport(backlog())
	first, err := draft.Estimate(plan.Overrides{})
	require.NoError(t, err)
	require.Equal(t, []string{"What was not given or measured is from the preset payments, which is only an example."}, first.Assumptions)
	require.Equal(t, *first.CatchUpSeconds, first.Horizon())

	_, err = draft.Estimate(plan.Overrides{ConsumerRate: new(1.0), Consumers: new(9)})
	require.NoError(t, err)
	again, err := draft.Estimate(plan.Overrides{})
	require.NoError(t, err)
	require.Equal(t, first, again)
}
