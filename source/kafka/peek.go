package kafka

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
	"golang.org/x/sync/errgroup"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/source"
)

const (
	// peekRoundBytes is the most that one round of a peek asks of all the brokers together.
	peekRoundBytes = 16 << 20
	// minPeekBytes holds one batch of the Java producer's default size.
	minPeekBytes = 16 << 10
	// maxPeekBytes is about the most that a peek returns.
	maxPeekBytes = 16 << 20
	// maxPeekRounds bounds the search for a record among aborted ones.
	maxPeekRounds = 8
)

var _ source.Peeker = (*Source)(nil)

// peek is the state of a peek at one partition.
type peek struct {
	partition spillway.Partition
	want      spillway.Range
	got       source.Batch
	// fetchBytes is how many bytes the next trip asks for. A broker sends nothing of a
	// larger batch, unless that comes first in its answer.
	fetchBytes int
	kept       int
	rounds     int
	done       bool
	maxRecords int
	maxBytes   int
}

// Peek reads the first committed records of many partitions, with one request
// to each leader at a time. It begins with the longest ranges, and gives fewer
// records than limit where they are large.
func (s *Source) Peek(ctx context.Context, want map[spillway.Partition]spillway.Range, limit int) (map[spillway.Partition]source.Batch, error) {
	var all []*peek
	for p, r := range want {
		if r.From >= 0 && r.Len() > 0 {
			all = append(all, &peek{
				partition: p, want: r, got: source.Batch{Range: spillway.Range{From: r.From, To: r.From}},
				fetchBytes: min(max(minPeekBytes, limit<<10), 1<<20), maxRecords: limit, maxBytes: maxPeekBytes / len(want),
			})
		}
	}
	slices.SortFunc(all, func(a, b *peek) int {
		return cmp.Or(cmp.Compare(b.want.Len(), a.want.Len()), a.partition.Compare(b.partition))
	})
	var err error
	for left, kept := slices.Clone(all), 0; len(left) > 0 && err == nil; {
		n, bytes := 1, left[0].fetchBytes
		for ; n < len(left) && bytes+left[n].fetchBytes <= peekRoundBytes; n++ {
			bytes += left[n].fetchBytes
		}
		stale := false
		err = s.retry(ctx, "read the waiting records", func(ctx context.Context) error {
			defer func() { stale = true }()
			return s.peekOnce(ctx, left[:n], stale)
		})
		left = slices.DeleteFunc(left, func(pk *peek) bool {
			if pk.done {
				kept += pk.kept
			}
			return pk.done
		})
		if kept > 2*maxPeekBytes && len(left) > 0 {
			err = errors.New("the records are too large to read one of each partition")
		}
	}
	got := make(map[spillway.Partition]source.Batch, len(all))
	for _, pk := range all {
		if pk.got.Len() > 0 {
			got[pk.partition] = pk.got
		}
	}
	return got, err
}

func (s *Source) peekOnce(ctx context.Context, peeks []*peek, stale bool) error {
	requests := map[int32]*kmsg.FetchRequest{}
	byName := map[spillway.Partition]*peek{}
	topics := map[[16]byte]string{}
	fresh := map[string]bool{}
	for _, pk := range peeks {
		if pk.done {
			continue
		}
		topic := pk.partition.Topic
		id, at, err := s.locate(ctx, source.Partition{Partition: pk.partition}, stale && !fresh[topic])
		if err != nil {
			return err
		}
		byName[pk.partition], topics[id], fresh[topic] = pk, topic, true
		req := requests[at.node]
		if req == nil {
			req = kmsg.NewPtrFetchRequest()
			req.IsolationLevel, req.MaxBytes, req.SessionEpoch = readCommitted, peekRoundBytes, -1
			requests[at.node] = req
		}
		i := slices.IndexFunc(req.Topics, func(t kmsg.FetchRequestTopic) bool { return t.Topic == topic })
		if i < 0 {
			i, req.Topics = len(req.Topics), append(req.Topics, kmsg.FetchRequestTopic{Topic: topic, TopicID: id})
		}
		part := kmsg.NewFetchRequestTopicPartition()
		part.Partition, part.FetchOffset, part.CurrentLeaderEpoch, part.PartitionMaxBytes = pk.partition.Number, pk.got.To, at.epoch, int32(pk.fetchBytes)
		req.Topics[i].Partitions = append(req.Topics[i].Partitions, part)
	}
	var leaders errgroup.Group
	for node, req := range requests {
		leaders.Go(func() error {
			resp, err := s.send(ctx, node, req)
			if err != nil {
				return err
			}
			if err = kerr.ErrorForCode(resp.ErrorCode); err == nil && len(resp.Topics) == 0 {
				err = errEmptyAnswer
			}
			// Where a quota has made the answer small, the first partitions fill it, and the others' trips do not count.
			filled := req.MaxBytes < peekRoundBytes && slices.ContainsFunc(resp.Topics, func(t kmsg.FetchResponseTopic) bool {
				return slices.ContainsFunc(t.Partitions, hasBatch)
			})
			for _, t := range resp.Topics {
				for i, p := range t.Partitions {
					if filled && p.ErrorCode == 0 && !hasBatch(p) {
						continue
					}
					if pk := byName[spillway.Partition{Topic: cmp.Or(t.Topic, topics[t.TopicID]), Number: p.Partition}]; pk != nil {
						err = cmp.Or(err, s.addAnswer(pk, &t.Partitions[i]))
					}
				}
			}
			return err
		})
	}
	return leaders.Wait()
}

func hasBatch(answer kmsg.FetchResponseTopicPartition) bool {
	batch, _ := cutBatch(answer.RecordBatches)
	return batch != nil
}

// addAnswer adds what an answer holds to a peek, and decides whether it needs another trip.
func (s *Source) addAnswer(pk *peek, answer *kmsg.FetchResponseTopicPartition) error {
	if err := s.codeError(answer.ErrorCode, "Read", pk.partition.Topic, ""); errors.Is(err, kerr.OffsetOutOfRange) { // Retention has just overtaken it.
		pk.done = true
		return nil
	} else if err != nil {
		return err
	}
	errFull := errors.New("full")
	d := newDecoder(pk.partition, spillway.Range{From: pk.got.To, To: pk.want.To}, answer.AbortedTransactions, s.decompressor, func(b source.Batch) error {
		for _, r := range b.Records {
			if len(pk.got.Records) >= pk.maxRecords || pk.kept > pk.maxBytes {
				return errFull
			}
			pk.got.Records, pk.got.To, pk.kept = append(pk.got.Records, copyOf(r)), r.Offset+1, pk.kept+r.Size()+headerOverhead*len(r.Headers)
		}
		pk.got.To = b.To
		return nil
	})
	var err error
	for batch, rest := cutBatch(answer.RecordBatches); batch != nil && err == nil && d.next < pk.want.To; batch, rest = cutBatch(rest) {
		if err = d.add(batch); err == nil {
			err = d.flush()
		}
	}
	pk.rounds++
	pk.done = err != nil || len(pk.got.Records) > 0 || pk.got.To >= pk.want.To || pk.rounds >= maxPeekRounds
	pk.fetchBytes = min(8*pk.fetchBytes, peekRoundBytes)
	if err != nil && !errors.Is(err, errFull) {
		return permanent{err}
	}
	return nil
}

// copyOf returns a record that does not keep the whole answer in memory.
func copyOf(r spillway.Record) spillway.Record {
	r.Key, r.Value, r.Headers = slices.Clone(r.Key), slices.Clone(r.Value), slices.Clone(r.Headers)
	for i, h := range r.Headers {
		r.Headers[i].Value = slices.Clone(h.Value)
	}
	return r
}
