package rocketmqtarget

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/spillway/spillway/internal/broker/rocketmq/rocketconn"
	"github.com/spillway/spillway/internal/text"
)

const (
	getGroupsOfTopic = 300
	getTopicConfig   = 351
	unknownRequest   = 3

	// briefRetention is so short that a replay's backlog may well outlast it.
	briefRetention = 12 * time.Hour
)

// Warnings says how the topic can lose messages before they are consumed. [Target.Check] finds that out.
func (t *Target) Warnings() []string { return t.warnings.All() }

// topicPolicy is how a topic's brokers keep its messages.
type topicPolicy struct {
	// retention counts from when a copy is stored, so a record's age does not count against it.
	retention           time.Duration
	consumed, compacted bool
}

func (t *Target) findWarnings(ctx context.Context, r routes) (warnings []string) {
	topic := text.Safe(t.topic)
	policy, err := t.topicPolicy(ctx, r)
	if err != nil {
		return []string{fmt.Sprintf("Cannot tell how long topic %s keeps messages, or whether a group consumes it: %s. Check that before you purge the spill.", topic, err)}
	}
	if !policy.consumed {
		warnings = append(warnings, fmt.Sprintf("No group consumes topic %s yet. A new one may begin at the end unless it has CONSUME_FROM_FIRST_OFFSET, "+
			"and the broker deletes messages after %s, consumed or not. Purge the spill only once they are consumed.", topic, text.Duration(policy.retention)))
	} else if policy.retention < briefRetention {
		warnings = append(warnings, fmt.Sprintf("Topic %s keeps messages for only %s, consumed or not. Raise the brokers' fileReservedTime, "+
			"or purge the spill only once they are consumed.", topic, text.Duration(policy.retention)))
	}
	if policy.compacted {
		warnings = append(warnings, fmt.Sprintf("Topic %s is compacted: it refuses a message without KEYS, and in time keeps only the last one of each. If every message matters, choose another topic.", topic))
	}
	return warnings
}

func (t *Target) topicPolicy(ctx context.Context, r routes) (policy topicPolicy, _ error) {
	policy.retention = -1
	for _, name := range slices.Sorted(maps.Keys(r.masters)) {
		addr := r.masters[name]
		if addr == "" {
			return policy, fmt.Errorf("broker %s has no master", text.Safe(name))
		}
		retention, err := t.client.Retention(ctx, addr)
		if err != nil {
			return policy, err
		}
		if policy.retention < 0 || retention < policy.retention {
			policy.retention = retention
		}
		var topic struct {
			GroupList  []string
			Attributes map[string]string
		}
		for _, code := range []int{getGroupsOfTopic, getTopicConfig} { // Before version 5 there is no second, and no compaction.
			if err := t.client.Ask(ctx, addr, code, rocketconn.Fields{"topic": t.topic}, &topic, unknownRequest); err != nil {
				return policy, err
			}
		}
		policy.consumed = policy.consumed || len(topic.GroupList) > 0
		policy.compacted = policy.compacted || topic.Attributes["cleanup.policy"] == "COMPACTION"
	}
	return policy, nil
}
