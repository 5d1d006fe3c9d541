package expression

import (
	"reflect"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/expr-lang/expr/ast"
)

// anyItem is the step of a path that stands for the items of an array. No name in an expression holds its NUL.
const anyItem = "\x00[]"

// Field is a header, or a part of the value, that an expression names.
type Field struct {
	// path begins with value or headers.
	path []string
	// Optional means that the expression provides for its absence, or reads it only on some branch.
	Optional bool
}

// Fields returns those that the expression names. One that it reaches through get, a variable or a computed name is not among them.
func (p *Program) Fields() []Field { return slices.Clone(p.fields) }

var plainName = regexp.MustCompile(`^[A-Za-z_]\w*$`)

// String returns the field as an expression would name it, safe for a terminal.
func (f Field) String() string {
	var b strings.Builder
	for i, step := range f.path {
		switch {
		case i == 0:
			b.WriteString(step)
		case step == anyItem:
			b.WriteString("[]")
		case plainName.MatchString(step):
			b.WriteString("." + step)
		default:
			b.WriteString("[" + strconv.Quote(step) + "]")
		}
	}
	return brief(b.String(), 120)
}

// IsHeader reports whether the field is a header, and so needs no value decoded.
func (f Field) IsHeader() bool { return f.path[0] == "headers" }

// In reports whether a record has the field, even as null. An error is that of decoding the value.
func (f Field) In(v *View) (bool, error) {
	if f.IsHeader() {
		return has(v.readHeaders(), f.path[1:]), nil
	}
	value, err := v.decoded()
	return err == nil && has(value, f.path[1:]), err
}

// has also answers true where it cannot tell, as for a Decoder's struct.
func has(tree any, path []string) bool {
	if len(path) == 0 {
		return true
	}
	switch v := reflect.ValueOf(tree); v.Kind() {
	case reflect.Map:
		name := reflect.ValueOf(path[0])
		if path[0] == anyItem || !name.Type().AssignableTo(v.Type().Key()) {
			return true
		}
		child := v.MapIndex(name)
		return child.IsValid() && has(child.Interface(), path[1:])
	case reflect.Slice, reflect.Array:
		for i := 0; i < v.Len() && path[0] == anyItem; i++ {
			if has(v.Index(i).Interface(), path[1:]) {
				return true
			}
		}
	case reflect.String:
		return path[0] == anyItem
	case reflect.Struct, reflect.Pointer:
		return true
	}
	return false
}

// fieldFinder notes what each node of a syntax tree is to the nodes around it.
type fieldFinder struct {
	// arrays has, for the # of a predicate, the array whose items it stands for.
	arrays map[ast.Node]ast.Node
	// inner are the nodes that begin a longer path.
	inner, optional map[ast.Node]bool
}

func fieldsOf(root ast.Node) (fields []Field) {
	f := fieldFinder{arrays: map[ast.Node]ast.Node{}, inner: map[ast.Node]bool{}, optional: map[ast.Node]bool{}}
	walk(root, f.note)
	walk(root, func(node ast.Node) {
		path := f.path(node)
		if len(path) < 2 || f.inner[node] {
			return
		}
		i := slices.IndexFunc(fields, func(other Field) bool { return slices.Equal(other.path, path) })
		if i < 0 {
			fields = append(fields, Field{path, f.optional[node]})
		} else if !f.optional[node] {
			fields[i].Optional = false
		}
	})
	return fields
}

// walk visits the children of a node before the node.
func walk(root ast.Node, visit func(ast.Node)) {
	ast.Walk(&root, visitor(func(node *ast.Node) { visit(*node) }))
}

func (f fieldFinder) note(node ast.Node) {
	switch n := node.(type) {
	case *ast.MemberNode:
		_, f.inner[n.Node] = stepOf(n)
	case *ast.ConditionalNode:
		f.markOptional(n.Exp1, n.Exp2)
	case *ast.BinaryNode:
		_, leftIsNil := n.Left.(*ast.NilNode)
		_, rightIsNil := n.Right.(*ast.NilNode)
		switch {
		case n.Operator == "??" || leftIsNil || rightIsNil:
			f.markOptional(n)
		case slices.Contains([]string{"&&", "and", "||", "or"}, n.Operator):
			f.markOptional(n.Right)
		case n.Operator == "in":
			f.optional[n] = true
		}
	case *ast.BuiltinNode:
		if len(n.Arguments) < 2 {
			return
		}
		if predicate, ok := n.Arguments[1].(*ast.PredicateNode); ok {
			walk(predicate, func(within ast.Node) {
				if pointer, ok := within.(*ast.PointerNode); ok && pointer.Name == "" && f.arrays[within] == nil {
					f.arrays[within] = n.Arguments[0]
				}
			})
		}
	}
}

func (f fieldFinder) markOptional(nodes ...ast.Node) {
	for _, node := range nodes {
		walk(node, func(within ast.Node) { f.optional[within] = true })
	}
}

// path returns the path that a node names, or nil.
func (f fieldFinder) path(node ast.Node) []string {
	switch n := node.(type) {
	case *ast.IdentifierNode:
		if n.Value == "value" || n.Value == "headers" {
			return []string{n.Value}
		}
	case *ast.ChainNode:
		return f.path(n.Node)
	case *ast.PointerNode:
		return f.extend(f.arrays[n], anyItem)
	case *ast.MemberNode:
		if step, ok := stepOf(n); ok {
			return f.extend(n.Node, step)
		}
	case *ast.BinaryNode:
		// In any other part of the value, "x" in may look for an item and not for a name.
		if name, ok := n.Left.(*ast.StringNode); ok && n.Operator == "in" && len(f.path(n.Right)) == 1 {
			return f.extend(n.Right, name.Value)
		}
	}
	return nil
}

func (f fieldFinder) extend(node ast.Node, step string) []string {
	if path := f.path(node); path != nil {
		return append(path, step)
	}
	return nil
}

func stepOf(n *ast.MemberNode) (step string, ok bool) {
	switch property := n.Property.(type) {
	case *ast.StringNode:
		return property.Value, !n.Method
	case *ast.IntegerNode:
		return anyItem, true
	}
	return "", false
}
