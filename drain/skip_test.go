package drain

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/record/envelope"
	"github.com/spillway/spillway/internal/store"
	"github.com/spillway/spillway/internal/test/storetest"
	"github.com/spillway/spillway/internal/test/testserver"
	"github.com/spillway/spillway/staging"
)

// poisoned returns a group that stands at offset 5 of 20, and the options that skip that record.
func poisoned(t *testing.T) (*backlog, SkipOptions) {
	b := newBacklog(t, testserver.Kafka(t), 1, nil)
	b.produce(b.producer(), orders(0, 20)...)
	b.commit(5)
	return b, SkipOptions{ID: spillway.ID{Topic: b.name, Offset: 5}, Group: b.name, Reason: "not JSON"}
}

func (b *backlog) skip(st *staging.Store, opts SkipOptions) SkipResult {
	b.Helper()
	result, err := Skip(b.Context(), b.src, st, opts)
	require.NoError(b, err)
	return result
}

// join adds a member that commits nothing, and returns what makes it leave.
func (b *backlog) join() (leave func()) {
	member := b.server.Client(b.T, kgo.ConsumerGroup(b.name), kgo.ConsumeTopics(b.name), kgo.DisableAutoCommit())
	storetest.Eventually(b.T, "the member joins", func() bool {
		group, err := b.src.Group(b.Context(), b.name)
		return err == nil && len(group.Members) == 1 && len(group.Members[0].Assigned) > 0
	})
	return member.LeaveGroup
}

// withHooks returns the options with a Stop and a Start, and the list of their calls.
func withHooks(opts SkipOptions, stop func()) (SkipOptions, *[]string) {
	calls := new([]string)
	opts.Stop = func(context.Context) error { *calls = append(*calls, "stop"); stop(); return nil }
	opts.Start = func(context.Context) error { *calls = append(*calls, "start"); return nil }
	return opts, calls
}

// killSkip ends a skip at a step, and keeps it from starting the application, as a kill does.
func (b *backlog) killSkip(st *staging.Store, opts SkipOptions, at step) {
	b.Helper()
	opts.atStep, opts.Start = crashAt(at), nil
	_, err := Skip(b.Context(), b.src, st, opts)
	require.ErrorIs(b, err, errCrash)
}

func wantStates(t *testing.T, st *staging.Store, want counts) {
	t.Helper()
	ledger, err := st.Ledger(t.Context(), "")
	require.NoError(t, err)
	wantLedger(t, Result{Ledger: ledger}, "", want)
}

func wantNoSpill(t *testing.T, st *staging.Store) {
	t.Helper()
	names, err := st.Spills(t.Context())
	require.NoError(t, err)
	require.Empty(t, names)
}

func TestSkipKilledAtEachStepSkipsOneRecord(t *testing.T) {
	onBothStores(t, func(t *testing.T, address string) {
		st := openStore(t, address)
		for _, at := range append([]step{stepStopped}, steps...) {
			b, opts := poisoned(t)
			opts, calls := withHooks(opts, func() {})
			b.killSkip(st, opts, at)
			pending, _ := contents(t, st, b.name, spillway.Pending)
			require.Empty(t, pending, at)

			got := b.skip(st, opts)
			require.True(t, got.Skipped && got.Class == store.Skipped && got.Already == (at == stepConfirmed), "%s: %+v", at, got)
			require.Equal(t, "start", (*calls)[len(*calls)-1], at)
			*calls = nil
			require.True(t, b.skip(st, opts).Already, at)
			require.Empty(t, *calls, at)
			b.wantOffsets(6)
			all, parts := contents(t, st, b.name, spillway.States()...)
			require.True(t, len(all) == 1 && all[0].ID() == opts.ID && parts[0].Intent == nil && parts[0].Count(spillway.Dead) == 1, at)
		}
	})
}

func TestSkipChangesNothingUnlessTheGroupStandsThere(t *testing.T) {
	b, opts := poisoned(t)
	st := newStore(t)
	opts, calls := withHooks(opts, func() {})
	for _, offset := range []int64{4, 19, 6} {
		opts.ID.Offset = offset
		got := b.skip(st, opts)
		require.True(t, got.Blocked == BlockedElsewhere && got.Offset == 5 && got.Head.Offset == 5, "%+v", got)
	}
	for says, change := range map[string]func(*SkipOptions){
		"--reason":     func(o *SkipOptions) { o.Reason = " " },
		"--group":      func(o *SkipOptions) { o.Group = "" },
		"has no group": func(o *SkipOptions) { o.Group = "nobody" },
		"has no topic": func(o *SkipOptions) { o.ID.Topic = "nothing" },
		"are 0 to 0":   func(o *SkipOptions) { o.ID.Partition = 1 },
		"ends before":  func(o *SkipOptions) { o.ID.Offset = 20 },
		"give both":    func(o *SkipOptions) { o.Stop = nil },
	} {
		wrong := opts
		change(&wrong)
		_, err := Skip(t.Context(), b.src, st, wrong)
		wantError(t, err, true, says)
	}
	require.Empty(t, *calls)
	wantNoSpill(t, st)
	b.wantOffsets(5)
}

func TestSkipAndLiveMembers(t *testing.T) {
	b, opts := poisoned(t)
	st, leave := newStore(t), b.join()
	require.Equal(t, BlockedLiveMembers, b.skip(st, opts).Blocked)
	wantNoSpill(t, st)

	stubborn, calls := withHooks(opts, func() {})
	stubborn.Wait = time.Millisecond
	require.Equal(t, BlockedLiveMembers, b.skip(st, stubborn).Blocked)
	require.Equal(t, []string{"stop", "start"}, *calls)

	opts, calls = withHooks(opts, func() { leave(); b.commit(8) })
	require.Equal(t, BlockedElsewhere, b.skip(st, opts).Blocked)
	require.Equal(t, []string{"stop", "start"}, *calls)
	b.wantOffsets(8)
	wantStates(t, st, counts{})
}

func TestSkipAfterACopyOfEverything(t *testing.T) {
	b, opts := poisoned(t)
	st := newStore(t)
	mustRun(t, b.src, st, Options{Group: b.name, CopyOnly: true})

	// The group is rewound under the claim, to records that are staged and so could be claimed.
	opts.ID.Offset = 8
	b.commit(8)
	rewound := opts
	rewound.Progress = func(Progress) { b.commit(6) }
	require.Equal(t, BlockedElsewhere, b.skip(st, rewound).Blocked)
	b.wantOffsets(6)

	b.commit(8)
	require.True(t, b.skip(st, opts).Skipped)
	b.wantOffsets(9)
	wantStates(t, st, counts{spillway.Released: 3, spillway.Dead: 1, spillway.Unclaimed: 11})
}

func TestSkipLooksPastMarkers(t *testing.T) {
	b := newBacklog(t, testserver.Kafka(t), 1, nil)
	producer := b.producer(kgo.TransactionalID(b.name))
	for _, end := range []kgo.TransactionEndTry{kgo.TryAbort, kgo.TryCommit} {
		check(t, producer.BeginTransaction())
		b.produce(producer, orders(0, 3)...)
		check(t, producer.EndTransaction(t.Context(), end))
	}
	b.awaitEnd(0, 8)
	b.commit(0)
	st, opts := newStore(t), SkipOptions{ID: spillway.ID{Topic: b.name, Offset: 1}, Group: b.name, Reason: "bad"}
	require.Equal(t, BlockedElsewhere, b.skip(st, opts).Blocked)
	opts.ID.Offset = 4
	require.True(t, b.skip(st, opts).Skipped)
	b.wantOffsets(5)
	wantStates(t, st, counts{spillway.Dead: 1})
}

func TestSkipBesideADrain(t *testing.T) {
	b, opts := poisoned(t)
	st := newStore(t)
	_, err := Run(t.Context(), b.src, st, Options{Group: b.name, atStep: once(stepIntended, func() error {
		require.Equal(t, BlockedRunning, b.skip(st, opts).Blocked)
		return errCrash
	})})
	require.ErrorIs(t, err, errCrash)
	require.Equal(t, BlockedOpenIntent, b.skip(st, opts).Blocked)
	b.wantOffsets(5)

	mustRun(t, b.src, st, Options{})
	require.Equal(t, BlockedElsewhere, b.skip(st, opts).Blocked)
	wantStates(t, st, counts{spillway.Pending: 15})
}

func TestSkipFinishesAClaimThatADrainHasConfirmed(t *testing.T) {
	b, opts := poisoned(t)
	st := newStore(t)
	b.killSkip(st, opts, stepCommitted)
	mustRun(t, b.src, st, Options{})
	require.True(t, b.skip(st, opts).Skipped)
	wantStates(t, st, counts{spillway.Pending: 14, spillway.Dead: 1})

	// Once it has been redriven, the same command leaves it alone.
	spill, err := store.Of(st).Spill(t.Context(), "")
	check(t, err)
	_, parts := contents(t, st, "")
	check(t, spill.Update(t.Context(), store.Lock{Parts: store.IDs(parts)}, func(tx *store.Tx) error {
		_, _, err := tx.Redrive(store.Refs(parts[0].ID, []int64{5}), 1)
		return err
	}))
	require.True(t, b.skip(st, opts).Already)
	wantStates(t, st, counts{spillway.Pending: 15})
}

// forwardByHand drains a backlog and writes copies of its records 5, 5 again and 6 for a
// catch-up group, as forwarders do that crash before they have saved any place.
func forwardByHand(t *testing.T, st *staging.Store) (catchUp *backlog, record spillway.ID) {
	b, opts := poisoned(t)
	mustRun(t, b.src, st, Options{Group: b.name})
	catchUp = newBacklog(t, b.server, 2, nil)
	for _, offset := range []int64{5, 5, 6} {
		id := spillway.ID{Topic: b.name, Offset: offset}
		catchUp.produce(catchUp.producer(), &kgo.Record{Partition: 1, Headers: []kgo.RecordHeader{
			{Key: envelope.HeaderID, Value: []byte(id.String())}, {Key: envelope.HeaderGroup, Value: []byte(catchUp.name)},
		}})
	}
	catchUp.commit(0, 0)
	spill, err := store.Of(st).Spill(t.Context(), b.name)
	check(t, err)
	check(t, spill.Update(t.Context(), store.Lock{Spill: true}, func(tx *store.Tx) error {
		tx.Settings.Forwarding = store.Forwarding{Group: catchUp.name, Topics: map[string]store.ForwardTopic{catchUp.name: {Sources: []string{b.name}, Written: []int64{0, 0}}}}
		return nil
	}))
	return catchUp, opts.ID
}

func TestSkipForACatchUpGroupKilledAtEachStep(t *testing.T) {
	for _, at := range []step{stepStopped, stepDead, stepCommitted, stepReadBack} {
		st := newStore(t)
		b, record := forwardByHand(t, st)
		opts, calls := withHooks(SkipOptions{ID: spillway.ID{Topic: b.name, Partition: 1}, Group: b.name, Reason: "bad"}, func() {})
		b.killSkip(st, opts, at)
		if at == stepDead {
			b.wantOffsets(0, 0)
			wantStates(t, st, counts{spillway.Pending: 14, spillway.Dead: 1})
		}
		got := b.skip(st, opts)
		require.True(t, got.Skipped && got.CatchUp && got.ID == record, "%s: %+v", at, got)
		require.Equal(t, "start", (*calls)[len(*calls)-1], at)
		require.True(t, b.skip(st, opts).Already, at)
		b.wantOffsets(0, 1)

		opts.ID = record // The repeat is found by its header.
		require.Equal(t, int64(1), b.skip(st, opts).At.Offset)
		require.True(t, b.skip(st, opts).Already, at)
		opts.ID.Offset = 7
		require.Equal(t, BlockedElsewhere, b.skip(st, opts).Blocked)
		b.wantOffsets(0, 2)
		wantStates(t, st, counts{spillway.Pending: 14, spillway.Dead: 1}) // Also that there is still one spill.
	}
}

func TestSkipRefusesAForwardedRecordThatItsStoreDoesNotKnow(t *testing.T) {
	known, other := newStore(t), newStore(t)
	b, record := forwardByHand(t, known)
	opts := SkipOptions{ID: spillway.ID{Topic: b.name, Partition: 1}, Group: b.name, Reason: "bad"}
	for _, id := range []spillway.ID{record, {Topic: b.name, Partition: 1, Offset: 2}, opts.ID} {
		opts.ID = id
		_, err := Skip(t.Context(), b.src, other, opts)
		wantError(t, err, true, "give the --store of that replay or recover")
	}
	wantNoSpill(t, other)

	opts.Spill = "another"
	_, err := Skip(t.Context(), b.src, known, opts)
	wantError(t, err, true, "leave --spill out")

	b.produce(b.producer(), orders(0, 1)...)
	opts.Spill, opts.ID.Partition = "", 0
	_, err = Skip(t.Context(), b.src, known, opts)
	wantError(t, err, true, "did not write it")
	b.wantOffsets(0, 0)
}

func TestSkipIsOfferedOnlyOnKafka(t *testing.T) {
	_, err := Skip(t.Context(), newFake(10, 0), newStore(t), SkipOptions{ID: spillway.ID{Topic: "orders"}, Group: "app", Reason: "bad"})
	wantError(t, err, true, "only on Kafka", "drain -t orders --partition 0 --max-records 1")
}
