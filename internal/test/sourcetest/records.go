package sourcetest

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/source"
)

func testPartitions(s suite) {
	topics := []string{s.h.Topic(s.T, 3), s.h.Topic(s.T, 2)}
	used := spillway.Partition{Topic: topics[0], Number: 1}
	s.h.Produce(s.T, used, Numbered("a", 5)...)

	all, err := s.log.Partitions(s.Context(), []string{topics[1], topics[0]})
	require.NoError(s, err)
	if len(all) != 5 || !slices.IsSortedFunc(all, func(a, b source.Partition) int { return a.Compare(b.Partition) }) {
		s.Fatalf("got %+v, want five partitions in order", all)
	}
	for _, p := range all {
		if p.Start > p.End || p.End != p.Written || (p.Start < p.End) != (p.Partition == used) {
			s.Errorf("got %+v, though just %s has records", p, used)
		}
	}
	names, err := s.log.Topics(s.Context())
	require.NoError(s, err)
	assert.Subset(s, names, topics)
}

func testUnknownTopic(s suite) {
	known := s.h.Topic(s.T, 1)
	typo := known + "-typo"
	_, err := s.log.Partitions(s.Context(), []string{known, typo})
	_, errAt := s.log.OffsetsAt(s.Context(), []string{typo}, time.Now())
	for _, err := range []error{err, errAt} {
		if unknown, ok := errors.AsType[*source.UnknownTopicError](err); !ok || unknown.Topic != typo || errors.Is(err, source.ErrUnavailable) {
			s.Errorf("got %v, want an UnknownTopicError for %s", err, typo)
		}
	}
	s.h.Topic(s.T, 1) // a topic made by mistake would be there before this one
	names, err := s.log.Topics(s.Context())
	require.NoError(s, err)
	assert.NotContains(s, names, typo, "asking for %s created it", typo)
}

func testEveryRange(s suite) {
	produced := Numbered("a", 9)
	p := s.filled(produced[:4]...)
	s.h.Produce(s.T, p.Partition, produced[4:]...)
	p = Extent(s.T, s.log, p.Partition)
	all := Expect(s.T, s.log, p, Whole(p), produced)
	s.h.Produce(s.T, p.Partition, Numbered("late", 2)...)
	for first := range all {
		for last := first; last < len(all); last++ {
			Expect(s.T, s.log, p, spillway.Range{From: all[first].Offset, To: all[last].Offset + 1}, produced[first:last+1])
		}
	}
}

func testExactBytes(s suite) {
	p := s.filled(Awkward()...)
	Expect(s.T, s.log, p, Whole(p), Awkward())
}

func testLargeRecord(s suite) {
	produced := Numbered("a", 5)
	produced[2].Value = make([]byte, s.h.LargestValue)
	_, err := rand.NewChaCha8([32]byte{}).Read(produced[2].Value)
	require.NoError(s, err)
	p := s.filled(produced...)
	Expect(s.T, s.log, p, Whole(p), produced)
}

func testLargeBacklog(s suite) {
	produced := Numbered("a", many)
	p := s.filled(produced...)
	Expect(s.T, s.log, p, Whole(p), produced)
}

func testConcurrentFetches(s suite) {
	topic := s.h.Topic(s.T, 4)
	for n := range int32(4) {
		s.h.Produce(s.T, spillway.Partition{Topic: topic, Number: n}, Numbered(fmt.Sprint(n), 500)...)
	}
	var readers sync.WaitGroup
	for n := range int32(8) {
		readers.Go(func() {
			s.Run("reader", func(t *testing.T) {
				p := Extent(t, s.log, spillway.Partition{Topic: topic, Number: n % 4})
				Expect(t, s.log, p, Whole(p), Numbered(fmt.Sprint(n%4), 500))
			})
		})
	}
	readers.Wait()
}

func testStoppedFetch(s suite) {
	p := s.filled(Numbered("a", 3)...)
	full, calls := errors.New("the store is full"), 0
	refuse := func(source.Batch) error { calls++; return full }
	assert.ErrorIs(s, s.log.Fetch(s.Context(), p, Whole(p), refuse), full)
	assert.Equal(s, 1, calls)
	ctx, cancel := context.WithCancel(s.Context())
	cancel()
	assert.ErrorIs(s, s.log.Fetch(ctx, p, Whole(p), refuse), context.Canceled)
	Expect(s.T, s.log, p, Whole(p), Numbered("a", 3))
}

func testOffsetsAt(s suite) {
	base := time.Now().Add(-time.Hour).Truncate(time.Second)
	produced := Numbered("a", 3)
	for i := range produced {
		produced[i].Timestamp = base.Add(time.Duration(i) * time.Minute)
	}
	topic := s.h.Topic(s.T, 2)
	s.h.Produce(s.T, spillway.Partition{Topic: topic}, produced...)
	p, empty := Extent(s.T, s.log, spillway.Partition{Topic: topic}), Extent(s.T, s.log, spillway.Partition{Topic: topic, Number: 1})
	all := Expect(s.T, s.log, p, Whole(p), produced)
	for at, want := range map[time.Time]int64{
		time.UnixMilli(-1):         all[0].Offset,
		base.Add(-time.Hour):       all[0].Offset,
		base:                       all[0].Offset,
		base.Add(time.Microsecond): all[1].Offset,
		base.Add(2 * time.Minute):  all[2].Offset,
		base.Add(3 * time.Minute):  p.End,
	} {
		got, err := s.log.OffsetsAt(s.Context(), []string{topic}, at)
		require.NoError(s, err)
		assert.Equal(s, offsets{p.Partition: want, empty.Partition: empty.End}, got, "at %s", at)
	}
}

func testExpired(s suite) {
	produced := Numbered("a", 10)
	p := s.filled(produced...)
	all := Expect(s.T, s.log, p, Whole(p), produced)
	start := all[6].Offset
	s.h.Expire(s.T, p.Partition, start)
	assert.Equal(s, start, Extent(s.T, s.log, p.Partition).Start)
	for to, left := range map[int64][]spillway.Record{p.End: produced[6:], all[3].Offset: nil} {
		records, lost := Read(s.T, s.log, p, spillway.Range{From: p.Start, To: to})
		Same(s.T, records, left)
		assert.Equal(s, []spillway.Range{{From: p.Start, To: min(to, start)}}, lost)
	}
}

func testRecreated(s suite) {
	old := s.filled(Numbered("old", 3)...)
	Expect(s.T, s.log, old, Whole(old), Numbered("old", 3))
	s.h.Recreate(s.T, old.Topic)
	s.h.Produce(s.T, old.Partition, Numbered("new", 5)...)
	for _, log := range []source.Log{s.log, s.h.Open(s.T)} {
		err := log.Fetch(s.Context(), old, Whole(old), func(b source.Batch) error {
			s.Errorf("%v of the new topic came as the old one's", b.Range)
			return nil
		})
		assert.Error(s, err)
		assert.NotErrorIs(s, err, source.ErrUnavailable, "no retry cures it")
	}
	now := Extent(s.T, s.log, old.Partition)
	assert.NotEqual(s, old.TopicID, now.TopicID)
	Expect(s.T, s.log, now, Whole(now), Numbered("new", 5))
}

func testTransactions(s suite) {
	p := s.filled()
	noneOpen := func() bool { p = Extent(s.T, s.log, p.Partition); return p.End == p.Written }
	endAborted := s.h.Begin(s.T, p.Partition, Numbered("aborted", 3)...)
	endCommitted := s.h.Begin(s.T, p.Partition, Numbered("committed", 2)...)
	s.h.Produce(s.T, p.Partition, Numbered("plain", 2)...)
	endCommitted(true)
	endAborted(false)
	Await(s.T, "the transactions to end", noneOpen)
	visible := slices.Concat(Numbered("committed", 2), Numbered("plain", 2))
	Expect(s.T, s.log, p, Whole(p), visible)

	before := p.End
	endOpen := s.h.Begin(s.T, p.Partition, Numbered("open", 2)...)
	s.h.Produce(s.T, p.Partition, Numbered("behind", 1)...)
	if noneOpen() || p.End != before {
		s.Fatalf("got %+v, want an End of %d with more written past it", p, before)
	}
	Expect(s.T, s.log, p, Whole(p), visible)

	endOpen(true)
	Await(s.T, "the open transaction to end", noneOpen)
	Expect(s.T, s.log, p, Whole(p), slices.Concat(visible, Numbered("open", 2), Numbered("behind", 1)))
}
