package sqs_test

import (
	"encoding/json"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	awssqs "github.com/aws/aws-sdk-go-v2/service/sqs"
	"github.com/aws/aws-sdk-go-v2/service/sqs/types"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/spillway/spillway/drain"
	"github.com/spillway/spillway/internal/test/brokertest"
	"github.com/spillway/spillway/internal/test/relaytest"
	"github.com/spillway/spillway/internal/test/sourcetest"
	"github.com/spillway/spillway/source"
	"github.com/spillway/spillway/staging"
)

func drainOf(t *testing.T, src source.Source, st *staging.Store, queue string) brokertest.Drained {
	t.Helper()
	return brokertest.Drain(t, src, st, drain.Options{Topics: []string{queue}})
}

// live has a consumer that holds some messages, and takes more before each of the drain's deletes.
func (e *emulator) live(t *testing.T) {
	queue, p := e.queue(t, "", nil), e.proxy(t)
	e.send(t, queue, 1, numbered(0, 500)...)
	held := e.hold(t, queue, 10)
	st := brokertest.Store(t)
	turns, ended := make(chan chan bool), make(chan bool)
	p.set(func(c *call) {
		if c.action == "DeleteMessageBatch" {
			turn := make(chan bool)
			turns <- turn
			<-turn
		}
	})
	src, said := open(t, p.address), ""
	go func() {
		defer close(ended)
		_, err := drain.Run(t.Context(), src, st, drain.Options{Topics: []string{queue}, Notify: func(s string) { said += s }})
		assert.NoError(t, err)
	}()
	var consumed []types.Message
	for draining := true; draining; {
		select {
		case turn := <-turns:
			if messages := e.hold(t, queue, 3); len(messages) > 0 {
				e.delete(t, queue, messages)
				consumed = append(consumed, messages...)
			}
			close(turn)
		case <-ended:
			draining = false
		}
	}
	require.Regexp(t, "about 10 messages in flight.*10 in flight", said)
	require.NotEmpty(t, consumed)
	all := slices.Concat(brokertest.Replayed(t, st), bodiesOf(held), bodiesOf(consumed))
	require.Equal(t, numbered(0, 500), slices.Compact(slices.Sorted(slices.Values(all))))
	require.Equal(t, len(held), e.backlog(t, queue))
}

func (e *emulator) heldGroup(t *testing.T) {
	queue, src := e.queue(t, ".fifo", nil), open(t, e.address)
	e.send(t, queue, 2, numbered(0, 40)...)
	held := e.hold(t, queue, 1)
	st := brokertest.Store(t)
	waited := brokertest.Drain(t, src, st, drain.Options{Topics: []string{queue}, Wait: time.Millisecond})
	require.Equal(t, drain.BlockedLiveMembers, waited.Blocked)
	result := drainOf(t, src, st, queue)
	require.Equal(t, drain.BlockedInFlight, result.Blocked)
	require.EqualValues(t, 20, result.Staged)
	require.Contains(t, result.Said, "the application may be running", "the spill is older than this run")
	require.Contains(t, result.Said, "19 visible, 1 in flight")
	e.delete(t, queue, held)
	result = drainOf(t, src, st, queue)
	require.Empty(t, result.Blocked)
	require.EqualValues(t, 39, result.Staged)
}

func (e *emulator) renewal(t *testing.T) {
	queue, p := e.queue(t, "", map[string]string{"VisibilityTimeout": "0"}), e.proxy(t)
	e.send(t, queue, 1, "slow")
	var renewals, returns atomic.Int64
	p.set(func(c *call) {
		c.forward()
		if c.action == "ChangeMessageVisibilityBatch" && strings.Contains(string(c.answer), `"Successful":[{`) {
			renewals.Add(int64(strings.Count(string(c.body), `"VisibilityTimeout":5`)))
			returns.Add(int64(strings.Count(string(c.body), `"VisibilityTimeout":0`)))
		}
	})
	src := open(t, p.address)
	records, acknowledge, err := src.Receive(t.Context(), queue, 1)
	require.NoError(t, err)
	require.Len(t, records, 1)
	sourcetest.Await(t, "two renewals", func() bool { return renewals.Load() >= 2 })
	sourcetest.Await(t, "a batch to be given back", func() bool {
		_, _, err = src.Receive(t.Context(), queue, 1)
		require.NoError(t, err)
		return returns.Load() > 0
	})
	require.ErrorContains(t, acknowledge(t.Context()), "given back")
}

// shortPolls checks that the queue's own long poll does not hold up a batch.
func (e *emulator) shortPolls(t *testing.T) {
	queue, p := e.queue(t, ".fifo", map[string]string{"ReceiveMessageWaitTimeSeconds": "20"}), e.proxy(t)
	e.send(t, queue, 1, numbered(0, 20)...)
	waits := make(chan any, 100)
	p.set(func(c *call) {
		if in := map[string]any{}; c.action == "ReceiveMessage" && assert.NoError(t, json.Unmarshal(c.body, &in)) {
			waits <- in["WaitTimeSeconds"]
		}
	})
	_, _, err := open(t, p.address).Receive(t.Context(), queue, 20)
	require.NoError(t, err)
	require.GreaterOrEqual(t, len(waits), 2)
	require.Equal(t, []any{1.0, 0.0}, []any{<-waits, <-waits})
}

func (e *emulator) failedDeletes(t *testing.T) {
	queue, p := e.queue(t, "", nil), e.proxy(t)
	e.send(t, queue, 1, numbered(0, 100)...)
	st := brokertest.Store(t)
	p.set(func(c *call) {
		if c.action == "DeleteMessageBatch" {
			c.refuse("AccessDenied")
		}
	})
	src := open(t, p.address)
	result, err := drain.Run(t.Context(), src, st, drain.Options{Topics: []string{queue}})
	require.ErrorContains(t, err, "allow sqs:DeleteMessage")
	require.EqualValues(t, 1, result.Staged)
	require.NoError(t, src.Close())

	var deletes atomic.Int64
	p.set(func(c *call) {
		if c.action != "DeleteMessageBatch" {
			return
		}
		n := deletes.Add(1)
		switch n {
		case 1, 6:
			c.failFirst("InternalError", false)
		case 3:
			c.refuse("RequestThrottled")
		case 5:
			c.failFirst("ReceiptHandleIsInvalid", true)
		}
	})
	said := drainOf(t, open(t, p.address), st, queue).Said
	require.Contains(t, said, "not staged twice")
	require.ElementsMatch(t, numbered(0, 100), brokertest.Replayed(t, st))
	require.Zero(t, e.backlog(t, queue))
}

// lowCounts has SQS count too few, and answer some receives with nothing.
func (e *emulator) lowCounts(t *testing.T) {
	queue, p := e.queue(t, "", nil), e.proxy(t)
	e.send(t, queue, 1, numbered(0, 100)...)
	var receives atomic.Int64
	p.set(func(c *call) {
		switch c.action {
		case "GetQueueAttributes":
			c.edit(func(attributes map[string]any) {
				if attributes["ApproximateNumberOfMessages"] != "0" {
					attributes["ApproximateNumberOfMessages"] = "1"
				}
			})
		case "ReceiveMessage":
			n := receives.Add(1)
			if n == 2 || n == 3 {
				c.reply(http.StatusOK, "{}")
			}
		}
	})
	result := drainOf(t, open(t, p.address), brokertest.Store(t), queue)
	require.EqualValues(t, 100, result.Staged)
}

// oldCounts has SQS count deleted messages for longer than a batch stays hidden.
func (e *emulator) oldCounts(t *testing.T) {
	queue, p := e.queue(t, "", nil), e.proxy(t)
	e.send(t, queue, 1, numbered(0, 20)...)
	var firstDelete atomic.Pointer[time.Time]
	p.set(func(c *call) {
		if c.action == "DeleteMessageBatch" {
			firstDelete.CompareAndSwap(nil, new(time.Now()))
		} else if at := firstDelete.Load(); c.action == "GetQueueAttributes" && at != nil && time.Since(*at) < 12*time.Second {
			c.edit(func(attributes map[string]any) {
				attributes["ApproximateNumberOfMessages"], attributes["ApproximateNumberOfMessagesNotVisible"] = "15", "5"
			})
		}
	})
	result := drainOf(t, open(t, p.address), brokertest.Store(t), queue)
	require.EqualValues(t, 20, result.Staged)
	require.Empty(t, result.Blocked)
	require.NotContains(t, result.Said, "stay in the queue")
}

// emptyByChance has SQS count none of the messages yet, and answer a long poll with nothing.
func (e *emulator) emptyByChance(t *testing.T) {
	queue, p := e.queue(t, "", nil), e.proxy(t)
	e.send(t, queue, 1, numbered(0, 20)...)
	var receives atomic.Int64
	p.set(func(c *call) {
		switch c.action {
		case "GetQueueAttributes":
			c.edit(func(attributes map[string]any) { attributes["ApproximateNumberOfMessages"] = "0" })
		case "ReceiveMessage":
			n := receives.Add(1)
			if n == 1 {
				c.reply(http.StatusOK, "{}")
			}
		}
	})
	result := drainOf(t, open(t, p.address), brokertest.Store(t), queue)
	require.EqualValues(t, 20, result.Staged)
}

// producers never let the queue be empty.
func (e *emulator) producers(t *testing.T) {
	queue, p := e.queue(t, "", nil), e.proxy(t)
	e.send(t, queue, 1, numbered(0, 50)...)
	p.set(func(c *call) {
		for i := 0; c.action == "DeleteMessageBatch" && i < 10; i++ {
			_, err := e.app.SendMessage(t.Context(), &awssqs.SendMessageInput{QueueUrl: e.url(queue), MessageBody: new("new")})
			assert.NoError(t, err)
		}
	})
	st := brokertest.Store(t)
	result := drainOf(t, open(t, p.address), st, queue)
	require.Contains(t, result.Said, "Older ones may remain")
	require.Subset(t, brokertest.Replayed(t, st), numbered(0, 50))
	require.NotZero(t, e.backlog(t, queue))
}

func (e *emulator) relay(t *testing.T) {
	queue := e.queue(t, ".fifo", nil)
	relaytest.Run(t, open(t, e.address), brokertest.Store(t), drain.Options{Topics: []string{queue}}, func(values []string) { e.send(t, queue, 1, values...) })
}
