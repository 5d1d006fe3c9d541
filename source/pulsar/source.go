// Package pulsar drains the subscriptions of Apache Pulsar. A group is a subscription.
//
// It is a queue, and not a log: only a consumer of the subscription learns which
// messages past the cursor are still unacknowledged, so it cannot copy without consuming.
package pulsar

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"net"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/samber/lo"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/broker/adapter"
	"github.com/spillway/spillway/internal/broker/pulsar/pulsarconn"
	"github.com/spillway/spillway/internal/concurrent"
	"github.com/spillway/spillway/internal/text"
	"github.com/spillway/spillway/source"
)

// Connection says how to reach one cluster.
type Connection struct {
	// Servers are host:port of brokers or proxies.
	Servers []string
	// Namespace is the tenant/namespace of topics that name none. Empty is public/default.
	Namespace string
	// Admin is the URL of the admin API. Empty is port 8080 of the first server, or 8443 with TLS.
	Admin string
	// Token is the login. Without it, TokenFile is read for each use; without both, a client certificate logs in.
	Token, TokenFile string
	// TLS is nil for none.
	TLS *tls.Config
}

var errAddress = errors.New("write the address as pulsar://host:6650, or pulsar+ssl://host:6651 for TLS, with no options. " +
	"It may end in /tenant/namespace, and a target's in /tenant/namespace/topic, and then in ?schema-version=N")

// ParseAddress reads pulsar[+ssl]://[token:TOKEN@]host[:port][,host...][/tenant/namespace][/topic].
func ParseAddress(address string) (c Connection, topic string, err error) {
	scheme, rest, _ := strings.Cut(strings.TrimSpace(address), "://")
	hosts, path, _ := strings.Cut(rest, "/")
	port := "6650"
	if strings.EqualFold(scheme, "pulsar+ssl") {
		port, c.TLS = "6651", &tls.Config{MinVersion: tls.VersionTLS12}
	} else if !strings.EqualFold(scheme, "pulsar") {
		return Connection{}, "", errAddress
	}
	if login, after, found := strings.Cut(hosts, "@"); found {
		token, named := strings.CutPrefix(login, "token:")
		if c.Token, err = url.PathUnescape(token); err != nil || !named {
			return Connection{}, "", errors.New("a login in a Pulsar address is written token:TOKEN@host")
		}
		hosts = after
	}
	for host := range strings.SplitSeq(hosts, ",") {
		u, err := url.Parse("//" + host)
		if err != nil || u.Hostname() == "" || u.User != nil || strings.ContainsAny(rest, "?#") || strings.Contains(path, "@") {
			return Connection{}, "", errAddress
		}
		n, err := strconv.ParseUint(cmp.Or(u.Port(), port), 10, 16)
		if err != nil {
			return Connection{}, "", errAddress
		}
		c.Servers = append(c.Servers, net.JoinHostPort(strings.ToLower(u.Hostname()), strconv.FormatUint(n, 10)))
	}
	if path, err = url.PathUnescape(strings.TrimSuffix(path, "/")); err != nil || text.Safe(path) != path {
		return Connection{}, "", errAddress
	}
	switch parts := strings.Split(path, "/"); len(parts) {
	case 1:
		topic = path
	case 2:
		c.Namespace = path
	case 3:
		c.Namespace, topic = parts[0]+"/"+parts[1], parts[2]
	default:
		return Connection{}, "", errAddress
	}
	return c, topic, nil
}

// Source is a [source.Grouped]. Its topics are written name, tenant/namespace/name or persistent://tenant/namespace/name.
type Source struct {
	settings     pulsarconn.Settings
	admin        *pulsarconn.Admin
	measurements concurrent.PerKey[cursor, measurement]

	// mu guards what follows, and is held while messages are taken or acknowledged.
	mu     sync.Mutex
	client *pulsarconn.Client
	claims map[cursor]*claim
	closed bool
}

var _ interface {
	source.Subscriber
	source.Inspector
	source.Examiner
	source.Retainer
} = (*Source)(nil)

// Open logs in at the admin API. Only a drain and doctor connect to the brokers' own port.
func Open(ctx context.Context, c Connection) (*Source, error) {
	s := &Source{settings: pulsarconn.Settings(c), claims: map[cursor]*claim{}}
	var err error
	if s.admin, err = pulsarconn.NewAdmin(s.settings); err != nil {
		return nil, err
	}
	if err := s.admin.Get(ctx, "clusters", new([]string)); err != nil { // Any role may ask.
		s.admin.Close()
		return nil, s.failed("connect", err)
	}
	return s, nil
}

// Address returns the URL without the token.
func (s *Source) Address() string { return s.settings.Address() }

// Close ends the connections. The broker delivers again what was not acknowledged.
func (s *Source) Close() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, c := range s.claims {
		c.closeConsumers()
	}
	s.admin.Close()
	if s.client != nil {
		s.client.Close()
	}
	s.client, s.closed = nil, true
	return nil
}

// dial needs s.mu.
func (s *Source) dial(ctx context.Context) (_ *pulsarconn.Client, err error) {
	if s.closed {
		return nil, errors.New("the connection is closed")
	}
	if s.client == nil {
		s.client, err = pulsarconn.Dial(ctx, s.settings)
	}
	return s.client, err
}

func (s *Source) failed(action string, err error) error {
	if adapter.IsUnknownTopic(err) {
		return err
	}
	return adapter.Cannot(action, s.Address(), err)
}

// Topics returns the topics of the connection's namespace.
func (s *Source) Topics(ctx context.Context) ([]string, error) { return s.admin.Topics(ctx) }

// Waiting returns the backlog of the subscription that is furthest behind, as [Source.Backlog] counts it.
func (s *Source) Waiting(ctx context.Context, topic string) (most int64, _ error) {
	partitions, err := s.partitions(ctx, topic)
	if err != nil {
		return 0, err
	}
	for _, group := range subscriptionsOf(partitions) {
		counts, err := s.count(ctx, group, partitions)
		if err != nil {
			return 0, err
		}
		sum := lo.SumBy(counts, func(c count) int64 { return c.messages })
		most = max(most, sum)
	}
	return most, nil
}

// Subscriptions returns the topic's durable subscriptions.
func (s *Source) Subscriptions(ctx context.Context, topic string) ([]string, error) {
	partitions, err := s.partitions(ctx, topic)
	return slices.DeleteFunc(subscriptionsOf(partitions), func(name string) bool { return name == "__compaction" }), err
}

// Subscribe creates a subscription, on each partition that lacks it, at the oldest message that is still there.
func (s *Source) Subscribe(ctx context.Context, group, topic string) error {
	partitions, err := s.partitions(ctx, topic)
	for _, p := range partitions {
		if err == nil && p.Subscriptions[group] == nil {
			err = s.failed("create subscription "+group+" on "+string(p.topic), s.admin.Subscribe(ctx, p.topic, group))
		}
	}
	return err
}

// Receive fails: only a subscription has a backlog. See [Source.Take].
func (s *Source) Receive(context.Context, string, int) ([]spillway.Record, func(context.Context) error, error) {
	return nil, nil, errors.New("a Pulsar topic is drained for a subscription: name one with --group")
}
