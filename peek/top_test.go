package peek

import (
	"math/rand/v2"
	"strconv"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestACounterWithoutRoomKeepsItsBounds(t *testing.T) {
	const records, tallies = 100_000, 200
	for name, next := range map[string]func(i int, r *rand.Rand) int{
		"all different": func(i int, _ *rand.Rand) int { return i },
		"skewed":        func(_ int, r *rand.Rand) int { return int(1 / (r.Float64()*r.Float64() + 1e-9)) },
		"a late flood":  func(i int, r *rand.Rand) int { return min(i, records*9/10+r.IntN(3)) },
	} {
		c, truth, random := &counter{room: tallies * tallyBytes, index: map[uint64]int32{}}, map[uint64]int64{}, rand.New(rand.NewPCG(1, 2))
		for i := range records {
			n := next(i, random)
			c.add(value{hash: uint64(n), start: strconv.Itoa(n)}, 1)
			truth[uint64(n)]++
		}
		require.LessOrEqual(t, len(c.tallies), tallies, name)
		require.NotEmpty(t, c.tallies, name)
		require.Positive(t, c.floor, name)
		require.LessOrEqual(t, c.floor, int64(2.2*records/tallies), name)
		for hash, n := range truth {
			least, most := int64(0), c.floor
			if i, kept := c.index[hash]; kept {
				least, most = c.tallies[i].count, c.tallies[i].count+c.tallies[i].missed
			}
			if n < least || n > most || most-least > c.floor {
				t.Fatalf("%s: value %d came %d times, and is given as %d to %d", name, hash, n, least, most)
			}
		}
	}
}
