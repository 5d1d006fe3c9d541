package storetest

import (
	"errors"
	"strings"
	"testing"

	"github.com/samber/lo"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/store"
)

// droppedAndMadeAgain has a process outlive its store, whose successor gives out the same IDs.
func droppedAndMadeAgain(t *testing.T, open Opener) {
	s := open.Open(t)
	old := Pending(t, s, "spill", Orders(0, 0, 3)...)
	p, worker := Partitions(t, old)[0], Replayer(t, old)
	stageMore := func() error {
		return old.Update(t.Context(), store.Lock{Parts: []int64{p.ID}, Worker: worker}, func(tx *store.Tx) error {
			_, err := tx.Stage([]store.Batch{batch(p, 100, 110)}, spillway.Pending)
			return err
		})
	}
	Exec(t, old.Store(), "DROP VIEW spillway_records")
	for table := range strings.FieldsSeq("store spills partitions staged blocks dead_letters held unique_keys conflicts workers events samples forwards watched packs purged_folders") {
		Exec(t, old.Store(), "DROP TABLE spillway_"+table)
	}
	wantError(t, stageMore(), nil, s.Location())

	fresh := Pending(t, open.Open(t), "spill", Orders(0, 0, 5)...)
	successor := Replayer(t, fresh)
	want(t, "the IDs", []int64{fresh.ID, Partitions(t, fresh)[0].ID, successor.ID}, []int64{old.ID, p.ID, worker.ID})
	wantError(t, stageMore(), store.ErrNoSpill, "made again")
	_, err := old.Snapshot(t.Context())
	wantError(t, err, store.ErrNoSpill, "made again")
	worker.Leave()
	want(t, "the new store's live replays", len(snapshot(t, fresh).Live(store.Replayer)), 1)
	WantLedger(t, fresh, Counts{spillway.Pending: 5})
	ledger, err := s.Ledger(t.Context(), "spill")
	check(t, err)
	want(t, "what the old connections find under the name", ledger.Staged, 5)
}

func purgedAndMadeAgain(t *testing.T, open Opener) {
	old := Pending(t, open.Open(t), "spill")
	check(t, old.Remove(t.Context(), func(*store.Snapshot) (any, error) { return map[string]string{"spill": "spill"}, nil }))
	fresh := Pending(t, open.Open(t), "spill", Orders(0, 0, 5)...)
	_, err := old.AddPartitions(t.Context(), []spillway.Partition{{Topic: "orders"}})
	wantError(t, err, store.ErrNoSpill, "purged")
	_, err = old.Join(t.Context(), store.Drainer)
	wantError(t, err, store.ErrNoSpill, "purged")
	want(t, "partitions", count(t, fresh.Store(), "spillway_partitions"), 1)
}

// marksTellLaterDeaths also has a letter as the first release wrote it, without a serial.
func marksTellLaterDeaths(t *testing.T, open Opener) {
	sp := Pending(t, open.Open(t), "spill", Orders(0, 0, 4)...)
	p := Partitions(t, sp)[0]
	Kill(t, sp, "old", 0, 1, 2)
	Exec(t, sp.Store(), `UPDATE spillway_dead_letters SET history = '[{"at":"2026-01-01T00:00:00Z","class":"rejected","error":"old"}]' WHERE record_offset = 0`)
	mark := store.Mark{}
	_, err := sp.CountByCause(t.Context(), p.ID, mark)
	check(t, err)
	mark, err = sp.ParseMark(sp.FormatMark(mark))
	check(t, err)
	update(t, sp, func(tx *store.Tx) error {
		_, errCorrect := tx.Correct([]store.Correction{{Ref: at(p, 0), Value: []byte("a")}, {Ref: at(p, 1), Value: []byte("b")}})
		_, _, err := tx.Redrive([]store.Ref{at(p, 2)}, 1)
		return errors.Join(errCorrect, err)
	})
	Kill(t, sp, "new", 2, 3)
	letters, err := sp.Letters(t.Context(), store.LetterQuery{Part: p.ID, Range: store.All, Limit: 4})
	check(t, err)
	covered := lo.Map(letters, func(l *store.Letter, _ int) bool { return mark.Covers(l) })
	want(t, "the letters that the mark covers", covered, []bool{true, true, false, false})
}
