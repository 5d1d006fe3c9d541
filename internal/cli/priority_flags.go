package cli

import (
	"errors"
	"strconv"
	"strings"
	"time"

	"github.com/samber/lo"
	"github.com/spf13/pflag"

	"github.com/spillway/spillway/internal/text"
	"github.com/spillway/spillway/replay"
)

// priorityFlags are the names of those that addPriorities adds.
var priorityFlags = []string{"first", "fresh-first", "tenant", "max-age", "retry-dead"}

// addPriorities adds the flags for what goes first. Each sets its field only if it is given.
func addPriorities(f *pflag.FlagSet, p *replay.Priorities) {
	f.StringArrayVar(&p.First, "first", nil, "send records for which `EXPR` is true first, with the earlier ones of their keys; may repeat, in falling priority")
	f.VarPF(value[*bool]{&p.FreshFirst, "bool", parseSwitch, func(on *bool) string { return strconv.FormatBool(lo.FromPtr(on)) }},
		"fresh-first", "", "send records that arrive now first, with the earlier ones of their keys; =false turns it off").NoOptDefVal = "true"
	f.Var(optional(&p.Tenant, "EXPR", expressionOrNone), "tenant", "give each value of `EXPR` a fair share of the calls, and its own breaker and Retry-After")
	f.Var(optional(&p.MaxAge, "duration", func(s string) (*time.Duration, error) {
		age, err := text.ParseDurationOrNone(s)
		return &age, err
	}), "max-age", "filter records that are older when their turn comes, or none")
	f.Var(optional(&p.RetryDead, "durations", text.ParseDurationsOrNone), "retry-dead", "redrive a dead letter after each of these waits, such as 5m,1h, and then leave it; or none")
}

// optional is a flag without a default, which is shown as it was written.
func optional[T any](into *T, kind string, parse func(string) (T, error)) value[T] {
	var written string
	return value[T]{into, kind, func(s string) (T, error) {
		written = s
		return parse(s)
	}, func(T) string { return written }}
}

func parseSwitch(s string) (*bool, error) {
	on, err := strconv.ParseBool(s)
	if err != nil && !text.IsNone(s) {
		return nil, errors.New("write true or false")
	}
	return &on, nil
}

// expressionOrNone refuses an empty one, which is more likely a shell variable that is not set than a wish to remove it.
func expressionOrNone(s string) (*string, error) {
	if strings.TrimSpace(s) == "" {
		return &s, errors.New("write an expression, or none")
	}
	return &s, nil
}
