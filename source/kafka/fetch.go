package kafka

import (
	"context"
	"errors"
	"fmt"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/source"
)

var errEmptyAnswer = errors.New("it sent an empty answer")

// cursor is where the last fetch of a partition ended. Given the epoch of the
// leader that wrote the last batch, a broker can tell that its log was cut
// back, even if it has since grown past that offset again.
type cursor struct {
	topicID string
	next    int64
	epoch   int32
}

// Fetch makes one trip to the partition's leader, and emits the committed
// records from want.From on in pieces of about 2 MB. Offsets before the log's
// start come as one lost batch. An error of emit is returned as it is.
func (s *Source) Fetch(ctx context.Context, p source.Partition, want spillway.Range, emit func(source.Batch) error) error {
	answer, start, err := s.fetch(ctx, p, want, s.config.FetchMaxBytes)
	if err != nil {
		return err
	}
	if answer == nil {
		return emit(source.Batch{Range: spillway.Range{From: want.From, To: min(start, want.To)}, Lost: true})
	}

	d := newDecoder(p.Partition, want, answer.AbortedTransactions, s.decompressor, emit)
	if err := d.run(ctx, answer.RecordBatches); err != nil {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.cursors[p.Partition] = cursor{p.TopicID, d.next, d.epoch}
	return nil
}

// fetch returns an answer with at least one whole batch, or else the log's start, which is past want.From.
func (s *Source) fetch(ctx context.Context, p source.Partition, want spillway.Range, maxBytes int) (answer *kmsg.FetchResponseTopicPartition, start int64, err error) {
	if want.From < 0 || want.Len() == 0 {
		return nil, 0, fmt.Errorf("cannot read %s from offset %d up to %d: the range holds no offset", p.Partition, want.From, want.To)
	}
	stale := false
	err = s.retry(ctx, fmt.Sprintf("read %s at offset %d", p.Partition, want.From), func(ctx context.Context) (err error) {
		answer, err = s.fetchOnce(ctx, p, want, maxBytes, stale)
		stale = true
		if errors.Is(err, kerr.OffsetOutOfRange) {
			start, err = s.startPast(ctx, p, want)
		}
		return err
	})
	return answer, start, err
}

// fetchOnce returns an answer that holds at least one whole batch, or fails.
func (s *Source) fetchOnce(ctx context.Context, p source.Partition, want spillway.Range, maxBytes int, stale bool) (*kmsg.FetchResponseTopicPartition, error) {
	topicID, at, err := s.locate(ctx, p, stale)
	if err != nil {
		return nil, err
	}
	part := kmsg.NewFetchRequestTopicPartition()
	part.Partition = p.Number
	part.FetchOffset = want.From
	part.CurrentLeaderEpoch = at.epoch
	part.PartitionMaxBytes = int32(maxBytes)
	s.mu.Lock()
	if c := s.cursors[p.Partition]; c.next == want.From && c.topicID == p.TopicID && c.topicID != "" {
		part.LastFetchedEpoch = c.epoch
	}
	s.mu.Unlock()

	req := kmsg.NewPtrFetchRequest()
	req.IsolationLevel = readCommitted
	req.MinBytes = int32(min(s.config.FetchMinBytes, maxBytes))
	req.MaxBytes = int32(maxBytes)
	req.MaxWaitMillis = int32(s.config.FetchMaxWait.Milliseconds())
	req.SessionEpoch = -1 // no session, so none of the application's is evicted
	req.Topics = []kmsg.FetchRequestTopic{{Topic: p.Topic, TopicID: topicID, Partitions: []kmsg.FetchRequestTopicPartition{part}}}
	resp, err := s.send(ctx, at.node, req)
	if err != nil {
		return nil, err
	}
	if err := s.codeError(resp.ErrorCode, "Read", p.Topic, ""); err != nil {
		return nil, err
	}
	if len(resp.Topics) == 0 || len(resp.Topics[0].Partitions) == 0 {
		return nil, errEmptyAnswer
	}

	answer := &resp.Topics[0].Partitions[0]
	if err := s.codeError(answer.ErrorCode, "Read", p.Topic, ""); err != nil {
		return nil, err
	}
	if end := answer.DivergingEpoch.EndOffset; part.LastFetchedEpoch >= 0 && end >= 0 {
		return nil, permanent{truncated(p, end, want.From)}
	}
	if answer.HighWatermark >= 0 && answer.HighWatermark < want.To {
		return nil, permanentIfLasting{truncated(p, answer.HighWatermark, want.To)}
	}
	// An empty answer is never taken for a gap: tiered storage gives one when it is slow.
	if !hasBatch(*answer) {
		return nil, fmt.Errorf("it sent no records, and its last stable offset is %d", answer.LastStableOffset)
	}
	return answer, nil
}

// startPast finds out why want.From is out of range. It returns the log's
// start if that is the reason, and an error otherwise.
func (s *Source) startPast(ctx context.Context, p source.Partition, want spillway.Range) (int64, error) {
	ctx, cancel := context.WithTimeout(ctx, askTimeout)
	defer cancel()
	only := []spillway.Partition{p.Partition}
	starts, err := s.listOffsets(ctx, only, earliest, readUncommitted)
	if err != nil {
		return 0, err
	}
	ends, err := s.listOffsets(ctx, only, latest, readUncommitted)
	if err != nil {
		return 0, err
	}
	// Offsets are listed by the topic's name, which may be another topic's by now.
	if _, _, err := s.locate(ctx, p, true); err != nil {
		return 0, err
	}
	switch start, end := starts[p.Partition], ends[p.Partition]; {
	case end < want.From:
		return 0, permanent{truncated(p, end, want.To)}
	case start > want.From:
		return start, nil
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.cursors, p.Partition) // a broker that has forgotten the epoch answers in the same way
	return 0, kerr.OffsetOutOfRange
}

func truncated(p source.Partition, now, before int64) error {
	return fmt.Errorf("%s was truncated to offset %d, though it once reached %d, so later offsets name other records now: look for an unclean leader election, and drain the rest into a new spill",
		p.Partition, now, before)
}
