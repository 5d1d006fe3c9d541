package lag

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"github.com/samber/lo"

	"github.com/spillway/spillway/internal/text"
	"github.com/spillway/spillway/source"
)

func (d *diagnosis) noConsumers() {
	if !d.withoutMembers() || d.report.Lag == lagOf(d.phantoms) && len(d.withoutOffset()) == 0 {
		return
	}
	evidence := "Nothing is consuming"
	if d.group != "" && !d.isLog() {
		evidence = "Group " + text.Safe(d.group) + " has no live consumer"
	} else if d.group != "" {
		evidence = "Group " + text.Safe(d.group) + " has no members"
		if d.span() >= minSample {
			evidence += ", and its offsets did not move in " + d.length()
		}
	}
	evidence += "."
	if d.report.Lag > 0 {
		evidence += " " + d.backlog() + "."
	}
	if rate := lo.FromPtr(d.report.ProduceRate); rate > 0 {
		evidence += " More arrive at " + perSecond(rate) + "."
	}
	if d.isLog() && d.span() < minSample {
		d.note("An application that assigns itself partitions is no member. Only a sample of %s or more would see it commit.", text.Duration(minSample))
	}
	d.add(WeightStopped+4, "no_consumers", evidence,
		"Start the application, or find out from its log why it stopped. If it cannot take the backlog, stage that, to replay at your own pace:", d.command("drain"))
}

// rebalances counts the readings at which the group was rebalancing or had changed, and the runs of them.
func (d *diagnosis) rebalances() (readings, runs int) {
	same := func(a, b source.Member) bool { return a.ID == b.ID && slices.Equal(a.Assigned, b.Assigned) }
	stable := true
	for i, r := range d.readings {
		rebalancing := r.group.Rebalancing || i > 0 && !slices.EqualFunc(d.readings[i-1].group.Members, r.group.Members, same)
		if rebalancing {
			readings++
			if stable {
				runs++
			}
		}
		stable = !rebalancing
	}
	return readings, runs
}

// stableAssignment reports whether the partitions kept their owners, without which no member can be blamed.
func (d *diagnosis) stableAssignment() bool {
	readings, _ := d.rebalances()
	return readings == 0
}

func (d *diagnosis) rebalancing() {
	readings, runs := d.rebalances()
	if runs == 0 {
		return
	}
	seen := map[string]bool{}
	for _, r := range d.readings {
		for _, m := range r.group.Members {
			seen[m.ID] = true
		}
	}
	evidence := "The group is rebalancing now. One look cannot tell whether it keeps doing so."
	if len(d.readings) > 1 {
		evidence = fmt.Sprintf("The group rebalanced %s in %s, and was unsettled at %d of %d looks. It had %s in that time, and has %d now.",
			lo.Ternary(runs == 1, "once", fmt.Sprintf("%d times", runs)), d.length(), readings, len(d.readings), text.Plural(int64(len(seen)), "different member"), len(d.report.Members))
	}
	if runs == 1 && (2*readings < len(d.readings) || len(d.behind) == 0 && d.span() < minSample) {
		d.add(WeightNote+4, "rebalancing", evidence, "One rebalance is normal in a deployment. To see whether it goes on:", d.command("diagnose", "--sample", "1m"))
		return
	}
	d.add(WeightStopped+5, "rebalancing", evidence,
		"Find out why members leave: restarts, or a batch that outlasts the time allowed between polls (then take fewer records a poll). "+
			"More consumers would make it worse. A consumer's log tells which:", d.command("diagnose", "--log", "FILE"))
}

func (d *diagnosis) owner(p *Partition) string {
	if p.Member == "" {
		return "its consumer"
	}
	return "member " + text.Clip(text.Safe(p.Member), 80) + lo.Ternary(p.Host == "", "", " on "+text.Safe(p.Host))
}

// stuckPartitions returns those that do not move, for no good reason. A consumer
// that is busy with another of its backlogs has one, since it takes them in turn.
func (d *diagnosis) stuckPartitions() (stuck []*Partition) {
	if d.span() < minSample || !d.stableAssignment() || d.withoutMembers() {
		return nil
	}
	busy, stalled := map[string]bool{}, map[string]bool{}
	for _, p := range d.behind {
		busy[p.Member] = busy[p.Member] || d.consumedIn(p.id()) > 0
	}
	for _, p := range d.behind {
		if !busy[p.Member] && p.Committed != nil && *p.Committed >= *p.Start {
			stuck, stalled[p.Member] = append(stuck, p), true
		}
	}
	// Where every one of several members stands still, what they share is to blame.
	if len(stalled) > 1 && len(stalled) == len(d.consumers) && lo.FromPtr(d.report.ConsumeRate) == 0 {
		return nil
	}
	slices.SortStableFunc(stuck, func(a, b *Partition) int { return cmp.Compare(lo.FromPtr(b.AgeSeconds), lo.FromPtr(a.AgeSeconds)) })
	return stuck
}

func (d *diagnosis) stuck() {
	stuck := d.stuckPartitions()
	if len(stuck) == 0 {
		return
	}
	p := stuck[0]
	evidence := fmt.Sprintf("%s stayed at offset %d for all of %s, with a lag of %s.", text.Safe(p.id().String()), *p.Committed, d.length(), text.Count(*p.Lag))
	if p.Member == "" && len(d.consumers) > 1 {
		d.add(WeightStopped, "stuck_partition", evidence+" No member is assigned to "+names(stuck)+".",
			"Check that the application still subscribes to that topic, and to all its partitions. To leave an old topic out, name the others with -t.", "")
		return
	}
	if p.Member != "" {
		evidence += " Its owner is " + d.owner(p) + "."
	}
	if len(stuck) > 1 {
		evidence += " Also at a standstill: " + names(stuck[1:]) + "."
	}
	if rate := lo.FromPtr(d.report.ConsumeRate); rate > 0 {
		evidence += " The rest of the group moves at " + perSecond(rate) + "."
	}
	evidence += " A batch that takes longer than the sample would look the same."
	if len(stuck) > 1 && lo.FromPtr(d.report.ConsumeRate) == 0 {
		evidence += " So would a consumer that hangs on something else, and then no record is to blame: its log or a thread dump tells which."
	}
	if head := d.heads[p.id()].Records; len(head) > 0 {
		evidence += " The first record not committed is this one, and the culprit may be a little after it:\n" + quote(head[0])
	}
	if _, skips := d.src.(source.EpochLog); skips {
		d.add(WeightStopped-1, "stuck_partition", evidence,
			"Look for that offset in the consumer's log. If that record keeps failing, stop the application and skip it: it becomes a dead letter, and the application goes on with the next. "+
				"Later records of its key go on without it. If the culprit is further on, give its offset, and skip says how to reach it.", d.skipOf(p))
		return
	}
	d.add(WeightStopped-1, "stuck_partition", evidence,
		"Look for that offset in the consumer's log. If that record keeps failing, stop the application and move just that record into the store; the application then goes on with the next. "+
			"Later records of its key overtake it. If the culprit is further on, raise --max-records to reach it.",
		d.drainOf(p, "--max-records", "1"))
}

// slowHost compares the members that are behind with the others. One that keeps up can do at least what it has done.
func (d *diagnosis) slowHost() {
	if !d.staysBehind() || !d.stableAssignment() || len(d.consumers) < 2 || d.consumers[""] != nil {
		return
	}
	behind := lo.SliceToMap(d.behind, func(p *Partition) (string, bool) { return p.Member, true })
	var rates []float64
	for _, c := range d.consumers {
		since := lo.SumBy(c.partitions, func(p *Partition) float64 { return d.sinceOnset(p, p.Committed) })
		if c.rate == nil {
			return
		}
		if behind[c.member] {
			since = 0
		}
		rates = append(rates, max(*c.rate, since))
	}
	slices.Sort(rates)
	usual := rates[len(rates)/2]
	slow, fast := map[string]bool{}, map[string]bool{}
	var slowest *consumer
	var lag int64
	for _, id := range slices.Sorted(maps.Keys(d.consumers)) {
		c := d.consumers[id]
		if !behind[id] || *c.rate == 0 || *c.rate > usual/2.5 {
			fast[c.host] = true
			continue
		}
		slow[c.host] = true
		lag += lagOf(c.partitions)
		if slowest == nil || *c.rate < *slowest.rate {
			slowest = c
		}
	}
	if slowest == nil {
		return
	}
	evidence := fmt.Sprintf("The slowest is %s, with %s: it consumes %s, where another manages %s. Slow members hold %s of the lag.",
		d.owner(slowest.partitions[0]), names(slowest.partitions), lo.Ternary(slowest.rough, "roughly ", "")+perSecond(*slowest.rate), perSecond(usual), percent(float64(lag)/float64(d.report.Lag)))
	if fast[slowest.host] {
		evidence += " Another member on that host is not slow, so suspect the process, or its records."
	} else {
		evidence += " Slow hosts: " + list(slices.Sorted(maps.Keys(slow))) + "."
	}
	d.add(WeightCause-4, "slow_host", evidence,
		"Restart that consumer, or stop it so that the others take its partitions. To see first what it waits for, run on its host:", "spillway diagnose --pid PID")
}

func (d *diagnosis) idleConsumers() {
	var idle []string
	for _, m := range d.report.Members {
		if len(m.Assigned) == 0 {
			idle = append(idle, text.Clip(cmp.Or(m.ClientID, m.ID), 60)+lo.Ternary(m.Host == "", "", " on "+m.Host))
		}
	}
	if len(idle) == 0 || len(idle) == len(d.report.Members) || !d.stableAssignment() {
		return
	}
	evidence := fmt.Sprintf("%d of the %d members %s no partition, and so no work: %s. The group reads %s.",
		len(idle), len(d.report.Members), text.Verb(int64(len(idle)), "has", "have"), list(idle), text.Plural(int64(len(d.report.Partitions)), "partition"))
	if !d.staysBehind() {
		d.add(WeightNote, "idle_consumers", evidence, "They do no harm, but more consumers would add no speed.", "")
		return
	}
	d.add(WeightCause-8, "idle_consumers", evidence+" "+d.backlog()+".",
		"More consumers will not help, and new partitions would take none of the waiting records. A drain and replay can work on many keys of one partition at once. To compare the options:", d.command("plan"))
}
