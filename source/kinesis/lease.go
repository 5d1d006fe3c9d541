package kinesis

import (
	"context"
	"fmt"
	"strconv"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/dynamodb"
	"github.com/aws/aws-sdk-go-v2/service/dynamodb/types"

	"github.com/spillway/spillway/internal/broker/awsconn"
	"github.com/spillway/spillway/internal/errkind"
	"github.com/spillway/spillway/internal/text"
	"github.com/spillway/spillway/source"
)

type item = map[string]types.AttributeValue

// lease is a row of the KCL's table. Its key is a shard's ID, or ACCOUNT:STREAM:EPOCH:SHARD in a multi-stream application.
type lease struct {
	key, owner      string
	counter         int64
	checkpoint      position
	lowKey, highKey string
}

func stringValue(s string) types.AttributeValue { return &types.AttributeValueMemberS{Value: s} }

func integerValue(n int64) types.AttributeValue {
	return &types.AttributeValueMemberN{Value: strconv.FormatInt(n, 10)}
}

func stringOf(v types.AttributeValue) string {
	if s, ok := v.(*types.AttributeValueMemberS); ok {
		return s.Value
	}
	return ""
}

func integerOf(v types.AttributeValue) (int64, bool) {
	n, ok := v.(*types.AttributeValueMemberN)
	if !ok {
		return 0, false
	}
	i, err := strconv.ParseInt(n.Value, 10, 64)
	return i, err == nil
}

func leaseOf(row item) (l lease, ok bool) {
	l = lease{key: stringOf(row["leaseKey"]), owner: stringOf(row["leaseOwner"]), lowKey: stringOf(row["startingHashKey"]), highKey: stringOf(row["endingHashKey"])}
	l.checkpoint.sequence = stringOf(row["checkpoint"])
	l.checkpoint.sub, _ = integerOf(row["checkpointSubSequenceNumber"]) // The oldest versions have none.
	l.counter, ok = integerOf(row["leaseCounter"])
	switch l.checkpoint.sequence {
	case trimHorizon, latest, atTimestamp, shardEnd:
	default:
		ok = ok && l.checkpoint.numbered()
	}
	return l, ok && strings.Contains(l.key, "shardId-")
}

// leases reads a whole lease table.
func (s *Source) leases(ctx context.Context, table string) (all []lease, err error) {
	if table == "" {
		return nil, errNoGroup
	}
	pages := dynamodb.NewScanPaginator(s.tables, &dynamodb.ScanInput{TableName: &table, ConsistentRead: aws.Bool(true)})
	for pages.HasMorePages() {
		page, err := pages.NextPage(ctx)
		if notFound(err) {
			return nil, s.noTable(ctx, table)
		} else if err != nil {
			return nil, s.failed("read lease table "+table, "dynamodb:Scan", err)
		}
		for _, row := range page.Items {
			if kind := stringOf(row["entityType"]); kind != "" && kind != "LEASE" { // KCL 3 can keep its other state here.
				continue
			}
			l, ok := leaseOf(row)
			if !ok {
				return nil, fmt.Errorf("table %s is not a KCL lease table: a row lacks a shard's leaseKey, a leaseCounter or a checkpoint as the KCL writes them. Check -g", text.Safe(table))
			}
			all = append(all, l)
		}
	}
	if len(all) == 0 {
		return nil, fmt.Errorf("table %s holds no lease, so nothing says where the application stands. Check -g, or start the application once", text.Safe(table))
	}
	return all, nil
}

func (s *Source) noTable(ctx context.Context, table string) error {
	hint := "-g is the KCL application's lease table, which by default has the application's name"
	if known, err := s.tables.ListTables(ctx, &dynamodb.ListTablesInput{}); err == nil {
		if near := text.Near(table, known.TableNames); len(near) > 0 {
			hint = "Did you mean -g " + text.ShellQuote(near[0]) + "?"
		}
	}
	return fmt.Errorf("DynamoDB in %s has no table %s. %s", s.conn.Region, text.Safe(table), hint)
}

// checkpoint moves a lease as a worker that gives it up would, if nobody has touched it since it was read, and reads it back.
// The higher counter makes any write fail that a worker bases on the lease as it was.
func (g *group) checkpoint(ctx context.Context, l lease, to position) error {
	key, want := item{"leaseKey": stringValue(l.key)}, l
	want.checkpoint, want.counter, want.owner = to, l.counter+1, ""
	_, err := g.tables.UpdateItem(ctx, &dynamodb.UpdateItemInput{
		TableName: &g.table, Key: key,
		ConditionExpression: aws.String("leaseCounter = :seen AND checkpoint = :from"),
		UpdateExpression: aws.String("SET checkpoint = :to, checkpointSubSequenceNumber = :sub, leaseCounter = :counter, ownerSwitchesSinceCheckpoint = :zero " +
			"REMOVE leaseOwner, checkpointOwner, pendingCheckpoint, pendingCheckpointSubSequenceNumber, pendingCheckpointState"),
		ExpressionAttributeValues: item{
			":seen": integerValue(l.counter), ":from": stringValue(l.checkpoint.sequence),
			":to": stringValue(to.sequence), ":sub": integerValue(to.sub), ":counter": integerValue(want.counter), ":zero": integerValue(0),
		},
	})
	if err != nil && !conditionFailed(err) { // A refusal may be that of a second try, whose first has worked.
		return g.failed("move the checkpoint of "+l.key+" in "+g.table, "dynamodb:UpdateItem", err)
	}
	back, errBack := g.tables.GetItem(ctx, &dynamodb.GetItemInput{TableName: &g.table, Key: key, ConsistentRead: aws.Bool(true)})
	if errBack != nil {
		return g.failed("read back the checkpoint of "+l.key+" in "+g.table, "dynamodb:GetItem", errBack)
	}
	switch now, _ := leaseOf(back.Item); {
	case now.checkpoint == to, err == nil && now.counter > want.counter: // A worker may have taken it since, from there.
		return nil
	case err == nil:
		return fmt.Errorf("table %s took the checkpoint of %s, but does not show it. Run the drain again", text.Safe(g.table), text.Safe(l.key))
	}
	return errkind.Errorf(source.ErrGroupActive, "a worker or another drain changed the lease of %s meanwhile, so its checkpoint was left alone", text.Safe(l.key))
}

func conditionFailed(err error) bool { return awsconn.Code(err) == "ConditionalCheckFailedException" }

// create adds a shard's lease as the KCL does, unless it has one.
func (g *group) create(ctx context.Context, sh shard, at position) error {
	row := item{
		"leaseKey": stringValue(g.prefix + sh.id), "leaseCounter": integerValue(0), "ownerSwitchesSinceCheckpoint": integerValue(0),
		"checkpoint": stringValue(at.sequence), "checkpointSubSequenceNumber": integerValue(at.sub),
		"startingHashKey": stringValue(sh.lowKey), "endingHashKey": stringValue(sh.highKey),
	}
	if len(sh.parents) > 0 {
		row["parentShardId"] = &types.AttributeValueMemberSS{Value: sh.parents}
	}
	if g.prefix != "" {
		row["streamName"], row["shardId"] = stringValue(strings.TrimSuffix(g.prefix, ":")), stringValue(sh.id)
	}
	_, err := g.tables.PutItem(ctx, &dynamodb.PutItemInput{TableName: &g.table, Item: row, ConditionExpression: aws.String("attribute_not_exists(leaseKey)")})
	if conditionFailed(err) {
		return nil
	}
	return g.failed("create the lease of "+sh.id+" in "+g.table, "dynamodb:PutItem", err)
}
