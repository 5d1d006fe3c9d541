package storetest

import (
	"errors"
	"testing"

	"github.com/samber/lo"
	"github.com/stretchr/testify/require"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/store"
)

// Run checks all that a store must do in any database. Each call of place must
// give a store of its own, which does not exist yet.
func Run(t *testing.T, place func(testing.TB) Opener) {
	t.Run("Rows", func(t *testing.T) {
		t.Parallel()
		run(t, place, lo.Assign(recordTests, otherTests))
	})
	t.Run("Packs", func(t *testing.T) {
		t.Parallel()
		RunPacked(t, func(t testing.TB) Opener { return place(t).Packed("") })
	})
}

// recordTests are those that stage records, and so run in each layout.
var recordTests = map[string]func(*testing.T, Opener){
	"ExactBytes":            exactBytes,
	"ReadsInPages":          readsInPages,
	"StagingTwice":          stagingTwice,
	"StagingIsAtomic":       stagingIsAtomic,
	"LostRanges":            lostRanges,
	"RestoresWhatIsGone":    restoresWhatIsGone,
	"ForgetsCopies":         forgetsCopies,
	"MovesOverManyBlocks":   movesOverManyBlocks,
	"DeadLetterHistory":     deadLetterHistory,
	"DeadBudget":            deadBudget,
	"HoldAndFree":           holdAndFree,
	"RandomOperations":      randomOperations,
	"RandomContent":         randomContent,
	"Fencing":               fencing,
	"HandBackFences":        handBackFences,
	"ReadingCreatesNothing": readingCreatesNothing,
	"ConcurrentFirstWrites": concurrentFirstWrites,
	"NewerRelease":          newerRelease,
	"Migration":             migration,
	"SizeAndReclaim":        sizeAndReclaim,
	"DroppedAndMadeAgain":   droppedAndMadeAgain,
	"PurgedAndMadeAgain":    purgedAndMadeAgain,
	"MarksTellLaterDeaths":  marksTellLaterDeaths,
	"UniqueKeys":            uniqueKeys,
}

var otherTests = map[string]func(*testing.T, Opener){
	"RestoresHeaders":     restoresHeaders,
	"LeasesBalance":       leasesBalance,
	"LockedSettings":      lockedSettings,
	"NamingASpill":        namingASpill,
	"WatchersShareGroups": watchersShareGroups,
}

func run(t *testing.T, place func(testing.TB) Opener, tests map[string]func(*testing.T, Opener)) {
	for name, test := range tests {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, place(t))
		})
	}
}

func want[T any](t testing.TB, what string, got, want T) {
	t.Helper()
	require.Equal(t, want, got, what)
}

// wantError checks that err has kind in its chain, unless that is nil, and says all the words.
func wantError(t testing.TB, err, kind error, words ...string) {
	t.Helper()
	if err == nil || kind != nil && !errors.Is(err, kind) {
		t.Fatalf("got the error %v, want %v %q", err, kind, words)
	}
	for _, w := range words {
		require.ErrorContains(t, err, w)
	}
}

func span(from, to int64) spillway.Range { return spillway.Range{From: from, To: to} }

func at(p *store.Partition, offset int64) store.Ref { return store.Ref{Part: p.ID, Offset: offset} }

func update(t testing.TB, sp *store.Spill, fn func(*store.Tx) error) {
	t.Helper()
	check(t, sp.Update(t.Context(), store.Lock{Parts: store.IDs(Partitions(t, sp))}, fn))
}

// empty returns a spill that has partition 0 of orders, and no records.
func empty(t testing.TB, open Opener) (*store.Spill, *store.Partition) {
	t.Helper()
	sp := Pending(t, open.Open(t), "spill")
	parts, err := sp.AddPartitions(t.Context(), []spillway.Partition{{Topic: "orders"}})
	check(t, err)
	return sp, parts[0]
}

func stage(t testing.TB, sp *store.Spill, batches ...store.Batch) (added int64) {
	t.Helper()
	update(t, sp, func(tx *store.Tx) (err error) {
		added, err = tx.Stage(batches, spillway.Unclaimed)
		return err
	})
	return added
}

func batch(p *store.Partition, from, to int64) store.Batch {
	return store.Batch{Part: p.ID, Range: span(from, to), Records: Orders(p.Number, from, to)}
}
