package pulsar

import (
	"context"
	"errors"
	"maps"
	"slices"

	"github.com/spillway/spillway/internal/broker/pulsar/pulsarconn"
	"github.com/spillway/spillway/internal/text"
	"github.com/spillway/spillway/source"
)

// Examine checks both ports, the subscription and the right to consume. It never subscribes.
func (s *Source) Examine(ctx context.Context, group string, topics []string) []source.Check {
	checks := []source.Check{{Name: "Admin API", Result: source.Passed, Detail: "connected to " + text.Safe(s.admin.URL())}}
	if group == "" {
		return append(checks, s.examineBroker(ctx, nil), source.Check{Name: "Subscription", Result: source.Unchecked, Detail: "none is named", Fix: "Add -g to check what a claim needs"})
	}
	var all map[string][]count
	var err error
	named := len(topics) > 0
	if !named {
		topics, err = s.Topics(ctx)
	}
	if err == nil {
		all, err = s.countAll(ctx, group, topics)
	}
	var partitions []*partition
	var rights []source.Check
	for _, topic := range slices.Sorted(maps.Keys(all)) {
		for _, c := range all[topic] {
			partitions = append(partitions, c.partition)
		}
		rights = append(rights, s.examineRight(ctx, group, topic, all[topic][0].partition))
	}
	if limits, _ := s.Retention(ctx, slices.Collect(maps.Keys(all))); len(limits) < len(all) {
		rights = append(rights, source.Check{
			Name: "Message TTL and backlog quota", Result: source.Unchecked, Detail: "the broker does not give them, so lag cannot tell the risk of loss",
			Fix: "A drain does not need them. Reading them takes a tenant's administrator, and topicLevelPoliciesEnabled",
		})
	}
	found := source.Check{Name: "Subscription " + text.Safe(group), Result: source.Passed, Detail: "it is on " + text.Plural(int64(len(all)), "topic") + ", and has no consumer"}
	switch live := int64(len(members(group, partitions, nil))); {
	case err != nil:
		found.Result, found.Detail = source.Failed, text.Safe(err.Error())
	case named && len(all) < len(topics):
		found.Result, found.Detail, found.Fix = source.Failed, "some of the topics lack it", "Leave those out"
	case live > 0:
		found.Result, found.Detail, found.Fix = source.Warning, "it has "+text.Plural(live, "live consumer"), "Stop the application before a drain"
	}
	return append(append(checks, s.examineBroker(ctx, partitions), found), rights...)
}

// examineBroker logs in by looking up a topic, which must be known to exist: the lookup may create it.
func (s *Source) examineBroker(ctx context.Context, known []*partition) source.Check {
	check := source.Check{Name: "Connection", Result: source.Passed, Detail: "logged in at " + text.Safe(s.Address())}
	s.mu.Lock()
	defer s.mu.Unlock()
	connection, err := s.dial(ctx)
	if err == nil && len(known) == 0 {
		check.Result, check.Detail = source.Unchecked, text.Safe(s.Address())+" can be reached, but its login is tried only with a subscription"
	} else if err == nil {
		_, err = pulsarconn.Call(ctx, connection, func() ([]string, error) { return connection.TopicPartitions(known[0].topic.URL()) }, nil)
	}
	if err != nil {
		check.Result, check.Detail = source.Failed, s.failed("connect", err).Error()
	}
	return check
}

// examineRight peeks, which needs the same right as consuming.
func (s *Source) examineRight(ctx context.Context, group, topic string, p *partition) source.Check {
	check := source.Check{Name: "Claim on topic " + text.Safe(topic), Result: source.Passed, Detail: "the role may consume from the subscription"}
	if _, err := s.peek(ctx, group, p, 1, 1); errors.Is(err, pulsarconn.ErrForbidden) {
		check.Result, check.Detail, check.Fix = source.Failed, "the role may not consume from the subscription", "Grant it the action consume"
		check.Command = "pulsar-admin topics grant-permission --actions consume --role ROLE " + text.Safe(text.ShellQuote(p.topic.Whole().URL()))
	} else if err != nil {
		check.Result, check.Detail = source.Unchecked, err.Error()
	}
	return check
}
