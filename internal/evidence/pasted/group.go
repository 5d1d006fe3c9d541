package pasted

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/text"
	"github.com/spillway/spillway/lag"
	"github.com/spillway/spillway/source"
)

// group gathers one group's rows.
type group struct {
	report lag.Report
	rows   []row
	// seen holds the table in which each partition was found.
	seen map[queue]int
	// diff is the sum of the differences, negative ones too, as RocketMQ adds them.
	diff int64
}

type queue struct {
	topic, broker string
	number        int32
}

func (p *parser) add(r row) error {
	name := cmp.Or(r.group, p.name)
	g := p.groups[name]
	if g == nil {
		g = &group{report: lag.Report{Group: name}, seen: map[queue]int{}}
		p.groups[name], p.order = g, append(p.order, name)
	}
	if part := r.partition; part != nil {
		q := queue{part.Topic, r.broker, part.Number}
		// RocketMQ cuts long names, so that two topics can look like one.
		cut := r.broker != "" && (len(q.topic) == 32 || len(q.topic) == 64)
		switch table := g.seen[q]; {
		case table == p.table && !cut:
			return fmt.Errorf("partition %d of %s is in the table twice: %w", q.number, text.Safe(q.topic), errDamaged)
		case table != 0 && table != p.table && name == "":
			return errors.New("two tables hold the same partition, and do not name their groups; give one table")
		case table != 0 && table != p.table:
			*g = group{report: lag.Report{Group: name, Notes: []string{"The input describes this group more than once. This is the last."}}, seen: map[queue]int{}}
		}
		g.seen[q] = p.table
		if part.Lag != nil {
			if *part.Lag > maxTotal-p.total {
				return errors.New("the lags are too large to be real")
			}
			p.total, g.diff = p.total+*part.Lag, g.diff+*part.End-*part.Committed
		}
	}
	g.rows, p.last = append(g.rows, r), g
	return nil
}

var rocketTotal = regexp.MustCompile(`^(?:Consume )?(TPS|Diff Total):\s*(-?\d{1,18}(?:[.,]\d+)?)$`)

// trailer reads a line of the totals under RocketMQ's table.
func (g *group) trailer(line string) (isTotal bool, err error) {
	m := rocketTotal.FindStringSubmatch(line)
	if m == nil {
		return false, nil
	}
	if m[1] == "TPS" {
		rate, err := strconv.ParseFloat(strings.Replace(m[2], ",", ".", 1), 64)
		g.report.ConsumeRate = new(max(rate, 0))
		return true, err
	}
	if m[2] != strconv.FormatInt(g.diff, 10) {
		return true, fmt.Errorf("the total is %s, but the rows add up to %d: paste the whole table", m[2], g.diff)
	}
	return true, nil
}

func (g *group) finish(state string, s *summary) lag.Report {
	r := g.report
	brokerOf, spread := map[string]string{}, map[string]bool{}
	for q := range g.seen {
		if other, ok := brokerOf[q.topic]; ok && other != q.broker {
			spread[q.topic] = true
		}
		brokerOf[q.topic] = q.broker
	}
	listed := map[spillway.Partition]source.Member{}
	for _, row := range g.rows {
		for _, p := range row.assigned {
			listed[p] = row.member
		}
	}
	members, owners := map[string]int{}, true
	for _, row := range g.rows {
		owners = owners && row.owners
		if _, ok := members[row.member.ID]; !ok && row.member.ID != "" {
			members[row.member.ID], r.Members = len(r.Members), append(r.Members, row.member)
		}
		if row.partition == nil {
			continue
		}
		p := *row.partition
		if name, ok := strings.CutPrefix(p.Topic, "%RETRY%"); ok && r.Group == "" {
			r.Group = name
		}
		if spread[p.Topic] { // Each broker numbers its own queues.
			p.Topic += "@" + row.broker
		}
		owner, ok := listed[spillway.Partition{Topic: p.Topic, Number: p.Number}]
		if !ok {
			owner = row.member
		}
		p.Member, p.Host = owner.ID, owner.Host
		r.Partitions = append(r.Partitions, p)
	}
	for _, p := range r.Partitions {
		if p.Member != "" {
			m := &r.Members[members[p.Member]]
			m.Assigned = append(m.Assigned, spillway.Partition{Topic: p.Topic, Number: p.Number})
		}
	}
	slices.SortStableFunc(r.Partitions, func(a, b lag.Partition) int {
		return cmp.Or(cmp.Compare(a.Topic, b.Topic), cmp.Compare(a.Number, b.Number))
	})
	if len(r.Members) == 0 || state != "Empty" { // The note may be from an earlier run.
		r.State = state
	}
	switch {
	case s != nil && s.members != nil:
		r.Consumers = s.members
	case (owners && !strings.Contains(state, "Rebalance")) || state == "Empty" || len(r.Members) > 0:
		r.Consumers = new(len(r.Members))
	default:
		r.Notes = append(r.Notes, "The table names no consumer, and does not show whether there are any: their number is not known.")
	}
	if s != nil && s.failed {
		r.Notes = append(r.Notes, "rpk reported an error for the group, so the table may lack partitions.")
	}
	if len(listed) > 0 {
		r.Notes = append(r.Notes, "kafkactl leaves out the members that have no partition, so there may be more consumers.")
	} else if len(r.Members) > 0 && g.rows[0].broker != "" {
		r.Notes = append(r.Notes, "mqadmin shows only the addresses of the consumers that answered, so there may be more consumers.")
	}
	r.Notes = append(r.Notes, offsetNotes(&r)...)
	r.Total()
	return r
}

// offsetNotes tells of the offsets that lie outside their logs, as a measurement of a live broker does.
func offsetNotes(r *lag.Report) (notes []string) {
	var unknown, ahead, expired int64
	for _, p := range r.Partitions {
		switch {
		case p.Lag == nil:
			unknown++
		case *p.Committed > *p.End:
			ahead++
		case p.Start != nil:
			expired += max(0, min(*p.Start, *p.End)-*p.Committed)
		}
	}
	if unknown > 0 {
		notes = append(notes, "The lag leaves out "+text.Plural(unknown, "partition")+" with no offset in the table.")
	}
	if names := r.PastEnd(); len(names) > 0 {
		notes = append(notes, "The group's offset is past the end of "+text.Safe(text.List(names, 5))+". That counts as no lag, but records written below it may never be consumed. "+
			"The log was cut back or created again, or the offset was set by mistake.")
	} else if ahead > 0 {
		notes = append(notes, "The group's offset is a little past the end of "+text.Plural(ahead, "partition")+", which counts as no lag. The tool may have read the two at different moments.")
	}
	if expired > 0 {
		notes = append(notes, "LOST: the lag includes "+text.Plural(expired, "offset")+" that the broker has already deleted.")
	}
	return notes
}
