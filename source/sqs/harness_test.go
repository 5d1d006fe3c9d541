package sqs_test

import (
	"fmt"
	"maps"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/credentials"
	awssqs "github.com/aws/aws-sdk-go-v2/service/sqs"
	"github.com/aws/aws-sdk-go-v2/service/sqs/types"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/spillway/spillway/internal/test/brokertest"
	"github.com/spillway/spillway/internal/test/sourcetest"
	"github.com/spillway/spillway/internal/test/testserver"
	"github.com/spillway/spillway/source"
	"github.com/spillway/spillway/source/sqs"
)

const secret = "not-a-real-secret"

func TestMain(m *testing.M) { os.Exit(testserver.Main(m)) }

type emulator struct {
	endpoint, address string
	app               *awssqs.Client
	queues            atomic.Int64
}

func newEmulator(t testing.TB) *emulator {
	testserver.AWSLogin(t, secret)
	e := &emulator{endpoint: testserver.ElasticMQ(t)}
	e.address = addressOf(e.endpoint, "")
	e.app = awssqs.New(awssqs.Options{Region: "eu-west-1", BaseEndpoint: &e.endpoint, Credentials: credentials.NewStaticCredentialsProvider("app", secret, "")})
	return e
}

func addressOf(endpoint, queue string) string {
	return strings.TrimSuffix("sqs://eu-west-1/"+queue, "/") + "?endpoint=" + endpoint
}

func TestEmulator(t *testing.T) {
	e := newEmulator(t)
	testserver.Spillway(t) // Built first, so that the build does not delay the tests that depend on time-outs.
	tests := map[string]func(*testing.T){
		"incident": e.incident, "commands": e.commands, "live": e.live, "held group": e.heldGroup, "renewal": e.renewal, "short polls": e.shortPolls,
		"failed deletes": e.failedDeletes, "low counts": e.lowCounts, "producers": e.producers, "relay": e.relay,
		"old counts": e.oldCounts, "empty by chance": e.emptyByChance,
		"failing store": e.failingStore, "lost answers": e.lostAnswers, "outage": e.outage, "used up": e.usedUp, "odd policy": e.oddPolicy, "pointers": e.pointers,
		"round trip": e.roundTrip, "foreign records": e.foreignRecords, "refusals": e.refusals, "dead letters": e.deadLetters,
	}
	for _, kind := range []string{"", ".fifo"} {
		tests["conformance"+kind] = func(t *testing.T) {
			sourcetest.RunQueue(t, sourcetest.QueueHarness{
				Unordered:    kind == "",
				SmallBatches: kind == ".fifo", // One group gives ten messages at a time.
				Open:         func(t *testing.T) source.Queue { return open(t, e.address) },
				Queue: func(t *testing.T, values []string) string {
					name := e.queue(t, kind, nil)
					e.send(t, name, 1, values...)
					return name
				},
			})
		}
	}
	// Most of them wait for a time-out of the queue's, so they all run at once, whatever the number of cores.
	done := make(chan bool)
	for name, test := range tests {
		go func() { done <- t.Run(name, test) }()
	}
	for range tests {
		<-done
	}
}

// queue creates a queue whose name ends in kind, which is "" or ".fifo".
func (e *emulator) queue(t testing.TB, kind string, attributes map[string]string) string {
	t.Helper()
	name, all := fmt.Sprint("orders-", e.queues.Add(1), kind), map[string]string{"VisibilityTimeout": "5"}
	maps.Copy(all, attributes)
	if kind != "" {
		all["FifoQueue"] = "true"
	}
	_, err := e.app.CreateQueue(t.Context(), &awssqs.CreateQueueInput{QueueName: &name, Attributes: all})
	require.NoError(t, err)
	return name
}

func (e *emulator) url(queue string) *string {
	return aws.String(e.endpoint + "/000000000000/" + queue)
}

var sent atomic.Int64

// callers is how many calls the application makes at once, to a queue with many groups.
const callers = 10

// send deals the bodies out to so many groups, if the queue has groups.
func (e *emulator) send(t testing.TB, queue string, groups int, bodies ...string) {
	t.Helper()
	var byCaller [callers][]types.SendMessageBatchRequestEntry
	for i, body := range bodies {
		entry := types.SendMessageBatchRequestEntry{Id: aws.String(strconv.Itoa(i)), MessageBody: &body}
		if strings.HasSuffix(queue, ".fifo") {
			entry.MessageGroupId, entry.MessageDeduplicationId = aws.String(fmt.Sprint("group-", i%groups)), aws.String(fmt.Sprint(sent.Add(1)))
		}
		byCaller[i%groups%callers] = append(byCaller[i%groups%callers], entry)
	}
	var senders sync.WaitGroup
	for _, entries := range byCaller {
		senders.Go(func() {
			for some := range slices.Chunk(entries, 10) {
				out, err := e.app.SendMessageBatch(t.Context(), &awssqs.SendMessageBatchInput{QueueUrl: e.url(queue), Entries: some})
				if !assert.NoError(t, err) || !assert.Empty(t, out.Failed) {
					return
				}
			}
		})
	}
	senders.Wait()
	if t.Failed() {
		t.FailNow()
	}
}

func numbered(from, to int) (bodies []string) {
	for i := from; i < to; i++ {
		bodies = append(bodies, fmt.Sprintf("%0200d", i))
	}
	return bodies
}

// hold receives as the application would, and keeps the messages for an hour.
func (e *emulator) hold(t *testing.T, queue string, most int32) []types.Message {
	t.Helper()
	out, err := e.app.ReceiveMessage(t.Context(), &awssqs.ReceiveMessageInput{
		QueueUrl: e.url(queue), MaxNumberOfMessages: most, VisibilityTimeout: 3600,
		MessageAttributeNames: []string{"All"}, MessageSystemAttributeNames: []types.MessageSystemAttributeName{"All"},
	})
	require.NoError(t, err)
	return out.Messages
}

func (e *emulator) delete(t *testing.T, queue string, messages []types.Message) {
	t.Helper()
	in := &awssqs.DeleteMessageBatchInput{QueueUrl: e.url(queue)}
	for i, m := range messages {
		in.Entries = append(in.Entries, types.DeleteMessageBatchRequestEntry{Id: aws.String(strconv.Itoa(i)), ReceiptHandle: m.ReceiptHandle})
	}
	out, err := e.app.DeleteMessageBatch(t.Context(), in)
	require.NoError(t, err)
	require.Empty(t, out.Failed)
}

// consume receives and deletes all that is visible, and returns each group's messages in the order in which they came.
func (e *emulator) consume(t *testing.T, queue string) (all []types.Message) {
	t.Helper()
	var mu sync.Mutex
	consumer := func(t *testing.T) {
		for messages := e.hold(t, queue, 10); len(messages) > 0; messages = e.hold(t, queue, 10) {
			mu.Lock()
			all = append(all, messages...)
			mu.Unlock()
			e.delete(t, queue, messages)
		}
	}
	var consumers sync.WaitGroup
	for range callers {
		consumers.Go(func() { t.Run("consumer", consumer) })
	}
	consumers.Wait()
	return all
}

// backlog is the emulator's own count of visible, hidden and delayed messages.
func (e *emulator) backlog(t *testing.T, queue string) (total int) {
	t.Helper()
	out, err := e.app.GetQueueAttributes(t.Context(), &awssqs.GetQueueAttributesInput{QueueUrl: e.url(queue), AttributeNames: []types.QueueAttributeName{"All"}})
	require.NoError(t, err)
	for _, name := range []string{"", "NotVisible", "Delayed"} {
		n, err := strconv.Atoi(out.Attributes["ApproximateNumberOfMessages"+name])
		require.NoError(t, err)
		total += n
	}
	return total
}

func bodiesOf(messages []types.Message) (bodies []string) {
	for _, m := range messages {
		bodies = append(bodies, *m.Body)
	}
	return bodies
}

func open(t testing.TB, address string) *sqs.Source {
	t.Helper()
	src, err := sqs.Open(t.Context(), sqs.Config{Address: address})
	return brokertest.Closing(t, src, err)
}
