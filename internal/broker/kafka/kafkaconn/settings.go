// Package kafkaconn turns one set of connection settings into both Kafka
// clients, franz-go (which reads) and kafka-go (which writes), so that the two
// cannot differ in whom they trust or how they log in.
package kafkaconn

import (
	"context"
	"crypto/tls"
	"net"
	"strconv"
	"strings"
	"time"

	kafkago "github.com/segmentio/kafka-go"
	writersasl "github.com/segmentio/kafka-go/sasl"
	"github.com/twmb/franz-go/pkg/kgo"
	readersasl "github.com/twmb/franz-go/pkg/sasl"
)

const (
	clientID    = "spillway"
	dialTimeout = 5 * time.Second

	// MaxResponse is the largest answer that a reader takes. It is less than the
	// size that a TLS alert seems to announce, so that one is refused at once.
	MaxResponse = 256 << 20
)

// Settings has the fields of kafka.Connection, which converts to it.
type Settings struct {
	Brokers []string
	TLS     *tls.Config
	SASL    Mechanism

	SettingsFile    string
	Compression     string
	MaxRequestBytes int
}

// Mechanism is kafka.Mechanism.
type Mechanism = interface {
	Name() string
	Start(ctx context.Context, broker string) (first []byte, next func(challenge []byte) (response []byte, done bool, err error), err error)
}

// Address returns the brokers as a person would type them.
func (s Settings) Address() string { return strings.Join(s.Brokers, ",") }

// Reader returns a franz-go client. It connects on first use.
func (s Settings) Reader(opts ...kgo.Opt) (*kgo.Client, error) {
	base := []kgo.Opt{
		kgo.SeedBrokers(s.Brokers...),
		kgo.ClientID(clientID),
		kgo.DialTimeout(dialTimeout),
		kgo.BrokerMaxReadBytes(MaxResponse),
		kgo.DisableClientMetrics(),
	}
	if s.TLS != nil {
		base = append(base, kgo.DialTLSConfig(s.TLS))
	}
	if s.SASL != nil {
		base = append(base, kgo.SASL(readerLogin{s.SASL}))
	}
	return kgo.NewClient(append(base, opts...)...)
}

// Writer returns a kafka-go transport. It connects on first use.
func (s Settings) Writer() *kafkago.Transport {
	t := &kafkago.Transport{ClientID: clientID, DialTimeout: dialTimeout, TLS: s.TLS}
	if s.SASL != nil {
		t.SASL = writerLogin{s.SASL}
	}
	return t
}

// exchange answers the challenges of one login, for either client.
type exchange func(challenge []byte) (response []byte, done bool, err error)

func (e exchange) Challenge(challenge []byte) (bool, []byte, error) {
	response, done, err := e(challenge)
	return done, response, err
}

func (e exchange) Next(_ context.Context, challenge []byte) (bool, []byte, error) {
	return e.Challenge(challenge)
}

type readerLogin struct{ Mechanism }

func (l readerLogin) Authenticate(ctx context.Context, broker string) (readersasl.Session, []byte, error) {
	first, next, err := l.Start(ctx, broker)
	return exchange(next), first, err
}

type writerLogin struct{ Mechanism }

func (l writerLogin) Start(ctx context.Context) (writersasl.StateMachine, []byte, error) {
	var broker string
	if m := writersasl.MetadataFromContext(ctx); m != nil {
		broker = net.JoinHostPort(m.Host, strconv.Itoa(m.Port))
	}
	first, next, err := l.Mechanism.Start(ctx, broker)
	return exchange(next), first, err
}
