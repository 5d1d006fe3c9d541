package sqs

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"strconv"
	"strings"
	"time"

	awssqs "github.com/aws/aws-sdk-go-v2/service/sqs"
	"github.com/aws/aws-sdk-go-v2/service/sqs/types"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/broker/sqs/sqsconn"
	"github.com/spillway/spillway/internal/concurrent"
	"github.com/spillway/spillway/internal/text"
	"github.com/spillway/spillway/source"
)

// A drain hides messages for the queue's own visibility time-out, within these
// bounds: long enough to renew, and short enough to wait for after a crash.
const minHideFor, maxHideFor = 5 * time.Second, 30 * time.Second

// defaultReceives is the maxReceiveCount of a redrive policy that gives none.
const defaultReceives = "10"

// state is what a queue's attributes showed at one look.
type state struct {
	visible, inFlight, delayed int64
	visibility, retention      time.Duration
	// deadLetters is where the redrive policy moves a message that has had maxReceives, or "".
	deadLetters string
	maxReceives int64
	// at is the time of the look. For unconsumed before it, every look found messages waiting, no fewer than before, and none in flight.
	at         time.Time
	unconsumed time.Duration
}

func (q state) hideFor() time.Duration { return min(max(q.visibility, minHideFor), maxHideFor) }

func (s *Source) readState(ctx context.Context, queue string) (q state, _ error) {
	url, err := s.client.URL(ctx, queue)
	if err != nil {
		return q, s.failure("find", queue, err)
	}
	out, err := s.client.GetQueueAttributes(ctx, &awssqs.GetQueueAttributesInput{QueueUrl: url, AttributeNames: []types.QueueAttributeName{types.QueueAttributeNameAll}})
	if err != nil {
		return q, s.failure("count", queue, sqsconn.Explain("GetQueueAttributes", queue, err))
	}
	number := func(name types.QueueAttributeName) int64 {
		n, bad := strconv.ParseInt(out.Attributes[string(name)], 10, 64)
		if bad != nil && name != types.QueueAttributeNameMessageRetentionPeriod { // An emulator may have no retention.
			err = fmt.Errorf("the answer lacks %s: check the endpoint", name)
		}
		return n
	}
	q = state{
		visible:    number(types.QueueAttributeNameApproximateNumberOfMessages),
		inFlight:   number(types.QueueAttributeNameApproximateNumberOfMessagesNotVisible),
		delayed:    number(types.QueueAttributeNameApproximateNumberOfMessagesDelayed),
		visibility: time.Duration(number(types.QueueAttributeNameVisibilityTimeout)) * time.Second,
		retention:  time.Duration(number(types.QueueAttributeNameMessageRetentionPeriod)) * time.Second,
	}
	errPolicy := q.readPolicy(out.Attributes[string(types.QueueAttributeNameRedrivePolicy)])
	if err := cmp.Or(err, errPolicy); err != nil {
		return q, s.failure("count", queue, err)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	q.at = time.Now()
	if last := s.seen[queue]; last.visible > 0 && q.visible >= last.visible && last.inFlight+q.inFlight == 0 {
		q.unconsumed = last.unconsumed + q.at.Sub(last.at)
	}
	s.seen[queue] = q
	return q, nil
}

// readPolicy fails for a redrive policy that it does not understand, which must not pass for none.
func (q *state) readPolicy(attribute string) error {
	if attribute == "" {
		return nil
	}
	var policy struct {
		DeadLetterTargetArn string
		MaxReceiveCount     json.Number
	}
	err := json.Unmarshal([]byte(attribute), &policy)
	if err == nil {
		q.deadLetters = policy.DeadLetterTargetArn[strings.LastIndex(policy.DeadLetterTargetArn, ":")+1:]
		q.maxReceives, err = strconv.ParseInt(cmp.Or(policy.MaxReceiveCount.String(), defaultReceives), 10, 64)
	}
	if err != nil || q.deadLetters == "" || q.maxReceives < 1 {
		return fmt.Errorf("its redrive policy is not as SQS writes one (%s), so what a receive would cost is unknown: check the endpoint, or set the policy again", text.Clip(text.Safe(attribute), 300))
	}
	return nil
}

// lastState returns the last look at a queue, or else a new one.
func (s *Source) lastState(ctx context.Context, queue string) (state, error) {
	s.mu.Lock()
	q, ok := s.seen[queue]
	s.mu.Unlock()
	if ok {
		return q, nil
	}
	return s.readState(ctx, queue)
}

// Waiting returns about how many messages are visible.
func (s *Source) Waiting(ctx context.Context, topic string) (int64, error) {
	q, err := s.readState(ctx, topic)
	return q.visible, err
}

// Backlog returns SQS's approximate counts. It knows neither consumers, nor running totals, nor ages.
func (s *Source) Backlog(ctx context.Context, _ string, topics []string) (map[spillway.Partition]source.Backlog, error) {
	states, err := concurrent.Map(ctx, maxCalls, topics, func(ctx context.Context, _ int, topic string) (state, error) { return s.readState(ctx, topic) })
	if err != nil {
		return nil, err
	}
	all := map[spillway.Partition]source.Backlog{}
	for i, q := range states {
		all[spillway.Partition{Topic: topics[i]}] = source.Backlog{Ready: q.visible, InFlight: &q.inFlight, Delayed: &q.delayed}
	}
	return all, nil
}

// Retention returns each queue's MessageRetentionPeriod.
func (s *Source) Retention(ctx context.Context, topics []string) (map[string]source.Retention, error) {
	all := map[string]source.Retention{}
	for _, topic := range topics {
		q, err := s.lastState(ctx, topic)
		if err != nil {
			return all, err
		}
		if q.retention > 0 {
			all[topic] = source.Retention{Time: q.retention, Bytes: -1}
		}
	}
	return all, nil
}

// Terms warns of a redrive policy.
func (s *Source) Terms(ctx context.Context, topic string) (source.Terms, error) {
	q, err := s.lastState(ctx, topic)
	terms := source.Terms{Hidden: q.hideFor(), CountAge: time.Minute, Most: maxBatch, DeadLetters: q.deadLetters, MostReceives: q.maxReceives, Receives: sqsconn.Receives}
	if q.deadLetters != "" {
		terms.Warnings = []string{fmt.Sprintf("Queue %s has a redrive policy: %s. Look there afterwards.", text.Safe(topic), q.redriveRisk())}
	}
	return terms, err
}

func (q state) redriveRisk() string {
	return fmt.Sprintf("a drain's receive counts like any other, and a message that has had %s goes to queue %s instead of to the drain",
		text.Plural(q.maxReceives, "receive"), text.Safe(q.deadLetters))
}
