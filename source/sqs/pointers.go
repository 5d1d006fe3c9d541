package sqs

import (
	"context"
	"fmt"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/record/pointer"
	"github.com/spillway/spillway/internal/text"
)

// notePointers keeps a sentence for Advice about the first pointer that a queue hands out. The caller holds mu.
func (s *Source) notePointers(queue string, records []spillway.Record) {
	if _, noted := s.pointers[queue]; noted {
		return
	}
	for i := range records {
		if place, ok := pointer.Of(&records[i]); ok {
			s.pointers[queue] = []string{fmt.Sprintf("Messages of queue %s only point to their payloads in S3, such as %s. The drain stages the pointers, and neither copies nor deletes the payloads: "+
				"keep the bucket's lifecycle rules from removing them. Replay them to an SQS queue, or give --send-pointers if the target fetches them itself.", text.Safe(queue), place)}
			return
		}
	}
}

// Advice tells, once for each queue, that messages which were received hold only a pointer to their payload.
func (s *Source) Advice(_ context.Context, topic string) []string {
	s.mu.Lock()
	defer s.mu.Unlock()
	advice, noted := s.pointers[topic]
	if noted {
		s.pointers[topic] = nil
	}
	return advice
}
