// Package rabbitconn is what RabbitMQ's source and target share: the
// connection, and the form that a message has as a record.
package rabbitconn

import (
	"bufio"
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/spillway/spillway/internal/text"
	"github.com/spillway/spillway/source"
)

const callTimeout = time.Minute

// Settings has the fields of rabbitmq.Connection.
type Settings struct {
	Host, VirtualHost, User, Password string
	TLS                               *tls.Config
	Management                        string
}

// Login returns the user and the password, which are RabbitMQ's defaults if neither is set.
func (s Settings) Login() (user, password string) {
	if s.User == "" && s.Password == "" {
		return "guest", "guest"
	}
	return cmp.Or(s.User, "guest"), s.Password
}

// Address returns the URL without its password.
func (s Settings) Address() string {
	u := url.URL{Scheme: "amqp", Host: s.Host}
	if s.TLS != nil {
		u.Scheme = "amqps"
	}
	if s.User != "" {
		u.User = url.User(s.User)
	}
	return u.String() + "/" + url.PathEscape(s.VirtualHost)
}

// Client is one connection, which is made again when it has been lost.
type Client struct {
	Settings

	mu          sync.Mutex
	conn        *amqp.Connection
	socket      net.Conn
	headerStore headerStore

	web    *http.Client
	outage atomic.Pointer[outage]
}

// New does not connect yet.
func New(s Settings) *Client {
	s.VirtualHost = cmp.Or(s.VirtualHost, "/")
	web := &http.Client{Timeout: 10 * time.Second, Transport: &http.Transport{TLSClientConfig: s.TLS.Clone()}}
	return &Client{Settings: s, web: web}
}

// Do calls f with the connection. The library's calls cannot be cancelled, so
// the connection is cut if ctx ends meanwhile, or the broker is silent for too long.
func (c *Client) Do(ctx context.Context, f func(*amqp.Connection) error) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	limited, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	conn, socket, err := c.connect(limited)
	if err == nil {
		stop := context.AfterFunc(limited, func() { _ = socket.Close() })
		err = f(conn)
		stop()
	}
	if err != nil && ctx.Err() != nil {
		return ctx.Err()
	}
	return c.explain(err)
}

func (c *Client) connect(ctx context.Context) (*amqp.Connection, net.Conn, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.conn != nil && !c.conn.IsClosed() {
		return c.conn, c.socket, nil
	}
	ctx, cancel := context.WithTimeout(ctx, 15*time.Second)
	defer cancel()
	socket, err := (&net.Dialer{}).DialContext(ctx, "tcp", c.Host)
	if err != nil {
		return nil, nil, err
	}
	defer context.AfterFunc(ctx, func() { _ = socket.Close() })()
	stream := socket
	if c.TLS != nil {
		config := c.TLS.Clone()
		host, _, _ := net.SplitHostPort(c.Host) // It has just been dialled.
		config.ServerName = cmp.Or(config.ServerName, host)
		secured := tls.Client(socket, config)
		if err := secured.HandshakeContext(ctx); err != nil {
			_ = socket.Close()
			return nil, nil, fmt.Errorf("TLS failed: %w. Check that the port speaks TLS, and give its authority's certificate with --tls-ca", err)
		}
		stream = secured
	}
	user, password := c.Login()
	c.headerStore.reset()
	conn, err := amqp.Open(&frames{Conn: stream, in: bufio.NewReaderSize(stream, 64<<10), headerStore: &c.headerStore}, amqp.Config{
		SASL: []amqp.Authentication{&amqp.PlainAuth{Username: user, Password: password}}, Vhost: c.VirtualHost,
		Heartbeat: 20 * time.Second, Locale: "en_US", Properties: amqp.Table{"connection_name": "spillway"},
	})
	if err != nil {
		_ = socket.Close()
		if Code(err) == amqp.FrameError || errors.Is(err, amqp.ErrClosed) {
			err = fmt.Errorf("%w: check the port, and whether it needs amqp:// or amqps://", err)
		}
		return nil, nil, cmp.Or(ctx.Err(), err)
	}
	c.conn, c.socket = conn, socket
	return conn, socket, nil
}

func (c *Client) explain(err error) error {
	_, network := errors.AsType[*net.OpError](err)
	switch code := Code(err); {
	case errors.Is(err, amqp.ErrCredentials):
		user, _ := c.Login()
		return fmt.Errorf("the login of user %s was refused: put the password in the address, or in SPILLWAY_RABBITMQ_PASSWORD", text.Safe(user))
	case errors.Is(err, amqp.ErrVhost), code == amqp.NotAllowed && strings.Contains(err.Error(), "vhost") && !strings.Contains(err.Error(), "limit"):
		return fmt.Errorf("virtual host %s does not exist, or is closed to this user: see rabbitmqctl list_user_permissions", text.Safe(c.VirtualHost))
	case code == amqp.AccessRefused:
		return fmt.Errorf("%w: see rabbitmqctl list_user_permissions", err)
	case network, errors.Is(err, context.DeadlineExceeded),
		code == amqp.ConnectionForced, code == amqp.FrameError, code == amqp.ChannelError, code == amqp.InternalError:
		return fmt.Errorf("%w (%w)", source.ErrUnavailable, err)
	}
	return err
}

// Code returns the AMQP reply code in an error, or 0.
func Code(err error) int {
	if e, ok := errors.AsType[*amqp.Error](err); ok {
		return e.Code
	}
	return 0
}

// Close ends the connection. The broker takes back what was not acknowledged.
func (c *Client) Close() error {
	c.web.CloseIdleConnections()
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.conn != nil {
		_ = c.conn.CloseDeadline(time.Now().Add(5 * time.Second)) // A lost connection has the same effect.
	}
	return nil
}
