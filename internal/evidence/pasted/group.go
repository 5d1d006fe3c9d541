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

func (g *group) finish(state string) lag.Report {
	r := g.report
	brokerOf, spread := map[string]string{}, map[string]bool{}
	for q := range g.seen {
		if other, ok := brokerOf[q.topic]; ok && other != q.broker {
			spread[q.topic] = true
		}
		brokerOf[q.topic] = q.broker
	}
	members, owners, unknown := map[string]int{}, true, int64(0)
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
		p.Member, p.Host = row.member.ID, row.member.Host
		if p.Member != "" {
			m := &r.Members[members[p.Member]]
			m.Assigned = append(m.Assigned, spillway.Partition{Topic: p.Topic, Number: p.Number})
		}
		if p.Lag == nil {
			unknown++
		}
		r.Partitions = append(r.Partitions, p)
	}
	slices.SortStableFunc(r.Partitions, func(a, b lag.Partition) int {
		return cmp.Or(cmp.Compare(a.Topic, b.Topic), cmp.Compare(a.Number, b.Number))
	})
	if len(r.Members) == 0 || state != "Empty" { // The note may be from an earlier run.
		r.State = state
	}
	if (owners && state != "PreparingRebalance") || state == "Empty" || len(r.Members) > 0 {
		r.Consumers = new(len(r.Members))
	}
	if unknown > 0 {
		r.Notes = append(r.Notes, "The lag leaves out "+text.Plural(unknown, "partition")+" with no offset in the table.")
	}
	r.Total()
	return r
}
