package kinesis_test

import (
	"bytes"
	"cmp"
	"context"
	"crypto/md5"
	"crypto/rand"
	"fmt"
	"io"
	"maps"
	"math/big"
	"net/http"
	"net/http/httptest"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/credentials"
	"github.com/aws/aws-sdk-go-v2/service/dynamodb"
	dynamo "github.com/aws/aws-sdk-go-v2/service/dynamodb/types"
	sdk "github.com/aws/aws-sdk-go-v2/service/kinesis"
	"github.com/aws/aws-sdk-go-v2/service/kinesis/types"
	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/encoding/protowire"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/drain"
	"github.com/spillway/spillway/internal/test/brokertest"
	"github.com/spillway/spillway/internal/test/sourcetest"
	"github.com/spillway/spillway/internal/test/testserver"
	"github.com/spillway/spillway/source/kinesis"
)

const secret = "hunter2-secret"

var login = credentials.NewStaticCredentialsProvider("test", secret, "")

// emulator is Kinesis and DynamoDB, with clients that share no code with the adapter.
type emulator struct {
	url     string
	streams *sdk.Client
	tables  *dynamodb.Client
}

func newEmulator(t *testing.T) *emulator {
	testserver.AWSLogin(t, secret)
	url := testserver.Kinesis(t)
	config := aws.Config{Region: "us-east-1", Credentials: login, BaseEndpoint: &url}
	return &emulator{url, sdk.NewFromConfig(config), dynamodb.NewFromConfig(config)}
}

func TestKinesis(t *testing.T) {
	e := newEmulator(t)
	brokertest.Parallel(t, map[string]func(*testing.T){
		"conformance": e.conformance, "checkpoints": e.checkpoints, "resharding": e.resharding, "multi-stream": e.multiStream, "refusals": e.refusals,
		"live worker": e.liveWorker, "worker returns": e.workerReturns, "faults": e.faults, "expiry": e.expiry, "bounded count": e.boundedCount,
		"rates": e.rates, "doctor": e.doctor, "relay": e.relay, "target": e.target,
		"false end": e.falseEnd, "open shard ends": e.openShardEnds, "busy tail": e.busyTail, "key order": e.keyOrder,
	})
}

func address(endpoint string) string { return "kinesis://us-east-1?endpoint=" + endpoint }

func (e *emulator) open(t *testing.T, c kinesis.Config) *kinesis.Source {
	c.Address, c.Credentials = cmp.Or(c.Address, address(e.url)), login
	src, err := kinesis.Open(t.Context(), c)
	require.NoError(t, err)
	return src
}

// counting opens a source whose counts take d at most.
func (e *emulator) counting(t *testing.T, endpoint string, d time.Duration) *kinesis.Source {
	src := e.open(t, kinesis.Config{Address: address(endpoint)})
	src.CountFor(d)
	return src
}

// through returns the URL of a proxy. tamper answers a call in the emulator's place, or returns 0. forward passes the call on.
func (e *emulator) through(t *testing.T, tamper func(operation string, body []byte, forward func() (int, string)) (int, string)) string {
	proxy := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body) // A call that was cut short fails at the emulator.
		forward := func() (int, string) {
			request, _ := http.NewRequestWithContext(r.Context(), http.MethodPost, e.url, bytes.NewReader(body)) // The URL is sound.
			request.Header = r.Header
			response, err := http.DefaultClient.Do(request)
			if err != nil {
				return http.StatusBadGateway, "{}"
			}
			defer response.Body.Close()
			answer, _ := io.ReadAll(response.Body) // The client sees one that was cut short.
			return response.StatusCode, string(answer)
		}
		_, operation, _ := strings.Cut(r.Header.Get("X-Amz-Target"), ".")
		status, answer := tamper(operation, body, forward)
		if status == 0 {
			status, answer = forward()
		}
		w.WriteHeader(status)
		fmt.Fprint(w, answer)
	}))
	t.Cleanup(proxy.Close)
	return proxy.URL
}

// intercept is through for the calls of one operation.
func (e *emulator) intercept(t *testing.T, operation string, tamper func(body []byte, forward func() (int, string)) (int, string)) string {
	return e.through(t, func(called string, body []byte, forward func() (int, string)) (int, string) {
		if called != operation {
			return 0, ""
		}
		return tamper(body, forward)
	})
}

// refusing returns the URL of a proxy that answers an operation with an error.
func (e *emulator) refusing(t *testing.T, operation, code string) string {
	return e.intercept(t, operation, func([]byte, func() (int, string)) (int, string) { return refusal(code) })
}

func refusal(code string) (int, string) {
	return http.StatusBadRequest, fmt.Sprintf(`{"__type":%q,"message":"as the test asked"}`, code)
}

// app is a stream, and a lease table of the same name.
type app struct {
	*emulator
	name string
}

func shardID(n int) string { return fmt.Sprintf("shardId-%012d", n) }

// app creates a stream, with a lease at TRIM_HORIZON for each shard.
func (e *emulator) app(t *testing.T, shards int) app {
	a := e.stream(t, shards)
	_, err := e.tables.CreateTable(t.Context(), &dynamodb.CreateTableInput{
		TableName: &a.name, BillingMode: dynamo.BillingModePayPerRequest,
		KeySchema:            []dynamo.KeySchemaElement{{AttributeName: new("leaseKey"), KeyType: dynamo.KeyTypeHash}},
		AttributeDefinitions: []dynamo.AttributeDefinition{{AttributeName: new("leaseKey"), AttributeType: dynamo.ScalarAttributeTypeS}},
	})
	require.NoError(t, err)
	sourcetest.Await(t, "the table", func() bool {
		out, err := e.tables.DescribeTable(t.Context(), &dynamodb.DescribeTableInput{TableName: &a.name})
		return err == nil && out.Table.TableStatus == dynamo.TableStatusActive
	})
	for n := range shards {
		a.lease(t, shardID(n), nil)
	}
	return a
}

func (e *emulator) stream(t *testing.T, shards int) app {
	a := app{e, "orders-" + rand.Text()[:6]}
	_, err := e.streams.CreateStream(t.Context(), &sdk.CreateStreamInput{StreamName: &a.name, ShardCount: new(int32(shards))})
	require.NoError(t, err)
	a.awaitActive(t)
	return a
}

func (a app) awaitActive(t *testing.T) {
	sourcetest.Await(t, "the stream", func() bool {
		out, err := a.streams.DescribeStreamSummary(t.Context(), &sdk.DescribeStreamSummaryInput{StreamName: &a.name})
		return err == nil && out.StreamDescriptionSummary.StreamStatus == types.StreamStatusActive
	})
}

func (a app) shards(t *testing.T) []types.Shard {
	out, err := a.streams.ListShards(t.Context(), &sdk.ListShardsInput{StreamName: &a.name})
	require.NoError(t, err)
	return out.Shards
}

func (a app) split(t *testing.T, n int) {
	keys := a.shards(t)[n].HashKeyRange
	low, _ := new(big.Int).SetString(*keys.StartingHashKey, 10)
	high, _ := new(big.Int).SetString(*keys.EndingHashKey, 10)
	_, err := a.streams.SplitShard(t.Context(), &sdk.SplitShardInput{StreamName: &a.name, ShardToSplit: new(shardID(n)), NewStartingHashKey: new(low.Rsh(low.Add(low, high), 1).String())})
	require.NoError(t, err)
	a.awaitActive(t)
}

type row = map[string]string

// lease writes a row with the KCL's attributes, which more adds to or replaces.
func (a app) lease(t *testing.T, key string, more row) {
	all := row{"leaseKey": key, "leaseCounter": "0", "checkpoint": "TRIM_HORIZON", "checkpointSubSequenceNumber": "0", "ownerSwitchesSinceCheckpoint": "0"}
	maps.Copy(all, more)
	item := map[string]dynamo.AttributeValue{}
	for name, value := range all {
		item[name] = &dynamo.AttributeValueMemberS{Value: value}
		if name == "leaseCounter" || strings.HasSuffix(name, "SubSequenceNumber") || strings.HasPrefix(name, "ownerSwitches") {
			item[name] = &dynamo.AttributeValueMemberN{Value: value}
		}
	}
	_, err := a.tables.PutItem(t.Context(), &dynamodb.PutItemInput{TableName: &a.name, Item: item})
	require.NoError(t, err)
}

func (a app) dropLease(t *testing.T, key string) {
	_, err := a.tables.DeleteItem(t.Context(), &dynamodb.DeleteItemInput{TableName: &a.name, Key: map[string]dynamo.AttributeValue{"leaseKey": &dynamo.AttributeValueMemberS{Value: key}}})
	require.NoError(t, err)
}

func (a app) leases(t *testing.T) map[string]row {
	out, err := a.tables.Scan(t.Context(), &dynamodb.ScanInput{TableName: &a.name})
	require.NoError(t, err)
	all := map[string]row{}
	for _, item := range out.Items {
		r := row{}
		for name, value := range item {
			switch v := value.(type) {
			case *dynamo.AttributeValueMemberS:
				r[name] = v.Value
			case *dynamo.AttributeValueMemberN:
				r[name] = v.Value
			case *dynamo.AttributeValueMemberSS:
				r[name] = strings.Join(slices.Sorted(slices.Values(v.Value)), ",")
			}
		}
		all[r["leaseKey"]] = r
	}
	return all
}

// renew does what a live worker does.
func (a app) renew(ctx context.Context, key string) error {
	_, err := a.tables.UpdateItem(ctx, &dynamodb.UpdateItemInput{
		TableName: &a.name, Key: map[string]dynamo.AttributeValue{"leaseKey": &dynamo.AttributeValueMemberS{Value: key}},
		UpdateExpression:          new("SET leaseOwner = :owner ADD leaseCounter :one"),
		ExpressionAttributeValues: map[string]dynamo.AttributeValue{":owner": &dynamo.AttributeValueMemberS{Value: "worker-1"}, ":one": &dynamo.AttributeValueMemberN{Value: "1"}},
	})
	return err
}

type message struct{ key, value string }

func numbered(from, to, keys int) (all []message) {
	for i := from; i < to; i++ {
		all = append(all, message{"key-" + strconv.Itoa(i%keys), fmt.Sprintf("%0200d", i)})
	}
	return all
}

// put writes each message as a record, and returns their sequence numbers.
func (a app) put(t *testing.T, messages ...message) (sequences []string) {
	for chunk := range slices.Chunk(messages, 500) {
		in := &sdk.PutRecordsInput{StreamName: &a.name}
		for _, m := range chunk {
			in.Records = append(in.Records, types.PutRecordsRequestEntry{PartitionKey: &m.key, Data: []byte(m.value)})
		}
		out, err := a.streams.PutRecords(t.Context(), in)
		require.NoError(t, err)
		for _, r := range out.Records {
			sequences = append(sequences, *r.SequenceNumber)
		}
	}
	return sequences
}

// aggregate packs messages as the KPL does, under the first one's key.
func aggregate(messages ...message) message {
	var body []byte
	for i, m := range messages {
		record := protowire.AppendVarint(protowire.AppendTag(nil, 1, protowire.VarintType), uint64(i))
		record = protowire.AppendString(protowire.AppendTag(record, 3, protowire.BytesType), m.value)
		body = protowire.AppendString(protowire.AppendTag(body, 1, protowire.BytesType), m.key)
		body = protowire.AppendBytes(protowire.AppendTag(body, 3, protowire.BytesType), record)
	}
	sum := md5.Sum(body)
	return message{messages[0].key, "\xf3\x89\x9a\xc2" + string(body) + string(sum[:])}
}

// read returns a shard's records: all, or those after a sequence number.
func (a app) read(t *testing.T, shard, after string) (all []message) {
	in := &sdk.GetShardIteratorInput{StreamName: &a.name, ShardId: &shard, ShardIteratorType: types.ShardIteratorTypeTrimHorizon}
	if after != "TRIM_HORIZON" {
		in.ShardIteratorType, in.StartingSequenceNumber = types.ShardIteratorTypeAfterSequenceNumber, &after
	}
	first, err := a.streams.GetShardIterator(t.Context(), in)
	require.NoError(t, err)
	for iterator := first.ShardIterator; ; {
		out, err := a.streams.GetRecords(t.Context(), &sdk.GetRecordsInput{ShardIterator: iterator})
		require.NoError(t, err)
		for _, r := range out.Records {
			all = append(all, message{*r.PartitionKey, string(r.Data)})
		}
		iterator = out.NextShardIterator
		if iterator == nil || len(out.Records) == 0 {
			return all
		}
	}
}

func (a app) options() drain.Options { return drain.Options{Group: a.name, Topics: []string{a.name}} }

// takeAll takes and acknowledges one pass, and returns the records and all that was said.
func (a app) takeAll(t *testing.T, src *kinesis.Source) (records []spillway.Record, said string) {
	t.Helper()
	for deadline := time.Now().Add(2 * time.Minute); time.Now().Before(deadline); {
		taken, err := src.Take(t.Context(), a.name, a.name, 7)
		require.NoError(t, err)
		records, said = append(records, taken.Records...), said+fmt.Sprint(taken.Notes, taken.Gaps)
		if len(taken.Records) > 0 {
			require.NoError(t, taken.Acknowledge(t.Context()))
		} else if !taken.More {
			return records, said
		}
	}
	t.Fatal("the pass does not end")
	return nil, ""
}

func messagesOf(records []spillway.Record) (all []message) {
	for _, r := range records {
		all = append(all, message{string(r.Key), string(r.Value)})
	}
	return all
}

func byKey(messages []message) map[string][]string {
	values := map[string][]string{}
	for _, m := range messages {
		values[m.key] = append(values[m.key], m.value)
	}
	return values
}
