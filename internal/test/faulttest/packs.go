package faulttest

import (
	"fmt"
	"slices"
	"time"
)

// Packing is what more is seen of a packed spill.
type Packing struct {
	// Audits are in order of time. Nothing ran during the last.
	Audits []Audit
	// Puts has, by an object's name, the digest of each body that was sent to S3.
	Puts map[string][]string
	// DeletedInUse names the objects that had a row when S3 was asked to delete them.
	DeletedInUse []string
	// Left names the objects and tables of which something remained after the purge.
	Left []string
}

// Audit is a look at all packs.
type Audit struct {
	// Group was read before the packs, and is nil for a queue. At is after them.
	Group Offsets
	At    time.Time
	// Packs are in order.
	Packs []Pack
}

// Pack is a row of spillway_packs, and what its bytes hold.
type Pack struct {
	// ID is that of its first record, and End the offset after its last.
	ID
	End, Count int64
	// Records may have some beyond the row's offsets, which count for nothing.
	Records map[int64]Record
	// Unreadable is why there are none.
	Unreadable string
}

func (r *Report) checkPacking(o *outcome) {
	for i, a := range o.Packing.Audits {
		stored := r.checkPacks(o, a.Packs)
		for id := range o.Produced {
			if a.Group.past(id) && !stored[id] && !o.delivered.by(id, a.At) && !o.consumed.by(id, a.At) {
				r.add(ClaimedUnstored, id)
			}
		}
		if i == len(o.Packing.Audits)-1 {
			r.checkStates(o.Rows, stored)
		}
	}
	var overwritten []string
	for name, digests := range o.Packing.Puts {
		if slices.Min(digests) != slices.Max(digests) {
			overwritten = append(overwritten, name)
		}
	}
	for rule, names := range map[Rule][]string{Overwritten: overwritten, DeletedInUse: o.Packing.DeletedInUse, LeftByPurge: o.Packing.Left} {
		if len(names) > 0 {
			r.add(rule)
			r.Details = append(r.Details, fmt.Sprintf("%s: %d, such as %s", rule, len(names), names[0]))
		}
	}
}

// checkPacks returns the records that can be read.
func (r *Report) checkPacks(o *outcome, packs []Pack) (stored map[ID]bool) {
	stored = map[ID]bool{}
	for i, p := range packs {
		if i > 0 && packs[i-1].Partition == p.Partition && packs[i-1].End > p.Offset {
			r.add(Overlap, p.ID)
		}
		var count int64
		for offset, record := range p.Records {
			if offset < p.Offset || offset >= p.End {
				continue
			}
			id := ID{p.Partition, offset}
			stored[id] = true
			count++
			origin := id
			if o.queue() {
				origin = o.byValue[record.Value]
			}
			if o.Produced[origin] != record {
				r.add(StoredAltered, id)
			}
		}
		if count != p.Count {
			if len(r.Broken[BadPack]) == 0 {
				r.Details = append(r.Details, fmt.Sprintf("the pack at %s has %d of its %d records. %s", p.ID, count, p.Count, p.Unreadable))
			}
			r.add(BadPack, p.ID)
		}
	}
	return stored
}

// checkStates holds that the records with a state are those in the packs.
func (r *Report) checkStates(states map[ID]string, stored map[ID]bool) {
	for id := range states {
		if !stored[id] {
			r.add(Unmatched, id)
		}
	}
	for id := range stored {
		if states[id] == "" {
			r.add(Unmatched, id)
		}
	}
}
