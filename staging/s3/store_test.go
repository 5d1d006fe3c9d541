package s3

import (
	"context"
	"fmt"
	"math/rand/v2"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/drain"
	"github.com/spillway/spillway/internal/store"
	"github.com/spillway/spillway/internal/store/objects"
	"github.com/spillway/spillway/internal/test/brokertest"
	"github.com/spillway/spillway/internal/test/storetest"
	"github.com/spillway/spillway/internal/test/testserver"
	"github.com/spillway/spillway/replay"
	"github.com/spillway/spillway/replay/target"
	"github.com/spillway/spillway/source/kafka"
	"github.com/spillway/spillway/staging"
)

// packedTo returns the opener of a new SQLite store, whose spills have their packs at an address.
func packedTo(t testing.TB, address string) storetest.Opener {
	ledger := storetest.SQLite(t)
	return storetest.Opener(func(ctx context.Context) (*staging.Store, error) {
		st, err := ledger(ctx)
		if err == nil {
			Enable(st)
		}
		return st, err
	}).Packed(address)
}

// onPacks does a fault to the writes and reads of packs, which the store waits for. It does not for a probe or a deletion.
func onPacks(fault testserver.S3Fault) testserver.S3Fault {
	return func(w http.ResponseWriter, r *http.Request, server http.Handler, over <-chan struct{}) {
		if strings.HasSuffix(r.URL.Path, ".packs") && r.Header.Get("Range") != "bytes=0-0" {
			fault(w, r, server, over)
		} else {
			server.ServeHTTP(w, r)
		}
	}
}

func TestConformance(t *testing.T) {
	t.Parallel()
	storetest.RunPacked(t, func(t testing.TB) storetest.Opener { return packedTo(t, testserver.S3(t)) })
}

// Each store's S3 is away from its first pack on, for longer than the SDK tries. After that it fails at random.
func TestConformanceWhileS3Fails(t *testing.T) {
	t.Parallel()
	faults := []testserver.S3Fault{testserver.S3SlowDown, testserver.S3SlowDown, testserver.S3Slow(20 * time.Millisecond), testserver.S3LosesAnswers}
	storetest.RunPacked(t, func(t testing.TB) storetest.Opener {
		proxy := testserver.NewS3Proxy(t, testserver.S3(t))
		back := sync.OnceValue(func() time.Time { return time.Now().Add(300 * time.Millisecond) })
		proxy.Set(onPacks(func(w http.ResponseWriter, r *http.Request, server http.Handler, over <-chan struct{}) {
			fault := testserver.S3Sometimes(0.1, faults[rand.IntN(len(faults))])
			if time.Now().Before(back()) {
				fault = testserver.S3Away
			}
			fault(w, r, server, over)
		}))
		return packedTo(t, proxy.Address)
	})
}

// backlog is a topic that a group has not begun to read, and a store whose packs are behind a proxy.
type backlog struct {
	proxy  *testserver.S3Proxy
	open   storetest.Opener
	values []string
	drain  func() error
	// claimed returns the group's offset.
	claimed func() int64
}

func newBacklog(t *testing.T) *backlog {
	k := testserver.Embedded(t)
	topic, b := k.Topic(t, 1, nil), &backlog{proxy: testserver.NewS3Proxy(t, testserver.S3(t))}
	var records []*kgo.Record
	for i := range 1500 {
		b.values = append(b.values, fmt.Sprint("order ", i))
		records = append(records, &kgo.Record{Topic: topic, Value: []byte(b.values[i])})
	}
	require.NoError(t, k.Client(t).ProduceSync(t.Context(), records...).FirstErr())
	var offsets kadm.Offsets
	offsets.AddOffset(topic, 0, 0, -1)
	admin := k.Admin(t)
	require.NoError(t, admin.CommitAllOffsets(t.Context(), "shop", offsets))
	src, err := kafka.Open(t.Context(), kafka.Config{Connection: kafka.Connection{Brokers: k.Addrs}})
	brokertest.Closing(t, src, err)
	b.open = packedTo(t, b.proxy.Address)
	st := b.open.Open(t)
	b.drain = func() error {
		_, err := drain.Run(t.Context(), src, st, drain.Options{Group: "shop", PackTo: b.proxy.Address})
		return err
	}
	b.claimed = func() int64 { return storetest.Must(admin.FetchOffsets(t.Context(), "shop"))[topic][0].At }
	return b
}

// outage holds the requests for packs until the worker that waits for one has outlived its first lease. Meanwhile another
// process can lock the whole spill. It returns the spill as that process has it, with the requests still held.
func (b *backlog) outage(t *testing.T, role store.Role, start func()) *store.Spill {
	waiting := make(chan struct{})
	first := sync.OnceFunc(func() { close(waiting) })
	b.proxy.Set(onPacks(func(w http.ResponseWriter, r *http.Request, server http.Handler, over <-chan struct{}) {
		first()
		testserver.S3Hanging(w, r, server, over)
	}))
	start()
	select {
	case <-waiting:
	case <-time.After(time.Minute):
		t.Fatal("no request for a pack came")
	}
	sp := storetest.Must(store.Of(b.open.Open(t)).Spill(t.Context(), "shop"))
	before := storetest.Must(sp.Snapshot(t.Context()))
	require.Len(t, before.Live(role), 1)
	time.Sleep(5500 * time.Millisecond)
	ctx, cancel := context.WithTimeout(t.Context(), 10*time.Second)
	defer cancel()
	require.NoError(t, sp.Update(ctx, store.Lock{Spill: true, Parts: store.IDs(before.Partitions)}, func(*store.Tx) error { return nil }))
	live := storetest.Must(sp.Snapshot(t.Context())).Live(role)
	require.Len(t, live, 1)
	require.Equal(t, before.Live(role)[0].ID, live[0].ID)
	return sp
}

func TestADrainInAnOutageCommitsNothingAndKeepsItsLease(t *testing.T) {
	t.Parallel()
	b, done := newBacklog(t), make(chan error, 1)
	sp := b.outage(t, store.Drainer, func() { go func() { done <- b.drain() }() })
	require.Empty(t, storetest.Packs(t, sp.Store()))
	storetest.WantLedger(t, sp, nil)
	require.Zero(t, b.claimed())

	b.proxy.Set(testserver.S3Healthy)
	require.NoError(t, <-done)
	require.EqualValues(t, len(b.values), b.claimed())
	storetest.WantLedger(t, sp, storetest.Counts{spillway.Pending: int64(len(b.values))})
}

func TestAReplayInAnOutageKeepsItsLease(t *testing.T) {
	t.Parallel()
	b, done := newBacklog(t), make(chan error, 1)
	require.NoError(t, b.drain())
	st, calls, note := b.open.Open(t), atomic.Int64{}, atomic.Value{}
	opts := replay.Options{Progress: func(p replay.Progress) { note.Store(p.Note) }}
	sp := b.outage(t, store.Replayer, func() {
		go func() {
			_, err := replay.Run(t.Context(), st, target.Func(func(context.Context, *target.Delivery) error { calls.Add(1); return nil }), opts)
			done <- err
		}()
	})
	require.Zero(t, calls.Load())
	require.Contains(t, note.Load(), "waiting for the packs in s3://")
	b.proxy.Set(testserver.S3Healthy)
	require.NoError(t, <-done)
	require.EqualValues(t, len(b.values), calls.Load())
	storetest.WantLedger(t, sp, storetest.Counts{spillway.Delivered: int64(len(b.values))})
}

func TestARefusedObjectGetsNoRowAndNoClaim(t *testing.T) {
	t.Parallel()
	b := newBacklog(t)
	b.proxy.Set(onPacks(testserver.S3Error(http.StatusForbidden, "AccessDenied")))
	require.ErrorContains(t, b.drain(), "allow s3:PutObject")
	require.Empty(t, storetest.Packs(t, store.Of(b.open.Open(t))))
	require.Zero(t, b.claimed())

	b.proxy.Set(testserver.S3Healthy)
	require.NoError(t, b.drain())
	require.ElementsMatch(t, b.values, brokertest.Replayed(t, b.open.Open(t)))
}

func TestLostAnswersLeaveNoSecondObject(t *testing.T) {
	t.Parallel()
	b := newBacklog(t)
	watcher := store.Of(b.open.Open(t))
	var puts atomic.Int64
	b.proxy.Set(onPacks(func(w http.ResponseWriter, r *http.Request, server http.Handler, over <-chan struct{}) {
		if r.Method == http.MethodPut && puts.Add(1) <= 7 { // More than the SDK's tries, so the store makes some too.
			for _, row := range storetest.Packs(t, watcher) {
				assert.NotContains(t, r.URL.Path, row.Object, "an object has a row before its answer came")
			}
			testserver.S3LosesAnswers(w, r, server, over)
		}
		server.ServeHTTP(w, r)
	}))
	require.NoError(t, b.drain())
	require.Greater(t, puts.Load(), int64(7))
	sp := storetest.Must(watcher.Spill(t.Context(), "shop"))
	want := map[string]int64{}
	for _, row := range storetest.Packs(t, watcher) {
		want[objects.FolderPrefix+sp.UUID+"/"+row.Object] += row.Length
	}
	require.Equal(t, want, testserver.S3Objects(t, b.proxy.Address).List())
	require.ElementsMatch(t, b.values, brokertest.Replayed(t, b.open.Open(t)))
}
