// Package redis is the driver for Redis Streams.
package redis

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"strconv"
	"time"

	"github.com/spillway/spillway/internal/broker/driver"
	"github.com/spillway/spillway/internal/broker/redis/redisconn"
	"github.com/spillway/spillway/internal/errkind"
	"github.com/spillway/spillway/replay/target"
	"github.com/spillway/spillway/replay/target/redistarget"
	"github.com/spillway/spillway/source"
	"github.com/spillway/spillway/source/redis"
)

const (
	passwordVariable = "SPILLWAY_REDIS_PASSWORD"
	idleVariable     = "SPILLWAY_REDIS_IDLE"
)

// Driver is a [driver.Driver] and a [driver.Authenticator].
type Driver struct{}

func (Driver) Info() driver.Info {
	return driver.Info{
		Name: "redis", Schemes: []string{"redis", "rediss"}, Topic: "stream", Cluster: "server", AddressHolds: "the server and the database's number",
		Login: driver.LoginInfo{
			Variables: []string{passwordVariable}, Replacements: []string{passwordVariable},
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
	return driver.Endpoint{Servers: []string{c.Server}, Scope: strconv.Itoa(c.DB), Topic: stream, User: c.User, Secret: c.Password, TLS: c.TLS}, err
}

func connection(e driver.Endpoint) redis.Connection {
	db, _ := strconv.Atoi(e.Scope) // Parse has written it.
	return redis.Connection{Server: e.Servers[0], DB: db, User: e.User, Password: e.Secret, TLS: e.TLS}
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
	c := redis.Config{Connection: connection(from)}
	if idle := os.Getenv(idleVariable); idle != "" {
		if c.Idle, err = time.ParseDuration(idle); err != nil || c.Idle < time.Millisecond {
			return nil, errkind.Usage("%s must be a length of time, such as 30s or 5m", idleVariable)
		}
	}
	return redis.Open(ctx, c)
}

func (Driver) NewTarget(_ context.Context, _ driver.Env, _, to driver.Endpoint) (target.Target, error) {
	return redistarget.New(connection(to), to.Topic)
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
	var ids []string
	for _, e := range []driver.Endpoint{from, c.To} {
		nodes := redisconn.Settings(connection(e)).Nodes()
		id, err := nodes.RunID(ctx, c.To.Topic)
		if err := cmp.Or(err, nodes.Close()); err != nil {
			return false, fmt.Errorf("at %s: %w", nodes.Address(), err)
		}
		ids = append(ids, id)
	}
	return ids[0] == ids[1], nil
}
