package redisconn

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/gomodule/redigo/redis"
)

const connectTimeout, replyTimeout = 5 * time.Second, 30 * time.Second

// Client talks to one server. It never repeats a command: a read whose reply was lost has taken entries all the same.
type Client struct {
	Server string
	pool   *redis.Pool
	// replication is nil unless writes wait for replicas.
	replication atomic.Pointer[replication]
	unconfirmed atomic.Bool
	promotion   atomic.Pointer[promotion]
}

// Command is a command's name, and then its arguments.
type Command = []any

func (s Settings) newClient(server string) *Client {
	dialAs := func(ctx context.Context, user string) (redis.Conn, error) {
		return redis.DialContext(ctx, "tcp", server, redis.DialUsername(user), redis.DialPassword(s.Password), redis.DialDatabase(s.DB),
			redis.DialUseTLS(s.TLS != nil), redis.DialTLSConfig(s.TLS),
			redis.DialConnectTimeout(connectTimeout), redis.DialReadTimeout(replyTimeout), redis.DialWriteTimeout(replyTimeout))
	}
	dial := func(ctx context.Context) (redis.Conn, error) {
		// With the user's name, a server that needs no password accepts any. But a proxy may know no users.
		conn, err := dialAs(ctx, cmp.Or(s.User, "default"))
		if s.User == "" && Refused(err, "wrong number of arguments") {
			return dialAs(ctx, "")
		}
		return conn, err
	}
	// The pool does not notice that a server has closed a connection, so it reuses none that has been idle for long.
	return &Client{Server: server, pool: &redis.Pool{DialContext: dial, MaxActive: 64, MaxIdle: 64, Wait: true, IdleTimeout: time.Second}}
}

// Pipeline sends the commands at once, and returns their replies and the first error.
// The wait for the replies ends at ctx's deadline, but to cancel ctx does not discard them. A write may take replyTimeout.
func (c *Client) Pipeline(ctx context.Context, commands ...Command) ([]any, error) {
	if r := c.replication.Load(); r != nil && slices.ContainsFunc(commands, isWrite) {
		return c.write(ctx, r, commands)
	}
	return c.send(ctx, commands)
}

func (c *Client) send(ctx context.Context, commands []Command) ([]any, error) {
	conn, err := c.pool.GetContext(ctx)
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	for _, command := range commands {
		if err := conn.Send(command[0].(string), command[1:]...); err != nil {
			return nil, err
		}
	}
	timeout := replyTimeout
	if deadline, ok := ctx.Deadline(); ok {
		timeout = min(timeout, max(time.Until(deadline), time.Nanosecond))
	}
	replies, err := redis.Values(redis.DoWithTimeout(conn, timeout, ""))
	return replies, cmp.Or(err, firstError(replies))
}

// Transaction is Pipeline between MULTI and EXEC.
func (c *Client) Transaction(ctx context.Context, commands ...Command) ([]any, error) {
	replies, err := c.Pipeline(ctx, append(append([]Command{{"MULTI"}}, commands...), Command{"EXEC"})...)
	if err != nil {
		return nil, err
	}
	replies, err = redis.Values(replies[len(replies)-1], nil)
	return replies, cmp.Or(err, firstError(replies))
}

// Do sends one command.
func (c *Client) Do(ctx context.Context, command ...any) (any, error) {
	replies, err := c.Pipeline(ctx, command)
	return At(replies, 0), err
}

// Info returns the fields of one section of INFO.
func (c *Client) Info(ctx context.Context, section string) (map[string]string, error) {
	reply, err := c.Do(ctx, "INFO", section)
	fields := map[string]string{}
	for line := range strings.Lines(Text(reply)) {
		name, value, _ := strings.Cut(strings.TrimSpace(line), ":")
		fields[name] = value
	}
	return fields, err
}

func firstError(replies []any) error {
	for _, reply := range replies {
		if err, failed := reply.(redis.Error); failed {
			return err
		}
	}
	return nil
}

// Refused reports whether err is a server's reply that begins with the words, after any "ERR".
func Refused(err error, words string) bool {
	reply, ok := errors.AsType[redis.Error](err)
	return ok && strings.HasPrefix(strings.TrimPrefix(string(reply), "ERR "), words)
}
