package plan

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/samber/lo"

	"github.com/spillway/spillway/internal/text"
	"github.com/spillway/spillway/lag"
)

// Overrides are figures that the caller knows better than a preset or a report does.
// Each replaces the field of the same name in [Input], unless it is nil.
type Overrides struct {
	System                            *string
	Lag, RetentionBytes, MessageSize  *int64
	ProduceRate, ConsumerRate         *float64
	Consumers, Partitions             *int
	Within, Retention, RebalancePause *time.Duration
	Headroom                          *float64
	// HotShare, if above 0, is the hottest partition's share of the lag and of what arrives: 0.4 is 40%.
	HotShare float64
}

// Estimate is a plan, with what it had to assume.
type Estimate struct {
	// Group is the report's, or empty.
	Group string `json:"group,omitempty"`
	Result
	// ConsumeRateRough means that the consume rate, and all that follows from it, rests on too few commits.
	ConsumeRateRough bool `json:"consume_rate_rough,omitempty"`
	// Assumptions are sentences on what was neither given nor measured.
	Assumptions []string `json:"assumptions"`
	Known       Known    `json:"-"`
	// PastEnd names the partitions in which the group's offset is past the end of the log. The plan leaves them out.
	PastEnd []string `json:"past_end,omitempty"`
	// Deleted counts the offsets of the lag that the broker no longer has.
	Deleted int64 `json:"deleted,omitempty"`
}

// Estimate makes a plan of the draft with the overrides, and leaves the draft as it is. It fails for a
// figure that is out of range, and where neither the report nor the overrides say how many records wait.
func (d Draft) Estimate(o Overrides) (Estimate, error) {
	d.notes = slices.Clone(d.notes)
	if d.report != nil {
		if err := d.fillGaps(o); err != nil {
			return Estimate{}, err
		}
	}
	d.override(o)
	d.setHottest(o)
	if d.RetentionBytes > 0 && d.MessageSize == 0 {
		return Estimate{}, errors.New("--retention-bytes needs --message-size, such as --message-size 1KB")
	}
	result, err := Calculate(d.Input)
	if err != nil {
		return Estimate{}, err
	}
	result.Room = d.room(o)
	e := Estimate{Group: lo.FromPtr(d.report).Group, Result: result, ConsumeRateRough: d.rough, Assumptions: d.assumptions(), Known: d.Known}
	if d.report != nil && o.Lag == nil {
		e.PastEnd = d.report.PastEnd()
		for _, p := range d.report.Partitions {
			if p.Committed != nil && p.Start != nil {
				e.Deleted += max(0, *p.Start-*p.Committed)
			}
		}
	}
	if e.Deleted > 0 || len(e.PastEnd) > 0 { // Records are being lost, whatever the formulas say of the rest.
		e.Risk, e.RiskReason = Danger, lo.Ternary(e.Deleted > 0, "The broker has already deleted part of the lag.", "The group's offset is past the end of a partition, so it may skip records.")
		for i, o := range e.Options {
			if o.Name == "wait" {
				e.Options[i].Risk = Danger
			}
		}
	}
	return e, nil
}

// fillGaps deals with what the report could not measure, and the overrides do not give.
func (d *Draft) fillGaps(o Overrides) error {
	r := d.report
	if !d.Known.Retention && o.Retention == nil && systems[d.System].keepsForever {
		d.Retention, d.Known.Retention = 0, true
		d.note("No limit by time or length was measured, and none is taken to apply. If waiting messages can expire or be trimmed, give --retention.")
	}
	if r.Consumers == nil && lo.FromPtr(r.ConsumeRate) > 0 && lo.FromPtr(o.Consumers) > 0 { // The measured rate is that of them all.
		sys, _ := d.system() // Calculate refuses an unknown one.
		d.ConsumerRate /= float64(min(*o.Consumers, sys.ceiling(d.Input)))
		d.notes = slices.DeleteFunc(d.notes, func(note string) bool { return note == asOneConsumer })
	}
	switch {
	case o.Lag != nil:
	case r.AtLeast:
		rate := lo.FromPtr(cmp.Or(o.ProduceRate, r.ProduceRate))
		if rate <= 0 {
			return fmt.Errorf("at least %s wait, and the broker does not count the rest. Give --lag, or the --produce-rate at which they arrived", text.Plural(r.Lag, "record"))
		}
		d.Lag, d.Hottest = max(r.Lag, int64(min(rate*d.Age.Seconds(), 1<<62))), nil
		d.note("The lag is an estimate: the produce rate times the oldest record's age, and no less than the %s that were counted. If you know it, give --lag.", text.Count(r.Lag))
	case r.Lag == 0 && len(r.PastEnd()) > 0:
		return fmt.Errorf("the group's offset is past the end of %s, so its lag is not known, and records written below that offset may never be consumed. "+
			"Stop the application, and reset the group's offsets to where it should go on. To plan for that backlog, give --lag", text.Safe(text.List(r.PastEnd(), 5)))
	case lagUnknown(r):
		return errors.New("the group has committed no offset there, so its lag is not known. Check -g and -t, or give --lag")
	case o.ProduceRate == nil && o.ConsumerRate == nil && keepsUp(r): // By the formulas, it would never catch up.
		d.Lag, d.Hottest = 0, nil
		d.ConsumerRate = d.ConsumerRate * *r.ProduceRate / *r.ConsumeRate
		d.note("The lag of %s is no more than lies between two commits, and is taken as none. A group that keeps up shows "+
			"the rate of what arrives, not what it could do: for that, give --consumer-rate.", text.Count(r.Lag))
	}
	return nil
}

// lagUnknown reports whether the group has no offset at all while records may wait, so that its lag of 0 is no count.
func lagUnknown(r *lag.Report) bool {
	hasOffset := func(p lag.Partition) bool { return p.Lag != nil }
	mayHaveRecords := func(p lag.Partition) bool { return p.End == nil || *p.End > lo.FromPtr(p.Start) }
	return !slices.ContainsFunc(r.Partitions, hasOffset) && slices.ContainsFunc(r.Partitions, mayHaveRecords)
}

// keepsUp reports whether the group consumes just what arrives, with no more lag than builds up between two commits.
func keepsUp(r *lag.Report) bool {
	const secondsOfWork, noise = 6, 0.1
	produce, consume := lo.FromPtr(r.ProduceRate), lo.FromPtr(r.ConsumeRate)
	return produce > 0 && float64(r.Lag) <= consume*secondsOfWork && math.Abs(consume-produce) <= produce*noise
}

func (d *Draft) override(o Overrides) {
	if o.Lag != nil { // The age and the hottest partition were those of another backlog.
		d.Lag, d.Age, d.Hottest = *o.Lag, 0, nil
	}
	if o.ProduceRate != nil {
		d.ProduceRate, d.Known.ProduceRate = *o.ProduceRate, true
	}
	if o.ConsumerRate != nil {
		d.ConsumerRate, d.Known.ConsumerRate, d.rough = *o.ConsumerRate, true, false
	}
	if o.Consumers != nil {
		d.Consumers, d.Known.Consumers = *o.Consumers, true
	}
	if o.Partitions != nil {
		d.Partitions, d.Known.Partitions = *o.Partitions, true
	}
	if o.Retention != nil {
		d.Retention, d.Known.Retention = *o.Retention, true
	}
	d.System = *cmp.Or(o.System, &d.System)
	d.Within = *cmp.Or(o.Within, &d.Within)
	d.Headroom = *cmp.Or(o.Headroom, &d.Headroom)
	d.RetentionBytes = *cmp.Or(o.RetentionBytes, &d.RetentionBytes)
	d.MessageSize = *cmp.Or(o.MessageSize, &d.MessageSize)
	d.RebalancePause = *cmp.Or(o.RebalancePause, &d.RebalancePause)
}

// setHottest gives the hottest partition its share of the final produce rate.
func (d *Draft) setHottest(o Overrides) {
	if o.HotShare > 0 {
		d.Hottest, d.hotShare = &Partition{Lag: int64(min(float64(d.Lag)*o.HotShare, 1<<62))}, &o.HotShare
	}
	if d.Hottest == nil {
		return
	}
	hot := *d.Hottest
	hot.ProduceRate = d.ProduceRate * *cmp.Or(d.hotShare, new(1/float64(max(d.Partitions, 1))))
	if d.hotShare == nil && d.ProduceRate > 0 {
		d.note("The hottest partition is taken to get an even share of what arrives. If it gets more, give --hot-share.")
	}
	if o.ConsumerRate != nil {
		hot.ConsumeRate = 0
	}
	d.Hottest = &hot
}

func (d *Draft) assumptions() []string {
	list := []string{}
	unless := func(known bool, assumption string) {
		if !known {
			list = append(list, assumption)
		}
	}
	sys, _ := d.system() // Calculate has accepted it.
	unless(d.Known.ProduceRate, "Nothing more is taken to arrive: give --produce-rate.")
	unless(d.Known.ConsumerRate, "A consumer's rate is unknown, and taken as 0: give --consumer-rate.")
	unless(d.Known.Consumers, "There is taken to be one consumer: give --consumers.")
	unless(d.Known.Retention, "Retention is taken as 7d, which may be more than the broker keeps: give --retention.")
	unless(d.Known.Partitions || sys.unit == "", "Every consumer is taken to get work: give --partitions.")
	return append(list, d.notes...)
}

// Conclusive reports whether the group's consume rate is known. If it is not, the catch-up
// time, the risk and the options rest on a rate of 0, and showing them would be a false alarm.
func (e Estimate) Conclusive() bool {
	return e.Known.ConsumerRate || e.Known.Consumers && e.Consumers == 0
}

// Verdict says in a sentence or two how the backlog ends. It is for people, and its words may change.
func (e Estimate) Verdict() string {
	verdict := "The application " + e.outcome()
	if e.Group != "" {
		verdict = "Group " + text.Safe(e.Group) + " " + e.outcome()
	}
	if e.Conclusive() && !e.Known.ProduceRate && e.CatchUpSeconds != nil {
		verdict += " That is if nothing more arrives."
	}
	if len(e.PastEnd) > 0 {
		verdict += " That leaves out " + text.Safe(text.List(e.PastEnd, 5)) + ", where its offset is past the end of the log, and must be reset."
	}
	if e.Deleted > 0 {
		verdict += " The broker has already deleted " + text.Plural(e.Deleted, "offset") + " of the lag."
	}
	if e.ConsumeRateRough {
		verdict += " That is rough, since the sample saw too few commits: give a longer --sample, or --consumer-rate."
	}
	return verdict
}

func (e Estimate) outcome() string {
	switch {
	case !e.Conclusive():
		return "is " + text.Plural(e.Lag, "record") + " behind. For its catch-up time, give --consumer-rate."
	case e.FirstLossSeconds != nil && *e.FirstLossSeconds == 0:
		return "never catches up at these rates, and is at the limit of retention now."
	case e.FirstLossSeconds != nil:
		return "never catches up at these rates. The first records expire unread in " + text.Span(*e.FirstLossSeconds) + "."
	case e.CatchUpSeconds == nil:
		return "never catches up at these rates."
	case e.Lag == 0:
		return "has no backlog, and keeps up."
	case e.Hottest != nil && e.Hottest.CatchUpSeconds == nil:
		return "is fast enough in all, but its hottest partition never catches up at these rates."
	case e.Hottest != nil && *e.Hottest.CatchUpSeconds > *e.CatchUpSeconds*1.1:
		return "catches up only when its hottest partition does, in " + text.Span(*e.Hottest.CatchUpSeconds) + " at best."
	}
	outcome := "catches up in " + text.Span(*e.CatchUpSeconds) + " at these rates"
	if longer := e.CatchUpWithArrivalsSeconds; longer != nil && text.Span(*longer) != text.Span(*e.CatchUpSeconds) {
		outcome += ", or " + text.Span(*longer) + " with what arrives during the rebalance pause"
	}
	return outcome + "."
}
