package plan_test

import (
	"encoding/json"
	"fmt"
	"math"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"github.com/spillway/spillway/lag/plan"
)

func ExampleCalculate() {
	r, _ := plan.Calculate(plan.Input{Lag: 1_200_000, ProduceRate: 2000, ConsumerRate: 300, Consumers: 10, Partitions: 12, Within: 30 * time.Minute})
	fmt.Println(*r.CatchUpSeconds, *r.NeededConsumers, r.Risk)
	// Output: 1200 9 healthy
}

func TestFormulas(t *testing.T) {
	for name, c := range map[string]struct {
		change func(*plan.Input)
		want   []string
	}{
		"catching up": {func(*plan.Input) {}, []string{`"lag_age_seconds":600,`, `"consume_rate":2000,`, `"net_drain_rate":1000,`, `"catch_up_seconds":600,`,
			`"needed_consumers":3,`, `"retention_used":0.12,`, `"risk":"healthy","first_loss_seconds":null,"backlog_bytes":60000000,`}},
		"pause and headroom": {func(in *plan.Input) { in.RebalancePause, in.Headroom = time.Minute, 0.5 }, []string{`"catch_up_seconds":660,"needed_consumers":4,`}},
		"measured age":       {func(in *plan.Input) { in.Age = 5400 * time.Second }, []string{`"retention_used":0.6,"risk":"warning"`, "Keep at least 3h"}},
		"danger":             {func(in *plan.Input) { in.Retention = 1500 * time.Second }, []string{`"retention_used":0.8,"risk":"danger"`}},
		"idle consumers":     {func(in *plan.Input) { in.Consumers = 11 }, []string{`"effective_consumers":8,"idle_consumers":3,`, "3 of 11 consumers get no work"}},
		"too few partitions": {func(in *plan.Input) { in.Within = time.Minute }, []string{`"needed_consumers":22,"exceeds_partitions":true`, "from 4 to 8, the most"}},
		"falling behind": {func(in *plan.Input) { in.Consumers = 1 }, []string{`"catch_up_seconds":null,"needed`, `"retention_used":null,"risk":"danger","first_loss_seconds":18800,`,
			"fall behind again"}},
		"past the limit": {func(in *plan.Input) { in.Consumers, in.Retention = 1, time.Minute }, []string{`"first_loss_seconds":0,`, "already past"}},
		"size first":     {func(in *plan.Input) { in.RetentionBytes = 25e6 }, []string{`"retention_seconds":2000,"retention_limit":"size","retention_lag":2000000,"retention_used":0.6,`}},
		"time first":     {func(in *plan.Input) { in.RetentionBytes = 1e12 }, []string{`"retention_seconds":10000,"retention_limit":"time"`}},
		"no limit":       {func(in *plan.Input) { in.Retention = 0 }, []string{`"retention_limit":"none"`, `"retention_used":0,"risk":"healthy"`}},
		"a second limit lowers no risk": {func(in *plan.Input) { in.Age, in.RetentionBytes = 8000*time.Second, 30e6 },
			[]string{`"retention_limit":"time","retention_lag":2400000,"retention_used":0.86,"risk":"danger"`}},
		"hot partition": {func(in *plan.Input) {
			in.Hottest, in.RetentionBytes = &plan.Partition{Lag: 400_000, ProduceRate: 400}, 80e6
		}, []string{`"catch_up_seconds":4000}`, "takes 1.1 h even with a consumer to itself", `"retention_seconds":2000,"retention_limit":"size"`}},
		"uneven":        {func(in *plan.Input) { in.Consumers = 3 }, []string{"a consumer with 3 of them takes 30 min"}},
		"shard's limit": {func(in *plan.Input) { in.System, in.MessageSize = "kinesis", 1<<20 }, []string{"at most 2/s"}},
		"zero rates": {func(in *plan.Input) { in.ProduceRate, in.ConsumerRate = 0, 0 },
			[]string{`"lag_age_seconds":null`, `"catch_up_seconds":null,"needed_consumers":null`, `"risk":"danger","first_loss_seconds":null`}},
		"nothing at all": {func(in *plan.Input) { in.Lag, in.ProduceRate, in.ConsumerRate = 0, 0, 0 },
			[]string{`"lag_age_seconds":0`, `"catch_up_seconds":0,"needed_consumers":0`, `"risk":"healthy"`}},
		"round-off is no drain": {func(in *plan.Input) { in.ProduceRate, in.ConsumerRate, in.Consumers = 0.3, 0.1, 3 }, []string{`"net_drain_rate":0,"catch_up_seconds":null`}},
		"round-off is no consumer": {func(in *plan.Input) { in.Lag, in.ProduceRate, in.ConsumerRate, in.Headroom = 0, 100, 10, 0.1 },
			[]string{`"needed_consumers":11,`}},
	} {
		in := plan.Input{Lag: 600_000, ProduceRate: 1000, ConsumerRate: 500, Consumers: 4, Partitions: 8, Within: 30 * time.Minute, Retention: 10_000 * time.Second, MessageSize: 100}
		c.change(&in)
		r, err := plan.Calculate(in)
		got, _ := json.Marshal(r)
		for _, want := range c.want {
			if err != nil || !strings.Contains(string(got), want) {
				t.Errorf("%s: want %s in %s (%v)", name, want, got, err)
			}
		}
	}
}

func TestRecover(t *testing.T) {
	for name, c := range map[string]struct {
		in         plan.Input
		partitions int
		seconds    float64
		says       string
	}{
		"arrivals count":       {plan.Input{Lag: 360_000, ProduceRate: 100, ConsumerRate: 5, Partitions: 8}, 48, 360_000.0 / (48*5 - 100), "--catchup-partitions 48."},
		"twice the partitions": {plan.Input{Lag: 800, ConsumerRate: 5, Partitions: 8}, 16, 10, "must take the load of 80/s"},
		"the most":             {plan.Input{Lag: 1000, ProduceRate: 5000, ConsumerRate: 5, Partitions: 8}, 512, -1, "would take 1,001"},
		"no rate":              {plan.Input{Lag: 1000, Partitions: 8}, 32, -1, "a guess"},
		"no partitions":        {plan.Input{Lag: 1000, Consumers: 3}, 12, -1, "a guess"},
		"no lag":               {plan.Input{ConsumerRate: 5, Partitions: 8}, 16, 0, "Nothing waits"},
	} {
		c.in.Within = time.Hour
		r, err := plan.Calculate(c.in)
		if err != nil {
			t.Fatal(err)
		}
		o, seconds := r.Options[4], -1.0
		if o.CatchUpSeconds != nil {
			seconds = *o.CatchUpSeconds
		}
		if o.Name != "recover" || o.Consumers != c.partitions || seconds != c.seconds || !strings.Contains(o.Detail, c.says) {
			t.Errorf("%s: got %+v, in %v s", name, o, seconds)
		}
	}
	if r, _ := plan.Calculate(plan.Input{System: "rocketmq", Lag: 1, Within: time.Hour}); len(r.Options) != 4 {
		t.Errorf("recover is offered on RocketMQ: %+v", r.Options)
	}
}

func TestCeilings(t *testing.T) {
	want := map[string]int{"kafka": 4, "rocketmq": 4, "kinesis": 4, "pulsar": 10, "rabbitmq": 10, "redis": 10, "sqs": 10}
	for _, system := range plan.Systems() {
		r, err := plan.Calculate(plan.Input{System: system, Consumers: 10, Partitions: 4, Within: time.Hour})
		if err != nil || r.EffectiveConsumers != want[system] || len(r.Advice) == 0 {
			t.Errorf("%s: %+v, %v", system, r, err)
		}
	}
}

func TestRefusals(t *testing.T) {
	for _, in := range []plan.Input{{Lag: -1}, {ProduceRate: math.NaN()}, {ConsumerRate: math.Inf(1)}, {ConsumerRate: 1e-320}, {Headroom: math.NaN()}, {System: "nats"}, {RetentionBytes: 1}} {
		in.Within = time.Hour
		if _, err := plan.Calculate(in); err == nil {
			t.Errorf("%+v was accepted", in)
		}
	}
}

func TestExtremesStayFinite(t *testing.T) {
	random := rand.New(rand.NewPCG(5, 5))
	n := func() int64 { return []int64{0, 1, 7, 1e9, math.MaxInt64}[random.IntN(5)] }
	rate := func() float64 { return []float64{0, 1e-9, 1, 7, 1e15}[random.IntN(5)] }
	for range 10_000 {
		in := plan.Input{System: plan.Systems()[random.IntN(7)], Lag: n(), Age: time.Duration(n()), ProduceRate: rate(), ConsumerRate: rate(),
			Consumers: int(n()), Partitions: int(n()), Within: time.Duration(max(n(), 1)), Retention: time.Duration(n()), RetentionBytes: n(),
			MessageSize: max(n(), 1), RebalancePause: time.Duration(n()), Hottest: &plan.Partition{Lag: n(), ProduceRate: rate()}}
		r, err := plan.Calculate(in)
		got, errJSON := json.Marshal(r) // It refuses NaN and infinity.
		if err != nil || errJSON != nil || strings.Contains(string(got), "NaN") || strings.Contains(string(got), "+Inf") {
			t.Fatalf("%+v: %s, %v, %v", in, got, err, errJSON)
		}
	}
}
