package cli

import (
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/spillway/spillway/internal/test/testserver"
)

func TestOwnTopicIsRefusedWhereTheClusterCannotBeAsked(t *testing.T) {
	r, k := emptyRig(t)
	topic := k.Topic(t, 1, nil)
	require.NoError(t, k.Client(t).ProduceSync(t.Context(), &kgo.Record{Topic: topic, Value: []byte("{}")}).FirstErr())
	r.run([]string{"drain", "-b", k.Addr, "-t", topic, "--from", "earliest"}, 0)

	// The topic is created again, so its ID says nothing, and the source's address does not answer.
	_, err := k.Admin(t).DeleteTopic(t.Context(), topic)
	require.NoError(t, err)
	k.CreateTopic(t, topic, 1, nil)
	away := testserver.Proxy(t, k.Addr)
	away.SetDown(true)
	to := "kafka://" + k.Addr + "/" + topic
	r.run([]string{"replay", "-b", away.Addr, "--to", to}, 2, "cannot be told", "--force")
	require.Zero(t, recordsIn(t, k, topic))

	r.run([]string{"replay", "--to", to, "--force"}, 0, "own source topic "+topic+", which --force allows")
	require.EqualValues(t, 1, recordsIn(t, k, topic))
}
