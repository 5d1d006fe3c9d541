package sqs

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	awssqs "github.com/aws/aws-sdk-go-v2/service/sqs"
	"github.com/aws/aws-sdk-go-v2/service/sqs/types"

	"github.com/spillway/spillway/internal/broker/sqs/sqsconn"
	"github.com/spillway/spillway/internal/concurrent"
	"github.com/spillway/spillway/source"
)

// batch is the messages of one Receive. It keeps them hidden until they are deleted or given back.
type batch struct {
	client  *sqsconn.Client
	queue   string
	url     *string
	hideFor time.Duration
	// limited means that the queue has a redrive policy.
	limited bool
	// stopRenewing returns once no renewal is under way.
	stopRenewing func()
	givenBack    atomic.Bool

	mu sync.Mutex
	// handles has the latest receipt handle of each message that is not deleted yet, by its ID.
	handles map[string]*string
}

func newBatch(client *sqsconn.Client, queue string, url *string, q state) *batch {
	hideFor := q.hideFor()
	ctx, cancel := context.WithCancel(context.Background())
	var renewing sync.WaitGroup
	b := &batch{client: client, queue: queue, url: url, hideFor: hideFor, limited: q.maxReceives > 0, handles: map[string]*string{}}
	b.stopRenewing = func() {
		cancel()
		renewing.Wait()
	}
	renewing.Go(func() {
		for concurrent.Sleep(ctx, hideFor/3) == nil {
			b.hide(ctx, hideFor)
		}
	})
	return b
}

// add reports whether the message is new to the batch.
func (b *batch) add(m *types.Message) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	id := aws.ToString(m.MessageId)
	_, had := b.handles[id]
	b.handles[id] = m.ReceiptHandle
	return !had
}

// inCalls passes the messages that are held to call, as many at a time as SQS takes, in parallel.
func (b *batch) inCalls(call func(ids []string, handles map[string]*string) error) error {
	b.mu.Lock()
	handles := maps.Clone(b.handles)
	b.mu.Unlock()
	calls := slices.Collect(slices.Chunk(slices.Collect(maps.Keys(handles)), sqsconn.PerCall))
	return concurrent.Each(maxCalls, calls, func(_ int, ids []string) error { return call(ids, handles) })
}

// hide sets how much longer the messages stay hidden. If that fails, they come back when their time is up, and none is lost.
func (b *batch) hide(ctx context.Context, d time.Duration) {
	_ = b.inCalls(func(ids []string, handles map[string]*string) error {
		in := &awssqs.ChangeMessageVisibilityBatchInput{QueueUrl: b.url}
		for i, id := range ids {
			in.Entries = append(in.Entries, types.ChangeMessageVisibilityBatchRequestEntry{Id: aws.String(strconv.Itoa(i)), ReceiptHandle: handles[id], VisibilityTimeout: int32(d.Seconds())})
		}
		_, err := b.client.ChangeMessageVisibilityBatch(ctx, in)
		return err
	})
}

func (b *batch) giveBack() {
	b.givenBack.Store(true)
	b.stopRenewing()
	ctx, cancel := context.WithTimeout(context.Background(), gracePeriod)
	defer cancel()
	b.hide(ctx, 0)
}

// acknowledge deletes the messages. After a failure, another call deletes those that are left.
func (b *batch) acknowledge(ctx context.Context) error {
	if b.givenBack.Load() {
		return errors.New("the messages have been given back")
	}
	err := b.inCalls(func(ids []string, handles map[string]*string) error { return b.delete(ctx, ids, handles) })
	if err == nil {
		b.stopRenewing()
	}
	return err
}

func (b *batch) delete(ctx context.Context, ids []string, handles map[string]*string) error {
	in, left := &awssqs.DeleteMessageBatchInput{QueueUrl: b.url}, map[string]string{}
	for i, id := range ids {
		entry := strconv.Itoa(i)
		in.Entries, left[entry] = append(in.Entries, types.DeleteMessageBatchRequestEntry{Id: &entry, ReceiptHandle: handles[id]}), id
	}
	out, err := b.client.DeleteMessageBatch(ctx, in)
	if err != nil {
		return sqsconn.Explain("DeleteMessage", b.queue, err)
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	forget := func(entry *string) {
		delete(b.handles, left[aws.ToString(entry)])
		delete(left, aws.ToString(entry))
	}
	for _, e := range out.Successful {
		forget(e.Id)
	}
	for _, e := range out.Failed {
		if isStale(e) { // It is deleted already, or will be delivered again under the same ID.
			forget(e.Id)
		} else {
			err = sqsconn.Explain("DeleteMessage", b.queue, sqsconn.EntryError(e))
		}
	}
	if err == nil && len(left) > 0 {
		return fmt.Errorf("%w: its answer left a message out", source.ErrUnavailable)
	}
	return err
}

// isStale reports whether a receipt handle is no longer good. A FIFO queue calls an expired one an invalid parameter.
func isStale(e types.BatchResultErrorEntry) bool {
	code := aws.ToString(e.Code)
	return code == "ReceiptHandleIsInvalid" || code == "InvalidParameterValue"
}
