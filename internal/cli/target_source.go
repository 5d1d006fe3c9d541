package cli

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/errkind"
	"github.com/spillway/spillway/internal/store"
	"github.com/spillway/spillway/replay/target"
	"github.com/spillway/spillway/replay/target/kafkatarget"
	"github.com/spillway/spillway/source"
)

// checkTarget refuses a target that is a topic which the spill was drained from, unless forced.
func (op *opener) checkTarget(ctx context.Context, sp *store.Spill, to target.Target, force bool) error {
	topic, isKafka := to.(*kafkatarget.Target)
	// Dead letters from a file bear the name of their original topic, to which they may go back.
	if !isKafka || sp.Imported == store.FromFile || strings.Contains(sp.Address, "://") && schemeOf(sp.Address) != "kafka" {
		return nil
	}
	err := op.checkOwnTopic(ctx, sp, topic)
	if force && errors.Is(err, errOwnTopic) { // It may have been given only to change a filter.
		op.out.notify(op.settings.delivery.opened[to] + " is the spill's own source topic " + topic.Topic() + ", which --force allows.")
	}
	if force {
		return ctx.Err()
	}
	return err
}

var errOwnTopic = fmt.Errorf("%w: the target is the source", spillway.ErrUsage)

func (op *opener) checkOwnTopic(ctx context.Context, sp *store.Spill, topic *kafkatarget.Target) error {
	drained, found, err := op.sourceTopic(ctx, sp, topic.Topic())
	if err != nil || !found {
		return err
	}
	there, err := topic.Identify(ctx)
	if err != nil {
		return err
	}
	flag := op.settings.delivery.opened[topic]
	bothHaveIDs := drained != "" && there.TopicID != ""
	if !bothHaveIDs || drained != there.TopicID { // It may still be the same cluster, with the topic created again.
		cluster, err := op.clusterOf(ctx, sp, topic.Topic())
		switch {
		case cluster != "" && cluster == there.ClusterID:
		case cluster != "" && there.ClusterID != "", ctx.Err() != nil:
			return ctx.Err()
		case err != nil:
			return errkind.Usage("%s has the name of the spill's own topic %s, and whether it is on another cluster cannot be told: %v. If it is, add --force", flag, topic.Topic(), err)
		default:
			return errkind.Usage("%s has the name of the spill's own topic %s, and the brokers give no cluster IDs to tell them apart. If it is on another cluster, add --force", flag, topic.Topic())
		}
	}
	return errkind.Errorf(errOwnTopic, "%s is the spill's own source topic %s. Records written there would follow newer ones of their keys, and every other group would see them twice. Choose another topic, or add --force",
		flag, topic.Topic())
}

// sourceTopic reports whether the spill has a topic of this name, or a relay is
// about to drain one into it, and returns that topic's ID if the store knows it.
func (op *opener) sourceTopic(ctx context.Context, sp *store.Spill, name string) (id string, found bool, err error) {
	if sp.ID != 0 { // A relay checks its targets before it makes the spill.
		snap, err := sp.Snapshot(ctx)
		if err != nil {
			return "", false, err
		}
		for _, p := range snap.Partitions {
			if p.Topic == name {
				return p.TopicID, true, nil
			}
		}
		if len(snap.Partitions) > 0 && len(op.settings.topics) == 0 {
			return "", false, nil
		}
	}
	if len(op.settings.topics) > 0 || sp.Group == "" {
		return "", slices.Contains(op.settings.topics, name), nil
	}
	src, err := op.openSource(ctx, sp, fetchFlags{})
	log, isLog := src.(source.Log)
	if err != nil || !isLog {
		return "", false, err
	}
	group, err := log.Group(ctx, sp.Group)
	partitions := slices.Collect(maps.Keys(group.Offsets))
	for _, member := range group.Members {
		partitions = append(partitions, member.Assigned...)
	}
	return "", slices.ContainsFunc(partitions, func(p spillway.Partition) bool { return p.Topic == name }), err
}

// clusterOf returns the ID of the cluster that the spill was drained from.
func (op *opener) clusterOf(ctx context.Context, sp *store.Spill, topic string) (string, error) {
	conn, err := op.kafkaConnection("--broker", op.settings.brokerOf(sp))
	if err != nil {
		return "", err
	}
	drained, err := kafkatarget.New(conn, topic)
	if err != nil {
		return "", err
	}
	defer drained.Close()
	id, err := drained.Identify(ctx)
	return id.ClusterID, err
}
