package lag

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/samber/lo"

	"github.com/spillway/spillway/internal/text"
	"github.com/spillway/spillway/source"
)

// Findings is [Diagnose] for a report of one moment, such as one made from a table of the broker's own tool. It asks
// no broker, and never finds the group healthy. Its commands have BROKER in the place of an address.
func (r *Report) Findings() []Finding {
	moment := *r
	moment.Partitions = slices.Clone(r.Partitions)
	for i, p := range moment.Partitions {
		if p.Lag == nil || p.Committed == nil || p.End == nil {
			moment.Partitions[i].Committed = nil
		} else if !p.pastEnd() {
			moment.Partitions[i].Committed = new(min(*p.Committed, *p.End))
		}
		moment.Partitions[i].Start = new(lo.FromPtr(p.Start))
	}
	group := source.Group{Members: r.Members, Rebalancing: strings.Contains(r.State, "Rebalance")}
	d := &diagnosis{sample: &sample{group: r.Group, report: &moment, readings: []reading{{group: group}}}, flags: "-b BROKER"}
	if r.Group == "" {
		d.flags += " -g GROUP"
	}
	d.dataLost()
	d.rebalancing()
	d.noConsumers()
	if !d.has("data_lost", "no_consumers") {
		d.add(WeightNote+9, "inconclusive", d.knownLag()+" One moment does not show whether the group keeps up.",
			"Compare a later table, or add the consumer's --log or --threads. Where the broker can be reached, watch it:", d.command("diagnose"))
	}
	return Rank(d.findings)
}

func (d *diagnosis) knownLag() string {
	known := d.partitionsWhere(func(p *Partition) bool { return p.Lag != nil })
	switch {
	case len(known) == 0:
		return "The group has committed no offset there, so its lag is not known."
	case len(known) == 1 || d.report.Lag == 0:
		return d.backlog() + "."
	}
	most := slices.MaxFunc(known, func(a, b *Partition) int { return cmp.Compare(*a.Lag, *b.Lag) })
	return fmt.Sprintf("%s. Of %s, %s has the most: %s.", d.backlog(), text.Plural(int64(len(known)), "partition"),
		text.Safe(most.id().String()), percent(float64(*most.Lag)/float64(d.report.Lag)))
}
