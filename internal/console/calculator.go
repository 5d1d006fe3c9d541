package console

import (
	"fmt"
	"maps"
	"math"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/spillway/spillway/internal/broker"
	"github.com/spillway/spillway/internal/errkind"
	"github.com/spillway/spillway/internal/text"
	"github.com/spillway/spillway/lag"
	"github.com/spillway/spillway/lag/plan"
)

// The calculator is the plan command for the console. Its figures are named and written as that command's
// flags are. It does not need the store, so it works while that is away.

type planAnswer struct {
	plan.Result
	Verdict string       `json:"verdict"`
	Curve   []curvePoint `json:"curve"`
}

type curvePoint struct {
	Seconds float64 `json:"seconds"`
	Lag     float64 `json:"lag"`
}

func servePlan(w http.ResponseWriter, r *http.Request) {
	answer, err := calculate(r)
	respond(w, answer, err)
}

func calculate(r *http.Request) (*planAnswer, error) {
	query, err := parameters(r)
	if err != nil {
		return nil, err
	}
	in, err := parseFigures(query)
	if err != nil {
		return nil, err
	}
	result, err := plan.Calculate(in)
	if err != nil {
		return nil, errkind.Usage("%v", err)
	}
	const steps = 40
	curve := make([]curvePoint, steps+1)
	for i := range curve {
		at := result.Horizon() / steps * float64(i)
		curve[i] = curvePoint{at, result.LagAt(at)}
	}
	estimate := plan.Estimate{Result: result, Known: plan.Known{ProduceRate: true, ConsumerRate: true}}
	return &planAnswer{result, estimate.Verdict(), curve}, nil
}

func parseFigures(query url.Values) (plan.Input, error) {
	in := plan.NewDraft().Input
	in.System = query.Get("system")
	setters := map[string]func(string) error{
		"lag":             setter(&in.Lag, text.ParseCount),
		"produce-rate":    setter(&in.ProduceRate, text.ParseRate),
		"consumer-rate":   setter(&in.ConsumerRate, text.ParseRate),
		"consumers":       setter(&in.Consumers, text.ParseCount),
		"partitions":      setter(&in.Partitions, text.ParseCount),
		"within":          setter(&in.Within, text.ParseDuration),
		"headroom":        setter(&in.Headroom, text.ParseFraction),
		"retention":       setter(&in.Retention, text.ParseDuration),
		"retention-bytes": setter(&in.RetentionBytes, text.ParseSize),
		"message-size":    setter(&in.MessageSize, text.ParseSize),
		"rebalance-pause": setter(&in.RebalancePause, text.ParseDuration),
	}
	for _, name := range slices.Sorted(maps.Keys(query)) {
		switch given := strings.TrimSpace(query.Get(name)); {
		case name == "system":
		case setters[name] == nil:
			return in, errkind.Usage("a plan has no figure %q. It takes system, %s", text.Clip(name, 40), text.List(slices.Sorted(maps.Keys(setters)), 0))
		case given != "":
			if err := setters[name](given); err != nil {
				return in, errkind.Usage("%s: %v", name, err)
			}
		}
	}
	for _, name := range []string{"lag", "produce-rate", "consumer-rate"} {
		if strings.TrimSpace(query.Get(name)) == "" {
			return in, errkind.Usage("give a figure for %s", name)
		}
	}
	return in, nil
}

func setter[T, Parsed int | ~int64 | float64](into *T, parse func(string) (Parsed, error)) func(string) error {
	return func(s string) error {
		parsed, err := parse(s)
		*into = T(parsed)
		return err
	}
}

// formatFigures returns an input's figures as a person would type them, without the optional ones that are zero.
func formatFigures(in plan.Input) map[string]string {
	duration := func(d time.Duration) string {
		if d == 0 {
			return "0"
		}
		return text.Duration(d)
	}
	figures := map[string]string{
		"partitions": fmt.Sprint(in.Partitions), "headroom": fmt.Sprint(in.Headroom), "rebalance-pause": duration(in.RebalancePause),
		"retention-bytes": fmt.Sprint(in.RetentionBytes), "message-size": fmt.Sprint(in.MessageSize),
	}
	maps.DeleteFunc(figures, func(_, figure string) bool { return figure == "0" })
	maps.Copy(figures, map[string]string{
		"lag": fmt.Sprint(in.Lag), "produce-rate": fmt.Sprint(in.ProduceRate), "consumer-rate": fmt.Sprint(in.ConsumerRate),
		"consumers": fmt.Sprint(in.Consumers), "within": duration(in.Within), "retention": duration(in.Retention),
	})
	return figures
}

// measuredFigures returns the figures that a report has measured at the broker of this address.
func measuredFigures(r *lag.Report, address string) map[string]string {
	draft := plan.NewDraft()
	draft.UseReport(r)
	figures := formatFigures(draft.Input)
	figures["produce-rate"] = strings.TrimSuffix(text.Rate(draft.ProduceRate), "/s")
	figures["consumer-rate"] = strings.TrimSuffix(text.Rate(draft.ConsumerRate), "/s")
	// As in plan, the lag of a group that keeps up counts as none, and it handles what arrives. Rounding must not make that less.
	if e, err := draft.Estimate(plan.Overrides{}); err == nil && e.Lag == 0 && r.Lag > 0 && e.EffectiveConsumers > 0 {
		produce, _ := text.ParseRate(figures["produce-rate"]) // It has just been written so.
		figures["lag"], figures["consumer-rate"] = "0", fmt.Sprint(math.Ceil(produce/float64(e.EffectiveConsumers)*1000)/1000)
	}
	figures["system"] = broker.NameOf(address)
	unknown := map[string]bool{
		"produce-rate": !draft.Known.ProduceRate, "consumers": !draft.Known.Consumers, "retention": !draft.Known.Retention,
		"system":        !slices.Contains(plan.Systems(), figures["system"]),
		"consumer-rate": !draft.Known.ConsumerRate || r.ConsumeRateRough, // The form cannot say that it is rough, so the person gives it.
	}
	maps.DeleteFunc(figures, func(name, _ string) bool { return unknown[name] })
	return figures
}

type presetsAnswer struct {
	Presets []preset `json:"presets"`
	Systems []string `json:"systems"`
}

type preset struct {
	Figures map[string]string `json:"figures"`
	Name    string            `json:"name"`
}

func servePresets(w http.ResponseWriter, _ *http.Request) {
	answer := presetsAnswer{Systems: plan.Systems()}
	for _, name := range plan.Presets() {
		in, _ := plan.Preset(name) // Each of its own names is a preset.
		answer.Presets = append(answer.Presets, preset{formatFigures(in), name})
	}
	respond(w, answer, nil)
}
