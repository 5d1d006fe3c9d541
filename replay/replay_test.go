package replay_test

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"
	"time"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/breaker"
	"github.com/spillway/spillway/internal/test/storetest"
	"github.com/spillway/spillway/internal/test/testserver"
	"github.com/spillway/spillway/replay"
	"github.com/spillway/spillway/replay/target"
	"github.com/spillway/spillway/replay/target/httptarget"
	"github.com/spillway/spillway/staging"
	"github.com/spillway/spillway/staging/postgres"
)

var quickly = []time.Duration{10 * time.Millisecond}

func TestBacklogWithPoisonIsDeliveredInOrder(t *testing.T) {
	storetest.Each(t, func(t *testing.T, s *staging.Store) {
		r := newRig(t, s, orders(3, 1000, 100))
		r.fail(errFailed, 807)
		opts := replay.Options{Batch: 100, Backoff: quickly, Breaker: breaker.Config{SlowCall: time.Minute}}
		result := r.run(opts)
		r.want(counts{delivered: 2994, dead: 3, held: 3})
		equal(t, "sent, delivered, died", [3]int64{result.Sent, result.Delivered, result.Died}, [3]int64{2997, 2994, 3})
		r.answer = nil
		r.redrive(807)
		r.run(opts)
		r.want(counts{delivered: 2996, dead: 2, held: 2})
		r.wantOnceInOrder(2996)
		equal(t, "sent by a replay with nothing to do", r.run(opts).Sent, 0)
	})
}

func TestOverHTTP(t *testing.T) {
	r := newRig(t, storetest.SQLite(t).Open(t), orders(1, 100, 50))
	var requests atomic.Int64
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		if body, _ := io.ReadAll(req.Body); requests.Add(1) <= 30 {
			w.WriteHeader(http.StatusServiceUnavailable)
		} else if string(body) == `{"n":3}` {
			w.WriteHeader(http.StatusUnprocessableEntity)
		}
	}))
	defer server.Close()
	to, err := httptarget.New(httptarget.Config{URL: server.URL})
	r.check(err)
	defer to.Close()
	r.answer = to.Deliver
	r.run(replay.Options{Backoff: quickly, Breaker: breaker.Config{Wait: 10 * time.Millisecond, SlowCall: time.Minute}})
	r.want(counts{delivered: 98, dead: 1, held: 1})
	r.wantOnceInOrder(98)
}

func TestDatabaseRestarts(t *testing.T) {
	server := testserver.NewPostgres(t)
	open := storetest.Opener(func(ctx context.Context) (*staging.Store, error) { return postgres.Open(ctx, server.URL) })
	r := newRig(t, open.Open(t), orders(2, 1000, 20))
	halfway, stopped := make(chan struct{}), make(chan struct{})
	r.answer = func(ctx context.Context, d *target.Delivery) error {
		if d.ID() == id(500) {
			close(halfway)
			select {
			case <-stopped:
			case <-ctx.Done():
			}
		}
		return nil
	}
	wait := r.start(replay.Options{Batch: 50, Breaker: breaker.Config{SlowCall: time.Minute}})
	<-halfway
	server.Stop(t)
	close(stopped)
	server.Start(t)
	equal(t, "delivered", wait().Delivered, 2000)
	r.want(counts{delivered: 2000})
	r.wantOnceInOrder(2000)
}

func TestSecondRecordWaitsForTheFirst(t *testing.T) {
	simulate(t, orders(1, 4, 2), func(t *testing.T, r *rig) {
		r.answer = func(_ context.Context, d *target.Delivery) error {
			if d.Offset == 0 && r.elapsed() < time.Second {
				return errFailed
			}
			return nil
		}
		r.run(replay.Options{})
		r.wantOnceInOrder(4)
		within(t, "the key's second record", r.callsOf(2)[0].at, time.Second, 2*time.Second)
		within(t, "the other key's", r.callsOf(3)[0].at, 0, 100*time.Millisecond)
	})
}

func TestHotKeyHoldsNoOtherBack(t *testing.T) {
	records := orders(1, 5000, 5000)
	for i := range 2500 {
		records[i].Key = []byte("hot")
	}
	simulate(t, records, func(t *testing.T, r *rig) {
		limits := map[string]bool{}
		r.run(replay.Options{Progress: func(p replay.Progress) { limits[p.LimitedBy] = true }})
		r.wantOnceInOrder(5000)
		others := r.callsWhere(func(c call) bool { return c.Offset >= 2500 })
		within(t, "the last call for another key", others[len(others)-1].at, 0, time.Second)
		equal(t, "progress names the hot key", limits[replay.LimitedByHotKey], true)
	})
}

func TestBytesArriveUnchanged(t *testing.T) {
	records := orders(1, 50, 50)
	records[1].Value = bytes.Repeat([]byte("0123456789"), 1<<20)
	records[2].Key, records[2].Value = nil, nil
	records[3].Key, records[3].Value = []byte{}, []byte{}
	records[4].Key, records[4].Headers = []byte("\x00\xff"), []spillway.Header{{Key: "\x00\xff"}, {Key: "e", Value: []byte{}}}
	simulate(t, records, func(t *testing.T, r *rig) {
		r.run(replay.Options{})
		r.wantOnceInOrder(50)
		for _, c := range r.accepted() {
			equal(t, c.ID().String()+" is unchanged", c.Equal(&records[c.Offset]), true)
		}
	})
}

func TestIdempotencyKey(t *testing.T) {
	simulate(t, orders(1, 2, 2), func(t *testing.T, r *rig) {
		storetest.Exec(t, r.spill.Store(), "UPDATE spillway_spills SET uuid = '00010203-0405-0607-0809-0a0b0c0d0e0f'")
		r.fail(errFailed, 1)
		r.run(replay.Options{})
		r.redrive(1)
		r.run(replay.Options{})
		equal(t, "calls", len(r.callsOf(1)), 6)
		for _, c := range r.callsOf(1) {
			equal(t, "the key", c.IdempotencyKey, "4d813392-1bf2-888c-94c2-a7c9deb875ce")
		}
		storetest.Exec(t, r.spill.Store(), "UPDATE spillway_dead_letters SET correction = 1, corrected_value = ?", []byte("mended"))
		r.redrive(1)
		r.answer = nil
		r.run(replay.Options{})
		corrected := r.callsOf(1)[6]
		equal(t, "the value", string(corrected.Value), "mended")
		equal(t, "distinct keys", len(map[string]bool{
			r.callsOf(0)[0].IdempotencyKey: true, r.callsOf(1)[0].IdempotencyKey: true, corrected.IdempotencyKey: true,
		}), 3)
	})
}

func TestCancellationSavesProgress(t *testing.T) {
	simulate(t, orders(2, 500, 10), func(t *testing.T, r *rig) {
		ctx, cancel := context.WithTimeout(t.Context(), 255*time.Millisecond)
		defer cancel()
		result, err := replay.Run(ctx, r.store, r, replay.Options{})
		equal(t, "the context's error", errors.Is(err, context.DeadlineExceeded), true)
		n := int64(len(r.accepted()))
		equal(t, "delivered", result.Delivered, n)
		r.want(counts{delivered: n, pending: 1000 - n})
		r.run(replay.Options{})
		r.wantOnceInOrder(1000)
	})
}

func TestCancellationLeavesAHungCallPending(t *testing.T) {
	simulate(t, orders(1, 1, 1), func(t *testing.T, r *rig) {
		r.answer = hang
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		_, err := replay.Run(ctx, r.store, r, replay.Options{})
		equal(t, "the context's error", errors.Is(err, context.DeadlineExceeded), true)
		within(t, "the replay", r.elapsed(), time.Second, 7*time.Second)
		r.want(counts{pending: 1})
	})
}

type syncer struct {
	*rig
	err error
}

func (s syncer) Sync(context.Context) error { return s.err }

func TestNothingIsDeliveredIfSyncFails(t *testing.T) {
	simulate(t, orders(1, 500, 5), func(t *testing.T, r *rig) {
		full := errors.New("the disk is full")
		result, err := r.try(syncer{r, full}, replay.Options{})
		equal(t, "the error is Sync's", errors.Is(err, full), true)
		equal(t, "delivered", result.Delivered, 0)
		r.want(counts{pending: 500})
	})
}

type batcher struct {
	*rig
	largest atomic.Int64
}

func (*batcher) BatchSize() int  { return 10 }
func (*batcher) MaxWorkers() int { return 1 }

func (b *batcher) DeliverBatch(ctx context.Context, batch []*target.Delivery) (errs []error) {
	b.largest.Store(max(b.largest.Load(), int64(len(batch))))
	for _, d := range batch {
		errs = append(errs, b.Deliver(ctx, d))
	}
	return errs
}

func TestBadRecordDoesNotFailItsBatch(t *testing.T) {
	simulate(t, orders(1, 100, 50), func(t *testing.T, r *rig) {
		r.fail(errRejected, 3)
		to := &batcher{rig: r}
		_, err := r.try(to, replay.Options{})
		r.check(err)
		r.want(counts{delivered: 98, dead: 1, held: 1})
		r.wantOnceInOrder(98)
		equal(t, "the largest batch", to.largest.Load(), 10)
	})
}
