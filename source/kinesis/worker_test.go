package kinesis_test

import (
	"context"
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/spillway/spillway/drain"
	"github.com/spillway/spillway/internal/test/brokertest"
	"github.com/spillway/spillway/lag"
	"github.com/spillway/spillway/source"
	"github.com/spillway/spillway/source/kinesis"
)

// worker returns an address at which a lease is renewed before each look at the table while alive is true, however slow the machine.
func (a app) worker(t *testing.T, key string, alive *atomic.Bool) string {
	return address(a.through(t, func(operation string, _ []byte, _ func() (int, string)) (int, string) {
		if operation == "Scan" && alive.Load() {
			assert.NoError(t, a.renew(context.WithoutCancel(t.Context()), key))
		}
		return 0, ""
	}))
}

func (e *emulator) liveWorker(t *testing.T) {
	a := e.app(t, 2)
	a.put(t, numbered(0, 20, 10)...)
	var alive atomic.Bool
	alive.Store(true)
	c, o := kinesis.Config{Address: a.worker(t, shardID(1), &alive), Idle: 500 * time.Millisecond}, a.options()
	report, err := lag.Measure(t.Context(), e.open(t, c), lag.Options{Group: a.name, Topics: o.Topics})
	require.NoError(t, err)
	require.Equal(t, []any{int64(20), 1}, []any{report.Lag, *report.Consumers})

	st := brokertest.Store(t)
	result := brokertest.Drain(t, e.open(t, c), st, o)
	require.Equal(t, drain.BlockedLiveMembers, result.Blocked)
	require.Equal(t, "worker-1", result.Members[0].ID)
	require.Zero(t, result.Staged)
	for _, l := range a.leases(t) {
		require.Equal(t, "TRIM_HORIZON", l["checkpoint"])
	}

	alive.Store(false)
	findings, report, err := lag.Diagnose(t.Context(), e.open(t, c), lag.Options{Group: a.name, Topics: o.Topics})
	require.NoError(t, err)
	require.Zero(t, *report.Consumers)
	require.Contains(t, fmt.Sprint(findings), "No lease owned by worker-1 was renewed")

	alive.Store(true)
	o.Stop = func(context.Context) error { alive.Store(false); return nil }
	result = brokertest.Drain(t, e.open(t, c), st, o)
	require.Empty(t, result.Blocked)
	require.EqualValues(t, 20, result.Claimed)
	require.NotContains(t, a.leases(t)[shardID(1)], "leaseOwner")
}

// workerReturns takes a lease between the store's commit and the checkpoint.
func (e *emulator) workerReturns(t *testing.T) {
	a := e.app(t, 1)
	a.put(t, numbered(0, 20, 10)...)
	st := brokertest.Store(t)
	url := e.through(t, func(operation string, _ []byte, _ func() (int, string)) (int, string) {
		if operation == "UpdateItem" {
			ledger, err := st.Ledger(t.Context(), a.name)
			assert.NoError(t, err)
			assert.EqualValues(t, 1, ledger.Staged, "the commit comes first")
			assert.NoError(t, a.renew(t.Context(), shardID(0)))
		}
		return 0, ""
	})
	o := a.options()
	o.WriteBatch = 1
	result := brokertest.Drain(t, e.open(t, kinesis.Config{Address: address(url), Idle: time.Hour}), st, o)
	require.Equal(t, []any{drain.BlockedLiveMembers, int64(1), int64(0)}, []any{result.Blocked, result.Staged, result.Claimed})
	require.Contains(t, result.Said, "the application may get as well")
	require.Equal(t, "TRIM_HORIZON", a.leases(t)[shardID(0)]["checkpoint"])

	result = brokertest.Drain(t, e.open(t, kinesis.Config{Idle: time.Millisecond}), st, a.options())
	require.Equal(t, []int64{20, 19}, []int64{result.Staged, result.Added}, "the first is not staged again")
}

func (e *emulator) doctor(t *testing.T) {
	a := e.app(t, 1)
	a.put(t, numbered(0, 3, 1)...)
	before := a.leases(t)
	for denied, action := range map[string]string{
		"": "", "ListShards": "kinesis", "GetShardIterator": "kinesis", "GetRecords": "kinesis", "Scan": "dynamodb", "GetItem": "dynamodb", "UpdateItem": "dynamodb", "PutItem": "dynamodb",
	} {
		url := e.refusing(t, denied, "AccessDeniedException")
		var faults string
		for _, check := range e.open(t, kinesis.Config{Address: address(url)}).Examine(t.Context(), a.name, []string{a.name}) {
			if check.Result != source.Passed {
				faults += check.Detail
			}
		}
		if denied == "" {
			require.Empty(t, faults)
		} else {
			require.Contains(t, faults, "allow "+action+":"+denied)
		}
	}
	require.Equal(t, before, a.leases(t))
}
