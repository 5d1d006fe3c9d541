package expression

import (
	"slices"
	"time"

	"github.com/expr-lang/expr"
	"github.com/expr-lang/expr/ast"
	"github.com/expr-lang/expr/file"
	"github.com/expr-lang/expr/parser/lexer"
	"github.com/expr-lang/expr/types"

	"github.com/spillway/spillway/internal/errkind"
)

// ageName is the one name whose value changes while the record does not.
var ageName = name{"age", types.TypeOf(time.Duration(0)), (*View).readAge}

// UsesAge reports whether the expression reads age, so that its result for a record may change with time.
func (p *Program) UsesAge() bool { return p.usesAge }

// CheckForwardedFilter refuses a filter that reads age, for records that are forwarded to a group. Other faults are not its concern.
func CheckForwardedFilter(source string) error {
	if p, err := Compile(source); err != nil || !p.UsesAge() {
		return nil
	}
	return errkind.Usage(`--filter cannot read age where records are forwarded to a group: one that was written without an answer could be filtered at its retry, ` +
		`and reach the consumers all the same. Compare with a fixed time instead, as in timestamp > date("2026-12-25T03:00:00Z")`)
}

// readAge gives null for a record without a timestamp, and zero for one from the future.
func (v *View) readAge() any {
	if v.record.Timestamp.UnixMilli() <= 0 {
		return nil
	}
	return max(0, time.Since(v.record.Timestamp))
}

// declaresAge reports whether an expression has a variable of that name, which then hides the record's.
func declaresAge(tokens []lexer.Token) bool {
	for i := 1; i < len(tokens); i++ {
		if tokens[i-1].Is(lexer.Operator, "let") && tokens[i].Is(lexer.Identifier, ageName.name) {
			return true
		}
	}
	return false
}

func isAge(node ast.Node) bool {
	id, ok := node.(*ast.IdentifierNode)
	return ok && id.Value == ageName.name
}

// comparedWithAge returns the operand that a node compares age with, if it does, and that is not nil.
func comparedWithAge(node ast.Node) *ast.Node {
	n, ok := node.(*ast.BinaryNode)
	if !ok || !slices.Contains([]string{"<", "<=", ">", ">=", "==", "!="}, n.Operator) || !isAge(n.Left) && !isAge(n.Right) {
		return nil
	}
	other := &n.Left
	if isAge(n.Left) {
		other = &n.Right
	}
	if _, isNil := (*other).(*ast.NilNode); isNil {
		return nil
	}
	return other
}

// findAge reports whether a tree reads age. It refuses a text that is compared with it and is no duration.
func findAge(root ast.Node) (found bool, err error) {
	walk(root, func(node ast.Node) {
		found = found || isAge(node)
		if other := comparedWithAge(node); other != nil {
			if literal, ok := (*other).(*ast.StringNode); ok {
				if _, errText := toDuration(literal.Value); errText != nil {
					err = &file.Error{Location: literal.Location(), Message: errText.Error()}
				}
			}
		}
	})
	return found, err
}

// compareAges lets age be compared with whatever [Program.Duration] takes, such as "7d" or a number of seconds.
func compareAges() []expr.Option {
	const convert = "as duration"
	return []expr.Option{
		expr.Function(convert, func(args ...any) (any, error) { return toDuration(args[0]) }, new(func(any) time.Duration)),
		expr.Patch(visitor(func(node *ast.Node) {
			if other := comparedWithAge(*node); other != nil {
				*other = call(convert, *other)
			}
		})),
	}
}
