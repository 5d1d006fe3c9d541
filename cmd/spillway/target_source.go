package main

import (
	"context"
	"slices"
	"strings"

	"github.com/spillway/spillway/internal/store"
	"github.com/spillway/spillway/replay/target"
	"github.com/spillway/spillway/replay/target/kafkatarget"
)

// checkTarget refuses a target that is a topic which the spill was drained from, unless forced.
func (a *app) checkTarget(ctx context.Context, sp *store.Spill, to target.Target, force bool) error {
	topic, isKafka := to.(*kafkatarget.Target)
	if force || !isKafka || strings.Contains(sp.Address, "://") && schemeOf(sp.Address) != "kafka" {
		return nil
	}
	snap, err := sp.Snapshot(ctx)
	if err != nil {
		return err
	}
	at := slices.IndexFunc(snap.Partitions, func(p *store.Partition) bool { return p.Topic == topic.Topic() })
	if at < 0 {
		return nil
	}
	there, err := topic.Identify(ctx)
	if err != nil {
		return err
	}
	flag, drained := a.delivery.opened[to], snap.Partitions[at].TopicID
	bothHaveIDs := drained != "" && there.TopicID != ""
	if !bothHaveIDs || drained != there.TopicID { // It may still be the same cluster, with the topic created again.
		cluster, err := a.clusterOf(ctx, sp, topic.Topic())
		switch {
		case cluster != "" && cluster == there.ClusterID:
		case cluster != "" && there.ClusterID != "", bothHaveIDs:
			return ctx.Err()
		case err != nil:
			return usage("%s has the name of the spill's own topic %s, and whether it is on another cluster cannot be told: %v. If it is, add --force", flag, topic.Topic(), err)
		default:
			return usage("%s has the name of the spill's own topic %s, and the brokers give no IDs to tell them apart. If it is on another cluster, add --force", flag, topic.Topic())
		}
	}
	return usage("%s is the spill's own source topic %s. Records written there would follow newer ones of their keys, and every other group would see them twice. Choose another topic, or add --force",
		flag, topic.Topic())
}

// clusterOf returns the ID of the cluster that the spill was drained from.
func (a *app) clusterOf(ctx context.Context, sp *store.Spill, topic string) (string, error) {
	conn, err := a.kafkaConnection("--broker", a.brokerOf(sp))
	if err != nil {
		return "", err
	}
	source, err := kafkatarget.New(conn, topic)
	if err != nil {
		return "", err
	}
	defer source.Close()
	id, err := source.Identify(ctx)
	return id.ClusterID, err
}
