// Package redis is the driver for Redis Streams.
package redis

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/samber/lo"

	"github.com/spillway/spillway/internal/broker/driver"
	"github.com/spillway/spillway/internal/broker/redis/redisconn"
	"github.com/spillway/spillway/internal/errkind"
	"github.com/spillway/spillway/replay/target"
	"github.com/spillway/spillway/replay/target/redistarget"
	"github.com/spillway/spillway/source"
	"github.com/spillway/spillway/source/redis"
)

const (
	passwordVariable         = "SPILLWAY_REDIS_PASSWORD"
	sentinelUserVariable     = "SPILLWAY_REDIS_SENTINEL_USER"
	sentinelPasswordVariable = "SPILLWAY_REDIS_SENTINEL_PASSWORD"
	waitVariable             = "SPILLWAY_REDIS_WAIT"
	idleVariable             = "SPILLWAY_REDIS_IDLE"
)

// Driver is a [driver.Driver] and a [driver.Authenticator].
type Driver struct{}

func (Driver) Info() driver.Info {
	return driver.Info{
		Name: "redis", Schemes: []string{"redis", "rediss", "redis+sentinel", "rediss+sentinel"}, Topic: "stream", Cluster: "server", AddressHolds: "the server and the database's number",
		Login: driver.LoginInfo{
			Variables: []string{passwordVariable, sentinelPasswordVariable}, Replacements: []string{passwordVariable},
			NoSASL: "Redis has no SASL: put the user in the address, and set " + passwordVariable,
		},
		Guard: driver.GuardInfo{Relation: "is", Harm: "Entries written there would follow newer ones, and every other group would see them twice"},
	}
}

func (Driver) Parse(address string, isTarget bool) (driver.Endpoint, error) {
	c, stream, err := redis.ParseAddress(address)
	if err != nil && !isTarget {
		err = fmt.Errorf("-b: %w", err)
	}
	servers := strings.Split(c.Server, ",")
	if c.Master != "" { // Two masters of the same Sentinels are different servers, with different logins.
		servers = lo.Map(servers, func(sentinel string, _ int) string { return sentinel + "/" + c.Master })
	}
	return driver.Endpoint{Servers: servers, Scope: strconv.Itoa(c.DB), Topic: stream, User: c.User, Secret: c.Password, TLS: c.TLS}, err
}

// connection returns how to reach e. With the source's login it also has that of the source's Sentinels.
func connection(e, from driver.Endpoint) (redis.Connection, error) {
	c, _, err := redis.ParseAddress(e.Address)
	if err != nil {
		return c, err
	}
	c.User, c.Password, c.TLS = e.User, e.Secret, e.TLS
	if e.HasSourceLogin {
		source, _, _ := redis.ParseAddress(from.Address) // One that cannot be read has no login.
		c.SentinelUser = cmp.Or(c.SentinelUser, source.SentinelUser, os.Getenv(sentinelUserVariable))
		c.SentinelPassword = cmp.Or(c.SentinelPassword, source.SentinelPassword, os.Getenv(sentinelPasswordVariable))
	}
	if c.Master != "" && c.SentinelUser != "" && c.SentinelPassword == "" {
		return c, errkind.Usage("the Sentinels have a user and no password: set %s", sentinelPasswordVariable)
	}
	wait, err := strconv.ParseBool(cmp.Or(strings.TrimSpace(os.Getenv(waitVariable)), "true"))
	if err != nil {
		return c, errkind.Usage("%s must be true or false", waitVariable)
	}
	c.NoWait = !wait
	return c, nil
}

func (Driver) CompleteLogin(e *driver.Endpoint, from driver.Endpoint) error {
	if e.Secret == "" && (e.User == "" || e.User == from.User) {
		e.User, e.Secret = from.User, from.Secret
	}
	e.Secret = cmp.Or(e.Secret, os.Getenv(passwordVariable))
	if e.User != "" && e.Secret == "" { // The client would go on as the default user.
		return errkind.Usage("the Redis address has a user and no password: set %s", passwordVariable)
	}
	return nil
}

func (Driver) MissesLogin(_, to driver.Endpoint) bool {
	return to.Secret == "" && (to.User != "" || os.Getenv(passwordVariable) != "")
}

func (Driver) OpenSource(ctx context.Context, _ driver.Env, from driver.Endpoint) (_ source.Source, err error) {
	var c redis.Config
	if c.Connection, err = connection(from, from); err != nil {
		return nil, err
	}
	if idle := os.Getenv(idleVariable); idle != "" {
		if c.Idle, err = time.ParseDuration(idle); err != nil || c.Idle < time.Millisecond {
			return nil, errkind.Usage("%s must be a length of time, such as 30s or 5m", idleVariable)
		}
	}
	return redis.Open(ctx, c)
}

func (Driver) NewTarget(_ context.Context, _ driver.Env, from, to driver.Endpoint) (target.Target, error) {
	c, err := connection(to, from)
	if err != nil {
		return nil, err
	}
	return redistarget.New(c, to.Topic)
}

func (Driver) MayBeSource(_ context.Context, c driver.Check) (bool, error) {
	return c.From.Scope == c.To.Scope, nil
}

// SameCluster asks which server has the stream. A server has many addresses, and every node of a cluster leads to the same streams.
func (Driver) SameCluster(ctx context.Context, c driver.Check) (bool, error) {
	from, err := c.LogIn()
	if err != nil {
		return false, err
	}
	var ids [][]string
	for _, e := range []driver.Endpoint{from, c.To} {
		settings, err := connection(e, from)
		if err != nil {
			return false, err
		}
		nodes := redisconn.Settings(settings).Nodes()
		id, err := nodes.IDs(ctx, c.To.Topic)
		if err := cmp.Or(err, nodes.Close()); err != nil {
			return false, fmt.Errorf("at %s: %w", nodes.Address(), err)
		}
		ids = append(ids, id)
	}
	return lo.Some(ids[0], ids[1]), nil
}
