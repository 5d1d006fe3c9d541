package jsonl

import "strconv"

// Correction is the value that a person has given a dead letter, and how often one has.
type Correction struct {
	Number int
	Value  []byte
}

// MarshalJSON writes the value as a record's is written.
func (c Correction) MarshalJSON() ([]byte, error) {
	b := strconv.AppendInt([]byte(`{"number":`), int64(c.Number), 10)
	return append(appendNullable(append(b, `,"value`...), c.Value), '}'), nil
}

// readCorrection refuses one without a value, so that a misspelt one never becomes a tombstone.
func readCorrection(o *object) Correction {
	c := Correction{int(o.number("number", 32)), o.bytes("value")}
	if c.Number < 1 || c.Number > 1<<30 || c.Value == nil {
		o.refuse("a correction needs a number from 1 up, and a value")
	}
	return c
}
