package expression

import (
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"reflect"
	"strings"
	"sync"
	"time"

	"github.com/expr-lang/expr/file"
	"github.com/expr-lang/expr/vm"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/text"
)

var machines = sync.Pool{New: func() any { return new(vm.VM) }}

// Eval returns the expression's result, which may share memory with the view
// and must not be changed. An error is [spillway.Rejected], unless it is a Decoder's.
func (p *Program) Eval(v *View) (any, error) {
	machine := machines.Get().(*vm.VM)
	result, err := machine.Run(p.code, v)
	machines.Put(machine)
	if err == nil {
		return result, nil
	}
	if e, ok := errors.AsType[decodeError](err); ok {
		return nil, fmt.Errorf("expression `%s`: decode the value: %w", brief(p.source, 80), e.error)
	}
	if e, ok := errors.AsType[*file.Error](err); ok {
		return nil, p.reject(plainWords.Replace(text.Clip(e.Message, 200)))
	}
	return nil, p.reject(err.Error())
}

// plainWords takes Go's type names out of expr's messages.
var plainWords = strings.NewReplacer(
	"<nil>", "null", "time.Duration", "a duration", "json.Number", "a number past 64 bits", "map[string]interface {}", "object", "[]interface {}", "array",
	"interface conversion: interface {} is", "an operand is",
)

func (p *Program) reject(why string) error {
	return spillway.Rejected.Wrap(fmt.Errorf("expression `%s`: %s", brief(p.source, 80), brief(why, 200)))
}

// Bool returns a result that must be true or false. Null is neither.
func (p *Program) Bool(v *View) (bool, error) {
	result, err := p.Eval(v)
	if err != nil {
		return false, err
	}
	b, ok := result.(bool)
	if !ok {
		return false, p.reject("the result is " + describe(result) + ", not true or false")
	}
	return b, nil
}

// CheckBool returns an error if Bool would fail on every record, so that such
// an expression can be refused before it makes a dead letter.
func (p *Program) CheckBool() error {
	if p.result == nil || p.result.Kind() == reflect.Bool {
		return nil
	}
	return fmt.Errorf("expression `%s` gives %s, not true or false: compare it with something, using == or >",
		brief(p.source, 120), describe(reflect.Zero(p.result).Interface()))
}

// Bytes returns the result in a form that is the same for equal results: nil
// for null, text as it is, a number in plain decimal (1.0 is 1), a time in
// RFC 3339, and anything else as compact JSON with sorted keys.
func (p *Program) Bytes(v *View) ([]byte, error) {
	result, err := p.Eval(v)
	if err != nil || result == nil {
		return nil, err
	}
	if s, ok := asText(result); ok {
		return append([]byte{}, s...), nil
	}
	if b, ok := result.([]byte); ok {
		return append([]byte{}, b...), nil
	}
	return p.encode(result)
}

// JSON returns the result as compact JSON. Unlike with [Program.Bytes], text is in quotes and null is null.
func (p *Program) JSON(v *View) ([]byte, error) {
	result, err := p.Eval(v)
	if err != nil {
		return nil, err
	}
	return p.encode(result)
}

// Duration returns a result that must be a duration, a text such as "20s" or
// "7d", or a number of seconds.
func (p *Program) Duration(v *View) (time.Duration, error) {
	result, err := p.Eval(v)
	if err != nil {
		return 0, err
	}
	d, err := toDuration(result)
	if err != nil {
		return 0, p.reject(err.Error())
	}
	return d, nil
}

func toDuration(result any) (time.Duration, error) {
	var seconds float64
	switch x := result.(type) {
	case time.Duration:
		return x, nil
	case string:
		if d, err := time.ParseDuration(x); err == nil {
			return d, nil
		}
		return text.ParseDuration(x)
	case json.Number:
		seconds = math.Inf(1)
	default:
		v := reflect.ValueOf(result)
		if !v.CanInt() && !v.CanUint() && !v.CanFloat() {
			return 0, fmt.Errorf(`the result is %s, not a duration such as "20s" or a number of seconds`, describe(result))
		}
		seconds = v.Convert(reflect.TypeFor[float64]()).Float()
	}
	if nanoseconds := math.Round(seconds * 1e9); math.Abs(nanoseconds) < math.MaxInt64 {
		return time.Duration(nanoseconds), nil
	}
	return 0, fmt.Errorf("%v seconds is outside the limit of 292 years", result)
}

// describe names the type of a result.
func describe(result any) string {
	switch result.(type) {
	case nil:
		return "null"
	case bool:
		return "true or false"
	case string:
		return "text"
	case time.Time:
		return "a time"
	case time.Duration:
		return "a duration"
	case json.Number:
		return "a number"
	}
	switch v := reflect.ValueOf(result); {
	case v.CanInt(), v.CanUint(), v.CanFloat():
		return "a number"
	case v.Kind() == reflect.Slice:
		return "an array"
	case v.Kind() == reflect.Func:
		return "a function"
	}
	return "an object"
}
