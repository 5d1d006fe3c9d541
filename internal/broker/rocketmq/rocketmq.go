// Package rocketmq is the driver for RocketMQ.
package rocketmq

import (
	"cmp"
	"context"
	"errors"
	"os"
	"slices"

	"github.com/spillway/spillway/internal/broker/driver"
	"github.com/spillway/spillway/internal/broker/rocketmq/rocketconn"
	"github.com/spillway/spillway/internal/errkind"
	"github.com/spillway/spillway/replay/target"
	"github.com/spillway/spillway/replay/target/rocketmqtarget"
	"github.com/spillway/spillway/source"
	"github.com/spillway/spillway/source/rocketmq"
)

const (
	accessVariable = "SPILLWAY_ROCKETMQ_ACCESS_KEY"
	secretVariable = "SPILLWAY_ROCKETMQ_SECRET_KEY"
)

// Driver is a [driver.Driver] and a [driver.Authenticator].
type Driver struct{}

func (Driver) Info() driver.Info {
	return driver.Info{
		Name: "rocketmq", Schemes: []string{"rocketmq"}, Topic: "topic", Cluster: "cluster", AddressHolds: "the name servers",
		Login: driver.LoginInfo{
			Variables: []string{accessVariable}, Replacements: []string{accessVariable, secretVariable},
			NoSASL: "RocketMQ has no SASL: set " + accessVariable + " and " + secretVariable + " instead",
		},
		Guard: driver.GuardInfo{Relation: "is", Harm: "Messages written there would follow newer ones, and every other group would see them twice"},
	}
}

func (Driver) Parse(address string, _ bool) (driver.Endpoint, error) {
	c, topic, err := rocketmq.ParseAddress(address)
	return driver.Endpoint{Servers: c.NameServers, Topic: topic, User: c.AccessKey, Secret: c.SecretKey}, err
}

func connection(e driver.Endpoint) rocketmq.Connection {
	return rocketmq.Connection{NameServers: e.Servers, AccessKey: e.User, SecretKey: e.Secret, TLS: e.TLS}
}

func (Driver) CompleteLogin(e *driver.Endpoint, from driver.Endpoint) error {
	if e.User == "" {
		e.User, e.Secret = from.User, from.Secret
	}
	e.User, e.Secret = cmp.Or(e.User, os.Getenv(accessVariable)), cmp.Or(e.Secret, os.Getenv(secretVariable))
	if (e.User == "") != (e.Secret == "") {
		return errkind.Usage("RocketMQ's login needs both keys: set %s and %s", accessVariable, secretVariable)
	}
	return nil
}

func (Driver) MissesLogin(_, to driver.Endpoint) bool {
	return to.User == "" && os.Getenv(accessVariable) != ""
}

func (Driver) OpenSource(ctx context.Context, env driver.Env, from driver.Endpoint) (source.Source, error) {
	src, err := rocketmq.Open(ctx, connection(from))
	if err != nil {
		return nil, err
	}
	env.NotifyOnce(src.Coverage())
	return src, nil
}

func (Driver) NewTarget(_ context.Context, _ driver.Env, _, to driver.Endpoint) (target.Target, error) {
	return rocketmqtarget.New(connection(to), to.Topic)
}

func (Driver) NewOrigin(to driver.Endpoint) (target.Origin, error) {
	return rocketmqtarget.NewOrigin(connection(to)), nil
}

func (Driver) MayBeSource(_ context.Context, c driver.Check) (bool, error) {
	return len(c.From.Servers) > 0, nil
}

// SameCluster tells two sets of one cluster's name servers from two clusters, by the brokers that they name for the topic.
func (Driver) SameCluster(ctx context.Context, c driver.Check) (bool, error) {
	from, err := c.LogIn()
	if err != nil {
		return false, err
	}
	var routes [2][]rocketconn.Broker
	for i, e := range []driver.Endpoint{from, c.To} {
		client := rocketconn.New(rocketconn.Settings(connection(e)))
		routes[i], err = client.Route(ctx, c.To.Topic)
		if err := errors.Join(err, client.Close()); err != nil {
			return false, err
		}
	}
	return slices.ContainsFunc(routes[0], func(there rocketconn.Broker) bool {
		return slices.ContainsFunc(routes[1], func(here rocketconn.Broker) bool { return here.Master == there.Master })
	}), nil
}
