// Package kinesis drains what a Kinesis Client Library (KCL) application has yet
// to read from an Amazon Kinesis data stream. A group is the application's lease
// table in DynamoDB, and a topic is a stream.
//
// It is a [source.Grouped] and no log: sequence numbers do not fit an offset, and
// a key moves from shard to shard. The store numbers a stream's records in one
// run, parent shards before their children, which keeps each key's order
// wherever the stream places records by their keys.
package kinesis

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/dynamodb"
	"github.com/aws/aws-sdk-go-v2/service/kinesis"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/broker/adapter"
	"github.com/spillway/spillway/internal/broker/awsconn"
	"github.com/spillway/spillway/source"
)

const (
	leaseEndpoint = "lease-endpoint"
	// defaultIdle is twice the KCL's default failoverTimeMillis.
	defaultIdle = 20 * time.Second
	// concurrency is how many shards are read, or leases written, at a time.
	concurrency = 8
)

// Config says how to reach a region, and how to judge an application.
type Config struct {
	// Address is kinesis://REGION, and may have the parameters endpoint and lease-endpoint.
	Address string
	// Credentials, if nil, come from AWS's usual chain.
	Credentials aws.CredentialsProvider
	// Idle is how long a lease must go unrenewed for its worker to count as stopped. Zero is 20 seconds.
	Idle time.Duration
	// Start stands for the application's initial position, which the lease table does not hold: "earliest",
	// "latest" or a time. It is used for a lease at LATEST or AT_TIMESTAMP, and a shard that no lease accounts for.
	Start string
}

// Source is a connection to Kinesis and DynamoDB in one region.
type Source struct {
	conn           *awsconn.Conn
	streams        *kinesis.Client
	tables         *dynamodb.Client
	idle, countFor time.Duration
	// start has no sequence where the user gave none.
	start position

	// misplacedKeys has the streams in which a record was outside its key's shard. advised says of a stream whether Advice has told of it.
	misplacedKeys, advised sync.Map
	closed                 atomic.Bool

	mu     sync.Mutex
	groups map[[2]string]*group
}

var _ interface {
	source.Grouped
	source.Retainer
	source.Inspector
	source.Examiner
	source.Adviser
	source.Warner
} = (*Source)(nil)

// Open reads the settings. It calls no server.
func Open(ctx context.Context, c Config) (*Source, error) {
	address, err := awsconn.Parse("kinesis", c.Address, leaseEndpoint)
	if err != nil {
		return nil, err
	} else if address.Name != "" {
		return nil, errors.New("the address takes only the region: name the stream with -t")
	}
	s := &Source{idle: cmp.Or(c.Idle, defaultIdle), countFor: defaultCountFor, groups: map[[2]string]*group{}}
	if s.start, err = parseStart(c.Start); err != nil {
		return nil, err
	}
	if s.conn, err = awsconn.Load(ctx, address, c.Credentials); err != nil {
		return nil, err
	}
	s.streams = kinesis.NewFromConfig(s.conn.Config, func(o *kinesis.Options) { o.BaseEndpoint = s.conn.BaseEndpoint() })
	s.tables = dynamodb.NewFromConfig(s.conn.Config, func(o *dynamodb.Options) { o.BaseEndpoint, err = s.chooseLeaseEndpoint(o.BaseEndpoint) })
	return s, err
}

// chooseLeaseEndpoint chooses DynamoDB's endpoint, and keeps it in the address if that does not imply it.
// An emulator serves both services, and an endpoint of AWS's only one.
func (s *Source) chooseLeaseEndpoint(configured *string) (*string, error) {
	own := s.conn.Options[leaseEndpoint]
	if own == "" && aws.ToString(configured) != aws.ToString(s.conn.Config.BaseEndpoint) {
		own = aws.ToString(configured)
	}
	if own == "" {
		if strings.Contains(s.conn.Endpoint, ".amazonaws.com") || strings.HasSuffix(s.conn.Endpoint, ".api.aws") {
			return configured, nil
		}
		return s.conn.BaseEndpoint(), nil
	}
	own, err := awsconn.CleanEndpoint(own)
	s.conn.Options = map[string]string{leaseEndpoint: own}
	return &own, err
}

// Address returns the region and the endpoints.
func (s *Source) Address() string { return s.conn.String() }

// Close makes later takes and acknowledgements fail. The source holds no lease, so there is none to give back.
func (s *Source) Close() error {
	s.closed.Store(true)
	return nil
}

func (s *Source) checkOpen() error {
	if s.closed.Load() {
		return errors.New("the connection to Kinesis is closed")
	}
	return nil
}

// failed words the error of a call that needs an IAM action.
func (s *Source) failed(what, action string, err error) error {
	return adapter.Cannot(what, s.Address(), awsconn.Explain(action, err))
}

func notFound(err error) bool { return awsconn.Code(err) == "ResourceNotFoundException" }

// Topics returns the region's streams.
func (s *Source) Topics(ctx context.Context) (names []string, err error) {
	for in := (&kinesis.ListStreamsInput{}); ; {
		out, err := s.streams.ListStreams(ctx, in)
		if err != nil {
			return nil, s.failed("list the streams (name one with -t)", "kinesis:ListStreams", err)
		}
		names = append(names, out.StreamNames...)
		if !aws.ToBool(out.HasMoreStreams) || len(out.StreamNames) == 0 {
			slices.Sort(names)
			return names, nil
		}
		in.ExclusiveStartStreamName = &out.StreamNames[len(out.StreamNames)-1]
	}
}

// Waiting fails with [errors.ErrUnsupported] for a stream that exists: only a group has a backlog.
func (s *Source) Waiting(ctx context.Context, topic string) (int64, error) {
	if _, err := s.describe(ctx, topic); err != nil {
		return 0, err
	}
	return 0, fmt.Errorf("Kinesis does not count a stream's records: %w", errors.ErrUnsupported)
}

// Receive fails: only a group has a backlog. See [Source.Take].
func (s *Source) Receive(context.Context, string, int) ([]spillway.Record, func(context.Context) error, error) {
	return nil, nil, errNoGroup
}

var errNoGroup = errors.New("a stream has a backlog only for a KCL application: give -g the name of its lease table in DynamoDB, which by default is the application's name")
