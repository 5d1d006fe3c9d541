package lag

import (
	"maps"
	"slices"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/store/pack"
	"github.com/spillway/spillway/source"
)

// packedSample bounds the bytes that are compressed, as a pack is bounded.
const packedSample = 1 << 20

// packedShare returns the size of one pack of the records over their own size, or nil if they have no bytes.
func packedShare(heads map[spillway.Partition]source.Batch) *float64 {
	var records []spillway.Record
	size := 0
	for _, p := range slices.SortedFunc(maps.Keys(heads), spillway.Partition.Compare) {
		for _, r := range heads[p].Records {
			if size < packedSample {
				r.Offset = int64(len(records))
				records, size = append(records, r), size+r.Size()
			}
		}
	}
	if size == 0 {
		return nil
	}
	data, _ := pack.Encode(records)
	return new(float64(len(data)) / float64(size))
}
