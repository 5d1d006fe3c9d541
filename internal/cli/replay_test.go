package cli

import (
	"testing"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/test/storetest"
)

func TestReplayIncludesDegradedWithoutAFallback(t *testing.T) {
	r := newStoreRig(t)
	r.degrade(4)
	r.run([]string{"replay", "--to", r.to}, 0, "Delivered 9 records", "replay --include degraded")
	include := []string{"replay", "--to", r.to, "--include", "degraded"}
	r.run(include, 0, "Made 1 degraded record pending again.", "Delivered 1 record ")
	r.run(include, 0, "no degraded record to include", "Delivered 0 records")
	storetest.WantLedger(t, r.spill, storetest.Counts{spillway.Delivered: 10})
}

func TestReplaySaysWhyFilteredRecordsDoNotComeBack(t *testing.T) {
	r := newStoreRig(t)
	r.run([]string{"replay", "--to", r.to, "--filter", "offset < 7"}, 0)
	include := []string{"replay", "--to", r.to, "--include", "filtered"}
	r.run(include, 0, "Made 3 filtered records pending", "add --filter none --force", "Delivered 0 records")
	if _, err := r.spill.Prune(t.Context(), 0); err != nil {
		t.Fatal(err)
	}
	r.run(include, 0, "no filtered record to include", "deleted 3 filtered records")
	r.run([]string{"status", "--json"}, 0, `"bytes":0,`)
}

func TestPrioritiesAreRememberedUntilNone(t *testing.T) {
	r := newStoreRig(t)
	r.run([]string{"tune", "--first", "offset in [1, 2]", "--first", "offset > 7", "--fresh-first", "--max-age", "1s"}, 0,
		"Priorities: --first 'offset in [1, 2]' --first 'offset > 7' --fresh-first --max-age 1s")
	r.run([]string{"tune", "--tenant", ""}, 2, "write an expression, or none")
	r.run([]string{"tune", "--first", "key"}, 2, "--first", "not true or false")
	r.run([]string{"tune", "--rate", "5", "--max-age", "none"}, 2, "no replay is running")
	r.run([]string{"status", "--json"}, 0, `"fresh_first":true,"max_age_seconds":1,`)
	r.run([]string{"replay", "--to", r.to, "--first", "None"}, 0, "--max-age 1s to --fresh-first --max-age 1s.", "Filtered 10 records older than --max-age")
	r.run([]string{"replay", "--to", r.to, "--include", "filtered"}, 0, "filtered again, unless you give --max-age none", "Delivered 0 records")
	r.run([]string{"replay", "--to", r.to, "--include", "filtered", "--max-age", "none", "--fresh-first=false"}, 0, "Delivered 10 records")
	r.run([]string{"audit"}, 0, "--first 'offset in [1, 2]' --first 'offset > 7' --fresh-first --max-age 1s", "--fresh-first=false --max-age none")
	r.run([]string{"tune", "--tenant", "value.nn"}, 0, "--tenant reads value.nn, which none of the 10 records has")
}

func TestATopicThatWouldBeIgnoredIsRefused(t *testing.T) {
	r := newStoreRig(t)
	r.run([]string{"replay", "--to", r.to, "-t", "payments"}, 2, "holds records of orders", "--filter")
	r.run([]string{"dlq", "add", "orders:0:9"}, 0)
	r.run([]string{"dlq", "discard", "--all", "--reason", "tests", "-t", "payments"}, 2, "holds records of orders", "--where")
	r.run([]string{"dlq", "redrive", "--all", "-t", "payments"}, 2, "holds records of orders")
	r.run([]string{"undo", "--yes", "-t", "payments"}, 2, "holds records of orders")
	r.run([]string{"purge", "--yes", "-t", "payments"}, 2, "holds records of orders")
	storetest.WantLedger(t, r.spill, storetest.Counts{spillway.Pending: 9, spillway.Dead: 1})
	r.run([]string{"dlq", "redrive", "--all", "-t", "orders,payments"}, 0)
	r.run([]string{"replay", "--to", r.to, "-t", "orders"}, 0, "Delivered 10 records")
}

func TestStatusOfSeveralSpills(t *testing.T) {
	r := newStoreRig(t)
	storetest.Pending(t, r.store, "billing", storetest.Orders(0, 0, 3)...)
	r.run([]string{"status"}, 0, "holds 2 spills", "Spill billing", "3 pending records", "--spill billing", "Spill orders", "--spill orders")
	r.run([]string{"status", "--json"}, 2, "Name one with --spill")
	r.run([]string{"status", "--json", "-t", "orders"}, 0, `{"spill":"orders"`)
	r.run([]string{"status", "--json", "-t", "payments"}, 2, "Name one with --spill")
}

func TestStatusWithNoStepPrintsAnEmptyList(t *testing.T) {
	r := newStoreRig(t)
	defer storetest.Replayer(t, r.spill).Leave()
	r.run([]string{"status", "--json"}, 0, `"next":[]`)
}

func TestStatusPointsToTheCausesOfDeadLetters(t *testing.T) {
	r := newStoreRig(t)
	r.run([]string{"dlq", "add", "orders:0:5", "--reason", "hangs"}, 0)
	r.run([]string{"status"}, 0, "spillway dlq summary")
}

func TestAuditMasksAPastedAddress(t *testing.T) {
	for address, want := range map[string]string{
		" https://hooks/T0/secret\r\n": "https://hooks/...",
		"\texec:handler --key secret":  "exec:handler ...",
	} {
		if got := withoutSecrets(address); got != want {
			t.Errorf("%q became %q, want %q", address, got, want)
		}
	}
}
