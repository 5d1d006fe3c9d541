package plan

import (
	"fmt"
	"math"
	"time"

	"github.com/samber/lo"

	"github.com/spillway/spillway/internal/text"
)

// Option is one way to deal with a backlog, and how that ends.
type Option struct {
	Name string `json:"name"`
	// CatchUpSeconds is nil if the group never catches up. It is also nil for drain, where the target sets the pace,
	// and for recover where a consumer's rate is 0, which may stand for one that is not known.
	CatchUpSeconds *float64 `json:"catch_up_seconds"`
	Risk           Risk     `json:"risk"`
	// Consumers is the group's size with this option. For recover it is the number of catch-up partitions, each with one consumer.
	Consumers int    `json:"consumers"`
	Detail    string `json:"detail"`
	// CatchUpWithArrivalsSeconds is as in [Result].
	CatchUpWithArrivalsSeconds *float64 `json:"catch_up_with_arrivals_seconds"`
}

func (s system) options(in Input, now Result) []Option {
	options := []Option{wait(now), s.addConsumers(in, now), s.raiseRetention(in, now), s.drain(in, now)}
	if s.name == "kafka" {
		options = append(options, s.recoverOption(in, now))
	}
	return options
}

func option(name string, r Result, format string, args ...any) Option {
	return Option{name, r.CatchUpSeconds, r.Risk, r.Consumers, fmt.Sprintf(format, args...), r.CatchUpWithArrivalsSeconds}
}

func wait(now Result) Option {
	switch {
	case now.NetDrainRate < 0:
		return option("wait", now, "The lag grows by %s.", text.Rate(-now.NetDrainRate))
	case now.Lag == 0:
		return option("wait", now, "Nothing waits.")
	case now.NetDrainRate == 0:
		return option("wait", now, "The lag stays as it is.")
	}
	return option("wait", now, "The lag falls by %s.", text.Rate(now.NetDrainRate))
}

func (s system) addConsumers(in Input, now Result) Option {
	const name = "add_consumers"
	switch {
	case now.NeededConsumers == nil:
		return option(name, now, "No number of consumers helps while each consumes nothing.")
	case *now.NeededConsumers <= int64(now.EffectiveConsumers):
		return option(name, now, "None are needed to catch up within %s.", text.Duration(in.Within))
	case now.EffectiveConsumers == s.ceiling(in):
		return option(name, now, "No help: each %s has its consumer already.", s.unit)
	}
	in.Consumers = int(min(*now.NeededConsumers, int64(s.ceiling(in))))
	most := ""
	if now.ExceedsPartitions {
		most = ", the most that can work"
	}
	return option(name, s.figures(in), "Go from %s to %s%s, if what they call can take the load.", count(now.Consumers), count(in.Consumers), most)
}

func (s system) raiseRetention(in Input, now Result) Option {
	const name = "raise_retention"
	switch {
	case now.RetentionSeconds == nil:
		return option(name, now, "No limit is in reach.")
	case now.Risk == Healthy:
		return option(name, now, "Not needed.")
	case now.CatchUpSeconds == nil:
		return option(name, now, "Only buys time. Raise %s.", s.retention)
	}
	// The next whole hour that makes the plan healthy.
	hours := math.Floor((max(now.limitAge, lo.FromPtr(now.LagAgeSeconds))+*now.CatchUpSeconds)/warningFrom/3600) + 1
	if hours > 24*365 {
		return option(name, now, "Only buys time: more than a year would be needed.")
	}
	to := text.Duration(time.Duration(hours) * time.Hour)
	if in.RetentionBytes > 0 {
		rate := in.ProduceRate / float64(max(in.Partitions, 1))
		if now.Hottest != nil {
			rate = max(rate, now.Hottest.ProduceRate)
		}
		to += " and " + text.Bytes(int64(min(hours*3600*rate*float64(in.MessageSize), 1<<62))) + " a partition"
	}
	now.Risk = Healthy
	return option(name, now, "Keep at least %s, if there is room: %s.", to, s.retention)
}

func (s system) drain(in Input, now Result) Option {
	if in.Lag == 0 {
		return option("drain", now, "Nothing waits.")
	}
	detail := fmt.Sprintf("Stop the consumers, and stage the backlog out of retention's reach. To end within %s, a replay must deliver %s.",
		text.Duration(in.Within), text.Rate(float64(in.Lag)/in.Within.Seconds()))
	if in.ProduceRate > 0 {
		detail += fmt.Sprintf(" That leaves the %s that still arrive to the restarted consumers.", text.Rate(in.ProduceRate))
	}
	in.Lag, in.Hottest = 0, nil
	after := s.figures(in)
	if after.NetDrainRate < 0 {
		detail += " They then fall behind again, unless they get faster."
	}
	after.CatchUpSeconds, after.CatchUpWithArrivalsSeconds = nil, nil
	return option("drain", after, "%s", detail)
}

func (s system) warnings(in Input, r Result) []string {
	list := []string{}
	warn := func(format string, args ...any) { list = append(list, fmt.Sprintf(format, args...)) }
	units := text.Plural(int64(in.Partitions), s.unit)
	if r.RetentionSeconds != nil && r.Lag > 0 && r.limitAge >= *r.RetentionSeconds {
		warn("The backlog is already past the %s limit of retention: its oldest records can go at any moment, or have gone.", r.RetentionLimit)
	} else if r.RetentionLimit == "time" && r.Lag > 0 && r.ConsumeRate == 0 && r.ProduceRate == 0 {
		warn("Nothing is consumed, so the oldest waiting record expires in %s at the latest.", text.Span(*r.RetentionSeconds-r.limitAge))
	}
	if r.LagAgeSeconds == nil && r.RetentionSeconds != nil {
		warn("Nothing is produced, so the backlog's age is unknown, and the share of retention leaves it out.")
	}
	if worse := r.arrivalsWarning(); worse != "" {
		warn("%s", worse)
	}
	if r.IdleConsumers > 0 {
		warn("%s of %s consumers get no work: only one reads each of the %s.", count(r.IdleConsumers), count(in.Consumers), units)
	}
	if r.ExceedsPartitions {
		warn("%s consumers are needed, but %s give work to only %s. Make each consumer faster, or drain, and replay with a worker for each key.",
			text.Count(*r.NeededConsumers), units, count(in.Partitions))
	}
	if r.CatchUpSeconds != nil && r.Lag > 0 {
		if hot := r.Hottest; hot != nil && (hot.CatchUpSeconds == nil || *hot.CatchUpSeconds > *r.CatchUpSeconds*1.1) {
			warn("The hottest %s %s even with a consumer to itself. More consumers cannot help it.", s.unit, describeCatchUp(hot.CatchUpSeconds))
		} else if n := r.EffectiveConsumers; s.unit != "" && n > 0 && in.Partitions%n != 0 {
			most := in.Partitions/n + 1
			share := float64(most) / float64(in.Partitions)
			warn("%s do not divide evenly among %s consumers. If they are alike, a consumer with %s of them %s.",
				units, count(n), count(most), describeCatchUp(catchUp(float64(in.Lag)*share, net(in.ConsumerRate, in.ProduceRate*share), r.pause)))
		}
	}
	if need := in.ConsumerRate * float64(in.MessageSize); s.readLimit > 0 && in.Partitions > 0 && need*float64(r.EffectiveConsumers) > s.readLimit*float64(in.Partitions) {
		warn("This rate cannot be reached: a %s gives at most %s of this size.", s.unit, text.Rate(s.readLimit/float64(in.MessageSize)))
	}
	return list
}

func describeCatchUp(catchUp *float64) string {
	if catchUp == nil {
		return "never catches up"
	}
	return "takes " + text.Span(*catchUp)
}

func count(n int) string { return text.Count(int64(n)) }
