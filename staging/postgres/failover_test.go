package postgres_test

import (
	"context"
	"fmt"
	"net/url"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/drain"
	"github.com/spillway/spillway/internal/test/storetest"
	"github.com/spillway/spillway/internal/test/testserver"
	"github.com/spillway/spillway/replay"
	"github.com/spillway/spillway/replay/target"
	"github.com/spillway/spillway/source"
	"github.com/spillway/spillway/source/kafka"
	"github.com/spillway/spillway/staging"
)

// broker calls atClaim just before it moves the group.
type broker struct {
	*kafka.Source
	topic   string
	atClaim func()
}

func (b broker) CommitWithEpochs(ctx context.Context, group string, commits map[spillway.Partition]source.Commit) error {
	b.atClaim()
	return b.Source.CommitWithEpochs(ctx, group, commits)
}

func backlog(t *testing.T, n int) broker {
	server := testserver.Embedded(t)
	topic := server.Topic(t, 1, nil)
	records := make([]*kgo.Record, n)
	for i := range records {
		records[i] = &kgo.Record{Topic: topic, Key: fmt.Append(nil, i), Value: fmt.Append(nil, i)}
	}
	require.NoError(t, server.Client(t).ProduceSync(t.Context(), records...).FirstErr())
	src := storetest.Must(kafka.Open(t.Context(), kafka.Config{Connection: kafka.Connection{Brokers: server.Addrs}}))
	t.Cleanup(func() { src.Close() })
	require.NoError(t, src.Commit(t.Context(), "app", map[spillway.Partition]int64{{Topic: topic}: 0}))
	return broker{src, topic, func() {}}
}

func drainAll(t *testing.T, b broker, st *staging.Store) {
	assert.Empty(t, storetest.Must(drain.Run(t.Context(), b, st, drain.Options{Group: "app"})).Blocked)
}

func awaitStandby(t *testing.T, primary *testserver.PostgresServer, standby testserver.StandbyServer) {
	written, db := ask(connect(t, primary.URL), "SELECT pg_current_wal_flush_lsn()::text"), connect(t, standby.URL)
	storetest.Eventually(t, "the standby has caught up", func() bool { return ask(db, "SELECT pg_last_wal_replay_lsn() >= '"+written+"'") == "true" })
}

// both names the standby first, since it answers too.
func both(primary *testserver.PostgresServer, standby testserver.StandbyServer) storetest.Opener {
	host := storetest.Must(url.Parse(primary.URL)).Host
	return at(strings.Replace(primary.URL, host, storetest.Must(url.Parse(standby.URL)).Host+","+host, 1))
}

func TestFailover(t *testing.T) {
	t.Parallel()
	first := testserver.NewPostgres(t)
	second := first.Standby(t)
	b := backlog(t, 500)

	// To a standby that has everything, the drain goes on.
	b.atClaim = sync.OnceFunc(func() {
		awaitStandby(t, first, second)
		first.Stop(t)
		second.Promote(t)
	})
	result := storetest.Must(drain.Run(t.Context(), b, both(first, second).Open(t), drain.Options{Group: "app", MaxRecords: 200}))
	require.EqualValues(t, 200, result.States[spillway.Pending])

	// To one that lags, both a drain and a replay stop.
	third := second.Standby(t)
	open := both(second.PostgresServer, third)
	awaitStandby(t, second.PostgresServer, third)
	third.Link.SetDown(true)
	failedOver, ended := make(chan struct{}), make(chan error, 1)
	replaying := open.Open(t)
	go func() {
		_, err := replay.Run(t.Context(), replaying, target.Func(func(ctx context.Context, d *target.Delivery) error {
			if d.Offset < 100 {
				return nil
			}
			select {
			case <-failedOver:
			case <-ctx.Done():
			}
			return ctx.Err()
		}), replay.Options{})
		ended <- err
	}()
	storetest.Eventually(t, "some progress is saved", func() bool { return storetest.Must(replaying.Ledger(t.Context(), "")).States[spillway.Delivered] > 0 })
	b.atClaim = sync.OnceFunc(func() {
		second.Stop(t)
		third.Promote(t)
		close(failedOver)
	})
	_, err := drain.Run(t.Context(), b, open.Open(t), drain.Options{Group: "app"})
	require.ErrorIs(t, err, spillway.ErrCommitsLost)
	assert.ErrorContains(t, err, b.topic+":0 from 200 to 500")
	assert.NotContains(t, err.Error(), "are staged")
	require.ErrorIs(t, <-ended, spillway.ErrCommitsLost)

	// Moving the group back, as the message says, recovers every record.
	require.NoError(t, b.Commit(t.Context(), "app", map[spillway.Partition]int64{{Topic: b.topic}: 200}))
	st := open.Open(t)
	drainAll(t, b, st)
	assert.EqualValues(t, 500, storetest.Must(st.Ledger(t.Context(), "")).States[spillway.Pending])
}
