package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/spillway/spillway/internal/store"
	"github.com/spillway/spillway/internal/text"
	"github.com/spillway/spillway/replay/target"
	"github.com/spillway/spillway/replay/target/rabbitmqtarget"
	"github.com/spillway/spillway/source"
	"github.com/spillway/spillway/source/kafka"
	"github.com/spillway/spillway/source/rabbitmq"
)

const (
	rabbitPasswordVariable   = "SPILLWAY_RABBITMQ_PASSWORD"
	rabbitManagementVariable = "SPILLWAY_RABBITMQ_MANAGEMENT"
)

func init() {
	for _, scheme := range []string{"amqp", "amqps"} {
		sources[scheme], targets[scheme] = openRabbitMQ, newRabbitMQTarget
	}
}

func openRabbitMQ(ctx context.Context, a *app, address string, _ fetchFlags) (source.Source, error) {
	conn, _, err := rabbitmq.ParseAddress(address, false)
	if err != nil {
		return nil, usage("%v", err)
	}
	a.remindOfLogin(conn.Password, rabbitPasswordVariable)
	if err := a.secureRabbitMQ(&conn); err != nil {
		return nil, err
	}
	conn.Management = strings.TrimSpace(os.Getenv(rabbitManagementVariable))
	src, err := rabbitmq.Open(ctx, conn)
	if err != nil {
		return nil, err
	}
	if err := a.guardAutoDelete(ctx, src); err != nil {
		return nil, errors.Join(err, src.Close())
	}
	return src, nil
}

// guardAutoDelete keeps a drain from having the application stopped, where that would delete the backlog.
func (a *app) guardAutoDelete(ctx context.Context, src *rabbitmq.Source) error {
	if a.cmd.Flags().Lookup("stop-command") == nil {
		return nil
	}
	for _, queue := range a.topics {
		if !src.AutoDeletes(ctx, queue) {
			continue
		}
		danger := "queue " + text.Safe(queue) + " is auto-delete, so the broker deletes it with its messages when its last consumer leaves"
		if a.given("stop-command") || a.given("wait") {
			return usage("%s. Drain it while the application runs, without --stop-command or --wait", danger)
		}
		a.notifyOnce("DO NOT STOP THE APPLICATION until the drain has ended: " + danger + ".")
	}
	return nil
}

// secureRabbitMQ adds the source's TLS, and the password if the address leaves it out.
func (a *app) secureRabbitMQ(conn *rabbitmq.Connection) error {
	conn.Password = cmp.Or(conn.Password, os.Getenv(rabbitPasswordVariable))
	secured, err := secure(kafka.Connection{}, "--command-config", a.security.file, a.security.override)
	if err == nil && secured.SASL != nil {
		return usage("RabbitMQ takes no SASL settings: put the user in the address, and the password in %s", rabbitPasswordVariable)
	}
	conn.TLS = cmp.Or(secured.TLS, conn.TLS)
	return err
}

func newRabbitMQTarget(a *app, flag, address string) (target.Target, error) {
	conn, queue, err := rabbitmq.ParseAddress(address, true)
	if err != nil {
		return nil, err
	}
	o := &a.security
	from, _, _ := rabbitmq.ParseAddress(a.brokerOf(o.spill), false) // A source of another kind has no host.
	if from.Host == conn.Host && (conn.User == "" || conn.User == from.User) {
		conn.User, conn.Password, conn.TLS = from.User, cmp.Or(conn.Password, from.Password), cmp.Or(conn.TLS, from.TLS)
		if err := a.secureRabbitMQ(&conn); err != nil {
			return nil, err
		}
	} else if conn.Password == "" && os.Getenv(rabbitPasswordVariable) != "" || o.anyFlag() {
		a.notify(fmt.Sprintf("%s names another address or user than the source's, so it gets neither the source's TLS nor its login.", flag))
	}
	if conn.TLS, err = o.targetTLS(flag, conn.TLS); err != nil {
		return nil, err
	}
	if force, _ := a.cmd.Flags().GetBool("force"); !force && from.Host == conn.Host && from.VirtualHost == conn.VirtualHost { // A command without the flag cannot be forced.
		if _, own, err := a.sourceTopic(a.cmd.Context(), cmp.Or(o.spill, &store.Spill{}), queue); err != nil {
			return nil, err
		} else if own {
			return nil, fmt.Errorf("%s is the spill's own source queue %s. Messages written there would follow newer ones, and a running drain would take them again. Choose another queue, or add --force", flag, queue)
		}
	}
	return rabbitmqtarget.New(conn, queue)
}
