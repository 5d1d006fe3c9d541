package cli

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/spillway/spillway/internal/errkind"
	"github.com/spillway/spillway/internal/text"
	"github.com/spillway/spillway/lag"
	"github.com/spillway/spillway/lag/plan"
	"github.com/spillway/spillway/source"
)

// planFigures is a plan's input, and where it came from.
type planFigures struct {
	plan.Input
	group string
	// broker is the flags that reach the broker, if one was asked.
	broker string
	// known holds the flags whose values were given, measured or preset.
	known map[string]bool
	// unplaced means that the group has no offset at all while records may wait, so that its lag of 0 is no count.
	unplaced bool
	// rough means that the consumer rate comes from too few commits.
	rough bool
	// hotShare is the hottest partition's measured share of what arrives, or nil.
	hotShare *float64
	notes    []string
}

// planFigures lays a preset, a measurement and the flags over the defaults, in that order.
func (a *app) planFigures(ctx context.Context, o *planFlags) (*planFigures, error) {
	f := &planFigures{Input: o.Input, known: map[string]bool{}}
	if o.preset != "" {
		var err error
		if f.Input, err = plan.Preset(o.preset); err != nil {
			return nil, errkind.Usage("%v", err)
		}
		f.know("lag", "produce-rate", "consumer-rate", "consumers", "partitions", "retention")
		f.note("What was not given or measured is from the preset %s, which is only an example.", text.Safe(o.preset))
	}
	var err error
	switch {
	case o.file != "" && a.settings.typed["broker"]:
		err = errkind.Usage("give -b or --from-file, not both")
	case o.file != "":
		err = a.planFromFile(o.file, f)
	case a.settings.typed["broker"] || a.settings.broker != "" && (a.settings.typed["group"] || !a.settings.given("lag") && o.preset == ""):
		err = a.planFromBroker(ctx, o, f)
	case !a.settings.given("lag") && o.preset == "":
		err = errkind.Usage("say what to plan for: a live group (-b kafka-1:9092 -g GROUP), --from-file FILE, --preset web-events, " +
			"or figures such as --lag 1.2M --produce-rate 2000 --consumer-rate 300 --consumers 8")
	}
	if err != nil {
		return nil, err
	}
	if f.unplaced && !a.settings.given("lag") {
		return nil, errkind.Usage("the group has committed no offset there, so its lag is not known. Check -g and -t, or give --lag")
	}
	for flag, override := range map[string]func(){
		"lag":             func() { f.Lag, f.Age, f.Hottest = o.Lag, 0, nil },
		"produce-rate":    func() { f.ProduceRate = o.ProduceRate },
		"consumer-rate":   func() { f.ConsumerRate, f.rough = o.ConsumerRate, false },
		"consumers":       func() { f.Consumers = o.Consumers },
		"partitions":      func() { f.Partitions = o.Partitions },
		"within":          func() { f.Within = o.Within },
		"headroom":        func() { f.Headroom = o.Headroom },
		"retention":       func() { f.Retention = o.Retention },
		"retention-bytes": func() { f.RetentionBytes = o.RetentionBytes },
		"message-size":    func() { f.MessageSize = o.MessageSize },
		"rebalance-pause": func() { f.RebalancePause = o.RebalancePause },
		"system":          func() { f.System = o.System },
	} {
		if a.settings.given(flag) {
			override()
			f.know(flag)
		}
	}
	if o.hotShare > 0 {
		f.Hottest, f.hotShare = &plan.Partition{Lag: int64(min(float64(f.Lag)*o.hotShare, 1<<62))}, &o.hotShare
	}
	if hot := f.Hottest; hot != nil {
		hot.ProduceRate = f.ProduceRate * *cmp.Or(f.hotShare, new(1/float64(max(f.Partitions, 1))))
		if f.hotShare == nil && f.ProduceRate > 0 {
			f.note("The hottest partition is taken to get an even share of what arrives. If it gets more, give --hot-share.")
		}
		if a.settings.given("consumer-rate") {
			hot.ConsumeRate = 0
		}
	}
	return f, nil
}

func (a *app) planFromBroker(ctx context.Context, o *planFlags, f *planFigures) error {
	src, err := a.open.openSource(ctx, nil, fetchFlags{})
	if err != nil {
		return err
	}
	if _, isLog := src.(source.Log); isLog && a.settings.group == "" {
		return errkind.Usage("name the group with -g. To see all groups: spillway lag %s", a.brokerFlags(src))
	}
	options := lag.Options{Group: a.settings.group, Topics: a.settings.topics, Sample: o.sample}
	if a.settings.given("produce-rate") && a.settings.given("consumer-rate") && !a.settings.given("sample") {
		options.Sample = 0
	}
	if options.Sample > 0 {
		a.out.notify("Watching the backlog for " + text.Duration(options.Sample) + ".")
	}
	report, err := lag.Measure(ctx, src, options)
	if err != nil {
		return err
	}
	if strings.Contains(a.settings.broker, "://") {
		scheme := schemeOf(strings.TrimSpace(a.settings.broker))
		for _, system := range plan.Systems() {
			if strings.HasPrefix(scheme, system) || system == "rabbitmq" && strings.HasPrefix(scheme, "amqp") {
				f.System = system
			}
		}
	}
	f.broker = a.brokerFlags(src)
	f.take(report)
	if !f.known["retention"] && !a.settings.given("retention") && (f.System == "rabbitmq" || f.System == "redis") { // These keep a message for ever, unless told otherwise.
		f.Retention = 0
		f.know("retention")
		f.note("No limit by time or length was measured, and none is taken to apply. If waiting messages can expire or be trimmed, give --retention.")
	}
	if report.AtLeast && !a.settings.given("lag") {
		rate := orZero(report.ProduceRate)
		if a.settings.given("produce-rate") {
			rate = o.ProduceRate
		}
		if rate <= 0 {
			return errkind.Usage("at least %s wait, and the broker does not count the rest. Give --lag, or the --produce-rate at which they arrived", text.Plural(report.Lag, "record"))
		}
		f.Lag, f.Hottest = max(report.Lag, int64(min(rate*f.Age.Seconds(), 1<<62))), nil
		f.note("The lag is an estimate: the produce rate times the oldest record's age, and no less than the %s that were counted. If you know it, give --lag.", text.Count(report.Lag))
		return nil
	}
	if !slices.ContainsFunc([]string{"lag", "produce-rate", "consumer-rate"}, a.settings.given) {
		f.excuseCommits(report)
	}
	return nil
}

// take uses all that a report has measured.
func (f *planFigures) take(r *lag.Report) {
	f.group, f.Lag, f.Partitions = r.Group, r.Lag, len(r.Partitions)
	f.know("lag", "partitions")
	f.unplaced = !measured(r) && slices.ContainsFunc(r.Partitions, func(p lag.Partition) bool { return p.End == nil || *p.End > orZero(p.Start) })
	f.notes = append(f.notes, r.Notes...)
	if r.AgeSeconds != nil {
		f.Age = fromSeconds(*r.AgeSeconds)
	}
	if r.ProduceRate != nil {
		f.ProduceRate = max(0, *r.ProduceRate)
		f.know("produce-rate")
	}
	working := 0
	if r.Consumers != nil {
		f.Consumers, working = *r.Consumers, *r.Consumers
		f.know("consumers")
	}
	if r.ConsumeRate != nil && (working > 0 || *r.ConsumeRate > 0) {
		if working == 0 {
			f.Consumers, working = 1, 1
			f.note("The offsets move, but no member is named, so the whole group counts as one consumer.")
		}
		// The system's own ceiling says how many of them share the measured rate.
		now, _ := plan.Calculate(plan.Input{System: f.System, Consumers: working, Partitions: f.Partitions, Within: time.Hour})
		f.ConsumerRate = max(0, *r.ConsumeRate) / float64(max(now.EffectiveConsumers, 1))
		f.rough = r.ConsumeRateRough
		f.know("consumer-rate")
	} else if growth := r.GrowthRate; growth != nil && *growth < 0 {
		f.note("The backlog itself falls by %s, and at that pace is gone in %s.", text.Rate(-*growth), text.Span(float64(r.Lag)/-*growth))
	}
	if r.RecordBytes != nil {
		f.MessageSize = int64(math.Ceil(*r.RecordBytes))
	}
	f.takeRetention(r)
	if len(r.Partitions) > 1 && r.Lag > 0 {
		p := slices.MaxFunc(r.Partitions, func(x, y lag.Partition) int { return cmp.Compare(orZero(x.Lag), orZero(y.Lag)) })
		f.Hottest = &plan.Partition{Name: fmt.Sprintf("%s:%d", p.Topic, p.Number), Lag: orZero(p.Lag), ConsumeRate: max(0, orZero(p.ConsumeRate))}
		if p.ProduceRate != nil && orZero(r.ProduceRate) > 0 {
			f.hotShare = new(max(0, *p.ProduceRate) / *r.ProduceRate)
		}
	}
}

// excuseCommits takes the lag between two commits as none. A group that keeps up consumes
// just what arrives, and the formulas would have it never catch up.
func (f *planFigures) excuseCommits(r *lag.Report) {
	const secondsOfWork, noise = 6, 0.1
	produce, consume := orZero(r.ProduceRate), orZero(r.ConsumeRate)
	if produce > 0 && float64(r.Lag) <= consume*secondsOfWork && math.Abs(consume-produce) <= produce*noise {
		f.Lag, f.Hottest, f.ConsumerRate = 0, nil, f.ConsumerRate*produce/consume
		f.note("The lag of %s is no more than lies between two commits, and is taken as none. A group that keeps up shows "+
			"the rate of what arrives, not what it could do: for that, give --consumer-rate.", text.Count(r.Lag))
	}
}

// takeRetention uses the strictest limits of the topics that have a backlog.
func (f *planFigures) takeRetention(r *lag.Report) {
	var seconds []float64
	var bytes []int64
	for _, t := range r.Topics {
		if t.Lag == 0 && r.Lag > 0 {
			continue
		}
		if t.RetentionSeconds != nil {
			f.Retention = 0
			f.know("retention")
		}
		if orZero(t.RetentionSeconds) > 0 {
			seconds = append(seconds, *t.RetentionSeconds)
		}
		if orZero(t.RetentionBytes) > 0 {
			bytes = append(bytes, *t.RetentionBytes)
		}
	}
	if len(seconds) > 0 {
		f.Retention = fromSeconds(slices.Min(seconds))
	}
	if len(r.Topics) > 1 {
		f.note("The figures add up %d topics, and use the strictest retention. To plan for one, give -t.", len(r.Topics))
	}
	if len(bytes) == 0 {
		return
	}
	var stored, records int64
	for _, p := range r.Partitions {
		if p.StoredBytes != nil && p.Start != nil && p.End != nil {
			stored, records = stored+*p.StoredBytes, records+*p.End-*p.Start
		}
	}
	if records > 0 && stored > 0 { // The limit counts bytes as the broker stores them, compressed.
		f.MessageSize = (stored + records - 1) / records
	}
	if f.MessageSize == 0 {
		f.note("The topic also keeps only %s a partition, and no record's size is known: give --retention-bytes and --message-size.", text.Bytes(slices.Min(bytes)))
		return
	}
	f.RetentionBytes = slices.Min(bytes)
}

func (f *planFigures) know(flags ...string) {
	for _, flag := range flags {
		f.known[flag] = true
	}
}

func (f *planFigures) note(format string, args ...any) {
	f.notes = append(f.notes, fmt.Sprintf(format, args...))
}

func (f *planFigures) assumptions() []string {
	list := []string{}
	for _, a := range [][2]string{
		{"produce-rate", "Nothing more is taken to arrive: give --produce-rate."},
		{"consumer-rate", "A consumer's rate is unknown, and taken as 0: give --consumer-rate."},
		{"consumers", "There is taken to be one consumer: give --consumers."},
		{"retention", "Retention is taken as 7d, which may be more than the broker keeps: give --retention."},
	} {
		if !f.known[a[0]] {
			list = append(list, a[1])
		}
	}
	if !f.known["partitions"] {
		if one, _ := plan.Calculate(plan.Input{System: f.System, Consumers: 2, Partitions: 1, Within: time.Hour}); one.IdleConsumers > 0 {
			list = append(list, "Every consumer is taken to get work: give --partitions.")
		}
	}
	return append(list, f.notes...)
}

func fromSeconds(s float64) time.Duration {
	return time.Duration(min(max(s, 0), 9e9) * float64(time.Second))
}

func orZero[T any](p *T) (v T) {
	if p != nil {
		v = *p
	}
	return v
}
