package replay_test

import (
	"strings"
	"testing"
	"time"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/dlq"
	"github.com/spillway/spillway/internal/store"
	"github.com/spillway/spillway/internal/test/storetest"
	"github.com/spillway/spillway/replay"
	"github.com/spillway/spillway/staging"
)

func withValues(values ...string) []spillway.Record {
	records := orders(1, int64(len(values)), int64(len(values)))
	for i, value := range values {
		records[i].Value = []byte(value)
	}
	return records
}

func TestUniqueKeyHoldsAcrossRuns(t *testing.T) {
	storetest.Each(t, func(t *testing.T, s *staging.Store) {
		records := withValues(`{"id":1}`, `{"id":1}`, `{"id":null}`, `{"id":2}`, `{"id":2,"more":true}`)
		r := newRig(t, s, records[:4])
		equal(t, "sent", r.run(replay.Options{UniqueKey: "value.id"}).Sent, 2)
		storetest.Pending(t, s, "shop", records[4])
		r.run(replay.Options{})
		r.want(counts{delivered: 2, spillway.Duplicate: 2, dead: 1})
		r.wantOnceInOrder(2)
		equal(t, "the null's class", r.letter(2).Class, spillway.Rejected)
		total, conflicts, err := r.spill.Conflicts(t.Context(), 5)
		r.check(err)
		equal(t, "conflicts", total, 1)
		equal(t, "the conflict", conflicts[0], store.Conflict{Duplicate: id(4), Taker: id(3)})
	})
}

func TestOnlyADeliveryTakesAUniqueKey(t *testing.T) {
	simulate(t, withValues(`{"id":1}`, `{"id":1}`, `{"id":1}`), func(t *testing.T, r *rig) {
		r.fail(errFailed, 0)
		r.run(replay.Options{UniqueKey: "value.id"})
		r.want(counts{dead: 1, delivered: 1, spillway.Duplicate: 1})
		within(t, "the second record's call", r.accepted()[0].at, 3*time.Second, 30*time.Second)
		r.redrive(0)
		r.run(replay.Options{})
		r.want(counts{delivered: 1, spillway.Duplicate: 2})
	})
}

func TestUniqueKeyHoldsAcrossTwoReplays(t *testing.T) {
	simulate(t, orders(4, 300, 30), func(t *testing.T, r *rig) {
		opts := replay.Options{UniqueKey: "value.n", Workers: 2, Notify: func(message string) { t.Error(message) }}
		wait := r.start(opts)
		time.Sleep(100 * time.Millisecond)
		second := r.run(opts)
		wait()
		r.want(counts{delivered: 300, spillway.Duplicate: 900})
		r.wantOnceInOrder(300)
		values := map[string]bool{}
		for _, c := range r.accepted() {
			values[string(c.Value)] = true
		}
		equal(t, "distinct values", len(values), 300)
		equal(t, "pending", second.States[pending], 0)
	})
}

// A replay that stops leaves values reserved for records that it has not sent.
func TestRedriveDoesNotWaitForARecordThatItLeavesOut(t *testing.T) {
	simulate(t, withValues(`{"id":1}`, `{"id":1}`), func(t *testing.T, r *rig) {
		r.setAside(0)
		r.fail(errUnavailable, 1)
		r.run(replay.Options{UniqueKey: "value.id", MaxOutage: time.Second})
		r.answer = nil
		var news string
		r.run(replay.Options{Redrive: r.redrive(0), Notify: func(message string) { news += message }})
		r.want(counts{pending: 2})
		equal(t, "it says why in: "+news, strings.Contains(news, "--unique-key"), true)
		r.run(replay.Options{})
		r.want(counts{delivered: 1, spillway.Duplicate: 1})
	})
}

func TestRedriveWaitsForItsOwnUniqueKeys(t *testing.T) {
	simulate(t, withValues(`{"id":1}`, `{"id":1}`, `{"id":2}`), func(t *testing.T, r *rig) {
		r.setAside(0)
		r.setAside(1)
		redrive, err := r.desk().Redrive(t.Context(), dlq.Selection{All: true})
		r.check(err)
		r.latency = 900 * time.Millisecond
		r.run(replay.Options{UniqueKey: "value.id", Redrive: redrive.Event})
		r.want(counts{delivered: 1, spillway.Duplicate: 1, pending: 1})
	})
}
