package cli

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/spillway/spillway/internal/broker/pulsar/pulsarconn"
	"github.com/spillway/spillway/internal/store"
	"github.com/spillway/spillway/internal/text"
	"github.com/spillway/spillway/source/pulsar"
)

// refuseOwnPulsarTopic fails if the target is a topic that the spill is drained from, or is about to be, under any name or address.
func (op *opener) refuseOwnPulsarTopic(flag string, from, to pulsar.Connection, name string) error {
	topic, err := pulsarconn.Settings(to).Topic(name)
	if err != nil {
		return err
	}
	own, err := op.readsPulsarTopic(cmp.Or(op.settings.security.spill, &store.Spill{Group: op.settings.group}), from, topic.Whole())
	if own && !slices.ContainsFunc(to.Servers, func(server string) bool { return slices.Contains(from.Servers, server) }) {
		own, err = op.samePulsarTopic(from, to, topic)
	}
	if err != nil {
		return fmt.Errorf("whether %s is the spill's own source topic %s cannot be told: %w. If it is not, add --force", flag, text.Safe(name), err)
	} else if own {
		return fmt.Errorf("%s is the spill's own source topic %s. Messages written there would follow newer ones, and every other subscription would see them twice. Choose another topic, or add --force", flag, text.Safe(name))
	}
	return nil
}

// readsPulsarTopic reports whether the spill has a topic of this name at its source, or is about to.
func (op *opener) readsPulsarTopic(sp *store.Spill, from pulsar.Connection, topic pulsarconn.Topic) (bool, error) {
	names := slices.Clone(op.settings.topics)
	if sp.ID != 0 { // A relay checks its targets before it makes the spill.
		snap, err := sp.Snapshot(op.settings.cmd.Context())
		if err != nil {
			return false, err
		}
		for _, p := range snap.Partitions {
			names = append(names, p.Topic)
		}
	}
	if len(names) > 0 {
		return slices.ContainsFunc(names, func(name string) bool {
			read, _ := pulsarconn.Settings(from).Topic(name) // The drain refuses a name that is none.
			return read.Whole() == topic
		}), nil
	}
	partitions, err := op.pulsarSourceHoldings(from, topic)
	return slices.ContainsFunc(partitions, func(p pulsarconn.Holding) bool { return slices.Contains(p.Subscriptions, sp.Group) }), err
}

// samePulsarTopic tells two addresses of one cluster from two clusters, by the brokers that own the topic.
func (op *opener) samePulsarTopic(from, to pulsar.Connection, topic pulsarconn.Topic) (bool, error) {
	there, err := op.pulsarSourceHoldings(from, topic)
	if err != nil {
		return false, err
	}
	here, err := op.pulsarHoldings(to, topic)
	if err != nil || len(here) == 0 || len(here) != len(there) {
		return false, err
	}
	compared := false
	for i := range here {
		if there[i].Broker == "" {
			continue
		} else if here[i].Broker == there[i].Broker {
			return true, nil
		}
		compared = true
	}
	if !compared {
		return false, errors.New("the source does not name the topic's broker")
	}
	return false, nil
}

func (op *opener) pulsarSourceHoldings(from pulsar.Connection, topic pulsarconn.Topic) ([]pulsarconn.Holding, error) {
	if err := op.securePulsar(&from); err != nil {
		return nil, err
	}
	if err := op.announcePulsarLogin(from); err != nil {
		return nil, err
	}
	return op.pulsarHoldings(from, topic)
}

// pulsarHoldings returns nothing for a topic that the cluster lacks.
func (op *opener) pulsarHoldings(conn pulsar.Connection, topic pulsarconn.Topic) ([]pulsarconn.Holding, error) {
	admin, err := pulsarconn.NewAdmin(pulsarconn.Settings(conn))
	if err != nil {
		return nil, err
	}
	defer admin.Close()
	partitions, err := admin.Holdings(op.settings.cmd.Context(), topic)
	if errors.Is(err, pulsarconn.ErrNotFound) {
		return nil, nil
	}
	return partitions, err
}
