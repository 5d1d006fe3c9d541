package relay

import (
	"context"
	"slices"
	"time"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/concurrent"
	"github.com/spillway/spillway/internal/store"
	"github.com/spillway/spillway/internal/text"
	"github.com/spillway/spillway/source"
)

// watchApplication looks at the application's group each second, until ctx ends or it has been found to overtake.
func (r *run) watchApplication(ctx context.Context) {
	for concurrent.Sleep(ctx, time.Second) == nil && !r.noteOvertaking(ctx, true) {
	}
}

// noteOvertaking reports whether the application runs, or has run, while older records are not delivered. The spill
// then remembers that until its next hand-back. What cannot be read is left to the drain, which needs it too.
// stopped means that the relay is past the point where the application should have stopped.
func (r *run) noteOvertaking(ctx context.Context, stopped bool) bool {
	log, isLog := r.src.(source.Log)
	if !isLog {
		return false
	}
	spill, err := store.Of(r.store).Spill(ctx, r.Replay.Spill)
	if err != nil || spill.Group == "" {
		return false
	}
	before, errBefore := spill.Snapshot(ctx)
	if errBefore != nil || before.Count(waiting...) == 0 {
		return false
	}
	group, errGroup := log.Group(ctx, spill.Group)
	snap, errSnap := spill.Snapshot(ctx) // It is the later, so that it has each claim that the group shows.
	if errGroup != nil || errSnap != nil || !slices.ContainsFunc(snap.Partitions, func(p *store.Partition) bool {
		moved := p.Claim != nil && p.Intent == nil && group.Offsets[p.Partition] > p.Claim.Offset
		return p.Count(waiting...) > 0 && (moved || len(group.Members) > 0)
	}) {
		return false
	}
	message := "The application has run while older records were not delivered, so order is not kept."
	if stopped && len(group.Members) > 0 {
		message = "THE APPLICATION IS RUNNING in group " + text.Safe(spill.Group) + ", and overtakes the records that are not delivered yet. It must stay stopped until the hand-back: suspend whatever starts it."
	}
	r.Replay.Notify(message)
	return spill.Update(ctx, store.Lock{Spill: true}, func(tx *store.Tx) error {
		tx.Settings.Overtaken = true
		return nil
	}) == nil
}

// waiting are the states of claimed records that are on their way.
var waiting = []spillway.State{spillway.Pending, spillway.Forwarded, spillway.Held}
