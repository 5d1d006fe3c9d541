package replay_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/store"
	"github.com/spillway/spillway/internal/test/storetest"
	"github.com/spillway/spillway/replay"
	"github.com/spillway/spillway/replay/target"
)

// trips returns records of the given kinds in turn, over five partitions, each with a key of its own.
func trips(n int, kinds ...string) (records []spillway.Record) {
	start := time.Date(2000, 1, 1, 0, 0, 0, 0, time.UTC) // The fake clock's.
	for i := range n {
		records = append(records, spillway.Record{
			Topic: "orders", Partition: int32(i % 5), Offset: int64(i / 5), Key: fmt.Appendf(nil, "trip-%d", i),
			// Later offsets are not due later, so that none is on time merely by its place.
			Timestamp: start.Add(time.Duration((n-i)*7%n) * 10 * time.Second / time.Duration(n)).Truncate(time.Millisecond),
			Value:     fmt.Appendf(nil, `{"kind":%q}`, kinds[i%len(kinds)]),
		})
	}
	return records
}

func TestEachEndIsDeliveredAfterItsDelayAndWaitsForNoOther(t *testing.T) {
	for _, c := range []struct {
		records []spillway.Record
		want    counts
	}{
		{trips(10, "START", "BETWEEN", "END"), counts{delivered: 3, spillway.Filtered: 7}},
		{trips(3000, "START", "BETWEEN", "END"), counts{delivered: 1000, spillway.Filtered: 2000}},
	} {
		simulate(t, c.records, func(t *testing.T, r *rig) {
			r.run(replay.Options{Workers: 5, Filter: `value.kind == "END"`, Delay: "20s"})
			r.want(c.want)
			for _, call := range r.accepted() {
				equal(t, "the value", string(call.Value), `{"kind":"END"}`)
				within(t, call.ID().String(), r.began.Add(call.at).Sub(call.Timestamp), 20*time.Second, 20100*time.Millisecond)
			}
		})
	}
}

func TestDelayKeepsOrderAndOutlastsARestart(t *testing.T) {
	records := trips(15, "x")
	for i := range records {
		records[i].Key, records[i].Value = []byte("one"), fmt.Appendf(nil, `{"wait":%d}`, 60-20*records[i].Offset)
	}
	simulate(t, records, func(t *testing.T, r *rig) {
		ctx, cancel := context.WithTimeout(t.Context(), 30*time.Second)
		defer cancel()
		var limit string
		_, err := replay.Run(ctx, r.store, r, replay.Options{Delay: "value.wait", Progress: func(p replay.Progress) { limit += p.LimitedBy }})
		equal(t, "the error", err, context.DeadlineExceeded)
		equal(t, "progress names the delay", strings.Contains(limit, replay.LimitedByDelay), true)
		r.want(counts{pending: 15})
		var told string
		r.run(replay.Options{Notify: func(s string) { told += s }})
		equal(t, "it tells of the remembered delay", strings.Contains(told, "--delay value.wait"), true)
		r.wantOnceInOrder(15)
		within(t, "both runs", r.elapsed(), 60*time.Second, 71*time.Second)
	})
}

func TestBadOptionsChangeNothing(t *testing.T) {
	simulate(t, orders(1, 3, 3), func(t *testing.T, r *rig) {
		for _, opts := range []replay.Options{
			{Delay: "20"}, {Delay: "twenty"}, {Include: []spillway.State{dead}},
			{SkipSuperseded: true, UniqueKey: "key"}, {SkipSuperseded: true, Include: []spillway.State{spillway.Superseded}},
		} {
			if _, err := r.try(r, opts); !errors.Is(err, replay.ErrUsage) {
				t.Errorf("%+v: got %v, want wrong usage", opts, err)
			}
		}
		r.want(counts{pending: 3})
	})
}

func TestOnlyALaterUnfilteredRecordOfTheSameKeyAndPartitionSupersedes(t *testing.T) {
	records := orders(2, 6, 2) // Keys k0 and k1 in turn, in two partitions.
	records[2].Key = nil
	simulate(t, records, func(t *testing.T, r *rig) {
		r.run(replay.Options{SkipSuperseded: true, Filter: "offset != 5", Batch: 2})
		r.want(counts{delivered: 5, spillway.Filtered: 2, spillway.Superseded: 5})
		for _, call := range r.accepted() {
			equal(t, call.ID().String()+" is its key's last, or has none", call.Offset >= 3 || call.Key == nil, true)
		}
		r.run(replay.Options{Include: []spillway.State{spillway.Superseded, spillway.Filtered}, Filter: "none", Force: true})
		r.want(counts{delivered: 12})
	})
}

func TestUnclaimedRecordSupersedesNothing(t *testing.T) {
	simulate(t, orders(1, 4, 1), func(t *testing.T, r *rig) {
		part := storetest.Partitions(t, r.spill)[0].ID
		r.check(r.spill.Update(t.Context(), store.Lock{Parts: []int64{part}}, func(tx *store.Tx) error {
			_, err := tx.Move([]store.Ref{{Part: part, Offset: 3}}, spillway.Unclaimed, pending)
			return err
		}))
		r.run(replay.Options{SkipSuperseded: true})
		r.want(counts{delivered: 1, spillway.Superseded: 2, spillway.Unclaimed: 1})
		equal(t, "the delivered offset", r.accepted()[0].Offset, 2)
	})
}

func TestFallbackTakesRecordsOnlyWhileTheBreakerIsOpen(t *testing.T) {
	simulate(t, orders(2, 2000, 500), func(t *testing.T, r *rig) {
		r.answer = func(context.Context, *target.Delivery) error {
			if at := r.elapsed(); at > 2*time.Second && at < 10*time.Second {
				return errUnavailable
			}
			return nil
		}
		var taken atomic.Int64
		fallback := target.Func(func(context.Context, *target.Delivery) error {
			if at := r.elapsed(); at < 2*time.Second || at > 16*time.Second {
				t.Errorf("the fallback was called at %s, when the breaker was closed", at)
			}
			time.Sleep(10 * time.Millisecond)
			taken.Add(1)
			return nil
		})
		r.run(replay.Options{Workers: 2, Fallback: fallback})
		equal(t, "the fallback took some and the target the rest", taken.Load() > 500 && taken.Load() < 3500, true)
		r.want(counts{delivered: 4000 - taken.Load(), spillway.Degraded: taken.Load()})
		r.run(replay.Options{Include: []spillway.State{spillway.Degraded}})
		r.want(counts{delivered: 4000})
		equal(t, "deliveries", len(r.accepted()), 4000)
	})
}

func TestFallbackThatFailsBlamesNoRecord(t *testing.T) {
	simulate(t, orders(1, 300, 300), func(t *testing.T, r *rig) {
		r.answer = func(context.Context, *target.Delivery) error {
			if r.elapsed() < time.Minute {
				return errFailed
			}
			return nil
		}
		r.run(replay.Options{Fallback: target.Func(func(context.Context, *target.Delivery) error { return errRejected })})
		r.want(counts{delivered: 300})
	})
}

func TestDryRunSendsAndChangesNothing(t *testing.T) {
	simulate(t, orders(1, 50, 50), func(t *testing.T, r *rig) {
		preview, err := replay.DryRun(t.Context(), r.store, r, replay.Options{Filter: "offset >= 10", UniqueKey: "offset == 11 ? nil : offset"})
		r.check(err)
		equal(t, "requests", len(preview.Requests), 3)
		equal(t, "filtered", preview.Filtered, 10)
		equal(t, "the first", preview.Requests[0].ID, id(10))
		equal(t, "its text has the key", strings.Contains(preview.Requests[0].Text, `"key":"k10"`), true)
		equal(t, "the second's error", preview.Requests[1].Error, "--unique-key: the value is null")
		equal(t, "calls", len(r.calls), 0)
		r.run(replay.Options{}) // The spill has remembered no rule.
		r.want(counts{delivered: 50})
	})
}
