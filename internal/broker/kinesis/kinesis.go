// Package kinesis is the driver for Amazon Kinesis.
package kinesis

import (
	"cmp"
	"context"
	"os"
	"strings"
	"time"

	"github.com/spillway/spillway/internal/broker/awsconn"
	"github.com/spillway/spillway/internal/broker/driver"
	"github.com/spillway/spillway/internal/errkind"
	"github.com/spillway/spillway/internal/text"
	"github.com/spillway/spillway/replay/target"
	"github.com/spillway/spillway/replay/target/kinesistarget"
	"github.com/spillway/spillway/source"
	"github.com/spillway/spillway/source/kinesis"
)

const (
	idleVariable  = "SPILLWAY_KINESIS_IDLE"
	startVariable = "SPILLWAY_KINESIS_START"
	noSettings    = "Kinesis takes its login from AWS's own settings, and its authority from AWS_CA_BUNDLE: leave out "
)

// Driver is a [driver.Driver].
type Driver struct{}

func (Driver) Info() driver.Info {
	return driver.Info{
		Name: "kinesis", Schemes: []string{"kinesis"}, Topic: "stream", Cluster: "region", Regional: true,
		NoPeek: "Kinesis limits the reading of each shard, so a look would slow the application that is already behind",
		Login:  driver.LoginInfo{NoSettings: noSettings + "--command-config and the --tls and --sasl flags", NoTargetSettings: noSettings + "its ...-command-config file"},
		Guard:  driver.GuardInfo{Relation: "is", Harm: "Records written there would follow newer ones of their keys, and every other application would see them twice"},
	}
}

// Parse leaves it to the source and the target to refuse a wrong address.
func (Driver) Parse(address string, isTarget bool) (e driver.Endpoint, _ error) {
	if parsed, err := awsconn.Parse("kinesis", address, "lease-endpoint"); err == nil && isTarget {
		e.Topic = parsed.Name
	}
	return e, nil
}

func (Driver) OpenSource(ctx context.Context, _ driver.Env, from driver.Endpoint) (_ source.Source, err error) {
	c := kinesis.Config{Address: from.Address, Start: os.Getenv(startVariable)}
	if idle := os.Getenv(idleVariable); idle != "" {
		if c.Idle, err = text.ParseDuration(idle); err != nil || c.Idle < time.Millisecond {
			return nil, errkind.Usage("%s must be a length of time, such as 20s or 2m", idleVariable)
		}
	}
	src, err := kinesis.Open(ctx, c)
	if err != nil { // It has called no server.
		return nil, errkind.Usage("%v", err)
	}
	return src, nil
}

func (Driver) NewTarget(ctx context.Context, env driver.Env, _, to driver.Endpoint) (target.Target, error) {
	return kinesistarget.New(ctx, kinesistarget.Config{Address: to.Address, Notify: env.Notify})
}

func (Driver) MayBeSource(ctx context.Context, c driver.Check) (bool, error) {
	if !strings.HasPrefix(strings.ToLower(c.From.Address), "kinesis:") {
		return false, nil
	}
	there, errThere := load(ctx, c.To.Address)
	here, errHere := load(ctx, c.From.Address)
	if err := cmp.Or(errThere, errHere); err != nil {
		return false, err
	}
	return here.SamePlace(there.Address), nil
}

// SameCluster is true, since one region has many endpoints, and the address names no account.
func (Driver) SameCluster(context.Context, driver.Check) (bool, error) { return true, nil }

// load fills in an address's region and endpoint.
func load(ctx context.Context, address string) (*awsconn.Conn, error) {
	parsed, err := awsconn.Parse("kinesis", address, "lease-endpoint")
	if err != nil {
		return nil, err
	}
	return awsconn.Load(ctx, parsed, nil)
}
