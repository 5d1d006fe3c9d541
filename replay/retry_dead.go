package replay

import (
	"errors"
	"slices"
	"time"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/store"
	"github.com/spillway/spillway/internal/text"
)

// deadRetries is what a session last found of the dead letters that [Priorities.RetryDead] has yet to redrive.
type deadRetries struct {
	letters int64
	// next is when the first of them is due.
	next time.Time
	// looked is when it last read them, and took how long that was.
	looked time.Time
	took   time.Duration
}

var errNoneRedriven = errors.New("another has redriven them")

// retryDead redrives the dead letters that are due, and reports whether more may be. A redrive has its partitions
// read again, so it gathers letters for a tenth of the first wait, unless they are all that is left to do.
func (s *session) retryDead(snap *store.Snapshot, allElseDone bool) (more bool, err error) {
	waits, began := snap.Settings.Priorities.RetryDead, time.Now()
	found := deadRetries{}
	if len(waits) > 0 && s.opts.Limit == 0 && s.opts.Redrive == 0 && snap.Count(spillway.Dead) > 0 {
		every := max(time.Second, 10*s.deadRetries.took)
		if !allElseDone {
			every = max(every, min(waits[0]/10, time.Minute))
		}
		if began.Sub(s.deadRetries.looked) < every {
			return true, nil
		}
		var due []store.Ref
		if due, found, err = s.findDueLetters(snap, waits); err != nil {
			return false, err
		}
		for some := range slices.Chunk(due, 1000) {
			if err := s.redrive(some); err != nil {
				return false, err
			}
		}
		found.looked, found.took, more = began, time.Since(began), len(due) > 0
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.deadRetries = found
	return more || found.letters > 0, nil
}

// findDueLetters leaves out a letter that a person has set aside, skipped or imported, since that has not died in a replay.
func (s *session) findDueLetters(snap *store.Snapshot, waits []time.Duration) (due []store.Ref, later deadRetries, err error) {
	now := time.Now()
	for _, p := range snap.Partitions {
		for query := (store.LetterQuery{Part: p.ID, Range: store.All, State: store.LetterDead, Limit: 1000}); p.Count(spillway.Dead) > 0; {
			letters, err := s.spill.Letters(s.storeCtx, query)
			if err != nil {
				return nil, later, err
			}
			for _, l := range letters {
				if query.From = l.Offset + 1; l.Deaths == 0 || l.Deaths > len(waits) {
					continue
				}
				if at := l.Last.Add(waits[l.Deaths-1]); !at.After(now) {
					due = append(due, l.Ref)
				} else if later.letters++; later.letters == 1 || at.Before(later.next) {
					later.next = at
				}
			}
			if len(letters) < query.Limit {
				break
			}
		}
	}
	return due, later, nil
}

func (s *session) redrive(refs []store.Ref) error {
	var lock store.Lock
	for _, ref := range refs {
		lock.Parts = append(lock.Parts, ref.Part)
	}
	lock.Parts = slices.Compact(lock.Parts)
	var letters int64
	err := s.spill.Update(s.storeCtx, lock, func(tx *store.Tx) error {
		event, err := tx.Audit("redrive", nil)
		if err != nil {
			return err
		}
		var freed int64
		if letters, freed, err = tx.Redrive(refs, event); err != nil {
			return err
		}
		if letters == 0 {
			return errNoneRedriven
		}
		return tx.Amend(event, map[string]any{"letters": letters, "freed": freed, "reason": "--retry-dead"})
	})
	if err == nil {
		s.opts.Notify("Redrove " + text.Plural(letters, "dead letter") + " for --retry-dead.")
	} else if errors.Is(err, errNoneRedriven) {
		return nil
	}
	return err
}
