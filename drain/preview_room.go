package drain

import (
	"sync/atomic"

	"github.com/samber/lo"

	"github.com/spillway/spillway/internal/store/room"
)

// Layouts is the layout that a drain would use, and about the room that its records take in each.
type Layouts struct {
	// Packed and PackTo are as in [staging.Ledger]. LayoutFixed means that the spill exists, and so keeps them.
	Packed      bool   `json:"packed,omitempty"`
	PackTo      string `json:"pack_to,omitempty"`
	LayoutFixed bool   `json:"layout_fixed,omitempty"`
	// RowsRoom and PacksRoom are for rows and for packs in the store. With [Options.PackTo], ObjectBytes
	// go there and LedgerRoom to the store. All are nil on a queue, whose messages cannot be measured.
	RowsRoom    *int64 `json:"rows_room_bytes"`
	PacksRoom   *int64 `json:"packs_room_bytes"`
	ObjectBytes *int64 `json:"object_bytes"`
	LedgerRoom  *int64 `json:"ledger_room_bytes"`
	// PackAdvice is for people. It is empty unless a large backlog would begin a spill of rows.
	PackAdvice string `json:"pack_advice,omitempty"`
}

// packedSize adds up the offsets that a drain would read, and the bytes of their packs.
type packedSize struct{ offsets, bytes atomic.Int64 }

// estimateRoom completes a plan whose partitions have been added up.
func (r *run) estimateRoom(plan *Plan, asPacks *packedSize) {
	layout := r.store.Layout()
	if r.spill != nil {
		layout, plan.LayoutFixed = r.spill.Layout, true
	}
	plan.Packed, plan.PackTo = layout.Packed, layout.PackTo
	if !plan.Queue {
		offsets, packed := float64(asPacks.offsets.Load()), asPacks.bytes.Load()
		plan.RowsRoom, plan.PacksRoom = new(int64(room.Rows(float64(plan.Records), float64(plan.Bytes)))), new(int64(room.Packs(offsets, float64(packed))))
		plan.ObjectBytes, plan.LedgerRoom = &packed, new(int64(room.Ledger(offsets)))
		plan.Room = *lo.If(layout.PackTo != "", plan.LedgerRoom).ElseIf(layout.Packed, plan.PacksRoom).Else(plan.RowsRoom)
	}
	if !plan.Packed && !plan.LayoutFixed {
		plan.PackAdvice = room.Advice(plan.Records, float64(lo.FromPtr(plan.RowsRoom)))
	}
}
