package expression

import (
	"encoding/json"
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"
	"time"
)

// asText returns the results that are text, or are written as text.
func asText(result any) (string, bool) {
	switch x := result.(type) {
	case string:
		return x, true
	case time.Time:
		return x.UTC().Format(time.RFC3339Nano), true
	case time.Duration:
		return x.String(), true
	}
	return "", false
}

// encode returns a result as JSON. It rejects one that has no such form.
func (p *Program) encode(result any) ([]byte, error) {
	b, err := appendJSON(nil, result, 0)
	if err != nil {
		return nil, p.reject(err.Error())
	}
	return b, nil
}

// appendJSON appends canonical JSON. Unlike encoding/json it keeps bytes that
// are not UTF-8, so that two different unique keys never become one.
func appendJSON(dst []byte, value any, depth int) (_ []byte, err error) {
	if depth > 2*maxDepth {
		return nil, fmt.Errorf("the result nests deeper than the limit of %d", 2*maxDepth)
	}
	if s, ok := asText(value); ok {
		return appendString(dst, s), nil
	}
	switch x := value.(type) {
	case nil:
		return append(dst, "null"...), nil
	case bool:
		return strconv.AppendBool(dst, x), nil
	case int:
		return strconv.AppendInt(dst, int64(x), 10), nil
	case json.Number:
		return append(dst, x...), nil
	case float64:
		if math.IsNaN(x) || math.IsInf(x, 0) {
			return nil, fmt.Errorf("the result holds %v, which is not a finite number", x)
		}
		if x == 0 {
			return append(dst, '0'), nil // Also for -0.
		}
		return strconv.AppendFloat(dst, x, 'f', -1, 64), nil
	case []any:
		dst = append(dst, '[')
		for i, item := range x {
			if i > 0 {
				dst = append(dst, ',')
			}
			if dst, err = appendJSON(dst, item, depth+1); err != nil {
				return nil, err
			}
		}
		return append(dst, ']'), nil
	case map[string]any:
		dst = append(dst, '{')
		for i, key := range slices.Sorted(maps.Keys(x)) {
			if i > 0 {
				dst = append(dst, ',')
			}
			if dst, err = appendJSON(append(appendString(dst, key), ':'), x[key], depth+1); err != nil {
				return nil, err
			}
		}
		return append(dst, '}'), nil
	case []string:
		items := make([]any, len(x))
		for i, s := range x {
			items[i] = s
		}
		return appendJSON(dst, items, depth)
	}
	encoded, err := json.Marshal(value)
	if err != nil {
		return nil, fmt.Errorf("the result holds %s that has no form in JSON", describe(value))
	}
	if value, err = parseJSON(string(encoded)); err != nil {
		return nil, err
	}
	return appendJSON(dst, value, depth)
}

func appendString(dst []byte, s string) []byte {
	dst = append(dst, '"')
	for i := range len(s) {
		switch c := s[i]; {
		case c == '"' || c == '\\':
			dst = append(dst, '\\', c)
		case c == '\n':
			dst = append(dst, `\n`...)
		case c < ' ':
			dst = fmt.Appendf(dst, `\u%04x`, c)
		default:
			dst = append(dst, c)
		}
	}
	return append(dst, '"')
}
