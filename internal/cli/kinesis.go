package cli

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"time"

	"github.com/spillway/spillway/internal/broker/awsconn"
	"github.com/spillway/spillway/internal/errkind"
	"github.com/spillway/spillway/internal/store"
	"github.com/spillway/spillway/internal/text"
	"github.com/spillway/spillway/replay/target"
	"github.com/spillway/spillway/replay/target/kinesistarget"
	"github.com/spillway/spillway/source"
	"github.com/spillway/spillway/source/kinesis"
)

const (
	kinesisIdleVariable  = "SPILLWAY_KINESIS_IDLE"
	kinesisStartVariable = "SPILLWAY_KINESIS_START"
	kinesisLogin         = "Kinesis takes its login from AWS's own settings, and its authority from AWS_CA_BUNDLE"
)

func init() { sources["kinesis"], targets["kinesis"] = openKinesis, newKinesisTarget }

func openKinesis(ctx context.Context, op *opener, address string, _ fetchFlags) (source.Source, error) {
	if op.settings.security.anyFlag() || op.settings.security.file != "" {
		return nil, errkind.Usage("%s: leave out --command-config and the --tls and --sasl flags", kinesisLogin)
	}
	c := kinesis.Config{Address: address, Start: os.Getenv(kinesisStartVariable)}
	if idle := os.Getenv(kinesisIdleVariable); idle != "" {
		var err error
		if c.Idle, err = text.ParseDuration(idle); err != nil || c.Idle < time.Millisecond {
			return nil, errkind.Usage("%s must be a length of time, such as 20s or 2m", kinesisIdleVariable)
		}
	}
	src, err := kinesis.Open(ctx, c)
	if err != nil { // It has called no server.
		return nil, errkind.Usage("%v", err)
	}
	return src, nil
}

func newKinesisTarget(op *opener, flag, address string) (target.Target, error) {
	if op.settings.security.fileFor(flag) != "" {
		return nil, fmt.Errorf("%s: leave out its ...-command-config file", kinesisLogin)
	}
	ctx := op.settings.cmd.Context()
	to, err := kinesistarget.New(ctx, kinesistarget.Config{Address: address, Notify: op.out.notify})
	if force, _ := op.settings.cmd.Flags().GetBool("force"); force || err != nil { // A command without the flag cannot be forced.
		return to, err
	}
	// One region has many endpoints, and the address names no account, so a stream of the same name there is taken to be the same.
	sp := op.settings.security.spill
	if schemeOf(op.settings.brokerOf(sp)) != "kinesis" {
		return to, nil
	}
	there, errThere := kinesisAt(ctx, address)
	from, errFrom := kinesisAt(ctx, op.settings.brokerOf(sp))
	if err := cmp.Or(errThere, errFrom); err != nil {
		return nil, fmt.Errorf("whether %s is the spill's own source stream cannot be told: %w. If it is not, add --force", flag, err)
	}
	if samePlace(from, there) {
		if own, err := op.readsStream(cmp.Or(sp, &store.Spill{Group: op.settings.group}), there.Name); err != nil {
			return nil, err
		} else if own {
			return nil, fmt.Errorf("%s is the spill's own source stream %s. Records written there would follow newer ones of their keys, and every other application would see them twice. Choose another stream, or add --force", flag, there.Name)
		}
	}
	return to, nil
}

// kinesisAt returns an address with its region and endpoint filled in.
func kinesisAt(ctx context.Context, address string) (awsconn.Address, error) {
	parsed, err := awsconn.Parse("kinesis", address, "lease-endpoint")
	if err != nil {
		return parsed, err
	}
	conn, err := awsconn.Load(ctx, parsed, nil)
	if err != nil {
		return parsed, err
	}
	return conn.Address, nil
}
