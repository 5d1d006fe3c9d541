package pulsar

import (
	"context"
	"errors"
	"slices"

	"github.com/spillway/spillway/internal/broker/driver"
	"github.com/spillway/spillway/internal/broker/pulsar/pulsarconn"
)

func (Driver) MayBeSource(_ context.Context, c driver.Check) (bool, error) {
	return len(c.From.Servers) > 0, nil
}

// Reads takes a partition for its whole topic, and completes each name with its address's namespace.
func (Driver) Reads(ctx context.Context, c driver.Check, topics []string, group string) (bool, error) {
	topic := targetTopic(c).Whole()
	if len(topics) > 0 {
		return slices.ContainsFunc(topics, func(name string) bool {
			read, _ := settings(c.From).Topic(name) // The drain refuses a name that is none.
			return read.Whole() == topic
		}), nil
	}
	partitions, err := sourceHoldings(ctx, c, topic)
	return slices.ContainsFunc(partitions, func(p pulsarconn.Holding) bool { return slices.Contains(p.Subscriptions, group) }), err
}

// SameCluster tells two addresses of one cluster from two clusters, by the brokers that own the topic.
func (Driver) SameCluster(ctx context.Context, c driver.Check) (bool, error) {
	from, err := sourceHoldings(ctx, c, targetTopic(c))
	if err != nil {
		return false, err
	}
	to, err := holdings(ctx, settings(c.To), targetTopic(c))
	if err != nil || len(to) == 0 || len(to) != len(from) {
		return false, err
	}
	if !slices.ContainsFunc(from, func(p pulsarconn.Holding) bool { return p.Broker != "" }) {
		return false, errors.New("the source does not name the topic's broker")
	}
	for i, p := range from {
		if p.Broker != "" && p.Broker == to[i].Broker {
			return true, nil
		}
	}
	return false, nil
}

func targetTopic(c driver.Check) pulsarconn.Topic {
	topic, _ := settings(c.To).Topic(c.To.Topic) // The target has checked it.
	return topic
}

func sourceHoldings(ctx context.Context, c driver.Check, topic pulsarconn.Topic) ([]pulsarconn.Holding, error) {
	from, err := c.LogIn()
	if err != nil {
		return nil, err
	}
	if err := announceToken(c.Env, settings(from)); err != nil {
		return nil, err
	}
	return holdings(ctx, settings(from), topic)
}

// holdings returns nothing for a topic that the cluster lacks.
func holdings(ctx context.Context, s pulsarconn.Settings, topic pulsarconn.Topic) ([]pulsarconn.Holding, error) {
	admin, err := pulsarconn.NewAdmin(s)
	if err != nil {
		return nil, err
	}
	defer admin.Close()
	partitions, err := admin.Holdings(ctx, topic)
	if errors.Is(err, pulsarconn.ErrNotFound) {
		return nil, nil
	}
	return partitions, err
}
