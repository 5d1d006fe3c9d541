package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/url"
	"os"
	"slices"
	"strings"

	"github.com/spillway/spillway/internal/errkind"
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

func openRabbitMQ(ctx context.Context, op *opener, address string, _ fetchFlags) (source.Source, error) {
	conn, _, err := rabbitmq.ParseAddress(address, false)
	if err != nil {
		return nil, errkind.Usage("%v", err)
	}
	op.remindOfLogin(conn.Password, rabbitPasswordVariable)
	if err := op.secureRabbitMQ(&conn); err != nil {
		return nil, err
	}
	conn.Management = strings.TrimSpace(os.Getenv(rabbitManagementVariable))
	src, err := rabbitmq.Open(ctx, conn)
	if err != nil {
		return nil, err
	}
	return src, nil
}

// secureRabbitMQ adds the source's TLS, and the password if the address leaves it out.
func (op *opener) secureRabbitMQ(conn *rabbitmq.Connection) error {
	conn.Password = cmp.Or(conn.Password, os.Getenv(rabbitPasswordVariable))
	secured, err := secure(kafka.Connection{}, "--command-config", op.settings.security.file, op.settings.security.override)
	if err == nil && secured.SASL != nil {
		return errkind.Usage("RabbitMQ takes no SASL settings: put the user in the address, and the password in %s", rabbitPasswordVariable)
	}
	conn.TLS = cmp.Or(secured.TLS, conn.TLS)
	return err
}

func newRabbitMQTarget(op *opener, flag, address string) (target.Target, error) {
	address, exchange, toExchange := strings.Cut(address, "?exchange=")
	conn, queue, err := rabbitmq.ParseAddress(address, !toExchange)
	if err != nil {
		return nil, fmt.Errorf("%w. A target's address ends in /vhost/queue, or in /vhost?exchange=name", err)
	}
	unescaped, err := url.PathUnescape(exchange)
	if err != nil || strings.ContainsAny(exchange, "&#@") {
		return nil, errors.New("nothing may follow the exchange's name: write & # @ % in it as %26 %23 %40 %25")
	}
	o := &op.settings.security
	from, _, _ := rabbitmq.ParseAddress(op.settings.brokerOf(o.spill), false) // A source of another kind has no host.
	if from.Host == conn.Host && (conn.User == "" || conn.User == from.User) {
		conn.User, conn.Password, conn.TLS = from.User, cmp.Or(conn.Password, from.Password), cmp.Or(conn.TLS, from.TLS)
		if err := op.secureRabbitMQ(&conn); err != nil {
			return nil, err
		}
	} else if conn.Password == "" && os.Getenv(rabbitPasswordVariable) != "" || o.anyFlag() {
		op.out.notify(fmt.Sprintf("%s names another address or user than the source's, so it gets neither the source's TLS nor its login.", flag))
	}
	if conn.TLS, err = o.targetTLS(flag, conn.TLS); err != nil {
		return nil, err
	}
	conn.Management = managementFor(conn, from)
	var to *rabbitmqtarget.Target
	if toExchange {
		to, err = rabbitmqtarget.NewExchange(conn, unescaped)
	} else {
		to, err = rabbitmqtarget.New(conn, queue)
	}
	if err != nil {
		return nil, err
	}
	if force, _ := op.settings.cmd.Flags().GetBool("force"); !force { // A command without the flag cannot be forced.
		if err := op.refuseOwnQueue(op.settings.cmd.Context(), flag, cmp.Or(o.spill, &store.Spill{}), to); err != nil {
			return nil, errors.Join(err, to.Close())
		}
	}
	return to, nil
}

// managementFor returns the management API's URL if it is the target's. It is the source's
// where that is a RabbitMQ, and must neither get another broker's login nor answer for it.
func managementFor(to, from rabbitmq.Connection) string {
	management := strings.TrimSpace(os.Getenv(rabbitManagementVariable))
	host, _, _ := net.SplitHostPort(to.Host) // ParseAddress has joined them.
	api, err := url.Parse(management)
	if strings.EqualFold(from.Host, to.Host) || from.Host == "" && err == nil && strings.EqualFold(api.Hostname(), host) {
		return management
	}
	return ""
}

// refuseOwnQueue fails unless the target is known not to lead to a queue that the spill was drained from.
func (op *opener) refuseOwnQueue(ctx context.Context, flag string, sp *store.Spill, to *rabbitmqtarget.Target) error {
	const harm = "Messages written there would follow newer ones, and a running drain would take them again"
	// The spill's own address counts too, since -b may name another broker for the target's login.
	for _, address := range slices.Compact([]string{op.settings.brokerOf(sp), sp.Address}) {
		from, _, err := rabbitmq.ParseAddress(address, false)
		if err != nil { // The source is of another kind.
			continue
		}
		queues, unlisted := to.Queues(ctx)
		own, err := op.firstSourceQueue(ctx, sp, queues)
		if err != nil || own == "" && unlisted == nil {
			return err
		}
		if err := op.secureRabbitMQ(&from); err != nil {
			return err
		}
		switch shares, unknown := to.SharesQueues(ctx, from); {
		case unknown == nil && !shares:
		case unlisted != nil:
			return fmt.Errorf("%s may lead to the spill's own source queue, and that cannot be checked: %w. %s. If it does not, or you want that, add --force", flag, cmp.Or(unknown, unlisted), harm)
		case unknown != nil:
			return fmt.Errorf("%s leads to a queue with the name of the spill's own, %s, and whether it is on another cluster cannot be told: %w. If it is, add --force", flag, text.Safe(own), unknown)
		default:
			return fmt.Errorf("%s leads to the spill's own source queue %s. %s. Choose another target, or add --force", flag, text.Safe(own), harm)
		}
	}
	return nil
}

func (op *opener) firstSourceQueue(ctx context.Context, sp *store.Spill, queues []string) (string, error) {
	for _, queue := range queues {
		if _, own, err := op.sourceTopic(ctx, sp, queue); err != nil || own {
			return queue, err
		}
	}
	return "", nil
}
