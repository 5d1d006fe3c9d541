package lag

import (
	"fmt"
	"math"
	"slices"

	"github.com/samber/lo"

	"github.com/spillway/spillway/internal/text"
)

// verdict is the last rule. It says what the rates alone show.
func (d *diagnosis) verdict() {
	r := d.report
	switch {
	case d.has("no_consumers"):
	case d.staysBehind() && r.GrowthRate == nil:
		d.inconclusive(WeightSymptom, d.backlog()+".")
	case d.staysBehind():
		d.slowConsumers()
	case len(d.behind) > 0:
		d.add(WeightClear, "healthy", fmt.Sprintf("%s, but the group is catching up: %s. That takes about %s more.", d.backlog(), d.rates(), seconds(d.catchUp())),
			"Wait. To follow it:", d.command("lag", "--watch"))
	case len(d.unsure) > 0:
		d.inconclusive(WeightNote+9, d.backlog()+".")
	case r.Lag > 0 && r.Lag == lagOf(d.phantoms):
		d.add(WeightClear, "phantom_lag",
			fmt.Sprintf("The lag of %s in %s holds no record: those offsets are transaction markers, or aborted or compacted records.", text.Count(r.Lag), names(d.phantoms)),
			"Nothing waits, and there is nothing to drain. If this set off an alert, raise its threshold, or alert on age.", "")
	case !slices.ContainsFunc(r.Partitions, func(p Partition) bool { return p.Lag != nil }) && len(r.Partitions) > 0:
		d.add(WeightNote+9, "inconclusive", "The group has committed no offset there, so the broker cannot tell how far it has read.",
			"It may be new, or stuck in its first batch, or keep its offsets elsewhere. A consumer's log tells which:", d.command("diagnose", "--log", "FILE"))
	case len(d.withoutOffset()) > 0:
		d.add(WeightNote+9, "inconclusive", "The group has committed no offset for "+names(d.withoutOffset())+", so the broker cannot tell whether the records there wait. It keeps up elsewhere.",
			"A consumer may be stuck in its first batch there, or have begun after those records. Its log tells which:", d.command("diagnose", "--log", "FILE"))
	case r.AtLeast:
		d.add(WeightNote+9, "inconclusive", "The count of the backlog stopped before the end, so more may wait than the "+text.Count(r.Lag)+" found.",
			"Watch for longer:", d.command("diagnose", "--sample", "1m"))
	case d.uncounted():
		d.add(WeightNote+9, "inconclusive", "No backlog waits for a consumer, but what the consumers hold unacknowledged was not counted, and may be one.",
			"To see what is missing for that count:", d.command("doctor"))
	default:
		d.healthy()
	}
}

// uncounted reports whether a queue's consumers may hold messages that are no part of the lag.
func (s *sample) uncounted() bool {
	for _, m := range s.last().positions {
		if b := m.backlog; b != nil && s.group == "" && b.InFlight == nil && lo.FromPtr(b.Consumers) > 0 {
			return true
		}
	}
	return false
}

// withoutOffset returns the partitions that have records, and no offset of the group.
func (d *diagnosis) withoutOffset() []*Partition {
	return d.partitionsWhere(func(p *Partition) bool { return p.Lag == nil && lo.FromPtr(p.End) > lo.FromPtr(p.Start) })
}

func (d *diagnosis) rates() string {
	r := d.report
	switch {
	case r.ProduceRate != nil && r.ConsumeRate != nil && (*r.ProduceRate > *r.ConsumeRate) == (*r.GrowthRate > 0):
		return fmt.Sprintf("it consumes %s while %s arrive", d.roughly()+perSecond(*r.ConsumeRate), perSecond(*r.ProduceRate))
	case *r.GrowthRate < 0:
		return "the backlog falls by " + d.roughly() + perSecond(-*r.GrowthRate)
	case *r.GrowthRate > 0:
		return "the backlog grows by " + d.roughly() + perSecond(*r.GrowthRate)
	}
	return "the backlog does not fall"
}

// roughly goes before a rate that follows from the consume rate.
func (d *diagnosis) roughly() string { return lo.Ternary(d.report.ConsumeRateRough, "roughly ", "") }

func (d *diagnosis) healthy() {
	evidence := "Nothing waits."
	switch r := d.report; {
	case r.Lag > 0 && d.group == "":
		evidence = "The consumers keep up: the " + text.Plural(r.Lag, "message") + " there now are new, in flight or delayed."
	case r.Lag > 0 && !d.isLog():
		evidence = "The group keeps up: the " + text.Plural(r.Lag, "message") + " there now are new or in flight."
	case r.Lag > 0:
		evidence = "The group keeps up: it has consumed all that it could read " + d.length() + " ago. Its lag is " + text.Count(r.Lag) + "."
	case d.withoutMembers():
		evidence = "Nothing waits, but nothing is consuming either."
	}
	if lo.FromPtr(d.report.ProduceRate) > 0 {
		evidence += " Records arrive at " + perSecond(*d.report.ProduceRate) + "."
	}
	d.add(WeightClear, "healthy", evidence, "There is nothing to do.", "")
}

func (d *diagnosis) inconclusive(weight int, known string) {
	if d.has("open_transaction", "rebalancing") {
		return
	}
	why := fmt.Sprintf("A sample of %s is too short to tell whether the group keeps up, since commits usually come every %s.", d.length(), text.Duration(commitEvery))
	longer := goodSample
	switch {
	case len(d.readings) == 1:
		why = "One look is too short a sample to tell whether the consumers keep up."
	case !d.isLog():
		why = "A sample of " + d.length() + " is too short to tell whether the consumers keep up."
	case d.span() >= minSample:
		why = fmt.Sprintf("Those offsets did not move in %s. That is too short to tell a stall from an application that commits every 30s, as some do.", d.length())
		longer = rareCommits + commitEvery
	}
	d.add(weight, "inconclusive", known+" "+why, "Watch for longer:", d.command("diagnose", "--sample", text.Duration(longer)))
}

// notMoving returns the partitions that are behind, did not move, and are not already reported as stuck.
func (d *diagnosis) notMoving() []*Partition {
	stuck := d.stuckPartitions()
	return slices.DeleteFunc(slices.Clone(d.behind), func(p *Partition) bool {
		return p.Committed == nil || d.consumedIn(p.id()) > 0 || slices.Contains(stuck, p)
	})
}

func (d *diagnosis) slowConsumers() {
	r := d.report
	if stuck := d.stuckPartitions(); len(stuck) == len(d.behind) {
		return
	}
	evidence := fmt.Sprintf("%s. %s: %s", d.backlog(), lo.Ternary(d.group == "", "The consumers are behind", "The group is behind"), d.rates())
	if catchUp := d.catchUp(); math.IsInf(catchUp, 1) {
		evidence += ", so at these rates it never catches up."
	} else {
		evidence += ", so it catches up in " + lo.Ternary(r.AtLeast, "no less than ", "about ") + seconds(catchUp) + "."
	}
	switch working := len(d.consumers); {
	case r.ConsumeRate == nil:
	case *r.ConsumeRate == 0:
		evidence += " Nothing was " + lo.Ternary(d.isLog(), "committed", "acknowledged") + " in " + d.length() + ": the consumers have stalled, or a batch takes them longer than that."
	case r.ConsumeRateRough:
		evidence += " The sample was too short to be sure of that."
	case d.consumers[""] == nil && d.stableAssignment():
		evidence += fmt.Sprintf(" With %s at work, each takes about %s a record.", text.Plural(int64(working), "member"), seconds(float64(working) / *r.ConsumeRate))
	}
	if still := d.notMoving(); len(still) > 0 && lo.FromPtr(r.ConsumeRate) > 0 {
		evidence += " The backlog in " + names(still) + " did not move. A consumer that is busy with another partition explains that; one that is stuck there never catches up."
	}
	if d.earlierRate > 0 && !d.has("producer_spike") {
		evidence += " Before the backlog, " + perSecond(d.earlierRate) + " arrived in " + text.Safe(d.topic) + "."
	}
	d.add(WeightSymptom+3, "slow_consumers", evidence,
		"Find out what they wait for: diagnose --pid, --threads, --log and --probe each help. If it is a slow dependency, more consumers only add to its load. "+
			"To compare waiting, more consumers and a drain:", d.command("plan"))
}
