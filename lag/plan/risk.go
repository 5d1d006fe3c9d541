package plan

import (
	"fmt"
	"math"

	"github.com/samber/lo"

	"github.com/spillway/spillway/internal/text"
)

// riskOf returns the risk of a backlog that uses this share of retention. Without a share, it never catches up.
func riskOf(used *float64) Risk {
	switch {
	case used == nil || *used >= dangerFrom:
		return Danger
	case *used >= warningFrom:
		return Warning
	}
	return Healthy
}

// riskReason says why the plan has its risk.
func (r Result) riskReason() string {
	rates := fmt.Sprintf("The consumers handle %s, and %s arrive", text.Rate(r.ConsumeRate), text.Rate(r.ProduceRate))
	switch {
	case r.NetDrainRate < 0:
		return rates + ", so the lag grows by " + text.Rate(-r.NetDrainRate) + "."
	case r.CatchUpSeconds == nil:
		return rates + ", so the lag never falls."
	case r.RetentionSeconds == nil:
		return "No limit of retention is in reach."
	case r.Lag == 0 && r.Risk == Healthy:
		return "Nothing waits."
	}
	threshold := map[Risk]string{
		Healthy: "A warning begins at " + percent(warningFrom),
		Warning: "A warning begins at " + percent(warningFrom) + ", and danger at " + percent(dangerFrom),
		Danger:  "Danger begins at " + percent(dangerFrom),
	}[r.Risk]
	return fmt.Sprintf("The backlog's age (%s) and its catch-up (%s) take %s of retention (%s by %s). %s.",
		text.Span(r.limitAge), text.Span(*r.CatchUpSeconds), percent(*r.RetentionUsed), text.Span(*r.RetentionSeconds), r.RetentionLimit, threshold)
}

// arrivalsWarning says so if what arrives during the rebalance pause makes the risk worse than the formula has it.
func (r Result) arrivalsWarning() string {
	if r.RetentionSeconds == nil || r.CatchUpWithArrivalsSeconds == nil {
		return ""
	}
	used := (r.limitAge + *r.CatchUpWithArrivalsSeconds) / *r.RetentionSeconds
	if riskOf(&used) == r.Risk {
		return ""
	}
	return fmt.Sprintf("With what arrives during the rebalance pause, the backlog takes %s of retention, which is %s.", percent(used), lo.Ternary(riskOf(&used) == Danger, "danger", "a warning"))
}

// percent rounds down, since rounding up could contradict the risk.
func percent(share float64) string {
	switch {
	case share > 0 && share < 0.01:
		return "under 1%"
	case share > 10:
		return "over 1,000%"
	}
	return fmt.Sprintf("%.0f%%", math.Floor(share*100+1e-9))
}
