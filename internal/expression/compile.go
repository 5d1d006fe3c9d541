// Package expression evaluates expr-lang expressions on records.
//
// A null key, value or header value is nil. Of headers with one name, the last
// counts. A JSON integer is an int, or a [json.Number] if it is too large for
// one: that can be compared and printed exactly, but arithmetic on it fails. Any
// other number is a float64.
//
// An expression may be 64 KiB long, with 10,000 terms and brackets 64 deep. A
// value is decoded up to 64 MiB, 1,000,000 items and 200 levels.
package expression

import (
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/expr-lang/expr"
	"github.com/expr-lang/expr/builtin"
	"github.com/expr-lang/expr/file"
	syntax "github.com/expr-lang/expr/parser"
	"github.com/expr-lang/expr/parser/lexer"
	"github.com/expr-lang/expr/types"
	"github.com/expr-lang/expr/vm"
	"github.com/samber/lo"

	"github.com/spillway/spillway/internal/text"
)

const (
	maxSourceBytes = 64 << 10
	maxTerms       = 10_000
	maxBrackets    = 64
)

// Program is a compiled expression. It is safe for concurrent use.
type Program struct {
	source string
	code   *vm.Program
	// result is the type of every result, or nil if that depends on the record.
	result  reflect.Type
	fields  []Field
	usesAge bool
}

// Compile compiles an expression about a record. It may use key, raw, value,
// headers, topic, partition, offset, timestamp and age.
func Compile(source string) (*Program, error) {
	return compile(source, slices.Concat(recordNames, []name{ageName}))
}

// CompileStable is [Compile] without age, for a result that must be the same whenever a record is read.
func CompileStable(source string) (*Program, error) { return compile(source, recordNames) }

// CompileDead compiles an expression about a dead letter, which may also use
// error, class and attempts.
func CompileDead(source string) (*Program, error) {
	return compile(source, slices.Concat(recordNames, []name{ageName}, deadNames))
}

// String returns the source.
func (p *Program) String() string { return p.source }

func compile(source string, names []name) (*Program, error) {
	clean := strings.TrimSpace(text.TrimBOM(source))
	switch {
	case clean == "":
		return nil, errors.New(`the expression is empty: write one such as value.status == "paid"`)
	case len(clean) > maxSourceBytes:
		return nil, fmt.Errorf("the expression is longer than the limit of %s: shorten it", text.Bytes(maxSourceBytes))
	case !utf8.ValidString(clean) || strings.Contains(clean, "\x00"):
		return nil, errors.New("the expression is not UTF-8 text: if it comes from a file, save that as UTF-8")
	}
	p, err := build(clean, names)
	if err != nil {
		return nil, explain(clean, names, err)
	}
	p.source = source
	return p, nil
}

// build compiles twice. The first pass knows each name's type, and so refuses
// key == 5, which could never be true. The second makes the code, in which a
// name may also be nil.
func build(source string, names []name) (*Program, error) {
	tokens, err := lexer.Lex(file.NewSource(source))
	if err != nil {
		return nil, err
	}
	if err := checkTokens(tokens); err != nil {
		return nil, err
	}
	source, large := extractLargeIntegers(source, tokens)

	tree, err := syntax.Parse(source) // The compiled trees will have been rewritten.
	if err != nil {
		return nil, err
	}
	p, options := &Program{fields: fieldsOf(tree.Node)}, []expr.Option{expr.MaxNodes(maxTerms)}
	if declaresAge(tokens) {
		names = lo.Reject(names, func(n name, _ int) bool { return n.name == ageName.name })
	} else if p.usesAge, err = findAge(tree.Node); err != nil {
		return nil, err
	} else if p.usesAge {
		options = append(options, compareAges()...)
	}

	env := types.Map{}
	for _, n := range names {
		env[n.name] = n.kind
	}
	checked, err := expr.Compile(source, slices.Concat([]expr.Option{expr.Env(env)}, options)...)
	if err != nil {
		return nil, err
	}
	if p.code, err = expr.Compile(source, slices.Concat(options, readNames(names), exactIntegers(large))...); err != nil {
		return nil, err
	}
	if t := checked.Node().Type(); t != nil && t.Kind() != reflect.Interface {
		p.result = t
	}
	return p, nil
}

func checkTokens(tokens []lexer.Token) error {
	depth := 0
	for _, t := range tokens {
		switch {
		case t.Is(lexer.Identifier, "$env"):
			return &file.Error{Location: t.Location, Message: "unknown name $env"}
		case t.Is(lexer.Bracket, "(", "[", "{") && depth == maxBrackets:
			return &file.Error{Location: t.Location, Message: fmt.Sprintf("brackets nest deeper than the limit of %d", maxBrackets)}
		case t.Is(lexer.Bracket, "(", "[", "{"):
			depth++
		case t.Is(lexer.Bracket):
			depth--
		}
	}
	return nil
}

// explain says where in source the error is, and what would be right.
func explain(source string, names []name, err error) error {
	valid := lo.Map(names, func(n name, _ int) string { return n.name })
	message, place := err.Error(), ""
	if e, ok := errors.AsType[*file.Error](err); ok {
		e = e.Bind(file.NewSource(source))
		message, place = e.Message, fmt.Sprintf(", column %d", e.Column+1)
		if strings.Contains(source, "\n") {
			place = fmt.Sprintf(", line %d%s", e.Line, place)
		}
	}
	return fmt.Errorf("expression `%s`%s: %s. %sThe names are %s",
		brief(source, 120), place, brief(message, 160), hint(source, message, valid), text.List(valid, 0))
}

func hint(source, message string, valid []string) string {
	unknown, isUnknown := strings.CutPrefix(message, "unknown name ")
	switch {
	case strings.ContainsAny(message, "“”‘’"):
		return "Use straight quotes. "
	case strings.Contains(message, `Operator("=")`):
		return "Compare with ==. "
	case strings.HasPrefix(message, "bad number syntax") && strings.Contains(source, ageName.name):
		return `Write a duration in quotes: age > "1h". `
	case !isUnknown:
		return ""
	case slices.Contains([]string{"null", "none"}, strings.ToLower(unknown)):
		return "Write nil for null. "
	case unknown == ageName.name:
		return "Age changes with time, and this must be the same whenever the record is read or sent again: use timestamp. "
	case slices.ContainsFunc(deadNames, func(n name) bool { return n.name == unknown }):
		return "Only a dead letter has that. "
	}
	isCall := strings.Contains(source, unknown+"(")
	known := slices.Concat(valid, []string{"true", "false", "nil"})
	if isCall {
		known = builtin.Names
	}
	var advice string
	if near := text.Near(unknown, known); len(near) > 0 {
		advice = "Did you mean " + strings.Join(near, " or ") + "? "
	}
	if !isCall && !strings.HasPrefix(unknown, "$") {
		advice += fmt.Sprintf(`A field of the value is value.%s, and text needs quotes: "%[1]s". `, brief(unknown, 40))
	}
	return advice
}

// brief returns s short, and fit for a terminal.
func brief(s string, n int) string { return text.Clip(text.Safe(text.Clip(s, n)), n) }
