// Package orders holds both ends of an incident, for the demo, tests and
// benchmarks: a generator of orders, and the inventory service that takes them.
package orders

import (
	"cmp"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strconv"
	"time"

	"github.com/cespare/xxhash/v2"

	"github.com/spillway/spillway"
)

// NewSKU is what a poison order asks for. The inventory rejects it until it is fixed.
const NewSKU = "TEAPOT"

const idPrefix = "ORD-"

var (
	skus = []string{"KETTLE", "LAMP", "MUG", "NOTEBOOK", "PENCIL", "RUG", "TOWEL", "UMBRELLA"}
	// The words of a note compress about as well as real text does.
	words = []string{"please", "leave", "ring", "twice", "at", "the", "side", "door", "gate", "porch", "after", "noon",
		"before", "six", "gift", "wrap", "fragile", "call", "first", "upstairs", "blue", "shed", "no", "receipt"}
)

// Order is what the inventory reads of a record's value.
type Order struct {
	// ID is ORD- and the order's number, counted from 0.
	ID string `json:"orderId"`
	// Key is also the record's key.
	Key string `json:"customer"`
	// Sequence counts the orders of one key, from 1.
	Sequence int64  `json:"sequence"`
	SKU      string `json:"sku"`
	Quantity int64  `json:"quantity"`
}

// Spec describes an endless series of orders. The same Spec gives the same bytes.
type Spec struct {
	Seed uint64
	// Keys is how many keys there are; the default is 10,000.
	Keys int
	// HotShare, from 0 to 1, is the share of orders that go to one key on top of its own.
	HotShare float64
	// Size is the bytes in a value; the default is 300. A value is never under about 100.
	Size int
	// Poison holds the numbers of the orders for NewSKU. Each has a key of its
	// own, and not the hot one, as far as Keys allows.
	Poison []int64
	// Start is the first order's timestamp, and Every the time between two.
	// If Start is zero, an order has the time at which it is produced.
	Start time.Time
	Every time.Duration
}

// Tally sums up a set of orders, whatever their order.
type Tally struct {
	Orders int64 `json:"orders"`
	// Units is the quantity ordered of each SKU.
	Units map[string]int64 `json:"units"`
	// Checksum covers every byte of the values.
	Checksum uint64 `json:"-"`
}

func (t *Tally) add(sku string, quantity int64, value []byte) {
	t.Orders++
	t.Units[sku] += quantity
	t.Checksum += xxhash.Sum64(value)
}

func (t Tally) clone() Tally {
	t.Units = maps.Clone(t.Units)
	return t
}

// Generator makes the orders of a Spec. It is for one goroutine at a time.
type Generator struct {
	spec      Spec
	random    *rand.Rand
	sequences []int64
	tally     Tally
}

// NewGenerator returns a generator that stands before order 0.
func NewGenerator(spec Spec) *Generator {
	spec.Keys, spec.Size = cmp.Or(spec.Keys, 10_000), cmp.Or(spec.Size, 300)
	spec.Poison = slices.Sorted(slices.Values(spec.Poison))
	return &Generator{
		spec:      spec,
		random:    rand.New(rand.NewPCG(spec.Seed, 0)),
		sequences: make([]int64, spec.Keys),
		tally:     Tally{Units: map[string]int64{}},
	}
}

// Poison adds an order to Spec.Poison: the one that has n others before it from now on, which must be after the rest.
func (g *Generator) Poison(n int64) { g.spec.Poison = append(g.spec.Poison, g.tally.Orders+n) }

// Tally sums up the orders made so far.
func (g *Generator) Tally() Tally { return g.tally.clone() }

// Next returns the next order, as a record with no topic, partition or offset.
func (g *Generator) Next() spillway.Record {
	number := g.tally.Orders
	key, sku, quantity := g.random.IntN(g.spec.Keys), skus[g.random.IntN(len(skus))], 1+g.random.Int64N(5)
	if g.random.Float64() < g.spec.HotShare {
		key = 0
	}
	if i, poison := slices.BinarySearch(g.spec.Poison, number); poison {
		key, sku = (i+1)%g.spec.Keys, NewSKU
	}
	g.sequences[key]++

	r := spillway.Record{Key: fmt.Appendf(nil, "customer-%05d", key)}
	b := fmt.Appendf(make([]byte, 0, g.spec.Size+16), `{"orderId":"%s%08d","customer":"%s"`, idPrefix, number, r.Key)
	b = strconv.AppendInt(append(b, `,"sequence":`...), g.sequences[key], 10)
	b = append(append(b, `,"sku":"`...), sku...)
	b = strconv.AppendInt(append(b, `","quantity":`...), quantity, 10)
	b = append(b, `,"note":"`...)
	end := max(len(b), g.spec.Size-len(`"}`))
	for len(b) < end {
		b = append(append(b, words[g.random.IntN(len(words))]...), ' ')
	}
	r.Value = append(b[:end], `"}`...)
	if !g.spec.Start.IsZero() {
		r.Timestamp = g.spec.Start.Add(time.Duration(number) * g.spec.Every)
	}
	g.tally.add(sku, quantity, r.Value)
	return r
}
