package rabbitconn

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/spillway/spillway/internal/record/nested"
)

var errField = errors.New("it does not fit its AMQP type")

// flatten returns a header value's type and text.
func flatten(v any) (kind, value string) {
	switch v := v.(type) {
	case nil:
		return "void", ""
	case []byte:
		return "bytes", string(v)
	case time.Time:
		return "timestamp", strconv.FormatInt(v.Unix(), 10)
	case amqp.Decimal:
		return "decimal", fmt.Sprintf("%de-%d", v.Value, v.Scale)
	case []any, amqp.Table:
		return "nested", string(nest(nil, v))
	}
	return fmt.Sprintf("%T", v), fmt.Sprint(v)
}

// nest writes arrays and tables as package nested reads them.
func nest(b []byte, v any) []byte {
	switch v := v.(type) {
	case []any:
		b = append(b, '[')
		for _, item := range v {
			b = nest(b, item)
		}
		return append(b, ']')
	case amqp.Table:
		b = append(b, '{')
		for _, name := range slices.Sorted(maps.Keys(v)) {
			b = nest(strconv.AppendQuote(b, name), v[name])
		}
		return append(b, '}')
	}
	kind, value := flatten(v)
	return strconv.AppendQuote(append(b, kind...), value)
}

func scan[T any](s string) (any, error) {
	var v T
	_, err := fmt.Sscan(s, &v)
	return v, err
}

var scanners = map[string]func(string) (any, error){
	"bool": scan[bool], "int8": scan[int8], "uint8": scan[uint8], "int16": scan[int16], "uint16": scan[uint16],
	"int32": scan[int32], "uint32": scan[uint32], "int64": scan[int64], "float32": scan[float32], "float64": scan[float64],
}

// restore undoes flatten.
func restore(kind, value string) (any, error) {
	switch kind {
	case "", "string":
		return value, nil
	case "void":
		return nil, nil
	case "bytes":
		return []byte(value), nil
	case "timestamp":
		n, err := strconv.ParseInt(value, 10, 64)
		return time.Unix(n, 0), err
	case "decimal":
		var d amqp.Decimal
		_, err := fmt.Sscanf(value, "%de-%d", &d.Value, &d.Scale)
		return d, err
	case "nested":
		return nested.Parser{Scalar: restore, Table: func(t map[string]any) any { return amqp.Table(t) }}.Parse(value)
	}
	if scan := scanners[kind]; scan != nil {
		return scan(value)
	}
	return nil, errField
}
