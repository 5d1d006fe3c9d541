package main

import (
	"bytes"
	"context"
	"database/sql"
	"fmt"
	"sync/atomic"

	"github.com/cespare/xxhash/v2"
	_ "github.com/jackc/pgx/v5/stdlib" // The driver "pgx".
	"github.com/samber/lo"
	_ "modernc.org/sqlite" // The driver "sqlite".
)

// An order's value begins with idStart, and then its number in eight digits.
const (
	idStart = `{"orderId":"ORD-`
	idEnd   = len(idStart) + 8
)

// mostOrders is how many orders those digits can number.
const mostOrders = 100_000_000

// tally finds out whether each order came exactly once. It is safe for concurrent use.
type tally struct {
	seen                          []atomic.Uint64
	orders                        int
	distinct, duplicated, unknown atomic.Int64
	checksum                      atomic.Uint64
	// hashed makes it check every byte, and not only the orders' numbers.
	hashed bool
}

func newTally(orders int, hashed bool) *tally {
	return &tally{seen: make([]atomic.Uint64, orders/64+1), orders: orders, hashed: hashed}
}

// add returns how many distinct orders have come, or 0 if this is no new one.
func (c *tally) add(value []byte) int64 {
	number := numberOf(value)
	if number < 0 || number >= c.orders {
		c.unknown.Add(1)
		return 0
	}
	if bit := uint64(1) << (number % 64); c.seen[number/64].Or(bit)&bit != 0 {
		c.duplicated.Add(1)
		return 0
	}
	if c.hashed {
		c.checksum.Add(xxhash.Sum64(value))
	}
	return c.distinct.Add(1)
}

// numberOf returns an order's number, and keyOf that of its key; or -1.
func numberOf(value []byte) int {
	if len(value) < idEnd || !bytes.HasPrefix(value, []byte(idStart)) {
		return -1
	}
	return leadingNumber(value[len(idStart):idEnd])
}

func keyOf(value []byte) int { return numberAfter(value, `"customer-`) }

func numberAfter(value []byte, lead string) int {
	_, rest, _ := bytes.Cut(value, []byte(lead))
	return leadingNumber(rest)
}

// leadingNumber returns -1 if b does not begin with a digit.
func leadingNumber(b []byte) int {
	n := -1
	for _, digit := range b {
		if digit < '0' || digit > '9' {
			break
		}
		n = max(n, 0)*10 + int(digit-'0')
	}
	return n
}

func (c *tally) check(want content) error {
	if c.distinct.Load() != want.Records || c.duplicated.Load() > 0 || c.unknown.Load() > 0 {
		return fmt.Errorf("the output has %d of %d records, %d doubles and %d strays", c.distinct.Load(), want.Records, c.duplicated.Load(), c.unknown.Load())
	}
	if c.hashed && c.checksum.Load() != want.Checksum {
		return fmt.Errorf("the output's %d records do not have the bytes that were produced", want.Records)
	}
	return nil
}

// keyOrder finds out whether each order came only once the one before it of its key had been taken. It is safe for concurrent use.
type keyOrder struct {
	// sequences has the last order of each key.
	sequences  []atomic.Int64
	outOfOrder atomic.Int64
}

func newKeyOrder(keys int) *keyOrder { return &keyOrder{sequences: make([]atomic.Int64, keys)} }

func (o *keyOrder) knows(key int) bool { return key >= 0 && key < len(o.sequences) }

// begin is for an order that comes, and end for one that is taken.
func (o *keyOrder) begin(value []byte) (key int, sequence int64) {
	key, sequence = keyOf(value), int64(numberAfter(value, `"sequence":`))
	if !o.knows(key) || o.sequences[key].Load() != sequence-1 {
		o.outOfOrder.Add(1)
	}
	return key, sequence
}

func (o *keyOrder) end(key int, sequence int64) {
	if o.knows(key) {
		o.sequences[key].Store(sequence)
	}
}

func (o *keyOrder) check() error {
	if n := o.outOfOrder.Load(); n > 0 {
		return fmt.Errorf("%d records came out of their key's order", n)
	}
	return nil
}

// hashLimit is the most records whose every byte is read back. That would take longer than their drain.
const hashLimit = 2_000_000

func openSQL(store string) (*sql.DB, error) {
	return sql.Open(lo.Ternary(isPostgres(store), "pgx", "sqlite"), store)
}

// checkTable checks the values in a table of a store.
func checkTable(ctx context.Context, store, table string, t task) error {
	column := "record_value"
	c := newTally(t.Orders, t.Orders <= hashLimit)
	if !c.hashed {
		column = fmt.Sprintf("substr(record_value, 1, %d)", idEnd)
	}
	db, err := openSQL(store)
	if err != nil {
		return err
	}
	defer db.Close()
	rows, err := db.QueryContext(ctx, "SELECT "+column+" FROM "+table)
	if err != nil {
		return err
	}
	defer rows.Close()
	var value sql.RawBytes
	for rows.Next() {
		if err := rows.Scan(&value); err != nil {
			return err
		}
		c.add(value)
	}
	if err := rows.Err(); err != nil {
		return err
	}
	return c.check(t.Want)
}
