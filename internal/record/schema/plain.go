package schema

import (
	"bytes"
	"encoding/json"
	"fmt"
	"unicode/utf8"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/text"
)

// CheckPlain is for a value without a schema, where a target expects JSON. It
// reports whether the value is JSON or empty, and rejects one that is binary.
func CheckPlain(value []byte) (isJSON bool, err error) {
	if len(value) == 0 || json.Valid(text.TrimBOM(value)) {
		return true, nil
	}
	if utf8.Valid(value) && !bytes.ContainsFunc(value, func(r rune) bool { return r < ' ' && r != '\t' && r != '\n' && r != '\r' }) {
		return false, nil
	}
	what := "binary, with no schema ID before it or in a header in a form that Spillway knows"
	switch {
	case len(value) >= 18 && value[0] == 3 && (value[1] == 0 || value[1] == 5):
		what = "framed as for AWS Glue's schema registry, which Spillway does not read"
	case len(value) >= 10 && value[0] == 0xc3 && value[1] == 1:
		what = "in Avro's single-object encoding, which Spillway does not read"
	}
	return false, spillway.Rejected.Wrap(fmt.Errorf("the value cannot be decoded: it is %s. To send its bytes as they are, redrive it without --decode", what))
}
