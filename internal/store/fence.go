package store

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/spillway/spillway/internal/database"
	"github.com/spillway/spillway/internal/errkind"
	"github.com/spillway/spillway/internal/text"
)

// ErrHandedBack is in the chain of the error of fenced work that a hand-back has overtaken.
var ErrHandedBack = errors.New("the spill has been handed back")

// ErrTakenOver is in the chain of the error of fenced work that began before a recovery of the spill did.
var ErrTakenOver = errors.New("a recovery has taken the spill over")

// HandBack is the last time that a relay gave the spill's work back to its application.
type HandBack struct {
	// Event is its ID in the audit trail. IDs only rise, so it is also the fencing token.
	Event int64     `json:"event"`
	At    time.Time `json:"at"`
	By    string    `json:"by"`
	// Overtaken is what [Settings.Overtaken] was.
	Overtaken bool `json:"overtaken,omitempty"`
}

// fence holds the token that its work first saw.
type fence struct{ seen atomic.Pointer[int64] }

type fenceKey struct{}

// WithFence returns a context for work on one spill that must not go on beside the
// application. Once the spill has been handed back since the work's first transaction,
// each later one fails with [ErrHandedBack], and once a recovery has begun, with [ErrTakenOver]. A lease cannot do that, since a process
// that has lost one joins again. Work within fenced work shares its fence.
func WithFence(ctx context.Context) context.Context {
	if ctx.Value(fenceKey{}) != nil {
		return ctx
	}
	return context.WithValue(ctx, fenceKey{}, new(fence))
}

// WithFenceAt is [WithFence] for the recovery that began with an event.
func WithFenceAt(ctx context.Context, event int64) context.Context {
	f := new(fence)
	f.seen.Store(&event)
	return context.WithValue(ctx, fenceKey{}, f)
}

// CheckFence returns the error that a transaction with this context would have from its fence.
func (s *Spill) CheckFence(ctx context.Context) error {
	stored, err := database.Get(ctx, s.db.DB.Read, s.checkPresent)
	if err != nil {
		return err
	}
	return s.checkFence(ctx, stored)
}

// WithoutFence returns a context for work that follows a hand-back.
func WithoutFence(ctx context.Context) context.Context {
	return context.WithValue(ctx, fenceKey{}, nil)
}

// checkFence takes the settings as stored. A transaction reads them once it has its locks. A hand-back takes them all, so it is wholly before or after.
func (s *Spill) checkFence(ctx context.Context, stored string) error {
	f, fenced := ctx.Value(fenceKey{}).(*fence)
	if !fenced {
		return nil
	}
	var settings Settings
	if err := s.fromJSON("the settings", stored, &settings); err != nil {
		return err
	}
	last := settings.HandBack
	token := max(last.Event, settings.Recovery.Event)
	f.seen.CompareAndSwap(nil, &token)
	if *f.seen.Load() == token {
		return nil
	} else if token != last.Event {
		return errkind.Errorf(ErrTakenOver, "a later spillway recover has taken spill %s over, so this process has stopped, and claims nothing more. See how that one does with: spillway status", s.Name)
	}
	return errkind.Errorf(ErrHandedBack, "another relay (%s) handed spill %s back to its application at %s, so this process has stopped, and claims nothing more. Run it again only to take the work from the application once more",
		last.By, s.Name, last.At.Format(time.RFC3339))
}

// HandBack records a hand-back, if ready finds nothing against it in the spill as it
// stands under all its locks. That fences all work that has begun, the caller's too.
// ready also gets the number of dead letters that are [Skipped].
func (s *Spill) HandBack(ctx context.Context, ready func(now *Snapshot, skipped int64) (bool, error)) (handed bool, err error) {
	snap, err := s.Snapshot(ctx)
	if err != nil {
		return false, err
	}
	var made HandBack
	err = s.Update(WithoutFence(ctx), Lock{Spill: true, Parts: IDs(snap.Partitions)}, func(tx *Tx) (err error) {
		if made.Event != 0 && tx.Settings.HandBack.Event == made.Event && tx.Settings.HandBack.At.Equal(made.At) {
			return nil // This is a second try, and the first was committed.
		}
		if err := s.checkFence(ctx, toJSON(tx.Settings)); err != nil {
			return err
		}
		now := &Snapshot{Settings: *tx.Settings}
		if err := s.readRows(tx.Conn, now, ""); err != nil {
			return err
		}
		skipped, err := countSkipped(tx.Conn, now.Partitions)
		if err != nil {
			return err
		}
		if handed, err = ready(now, skipped); !handed || err != nil {
			return err
		}
		offsets := map[string]int64{}
		for _, p := range now.Partitions {
			if p.Claim != nil {
				offsets[p.String()] = p.Claim.Offset
			}
		}
		made = HandBack{At: time.Now().UTC(), By: text.Safe(thisProcess().String()), Overtaken: tx.Settings.Overtaken}
		made.Event, err = tx.Audit("hand_back", map[string]any{"offsets": offsets})
		tx.Settings.HandBack, tx.Settings.Overtaken = made, false
		return err
	})
	return handed && err == nil, err
}
