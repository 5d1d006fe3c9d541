// Package room estimates what records take in a store, in each layout. Its figures are for the least frugal database.
package room

import "github.com/spillway/spillway/internal/text"

const (
	// row is what a row and its index entry take beside the record's bytes.
	row = 100
	// block is what the states of blockOffsets offsets take, with the row of a pack.
	block, blockOffsets = 3000, 1024
	// Framing is about what a record takes in a pack beside its bytes, before compression.
	Framing = 12

	// A backlog is large from so many records on, or from so many bytes as rows.
	largeRecords, largeRows = 1_000_000, 1 << 30
)

// Rows returns the room for a row for each record. A quarter of the bytes is for pages that are not full.
func Rows(records, bytes float64) float64 { return bytes*1.25 + row*records }

// Ledger returns what a packed spill takes in the database beside its packs.
func Ledger(offsets float64) float64 { return offsets / blockOffsets * block }

// Packs returns the room for packs of these bytes in the database, with their ledger.
func Packs(offsets, packed float64) float64 { return packed*1.1 + Ledger(offsets) }

// Advice returns the sentences that advise packs, or none unless the backlog is large. rows is 0 if it is unknown.
func Advice(records int64, rows float64) string {
	if records < largeRecords && rows < largeRows {
		return ""
	}
	return "For " + text.Plural(records, "record") + ", add --pack: packs are staged faster and take less room, but SQL cannot read their records. " +
		"With --pack-to s3://BUCKET/PREFIX or a folder, the database keeps only the ledger."
}
