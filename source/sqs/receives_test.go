package sqs_test

import (
	"context"
	"database/sql"
	"fmt"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	awssqs "github.com/aws/aws-sdk-go-v2/service/sqs"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/spillway/spillway/drain"
	"github.com/spillway/spillway/internal/test/brokertest"
	"github.com/spillway/spillway/internal/test/clitest"
)

func policy(dead string, receives int) map[string]string {
	return map[string]string{"RedrivePolicy": fmt.Sprintf(`{"deadLetterTargetArn":"arn:aws:sqs:elasticmq:000000000000:%s","maxReceiveCount":%d}`, dead, receives)}
}

// failingStore runs the drain again and again, as a supervisor would, on a store that takes no record.
func (e *emulator) failingStore(t *testing.T) {
	dead := e.queue(t, ".fifo", nil)
	queue := e.queue(t, ".fifo", policy(dead, 4))
	e.send(t, queue, 1, numbered(0, 21)...)
	st, path := brokertest.StoreFile(t)
	brokertest.Drain(t, open(t, e.address), st, drain.Options{Topics: []string{queue}, MaxRecords: 1}) // It makes the tables.
	db, err := sql.Open("sqlite", path)
	require.NoError(t, err)
	defer db.Close()
	_, err = db.ExecContext(t.Context(), "CREATE TRIGGER no_room BEFORE INSERT ON spillway_staged BEGIN SELECT RAISE(ABORT, 'no room'); END")
	require.NoError(t, err)
	for range 8 {
		src := open(t, e.address)
		_, err = drain.Run(t.Context(), src, st, drain.Options{Topics: []string{queue}})
		require.Error(t, err)
		require.NoError(t, src.Close())
	}
	require.Equal(t, []int{20, 0}, []int{e.backlog(t, queue), e.backlog(t, dead)})
	require.Regexp(t, `Message [0-9a-f-]{36} has had 3 of the 4 receives.*maxReceiveCount`, err.Error())

	_, err = db.ExecContext(t.Context(), "DROP TRIGGER no_room")
	require.NoError(t, err)
	_, err = e.app.SetQueueAttributes(t.Context(), &awssqs.SetQueueAttributesInput{QueueUrl: e.url(queue), Attributes: policy(dead, 10)})
	require.NoError(t, err)
	result := drainOf(t, open(t, e.address), st, queue)
	require.EqualValues(t, 21, result.Staged)
}

// lostAnswers has a gateway that fails on each answer with a certain message, after SQS has counted its receive.
func (e *emulator) lostAnswers(t *testing.T) {
	dead, p := e.queue(t, "", nil), e.proxy(t)
	queue := e.queue(t, "", policy(dead, 4))
	e.send(t, queue, 1, append(numbered(0, 30), "unreadable")...)
	var lost atomic.Int64
	p.set(func(c *call) {
		c.forward()
		if c.action == "ReceiveMessage" && strings.Contains(string(c.answer), "unreadable") {
			lost.Add(1)
			c.reply(http.StatusBadGateway, "")
		}
	})
	st := brokertest.Store(t)
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	for _, follow := range []bool{true, false} {
		_, err := drain.Run(ctx, open(t, p.address), st, drain.Options{Topics: []string{queue}, Follow: follow})
		require.Zero(t, e.backlog(t, dead))
		require.ErrorContains(t, err, "may have had 3 of the 4 receives")
		require.EqualValues(t, 3, lost.Load())
	}
}

// outage has SQS refuse calls, and lose one answer, neither of which may stop a drain.
func (e *emulator) outage(t *testing.T) {
	dead, p := e.queue(t, "", nil), e.proxy(t)
	queue := e.queue(t, "", policy(dead, 2))
	e.send(t, queue, 1, numbered(0, 100)...)
	var receives atomic.Int64
	p.set(func(c *call) {
		if c.action != "ReceiveMessage" {
			return
		}
		n := receives.Add(1)
		switch {
		case n <= 7:
			c.reply(http.StatusServiceUnavailable, "")
		case n == 11: // One of several calls for a batch.
			c.forward()
			c.reply(http.StatusBadGateway, "")
		}
	})
	result := drainOf(t, open(t, p.address), brokertest.Store(t), queue)
	require.Equal(t, []any{int64(100), drain.CountsAgree}, []any{result.Staged, result.Counts[0].Verdict}, result.Said)
}

// usedUp has messages whose receives the application has used up, so that the drain's moves them away.
func (e *emulator) usedUp(t *testing.T) {
	dead := e.queue(t, "", nil)
	queue := e.queue(t, "", policy(dead, 1))
	e.send(t, queue, 1, numbered(0, 30)...)
	for _, m := range e.hold(t, queue, 10) {
		_, err := e.app.ChangeMessageVisibility(t.Context(), &awssqs.ChangeMessageVisibilityInput{QueueUrl: e.url(queue), ReceiptHandle: m.ReceiptHandle})
		require.NoError(t, err)
	}
	var result struct{ Counts []drain.Count }
	clitest.New(t, secret).JSON(3, &result, "drain", "-b", e.address, "-t", queue)
	require.Equal(t, 10, e.backlog(t, dead))
	require.Len(t, result.Counts, 1)
	assert.Equal(t, []any{drain.CountsMissing, int64(20)}, []any{result.Counts[0].Verdict, result.Counts[0].Taken})
	assert.Contains(t, result.Counts[0].Detail, dead+" grew by about 10")
}

func (e *emulator) oddPolicy(t *testing.T) {
	queue, p := e.queue(t, "", nil), e.proxy(t)
	e.send(t, queue, 1, "kept")
	p.set(func(c *call) {
		if c.action == "GetQueueAttributes" {
			c.edit(func(attributes map[string]any) { attributes["RedrivePolicy"] = `{"maxReceiveCount":"few"}` })
		}
	})
	_, err := drain.Run(t.Context(), open(t, p.address), brokertest.Store(t), drain.Options{Topics: []string{queue}})
	require.ErrorContains(t, err, "what a receive would cost is unknown")
	require.NotContains(t, p.actions(), "ReceiveMessage")
}
