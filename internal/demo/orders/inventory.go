package orders

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/cespare/xxhash/v2"

	"github.com/spillway/spillway/internal/text"
)

const pageSize = 1024

// Counts is what an inventory has seen.
type Counts struct {
	// Tally sums up the orders applied.
	Tally
	// Repeats counts the calls that were ignored, since their order had been applied under the same idempotency key.
	Repeats int64 `json:"repeats"`
	// Doubles counts the orders applied again, since they came under another idempotency key.
	Doubles int64 `json:"doubles"`
	// OutOfOrder counts the orders that did not directly follow the last of their key.
	OutOfOrder int64 `json:"out_of_order"`
	// Rejected counts the calls with a poison order, or with no order at all.
	Rejected int64 `json:"rejected"`
}

// Inventory takes each order's units out of stock, once for each idempotency
// key. It keeps 8 bytes an order, and is safe for concurrent use.
type Inventory struct {
	mu     sync.Mutex
	counts Counts
	// applied holds a hash of each order's idempotency key, by the order's number.
	applied   map[uint64]*[pageSize]uint64
	sequences map[string]int64
	fixed     bool
	triggers  map[int64]func()
}

// NewInventory returns an inventory that has applied nothing, and rejects poison orders.
func NewInventory() *Inventory {
	return &Inventory{
		counts:    Counts{Tally: Tally{Units: map[string]int64{}}},
		applied:   map[uint64]*[pageSize]uint64{},
		sequences: map[string]int64{},
		triggers:  map[int64]func(){},
	}
}

// Fix makes the inventory accept poison orders.
func (v *Inventory) Fix() {
	v.mu.Lock()
	defer v.mu.Unlock()
	v.fixed = true
}

// At has f called as the nth order is applied. No other is applied until f
// returns, so f must not call the inventory; it may call its Service.
func (v *Inventory) At(n int64, f func()) {
	v.mu.Lock()
	defer v.mu.Unlock()
	v.triggers[n] = f
}

// Apply applies the order in value, or says why it never can.
func (v *Inventory) Apply(idempotencyKey string, value []byte) error {
	var o Order
	malformed := json.Unmarshal(value, &o)
	number, unnumbered := strconv.ParseUint(strings.TrimPrefix(o.ID, idPrefix), 10, 63)

	v.mu.Lock()
	defer v.mu.Unlock()
	var err error
	switch {
	case malformed != nil || unnumbered != nil:
		err = errors.New("not an order")
	case idempotencyKey == "":
		err = errors.New("no Idempotency-Key")
	case !slices.Contains(skus, o.SKU) && (o.SKU != NewSKU || !v.fixed):
		err = fmt.Errorf("unknown SKU %s", o.SKU)
	}
	if err != nil {
		v.counts.Rejected++
		return err
	}

	page := v.applied[number/pageSize]
	if page == nil {
		page = new([pageSize]uint64)
		v.applied[number/pageSize] = page
	}
	hash := xxhash.Sum64String(idempotencyKey) | 1 // Zero stands for "not applied".
	switch before := page[number%pageSize]; {
	case before == hash:
		v.counts.Repeats++
		return nil
	case before != 0:
		v.counts.Doubles++
	case o.Sequence != v.sequences[o.Key]+1:
		v.counts.OutOfOrder++
	}
	page[number%pageSize] = hash
	v.sequences[o.Key] = max(v.sequences[o.Key], o.Sequence)
	v.counts.add(o.SKU, o.Quantity, value)
	if f := v.triggers[v.counts.Orders]; f != nil {
		f()
	}
	return nil
}

// Counts returns what the inventory has seen so far.
func (v *Inventory) Counts() Counts {
	v.mu.Lock()
	defer v.mu.Unlock()
	c := v.counts
	c.Tally = c.clone()
	return c
}

// Check returns nil if exactly the produced orders were applied: each once,
// byte for byte, and in its key's order. Repeats are no fault.
func (c Counts) Check(produced Tally) error {
	var faults []string
	if c.Orders != produced.Orders {
		faults = append(faults, fmt.Sprintf("it applied %s of %s", text.Count(c.Orders), text.Plural(produced.Orders, "order")))
	}
	if c.Doubles > 0 {
		faults = append(faults, "it applied "+text.Plural(c.Doubles, "order")+" twice")
	}
	if c.OutOfOrder > 0 {
		faults = append(faults, text.Plural(c.OutOfOrder, "order")+" came out of key order")
	}
	if !maps.Equal(c.Units, produced.Units) {
		faults = append(faults, "its stock differs")
	} else if c.Checksum != produced.Checksum {
		faults = append(faults, "the orders' bytes differ")
	}
	if len(faults) > 0 {
		return fmt.Errorf("the inventory does not match the orders produced: %s", strings.Join(faults, "; "))
	}
	return nil
}
