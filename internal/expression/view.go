package expression

import (
	"bytes"
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/expr-lang/expr"
	"github.com/expr-lang/expr/ast"
	"github.com/expr-lang/expr/types"

	"github.com/spillway/spillway"
)

// Decoder decodes values that are not plain JSON.
type Decoder interface {
	// Decode returns the record's value as maps, slices and scalars, or ok false
	// to have it read as JSON. An error keeps its [spillway.Class], so that a
	// registry's outage is not blamed on the record. A null value is not decoded.
	Decode(ctx context.Context, r *spillway.Record) (value any, ok bool, err error)
}

// View is a record as expressions see it. Each part is worked out when an
// expression first reaches it, and is then kept, even a Decoder's error: a
// retry needs a new View. It is safe for concurrent use.
type View struct {
	ctx     context.Context
	record  *spillway.Record
	decoder Decoder

	rawOnce, valueOnce, headersOnce sync.Once

	raw      string
	value    any
	valueErr error
	// hasSchema means that the decoder took the value for one of its own.
	hasSchema bool
	headers   map[string]any

	errText  string
	class    spillway.Class
	attempts int

	idempotencyKey string
	exact          bool
}

// NewView returns a view of r, which must not change while the view is in use.
// With a nil Decoder, values are read as JSON.
func NewView(ctx context.Context, r *spillway.Record, d Decoder) *View {
	return &View{ctx: ctx, record: r, decoder: d}
}

// Dead makes v the view of a dead letter, and returns it. Call it before v is shared.
func (v *View) Dead(errText string, class spillway.Class, attempts int) *View {
	v.errText, v.class, v.attempts = errText, class, attempts
	return v
}

func (v *View) rawText() string {
	v.rawOnce.Do(func() { v.raw = string(v.record.Value) })
	return v.raw
}

func (v *View) readRaw() any {
	if v.record.Value == nil {
		return nil
	}
	return v.rawText()
}

// decodeError carries a failure to decode, with its class, through expr's machine.
type decodeError struct{ error }

func (v *View) readValue() any {
	value, err := v.decoded()
	if err != nil {
		panic(decodeError{err}) // The machine reports every error by recovering it.
	}
	return value
}

func (v *View) decoded() (any, error) {
	v.valueOnce.Do(func() { v.value, v.valueErr = v.decode() })
	return v.value, v.valueErr
}

// Decoded returns the value as JSON with every digit, or nil if the Decoder leaves it alone. Call it before v is used otherwise.
func (v *View) Decoded() ([]byte, error) {
	value, err := v.Delivery("").decoded()
	switch {
	case !v.hasSchema:
		return nil, nil
	case err != nil:
		return nil, err
	}
	document, err := appendJSON(nil, value, 0)
	return bytes.ToValidUTF8(document, []byte("\uFFFD")), err
}

func (v *View) decode() (_ any, err error) {
	defer func() {
		if p := recover(); p != nil {
			err = spillway.Rejected.Wrap(fmt.Errorf("panic: %v", p))
		}
	}()
	if v.record.Value == nil {
		return nil, nil
	}
	if v.decoder != nil {
		if value, ok, err := v.decoder.Decode(v.ctx, v.record); ok || err != nil {
			v.hasSchema = true
			return value, err
		}
	}
	value, err := parse(v.rawText(), v.exact)
	return value, spillway.Rejected.Wrap(err)
}

func (v *View) readHeaders() any {
	v.headersOnce.Do(func() {
		v.headers = make(map[string]any, len(v.record.Headers))
		for _, h := range v.record.Headers {
			v.headers[h.Key] = textOrNil(h.Value)
		}
	})
	return v.headers
}

func textOrNil(b []byte) any {
	if b == nil {
		return nil
	}
	return string(b)
}

// name is something that an expression can refer to.
type name struct {
	name string
	kind types.Type
	read func(*View) any
}

var recordNames = []name{
	{"key", types.String, func(v *View) any { return textOrNil(v.record.Key) }},
	{"raw", types.String, (*View).readRaw},
	{"value", types.Any, (*View).readValue},
	{"headers", types.TypeOf(map[string]string{}), (*View).readHeaders},
	{"topic", types.String, func(v *View) any { return v.record.Topic }},
	{"partition", types.Int, func(v *View) any { return int(v.record.Partition) }},
	{"offset", types.Int, func(v *View) any { return int(v.record.Offset) }},
	{"timestamp", types.TypeOf(time.Time{}), func(v *View) any { return v.record.Timestamp.UTC() }},
}

var deadNames = []name{
	{"error", types.String, func(v *View) any { return v.errText }},
	{"class", types.String, func(v *View) any { return string(v.class) }},
	{"attempts", types.Int, func(v *View) any { return v.attempts }},
}

// readNames turns each name into a call that reads it from the View, so that
// a value is not decoded on a branch that is not taken.
func readNames(names []name) []expr.Option {
	readers := map[string]string{}
	var options []expr.Option
	for _, n := range names {
		readers[n.name] = "read " + n.name // With a space, it is no name that a person can write.
		options = append(options, expr.Function(readers[n.name], func(args ...any) (any, error) {
			return n.read(args[0].(*View)), nil
		}))
	}
	return append(options, expr.Patch(visitor(func(node *ast.Node) {
		if id, ok := (*node).(*ast.IdentifierNode); ok && readers[id.Value] != "" {
			ast.Patch(node, call(readers[id.Value], &ast.IdentifierNode{Value: "$env"}))
		}
	})))
}

type visitor func(*ast.Node)

func (f visitor) Visit(node *ast.Node) { f(node) }

func call(function string, args ...ast.Node) ast.Node {
	return &ast.CallNode{Callee: &ast.IdentifierNode{Value: function}, Arguments: args}
}
