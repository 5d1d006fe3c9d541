package sqs_test

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"

	awssqs "github.com/aws/aws-sdk-go-v2/service/sqs"
	"github.com/aws/aws-sdk-go-v2/service/sqs/types"
	"github.com/stretchr/testify/require"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/record/jsonl"
	"github.com/spillway/spillway/internal/test/brokertest"
	"github.com/spillway/spillway/replay"
	"github.com/spillway/spillway/replay/target"
	"github.com/spillway/spillway/replay/target/sqstarget"
	"github.com/spillway/spillway/source/sqs"
)

func newTarget(t *testing.T, endpoint, queue string) *sqstarget.Target {
	t.Helper()
	to, err := sqstarget.New(t.Context(), sqs.Config{Address: addressOf(endpoint, queue)})
	require.NoError(t, err)
	return to
}

func delivery(offset int64, key []byte, value string, headers ...spillway.Header) *target.Delivery {
	return &target.Delivery{
		Record:         spillway.Record{Topic: "orders", Offset: offset, Key: key, Value: []byte(value), Headers: headers},
		IdempotencyKey: fmt.Sprint("key-", offset),
	}
}

// roundTrip sends a message with as many attributes as SQS allows through the store.
func (e *emulator) roundTrip(t *testing.T) {
	const body, trace = "a\r\n\t<é 😀>", "Root=1-5759e988-bd862e3fe1be46a994272793"
	attributes := map[string]types.MessageAttributeValue{
		"price":             {DataType: new("Number"), StringValue: new("1.5")},
		"count":             {DataType: new("Number.int"), StringValue: new("7")},
		"picture":           {DataType: new("Binary.png"), BinaryValue: []byte{0, 0xff}},
		"readable":          {DataType: new("Binary"), BinaryValue: []byte("text")},
		"sqs.receive-count": {DataType: new("String.own"), StringValue: new("mine")},
	}
	for len(attributes) < 10 {
		attributes[fmt.Sprint("a", len(attributes))] = types.MessageAttributeValue{DataType: new("String"), StringValue: new("é")}
	}
	for _, kind := range []string{"", ".fifo"} {
		options := map[string]string{}
		if kind != "" {
			options["ContentBasedDeduplication"] = "true"
		}
		queue, side := e.queue(t, kind, options), e.queue(t, kind, options)
		original, err := e.app.SendMessage(t.Context(), &awssqs.SendMessageInput{
			QueueUrl: e.url(queue), MessageBody: new(body), MessageAttributes: attributes, MessageGroupId: new("tenant"),
			MessageSystemAttributes: map[string]types.MessageSystemAttributeValue{"AWSTraceHeader": {DataType: new("String"), StringValue: new(trace)}},
		})
		require.NoError(t, err)
		st := brokertest.Store(t)
		drainOf(t, open(t, e.address), st, queue)
		var staged spillway.Record
		to := newTarget(t, e.endpoint, side)
		_, err = replay.Run(t.Context(), st, target.Func(func(ctx context.Context, d *target.Delivery) error {
			staged = d.Record
			return to.Deliver(ctx, d)
		}), replay.Options{Spill: queue})
		require.NoError(t, err)
		require.Equal(t, *original.MessageId, staged.NativeID)
		require.Equal(t, "tenant", string(staged.Key))
		copies := e.consume(t, side)
		require.Equal(t, []string{body}, bodiesOf(copies))
		require.Equal(t, attributes, copies[0].MessageAttributes)
		require.Subset(t, copies[0].Attributes, map[string]string{"MessageGroupId": "tenant", "AWSTraceHeader": trace})
	}
}

func (e *emulator) foreignRecords(t *testing.T) {
	queue := e.queue(t, ".fifo", map[string]string{"ContentBasedDeduplication": "true"})
	to := newTarget(t, e.endpoint, queue)
	odd := []spillway.Header{{Key: "twice", Value: []byte("2")}, {Key: "null"}, {Key: "empty", Value: []byte{}}, {Key: "a b", Value: []byte("1")}, {Key: "AWS.x", Value: []byte("1")}}
	batch := []*target.Delivery{
		delivery(0, []byte("a"), "same"), delivery(1, nil, "same"),
		delivery(2, []byte("no group \xff"), "odd", append([]spillway.Header{{Key: "twice", Value: []byte("1")}}, odd...)...),
		delivery(3, nil, ""), delivery(4, nil, "\xff"), delivery(5, nil, "\x00"), delivery(6, nil, strings.Repeat("x", 1<<20+1)),
		delivery(7, []byte("b"), strings.Repeat("x", 1<<20)),
	}
	for range 2 { // The second time, the queue drops them all.
		for i, err := range to.DeliverBatch(t.Context(), batch) {
			if i >= 3 && i <= 6 {
				require.Equal(t, spillway.Rejected, spillway.ClassOf(err), "record %d: %v", i, err)
			} else {
				require.NoError(t, err)
			}
		}
	}
	require.NoError(t, to.Deliver(t.Context(), delivery(8, []byte("a"), "same")))
	copies := e.consume(t, queue)
	require.Len(t, copies, 5)
	m := copies[slices.Index(bodiesOf(copies), "odd")]
	require.Equal(t, "1", *m.MessageAttributes["twice"].StringValue)
	require.Equal(t, batch[2].Key, m.MessageAttributes["spillway.key"].BinaryValue)
	overflow, err := jsonl.ParseHeaders([]byte(*m.MessageAttributes["spillway.headers"].StringValue))
	require.NoError(t, err)
	require.Equal(t, odd, overflow)
}

func (e *emulator) refusals(t *testing.T) {
	p := e.proxy(t)
	queue := e.queue(t, "", nil)
	to := newTarget(t, p.endpoint, queue)
	require.NoError(t, to.Check(t.Context()))
	require.Equal(t, spillway.Misconfigured, spillway.ClassOf(newTarget(t, e.endpoint, "nowhere").Check(t.Context())))
	var delivered []string
	for _, c := range []struct {
		rule func(*call)
		want [2]spillway.Class
	}{
		{func(c *call) { c.refuse("AccessDenied") }, [2]spillway.Class{spillway.Misconfigured, spillway.Misconfigured}},
		{func(c *call) { c.refuse("RequestThrottled") }, [2]spillway.Class{spillway.Unavailable, spillway.Unavailable}},
		{func(c *call) { c.reply(http.StatusOK, "{}") }, [2]spillway.Class{spillway.Unavailable, spillway.Unavailable}},
		{func(c *call) { c.failFirst("InternalError", false) }, [2]spillway.Class{spillway.Unavailable}},
		{func(c *call) {
			if strings.Contains(string(c.body), "first") {
				c.refuse("InvalidParameterValue")
			}
		}, [2]spillway.Class{spillway.Rejected}},
		{func(c *call) { // Only without the labels are they within the queue's limit of size.
			if strings.Contains(string(c.body), "spillway.id") {
				c.failFirst("InvalidParameterValue", true)
			}
		}, [2]spillway.Class{}},
	} {
		p.set(c.rule)
		batch := []*target.Delivery{delivery(0, nil, "first"), delivery(1, nil, "second")}
		errs := append(to.DeliverBatch(t.Context(), batch), nil, nil)
		var got [2]spillway.Class
		for i, d := range batch {
			if errs[i] != nil {
				got[i] = spillway.ClassOf(errs[i])
			} else {
				delivered = append(delivered, string(d.Value))
			}
		}
		require.Equal(t, c.want, got, "%v", errs)
	}
	require.ElementsMatch(t, delivered, bodiesOf(e.consume(t, queue)))
}
