package rabbitmq

import (
	"encoding/json"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func TestTotalsGrowAtTheBrokersRates(t *testing.T) {
	for stats, want := range map[string][]*int64{
		`{}`:                               {nil, nil},
		`{"publish_details":{"rate":200}}`: {new(int64(800)), new(int64(0))},
		`{"ack_details":{"rate":2.5},"deliver_no_ack_details":{"rate":10}}`: {nil, new(int64(50))},
	} {
		var d details
		var f flow
		require.NoError(t, json.Unmarshal([]byte(`{"effective_policy_definition":[],"message_stats":`+stats+`}`), &d))
		f.advance(time.Unix(100, 0), d)
		f.advance(time.Unix(101, 0), d)
		produced, consumed := f.advance(time.Unix(104, 0), d)
		require.Equal(t, want, []*int64{produced, consumed}, stats)
	}
}

func TestTheStricterOfArgumentAndPolicyCounts(t *testing.T) {
	var d details
	require.NoError(t, json.Unmarshal([]byte(`{"arguments":{"x-max-length":900},"effective_policy_definition":{"max-length":100,"overflow":"reject-publish"}}`), &d))
	require.Empty(t, d.lengths("q", 79, func(_, value string) { require.Equal(t, "100", value) }))
	require.Contains(t, d.lengths("q", 80, func(_, _ string) {})[0].Evidence, "refuses new messages")
}
