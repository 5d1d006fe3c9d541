package rocketconn

import (
	"context"
	"crypto/hmac"
	"crypto/sha1" //nolint:gosec // The protocol prescribes HMAC-SHA1.
	"crypto/tls"
	"encoding/base64"
	"errors"
	"fmt"
	"maps"
	"net"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/spillway/spillway/internal/broker/adapter"
	"github.com/spillway/spillway/internal/text"
	"github.com/spillway/spillway/source"
)

const (
	dialTimeout   = 10 * time.Second
	answerTimeout = 30 * time.Second
)

// The codes of answers that more than one caller tells apart.
const (
	systemError  = 1
	systemBusy   = 2
	notAvailable = 14
	noPermission = 16
	noTopic      = 17
	flowControl  = 215
)

const rightsHint = "Under ACL 2.0 an account needs GET on the topic and the group, beside SUB or PUB"

// ErrDenied is in the chain of an error for a login or a right that a server refused.
var ErrDenied = errors.New("access was refused")

// Settings has the fields of rocketmq.Connection.
type Settings struct {
	NameServers          []string
	AccessKey, SecretKey string
	TLS                  *tls.Config
}

// Address returns the URL without the login.
func (s Settings) Address() string { return "rocketmq://" + strings.Join(s.NameServers, ",") }

// Client keeps one connection to each server that it has called.
type Client struct {
	Settings

	mu      sync.Mutex
	servers map[string]*server // nil once closed
	// answered is the index of the name server that answered last.
	answered atomic.Int64
}

type server struct {
	sync.Mutex
	connection *connection
}

// New returns a client, which connects when it is first used.
func New(s Settings) *Client { return &Client{Settings: s, servers: map[string]*server{}} }

// Close ends all calls.
func (c *Client) Close() error {
	c.mu.Lock()
	servers := c.servers
	c.servers = nil
	c.mu.Unlock()
	for _, s := range servers {
		s.Lock()
		if s.connection != nil {
			s.connection.fail(net.ErrClosed)
		}
		s.Unlock()
	}
	return nil
}

func (c *Client) connect(ctx context.Context, addr string) (*connection, error) {
	c.mu.Lock()
	s := c.servers[addr]
	if s == nil && c.servers != nil {
		s = &server{}
		c.servers[addr] = s
	}
	c.mu.Unlock()
	if s == nil {
		return nil, net.ErrClosed
	}
	// The time starts before the lock, so that callers in line for a silent server do not wait in turn.
	ctx, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()
	s.Lock()
	defer s.Unlock()
	if s.connection == nil || s.connection.alive.Err() != nil {
		dial := (&net.Dialer{}).DialContext
		if c.TLS != nil {
			dial = (&tls.Dialer{Config: c.TLS}).DialContext
		}
		conn, err := dial(ctx, "tcp", addr)
		if err != nil {
			return nil, err
		}
		s.connection = newConnection(conn)
	}
	return s.connection, nil
}

// Call makes one request. An answer is an error unless its code is 0 or among
// expected. An error that may pass has [source.ErrUnavailable] in its chain.
func (c *Client) Call(ctx context.Context, addr string, code int, fields Fields, body []byte, expected ...int) (*Frame, error) {
	var answer *Frame
	w, err := c.connect(ctx, addr)
	if err == nil {
		answer, err = w.exchange(ctx, Frame{Code: code, Fields: c.sign(fields, body), Body: body})
	}
	addr = text.Safe(addr)
	_, plain := errors.AsType[tls.RecordHeaderError](err)
	switch {
	case err != nil && ctx.Err() != nil:
		return nil, ctx.Err()
	case adapter.IsUntrusted(err):
		return nil, fmt.Errorf("%s: %s. Give its authority's certificate with --tls-ca", addr, text.Safe(err.Error()))
	case plain:
		return nil, fmt.Errorf("%s does not speak TLS: check the port, or leave out the --tls flags", addr)
	case errors.Is(err, errProtocol), errors.Is(err, net.ErrClosed):
		return nil, fmt.Errorf("%s: %w", addr, err)
	case err != nil: // The cause is only text, so that a dial's time-out does not pass for the caller's.
		return nil, fmt.Errorf("%w (%s: %s)", source.ErrUnavailable, addr, text.Safe(err.Error()))
	case answer.Code == 0:
		return answer, nil
	}
	// Before version 5, a refusal by the ACL has the code of any other exception.
	denied := answer.Code == noPermission || strings.Contains(answer.Remark, "AclException")
	answer.Remark = c.quote(answer.Remark)
	switch {
	case denied && strings.HasPrefix(answer.Remark, "the topic[") && strings.Contains(answer.Remark, "pulling message is forbidden"):
		return nil, fmt.Errorf("%w by %s: the topic can only be written, as older brokers make a dead-letter topic. Allow reading with: mqadmin updateTopicPerm -c CLUSTER -t %s -p 6",
			ErrDenied, addr, text.ShellQuote(fields["topic"]))
	case denied && c.AccessKey == "":
		return nil, fmt.Errorf("%w by %s (%s). If it needs a login, set SPILLWAY_ROCKETMQ_ACCESS_KEY and SPILLWAY_ROCKETMQ_SECRET_KEY, or put the keys in the address. %s", ErrDenied, addr, answer.Remark, rightsHint)
	case denied:
		return nil, fmt.Errorf("%w by %s (%s). Check the access key, the secret key and the account's rights. %s", ErrDenied, addr, answer.Remark, rightsHint)
	case slices.Contains(expected, answer.Code):
		return answer, nil
	case answer.Code == systemError, answer.Code == systemBusy, answer.Code == notAvailable, answer.Code == flowControl:
		return nil, fmt.Errorf("%w (%s: %s)", source.ErrUnavailable, addr, answer.Remark)
	}
	return nil, fmt.Errorf("%s answered with code %d: %s", addr, answer.Code, answer.Remark)
}

// Ask is [Client.Call] for a request without a body. It decodes the body of an answer whose code is 0.
func (c *Client) Ask(ctx context.Context, addr string, code int, fields Fields, into any, expected ...int) error {
	answer, err := c.Call(ctx, addr, code, fields, nil, expected...)
	if err != nil || answer.Code != 0 {
		return err
	}
	return Decode(answer.Body, into)
}

// quote makes a server's remark fit to show. It may repeat the access key, and end in a Java stack.
func (c *Client) quote(remark string) string {
	for _, secret := range []string{c.SecretKey, c.AccessKey} {
		if secret != "" {
			remark = strings.ReplaceAll(remark, secret, "***")
		}
	}
	remark, _, _ = strings.Cut(remark, "\n")
	remark, _, _ = strings.Cut(remark, ", org.apache.")
	if _, rest, ok := strings.Cut(remark, "AclException: "); ok {
		remark = rest
	}
	return text.Clip(text.Safe(remark), 300)
}

func (c *Client) sign(fields Fields, body []byte) Fields {
	signed := Fields{}
	maps.Copy(signed, fields)
	if c.AccessKey == "" {
		return signed
	}
	signed["AccessKey"] = c.AccessKey
	mac := hmac.New(sha1.New, []byte(c.SecretKey))
	for _, name := range slices.Sorted(maps.Keys(signed)) {
		mac.Write([]byte(signed[name]))
	}
	mac.Write(body)
	signed["Signature"] = base64.StdEncoding.EncodeToString(mac.Sum(nil))
	return signed
}
