package kinesis_test

import (
	"fmt"
	"strings"
	"testing"

	sdk "github.com/aws/aws-sdk-go-v2/service/kinesis"
	"github.com/stretchr/testify/require"

	"github.com/spillway/spillway/drain"
	"github.com/spillway/spillway/internal/test/brokertest"
	"github.com/spillway/spillway/replay/target/kinesistarget"
	"github.com/spillway/spillway/source/kinesis"
)

// keyOrder has streams that spread one key over their shards. The emulator has no strategy, so a proxy reports one.
func (e *emulator) keyOrder(t *testing.T) {
	auto := e.intercept(t, "DescribeStreamSummary", func(_ []byte, forward func() (int, string)) (int, string) {
		return edited(t, forward, func(answer map[string]any) {
			answer["StreamDescriptionSummary"].(map[string]any)["RecordDistributionStrategy"] = "AUTO"
		})
	})
	denied := e.refusing(t, "DescribeStreamSummary", "AccessDeniedException")
	a := e.app(t, 2)
	drained := func(endpoint string) string {
		result := brokertest.Drain(t, e.open(t, kinesis.Config{Address: address(endpoint)}), brokertest.Store(t), a.options())
		require.Equal(t, drain.CountsAgree, result.Counts[0].Verdict, result.Counts[0].Detail)
		return result.Said
	}
	warnings := func(endpoint string) string {
		to, err := kinesistarget.New(t.Context(), kinesistarget.Config{Address: "kinesis://us-east-1/" + a.name + "?endpoint=" + endpoint, Credentials: login})
		require.NoError(t, err)
		return brokertest.Warnings(t, to)
	}
	a.put(t, numbered(0, 20, 10)...)
	require.Empty(t, drained(e.url))
	require.Empty(t, warnings(e.url))
	require.Contains(t, drained(auto), "ignores partition keys")
	require.Contains(t, warnings(auto), "ignores partition keys")
	require.Contains(t, drained(denied), "was not checked")
	require.Contains(t, warnings(denied), "was not checked")

	src := e.open(t, kinesis.Config{Address: address(auto)})
	require.Contains(t, fmt.Sprint(src.Examine(t.Context(), a.name, []string{a.name})), "ignores partition keys")
	seen, err := src.Inspect(t.Context(), a.name, []string{a.name})
	require.NoError(t, err)
	require.Contains(t, fmt.Sprint(seen.Facts), "ignores partition keys")

	for _, shard := range a.shards(t) {
		_, err := e.streams.PutRecord(t.Context(), &sdk.PutRecordInput{StreamName: &a.name, PartitionKey: new("one"), ExplicitHashKey: shard.HashKeyRange.StartingHashKey, Data: []byte("x")})
		require.NoError(t, err)
	}
	require.Equal(t, 1, strings.Count(drained(e.url), "not in the shard of their partition key"))
}
