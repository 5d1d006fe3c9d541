package rocketmq

import (
	"context"
	"errors"
	"slices"

	"github.com/spillway/spillway/internal/rocketconn"
	"github.com/spillway/spillway/internal/text"
	"github.com/spillway/spillway/source"
)

var _ source.Examiner = (*Source)(nil)

// Examine tries each broker, a pull from each topic, and a request that needs the same right as a claim.
func (s *Source) Examine(ctx context.Context, group string, topics []string) (checks []source.Check) {
	check := func(name string, err error, passed, ifDenied string) bool {
		c := source.Check{Name: text.Safe(name), Result: source.Passed, Detail: text.Safe(passed)}
		if err != nil {
			c.Result, c.Detail, c.Fix = source.Failed, err.Error(), "Check that it is up, and that this machine can reach the address that it advertises (brokerIP1)"
		}
		if errors.Is(err, rocketconn.ErrDenied) {
			c.Fix = text.Safe(ifDenied)
		}
		checks = append(checks, c)
		return err == nil
	}
	brokers, err := s.masters(ctx)
	check("Name server", err, "it knows the masters of "+rosterOf(brokers), "Check the login")
	if absent := absentFrom(s.listed); len(absent) > 0 {
		checks = append(checks, source.Check{
			Name: "Brokers that may be down", Result: source.Warning, Detail: text.Safe(text.List(absent, 20)),
			Fix: "Start any that should be up: until then, lag and a drain leave its queues out", Command: s.mqadmin("clusterList"),
		})
	}
	var reached []rocketconn.Broker
	for _, b := range brokers {
		_, err := s.client.Call(ctx, b.Master, getConnections, fields{"consumerGroup": readerGroup}, nil, consumerOffline)
		if check("Broker "+b.Name, err, "it accepts requests at "+b.Master, "Give the account's access key and secret key") {
			reached = append(reached, b)
		}
	}
	for _, topic := range topics {
		queues, err := s.queues(ctx, topic)
		if _, unknown := errors.AsType[*source.UnknownTopicError](err); unknown { // Doctor says that itself.
			continue
		}
		if err == nil {
			err = each(slices.CompactFunc(slices.Clone(queues), func(a, b queue) bool { return a.broker == b.broker }), func(_ int, q queue) error {
				_, err := s.request(ctx, q, 0, 1)
				return err
			})
		}
		check("Pull from topic "+topic, err, "allowed", "Give the account SUB on the topic and on group "+readerGroup+", and make sure that the topic is readable (perm 6)")
	}
	if group == "" || len(reached) == 0 {
		return checks
	}
	err = each(reached, func(_ int, b rocketconn.Broker) error {
		_, err := s.client.Call(ctx, b.Master, getConsumerIDs, fields{"consumerGroup": group}, nil, systemError) // That is the answer for no consumers.
		return err
	})
	check("Claim for group "+group, err, "the account may act for the group", "Give the account SUB on group "+group)
	if consumers, err := s.consumers(ctx, group); err == nil && len(consumers) > 0 {
		var in inspection
		in.subscription(consumers[0], topics)
		for _, f := range in.Findings {
			checks = append(checks, source.Check{Name: "Message model", Result: source.Failed, Detail: f.Evidence, Fix: f.Next})
		}
		for _, f := range in.Facts {
			checks = append(checks, source.Check{Name: "The group's " + f.Name, Result: source.Warning, Detail: f.Value, Fix: "Give replay a --filter that does the same"})
		}
	}
	return checks
}
