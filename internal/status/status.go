// Package status reads where a spill stands, and says what to do next.
// The command line, the console and the report all show what it returns.
package status

import (
	"cmp"
	"context"
	"encoding/json"
	"slices"
	"time"

	"github.com/samber/lo"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/store"
	"github.com/spillway/spillway/replay"
	"github.com/spillway/spillway/staging"
)

// meanings are what [Meanings] says where no watch has kept anything.
var meanings = map[spillway.State]string{
	spillway.Unclaimed:  "copied, but still the application's to consume",
	spillway.Released:   "left to the application",
	spillway.Pending:    "waiting for a replay",
	spillway.Held:       "behind a dead letter of their key",
	spillway.Forwarded:  "written to the topic, but not yet committed by its consumers",
	spillway.Degraded:   "taken by the fallback, not by the target",
	spillway.Filtered:   "dropped by the filter, or for their age",
	spillway.Duplicate:  "their unique key was already delivered",
	spillway.Superseded: "replaced by a later record of their key",
	spillway.Dead:       "waiting to be redriven or discarded",
	spillway.Discarded:  "dead letters that were given up",
}

// mostSkipped spares a status the reading of many dead letters. Records are skipped one by one.
const mostSkipped = 1000

// Status is a spill as its store shows it. Scripts depend on its JSON.
type Status struct {
	staging.Ledger
	Store   string   `json:"store"`
	Broker  string   `json:"broker"`
	Group   string   `json:"group"`
	Topics  []string `json:"topics"`
	Bytes   int64    `json:"bytes"`
	Paused  bool     `json:"paused"`
	Running []Worker `json:"running"`
	// Layout says to people how the records are kept. PackFolder is the spill's own folder at PackTo, if that can be named.
	Layout     string `json:"layout"`
	PackFolder string `json:"pack_folder,omitempty"`
	// Stuck are records that kept failing in the running replays, or in the last one.
	Stuck     []replay.Stuck `json:"stuck"`
	Conflicts int64          `json:"differing_duplicates"`
	// ToGroup is the group that records were last forwarded to. InDoubt counts those that left its topics before a commit.
	ToGroup string `json:"to_group,omitempty"`
	InDoubt int64  `json:"in_doubt,omitempty"`
	// Priorities is nil where the spill remembers none.
	Priorities *Priorities `json:"priorities,omitempty"`
	// LastReplay is why the last replay left records pending, where none runs.
	LastReplay *Stop `json:"last_replay,omitempty"`
	offsetsExpiry
	Next []Step `json:"next"`
	// FromQueue means that the records came from a queue, which no longer has them.
	FromQueue bool `json:"-"`
	// Snapshot is what the status was read from.
	Snapshot *store.Snapshot `json:"-"`
	// onlySkipped means that all is settled but for dead letters that were skipped.
	onlySkipped bool
}

// Worker is a live drain or replay.
type Worker struct {
	Role     store.Role       `json:"role"`
	Process  string           `json:"process"`
	Since    time.Time        `json:"since"`
	Progress *replay.Progress `json:"progress,omitempty"`
}

// Read returns a spill's status. It needs only the store.
func Read(ctx context.Context, sp *store.Spill, suggest Suggester) (*Status, error) {
	st := store.Wrap[staging.Store](sp.Store())
	ledger, err := st.Ledger(ctx, sp.Name)
	if err != nil {
		return nil, err
	}
	snap, err := sp.Snapshot(ctx)
	if err != nil {
		return nil, err
	}
	s := &Status{
		Ledger: ledger, Store: st.Location(), Broker: sp.Address, Group: sp.Group, Topics: append([]string{}, snap.AllTopics()...),
		ToGroup: snap.Settings.Forwarding.Group, InDoubt: snap.Settings.Forwarding.InDoubt,
		Paused: snap.Settings.Paused, Priorities: prioritiesOf(snap.Settings.Priorities), Running: running(snap), offsetsExpiry: offsetsExpiryOf(snap), Snapshot: snap,
	}
	s.PackFolder, _ = sp.PackFolder(ctx) // A status needs none of the place's settings.
	s.Layout = store.Layout{Packed: sp.Layout.Packed, PackTo: cmp.Or(s.PackFolder, sp.Layout.PackTo)}.String()
	// Only a copy of a log records the offset at which it began.
	s.FromQueue = sp.Address != "" && sp.Imported == "" && !slices.ContainsFunc(snap.Partitions, func(p *store.Partition) bool { return p.Origin != nil })
	s.Bytes = lo.SumBy(snap.Partitions, (*store.Partition).Kept)
	if s.Stuck, err = stuckRecords(ctx, sp, snap); err != nil {
		return nil, err
	}
	if s.LastReplay, err = lastStop(ctx, sp, snap); err != nil {
		return nil, err
	}
	if dead := s.States[spillway.Dead]; dead <= mostSkipped && slices.Equal(Unsettled(ledger), []spillway.State{spillway.Dead}) {
		skipped, err := sp.CountSkipped(ctx, snap.Partitions)
		if err != nil {
			return nil, err
		}
		s.onlySkipped = skipped == dead
	}
	if s.Conflicts, s.Next, err = ConflictSteps(ctx, sp); err != nil {
		return nil, err
	}
	s.Next = append([]Step{}, slices.Concat(s.Next, s.nextSteps(suggest))...) // Never null in JSON.
	return s, nil
}

// ReadAll returns the status of each spill in the store. It sets the suggester's Spill for each.
func ReadAll(ctx context.Context, st *staging.Store, suggest Suggester) ([]*Status, error) {
	spills, err := store.Of(st).Spills(ctx)
	if err != nil {
		return nil, err
	}
	all := make([]*Status, len(spills))
	for i, sp := range spills {
		suggest.Spill = sp.Name
		if all[i], err = Read(ctx, sp, suggest); err != nil {
			return nil, err
		}
	}
	return all, nil
}

// progressOf returns a replay's last report, or nil.
func progressOf(w store.WorkerInfo) *replay.Progress {
	var p replay.Progress
	if w.Role != store.Replayer || json.Unmarshal(w.Report, &p) != nil || p.Workers == 0 {
		return nil
	}
	return &p
}

// stuckRecords returns the records that kept failing in the live replays, or else in the last one, and are still pending.
func stuckRecords(ctx context.Context, sp *store.Spill, snap *store.Snapshot) ([]replay.Stuck, error) {
	workers := snap.Live(store.Replayer)
	if len(workers) == 0 {
		last, err := sp.LastWorker(ctx, store.Replayer)
		if err != nil {
			return nil, err
		}
		if last != nil {
			workers = append(workers, *last)
		}
	}
	var named []replay.Stuck
	var refs []store.Ref
	for _, w := range workers {
		if p := progressOf(w); p != nil {
			for _, stuck := range p.Stuck {
				id, _ := spillway.ParseID(stuck.ID)
				if i, found := slices.BinarySearchFunc(snap.Partitions, store.PartitionOf(id), (*store.Partition).Compare); found {
					named, refs = append(named, stuck), append(refs, store.Ref{Part: snap.Partitions[i].ID, Offset: id.Offset})
				}
			}
		}
	}
	states, err := sp.States(ctx, refs)
	stuck := []replay.Stuck{}
	for i, state := range states {
		if state == spillway.Pending {
			stuck = append(stuck, named[i])
		}
	}
	return stuck, err
}
