package watch

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/samber/lo"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/spillway/spillway/internal/test/storetest"
	"github.com/spillway/spillway/internal/test/testserver"
	"github.com/spillway/spillway/source"
	"github.com/spillway/spillway/source/kafka"
)

func TestMain(m *testing.M) { os.Exit(testserver.Main(m)) }

// cluster is a broker with one topic of one partition, a store, and a hook that all its watchers share.
type cluster struct {
	t      *testing.T
	broker *testserver.KafkaServer
	admin  *kadm.Client
	topic  string
	store  storetest.Opener

	mu       sync.Mutex
	hookDown bool
	received []Notice
}

func newCluster(t *testing.T, configs map[string]string) *cluster {
	t.Parallel()
	k := testserver.Embedded(t)
	return &cluster{t: t, broker: k, admin: k.Admin(t), topic: k.Topic(t, 1, configs), store: storetest.SQLite(t)}
}

func (c *cluster) write(n int, age time.Duration) {
	records := lo.Times(n, func(i int) *kgo.Record {
		return &kgo.Record{Topic: c.topic, Key: []byte("private"), Value: fmt.Appendf(nil, "private %d", i), Timestamp: time.Now().Add(-age)}
	})
	require.NoError(c.t, c.broker.Client(c.t).ProduceSync(c.t.Context(), records...).FirstErr())
}

func (c *cluster) moveTo(group string, offset int64) {
	var offsets kadm.Offsets
	offsets.AddOffset(c.topic, 0, offset, -1)
	require.NoError(c.t, c.admin.CommitAllOffsets(c.t.Context(), group, offsets))
}

func (c *cluster) source() source.Log {
	src, err := kafka.Open(c.t.Context(), kafka.Config{Connection: kafka.Connection{Brokers: c.broker.Addrs}})
	require.NoError(c.t, err)
	c.t.Cleanup(func() { _ = src.Close() })
	return src
}

func (c *cluster) setHookDown(down bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.hookDown = down
}

func (c *cluster) hook(_ context.Context, n Notice) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.hookDown {
		return errors.New("the hook answered 503")
	}
	c.received = append(c.received, n)
	return nil
}

// told waits for so many notices, and returns all that the hook has had.
func (c *cluster) told(n int) (all []Notice) {
	c.t.Helper()
	until(c.t, fmt.Sprint(n, " notices"), func() bool {
		c.mu.Lock()
		defer c.mu.Unlock()
		all = slices.Clone(c.received)
		return len(all) >= n
	})
	return all
}

func outline(notices []Notice) []string {
	return lo.Map(notices, func(n Notice, _ int) string { return n.Group + " " + n.Event + lo.Ternary(n.Resolved, " ended", "") })
}

func until(t *testing.T, what string, done func() bool) {
	t.Helper()
	require.Eventually(t, done, 2*time.Minute, 10*time.Millisecond, what)
}

// running is a watcher in the background.
type running struct {
	t    *testing.T
	stop func()

	mu       sync.Mutex
	round    Round
	messages string
	noticed  []Notice
}

// start runs a watcher whose times are short. src is nil for the cluster's own broker.
func (c *cluster) start(src source.Source, o Options) *running {
	if src == nil {
		src = c.source()
	}
	r := &running{t: c.t}
	locked := func(f func()) {
		r.mu.Lock()
		defer r.mu.Unlock()
		f()
	}
	o.Every, o.Behind, o.sample = shortestEvery, 4*shortestEvery, cmp.Or(o.sample, shortestEvery)
	o.Progress = func(round Round) { locked(func() { r.round = round }) }
	o.Notify = func(message string) { locked(func() { r.messages += message + "\n" }) }
	o.Noticed = func(n Notice) { locked(func() { r.noticed = append(r.noticed, n) }) }
	ctx, cancel := context.WithCancel(c.t.Context())
	st := c.store.Open(c.t)
	ended := lo.Async(func() error { return Run(ctx, src, st, o) })
	r.stop = sync.OnceFunc(func() {
		cancel()
		require.ErrorIs(c.t, <-ended, context.Canceled)
	})
	c.t.Cleanup(r.stop)
	r.rounds(1)
	return r
}

func (r *running) until(what string, done func() bool) {
	r.t.Helper()
	until(r.t, what, func() bool {
		r.mu.Lock()
		defer r.mu.Unlock()
		return done()
	})
}

// rounds waits for so many more, and returns the last.
func (r *running) rounds(n int) (last Round) {
	r.t.Helper()
	from := -1
	r.until("rounds", func() bool {
		if last = r.round; from < 0 {
			from = last.Number
		}
		return last.Number >= from+n
	})
	return last
}

func (r *running) says(words string) {
	r.t.Helper()
	r.until(words, func() bool { return strings.Contains(r.messages, words) })
}
