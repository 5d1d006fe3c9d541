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

func TestFreshMessagesDoNotHideThoseThatWentBack(t *testing.T) {
	var d deliveries
	now, fresh := time.Unix(100, 0), &batch{want: 1}
	for _, alone := range []bool{false, true} {
		d.requeued(&batch{want: 64, sent: 64}, "cut", now)
		require.True(t, d.alone())
		d.staged(fresh, now)
		require.Equal(t, alone, d.alone())
	}
	require.NoError(t, d.refusal)
	d.staged(fresh, now.Add(returnsWithin))
	require.False(t, d.alone(), "other consumers have taken them")
}

func TestOnlyAQueueWithALimitEndsTheRetries(t *testing.T) {
	for answer, tries := range map[string]int{
		`{}`: 2, `{"type":"classic"}`: 30, `{"type":"quorum","delivery_limit":20}`: 2,
		`{"type":"quorum","arguments":{"x-delivery-limit":-1},"effective_policy_definition":{"delivery-limit":1}}`: 1,
	} {
		var q details
		var d deliveries
		require.NoError(t, json.Unmarshal([]byte(answer), &q))
		d.setLimit(q)
		n := 0
		for ; n < 30 && d.refusal == nil; n++ {
			d.requeued(&batch{want: 1, sent: 1}, "cut", time.Unix(100, 0))
		}
		require.Equal(t, tries, n, answer)
	}
}

func TestAMessageThatIsOvertakenStillEndsTheRetries(t *testing.T) {
	now, behind := time.Unix(100, 0), &batch{want: 1, redelivered: 1, maxRequeues: 2, lastRequeues: 2}
	d := deliveries{known: true, limit: 20}
	for range maxFailedAlone {
		require.NoError(t, d.refusal)
		d.staged(behind, now)
		d.requeued(&batch{want: 1, sent: 1}, "cut", now)
	}
	require.ErrorContains(t, d.refusal, "20 here")
}
