// Package nested reads the text in which a record's header holds AMQP's arrays and tables,
// such as {"count"int64"1""queues"[string"a"]}.
package nested

import (
	"errors"
	"strconv"
	"strings"
)

// maxDepth is more than fits in an AMQP frame of the usual size.
const maxDepth = 50_000

// Parser says what becomes of a text's parts. An array becomes a []any.
type Parser struct {
	Scalar func(kind, value string) (any, error)
	Table  func(map[string]any) any
}

// Parse returns the value that s begins with.
func (p Parser) Parse(s string) (any, error) { return p.value(&s, 0) }

func (p Parser) value(s *string, depth int) (any, error) {
	consume := func(prefix string) (found bool) {
		*s, found = strings.CutPrefix(*s, prefix)
		return found
	}
	quoted := func() (string, error) {
		q, _ := strconv.QuotedPrefix(*s) // Unquote fails then too.
		consume(q)
		return strconv.Unquote(q)
	}
	switch {
	case depth > maxDepth:
		return nil, errors.New("it is nested too deeply")
	case consume("["):
		items := []any{}
		for !consume("]") {
			item, err := p.value(s, depth+1)
			if err != nil {
				return nil, err
			}
			items = append(items, item)
		}
		return items, nil
	case consume("{"):
		table := map[string]any{}
		for !consume("}") {
			name, err := quoted()
			if err != nil {
				return nil, err
			}
			if table[name], err = p.value(s, depth+1); err != nil {
				return nil, err
			}
		}
		return p.Table(table), nil
	}
	kind, _, _ := strings.Cut(*s, `"`)
	consume(kind)
	value, err := quoted()
	if err != nil {
		return nil, err
	}
	return p.Scalar(kind, value)
}
