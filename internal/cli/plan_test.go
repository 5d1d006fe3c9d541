package cli

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/spillway/spillway/lag"
	"github.com/spillway/spillway/lag/plan"
)

func wantPlan(t *testing.T, args, stdin string, exit int, parts ...string) {
	t.Helper()
	var out strings.Builder
	code := run(t.Context(), strings.Fields("plan "+args), strings.NewReader(stdin), &out, &out)
	got := unwrapped(out.String())
	if code != exit || strings.Contains(got, "NaN") || strings.Contains(got, "+Inf") || strings.Contains(got, "%!") {
		t.Errorf("plan %s: exit %d, want %d:\n%s", args, code, exit, &out)
	}
	for _, part := range parts {
		if !strings.Contains(got, part) {
			t.Errorf("plan %s: %q is missing from:\n%s", args, part, &out)
		}
	}
}

func TestPlanAges(t *testing.T) {
	for lag, ages := range map[string][]string{
		"100,000": {"3.3 min", "1.7 min", "20 s"}, "1M": {"33.3 min", "16.7 min", "3.3 min"},
		"10M": {"5.6 h", "2.8 h", "33.3 min"}, "100M": {"55.6 h", "27.8 h", "5.6 h"},
	} {
		for i, rate := range []string{"500", "1,000", "5000"} {
			wantPlan(t, "--lag "+lag+" --produce-rate "+rate, "", 0, " age "+ages[i]+" ")
		}
	}
}

func TestPlanFromFlags(t *testing.T) {
	wantPlan(t, "--lag 1M --produce-rate 0 --consumer-rate 0", "", 0, "never catches up", "age unknown", "expires in 7 days at the latest")
	wantPlan(t, "--lag 1M --produce-rate 0 --consumer-rate 1000", "", 0, "catches up in 16.7 min")
	wantPlan(t, "--lag 0 --produce-rate 0 --consumer-rate 0", "", 0, "has no backlog")
	wantPlan(t, "--lag 1M --produce-rate 100 --consumers 0 --retention 0", "", 0, "never catches up", "no limit")
	wantPlan(t, "--preset payments --consumers 20 --system SQS --json", "", 0, `"lag":50000,`, `"effective_consumers":20,`, "visibility")
	wantPlan(t, "--lag 1M --partitions 8 --consumers 0", "", 0, "recover unknown", "--catchup-partitions 32")
	wantPlan(t, "--preset payments --hot-share 40%", "", 0, "its hottest partition never catches up")
	const paused = "--preset payments --rebalance-pause 1m" // 12,000 arrive in it, and take 5 min at 40 a second.
	wantPlan(t, paused, "", 0, "catch-up 21.8 min; 26.8 min with what arrives during the pause", "or 26.8 min with what arrives during the rebalance pause.")
	wantPlan(t, paused+" --json", "", 0, `"catch_up_seconds":1310,`, `"catch_up_with_arrivals_seconds":1610,`)
	wantPlan(t, paused+" --retention 35m", "", 0, "risk warning The backlog's age (4.2 min) and its catch-up (21.8 min) take 74% of retention (35 min by time)",
		"the backlog takes 88% of retention, which is danger")
	wantPlan(t, paused+" --consumers 4 --json", "", 0, `"catch_up_with_arrivals_seconds":null,`, "handle 160/s, and 200/s arrive, so the lag grows by 40/s")
	wantPlan(t, paused+" --consumers 5 --lag 0", "", 0, "catch-up 0 s; never with what arrives")
	for _, preset := range plan.Presets() {
		wantPlan(t, "--preset "+preset, "", 0, "####", "retention", "add consumers")
	}
	for _, wrong := range []string{"", "--lag -1", "--lag 1 --within 0", "--lag 1 --system nats", "--preset web", "--lag 1 --headroom 20",
		"--lag 1 --produce-rate fast", "--lag 1 --retention-bytes 1GB", "--lag 1 --hot-share 40"} {
		wantPlan(t, wrong, "", 2, "spillway: ")
	}
}

func TestPlanFromFile(t *testing.T) {
	const table = `GROUP TOPIC PARTITION CURRENT-OFFSET LOG-END-OFFSET LAG CONSUMER-ID HOST CLIENT-ID
shop orders 0 100 1000 900 a-1 /10.0.4.17 a
shop orders 1 100 200 100 b-1 /10.0.4.18 b
audit orders 0 0 1000 1000 - - -
`
	wantPlan(t, "--from-file -", table, 2, "Pick one with -g: shop (lag 1,000) and audit (lag 1,000)")
	wantPlan(t, "--from-file - -g shp", table, 2, "has no group shp")
	wantPlan(t, "--from-file - -g shop -t order", table, 2, "no rows of the topic order")
	wantPlan(t, "--from-file - -g shop", table, 0, "is 1,000 records behind", "give --consumer-rate")
	wantPlan(t, "--from-file - -g shop --produce-rate 10 --consumer-rate 10", table, 0, "catch-up 1.7 min", "orders:0 lag 900; catch-up alone: 3 min")
	wantPlan(t, "--from-file - -g audit --consumer-rate 10 --consumers 1", table, 0, "catches up in 1.7 min")
	wantPlan(t, "--from-file -", "hello", 1, "read standard input: it holds no rows")
}

func TestPlanDoesNotTakeAnUnknownLagForNone(t *testing.T) {
	const header, args = "GROUP TOPIC PARTITION CURRENT-OFFSET LOG-END-OFFSET LAG\n", "--from-file - --produce-rate 0 --consumer-rate 10"
	wantPlan(t, args, header+"shop orders 0 - 5000 -", 2, "its lag is not known")
	wantPlan(t, args+" --lag 600", header+"shop orders 0 - 5000 -", 0, "catches up in")
	wantPlan(t, args, header+"shop orders 0 - 0 -", 0, "has no backlog")
}

func TestPlanCallsARoughRateRough(t *testing.T) {
	draft := plan.NewDraft()
	draft.UseReport(&lag.Report{Lag: 9000, Partitions: []lag.Partition{{Lag: new(int64(9000))}}, Consumers: new(1), ProduceRate: new(1.0), ConsumeRate: new(1.67), ConsumeRateRough: true})
	estimate, err := draft.Estimate(plan.Overrides{})
	require.NoError(t, err)
	var out strings.Builder
	writePlan(&out, estimate, time.Hour)
	if got := unwrapped(out.String()); !strings.Contains(got, "That is rough") || !strings.Contains(got, "consumed roughly 1.67/s") {
		t.Errorf("got:\n%s", &out)
	}
}

func TestAnOffsetPastTheEndIsNoAllClear(t *testing.T) {
	const table = "GROUP TOPIC PARTITION CURRENT-OFFSET LOG-END-OFFSET LAG\nshop orders 0 9000 40 -8960\n"
	const args = "--from-file - --produce-rate 0 --consumer-rate 10"
	wantPlan(t, args, table, 2, "past the end of orders:0, so its lag is not known")
	wantPlan(t, args+" --lag 600", table, 0, "catches up in")
	wantPlan(t, args, table+"shop orders 1 0 600 600", 0, "That leaves out orders:0, where its offset is past the end", "risk danger")
	wantPlan(t, args, "GROUP shop\n\nTOPIC PARTITION CURRENT-OFFSET LOG-START-OFFSET LOG-END-OFFSET LAG MEMBER-ID CLIENT-ID HOST\norders 0 10 40 100 90 a-1 a 10.0.0.1\n", 0, "already deleted 30 offsets", "risk danger")
	wantPlan(t, args, strings.Replace(table, "40 -8960", "8998 -2", 1), 0, "has no backlog", "a little past the end")
	for command, want := range map[string]string{"lag": "not known: the group's offset is past the end", "diagnose": "1. data_lost"} {
		var out strings.Builder
		require.Zero(t, run(t.Context(), []string{command, "--from-file", "-"}, strings.NewReader(table), &out, &out), out.String())
		require.Contains(t, out.String(), want)
	}
}

func TestDiagnoseFromFile(t *testing.T) {
	const header = "GROUP TOPIC PARTITION CURRENT-OFFSET LOG-END-OFFSET LAG CONSUMER-ID HOST CLIENT-ID\n"
	for rows, want := range map[string]string{
		"shop orders 0 5 9 4 - - -":                                                 "1. no_consumers",
		"shop orders 0 9 9 0 a-1 /10.0.4.17 a":                                      "1. inconclusive 0 records wait. One moment",
		"shop orders 0 - 9 - a-1 /10.0.4.17 a":                                      "its lag is not known",
		"shop orders 0 903 900 -3 a-1 /10.0.4.17 a":                                 "1. inconclusive",
		"shop orders 0 5 9 4 - - -\naudit orders 0 900 9 -891 - - -":                "offset of group audit is past the end",
		"Warning: Consumer group 'shop' is rebalancing.\nshop orders 0 5 9 4 - - -": "2. rebalancing",
	} {
		var out strings.Builder
		require.Zero(t, run(t.Context(), []string{"diagnose", "--from-file", "-"}, strings.NewReader(header+rows), &out, &out), out.String())
		require.Contains(t, unwrapped(out.String()), want)
	}
}

func TestPlanSharesAGroupsRateAmongTheConsumersThatAreGiven(t *testing.T) {
	const table = "#Topic #Broker Name #QID #Broker Offset #Consumer Offset #Client IP #Diff #LastTime\n" +
		"orders a 0 6000 0 N/A 6000 N/A\norders a 1 6000 0 N/A 6000 N/A\nConsume TPS: 100.00\n"
	wantPlan(t, "--from-file -", table, 0, "catch-up 2 min", "their number is not known")
	wantPlan(t, "--from-file - --consumers 2", table, 0, "100/s: 2 working consumers at 50/s")
}
