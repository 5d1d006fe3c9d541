// Package kafka is the driver for Kafka.
package kafka

import (
	"context"
	"errors"
	"strings"

	"github.com/spillway/spillway/internal/broker/driver"
	"github.com/spillway/spillway/internal/errkind"
	"github.com/spillway/spillway/internal/text"
	"github.com/spillway/spillway/replay/target"
	"github.com/spillway/spillway/replay/target/kafkatarget"
	"github.com/spillway/spillway/source"
	"github.com/spillway/spillway/source/kafka"
)

// DefaultFetch is what the zero [driver.Fetch] stands for.
var DefaultFetch = driver.Fetch{MinBytes: kafka.DefaultFetchMinBytes, MaxBytes: kafka.DefaultFetchMaxBytes, MaxWait: kafka.DefaultFetchMaxWait}

// Driver is a [driver.Driver].
type Driver struct{}

func (Driver) Info() driver.Info {
	return driver.Info{
		Name: "kafka", Schemes: []string{"kafka"}, Topic: "topic", Cluster: "cluster", TakesFetch: true,
		Login: driver.LoginInfo{IgnoresCase: true},
		Guard: driver.GuardInfo{
			Relation: "is", Harm: "Records written there would follow newer ones of their keys, and every other group would see them twice",
			AlwaysCompares: true, WarnsIfForced: true, KeepsErrors: true,
		},
	}
}

func (Driver) Parse(address string, isTarget bool) (e driver.Endpoint, err error) {
	if isTarget {
		_, rest, _ := strings.Cut(address, "://")
		address, e.Topic, _ = strings.Cut(rest, "/")
		if e.Topic == "" {
			return e, errors.New("name the topic too, as in kafka://host:9092/topic")
		}
	}
	conn, err := kafka.ParseAddress(address)
	e.Servers = conn.Brokers
	return e, err
}

func connection(e driver.Endpoint) kafka.Connection {
	return kafka.Connection{Brokers: e.Servers, TLS: e.TLS, SASL: e.SASL, SettingsFile: e.SettingsFile}
}

// producing is connection for a target. A source is not held to settings that only a producer reads.
func producing(e driver.Endpoint) (kafka.Connection, error) {
	conn, err := kafkatarget.Configure(connection(e), e.Settings)
	if err != nil {
		return conn, errkind.Usage("%s: %v", text.Safe(e.SettingsFile), err)
	}
	return conn, nil
}

func (Driver) OpenSource(ctx context.Context, env driver.Env, from driver.Endpoint) (source.Source, error) {
	return kafka.Open(ctx, kafka.Config{
		Connection: connection(from), Notify: env.Notify,
		FetchMinBytes: env.Fetch.MinBytes, FetchMaxBytes: env.Fetch.MaxBytes, FetchMaxWait: env.Fetch.MaxWait,
	})
}

func (Driver) NewTarget(_ context.Context, _ driver.Env, _, to driver.Endpoint) (target.Target, error) {
	conn, err := producing(to)
	if err != nil {
		return nil, err
	}
	return kafkatarget.New(conn, to.Topic)
}

func (Driver) NewRouter(to driver.Endpoint, group string) (target.Router, error) {
	switch conn, err := producing(to); {
	case err != nil:
		return nil, err
	case group != "":
		return kafkatarget.NewGroup(conn, to.Topic, group)
	case strings.Contains(to.Topic, kafkatarget.TopicVariable):
		return kafkatarget.NewTopics(conn, to.Topic)
	}
	return nil, nil
}

func (Driver) NewOrigin(to driver.Endpoint) (target.Origin, error) {
	conn, err := producing(to)
	if err != nil {
		return nil, err
	}
	return kafkatarget.NewOrigin(conn)
}

// MayBeSource goes by the spill's own address, whatever -b says. Dead letters from
// a file bear the name of their original topic, to which they may go back.
func (Driver) MayBeSource(_ context.Context, c driver.Check) (bool, error) {
	otherKind := strings.Contains(c.SpillAddress, "://") && !strings.HasPrefix(strings.ToLower(c.SpillAddress), "kafka:")
	return !c.FromFile && !otherKind, nil
}

// SameCluster compares the topics' IDs, and then the clusters', since the topic may have been created again.
func (Driver) SameCluster(ctx context.Context, c driver.Check) (bool, error) {
	there, err := c.Target.(*kafkatarget.Target).Identify(ctx)
	if err != nil {
		return false, driver.Failure{Err: err}
	} else if c.TopicID != "" && c.TopicID == there.TopicID {
		return true, nil
	}
	cluster, err := sourceCluster(ctx, c)
	switch {
	case cluster != "" && cluster == there.ClusterID:
		return true, nil
	case ctx.Err() != nil:
		return false, driver.Failure{Err: ctx.Err()}
	case cluster != "" && there.ClusterID != "":
		return false, nil
	case err == nil:
		err = errors.New("the brokers give no cluster IDs to tell them apart")
	}
	return false, err
}

func sourceCluster(ctx context.Context, c driver.Check) (string, error) {
	from, err := c.LogIn()
	if err != nil {
		return "", err
	}
	drained, err := kafkatarget.New(connection(from), c.To.Topic)
	if err != nil {
		return "", err
	}
	defer drained.Close()
	id, err := drained.Identify(ctx)
	return id.ClusterID, err
}

var timestampModes = map[string]kafkatarget.Timestamps{
	"original": kafkatarget.TimestampOriginal, "now": kafkatarget.TimestampNow, "unchecked": kafkatarget.TimestampUnchecked,
}

// SetTimestamps gives a target a mode of --timestamp, and reports whether it is Kafka's.
func SetTimestamps(to target.Target, word string) (bool, error) {
	mode, known := timestampModes[word]
	if !known {
		return false, errkind.Usage("--timestamp must be original, now or unchecked")
	}
	switch to := to.(type) {
	case *kafkatarget.Target:
		to.Timestamps = mode
	case *kafkatarget.Origin:
		to.Timestamps = mode
	case *kafkatarget.Topics:
		to.Timestamps = mode
	case *kafkatarget.Group:
		to.Timestamps = mode
	default:
		return false, nil
	}
	return true, nil
}
