package store

import (
	"bytes"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/database"
)

// These numbers are the store's format: the spillway_records view has them too.
const (
	blockSize = 1024
	stateMask = 0x0f // The other bits of a cell are reserved.
)

// states gives each state its code. Code 0 is an offset without a record.
var states = [...]spillway.State{
	1: spillway.Unclaimed, 2: spillway.Released, 3: spillway.Pending, 4: spillway.Held,
	5: spillway.Delivered, 6: spillway.Degraded, 7: spillway.Filtered, 8: spillway.Duplicate,
	9: spillway.Superseded, 10: spillway.Dead, 11: spillway.Discarded, 12: spillway.Forwarded,
}

// All is the range of every offset.
var All = spillway.Range{From: 0, To: math.MaxInt64}

func codeOf(s spillway.State) byte {
	i := slices.Index(states[:], s)
	if i <= 0 {
		panic(fmt.Sprintf("store: %q is not a state", s))
	}
	return byte(i)
}

// stateSet is a set of states: a bit for each code.
type stateSet int64

func stateSetOf(of []spillway.State) (k stateSet) {
	for _, s := range of {
		k |= 1 << codeOf(s)
	}
	return k
}

func (k stateSet) has(cell byte) bool { return k&(1<<(cell&stateMask)) != 0 }

type blockKey struct{ part, number int64 }

func keyOf(part, offset int64) blockKey { return blockKey{part, offset / blockSize} }

// block holds a cell for each of 1,024 offsets.
type block struct {
	blockKey
	cells [blockSize]byte
	dirty bool
}

// each calls fn for the cells within r that hold one of the states, until fn returns false.
func (b *block) each(r spillway.Range, of stateSet, fn func(offset int64) bool) bool {
	base := b.number * blockSize
	for i := max(0, r.From-base); i < min(blockSize, r.To-base); i++ {
		if of.has(b.cells[i]) && !fn(base+i) {
			return false
		}
	}
	return true
}

func readBlocks(c *database.Conn, where string, args ...any) ([]*block, error) {
	var key blockKey
	var cells []byte
	return database.List(c, "SELECT part, block, states FROM spillway_blocks WHERE "+where, args, []any{&key.part, &key.number, &cells}, func() *block {
		b := &block{blockKey: key}
		copy(b.cells[:], cells)
		return b
	})
}

// findBlocks returns, in order, up to limit blocks that touch r and hold one of the states.
func findBlocks(c *database.Conn, part int64, r spillway.Range, of stateSet, limit int) ([]*block, error) {
	return readBlocks(c, "part = ? AND block BETWEEN ? AND ? AND (kinds & ?) <> 0 ORDER BY block LIMIT ?",
		part, r.From/blockSize, (r.To-1)/blockSize, int64(of), limit)
}

// Ref names a record by its partition's ID.
type Ref struct{ Part, Offset int64 }

// load reads the blocks of the records into the cache, where a block that the store lacks is empty.
func load(c *database.Conn, cache map[blockKey]*block, refs []Ref) error {
	wanted := map[int64][]int64{}
	last := blockKey{-1, -1}
	for _, ref := range refs {
		key := keyOf(ref.Part, ref.Offset)
		if key != last && cache[key] == nil {
			cache[key] = &block{blockKey: key}
			wanted[key.part] = append(wanted[key.part], key.number)
		}
		last = key
	}
	for parts := range slices.Chunk(slices.Collect(maps.Keys(wanted)), 200) { // SQLite limits the depth of an expression.
		var terms []string
		var args []any
		for _, part := range parts {
			numbers := wanted[part]
			// An unbroken run keeps the statement's text the same, which saves a trip to the server.
			if low, high := slices.Min(numbers), slices.Max(numbers); high-low+1 == int64(len(numbers)) {
				terms, args = append(terms, "(part = ? AND block BETWEEN ? AND ?)"), append(args, part, low, high)
			} else {
				terms, args = append(terms, "(part = ? AND "+database.Among("block", numbers)+")"), append(args, part)
			}
		}
		blocks, err := readBlocks(c, strings.Join(terms, " OR "), args...)
		if err != nil {
			return err
		}
		for _, b := range blocks {
			cache[b.blockKey] = b
		}
	}
	return nil
}

var blockTable = database.Table{Name: "spillway_blocks", Keys: []string{"part", "block"}, Columns: []string{"kinds", "changed_at", "states"}}

// saveBlocks writes the blocks that changed, and empties the cache.
func (tx *Tx) saveBlocks() error {
	var rows [][]any
	for _, b := range tx.blocks {
		if !b.dirty {
			continue
		}
		var k stateSet
		for _, cell := range b.cells {
			k |= 1 << (cell & stateMask)
		}
		rows = append(rows, []any{b.part, b.number, int64(k &^ 1), database.Now{}, bytes.TrimRight(b.cells[:], "\x00")})
	}
	clear(tx.blocks)
	return tx.Conn.Insert(blockTable, rows)
}
