package cli

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/spf13/pflag"

	"github.com/spillway/spillway/internal/text"
	"github.com/spillway/spillway/lag"
	"github.com/spillway/spillway/lag/plan"
)

// calculator is the plan command for the console: the same figures, read the same way.
type calculator struct{}

// figuresOf sets in to the defaults, and returns its figures by name.
func figuresOf(in *plan.Input) map[string]pflag.Value {
	return map[string]pflag.Value{
		"lag": count(&in.Lag, 0), "produce-rate": perSecond(&in.ProduceRate), "consumer-rate": perSecond(&in.ConsumerRate),
		"consumers": count(&in.Consumers, 1), "partitions": count(&in.Partitions, 0),
		"within": duration(&in.Within, 30*time.Minute), "headroom": fraction(&in.Headroom),
		"retention": duration(&in.Retention, 7*24*time.Hour), "retention-bytes": size(&in.RetentionBytes, 0),
		"message-size": size(&in.MessageSize, 0), "rebalance-pause": duration(&in.RebalancePause, 0),
	}
}

type curvePoint struct {
	Seconds float64 `json:"seconds"`
	Lag     float64 `json:"lag"`
}

func (calculator) Plan(query url.Values) (any, error) {
	in := plan.Input{System: query.Get("system")}
	figures := figuresOf(&in)
	for _, name := range slices.Sorted(maps.Keys(query)) {
		switch given := strings.TrimSpace(query.Get(name)); {
		case name == "system":
		case figures[name] == nil:
			return nil, fmt.Errorf("a plan has no figure %q. It takes system, %s", text.Clip(name, 40), text.List(slices.Sorted(maps.Keys(figures)), 0))
		case given != "":
			if err := figures[name].Set(given); err != nil {
				return nil, fmt.Errorf("%s: %w", name, err)
			}
		}
	}
	for _, name := range []string{"lag", "produce-rate", "consumer-rate"} {
		if strings.TrimSpace(query.Get(name)) == "" {
			return nil, errors.New("give a figure for " + name)
		}
	}
	result, err := plan.Calculate(in)
	if err != nil {
		return nil, err
	}
	const steps = 40
	curve, span := make([]curvePoint, steps+1), cmp.Or(max(orZero(result.CatchUpSeconds), orZero(result.FirstLossSeconds)), 3600)
	for i := range curve {
		at := span / steps * float64(i)
		curve[i] = curvePoint{at, result.LagAt(at)}
	}
	return struct {
		plan.Result
		Verdict string       `json:"verdict"`
		Curve   []curvePoint `json:"curve"`
	}{result, planVerdict(planned{Result: result}, true), curve}, nil
}

// written returns an input's figures as a person would type them, without the optional ones that are zero.
func written(from plan.Input) map[string]string {
	var in plan.Input
	figures, out := figuresOf(&in), map[string]string{}
	in = from
	for name, v := range figures {
		out[name] = v.String()
	}
	for name, n := range map[string]int64{"message-size": in.MessageSize, "retention-bytes": in.RetentionBytes} {
		out[name] = fmt.Sprint(n) // A size flag would round it.
	}
	for _, name := range []string{"partitions", "headroom", "retention-bytes", "message-size", "rebalance-pause"} {
		if out[name] == "0" {
			delete(out, name)
		}
	}
	return out
}

func (calculator) Presets() any {
	var presets []map[string]any
	for _, name := range plan.Presets() {
		in, _ := plan.Preset(name) // Each of its own names is a preset.
		presets = append(presets, map[string]any{"name": name, "figures": written(in)})
	}
	return map[string]any{"presets": presets, "systems": plan.Systems()}
}

func (calculator) Figures(r *lag.Report) map[string]string {
	f := planFigures{known: map[string]bool{"within": true, "message-size": true, "retention-bytes": true}}
	figuresOf(&f.Input)
	f.take(r)
	if f.rough { // The form could not say that it is rough, so the person gives it.
		delete(f.known, "consumer-rate")
	}
	figures := written(f.Input)
	maps.DeleteFunc(figures, func(name, _ string) bool { return !f.known[name] })
	for name, rate := range map[string]float64{"produce-rate": f.ProduceRate, "consumer-rate": f.ConsumerRate} {
		if f.known[name] {
			figures[name] = strings.TrimSuffix(text.Rate(rate), "/s")
		}
	}
	return figures
}
