package faulttest

import (
	"maps"
	"slices"
	"testing"
)

// soundPacks returns [sound] in three packs, with an audit after the claim and one at the end.
func soundPacks() *History {
	h, records := sound(), map[int64]Record{}
	for id, record := range h.Produced {
		records[id.Offset] = record
	}
	audit := func(n int) Audit {
		a := Audit{Group: Offsets{0: 301}, At: at(n)}
		for r := range slices.Chunk([]int64{0, 100, 100, 200, 200, 301}, 2) {
			a.Packs = append(a.Packs, Pack{ID: ID{Offset: r[0]}, End: r[1], Count: r[1] - r[0], Records: maps.Clone(records)})
		}
		return a
	}
	h.Packing = &Packing{Audits: []Audit{audit(0), audit(400)}, Puts: map[string][]string{"a": {"1"}, "b": {"2", "2"}}}
	return h
}

func TestCheckPacks(t *testing.T) {
	early := func(h *History) *Audit { return &h.Packing.Audits[0] }
	last := func(h *History) *Audit { return &h.Packing.Audits[1] }
	prune := func(h *History) {
		last(h).Packs = last(h).Packs[:2]
		maps.DeleteFunc(h.Rows, func(id ID, _ string) bool { return id.Offset >= 200 })
	}
	checkCases(t, soundPacks, map[string]checkCase{
		"nothing wrong":                 {func(*History) {}, nil},
		"rows overlap":                  {func(h *History) { early(h).Packs[0].End++; early(h).Packs[0].Count++ }, []Rule{Overlap}},
		"a row miscounts":               {func(h *History) { early(h).Packs[0].Count-- }, []Rule{BadPack}},
		"other bytes":                   {func(h *History) { early(h).Packs[0].Records[5] = Record{} }, []Rule{StoredAltered}},
		"other bytes beyond a row":      {func(h *History) { early(h).Packs[0].Records[100] = Record{} }, nil},
		"a row before its object":       {func(h *History) { early(h).Packs[2].Records, early(h).Group[0] = nil, 200 }, []Rule{BadPack}},
		"a claim before its object":     {func(h *History) { early(h).Packs[2].Records = nil }, []Rule{BadPack, ClaimedUnstored}},
		"a claim before its row":        {func(h *History) { early(h).Packs = early(h).Packs[:2] }, []Rule{ClaimedUnstored}},
		"states without a pack":         {func(h *History) { last(h).Packs = last(h).Packs[:2] }, []Rule{Unmatched}},
		"pruned":                        {func(h *History) { h.Prunes = true; prune(h) }, nil},
		"pruned unasked":                {prune, []Rule{WrongState, WrongLedger}},
		"pruned, and no longer counted": {func(h *History) { h.Prunes = true; prune(h); h.Ledger.States["delivered"] = 199 }, []Rule{WrongLedger}},
		"a pack outlives its states":    {func(h *History) { h.Prunes = true; delete(h.Rows, ID{Offset: 7}) }, []Rule{Unmatched}},
		"an object is overwritten":      {func(h *History) { h.Packing.Puts["b"][1] = "3" }, []Rule{Overwritten}},
		"an object is deleted early":    {func(h *History) { h.Packing.DeletedInUse = []string{"a"} }, []Rule{DeletedInUse}},
		"an orphan outlives the purge":  {func(h *History) { h.Packing.Left = []string{"a"} }, []Rule{LeftByPurge}},
	})
}
