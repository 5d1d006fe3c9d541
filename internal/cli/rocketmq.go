package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"

	"github.com/spillway/spillway/internal/broker/rocketmq/rocketconn"
	"github.com/spillway/spillway/internal/errkind"
	"github.com/spillway/spillway/internal/store"
	"github.com/spillway/spillway/replay/target"
	"github.com/spillway/spillway/replay/target/rocketmqtarget"
	"github.com/spillway/spillway/source"
	"github.com/spillway/spillway/source/kafka"
	"github.com/spillway/spillway/source/rocketmq"
)

const (
	rocketAccessVariable = "SPILLWAY_ROCKETMQ_ACCESS_KEY"
	rocketSecretVariable = "SPILLWAY_ROCKETMQ_SECRET_KEY"
)

func init() {
	sources["rocketmq"] = openRocketMQ
	targets["rocketmq"] = newRocketMQTarget
}

func openRocketMQ(ctx context.Context, op *opener, address string, _ fetchFlags) (source.Source, error) {
	conn, topic, err := rocketmq.ParseAddress(address)
	if err != nil {
		return nil, errkind.Usage("%v", err)
	} else if topic != "" {
		return nil, errkind.Usage("-b takes only the name servers: name the topic with -t")
	}
	op.remindOfLogin(conn.SecretKey, rocketAccessVariable, rocketSecretVariable)
	if err := op.secureRocketMQ(&conn); err != nil {
		return nil, err
	}
	src, err := rocketmq.Open(ctx, conn)
	if err != nil {
		return nil, err
	}
	op.out.notifyOnce(src.Coverage())
	return src, nil
}

// secureRocketMQ adds the source's TLS, and what the address leaves out of its login.
func (op *opener) secureRocketMQ(conn *rocketmq.Connection) error {
	conn.AccessKey, conn.SecretKey = cmp.Or(conn.AccessKey, os.Getenv(rocketAccessVariable)), cmp.Or(conn.SecretKey, os.Getenv(rocketSecretVariable))
	if (conn.AccessKey == "") != (conn.SecretKey == "") {
		return errkind.Usage("RocketMQ's login needs both keys: set %s and %s", rocketAccessVariable, rocketSecretVariable)
	}
	secured, err := secure(kafka.Connection{}, "--command-config", op.settings.security.file, op.settings.security.override)
	if err == nil && secured.SASL != nil {
		return errkind.Usage("RocketMQ has no SASL: set %s and %s instead", rocketAccessVariable, rocketSecretVariable)
	}
	conn.TLS = secured.TLS
	return err
}

func newRocketMQTarget(op *opener, flag, address string) (target.Target, error) {
	conn, topic, err := rocketmq.ParseAddress(address)
	if err != nil {
		return nil, err
	}
	o := &op.settings.security
	from, _, _ := rocketmq.ParseAddress(op.settings.brokerOf(o.spill)) // A source of another kind has no name servers.
	known := func(server string) bool { return slices.Contains(from.NameServers, server) }
	if !slices.ContainsFunc(conn.NameServers, func(server string) bool { return !known(server) }) {
		if conn.AccessKey == "" {
			conn.AccessKey, conn.SecretKey = from.AccessKey, from.SecretKey
		}
		if err := op.secureRocketMQ(&conn); err != nil {
			return nil, err
		}
	} else if conn.AccessKey == "" && os.Getenv(rocketAccessVariable) != "" || o.anyFlag() {
		op.out.notify(fmt.Sprintf("%s names another address than the source's, so it gets neither the source's TLS nor its login.", flag))
	}
	if conn.TLS, err = o.targetTLS(flag, conn.TLS); err != nil {
		return nil, err
	}
	if force, _ := op.settings.cmd.Flags().GetBool("force"); !force && topic != "" && len(from.NameServers) > 0 { // A command without the flag cannot be forced.
		_, own, err := op.sourceTopic(op.settings.cmd.Context(), cmp.Or(o.spill, &store.Spill{Group: op.settings.group}), topic)
		if err != nil {
			return nil, err
		}
		if own && !slices.ContainsFunc(conn.NameServers, known) {
			if own, err = op.sameRocketMQTopic(from, conn, topic); err != nil {
				return nil, fmt.Errorf("whether %s is the spill's own source topic %s cannot be told: %w. If it is on another cluster, add --force", flag, topic, err)
			}
		}
		if own {
			return nil, fmt.Errorf("%s is the spill's own source topic %s. Messages written there would follow newer ones, and every other group would see them twice. Choose another topic, or add --force", flag, topic)
		}
	}
	return rocketmqtarget.New(conn, topic)
}

// sameRocketMQTopic tells two sets of one cluster's name servers from two clusters, by the brokers that they name for the topic.
func (op *opener) sameRocketMQTopic(from, to rocketmq.Connection, topic string) (bool, error) {
	if err := op.secureRocketMQ(&from); err != nil {
		return false, err
	}
	var routes [2][]rocketconn.Broker
	for i, conn := range []rocketmq.Connection{from, to} {
		client := rocketconn.New(rocketconn.Settings(conn))
		route, err := client.Route(op.settings.cmd.Context(), topic)
		if err := errors.Join(err, client.Close()); err != nil {
			return false, err
		}
		routes[i] = route
	}
	return slices.ContainsFunc(routes[0], func(there rocketconn.Broker) bool {
		return slices.ContainsFunc(routes[1], func(here rocketconn.Broker) bool { return here.Master == there.Master })
	}), nil
}
