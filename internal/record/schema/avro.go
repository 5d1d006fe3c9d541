package schema

import (
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"math/big"
	"reflect"
	"unicode/utf8"

	"github.com/twmb/avro"

	"github.com/spillway/spillway/internal/record/schema/framing"
)

type avroFormat struct {
	schema *avro.Schema
	// isBytes means that the whole value is of type bytes.
	isBytes bool
}

func (avroFormat) name() string { return "Avro" }

// lacksLength reports whether the value is bytes, which Confluent's serializer writes without Avro's length.
func (f avroFormat) lacksLength(frame framing.Frame) bool {
	return f.isBytes && !frame.ID.Kind.ByApicurio()
}

// encoded returns the value in Avro's own encoding.
func (f avroFormat) encoded(frame framing.Frame) []byte {
	if f.lacksLength(frame) {
		return append(binary.AppendVarint(nil, int64(len(frame.Payload))), frame.Payload...)
	}
	return frame.Payload
}

func (f avroFormat) toJSON(frame framing.Frame) ([]byte, error) { return f.decode(f.encoded(frame)) }

func (f avroFormat) decode(payload []byte) ([]byte, error) {
	// Without the names of its unions' branches, a value could be written as another branch than it is.
	var value, tagged any
	rest, err := f.schema.Decode(payload, &value)
	if err != nil {
		return nil, err
	}
	if len(rest) > 0 {
		return nil, fmt.Errorf("%d bytes are left over", len(rest))
	}
	if _, err := f.schema.Decode(payload, &tagged, avro.TaggedUnions()); err != nil {
		return nil, err
	}
	document, err := f.schema.EncodeJSON(tagged)
	if err != nil {
		return nil, err
	}
	tree, err := parse(document)
	if err != nil {
		return nil, err
	}
	if tree, err = withDecimals(tree, value); err != nil {
		return nil, err
	}
	return write(tree)
}

// withDecimals writes each decimal as a number, where Avro's own JSON has its
// bytes. It refuses text that JSON would change.
func withDecimals(tree, value any) (_ any, err error) {
	switch value := value.(type) {
	case *big.Rat:
		digits, _ := value.FloatPrec()
		return json.Number(value.FloatString(digits)), nil
	case string:
		if !utf8.ValidString(value) {
			return nil, errors.New("a string is not UTF-8")
		}
	case map[string]any:
		for key := range value {
			if !utf8.ValidString(key) {
				return nil, errors.New("a map's key is not UTF-8")
			}
		}
		fields, _ := tree.(map[string]any)
		for name := range fields {
			if fields[name], err = withDecimals(fields[name], value[name]); err != nil {
				return nil, err
			}
		}
	case []any:
		items, _ := tree.([]any)
		for i := range min(len(items), len(value)) {
			if items[i], err = withDecimals(items[i], value[i]); err != nil {
				return nil, err
			}
		}
	}
	return tree, nil
}

func (f avroFormat) fromJSON(like framing.Frame, document []byte) ([]byte, error) {
	if old, err := f.toJSON(like); err == nil {
		if again, err := f.encode(old); err != nil || !f.same(f.encoded(like), again) {
			return nil, errLossy
		}
	}
	payload, err := f.encode(document)
	if err != nil {
		return nil, err
	}
	// The library passes over a field that the schema lacks, such as a misspelt one.
	written, err := f.decode(payload)
	if err != nil {
		return nil, err
	}
	given, errGiven := parse(document)
	kept, errKept := parse(written)
	if name := dropped(given, kept); name != "" {
		return nil, fmt.Errorf("it has no field %s", name)
	}
	if f.lacksLength(like) {
		_, n := binary.Varint(payload)
		payload = payload[n:]
	}
	return payload, errors.Join(errGiven, errKept)
}

func (f avroFormat) encode(document []byte) ([]byte, error) {
	var value any
	if err := f.schema.DecodeJSON(document, &value, avro.TaggedUnions()); err != nil {
		return nil, err
	}
	return f.schema.Encode(value)
}

// same compares payloads whose maps may be in different orders.
func (f avroFormat) same(a, b []byte) bool {
	var x, y any
	_, errA := f.schema.Decode(a, &x, avro.TaggedUnions())
	_, errB := f.schema.Decode(b, &y, avro.TaggedUnions())
	return string(a) == string(b) || errA == nil && errB == nil && reflect.DeepEqual(x, y)
}

// dropped returns the name of a field that given has and kept lacks.
func dropped(given, kept any) string {
	switch given := given.(type) {
	case map[string]any:
		fields, isObject := kept.(map[string]any)
		for name, value := range given {
			if _, has := fields[name]; isObject && !has {
				return name
			}
			if inner := dropped(value, fields[name]); inner != "" {
				return name + "." + inner
			}
		}
	case []any:
		items, _ := kept.([]any)
		for i := range min(len(items), len(given)) {
			if inner := dropped(given[i], items[i]); inner != "" {
				return fmt.Sprintf("%d.%s", i, inner)
			}
		}
	}
	return ""
}
