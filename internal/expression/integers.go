package expression

import (
	"cmp"
	"encoding/json"
	"errors"
	"math"
	"reflect"
	"strconv"
	"strings"

	"github.com/expr-lang/expr"
	"github.com/expr-lang/expr/ast"
	"github.com/expr-lang/expr/parser/lexer"
	"github.com/expr-lang/expr/vm/runtime"
)

// integer returns decimal digits, perhaps signed, as an int if they fit one.
func integer(digits string) any {
	if n, err := strconv.Atoi(digits); err == nil {
		return n
	}
	return json.Number(digits)
}

// extractLargeIntegers replaces the literals that expr would refuse as too large
// by a 1 of the same width, and returns their digits by position.
func extractLargeIntegers(source string, tokens []lexer.Token) (string, map[int]string) {
	runes, large := []rune(source), map[int]string{}
	for _, t := range tokens {
		digits := strings.TrimLeft(strings.ReplaceAll(t.Value, "_", ""), "0")
		if t.Kind != lexer.Number || strings.Trim(digits, "0123456789") != "" {
			continue
		}
		if _, err := strconv.Atoi(digits); errors.Is(err, strconv.ErrRange) {
			large[t.From] = digits
			copy(runes[t.From:t.To], []rune("1"+strings.Repeat(" ", t.To-t.From-1)))
		}
	}
	return string(runes), large
}

var orderings = map[string]func(a, b any) bool{
	"<": runtime.Less, "<=": runtime.LessOrEqual, ">": runtime.More, ">=": runtime.MoreOrEqual,
}

// exactIntegers puts the extracted literals back, and teaches comparisons and
// fromJSON about integers of any size.
func exactIntegers(large map[int]string) []expr.Option {
	options := []expr.Option{
		expr.Function("large integer", func(args ...any) (any, error) { return integer(args[0].(string)), nil }),
		expr.Function("fromJSON", func(args ...any) (any, error) {
			s, ok := args[0].(string)
			if !ok {
				return nil, errors.New("fromJSON needs text, not " + describe(args[0]))
			}
			return parseJSON(s)
		}),
	}
	for operator, compare := range orderings {
		options = append(options, expr.Function("compare "+operator, func(args ...any) (any, error) {
			if order, ok := compareLarge(args[0], args[1]); ok {
				return compare(order, 0), nil
			}
			return compare(args[0], args[1]), nil
		}))
	}
	literals := map[ast.Node]*ast.StringNode{}
	return append(options, expr.Patch(visitor(func(node *ast.Node) {
		switch n := (*node).(type) {
		case *ast.IntegerNode:
			if digits, ok := large[n.Location().From]; ok {
				literal := &ast.StringNode{Value: digits}
				ast.Patch(node, call("large integer", literal))
				literals[*node] = literal
			}
		case *ast.UnaryNode:
			if literal := literals[n.Node]; literal != nil && n.Operator == "-" {
				ast.Patch(node, call("large integer", &ast.StringNode{Value: "-" + literal.Value}))
			}
		case *ast.BinaryNode:
			if orderings[n.Operator] != nil {
				ast.Patch(node, call("compare "+n.Operator, n.Left, n.Right))
			}
		}
	})))
}

// compareLarge orders two numbers of which at least one is a json.Number.
func compareLarge(a, b any) (order int, ok bool) {
	x, aIsLarge := a.(json.Number)
	y, bIsLarge := b.(json.Number)
	if !aIsLarge && !bIsLarge {
		return 0, false
	}
	if !aIsLarge {
		order, ok = compareLarge(b, a)
		return -order, ok
	}
	if !bIsLarge {
		switch v := reflect.ValueOf(b); {
		case v.CanInt():
			y = json.Number(strconv.FormatInt(v.Int(), 10))
		case v.CanFloat() && !math.IsNaN(v.Float()) && !math.IsInf(v.Float(), 0):
			y = json.Number(strconv.FormatFloat(v.Float(), 'f', 0, 64))
		default:
			return 0, false
		}
	}
	if strings.ContainsAny(string(x), ".eE") || strings.ContainsAny(string(y), ".eE") {
		return 0, false
	}
	switch xNegative, yNegative := strings.HasPrefix(string(x), "-"), strings.HasPrefix(string(y), "-"); {
	case xNegative && yNegative:
		x, y = y, x
	case xNegative:
		return -1, true
	case yNegative:
		return 1, true
	}
	return cmp.Or(cmp.Compare(len(x), len(y)), cmp.Compare(x, y)), true
}
