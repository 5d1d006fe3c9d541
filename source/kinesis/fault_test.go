package kinesis_test

import (
	"encoding/json"
	"fmt"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/drain"
	"github.com/spillway/spillway/internal/test/brokertest"
	"github.com/spillway/spillway/lag"
	"github.com/spillway/spillway/source"
	"github.com/spillway/spillway/source/kinesis"
)

// edited changes the JSON of an answer.
func edited(t *testing.T, forward func() (int, string), edit func(map[string]any)) (int, string) {
	status, answer := forward()
	var fields map[string]any
	if assert.NoError(t, json.Unmarshal([]byte(answer), &fields)) && status == http.StatusOK {
		edit(fields)
	}
	changed, _ := json.Marshal(fields) // It came from JSON.
	return status, string(changed)
}

func emptyPage(request []byte, behind time.Duration) (int, string) {
	var in struct{ ShardIterator string }
	_ = json.Unmarshal(request, &in) // Without an iterator the test fails anyway.
	return http.StatusOK, fmt.Sprintf(`{"Records":[],"NextShardIterator":%q,"MillisBehindLatest":%d}`, in.ShardIterator, behind.Milliseconds())
}

// shortPages returns the URL of a proxy that gives five records at most, and says that more follow unless a page is empty.
func (e *emulator) shortPages(t *testing.T) string {
	return e.intercept(t, "GetRecords", func(request []byte, forward func() (int, string)) (int, string) {
		copy(request[strings.Index(string(request), `"Limit":10000`):], `"Limit":    5`)
		return edited(t, forward, func(page map[string]any) { page["MillisBehindLatest"] = 1000 * len(page["Records"].([]any)) })
	})
}

// faults does to a drain what Kinesis does and the emulator does not, while a producer never lets the shard be empty.
func (e *emulator) faults(t *testing.T) {
	a, m := e.app(t, 1), numbered(0, 20, 1)
	a.put(t, aggregate(m[:10]...))
	a.put(t, m[10:]...)
	var mu sync.Mutex
	var reads, writes int
	url := e.through(t, func(operation string, body []byte, forward func() (int, string)) (int, string) {
		mu.Lock()
		defer mu.Unlock()
		switch operation {
		case "GetRecords":
			reads++
			switch reads {
			case 1, 2:
				return emptyPage(body, time.Hour)
			case 3:
				return refusal("ProvisionedThroughputExceededException")
			case 4:
				return forward()
			case 5:
				return refusal("ExpiredIteratorException")
			case 6:
				return http.StatusInternalServerError, "{}"
			}
			more := numbered(len(m), len(m)+1, 1)
			m = append(m, more...)
			a.put(t, more...)
		case "UpdateItem":
			writes++
			if writes == 1 { // It works, and the answer is lost.
				forward()
				return http.StatusInternalServerError, "{}"
			}
		}
		return 0, ""
	})
	began := time.Now()
	records, _ := a.takeAll(t, e.open(t, kinesis.Config{Address: address(url)}))
	mu.Lock()
	defer mu.Unlock()
	require.Greater(t, len(records), 20, "the pass has outlasted the faults")
	require.Equal(t, m[:len(records)], messagesOf(records))
	require.LessOrEqual(t, float64(reads-2), 5*time.Since(began).Seconds(), "a shard gives five calls a second")
}

// expiry hides a shard's first records, and then a whole shard, as retention would.
func (e *emulator) expiry(t *testing.T) {
	a := e.app(t, 1)
	sequences := a.put(t, numbered(0, 10, 1)...)
	a.lease(t, shardID(0), row{"checkpoint": sequences[2]})
	var shardGone atomic.Bool
	c := kinesis.Config{Address: address(e.through(t, func(operation string, body []byte, forward func() (int, string)) (int, string) {
		switch {
		case operation == "GetRecords":
			return edited(t, forward, func(page map[string]any) {
				if records := page["Records"].([]any); len(records) == 8 {
					page["Records"] = records[4:]
				}
			})
		case operation == "ListShards" && shardGone.Load():
			return edited(t, forward, func(list map[string]any) { list["Shards"] = list["Shards"].([]any)[1:] })
		}
		return 0, ""
	}))}
	findings, _, err := lag.Diagnose(t.Context(), e.open(t, c), lag.Options{Group: a.name, Topics: []string{a.name}})
	require.NoError(t, err)
	require.Contains(t, fmt.Sprint(findings), "Records may have expired unread")
	st := brokertest.Store(t)
	run := func(claimed int64) string {
		t.Helper()
		result := brokertest.Drain(t, e.open(t, c), st, a.options())
		require.Equal(t, claimed, result.Claimed)
		require.Empty(t, result.Lost, "there is no count to give")
		return strings.Join(result.Gaps, "\n")
	}
	require.Regexp(t, `^The record at the checkpoint of shardId-0+ of \S+ has expired, and the oldest that is left arrived at .*$`, run(4))
	require.Empty(t, run(0))

	a.split(t, 0)
	a.put(t, numbered(10, 15, 5)...)
	shardGone.Store(true)
	before := a.leases(t)
	_, err = drain.Run(t.Context(), e.open(t, c), st, a.options())
	require.ErrorContains(t, err, "has none of the shards", "a wrong stream looks the same")
	require.Equal(t, before, a.leases(t))
	c.Start = "earliest"
	require.Regexp(t, `^shardId-0+ has expired from stream .*$`, run(5))
	require.Equal(t, "SHARD_END", a.leases(t)[shardID(0)]["checkpoint"])
}

// rates moves a checkpoint and adds records between two counts.
func (e *emulator) rates(t *testing.T) {
	a := e.app(t, 1)
	sequences := a.put(t, aggregate(numbered(0, 10, 1)...), aggregate(numbered(10, 20, 1)...))
	src := e.open(t, kinesis.Config{})
	count := func() []int64 {
		backlogs, err := src.Backlog(t.Context(), a.name, []string{a.name})
		require.NoError(t, err)
		b := backlogs[spillway.Partition{Topic: a.name}]
		return []int64{b.Ready, *b.Produced, *b.Consumed}
	}
	require.Equal(t, []int64{20, 20, 0}, count())
	a.lease(t, shardID(0), row{"checkpoint": sequences[1], "checkpointSubSequenceNumber": "2"})
	a.put(t, numbered(20, 25, 1)...)
	require.Equal(t, []int64{12, 25, 13}, count())
	sequences = a.put(t, numbered(25, 30, 1)...)
	a.lease(t, shardID(0), row{"checkpoint": sequences[3]})
	require.Equal(t, []int64{1, 30, 29}, count())
}

// boundedCount gives pages of five records, and a count no time for a second.
func (e *emulator) boundedCount(t *testing.T) {
	a := e.app(t, 1)
	a.put(t, numbered(0, 20, 1)...)
	url := e.shortPages(t)
	findings, report, err := lag.Diagnose(t.Context(), e.counting(t, url, time.Nanosecond), lag.Options{Group: a.name, Topics: []string{a.name}})
	require.NoError(t, err)
	require.True(t, report.AtLeast)
	require.Contains(t, []int64{5, 10}, report.Lag, "a slow count is made twice")
	require.NotNil(t, report.AgeSeconds)
	require.Contains(t, findings[0].Evidence, fmt.Sprint("At least ", report.Lag, " records wait"))

	st := brokertest.Store(t)
	plan, err := drain.Preview(t.Context(), e.counting(t, url, time.Nanosecond), st, a.options())
	require.NoError(t, err)
	require.True(t, plan.AtLeast)
	result := brokertest.Drain(t, e.counting(t, url, time.Nanosecond), st, a.options())
	require.EqualValues(t, 20, result.Claimed, "a drain goes past the count")
}

// falseEnd leaves out the next iterator once, in the middle of a closed shard.
func (e *emulator) falseEnd(t *testing.T) {
	a, m := e.app(t, 1), numbered(0, 12, 1)
	a.put(t, m[:10]...)
	a.split(t, 0)
	a.put(t, m[10:]...)
	var cut atomic.Bool
	url := e.intercept(t, "GetRecords", func(_ []byte, forward func() (int, string)) (int, string) {
		wasCut := cut.Swap(true)
		if wasCut {
			return 0, ""
		}
		return edited(t, forward, func(page map[string]any) {
			page["Records"], page["NextShardIterator"] = page["Records"].([]any)[:4], nil
		})
	})
	records, _ := a.takeAll(t, e.open(t, kinesis.Config{Address: address(url)}))
	require.Equal(t, m, messagesOf(records))
	require.Equal(t, "SHARD_END", a.leases(t)[shardID(0)]["checkpoint"])
}

// openShardEnds gives no next iterator for a shard that has no children.
func (e *emulator) openShardEnds(t *testing.T) {
	a := e.app(t, 1)
	var mended atomic.Bool
	src := e.open(t, kinesis.Config{Address: address(e.through(t, func(operation string, _ []byte, _ func() (int, string)) (int, string) {
		if operation != "GetRecords" || mended.Load() {
			return 0, ""
		}
		return http.StatusOK, `{"Records":[],"MillisBehindLatest":0}`
	}))})
	var err error
	for taken := (source.Taken{More: true}); taken.More && err == nil; {
		taken, err = src.Take(t.Context(), a.name, a.name, 1)
	}
	require.ErrorIs(t, err, source.ErrUnavailable)
	require.Equal(t, "TRIM_HORIZON", a.leases(t)[shardID(0)]["checkpoint"])
	mended.Store(true)
	a.put(t, numbered(0, 3, 1)...)
	records, _ := a.takeAll(t, src)
	require.Len(t, records, 3)
}

// busyTail adds more than a page between two counts of a shard whose end they do not reach.
func (e *emulator) busyTail(t *testing.T) {
	a := e.app(t, 1)
	a.put(t, numbered(0, 50, 1)...)
	src := e.counting(t, e.shortPages(t), time.Nanosecond)
	produced := func() *int64 {
		backlogs, err := src.Backlog(t.Context(), a.name, []string{a.name})
		require.NoError(t, err)
		return backlogs[spillway.Partition{Topic: a.name}].Produced
	}
	before := produced()
	require.NotNil(t, before)
	src.CountFor(time.Minute)
	a.put(t, numbered(50, 62, 1)...)
	require.Equal(t, new(*before+12), produced())
	src.CountFor(time.Nanosecond)
	a.put(t, numbered(62, 74, 1)...)
	require.Nil(t, produced(), "a total that lacks some would give too low a rate")
}
