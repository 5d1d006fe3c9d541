package dlq

import (
	"bytes"
	"encoding/json"
	"fmt"
	"slices"
	"strconv"

	"github.com/spillway/spillway/internal/text"
)

// setField returns a valid JSON document with value at the path, and every other
// byte as it was: decoding and encoding it would reorder keys and round numbers.
// It adds the last field of the path if that is missing, but none before it.
func setField(document []byte, path []string, value []byte) ([]byte, error) {
	if len(path) == 0 {
		return value, nil
	}
	start, name := bytes.IndexAny(document, "{[\""), text.Safe(path[0])
	if start < 0 || document[start] == '"' {
		return nil, fmt.Errorf("what should hold %s is neither an object nor an array", name)
	}
	isObject, d := document[start] == '{', json.NewDecoder(bytes.NewReader(document[start:]))
	if _, err := d.Token(); err != nil {
		return nil, err
	}
	from, to, end, count := -1, -1, start+1, 0
	for ; d.More(); count++ {
		var key any = strconv.Itoa(count)
		var member json.RawMessage
		var err error
		if isObject {
			if key, err = d.Token(); err != nil {
				return nil, err
			}
		}
		if err := d.Decode(&member); err != nil {
			return nil, err
		}
		end = start + int(d.InputOffset())
		if key == path[0] { // Of two with one name, the last counts.
			from, to = end-len(member), end
		}
	}
	switch {
	case from >= 0:
		inner, err := setField(document[from:to], path[1:], value)
		return slices.Concat(document[:from], inner, document[to:]), err
	case !isObject:
		return nil, fmt.Errorf("the array has no item %s: it has %d, counted from 0", name, count)
	case len(path) > 1:
		return nil, fmt.Errorf("it has no field %s", name)
	}
	member, err := json.Marshal(path[0])
	if count > 0 {
		member = append([]byte{','}, member...)
	}
	return slices.Concat(document[:end], member, []byte{':'}, value, document[end:]), err
}
