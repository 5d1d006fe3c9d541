package store

import (
	"context"
	"encoding/json"
	"errors"
	"slices"

	"github.com/samber/lo"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/errkind"
	"github.com/spillway/spillway/internal/text"
)

// Where a spill's dead letters were imported from. See [Settings.Imported].
const (
	FromTopic = "topic"
	FromFile  = "file"
)

// ErrOtherKind is in the chain of the error for an import into a spill that was filled in another way.
var ErrOtherKind = errors.New("the spill is of another kind")

func importedFrom(stored []byte) string {
	var settings Settings
	_ = json.Unmarshal(stored, &settings) // The spill's first snapshot reports damage, and the other spills stay usable.
	return settings.Imported
}

// CreateImported returns the spill of that name, and first creates it if need
// be. It refuses one that was drained, or imported from the other kind of place.
func (s *Store) CreateImported(ctx context.Context, name, from, address string) (*Spill, error) {
	sp, err := s.create(ctx, name, "", address, Settings{Imported: from})
	switch {
	case err != nil:
		return nil, err
	case sp.Imported == "":
		return nil, errkind.Errorf(ErrOtherKind, "spill %s holds drained records, which an import must not mix with: name a new one with --spill", text.Safe(name))
	case sp.Imported != from:
		return nil, errkind.Errorf(ErrOtherKind, "spill %s was imported from a %s: name a new one with --spill", text.Safe(name), sp.Imported)
	}
	return sp, nil
}

// Import stages records as dead, with their letters, and returns how many were
// new. The letters are those of the batches' records, in the same order; the new
// ones get their State.
func (tx *Tx) Import(batches []Batch, letters []*Letter) (int64, error) {
	refs := lo.Map(letters, func(l *Letter, _ int) Ref { return l.Ref })
	before, err := tx.States(refs)
	if err != nil {
		return 0, err
	}
	added, err := tx.Stage(batches, spillway.Dead)
	if err != nil {
		return 0, err
	}
	after, err := tx.States(refs)
	if err != nil {
		return 0, err
	}
	var fresh []*Letter
	causes := map[string]string{}
	for i, l := range letters {
		if before[i] != "" || after[i] == "" {
			continue
		}
		if causes[l.Error] == "" {
			causes[l.Error] = causeOf(l.Error)
		}
		// It counts as published, so that --dlq-topic never feeds the topic that it came from.
		l.State, l.Cause, l.Published = LetterDead, causes[l.Error], true
		l.History = slices.Clone(l.History[max(0, len(l.History)-historyLength):])
		tx.Partition(l.Part).Revision++
		fresh = append(fresh, l)
	}
	return added, tx.SaveLetters(fresh)
}
