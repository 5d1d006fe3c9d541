package store

import (
	"context"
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
	FromQueue = "queue"
	FromFile  = "file"
)

// ErrOtherKind is in the chain of the error for an import into a spill that was filled in another way.
var ErrOtherKind = errors.New("the spill is of another kind")

// CreateImported returns the spill of that name, and first creates it if need
// be. It refuses one that was drained, or imported from another kind of place.
func (s *Store) CreateImported(ctx context.Context, name, from, address string) (*Spill, error) {
	sp, err := s.create(ctx, name, "", address, Settings{Imported: from})
	if err != nil {
		return nil, err
	}
	return sp, sp.CheckImported(from)
}

// CheckImported fails unless the spill was imported from that kind of place.
func (s *Spill) CheckImported(from string) error {
	switch s.Imported {
	case from:
		return nil
	case "":
		return errkind.Errorf(ErrOtherKind, "spill %s holds drained records, which an import must not mix with: name a new one with --spill", text.Safe(s.Name))
	}
	return errkind.Errorf(ErrOtherKind, "spill %s was imported from a %s: name a new one with --spill", text.Safe(s.Name), s.Imported)
}

// Intake takes what a drain receives in the store's place, and makes dead letters of it.
type Intake interface {
	// Open returns the spill, and first creates it if need be.
	Open(ctx context.Context) (*Spill, error)
	// Add commits the batches, in a transaction that calls also first. It returns how many records were new.
	Add(ctx context.Context, lock Lock, batches []Batch, also func(*Tx)) (int64, error)
}

// Explain gives other errors to those of the letters that are still as they were imported, and returns how many that changes.
func (tx *Tx) Explain(errs map[Ref]string) (int64, error) {
	letters, err := tx.Letters(lo.Keys(errs))
	if err != nil {
		return 0, err
	}
	var changed []*Letter
	for ref, l := range letters {
		if l.State == LetterDead && l.Redrive == 0 && l.Error != errs[ref] {
			l.Error, l.Cause = errs[ref], causeOf(errs[ref])
			l.History[len(l.History)-1].Error = l.Error
			changed = append(changed, l)
		}
	}
	return int64(len(changed)), tx.SaveLetters(changed)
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
	return added, tx.addLetters(fresh)
}
