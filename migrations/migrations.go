// Package migrations holds the store's schema, as numbered SQL files in a folder
// for each database. Spillway applies them by itself; they are exported for
// teams that review what runs in their database.
//
// A released file never changes: a change to the schema is a new file, with the
// same number in every folder. MySQL commits each statement by itself, so there
// a file may be run again from its start: a table, column or index that exists
// is passed over, and any other statement must be safe to repeat.
package migrations

import "embed"

// Files holds DATABASE/NNNN_name.sql. For MySQL, a statement ends with a semicolon at the end of a line.
//
//go:embed */*.sql
var Files embed.FS
