package sqs

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	awssqs "github.com/aws/aws-sdk-go-v2/service/sqs"
	"github.com/aws/aws-sdk-go-v2/service/sqs/types"
	"github.com/aws/smithy-go/middleware"
	smithyhttp "github.com/aws/smithy-go/transport/http"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/broker/sqs/sqsconn"
	"github.com/spillway/spillway/internal/record/pointer"
	"github.com/spillway/spillway/internal/text"
	"github.com/spillway/spillway/source"
)

const (
	// maxBatch, gatherBytes and gatherFor each end a batch.
	maxBatch    = 2000
	gatherBytes = 16 << 20
	gatherFor   = time.Second
	// maxCalls run at once. Each receive that brings messages starts up to fanOut more.
	maxCalls = 64
	fanOut   = 3
	// gracePeriod is how long calls may go on after a cancellation or Close.
	gracePeriod = 3 * time.Second
)

var errClosed = errors.New("the connection is closed")

// Receive takes up to limit messages, and 2,000 at most, those of a FIFO group in order. It waits a second for the
// first. They stay hidden until they are acknowledged, or go back at the queue's next Receive or at Close.
func (s *Source) Receive(ctx context.Context, topic string, limit int) ([]spillway.Record, func(context.Context) error, error) {
	q, err := s.lastState(ctx, topic)
	if err != nil {
		return nil, nil, err
	}
	url, err := s.client.URL(ctx, topic)
	if err != nil {
		return nil, nil, s.failure("find", topic, err)
	}
	s.mu.Lock()
	if s.closed {
		s.mu.Unlock()
		return nil, nil, s.failure("read", topic, errClosed)
	}
	if err := s.unanswered[topic]; err != nil {
		delete(s.unanswered, topic)
		s.mu.Unlock()
		return nil, nil, s.failure("read", topic, err)
	}
	b, last := newBatch(s.client, topic, url, q), s.held[topic]
	s.held[topic] = b
	s.mu.Unlock()
	if last != nil {
		last.giveBack()
	}
	records, err := b.gather(ctx, min(limit, maxBatch))
	if len(records) == 0 { // With records, a failure can wait for the next call: giving them back would cost each a receive.
		b.giveBack()
		return nil, func(context.Context) error { return nil }, s.failure("read", topic, cmp.Or(ctx.Err(), err))
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if errors.Is(err, source.ErrUnanswered) {
		s.unanswered[topic] = err
	}
	s.notePointers(topic, records)
	return records, func(ctx context.Context) error { return s.failure("delete from", topic, b.acknowledge(ctx)) }, nil
}

// gather receives in parallel. SQS hands out no more of a FIFO group while some of it is in flight, so
// a group's messages come in one answer, and the order of the answers does not matter.
func (b *batch) gather(ctx context.Context, want int) (records []spillway.Record, err error) {
	// A receive that is cut off may still hide messages, so those under way are let finish.
	calls, cancel := context.WithCancel(context.WithoutCancel(ctx))
	defer cancel()
	defer context.AfterFunc(ctx, func() { time.AfterFunc(gracePeriod, cancel) })()
	type answer struct {
		asked    int
		messages []types.Message
		err      error
	}
	answers := make(chan answer)
	var running, size int
	var began time.Time
	start := func(n int) {
		for ; n > 0 && want > 0 && running < maxCalls && ctx.Err() == nil; n-- {
			asked, first := min(want, sqsconn.PerCall), began.IsZero()
			want, running = want-asked, running+1
			go func() {
				messages, err := b.receive(calls, asked, first)
				answers <- answer{asked, messages, err}
			}()
		}
	}
	start(1)
	for running > 0 {
		a := <-answers
		running, want = running-1, want+a.asked-len(a.messages)
		if err == nil || errors.Is(a.err, source.ErrUnanswered) {
			err = a.err
		}
		if began.IsZero() {
			began = time.Now()
		}
		for i := range a.messages {
			isNew := b.add(&a.messages[i])
			if isNew {
				records = append(records, sqsconn.Record(&a.messages[i]))
				size += records[len(records)-1].Size()
			}
		}
		if len(a.messages) > 0 && err == nil && size < gatherBytes && time.Since(began) < gatherFor {
			start(fanOut)
		}
	}
	return records, err
}

// receive makes one call. Only a batch's first is a long poll: the others would wait for FIFO groups that the batch itself blocks.
func (b *batch) receive(ctx context.Context, n int, wait bool) ([]types.Message, error) {
	in := &awssqs.ReceiveMessageInput{
		QueueUrl: b.url, MaxNumberOfMessages: int32(n), VisibilityTimeout: int32(b.hideFor.Seconds()), WaitTimeSeconds: 1,
		MessageAttributeNames: []string{"All"}, MessageSystemAttributeNames: []types.MessageSystemAttributeName{types.MessageSystemAttributeNameAll},
	}
	if sqsconn.IsFIFO(b.queue) { // If the answer is lost, the SDK's retry gets the same messages.
		in.ReceiveRequestAttemptId = aws.String(rand.Text())
	}
	retryer := &receiveRetryer{fifo: sqsconn.IsFIFO(b.queue)}
	out, err := b.client.ReceiveMessage(ctx, in, func(o *awssqs.Options) {
		if b.limited {
			retryer.Retryer, o.Retryer = o.Retryer, retryer
		}
		if !wait {
			o.APIOptions = append(o.APIOptions, func(s *middleware.Stack) error { return s.Serialize.Add(noWait, middleware.After) })
		}
	})
	if b.limited && mayHaveReceived(err) {
		retryer.unconfirmed = err
	}
	if retryer.unconfirmed != nil && (err != nil || len(out.Messages) == 0) {
		return nil, fmt.Errorf("%w, and %w", sqsconn.Explain("ReceiveMessage", b.queue, retryer.unconfirmed), source.ErrUnanswered)
	}
	if err != nil {
		return nil, sqsconn.Explain("ReceiveMessage", b.queue, err)
	}
	return out.Messages, nil
}

// noWait turns a wait of 1 into 0. The SDK leaves a 0 out, and SQS then waits as long as the queue's own setting says.
var noWait = middleware.SerializeMiddlewareFunc("noWait", func(ctx context.Context, in middleware.SerializeInput, next middleware.SerializeHandler) (out middleware.SerializeOutput, m middleware.Metadata, _ error) {
	request := in.Request.(*smithyhttp.Request)
	body, err := io.ReadAll(request.GetStream())
	if err != nil {
		return out, m, err
	}
	body = bytes.Replace(body, []byte(`"WaitTimeSeconds":1`), []byte(`"WaitTimeSeconds":0`), 1)
	if in.Request, err = request.SetStream(bytes.NewReader(body)); err != nil {
		return out, m, err
	}
	return next.HandleSerialize(ctx, in)
})

// notePointers keeps a sentence for Advice about the first pointer that a queue hands out. The caller holds mu.
func (s *Source) notePointers(queue string, records []spillway.Record) {
	advice := s.pointers.Get(queue)
	if len(advice.All()) > 0 {
		return
	}
	for i := range records {
		if place, ok := pointer.Of(&records[i]); ok {
			advice.Add("Messages of queue %s only point to their payloads in S3, such as %s. The drain stages the pointers, and neither copies nor deletes the payloads: "+
				"keep the bucket's lifecycle rules from removing them. Replay them to an SQS queue, or give --send-pointers if the target fetches them itself.", text.Safe(queue), place)
			return
		}
	}
}

// Advice tells, once for each queue, that messages which were received hold only a pointer to their payload.
func (s *Source) Advice(_ context.Context, topic string) []string {
	return s.pointers.Get(topic).Unread()
}
