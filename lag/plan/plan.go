// Package plan works out when a group catches up, how many consumers that
// takes, and whether retention deletes records first. It is arithmetic on
// steady rates, and touches no broker.
//
// [Calculate] takes figures that are all known. A [Draft] gathers them from a
// lag report, and says what it had to assume.
package plan

import (
	"cmp"
	"math"

	"github.com/samber/lo"
)

// Risk says how near a backlog comes to losing records.
type Risk string

// The risks, by the share of retention that the backlog uses.
const (
	Healthy Risk = "healthy" // Below 0.6.
	Warning Risk = "warning" // Below 0.8.
	Danger  Risk = "danger"  // From 0.8, or the group never catches up.
)

const warningFrom, dangerFrom = 0.6, 0.8

// Result is a plan. A nil number has no value, such as a time that never comes. No number is NaN or infinite.
type Result struct {
	System       string  `json:"system"`
	Lag          int64   `json:"lag"`
	ProduceRate  float64 `json:"produce_rate"`
	ConsumerRate float64 `json:"consumer_rate"`
	Consumers    int     `json:"consumers"`
	Partitions   int     `json:"partitions"`

	// LagAgeSeconds is nil where records wait, nothing is produced and no age was measured.
	LagAgeSeconds      *float64 `json:"lag_age_seconds"`
	EffectiveConsumers int      `json:"effective_consumers"`
	IdleConsumers      int      `json:"idle_consumers"`
	ConsumeRate        float64  `json:"consume_rate"`
	NetDrainRate       float64  `json:"net_drain_rate"`
	CatchUpSeconds     *float64 `json:"catch_up_seconds"`
	// NeededConsumers is nil where there is work and a consumer's rate is zero.
	NeededConsumers *int64 `json:"needed_consumers"`
	// ExceedsPartitions means that the system cannot give work to that many.
	ExceedsPartitions bool `json:"exceeds_partitions"`

	// RetentionSeconds is the tighter limit, and RetentionLimit says which that is: time, size or none.
	RetentionSeconds *float64 `json:"retention_seconds"`
	RetentionLimit   string   `json:"retention_limit"`
	// RetentionLag is the lag at which records begin to expire. It is nil if lag cannot grow to a limit.
	RetentionLag     *float64 `json:"retention_lag"`
	RetentionUsed    *float64 `json:"retention_used"`
	Risk             Risk     `json:"risk"`
	FirstLossSeconds *float64 `json:"first_loss_seconds"`
	// BacklogBytes is nil where the message size is unknown.
	BacklogBytes *float64 `json:"backlog_bytes"`
	Room

	Hottest *Hottest `json:"hottest_partition"`
	// Options are wait, add_consumers, raise_retention, drain and, on Kafka, recover, in that order.
	Options []Option `json:"options"`
	// Warnings are sentences on this backlog, and Advice on its system.
	Warnings []string `json:"warnings"`
	Advice   []string `json:"advice"`

	// CatchUpWithArrivalsSeconds also works off what arrives during the rebalance pause, which CatchUpSeconds leaves out.
	CatchUpWithArrivalsSeconds *float64 `json:"catch_up_with_arrivals_seconds"`
	// RiskReason says why the risk is what it is. It is for people, and its words may change.
	RiskReason string `json:"risk_reason"`

	pause float64
	// limitAge is the backlog's age as RetentionLimit counts it, and left the seconds that it lacks to the nearest limit.
	limitAge, left float64
}

// Hottest is the partition with the most lag, on a system that gives a partition to one consumer.
type Hottest struct {
	Partition
	// CatchUpSeconds is the time that it takes with a consumer to itself. More consumers cannot shorten it.
	CatchUpSeconds *float64 `json:"catch_up_seconds"`
}

// Calculate makes a plan. It fails only for an input that is out of range.
func Calculate(in Input) (Result, error) {
	sys, err := in.system()
	if err := cmp.Or(err, in.check()); err != nil {
		return Result{}, err
	}
	r := sys.figures(in)
	r.RiskReason, r.Room = r.riskReason(), roomFor(in.Lag, float64(in.MessageSize), nil)
	r.Options, r.Warnings, r.Advice = sys.options(in, r), sys.warnings(in, r), append([]string{}, sys.advice...)
	return r, nil
}

// LagAt returns the lag after so many seconds. It holds still during the rebalance pause, as the catch-up time assumes.
func (r Result) LagAt(seconds float64) float64 {
	if r.NetDrainRate > 0 {
		seconds = max(0, seconds-r.pause)
	}
	return max(0, float64(r.Lag)-r.NetDrainRate*seconds)
}

// Horizon returns the seconds that a chart of [Result.LagAt] should span: until the lag ends or records expire, or else an hour.
func (r Result) Horizon() float64 {
	return cmp.Or(max(lo.FromPtr(r.CatchUpSeconds), lo.FromPtr(r.FirstLossSeconds)), 3600)
}

func (s system) figures(in Input) Result {
	lag := float64(in.Lag)
	r := Result{System: s.name, Lag: in.Lag, ProduceRate: in.ProduceRate, ConsumerRate: in.ConsumerRate,
		Consumers: in.Consumers, Partitions: in.Partitions, pause: in.RebalancePause.Seconds()}
	switch {
	case in.Lag == 0:
		r.LagAgeSeconds = new(0.0)
	case in.Age > 0:
		r.LagAgeSeconds = new(in.Age.Seconds())
	case in.ProduceRate > 0:
		r.LagAgeSeconds = new(lag / in.ProduceRate)
	}
	r.EffectiveConsumers = min(in.Consumers, s.ceiling(in))
	r.IdleConsumers = in.Consumers - r.EffectiveConsumers
	r.ConsumeRate = float64(r.EffectiveConsumers) * in.ConsumerRate
	r.NetDrainRate = net(r.ConsumeRate, in.ProduceRate)
	r.CatchUpSeconds = catchUp(lag, r.NetDrainRate, r.pause)
	r.CatchUpWithArrivalsSeconds = catchUp(lag+in.ProduceRate*r.pause, r.NetDrainRate, r.pause)

	if needed := (in.ProduceRate + lag/in.Within.Seconds()) * (1 + in.Headroom); needed == 0 {
		r.NeededConsumers = new(int64(0))
	} else if in.ConsumerRate > 0 {
		r.NeededConsumers = new(int64(min(math.Ceil(needed/in.ConsumerRate*(1-roundOff)), 1e18)))
		r.ExceedsPartitions = *r.NeededConsumers > int64(s.ceiling(in))
	}
	if in.MessageSize > 0 {
		r.BacklogBytes = new(lag * float64(in.MessageSize))
	}
	if hot := in.Hottest; hot != nil && s.unit != "" {
		r.Hottest = &Hottest{*hot, catchUp(float64(hot.Lag), net(max(in.ConsumerRate, hot.ConsumeRate), hot.ProduceRate), r.pause)}
	}
	r.findLimit(in)
	r.findRisk()
	return r
}

// roundOff is the error of float arithmetic, which must not add a consumer or turn never into a billion years.
const roundOff = 1e-12

func net(consume, produce float64) float64 {
	if math.Abs(consume-produce) <= produce*roundOff {
		return 0
	}
	return consume - produce
}

func catchUp(lag, net, pause float64) *float64 {
	switch {
	case net > 0:
		return new(lag/net + pause)
	case net == 0 && lag == 0:
		return new(0.0)
	}
	return nil
}

// findLimit picks the limit that the backlog reaches first. While none is reached and the group catches
// up, it picks the one with the largest share used, so that a second limit never lowers the risk.
func (r *Result) findLimit(in Input) {
	r.RetentionLimit = "none"
	consider := func(kind string, seconds, age float64) {
		worse := r.RetentionSeconds == nil || seconds-age < r.left
		if worse {
			r.left = seconds - age
		}
		if r.RetentionSeconds != nil && r.CatchUpSeconds != nil && r.left > 0 {
			worse = (age+*r.CatchUpSeconds)/seconds > (r.limitAge+*r.CatchUpSeconds) / *r.RetentionSeconds
		}
		if worse {
			r.RetentionLimit, r.RetentionSeconds, r.limitAge = kind, &seconds, age
		}
	}
	if in.Retention > 0 {
		consider("time", in.Retention.Seconds(), lo.FromPtr(r.LagAgeSeconds))
	}
	if in.RetentionBytes == 0 || in.ProduceRate == 0 {
		return
	}
	// A size limit counts records, however old they are, and a hot partition reaches it first.
	records := float64(in.RetentionBytes) / float64(in.MessageSize)
	consider("size", records*float64(max(in.Partitions, 1))/in.ProduceRate, float64(in.Lag)/in.ProduceRate)
	if hot := r.Hottest; hot != nil && hot.ProduceRate > 0 {
		consider("size", records/hot.ProduceRate, float64(hot.Lag)/hot.ProduceRate)
	}
}

func (r *Result) findRisk() {
	if limit := r.RetentionSeconds; limit != nil {
		if r.ProduceRate > 0 {
			r.RetentionLag = new(max(0, float64(r.Lag)+r.left*r.ProduceRate))
		}
		if r.NetDrainRate < 0 {
			r.FirstLossSeconds = new(max(0, r.left) / (1 - r.ConsumeRate/r.ProduceRate))
		}
		if r.CatchUpSeconds != nil {
			r.RetentionUsed = new((r.limitAge + *r.CatchUpSeconds) / *limit)
		}
	} else if r.CatchUpSeconds != nil {
		r.RetentionUsed = new(0.0)
	}
	r.Risk = riskOf(r.RetentionUsed)
}
