package sqltarget

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/spillway/spillway/internal/expression"
	"github.com/spillway/spillway/replay/target"
	"github.com/spillway/spillway/replay/target/internal/shape"
)

// row is a record's parameters for each statement. Each is nil, or a bool, an
// int64, a float64, a string, a timestamp, a json.Number (which no float64 can hold) or a
// []byte (which is not UTF-8).
type row [][]any

// timestamp is a time in RFC 3339, which not every database reads.
type timestamp string

func (t *Target) bind(ctx context.Context, d *target.Delivery) (r row, err error) {
	view := shape.View(ctx, d, t.decoder)
	r = make(row, len(t.statements))
	for i, s := range t.statements {
		r[i] = make([]any, len(s.parameters))
		for j, p := range s.parameters {
			if r[i][j], err = parameter(p, view); err != nil {
				return nil, fmt.Errorf("--sql: %w", err)
			}
		}
	}
	return r, nil
}

func parameter(p *expression.Program, view *expression.View) (any, error) {
	result, err := p.Eval(view)
	switch x := result.(type) {
	case nil, bool, json.Number:
		return x, err
	case int:
		return int64(x), nil
	case []byte:
		result = string(x)
	}
	s, err := p.Text(result) // It also refuses a number that is not finite.
	if f, ok := result.(float64); ok {
		return f, err
	} else if _, ok := result.(time.Time); ok {
		return timestamp(s), err
	} else if !utf8.ValidString(s) {
		return []byte(s), err
	}
	return s, err
}

// asText returns a parameter other than nil as a database reads it. A float64
// gets back the digits that it was written with.
func asText(parameter any) string {
	switch x := parameter.(type) {
	case string:
		return x
	case []byte:
		return string(x)
	case float64:
		return strconv.FormatFloat(x, 'f', -1, 64)
	}
	return fmt.Sprint(parameter)
}

// Preview returns each record's statements, with their parameters. It connects to nothing.
func (t *Target) Preview(ctx context.Context, batch []*target.Delivery) (string, error) {
	lines := []string{"In " + t.location + ":"}
	var errs []error
	for _, d := range batch {
		r, err := t.bind(ctx, d)
		errs = append(errs, err)
		for i, parameters := range r {
			s := t.statements[i]
			lines = append(lines, shape.Shown(strings.Join(strings.Fields(s.text), " ")))
			for j, value := range parameters {
				lines = append(lines, shape.Shown(fmt.Sprintf("  %s {%s} = %s", t.dialect.placeholder(j+1), s.parameters[j], shown(value))))
			}
		}
	}
	return strings.Join(lines, "\n"), errors.Join(errs...)
}

func shown(parameter any) string {
	switch parameter.(type) {
	case nil:
		return "NULL"
	case string, timestamp, []byte:
		return "'" + strings.ReplaceAll(asText(parameter), "'", "''") + "'"
	}
	return asText(parameter)
}
