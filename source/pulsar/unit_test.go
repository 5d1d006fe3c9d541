package pulsar

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func TestParseAddress(t *testing.T) {
	c, topic, err := ParseAddress("pulsar+ssl://token:a.b.c@One,[::1]:7000/shop/eu/orders")
	require.NoError(t, err)
	require.NotNil(t, c.TLS)
	require.Equal(t, []any{[]string{"one:6651", "[::1]:7000"}, "shop/eu", "orders", "a.b.c"}, []any{c.Servers, c.Namespace, topic, c.Token})
	for _, address := range []string{
		"pulsar://", "pulsar://a,", "pulsar://host:99999", "pulsar://secret@host", "pulsar://token:secret/x@host",
		"pulsar://host?token=secret", "pulsar://host/a/b/c/d", "http://host",
	} {
		_, _, err := ParseAddress(address)
		require.Error(t, err, address)
		require.NotContains(t, err.Error(), "secret")
	}
}

func TestAConsumerIsStuckOnlyWithOldMessagesAndNoAcknowledgement(t *testing.T) {
	now := time.Now()
	old := now.Add(-time.Hour)
	for name, test := range map[string]struct {
		consumer
		oldest time.Time
		want   int
	}{
		"stuck":          {consumer{UnackedMessages: 5, ConnectedSince: old}, old, 1},
		"acknowledging":  {consumer{UnackedMessages: 5, ConnectedSince: old, LastAckedTimestamp: now.UnixMilli()}, old, 0},
		"just connected": {consumer{UnackedMessages: 5, ConnectedSince: now}, old, 0},
		"a quiet topic":  {consumer{UnackedMessages: 1, ConnectedSince: old}, now, 0},
		"holding none":   {consumer{ConnectedSince: old}, old, 0},
	} {
		c := count{partition: &partition{}, sub: &subscription{Consumers: []consumer{test.consumer}}, oldest: test.oldest}
		require.Len(t, c.findings(now), test.want, name)
	}
}
