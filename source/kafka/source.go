// Package kafka reads Apache Kafka, and brokers that speak its protocol, as a
// [source.Log].
//
// It reads partitions directly at read_committed. It joins no group and creates
// no topic, and only a commit and [Source.Grow] change anything on the broker.
package kafka

import (
	"cmp"
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/kversion"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/broker/kafka/kafkaconn"
	"github.com/spillway/spillway/internal/text"
	"github.com/spillway/spillway/source"
)

// The values that a zero in [Config] stands for.
const (
	DefaultFetchMinBytes = 1
	DefaultFetchMaxBytes = 4 << 20
	DefaultFetchMaxWait  = 500 * time.Millisecond
)

const (
	maxFetchBytes = kafkaconn.MaxResponse / 2
	maxFetchWait  = time.Minute
)

// Config says where and how a [Source] reads.
type Config struct {
	Connection
	// FetchMinBytes is how much the broker gathers before it answers. A backlog
	// fills every answer anyway, so more than the default only delays the end of
	// each partition, by FetchMaxWait.
	FetchMinBytes int
	// FetchMaxBytes is the most, as compressed, that one fetch asks for: 128 MiB
	// at most. More saves trips to a distant broker, and costs that much memory
	// for each partition being read. A larger batch still comes, alone.
	FetchMaxBytes int
	// FetchMaxWait is how long the broker waits for FetchMinBytes: a minute at most.
	FetchMaxWait time.Duration
	// Notify, if not nil, hears once that a broker's quota limits reading. Any call that reads may call it.
	Notify func(message string)
}

func (c Config) withDefaults() (Config, error) {
	c.FetchMinBytes = cmp.Or(c.FetchMinBytes, DefaultFetchMinBytes)
	c.FetchMaxBytes = cmp.Or(c.FetchMaxBytes, DefaultFetchMaxBytes)
	c.FetchMaxWait = cmp.Or(c.FetchMaxWait, DefaultFetchMaxWait)
	switch {
	case c.FetchMaxBytes < 0 || c.FetchMaxBytes > maxFetchBytes:
		return c, fmt.Errorf("fetch max bytes is %s: choose from 1 B to %s", text.Bytes(int64(c.FetchMaxBytes)), text.Bytes(maxFetchBytes))
	case c.FetchMinBytes < 0 || c.FetchMinBytes > c.FetchMaxBytes:
		return c, fmt.Errorf("fetch min bytes is %s: choose from 1 B to fetch max bytes, which is %s", text.Bytes(int64(c.FetchMinBytes)), text.Bytes(int64(c.FetchMaxBytes)))
	case c.FetchMaxWait < 0 || c.FetchMaxWait > maxFetchWait:
		return c, fmt.Errorf("fetch max wait is %s: choose from 1ms to %s", text.Duration(c.FetchMaxWait), text.Duration(maxFetchWait))
	}
	return c, nil
}

// Source is a connection to a Kafka cluster.
type Source struct {
	config       Config
	client       *kgo.Client
	decompressor kgo.Decompressor
	retryFor     time.Duration          // how long a call is retried after a fault
	seed         atomic.Pointer[string] // the broker that the client starts from; nil during reseed

	quota quota

	mu      sync.Mutex
	topics  map[string]topicLayout
	cursors map[spillway.Partition]cursor
	// retention is that of a group's offsets, or zero. It holds until retentionDue.
	retention    time.Duration
	retentionDue time.Time
}

var _ source.Log = (*Source)(nil)

// Open connects to a cluster. If none of the brokers is a usable Kafka, it says
// why within ten seconds. ctx bounds only the call.
func Open(ctx context.Context, config Config) (*Source, error) {
	config, err := config.withDefaults()
	if err != nil {
		return nil, err
	}
	settings := kafkaconn.Settings(config.Connection)
	live, err := settings.Probe(ctx)
	if err != nil {
		return nil, err
	}

	// Later versions name topics by ID alone, and a failed look-up of a name
	// would then pass for a missing offset.
	versions := kversion.Stable()
	versions.SetMaxKeyVersion(kmsg.OffsetFetch.Int16(), 9)
	versions.SetMaxKeyVersion(kmsg.OffsetCommit.Int16(), 9)
	client, err := settings.Reader(
		kgo.SeedBrokers(live),
		kgo.MaxVersions(versions),
		kgo.RequestTimeoutOverhead(30*time.Second),
		kgo.RequestRetries(4),
		kgo.RetryBackoffFn(func(int) time.Duration { return firstPause }),
	)
	if err != nil {
		return nil, fmt.Errorf("connect to Kafka at %s: %w", settings.Address(), err)
	}
	s := &Source{
		config:       config,
		client:       client,
		decompressor: kgo.DefaultDecompressor(),
		retryFor:     10 * time.Second,
		quota:        quota{timeout: quotaTimeout, brokers: map[int32]*throttle{}},
		topics:       map[string]topicLayout{},
		cursors:      map[spillway.Partition]cursor{},
	}
	s.seed.Store(&live)
	return s, nil
}

// reseed looks, in the background, for a broker of the list that answers. The
// client is given just one, since it would keep returning to those that don't.
func (s *Source) reseed() {
	if len(s.config.Brokers) == 1 {
		return
	}
	seed := s.seed.Swap(nil)
	if seed == nil {
		return
	}
	go func() {
		live, err := s.settings().Probe(s.client.Context())
		if err == nil && live != *seed {
			if err := s.client.UpdateSeedBrokers(live); err == nil {
				seed = &live
			}
		}
		s.seed.Store(seed)
	}()
}

func (s *Source) settings() kafkaconn.Settings { return kafkaconn.Settings(s.config.Connection) }

// Address returns the brokers as host:port[,...], which [ParseAddress] reads.
func (s *Source) Address() string { return s.settings().Address() }

// Close closes every connection.
func (s *Source) Close() error {
	s.client.Close()
	return nil
}
