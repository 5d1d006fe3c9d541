package kafka

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/spillway/spillway/internal/text"
	"github.com/spillway/spillway/source"
)

var _ source.Examiner = (*Source)(nil)

// Examine checks the connection to every broker, and the rights that a drain
// and a claim need: Read on each topic, and on the group. It changes nothing.
func (s *Source) Examine(ctx context.Context, group string, topics []string) []source.Check {
	checks := s.settings().Examine(ctx)
	for _, topic := range topics {
		checks = append(checks, s.checkRead(ctx, "topic", topic, "a drain", s.tryFetch))
	}
	if group != "" {
		checks = append(checks, s.checkRead(ctx, "group", group, "a claim", s.tryHeartbeat))
	}
	return checks
}

func (s *Source) checkRead(ctx context.Context, kind, name, neededBy string, try func(context.Context, string) error) source.Check {
	check := source.Check{Name: "Read on " + kind + " " + text.Safe(name), Result: source.Passed, Detail: "allowed, as " + neededBy + " needs"}
	denied := false
	err := s.ask(ctx, "try it", func(ctx context.Context) error {
		err := try(ctx, name)
		denied = errors.Is(err, kerr.TopicAuthorizationFailed) || errors.Is(err, kerr.GroupAuthorizationFailed)
		if denied {
			return nil
		}
		return err
	})
	switch {
	case err != nil:
		check.Result, check.Detail = source.Unchecked, text.Safe(err.Error())
	case denied:
		check.Result, check.Detail = source.Failed, "no ACL allows it, and "+neededBy+" needs it"
		check.Fix, check.Command = "Check the name, or have an administrator grant the right:", s.settings().GrantCommand("Read", kind, name)
	}
	return check
}

// tryFetch asks for a partition's records from an offset that holds none.
func (s *Source) tryFetch(ctx context.Context, topic string) error {
	cluster, err := s.metadata(ctx, []kmsg.MetadataRequestTopic{{Topic: &topic}})
	if err != nil {
		return err
	}
	for _, t := range cluster.Topics {
		if t.ErrorCode == kerr.UnknownTopicOrPartition.Code {
			return permanent{&source.UnknownTopicError{Topic: topic}}
		} else if t.ErrorCode != 0 {
			return kerr.ErrorForCode(t.ErrorCode)
		}
		for _, p := range t.Partitions {
			if p.Leader < 0 {
				continue
			}
			part := kmsg.NewFetchRequestTopicPartition()
			part.Partition, part.FetchOffset, part.PartitionMaxBytes = p.Partition, 1<<62, 1
			req := kmsg.NewPtrFetchRequest()
			req.SessionEpoch = -1
			req.Topics = []kmsg.FetchRequestTopic{{Topic: topic, TopicID: t.TopicID, Partitions: []kmsg.FetchRequestTopicPartition{part}}}
			resp, err := s.send(ctx, p.Leader, req)
			if err != nil {
				return err
			}
			if len(resp.Topics) == 0 || len(resp.Topics[0].Partitions) == 0 {
				return errors.Join(errors.New("it sent no answer"), kerr.ErrorForCode(resp.ErrorCode))
			}
			return errorUnless(resp.Topics[0].Partitions[0].ErrorCode, kerr.OffsetOutOfRange)
		}
	}
	return fmt.Errorf("no partition of %s has a leader", text.Safe(topic))
}

// tryHeartbeat speaks for a member that does not exist. That takes the same right
// as a commit, and neither creates the group, nor moves it, nor starts a rebalance.
func (s *Source) tryHeartbeat(ctx context.Context, group string) error {
	if err := checkGroupName(group); err != nil {
		return permanent{err}
	}
	req := kmsg.NewPtrHeartbeatRequest()
	req.Group, req.Generation, req.MemberID = group, -1, "spillway-doctor"
	resp, err := req.RequestWith(ctx, s.client)
	if err != nil {
		return err
	}
	return errorUnless(resp.ErrorCode, kerr.UnknownMemberID, kerr.GroupIDNotFound)
}

// errorUnless returns the error for a code, or nil for one that a broker gives only after it has allowed the request.
func errorUnless(code int16, allowed ...*kerr.Error) error {
	if slices.ContainsFunc(allowed, func(e *kerr.Error) bool { return e.Code == code }) {
		return nil
	}
	return kerr.ErrorForCode(code)
}
