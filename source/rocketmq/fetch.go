package rocketmq

import (
	"context"
	"fmt"
	"strconv"
	"sync"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/broker/rocketmq/rocketconn"
	"github.com/spillway/spillway/source"
)

const (
	// readerGroup is the built-in group that mqadmin reads as. A pull in the
	// application's name would show as its progress, and use up a pending reset.
	readerGroup = "TOOLS_CONSUMER"
	// withSubscription says that a pull brings its own filter, and neither commits nor waits.
	withSubscription = "4"
	perPull          = 32
	maxPulls         = 32
	fetchBytes       = 4 << 20
)

// Fetch makes one pull, and then many at once, each for as many messages as the first brought.
func (s *Source) Fetch(ctx context.Context, p source.Partition, want spillway.Range, emit func(source.Batch) error) error {
	var q queue
	var first source.Batch
	err := s.retry(ctx, "read "+p.String(), func() (err error) {
		if q, err = s.locate(ctx, p.Partition); err == nil {
			first, err = s.pull(ctx, q, want)
		}
		return err
	})
	if err != nil {
		return err
	}
	if first.Lost {
		return emit(first)
	}
	stride := first.Len()
	parts := make([]source.Batch, min(maxPulls, int64(fetchBytes/(sizeOf(first)+1)), (want.To-first.To+stride-1)/stride))
	var pulls sync.WaitGroup
	for i := range parts {
		from := first.To + int64(i)*stride
		pulls.Go(func() { parts[i] = s.fill(ctx, q, spillway.Range{From: from, To: min(from+stride, want.To)}) })
	}
	pulls.Wait()
	for _, part := range parts {
		if part.From != first.To || sizeOf(first) > fetchBytes {
			break
		}
		first.To, first.Records = part.To, append(first.Records, part.Records...)
	}
	return emit(first)
}

// fill reads what it can of want. Whatever stops it is met again by the first pull of the next fetch.
func (s *Source) fill(ctx context.Context, q queue, want spillway.Range) source.Batch {
	got := source.Batch{Range: spillway.Range{From: want.From, To: want.From}}
	for got.To < want.To && sizeOf(got) < fetchBytes/4 {
		b, err := s.pull(ctx, q, spillway.Range{From: got.To, To: want.To})
		if err != nil || b.Lost {
			break
		}
		got.To, got.Records = b.To, append(got.Records, b.Records...)
	}
	return got
}

func sizeOf(b source.Batch) (n int) {
	for i := range b.Records {
		n += b.Records[i].Size()
	}
	return n
}

func (s *Source) request(ctx context.Context, q queue, from, count int64) (*rocketconn.Frame, error) {
	return s.client.Call(ctx, q.addr, pullMessage, q.fields(
		"consumerGroup", readerGroup, "queueOffset", strconv.FormatInt(from, 10), "maxMsgNums", strconv.FormatInt(count, 10),
		"sysFlag", withSubscription, "commitOffset", "0", "suspendTimeoutMillis", "0", "subscription", "*", "subVersion", "0", "expressionType", "TAG",
	), nil, nothingNew, pullAgain, offsetMoved)
}

// pull returns the start of want: messages with no gap between them, or a range that is lost.
func (s *Source) pull(ctx context.Context, q queue, want spillway.Range) (b source.Batch, err error) {
	answer, err := s.request(ctx, q, want.From, min(perPull, want.Len()))
	if err != nil {
		return b, err
	}
	lostUpTo := func(offset int64) source.Batch {
		return source.Batch{Range: spillway.Range{From: want.From, To: min(offset, want.To)}, Lost: true}
	}
	b.From, b.To = want.From, want.From
	for rest := answer.Body; answer.Code == 0 && len(rest) > 0 && b.To < want.To && sizeOf(b) < fetchBytes; {
		var r spillway.Record
		if r, rest, err = rocketconn.ReadMessage(rest); err != nil {
			return b, fmt.Errorf("offset %d: %w", b.To, err)
		}
		if r.Offset > b.To && len(b.Records) == 0 { // The broker skips messages whose file it has deleted.
			return lostUpTo(r.Offset), nil
		} else if r.Offset != b.To {
			break
		}
		r.Topic, r.Partition = q.Topic, q.Number
		b.To, b.Records = b.To+1, append(b.Records, r)
	}
	if len(b.Records) > 0 {
		return b, nil
	}
	if start, err := numberIn(answer, "minOffset"); err == nil && start > want.From {
		return lostUpTo(start), nil
	}
	return b, fmt.Errorf("%w (it gave no message at offset %d: %s)", source.ErrUnavailable, want.From, answer.Remark)
}
