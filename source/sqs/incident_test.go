package sqs_test

import (
	"fmt"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	awssqs "github.com/aws/aws-sdk-go-v2/service/sqs"
	"github.com/aws/aws-sdk-go-v2/service/sqs/types"
	"github.com/stretchr/testify/require"

	"github.com/spillway/spillway/drain"
	"github.com/spillway/spillway/internal/test/brokertest"
	"github.com/spillway/spillway/internal/test/clitest"
)

// incident takes a FIFO backlog to a side queue, through a drain that is killed between a commit and its deletes.
func (e *emulator) incident(t *testing.T) {
	const total, groups = 10_000, 100
	queue, side := e.queue(t, ".fifo", nil), e.queue(t, ".fifo", nil)
	e.send(t, queue, groups, numbered(0, total)...)
	sh := clitest.New(t, secret)

	// Once some hundreds are staged, deletes get no answer.
	var stuck atomic.Bool
	p := e.proxy(t)
	p.set(func(c *call) {
		if c.action == "DeleteMessageBatch" && sh.Staged(queue) > 200 {
			stuck.Store(true)
			c.hang()
		}
	})
	require.Contains(t, sh.Unwrapped(0, "lag", "-b", p.address, "-t", queue, "--sample", "0s", "--json"), fmt.Sprint(total))
	staged := sh.KillWhen(queue, stuck.Load, "drain", "-b", p.address, "-t", queue)
	p.set(nil)
	require.Greater(t, int(staged)+e.backlog(t, queue), total, "some are both staged and in the queue")

	require.Contains(t, sh.Unwrapped(0, "drain"), "not staged twice")
	require.Zero(t, e.backlog(t, queue))
	require.Contains(t, sh.Unwrapped(2, "replay", "--to", "sqs:///"+queue), "own source queue")
	sh.Unwrapped(0, "replay", "--to", addressOf(e.endpoint, side), "--slow-call", "1m")

	copies, last := e.consume(t, side), map[string]string{}
	// A receive finds nothing of a group that has a message in flight, so only the queue's count shows that it is empty.
	for deadline := time.Now().Add(time.Minute); e.backlog(t, side) > 0 && time.Now().Before(deadline); time.Sleep(time.Second) {
		t.Logf("%d came, and the queue still has %d", len(copies), e.backlog(t, side))
		copies = append(copies, e.consume(t, side)...)
	}
	for _, m := range copies {
		group := m.Attributes["MessageGroupId"]
		require.Less(t, last[group], *m.Body, "the order of %s", group)
		last[group] = *m.Body
	}
	require.Len(t, last, groups)
	require.True(t, slices.Equal(numbered(0, total), slices.Sorted(slices.Values(bodiesOf(copies)))), "%d came, and not each message once", len(copies))
	sh.RequireNotStored(secret)
	e.send(t, queue, 1, "new")
	require.Equal(t, []string{"new"}, bodiesOf(e.consume(t, queue)))
}

// commands goes through the other commands on a standard queue with a redrive policy.
func (e *emulator) commands(t *testing.T) {
	dead, side := e.queue(t, "", nil), e.queue(t, "", nil)
	attributes := policy(dead, 5)
	attributes["VisibilityTimeout"] = "45"
	queue := e.queue(t, "", attributes)
	e.send(t, dead, 1, "failed before")
	e.send(t, queue, 1, numbered(0, 500)...)
	_, err := e.app.SendMessage(t.Context(), &awssqs.SendMessageInput{QueueUrl: e.url(queue), MessageBody: new("later"), DelaySeconds: 900})
	require.NoError(t, err)
	p := e.proxy(t)
	p.set(func(c *call) {
		if c.action == "GetQueueAttributes" { // The emulator has no retention.
			c.edit(func(attributes map[string]any) { attributes["MessageRetentionPeriod"] = "7200" })
		}
	})
	sh := clitest.New(t, secret)
	on := func(args ...string) []string { return append(args, "-b", p.address, "-t", queue) }

	require.Regexp(t, `"retention_seconds": ?7200.*"ready": ?500, ?"in_flight": ?0, ?"delayed": ?1`, sh.Unwrapped(0, on("lag", "--sample", "0s", "--json")...))
	require.Regexp(t, "approximate.*45s", sh.Unwrapped(0, on("lag", "--sample", "0s")...))
	require.Regexp(t, "^The application catches up.*2 h", sh.Unwrapped(0, on("plan", "--sample", "0s", "--produce-rate", "1", "--consumer-rate", "2", "--consumers", "1")...))
	require.Regexp(t, "Nothing seems to consume.*dead-letter queue", sh.Unwrapped(0, on("diagnose", "--sample", "2s")...))
	require.Regexp(t, "has had 5 receives.*Queue "+queue+": it has 500 waiting", sh.Unwrapped(0, on("doctor")...))
	require.Contains(t, sh.Unwrapped(0, on("drain", "--dry-run")...), "has had 5 receives")
	require.Contains(t, sh.Unwrapped(2, on("drain", "--copy-only")...), "reading a message takes it")
	require.Contains(t, sh.Unwrapped(2, "drain", "-b", p.address, "-t", queue+"x"), "Did you mean --topic "+queue)
	require.ElementsMatch(t, []string{"ListQueues", "GetQueueUrl", "GetQueueAttributes"}, p.actions(), "nothing is received or changed so far")

	sh.Unwrapped(0, on("drain", "--max-records", "25")...)
	require.Equal(t, 476, e.backlog(t, queue))
	require.Contains(t, sh.Unwrapped(2, "drain", "-b", e.address, "-t", queue), "name a new one with --spill")
	require.Regexp(t, "has had 5 receives.*1 delayed", sh.Unwrapped(0, "drain", "--wait", "1m"))
	require.Contains(t, sh.Unwrapped(2, "undo"), "impossible")
	require.Contains(t, sh.Unwrapped(0, "verify"), "No record was compared")
	sh.Unwrapped(0, "replay", "--to", "sqs:///"+side, "--dlq-topic", dead, "--slow-call", "1m")
	copies := e.consume(t, side)
	require.ElementsMatch(t, numbered(0, 500), bodiesOf(copies))
	require.False(t, slices.ContainsFunc(copies, func(m types.Message) bool { return m.MessageAttributes["spillway.native-id"].StringValue == nil }))
}

// BenchmarkDrain drains 10,000 messages of 200 bytes into SQLite. The time includes the last, empty poll.
func BenchmarkDrain(b *testing.B) {
	const total = 10_000
	e := newEmulator(b)
	for _, kind := range []string{"", ".fifo"} {
		b.Run("orders"+kind, func(b *testing.B) {
			var took time.Duration
			for range b.N {
				queue := e.queue(b, kind, map[string]string{"VisibilityTimeout": "30"})
				e.send(b, queue, 100, numbered(0, total)...)
				st := brokertest.Store(b)
				began := time.Now()
				result, err := drain.Run(b.Context(), open(b, e.address), st, drain.Options{Topics: []string{queue}})
				took += time.Since(began)
				require.NoError(b, err)
				require.EqualValues(b, total, result.Staged)
			}
			b.ReportMetric(float64(b.N*total)/took.Seconds(), "records/s")
		})
	}
}
