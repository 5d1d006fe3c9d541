package replay

import (
	"testing"

	"github.com/spillway/spillway/internal/store"
)

func TestLargeRecordsAreReadFewAtATime(t *testing.T) {
	for size, want := range map[int64]int{0: readers, 300: readers, 1 << 20: readers, 8 << 20: 2, 100 << 20: 1} {
		if got := readersFor([]*store.Partition{{}, {Staged: 10, Bytes: 10 * size}}); got != want {
			t.Errorf("records of %d bytes: got %d readers, want %d", size, got, want)
		}
	}
}
