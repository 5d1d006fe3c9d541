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
	// tripBytes is the most that one round of a peek asks of all the brokers together.
	tripBytes = 16 << 20
	// leastPeekBytes holds one batch of the Java producer's default size.
	leastPeekBytes = 16 << 10
	// keptBytes is about the most that a peek returns.
	keptBytes = 16 << 20
	// mostGapTrips bounds the search for a record among aborted ones.
	mostGapTrips = 8
)

var _ source.Peeker = (*Source)(nil)

// glance is a peek at one partition.
type glance struct {
	partition spillway.Partition
	want      spillway.Range
	got       source.Batch
	// ask is how many bytes the next trip asks for. A broker sends nothing of a
	// larger batch, unless that comes first in its answer.
	ask        int
	kept       int
	trips      int
	done       bool
	records    int // the most to keep
	mostToKeep int
}

// Peek reads the first committed records of many partitions, with one request
// to each leader at a time. It begins with the longest ranges, and gives fewer
// records than limit where they are large.
func (s *Source) Peek(ctx context.Context, want map[spillway.Partition]spillway.Range, limit int) (map[spillway.Partition]source.Batch, error) {
	var all []*glance
	for p, r := range want {
		if r.From >= 0 && r.Len() > 0 {
			all = append(all, &glance{
				partition: p, want: r, got: source.Batch{Range: spillway.Range{From: r.From, To: r.From}},
				ask: min(max(leastPeekBytes, limit<<10), 1<<20), records: limit, mostToKeep: keptBytes / len(want),
			})
		}
	}
	slices.SortFunc(all, func(a, b *glance) int {
		return cmp.Or(cmp.Compare(b.want.Len(), a.want.Len()), a.partition.Compare(b.partition))
	})
	var err error
	for left, kept := slices.Clone(all), 0; len(left) > 0 && err == nil; {
		n, bytes := 1, left[0].ask
		for ; n < len(left) && bytes+left[n].ask <= tripBytes; n++ {
			bytes += left[n].ask
		}
		stale := false
		err = s.retry(ctx, "read the waiting records", func(ctx context.Context) error {
			defer func() { stale = true }()
			return s.peekOnce(ctx, left[:n], stale)
		})
		left = slices.DeleteFunc(left, func(g *glance) bool {
			if g.done {
				kept += g.kept
			}
			return g.done
		})
		if kept > 2*keptBytes && len(left) > 0 {
			err = errors.New("the records are too large to read one of each partition")
		}
	}
	got := make(map[spillway.Partition]source.Batch, len(all))
	for _, g := range all {
		if g.got.Len() > 0 {
			got[g.partition] = g.got
		}
	}
	return got, err
}

func (s *Source) peekOnce(ctx context.Context, glances []*glance, stale bool) error {
	requests := map[int32]*kmsg.FetchRequest{}
	byName := map[spillway.Partition]*glance{}
	topics := map[[16]byte]string{}
	fresh := map[string]bool{}
	for _, g := range glances {
		if g.done {
			continue
		}
		topic := g.partition.Topic
		id, at, err := s.locate(ctx, source.Partition{Partition: g.partition}, stale && !fresh[topic])
		if err != nil {
			return err
		}
		byName[g.partition], topics[id], fresh[topic] = g, topic, true
		req := requests[at.node]
		if req == nil {
			req = kmsg.NewPtrFetchRequest()
			req.IsolationLevel, req.MaxBytes, req.SessionEpoch = readCommitted, tripBytes, -1
			requests[at.node] = req
		}
		i := slices.IndexFunc(req.Topics, func(t kmsg.FetchRequestTopic) bool { return t.Topic == topic })
		if i < 0 {
			i, req.Topics = len(req.Topics), append(req.Topics, kmsg.FetchRequestTopic{Topic: topic, TopicID: id})
		}
		part := kmsg.NewFetchRequestTopicPartition()
		part.Partition, part.FetchOffset, part.CurrentLeaderEpoch, part.PartitionMaxBytes = g.partition.Number, g.got.To, at.epoch, int32(g.ask)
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
			crowded := req.MaxBytes < tripBytes && slices.ContainsFunc(resp.Topics, func(t kmsg.FetchResponseTopic) bool {
				return slices.ContainsFunc(t.Partitions, hasBatch)
			})
			for _, t := range resp.Topics {
				for i, p := range t.Partitions {
					if crowded && p.ErrorCode == 0 && !hasBatch(p) {
						continue
					}
					if g := byName[spillway.Partition{Topic: cmp.Or(t.Topic, topics[t.TopicID]), Number: p.Partition}]; g != nil {
						err = cmp.Or(err, s.take(g, &t.Partitions[i]))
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

// take adds what an answer holds to a glance, and decides whether it needs another trip.
func (s *Source) take(g *glance, answer *kmsg.FetchResponseTopicPartition) error {
	if err := refusal(answer.ErrorCode, "Read", g.partition.Topic, ""); err != nil {
		if g.done = errors.Is(err, kerr.OffsetOutOfRange); g.done { // Retention has just overtaken it.
			return nil
		}
		return err
	}
	errFull := errors.New("full")
	d := newDecoder(g.partition, spillway.Range{From: g.got.To, To: g.want.To}, answer.AbortedTransactions, s.decompressor, func(b source.Batch) error {
		for _, r := range b.Records {
			if len(g.got.Records) >= g.records || g.kept > g.mostToKeep {
				return errFull
			}
			g.got.Records, g.got.To, g.kept = append(g.got.Records, copyOf(r)), r.Offset+1, g.kept+r.Size()+headerWeight*len(r.Headers)
		}
		g.got.To = b.To
		return nil
	})
	var err error
	for batch, rest := cutBatch(answer.RecordBatches); batch != nil && err == nil && d.next < g.want.To; batch, rest = cutBatch(rest) {
		if err = d.add(batch); err == nil {
			err = d.flush()
		}
	}
	g.trips++
	g.done = err != nil || len(g.got.Records) > 0 || g.got.To >= g.want.To || g.trips >= mostGapTrips
	g.ask = min(8*g.ask, tripBytes)
	if err != nil && !errors.Is(err, errFull) {
		return final{err}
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
