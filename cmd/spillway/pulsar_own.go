package main

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/spillway/spillway/internal/pulsarconn"
	"github.com/spillway/spillway/internal/store"
	"github.com/spillway/spillway/internal/text"
	"github.com/spillway/spillway/source/pulsar"
)

// refuseOwnPulsarTopic fails if the target is a topic that the spill is drained from, or is about to be, under any name or address.
func (a *app) refuseOwnPulsarTopic(flag string, from, to pulsar.Connection, name string) error {
	topic, err := pulsarconn.Settings(to).Topic(name)
	if err != nil {
		return err
	}
	own, err := a.readsPulsarTopic(cmp.Or(a.security.spill, &store.Spill{Group: a.group}), from, topic.Whole())
	if own && !slices.ContainsFunc(to.Servers, func(server string) bool { return slices.Contains(from.Servers, server) }) {
		own, err = a.samePulsarTopic(from, to, topic)
	}
	if err != nil {
		return fmt.Errorf("whether %s is the spill's own source topic %s cannot be told: %w. If it is not, add --force", flag, text.Safe(name), err)
	} else if own {
		return fmt.Errorf("%s is the spill's own source topic %s. Messages written there would follow newer ones, and every other subscription would see them twice. Choose another topic, or add --force", flag, text.Safe(name))
	}
	return nil
}

// readsPulsarTopic reports whether the spill has a topic of this name at its source, or is about to.
func (a *app) readsPulsarTopic(sp *store.Spill, from pulsar.Connection, topic pulsarconn.Topic) (bool, error) {
	names := slices.Clone(a.topics)
	if sp.ID != 0 { // A relay checks its targets before it makes the spill.
		snap, err := sp.Snapshot(a.cmd.Context())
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
	partitions, err := a.pulsarSourceHoldings(from, topic)
	return slices.ContainsFunc(partitions, func(p pulsarconn.Holding) bool { return slices.Contains(p.Subscriptions, sp.Group) }), err
}

// samePulsarTopic tells two addresses of one cluster from two clusters, by the brokers that own the topic.
func (a *app) samePulsarTopic(from, to pulsar.Connection, topic pulsarconn.Topic) (bool, error) {
	there, err := a.pulsarSourceHoldings(from, topic)
	if err != nil {
		return false, err
	}
	here, err := a.pulsarHoldings(to, topic)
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

func (a *app) pulsarSourceHoldings(from pulsar.Connection, topic pulsarconn.Topic) ([]pulsarconn.Holding, error) {
	if err := a.securePulsar(&from); err != nil {
		return nil, err
	}
	if err := a.announcePulsarLogin(from); err != nil {
		return nil, err
	}
	return a.pulsarHoldings(from, topic)
}

// pulsarHoldings returns nothing for a topic that the cluster lacks.
func (a *app) pulsarHoldings(conn pulsar.Connection, topic pulsarconn.Topic) ([]pulsarconn.Holding, error) {
	admin, err := pulsarconn.NewAdmin(pulsarconn.Settings(conn))
	if err != nil {
		return nil, err
	}
	defer admin.Close()
	partitions, err := admin.Holdings(a.cmd.Context(), topic)
	if errors.Is(err, pulsarconn.ErrNotFound) {
		return nil, nil
	}
	return partitions, err
}
