package metrics

import (
	"context"
	"slices"

	"github.com/samber/lo"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/store"
)

var (
	storeUp     = gauge("store_up", "Whether the store answered this scrape.")
	records     = gauge("records", "The ledger: staged records in each state.", "spill", "state")
	staged      = counter("staged_records", "Records staged, by any process.", "spill")
	storedBytes = gauge("stored_bytes", "Bytes of the records whose rows are in the store.", "spill")
	lostOffsets = gauge("lost_offsets", "Offsets that expired at the broker before they were staged.", "spill")
	paused      = gauge("paused", "Whether the spill's replays are paused.", "spill")
	processes   = gauge("processes", "Live drains and replays of the spill.", "spill", "role")
)

func (e *Exporter) spills(ctx context.Context) ([]*store.Spill, error) {
	e.mu.Lock()
	st, err := e.config.Store(ctx)
	only := e.config.Spill
	e.mu.Unlock()
	if err != nil {
		return nil, err
	}
	spills, err := store.Of(st).Spills(ctx)
	return slices.DeleteFunc(spills, func(sp *store.Spill) bool { return only != "" && sp.Name != only }), err
}

func (e *Exporter) collect(o sink) {
	ctx, cancel := context.WithTimeout(e.ctx, storeTimeout)
	defer cancel()
	spills, err := e.spills(ctx)
	for _, sp := range spills {
		var snap *store.Snapshot
		if snap, err = sp.Snapshot(ctx); err != nil {
			break
		}
		putLedger(o, sp.Name, snap)
		putForwarding(o, sp.Name, snap)
		e.monitor(sp, snap)
	}
	o.put(storeUp, boolValue(err == nil))

	e.mu.Lock()
	defer e.mu.Unlock()
	putRound(o, e.round)
	for uuid, g := range e.groups {
		if err == nil && !slices.ContainsFunc(spills, func(sp *store.Spill) bool { return sp.UUID == uuid }) {
			g.stop() // It has been purged.
			delete(e.groups, uuid)
		} else {
			g.put(o)
		}
	}
}

func putLedger(o sink, spill string, snap *store.Snapshot) {
	for _, state := range spillway.States() {
		o.put(records, float64(snap.Count(state)), spill, string(state))
	}
	var kept, lost, deleted int64
	for _, p := range snap.Partitions {
		watched := lo.FromPtr(p.Protection)
		kept += p.Kept()
		lost += max(p.Lost.Len(), watched.Lost) // A drain and a watch may have counted the same ones.
		deleted += watched.Deleted              // A counter must not fall when a watch deletes its copies.
	}
	o.put(staged, float64(snap.Count(spillway.States()...)+deleted), spill)
	o.put(storedBytes, float64(kept), spill)
	o.put(lostOffsets, float64(lost), spill)
	o.put(paused, boolValue(snap.Settings.Paused), spill)
	for _, role := range []store.Role{store.Drainer, store.Replayer} {
		o.put(processes, float64(len(snap.Live(role))), spill, string(role))
	}
}
