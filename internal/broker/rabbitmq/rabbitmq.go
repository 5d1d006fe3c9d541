// Package rabbitmq is the driver for RabbitMQ.
package rabbitmq

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/url"
	"os"
	"strings"

	"github.com/spillway/spillway/internal/broker/driver"
	"github.com/spillway/spillway/replay/target"
	"github.com/spillway/spillway/replay/target/rabbitmqtarget"
	"github.com/spillway/spillway/source"
	"github.com/spillway/spillway/source/rabbitmq"
)

const (
	passwordVariable   = "SPILLWAY_RABBITMQ_PASSWORD"
	managementVariable = "SPILLWAY_RABBITMQ_MANAGEMENT"
	exchangeOption     = "?exchange="
)

// Driver is a [driver.Driver] and a [driver.Authenticator].
type Driver struct{}

func (Driver) Info() driver.Info {
	return driver.Info{
		Name: "rabbitmq", Schemes: []string{"amqp", "amqps"}, Topic: "queue", Cluster: "cluster", KeysRoute: true,
		NoPeek: "RabbitMQ shows a message only by delivering it, which marks it as redelivered and counts against a delivery limit",
		Login: driver.LoginInfo{
			Variables: []string{passwordVariable}, Replacements: []string{passwordVariable}, PerUser: true,
			NoSASL: "RabbitMQ takes no SASL settings: put the user in the address, and the password in " + passwordVariable,
		},
		Guard: driver.GuardInfo{
			Relation: "leads to", Harm: "Messages written there would follow newer ones, and a running drain would take them again",
			AlwaysCompares: true, ChecksSpillAddress: true,
		},
	}
}

// Parse gives a target's exchange as its Topic.
func (Driver) Parse(address string, isTarget bool) (e driver.Endpoint, err error) {
	exchange, toExchange := "", false
	if isTarget {
		address, exchange, toExchange = strings.Cut(address, exchangeOption)
	}
	c, name, err := rabbitmq.ParseAddress(address, isTarget && !toExchange)
	if err != nil && isTarget {
		return e, fmt.Errorf("%w. A target's address ends in /vhost/queue, or in /vhost?exchange=name", err)
	} else if toExchange {
		name, err = url.PathUnescape(exchange)
		if err != nil || strings.ContainsAny(exchange, "&#@") {
			return e, errors.New("nothing may follow the exchange's name: write & # @ % in it as %26 %23 %40 %25")
		}
	}
	return driver.Endpoint{Servers: []string{c.Host}, Scope: c.VirtualHost, Topic: name, User: c.User, Secret: c.Password, TLS: c.TLS}, err
}

func connection(e driver.Endpoint, management string) rabbitmq.Connection {
	return rabbitmq.Connection{Host: e.Servers[0], VirtualHost: e.Scope, User: e.User, Password: e.Secret, TLS: e.TLS, Management: management}
}

func (Driver) CompleteLogin(e *driver.Endpoint, from driver.Endpoint) error {
	e.User, e.Secret = from.User, cmp.Or(e.Secret, from.Secret, os.Getenv(passwordVariable))
	return nil
}

func (Driver) MissesLogin(_, to driver.Endpoint) bool {
	return to.Secret == "" && os.Getenv(passwordVariable) != ""
}

func (Driver) OpenSource(ctx context.Context, _ driver.Env, from driver.Endpoint) (source.Source, error) {
	return rabbitmq.Open(ctx, connection(from, managementFor(from, from)))
}

func (Driver) NewTarget(_ context.Context, _ driver.Env, from, to driver.Endpoint) (target.Target, error) {
	conn := connection(to, managementFor(from, to))
	if strings.Contains(to.Address, exchangeOption) {
		return rabbitmqtarget.NewExchange(conn, to.Topic)
	}
	return rabbitmqtarget.New(conn, to.Topic)
}

func (Driver) NewOrigin(to driver.Endpoint) (target.Origin, error) {
	return rabbitmqtarget.NewOrigin(connection(to, managementFor(to, to))), nil
}

// managementFor returns the management API's URL if it is e's. It is the source's where
// that is a RabbitMQ, and must neither get another broker's login nor answer for it.
func managementFor(from, e driver.Endpoint) string {
	management := strings.TrimSpace(os.Getenv(managementVariable))
	host, _, _ := net.SplitHostPort(e.Servers[0]) // ParseAddress has joined them.
	api, err := url.Parse(management)
	if len(from.Servers) > 0 && strings.EqualFold(from.Servers[0], e.Servers[0]) || len(from.Servers) == 0 && err == nil && strings.EqualFold(api.Hostname(), host) {
		return management
	}
	return ""
}

func (Driver) MayBeSource(_ context.Context, c driver.Check) (bool, error) {
	return len(c.From.Servers) > 0, nil
}

func (Driver) SameCluster(ctx context.Context, c driver.Check) (bool, error) {
	from, err := c.LogIn()
	if err != nil {
		return false, driver.Failure{Err: err}
	}
	return c.Target.(*rabbitmqtarget.Target).SharesQueues(ctx, connection(from, ""))
}
