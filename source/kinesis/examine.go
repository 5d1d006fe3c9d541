package kinesis

import (
	"context"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/dynamodb"
	"github.com/aws/aws-sdk-go-v2/service/kinesis"

	"github.com/spillway/spillway/internal/broker/adapter"
	"github.com/spillway/spillway/internal/text"
	"github.com/spillway/spillway/source"
)

func check(name, detail string, err error) source.Check {
	if err != nil {
		return source.Check{Name: text.Safe(name), Result: source.Failed, Detail: text.Safe(err.Error())}
	}
	return source.Check{Name: text.Safe(name), Result: source.Passed, Detail: detail}
}

// Examine checks that the leases fit the streams, and that the streams may be read and the leases written.
func (s *Source) Examine(ctx context.Context, group string, topics []string) (checks []source.Check) {
	var err error
	if len(topics) == 0 {
		topics, err = s.Topics(ctx)
	} else if _, _, err = s.shards(ctx, topics[0]); adapter.IsUnknownTopic(err) {
		err = nil // The stream's own check says so.
	}
	checks = []source.Check{check("Connection", "connected to "+text.Safe(s.Address()), err)}
	if err != nil {
		return checks
	} else if group == "" {
		return append(checks, source.Check{Name: "Lease table", Result: source.Unchecked, Detail: "none is named", Fix: "Add -g with the KCL application's name"})
	}
	leases, err := s.leases(ctx, group)
	if err == nil {
		topics, err = s.readBy(ctx, group, topics)
	}
	checks = append(checks, check("Lease table "+group, "it holds "+text.Plural(int64(len(leases)), "lease"), err))
	if err != nil {
		return checks
	}
	for _, topic := range topics {
		g := s.group(group, topic)
		checks = append(checks, g.examine(ctx)...)
		g.stateMu.Unlock()
		if why := s.keyOrder(ctx, topic); why != "" {
			checks = append(checks, source.Check{Name: "Key order of stream " + text.Safe(topic), Result: source.Warning, Detail: why, Fix: "See that the target needs no order"})
		}
	}
	return append(checks, check("Claim in table "+group, "leases may be read, updated and created", s.mayClaim(ctx, group, leases[0].key)))
}

func (g *group) examine(ctx context.Context) []source.Check {
	todo, expired, err := g.remainingTasks(ctx)
	if adapter.IsUnknownTopic(err) {
		return nil
	}
	for i := 0; i < len(todo) && err == nil; i++ {
		c := g.cursor(todo[i].shard, todo[i].from, callEvery)
		if err = c.seek(ctx); err == nil && i == len(todo)-1 && !c.ended {
			_, err = g.streams.GetRecords(ctx, &kinesis.GetRecordsInput{ShardIterator: c.iterator, Limit: aws.Int32(1)})
			err = g.failed("read "+c.name(), "kinesis:GetRecords", err)
		}
	}
	read := check("Read on stream "+g.stream, "it may be read from the checkpoints of "+text.Plural(int64(len(todo)), "unfinished shard"), err)
	if err != nil {
		return []source.Check{read}
	}
	warnings := g.describeLatest(todo)
	if len(expired) > 0 {
		warnings = append(warnings, g.describeExpired(expired[0]))
	}
	if len(warnings) > 0 {
		read.Result, read.Detail = source.Warning, strings.Join(warnings, " ")
	}
	workers := check("Workers on stream "+g.stream, "no lease has an owner", nil)
	switch live, _, stopped := g.workers.classify(g.watchFor()); {
	case len(live) > 0:
		workers.Result, workers.Detail, workers.Fix = source.Warning, "leases are being renewed by "+text.Safe(text.List(live, 3)), "Stop the application before a drain"
	case len(stopped) > 0:
		workers.Detail = "no lease was renewed in " + text.Duration(g.watchFor())
	}
	return []source.Check{read, workers}
}

// mayClaim makes a drain's calls under a condition that cannot hold. DynamoDB checks the right before the condition.
func (s *Source) mayClaim(ctx context.Context, table, leaseKey string) error {
	key, never := item{"leaseKey": stringValue(leaseKey)}, aws.String("attribute_exists(leaseKey) AND attribute_not_exists(leaseKey)")
	if _, err := s.tables.GetItem(ctx, &dynamodb.GetItemInput{TableName: &table, Key: key}); err != nil {
		return s.failed("read a lease", "dynamodb:GetItem", err)
	}
	if _, err := s.tables.UpdateItem(ctx, &dynamodb.UpdateItemInput{TableName: &table, Key: key, ConditionExpression: never, UpdateExpression: aws.String("REMOVE spillwayDoctor")}); !conditionFailed(err) {
		return s.failed("update a lease", "dynamodb:UpdateItem", err)
	}
	if _, err := s.tables.PutItem(ctx, &dynamodb.PutItemInput{TableName: &table, Item: item{"leaseKey": stringValue("spillway-doctor")}, ConditionExpression: never}); !conditionFailed(err) {
		return s.failed("create a lease", "dynamodb:PutItem", err)
	}
	return nil
}
