package expression

import (
	"context"
	"errors"
	"slices"
	"strconv"
	"strings"

	"github.com/expr-lang/expr/types"
)

var deliveryNames = []name{
	{"idempotency_key", types.String, func(v *View) any { return v.idempotencyKey }},
}

// CompileDelivery compiles an expression for what a target is sent, which may also use idempotency_key.
func CompileDelivery(source string) (*Program, error) {
	return compile(source, slices.Concat(recordNames, deliveryNames))
}

// Delivery makes v the view of a record on its way to a target, and returns it.
// No digit may be lost there, so a decimal that a float64 would round stays a
// json.Number, on which arithmetic fails. Call it before v is shared.
func (v *View) Delivery(idempotencyKey string) *View {
	v.idempotencyKey, v.exact = idempotencyKey, true
	if v.decoder != nil {
		v.ctx = context.WithValue(v.ctx, exactKey{}, true)
	}
	return v
}

type exactKey struct{}

// ParseDecoded is [ParseJSON] for a Decoder, with the context that Decode was
// given. That tells whether the view is a delivery's, and must keep every digit.
func ParseDecoded(ctx context.Context, document []byte) (any, error) {
	return parse(string(document), ctx.Value(exactKey{}) != nil)
}

// keepsDigits reports whether f is written with the same digits as the number that it was read from.
func keepsDigits(f float64, written string) bool {
	significant := func(s string) string {
		mantissa, _, _ := strings.Cut(strings.ToLower(s), "e")
		return strings.Trim(strings.Replace(mantissa, ".", "", 1), "-0")
	}
	return significant(written) == significant(strconv.FormatFloat(f, 'e', -1, 64))
}

// Text returns a result other than null in the form of [Program.Bytes].
func (p *Program) Text(result any) (string, error) {
	if s, ok := asText(result); ok {
		return s, nil
	}
	b, err := p.encode(result)
	return string(b), err
}

// CutBraces compiles the expression in the braces with which s begins, and
// returns what follows them. The expression may have braces and quotes of its own.
func CutBraces(s string) (p *Program, rest string, err error) {
	var quote byte
	for i, depth := 0, 0; i < len(s); i++ {
		switch c := s[i]; {
		case quote != 0 && quote != '`' && c == '\\':
			i++
		case quote != 0:
			if c == quote {
				quote = 0
			}
		case c == '"' || c == '\'' || c == '`':
			quote = c
		case c == '{':
			depth++
		case c == '}' && depth == 1:
			p, err = CompileDelivery(s[1:i])
			return p, s[i+1:], err
		case c == '}':
			depth--
		}
	}
	return nil, "", errors.New("a { is never closed: write an expression like {value.orderId}")
}
