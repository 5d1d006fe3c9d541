package lag

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/samber/lo"

	"github.com/spillway/spillway/internal/text"
	"github.com/spillway/spillway/source"
)

// The shares of retention at which a backlog is a warning and a danger, and the time left that is a danger too.
const (
	retentionWarning = 0.6
	retentionDanger  = 0.8
	littleTime       = time.Hour
)

func (d *diagnosis) dataLost() {
	var ranges []string
	var lost int64
	for _, p := range d.report.Partitions {
		if p.Committed != nil && *p.Committed < *p.Start {
			lost += *p.Start - *p.Committed
			ranges = append(ranges, fmt.Sprintf("%s offsets %d to %d", p.id(), *p.Committed, *p.Start-1))
		}
	}
	if lost > 0 {
		d.add(WeightLoss+5, "data_lost",
			fmt.Sprintf("The broker deleted %s before the group had committed them: %s.", text.Plural(lost, "offset"), list(ranges)),
			"Only their producer can send those records again. A consumer that finds its offset gone may jump to the end, and skip the rest too. "+
				"Copy the rest now, which moves no offset and records what was lost:", d.command("drain", "--copy-only"))
	}
	ahead := d.partitionsWhere(func(p *Partition) bool { return p.Committed != nil && *p.Committed > *p.End })
	if len(ahead) > 0 {
		p := ahead[0]
		d.add(WeightLoss+4, "data_lost",
			fmt.Sprintf("The group's offset is past the end of %s: in %s it is %d, and the log ends at %d. The log was cut back or created again, or the offset was set by mistake.",
				names(ahead), text.Safe(p.id().String()), *p.Committed, *p.End),
			"Records written below that offset may never be consumed. Stop the application, and reset the group's offsets to where it should go on.", "")
	}
}

// retentionUse is how near one partition's oldest waiting record is to being deleted.
type retentionUse struct {
	partition *Partition
	// used is the share of the limit, and left the seconds until the first loss, or infinity.
	used, left float64
	evidence   string
	raised     source.Retention
}

func (e retentionUse) weight() int {
	switch {
	case e.used >= retentionDanger || e.left < littleTime.Seconds() && e.used >= retentionWarning/2:
		return WeightLoss
	case e.used >= retentionWarning:
		return WeightStopped + 6
	case e.left < littleTime.Seconds():
		return WeightSymptom + 1
	}
	return 0
}

func (d *diagnosis) retentionUses(p *Partition, t Topic) (all []retentionUse) {
	// ageRate is the share of each second by which the oldest record ages.
	ageRate, growth := 0.0, lo.FromPtr(p.ProduceRate)-lo.FromPtr(p.ConsumeRate)
	switch {
	case d.withoutMembers() || p.ConsumeRate != nil && *p.ConsumeRate == 0 && lo.FromPtr(d.consumers[p.Member].rate) == 0:
		ageRate = 1
	case lo.FromPtr(d.report.GrowthRate) > 0 && lo.FromPtr(d.report.ProduceRate) > 0:
		ageRate = *d.report.GrowthRate / *d.report.ProduceRate
	}
	if limit := lo.FromPtr(t.RetentionSeconds); limit > 0 && p.AgeSeconds != nil {
		e := retentionUse{partition: p, used: *p.AgeSeconds / limit, left: math.Inf(1)}
		if ageRate > 0 {
			e.left = max(0, limit-*p.AgeSeconds) / ageRate
		}
		e.evidence = fmt.Sprintf("The oldest waiting record of %s is %s old, and records are kept for %s", text.Safe(p.id().String()), seconds(*p.AgeSeconds), seconds(limit))
		e.raised.Time = time.Duration(min(9e9, math.Ceil(max(2*limit, 2**p.AgeSeconds, limit+24*3600)))) * time.Second
		all = append(all, e)
	}
	bytes, sized := p.waitingBytes()
	if limit := lo.FromPtr(t.RetentionBytes); limit > 0 && sized {
		recordSize := float64(*p.StoredBytes) / float64(*p.End-*p.Start)
		e := retentionUse{partition: p, used: bytes / float64(limit), left: math.Inf(1)}
		if ageRate > 0 && growth > 0 {
			e.left = max(0, float64(limit)-bytes) / (recordSize * growth)
		}
		e.evidence = fmt.Sprintf("About %s wait in %s, and a partition keeps %s", text.Bytes(int64(bytes)), text.Safe(p.id().String()), text.Bytes(limit))
		if t.Tiered {
			e.evidence += ", tiered storage included"
		}
		e.raised.Bytes = int64(min(4*max(float64(limit), bytes), 1<<62))
		all = append(all, e)
	}
	return all
}

func (d *diagnosis) retentionRisk() {
	limits := lo.KeyBy(d.report.Topics, func(t Topic) string { return t.Name })
	var worst retentionUse
	for _, p := range slices.Concat(d.unsure, d.behind) {
		for _, e := range d.retentionUses(p, limits[p.Topic]) {
			if e.weight() > 0 && (worst.partition == nil || e.weight() > worst.weight() || e.weight() == worst.weight() && e.used > worst.used) {
				worst = e
			}
		}
	}
	if worst.partition == nil {
		return
	}
	evidence := worst.evidence + ": " + percent(worst.used) + " of the limit."
	switch {
	case worst.used >= 1:
		evidence += " The broker may delete waiting records at any moment."
	case !math.IsInf(worst.left, 1):
		evidence += " At these rates the broker may start to delete waiting records in " + seconds(worst.left) + "."
	}
	next, command := "Copy the backlog now, which moves no offset and lets the application run:", d.command("drain", "--copy-only")
	if _, isLog := d.src.(source.Log); !isLog {
		next, command = "Raise the queue's retention, or stage the backlog now:", d.command("drain")
	}
	if adviser, ok := d.src.(source.Adviser); ok {
		next = "Buy time first. If the broker's disks are full, stage the backlog with spillway drain. If they have room, raise the retention:"
		command = adviser.RetentionCommand(worst.partition.Topic, worst.raised)
	}
	d.add(worst.weight(), "retention_risk", evidence, next, command)
}

// openTransaction looks for a transaction that holds the group up. Short ones are open all the time, and do no harm.
func (d *diagnosis) openTransaction(ctx context.Context) {
	blockedIn := d.partitionsWhere(func(p *Partition) bool {
		first := d.first().positions[p.id()].extent
		// A group that is past the stable offset reads uncommitted records, and does not wait.
		return p.Stable != nil && first != nil && first.End == *p.Stable && first.Written > first.End && lo.FromPtr(p.Committed) <= *p.Stable
	})
	if len(blockedIn) == 0 {
		return
	}
	worst := slices.MaxFunc(blockedIn, func(a, b *Partition) int { return cmp.Compare(*a.End-*a.Stable, *b.End-*b.Stable) })
	open := &source.Transaction{}
	if transactor, ok := d.src.(source.Transactor); ok {
		found, err := transactor.OpenTransaction(ctx, worst.id())
		switch {
		case err != nil:
			d.note("The owner of the open transaction is not known: %s.", text.Safe(err.Error()))
		case found == nil:
			return // It has just ended.
		default:
			open = found
		}
	}
	lasted, atLeast := d.span(), "at least "
	if !open.Started.IsZero() && time.Since(open.Started) > lasted {
		lasted, atLeast = time.Since(open.Started), ""
	}
	blocked := lo.SumBy(blockedIn, func(p *Partition) int64 { return *p.End - *p.Stable })
	if lasted < minSample {
		d.unsure = append(d.unsure, blockedIn...)
		return
	}
	evidence := fmt.Sprintf("A transaction%s has been open in %s for %s%s, from offset %d. Consumers that read only committed records cannot reach %s in %s.",
		lo.Ternary(open.Producer == "", "", " of "+open.Producer), text.Safe(worst.id().String()), atLeast, seconds(lasted.Seconds()), *worst.Stable, text.Plural(blocked, "later offset"), names(blockedIn))
	next := "Have its producer commit or abort, or restart it. Neither more consumers nor a drain can pass it."
	if open.Timeout > 0 {
		next += " The broker aborts it " + text.Duration(open.Timeout) + " after its start."
	}
	weight := WeightStopped + 7
	if 2*blocked < d.report.Lag { // Most of the lag has another cause.
		weight = WeightNote + 5
	}
	d.add(weight, "open_transaction", evidence, next+lo.Ternary(open.Command == "", "", " To see it:"), open.Command)
}
