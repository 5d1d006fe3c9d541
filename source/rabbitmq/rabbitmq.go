// Package rabbitmq drains RabbitMQ's classic and quorum queues over AMQP 0-9-1.
// It never creates a queue, and never looks at a message without taking it.
package rabbitmq

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/url"
	"strings"
	"sync"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/spillway/spillway/internal/broker/adapter"
	"github.com/spillway/spillway/internal/broker/rabbitmq/rabbitconn"
	"github.com/spillway/spillway/internal/concurrent"
	"github.com/spillway/spillway/source"
)

// Connection says how to reach a broker.
type Connection struct {
	// Host is host:port. VirtualHost is by default "/", and the login guest's.
	Host, VirtualHost, User, Password string
	// TLS is nil for a plain connection.
	TLS *tls.Config
	// Management is the URL of the same broker's management API, or empty. It gets the same login, unless it holds one.
	Management string
}

// ParseAddress reads amqp://user:password@host:port/vhost, or amqps://. A target's address ends in /queue.
// Where that is its whole path, the virtual host is the default one.
func ParseAddress(address string, isTarget bool) (c Connection, queue string, err error) {
	// The errors quote nothing: any part of a malformed address may be a password.
	malformed := errors.New("write RabbitMQ's address as amqp://user:password@host:5672/vhost, with nothing after a ?, and with / ? # @ % in a name or password as %2F %3F %23 %40 %25")
	u, err := url.Parse(strings.TrimSpace(address))
	if err != nil || u.Scheme != "amqp" && u.Scheme != "amqps" || u.Hostname() == "" || u.RawQuery != "" || u.Fragment != "" || strings.Contains(u.EscapedPath(), "@") {
		return c, "", malformed
	}
	port := "5672"
	if u.Scheme == "amqps" {
		port, c.TLS = "5671", &tls.Config{MinVersion: tls.VersionTLS12}
	}
	c.Host, c.User = net.JoinHostPort(u.Hostname(), cmp.Or(u.Port(), port)), u.User.Username()
	c.Password, _ = u.User.Password()
	path := u.EscapedPath()
	if isTarget {
		last := strings.LastIndex(path, "/")
		queue, _ = url.PathUnescape(path[last+1:]) // Parse has checked the escapes.
		path = path[:max(last, 0)]
	}
	path = strings.Trim(path, "/")
	if strings.Contains(path, "/") {
		return Connection{}, "", malformed
	}
	path, _ = url.PathUnescape(path)
	c.VirtualHost = cmp.Or(path, "/")
	return c, queue, nil
}

// Source is a connection to one virtual host. Its topics are queues.
type Source struct {
	client *rabbitconn.Client

	readings concurrent.PerKey[string, reading]
	advice   concurrent.PerKey[string, advice]

	// mu guards the declarations and what is in the flows.
	mu           sync.Mutex
	declarations map[string]declaration
	flows        concurrent.PerKey[string, flow]
}

var (
	_ source.Queue     = (*Source)(nil)
	_ source.Fragile   = (*Source)(nil)
	_ source.Warner    = (*Source)(nil)
	_ source.Counter   = (*Source)(nil)
	_ source.Inspector = (*Source)(nil)
	_ source.Examiner  = (*Source)(nil)
	_ source.Retainer  = (*Source)(nil)
)

// Open connects, and logs in.
func Open(ctx context.Context, c Connection) (*Source, error) {
	s := &Source{client: rabbitconn.New(rabbitconn.Settings(c)), declarations: map[string]declaration{}}
	if err := s.client.Do(ctx, func(*amqp.Connection) error { return nil }); err != nil {
		return nil, fmt.Errorf("cannot connect to RabbitMQ at %s: %w", s.Address(), err)
	}
	return s, nil
}

// Address returns the broker's URL, without the password.
func (s *Source) Address() string { return s.client.Address() }

// Close ends the connection. The broker takes back what was not acknowledged.
func (s *Source) Close() error { return s.client.Close() }

// Waiting returns how many messages are ready. It leaves out those that consumers hold.
func (s *Source) Waiting(ctx context.Context, topic string) (int64, error) {
	q, err := s.client.Count(ctx, topic)
	return int64(q.Messages), s.failure("count", topic, err)
}

func (s *Source) failure(verb, queue string, err error) error {
	return adapter.Cannot(verb+" queue "+queue, s.Address(), err)
}
