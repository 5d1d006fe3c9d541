package kinesis

import (
	"bytes"
	"context"
	"crypto/md5"
	"fmt"
	"math/big"
	"strconv"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/kinesis"
	"github.com/aws/aws-sdk-go-v2/service/kinesis/types"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/broker/awsconn"
	"github.com/spillway/spillway/internal/concurrent"
	"github.com/spillway/spillway/internal/text"
	"github.com/spillway/spillway/source"
)

// HashKeyHeader is the header that holds the explicit hash key of an aggregate's user record.
const HashKeyHeader = "kinesis.explicit-hash-key"

// What a shard gives: 5 calls and 2 MiB a second, and so many records a call.
const (
	callEvery      = 200 * time.Millisecond
	bytesPerSecond = 2 << 20
	pageRecords    = 10_000
	// throttledFor is how long Kinesis refuses calls once it has refused one.
	throttledFor = time.Second
	// maxEmptyCalls is how many calls in a row may be refused, or find a closed shard empty and not ended.
	maxEmptyCalls = 30
)

// entry is a user record and its place.
type entry struct {
	position
	record spillway.Record
}

// cursor reads one shard, no faster than Kinesis allows.
type cursor struct {
	g     *group
	shard shard
	// every is the least time between two calls, and due the time of the next.
	every time.Duration
	due   time.Time
	// at is the last record read, or where the cursor began.
	at       position
	iterator *string
	// checked means that the first record at or after a checkpoint has been looked at.
	checked    bool
	emptyCalls int
	// throttled means that Kinesis has refused a call.
	throttled bool
	// misplaced means that a record was outside its key's shard.
	misplaced bool
	// unconfirmedEnd is where the shard last seemed to end, though Kinesis named no children.
	unconfirmedEnd position

	// ended means that the shard is closed and all read, and caughtUp that the last call left nothing to read.
	ended, caughtUp bool
	// reached is the time up to which the shard has been read.
	reached time.Time
	// gap says what may have expired unread, and notes what else is odd.
	gap   string
	notes []string
}

func (g *group) cursor(sh shard, from position, every time.Duration) *cursor {
	return &cursor{g: g, shard: sh, at: from, every: every, checked: !from.numbered()}
}

func (c *cursor) name() string { return text.Safe(c.shard.id + " of " + c.g.stream) }

// seek gets an iterator. It includes the record at c.at, of which only a part may be done.
func (c *cursor) seek(ctx context.Context) error {
	in := &kinesis.GetShardIteratorInput{StreamName: &c.g.stream, ShardId: &c.shard.id, ShardIteratorType: types.ShardIteratorType(c.at.sequence)}
	if c.at.numbered() {
		in.ShardIteratorType, in.StartingSequenceNumber = types.ShardIteratorTypeAtSequenceNumber, &c.at.sequence
	} else if c.at.sequence == atTimestamp {
		in.Timestamp = &c.at.at
	}
	out, err := c.g.streams.GetShardIterator(ctx, in)
	if awsconn.Code(err) == "InvalidArgumentException" && c.at.numbered() {
		return c.g.mismatch(c.shard.id, awsconn.Explain("", err).Error())
	} else if err != nil {
		return c.g.failed("find a place in "+c.name(), "kinesis:GetShardIterator", err)
	}
	c.iterator, c.ended = out.ShardIterator, out.ShardIterator == nil
	if c.at.sequence == latest { // Another iterator must not skip what has come since.
		c.at = position{sequence: atTimestamp, at: serverTime(out.ResultMetadata).Add(-time.Second)}
	}
	return nil
}

// read waits until a call is due, and returns the next page. That may be empty anywhere in a shard.
func (c *cursor) read(ctx context.Context) ([]entry, error) {
	if err := concurrent.Sleep(ctx, time.Until(c.due)); err != nil {
		return nil, err
	}
	c.caughtUp = false
	out, err := c.call(ctx)
	switch code := awsconn.Code(err); {
	case (code == "ExpiredIteratorException" || code == "ProvisionedThroughputExceededException") && c.emptyCalls < maxEmptyCalls:
		c.emptyCalls++
		if code == "ExpiredIteratorException" {
			c.iterator, c.checked = nil, !c.at.numbered()
		} else {
			c.due, c.throttled = time.Now().Add(throttledFor), true
		}
		return nil, nil
	case err != nil || c.ended:
		return nil, err
	}
	var entries []entry
	var size int
	for _, r := range out.Records {
		size += len(r.Data) + len(aws.ToString(r.PartitionKey))
		entries = c.unpack(entries, r)
	}
	c.due = c.due.Add(max(0, time.Duration(size)*time.Second/bytesPerSecond-c.every))
	c.iterator, c.ended = out.NextShardIterator, out.NextShardIterator == nil
	if c.ended && len(out.ChildShards) == 0 && c.unconfirmedEnd != c.at { // The KCL takes such an answer for a fault. An emulator gives no other, so it counts the second time.
		c.ended, c.unconfirmedEnd = false, c.at
		return entries, nil
	}
	behind := time.Duration(aws.ToInt64(out.MillisBehindLatest)) * time.Millisecond
	c.caughtUp = c.ended || behind == 0 && len(out.Records) < pageRecords && !c.shard.closed
	if len(out.Records) > 0 {
		c.reached, c.emptyCalls = aws.ToTime(out.Records[len(out.Records)-1].ApproximateArrivalTimestamp), 0
		return entries, nil
	}
	c.reached = serverTime(out.ResultMetadata).Add(-behind)
	if c.caughtUp && !c.checked {
		c.checked, c.gap = true, c.describeGap("and no later one was left")
	}
	c.emptyCalls++
	if c.caughtUp || behind > 0 {
		c.emptyCalls = 0
	} else if c.emptyCalls > maxEmptyCalls {
		return nil, fmt.Errorf("%s is closed and read, but %s does not say that it has ended, so its children cannot be read in order. Try again later", c.name(), c.g.Address())
	}
	return nil, nil
}

func (c *cursor) call(ctx context.Context) (*kinesis.GetRecordsOutput, error) {
	if c.iterator == nil {
		if err := c.seek(ctx); err != nil || c.ended {
			c.caughtUp = c.ended
			return nil, err
		}
	}
	c.due = time.Now().Add(c.every)
	// The SDK's own quick retries would only prolong throttling.
	out, err := c.g.streams.GetRecords(ctx, &kinesis.GetRecordsInput{ShardIterator: c.iterator, Limit: aws.Int32(pageRecords)}, func(o *kinesis.Options) {
		o.Retryer = unlessThrottled{o.Retryer}
	})
	if notFound(err) { // It has just expired, and the next listing leaves it out.
		return nil, fmt.Errorf("%s is gone: %w", c.name(), source.ErrUnavailable)
	}
	return out, c.g.failed("read "+c.name(), "kinesis:GetRecords", err)
}

type unlessThrottled struct{ aws.Retryer }

func (r unlessThrottled) IsErrorRetryable(err error) bool {
	return awsconn.Code(err) != "ProvisionedThroughputExceededException" && r.Retryer.IsErrorRetryable(err)
}

func (c *cursor) describeGap(rest string) string {
	return fmt.Sprintf("The record at the checkpoint of %s has expired, %s. Any records in between expired unread: Kinesis cannot say whether there were any.", c.name(), rest)
}

// unpack appends those of a record's user records that come after the cursor, and moves that on.
func (c *cursor) unpack(entries []entry, r types.Record) []entry {
	sequence, arrived := aws.ToString(r.SequenceNumber), aws.ToTime(r.ApproximateArrivalTimestamp).Round(time.Millisecond)
	if !c.checked && compareDigits(sequence, c.at.sequence) > 0 {
		c.gap = c.describeGap("and the oldest that is left arrived at " + arrived.UTC().Format(time.RFC3339))
	}
	c.checked = true
	users, aggregated := split(r.Data)
	if !aggregated {
		users = []userRecord{{data: append([]byte{}, r.Data...)}}
		if r.PartitionKey != nil {
			users[0].key = []byte(*r.PartitionKey)
		}
	}
	for i, u := range users {
		e := entry{position{sequence: sequence, sub: int64(i)}, spillway.Record{Key: u.key, Value: u.data, Timestamp: arrived, NativeID: c.shard.id + ":" + sequence}}
		if !e.after(c.at) {
			continue
		}
		if u.hashKey != nil {
			e.record.Headers = []spillway.Header{{Key: HashKeyHeader, Value: u.hashKey}}
		}
		switch {
		case aggregated:
			e.record.NativeID += ":" + strconv.Itoa(i)
			if !c.shard.holds(u) {
				c.note("An aggregate in %s has keys of another shard. The KCL skips such a one, since the KPL sends it again. It is staged, so expect repeats.")
			}
		case bytes.HasPrefix(r.Data, aggregateMagic):
			c.note("A record in %s begins as an aggregate does, but fails its checksum or cannot be split. It is staged whole.")
		case u.key != nil && !c.misplaced && !c.shard.holds(u):
			c.misplaced = true
			c.g.misplacedKeys.Store(c.g.stream, true)
		}
		entries, c.at = append(entries, e), e.position
	}
	return entries
}

func (c *cursor) note(format string) {
	if note := fmt.Sprintf(format, c.name()); len(c.notes) == 0 || c.notes[len(c.notes)-1] != note {
		c.notes = append(c.notes, note)
	}
}

// holds reports whether a user record's hash key is in the shard's range.
func (sh shard) holds(u userRecord) bool {
	key := string(u.hashKey)
	if u.hashKey == nil {
		sum := md5.Sum(u.key)
		key = new(big.Int).SetBytes(sum[:]).String()
	}
	return compareDigits(sh.lowKey, key) <= 0 && compareDigits(key, sh.highKey) <= 0
}
