package rabbitmqtarget

import (
	"context"
	"fmt"
	"strings"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/spillway/spillway/internal/broker/rabbitmq/rabbitconn"
	"github.com/spillway/spillway/internal/text"
	"github.com/spillway/spillway/source/rabbitmq"
)

// Queues returns every queue that a message could reach. For an exchange that takes the management API.
func (t *Target) Queues(ctx context.Context) ([]string, error) {
	if t.exchange == "" {
		return []string{t.queue}, nil
	}
	routes, err := readRoutes(ctx, t.client)
	if err != nil {
		return nil, err
	}
	queues, _ := routes.queues(t.exchange, nil)
	return queues, nil
}

// SharesQueues reports whether a connection leads to the target's own virtual host, however
// its host is spelled and whichever node it names. Where that cannot be told, it fails.
func (t *Target) SharesQueues(ctx context.Context, c rabbitmq.Connection) (bool, error) {
	other := rabbitconn.New(rabbitconn.Settings(c))
	defer other.Close()
	if other.VirtualHost != t.client.VirtualHost || strings.EqualFold(other.Host, t.client.Host) {
		return other.VirtualHost == t.client.VirtualHost, nil
	}
	var names [2]string
	for i, client := range []*rabbitconn.Client{t.client, other} {
		if err := client.Do(ctx, func(conn *amqp.Connection) error {
			names[i], _ = conn.Properties["cluster_name"].(string)
			return nil
		}); err != nil {
			return false, fmt.Errorf("cannot connect to %s: %w", client.Address(), err)
		}
		if names[i] == "" {
			return false, fmt.Errorf("%s gives no name of its cluster", client.Address())
		}
	}
	// A cluster that nobody has named goes by the name of the node that answers, such as rabbit@mq-1.
	switch {
	case !strings.Contains(names[0], "@") || !strings.Contains(names[1], "@"):
		return names[0] == names[1], nil
	case names[0] == names[1]:
		return false, fmt.Errorf("both addresses answer as %s, as one broker would, but so may two brokers with the same host name", text.Safe(names[0]))
	}
	return false, fmt.Errorf("%s and %s may be nodes of one cluster", text.Safe(names[0]), text.Safe(names[1]))
}
