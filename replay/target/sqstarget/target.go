// Package sqstarget delivers records to an Amazon SQS queue, standard or FIFO.
package sqstarget

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	awssqs "github.com/aws/aws-sdk-go-v2/service/sqs"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/broker/adapter"
	"github.com/spillway/spillway/internal/broker/awsconn"
	"github.com/spillway/spillway/internal/broker/sqs/sqsconn"
	"github.com/spillway/spillway/replay/target"
	"github.com/spillway/spillway/replay/target/internal/shape"
	"github.com/spillway/spillway/source"
	"github.com/spillway/spillway/source/sqs"
)

// callBytes is what one call may carry at any version of SQS. A larger message goes alone.
const callBytes = 256 << 10

// refusals are the codes with which SQS refuses a message for what it holds.
var refusals = []string{"InvalidMessageContents", "InvalidParameterValue", "InvalidAttributeName", "InvalidAttributeValue", "BatchRequestTooLong", "MessageTooLong"}

// Target sends to one queue, which must exist.
type Target struct {
	client *sqsconn.Client
	queue  string
}

var (
	_ target.Batcher       = (*Target)(nil)
	_ target.Checker       = (*Target)(nil)
	_ target.PointerKeeper = (*Target)(nil)
)

// New returns a target for the queue in the address, as in sqs://eu-west-1/orders. It does not connect yet.
func New(ctx context.Context, c sqs.Config) (*Target, error) {
	a, err := sqsconn.Parse(c.Address)
	if err != nil {
		return nil, err
	}
	if a.Name == "" {
		return nil, errors.New("name the queue too, as in sqs://eu-west-1/orders")
	}
	if err := sqsconn.CheckName(a.Name); err != nil {
		return nil, err
	}
	client, err := sqsconn.New(ctx, a, c.Credentials)
	if err != nil {
		return nil, err
	}
	return &Target{client, a.Name}, nil
}

// Check fails unless the queue exists.
func (t *Target) Check(ctx context.Context) error {
	_, err := t.client.URL(ctx, t.queue)
	return t.failure(err)
}

// KeepsPointers is true: a pointer keeps its body and its attribute, so an extended client fetches the payload.
func (*Target) KeepsPointers() bool { return true }

// BatchSize is the most that SQS takes in one call.
func (t *Target) BatchSize() int { return sqsconn.PerCall }

// Deliver sends one message.
func (t *Target) Deliver(ctx context.Context, d *target.Delivery) error {
	return shape.Only(t.DeliverBatch(ctx, []*target.Delivery{d}))
}

// DeliverBatch sends the messages, in as few calls as their size allows.
func (t *Target) DeliverBatch(ctx context.Context, batch []*target.Delivery) []error {
	errs, entries := make([]error, len(batch)), make([]*sqsconn.Entry, len(batch))
	calls, size := [][]int{nil}, 0
	for i, d := range batch {
		e, err := sqsconn.NewEntry(&d.Record, d.IdempotencyKey, sqsconn.IsFIFO(t.queue))
		if err != nil {
			errs[i] = spillway.Rejected.Wrap(err)
			continue
		}
		size += e.Size()
		if size > callBytes || len(calls[len(calls)-1]) == sqsconn.PerCall {
			calls, size = append(calls, nil), e.Size()
		}
		e.Id, entries[i], calls[len(calls)-1] = aws.String(strconv.Itoa(i)), e, append(calls[len(calls)-1], i)
	}
	try := func(indexes []int) (int, error) { return shape.Unknown, t.send(ctx, entries, indexes, errs) }
	shape.Split(errs, try, calls...)
	for i, e := range entries { // Spillway's labels may have taken a message over the queue's own limit of size.
		if e != nil && errs[i] != nil && spillway.ClassOf(errs[i]) == spillway.Rejected && e.HasLabels() {
			e.DropLabels()
			shape.Split(errs, try, []int{i})
		}
	}
	return shape.Results(errs)
}

// send makes one call. If that succeeds, it notes in errs how each entry fared.
func (t *Target) send(ctx context.Context, entries []*sqsconn.Entry, indexes []int, errs []error) error {
	url, err := t.client.URL(ctx, t.queue)
	if err != nil {
		return t.failure(err)
	}
	in := &awssqs.SendMessageBatchInput{QueueUrl: url}
	for _, i := range indexes {
		in.Entries = append(in.Entries, entries[i].SendMessageBatchRequestEntry)
	}
	// Replay does the retrying, so that its breaker sees each failure.
	out, err := t.client.SendMessageBatch(ctx, in, func(o *awssqs.Options) { o.Retryer = aws.NopRetryer{} })
	if err != nil {
		return t.failure(sqsconn.Explain("SendMessage", t.queue, err))
	}
	results := map[string]error{}
	for _, e := range out.Successful {
		results[aws.ToString(e.Id)] = nil
	}
	for _, e := range out.Failed {
		results[aws.ToString(e.Id)] = sqsconn.Explain("SendMessage", t.queue, sqsconn.EntryError(e))
	}
	for _, i := range indexes {
		err, answered := results[*entries[i].Id]
		if !answered {
			err = fmt.Errorf("%w: its answer left the message out", source.ErrUnavailable)
		}
		errs[i] = t.failure(err)
	}
	return nil
}

func (t *Target) failure(err error) error {
	class, code := adapter.ClassOf(err), awsconn.Code(err)
	switch {
	case adapter.IsUnknownTopic(err):
		err = errors.New("there is no such queue: check the name, the region and the account, or create it")
	case class != spillway.Unavailable && slices.ContainsFunc(refusals, func(refusal string) bool { return strings.Contains(code, refusal) }):
		class = spillway.Rejected
	}
	return class.Wrap(adapter.Cannot("write to queue "+t.queue, t.client.Conn.String(), err))
}
