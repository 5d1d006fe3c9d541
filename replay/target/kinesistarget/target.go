// Package kinesistarget delivers records to an Amazon Kinesis data stream.
package kinesistarget

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"sync"
	"unicode/utf8"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/kinesis"
	"github.com/aws/aws-sdk-go-v2/service/kinesis/types"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/broker/adapter"
	"github.com/spillway/spillway/internal/broker/awsconn"
	"github.com/spillway/spillway/internal/text"
	"github.com/spillway/spillway/replay/target"
	kinesissource "github.com/spillway/spillway/source/kinesis"
)

// The limits of PutRecords. A stream may allow more bytes.
const (
	callRecords = 500
	callBytes   = 5 << 20
	keyLength   = 256
)

// Config says where to deliver.
type Config struct {
	// Address is kinesis://REGION/STREAM, and may have the parameter endpoint.
	Address string
	// Credentials, if nil, come from AWS's usual chain.
	Credentials aws.CredentialsProvider
	// Notify, if set, is told once of each kind of thing that a stream cannot keep.
	Notify func(message string)
}

// Target writes to one stream, which must exist. Each record is written by itself, not in an aggregate.
type Target struct {
	conn     *awsconn.Conn
	client   *kinesis.Client
	notify   func(string)
	notified sync.Map
	// order holds what Check found against the order of keys.
	order adapter.Notices
}

var _ interface {
	target.Batcher
	target.Checker
	target.Warner
} = (*Target)(nil)

// New reads the settings. It calls no server.
func New(ctx context.Context, c Config) (*Target, error) {
	address, err := awsconn.Parse("kinesis", c.Address, "lease-endpoint") // So that a source's address will do.
	if err != nil {
		return nil, err
	} else if address.Name == "" {
		return nil, errors.New("name the stream too, as in kinesis://eu-west-1/stream")
	}
	conn, err := awsconn.Load(ctx, address, c.Credentials)
	if err != nil {
		return nil, err
	}
	return &Target{conn: conn, notify: c.Notify, client: kinesis.NewFromConfig(conn.Config, func(o *kinesis.Options) { o.BaseEndpoint = conn.BaseEndpoint() })}, nil
}

// Check fails if there is no such stream. A login that may only write passes, with a warning.
func (t *Target) Check(ctx context.Context) error {
	out, err := t.client.DescribeStreamSummary(ctx, &kinesis.DescribeStreamSummaryInput{StreamName: &t.conn.Name})
	if err == nil && out.StreamDescriptionSummary != nil {
		if strategy := out.StreamDescriptionSummary.RecordDistributionStrategy; strategy != "" && strategy != types.RecordDistributionStrategyUserPartitionKey {
			t.order.Set(fmt.Sprintf("Stream %s ignores partition keys (its record distribution strategy is %s), so it spreads a key's records over its shards, and consumers get them in no order. "+
				"If order matters, stop, and choose a stream whose strategy is USER_PARTITION_KEY.", text.Safe(t.conn.Name), text.Safe(string(strategy))))
		}
	} else {
		t.order.Set(fmt.Sprintf("Whether stream %s places records by their partition keys was not checked: that takes kinesis:DescribeStreamSummary. "+
			"If its record distribution strategy is AUTO, consumers get a key's records in no order.", text.Safe(t.conn.Name)))
	}
	err = t.failure(err)
	if errors.Is(err, awsconn.ErrDenied) {
		return nil
	} else if spillway.ClassOf(err) == spillway.Rejected { // There is no record to blame.
		return spillway.Misconfigured.Wrap(err)
	}
	return err
}

// Warnings says if the stream does not keep the order of a key, or if Check could not tell.
func (t *Target) Warnings() []string { return t.order.All() }

// BatchSize is the most that PutRecords takes.
func (*Target) BatchSize() int { return callRecords }

// Deliver writes one record.
func (t *Target) Deliver(ctx context.Context, d *target.Delivery) error {
	return t.DeliverBatch(ctx, []*target.Delivery{d})[0]
}

// DeliverBatch writes records of different keys. Kinesis keeps no order within
// a call, and a key's next record is not sent before this one is taken.
func (t *Target) DeliverBatch(ctx context.Context, batch []*target.Delivery) []error {
	entries, errs := make([]types.PutRecordsRequestEntry, len(batch)), make([]error, len(batch))
	from, size := 0, 0
	for i, d := range batch {
		entries[i] = t.entry(d)
		weight := len(d.Value) + len(*entries[i].PartitionKey)
		size += weight
		if i > from && (size > callBytes || i-from == callRecords) {
			t.put(ctx, entries[from:i], errs[from:i])
			from, size = i, weight
		}
	}
	t.put(ctx, entries[from:], errs[from:])
	return errs
}

func (t *Target) entry(d *target.Delivery) types.PutRecordsRequestEntry {
	e := types.PutRecordsRequestEntry{Data: d.Value, PartitionKey: aws.String(string(d.Key))}
	if d.Value == nil {
		e.Data = []byte{}
		t.notifyOnce("Kinesis has no null values: they are written as empty ones.")
	}
	switch {
	case len(d.Key) == 0:
		e.PartitionKey = aws.String(digest([]byte(d.ID().String())))
	case !utf8.Valid(d.Key) || utf8.RuneCount(d.Key) > keyLength:
		e.PartitionKey = aws.String(digest(d.Key))
		t.notifyOnce("A Kinesis partition key is text of up to 256 characters. Other keys are written as their SHA-256 in hex, which keeps their order.")
	}
	for _, h := range d.Headers {
		if h.Key == kinesissource.HashKeyHeader {
			e.ExplicitHashKey = aws.String(string(h.Value))
		} else {
			t.notifyOnce("Kinesis records have no headers, so these are left out. The store keeps them.")
		}
	}
	return e
}

func digest(b []byte) string { return fmt.Sprintf("%x", sha256.Sum256(b)) }

func (t *Target) notifyOnce(message string) {
	_, notified := t.notified.LoadOrStore(message, true)
	if !notified && t.notify != nil {
		t.notify(message)
	}
}

// put makes one call, and fills in errs. Kinesis refuses a whole call for one bad record, which halving finds.
func (t *Target) put(ctx context.Context, entries []types.PutRecordsRequestEntry, errs []error) {
	out, err := t.client.PutRecords(ctx, &kinesis.PutRecordsInput{StreamName: &t.conn.Name, Records: entries})
	err = t.failure(err)
	if spillway.ClassOf(err) == spillway.Rejected && len(entries) > 1 {
		half := len(entries) / 2
		t.put(ctx, entries[:half], errs[:half])
		t.put(ctx, entries[half:], errs[half:])
		return
	}
	for i := range errs {
		switch {
		case err != nil:
			errs[i] = err
		case len(out.Records) != len(entries):
			errs[i] = t.writeError(spillway.Unavailable, fmt.Errorf("it answered for %d of %d records", len(out.Records), len(entries)))
		case out.Records[i].SequenceNumber == nil || out.Records[i].ErrorCode != nil:
			code, class := aws.ToString(out.Records[i].ErrorCode), spillway.Unavailable
			if strings.HasPrefix(code, "KMS") && !strings.Contains(code, "Throttl") {
				class = spillway.Misconfigured
			}
			errs[i] = t.writeError(class, errors.New(text.Safe(code+": "+aws.ToString(out.Records[i].ErrorMessage))))
		}
	}
}

func (t *Target) failure(err error) error {
	if err == nil {
		return nil
	}
	err = awsconn.Explain("kinesis:PutRecords", err)
	class := adapter.ClassOf(err)
	switch code := awsconn.Code(err); {
	case awsconn.Status(err) == http.StatusRequestEntityTooLarge:
		class, err = spillway.Rejected, errors.New("the record is too large (HTTP 413)")
	case code == "ResourceNotFoundException":
		class, err = spillway.Misconfigured, errors.New("there is no such stream: check its name and the region")
	case code == "ValidationException" || code == "InvalidArgumentException":
		class = spillway.Rejected
	}
	return t.writeError(class, err)
}

func (t *Target) writeError(class spillway.Class, err error) error {
	return class.Wrap(adapter.Cannot("write to stream "+t.conn.Name, t.conn.String(), err))
}
