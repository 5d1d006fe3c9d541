package plan

import (
	"github.com/samber/lo"

	"github.com/spillway/spillway/internal/store/room"
)

// Room is about what a drain of the backlog takes in the store, in each layout.
type Room struct {
	// RowsRoom and PacksRoom are nil where the size of the records is unknown.
	RowsRoom  *float64 `json:"rows_room_bytes"`
	PacksRoom *float64 `json:"packs_room_bytes"`
	// PacksMeasured means that some records were compressed. Otherwise PacksRoom is for records that do not compress.
	PacksMeasured bool `json:"packs_measured"`
	// RoomBasis says what the figures rest on, and PackAdvice is empty unless the backlog is large. Both are for people.
	RoomBasis  string `json:"room_basis"`
	PackAdvice string `json:"pack_advice,omitempty"`
}

// roomFor takes a record's mean size before compression, or 0, and the share of that which is left in a pack, or nil.
func roomFor(lag int64, size float64, packedShare *float64) Room {
	r, records := Room{RoomBasis: "The size of a record is not known."}, float64(lag)
	if size > 0 {
		packed := size + room.Framing
		r.RoomBasis = "It rests on the message size as that before compression, and on packs that do not compress. Most do, and spillway drain --dry-run measures it."
		if packedShare != nil {
			packed, r.PacksMeasured = size**packedShare, true
			r.RoomBasis = "It rests on a few of the oldest records, and spillway drain --dry-run reads many more."
		}
		r.RowsRoom, r.PacksRoom = new(room.Rows(records, records*size)), new(room.Packs(records, records*packed))
	}
	r.PackAdvice = room.Advice(lag, lo.FromPtr(r.RowsRoom))
	return r
}

// room prefers the records that a report has read to MessageSize, which may be their size as the broker has compressed them.
func (d *Draft) room(o Overrides) Room {
	r := lo.FromPtr(d.report)
	switch {
	case o.MessageSize == nil && r.RecordBytes != nil:
		return roomFor(d.Lag, *r.RecordBytes, r.PackedShare)
	case o.MessageSize == nil && d.sizeAsStored:
		return roomFor(d.Lag, 0, nil)
	}
	return roomFor(d.Lag, float64(d.MessageSize), nil)
}
