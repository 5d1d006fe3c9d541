package jsonl

import (
	"encoding/json"
	"errors"
	"strconv"
)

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

// UnmarshalJSON refuses a correction without a value, so that a misspelt one never becomes a tombstone.
func (c *Correction) UnmarshalJSON(b []byte) error {
	var o object
	if json.Unmarshal(b, &o.fields) != nil {
		return errors.New("a correction must be an object, with a number and a value")
	}
	c.Number, c.Value = int(required[int32](&o, "number", "a whole number")), o.bytes("value")
	if c.Number < 1 || c.Number > 1<<30 || c.Value == nil {
		o.refuse("a correction needs a number from 1 up, and a value")
	}
	return o.err
}
