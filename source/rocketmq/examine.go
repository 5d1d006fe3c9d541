package rocketmq

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/broker/adapter"
	"github.com/spillway/spillway/internal/broker/rocketmq/rocketconn"
	"github.com/spillway/spillway/internal/concurrent"
	"github.com/spillway/spillway/internal/text"
	"github.com/spillway/spillway/source"
)

var _ source.Examiner = (*Source)(nil)

// Examine tries each broker, a pull from each topic, and a request that needs the same right as a claim.
func (s *Source) Examine(ctx context.Context, group string, topics []string) (checks []source.Check) {
	check := func(name string, err error, passed, ifDenied string) {
		c := source.Check{Name: text.Safe(name), Result: source.Passed, Detail: text.Safe(passed)}
		if err != nil {
			c.Result, c.Detail, c.Fix = source.Failed, err.Error(), "Check that it is up, and that this machine can reach the address that it advertises (brokerIP1)"
		}
		if errors.Is(err, rocketconn.ErrDenied) {
			c.Fix = text.Safe(ifDenied)
		}
		checks = append(checks, c)
	}
	brokers, err := s.masters(ctx)
	check("Name server", err, "it knows the masters of "+brokerNames(brokers), "Check the login")
	if absent := absentFrom(s.listed); len(absent) > 0 {
		checks = append(checks, source.Check{
			Name: "Brokers that may be down", Result: source.Warning, Detail: text.Safe(text.List(absent, 20)),
			Fix: "Start any that should be up: until then, lag and a drain leave its queues out", Command: s.mqadmin("clusterList"),
		})
	}
	var reached []rocketconn.Broker
	for _, b := range brokers {
		_, err := s.client.Call(ctx, b.Master, getConnections, fields{"consumerGroup": readerGroup}, nil, consumerOffline)
		check("Broker "+b.Name, err, "it accepts requests at "+b.Master, "Give the account's access key and secret key. Under ACL 2.0 it needs GET on group "+readerGroup)
		if err == nil {
			reached = append(reached, b)
		}
	}
	for _, topic := range topics {
		queues, err := s.queues(ctx, topic)
		if adapter.IsUnknownTopic(err) { // Doctor says that itself.
			continue
		}
		if err == nil {
			err = concurrent.Each(concurrency, slices.CompactFunc(slices.Clone(queues), func(a, b queue) bool { return a.broker == b.broker }), func(_ int, q queue) error {
				_, pull := s.request(ctx, q, 0, 1)
				_, start := s.offset(ctx, q, getMinOffset)
				_, end := s.offset(ctx, q, getMaxOffset)
				return cmp.Or(pull, start, end)
			})
		}
		check("Pull from topic "+topic, err, "allowed", "Give the account SUB, and under ACL 2.0 GET, on the topic and on group "+readerGroup+", and make sure that the topic is readable (perm 6)")
	}
	if group == "" || len(reached) == 0 {
		return checks
	}
	err = concurrent.Each(concurrency, reached, func(_ int, b rocketconn.Broker) error {
		_, err := s.client.Call(ctx, b.Master, getConsumerIDs, fields{"consumerGroup": group}, nil, systemError) // That is the answer for no consumers.
		return err
	})
	var consumers []consumer
	var offsets map[spillway.Partition]progress
	var u unlisted
	if err == nil {
		consumers, err = s.consumers(ctx, group)
	}
	if err == nil {
		offsets, err = s.progress(ctx, group)
	}
	if err == nil && len(consumers) == 0 {
		u, err = s.unlisted(ctx, group, slices.Concat(topics, topicsOf(offsets)))
	}
	// ACL 2.0 answers all of these for GET alone, and SUB cannot be tried without moving the group.
	check("Claim for group "+group, err, "the account may act for the group; under ACL 2.0 this shows GET, and a claim needs SUB too",
		"Give the account SUB, and under ACL 2.0 GET, on group "+group+" and its topics")
	if err == nil && (u.asking || u.possible) {
		detail := unlistedName + " may be running, which shows only while it asks for messages or commits"
		if u.asking {
			detail = unlistedName + " has just asked for messages"
		}
		checks = append(checks, source.Check{Name: "Consumers that no broker lists", Result: source.Warning, Detail: detail, Fix: "Stop the application before a claim, and give the drain --wait 2m"})
	}
	if len(consumers) > 0 {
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
