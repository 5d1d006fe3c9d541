package lag

import (
	"slices"
	"time"

	"github.com/samber/lo"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/text"
)

const (
	// commitEvery is how often consumers usually commit, and minSample is a sample that cannot miss such a commit.
	commitEvery = 5 * time.Second
	minSample   = 6 * time.Second
	// goodSample sees two commits, which give a rate that does not depend on when it began.
	goodSample = 12 * time.Second
	// fewSteps is how many equal steps a sample needs before one more or less does not matter much.
	fewSteps = 4
)

func (p Partition) id() spillway.Partition {
	return spillway.Partition{Topic: p.Topic, Number: p.Number}
}

// consumer is a member and its partitions, or all the partitions that have no known owner.
// Rates are found for a consumer as a whole, since it may stay on one partition for a long time.
type consumer struct {
	member, host string
	partitions   []*Partition
	// commits are the times at which its offsets were seen to have moved, and steps by how much.
	commits []time.Time
	steps   []int64
	rate    *float64
	// rough means that one commit more or less in the sample would have changed rate a lot.
	rough bool
}

// moved returns how far a running total went up between two readings. One that was reset counts nothing.
func moved(from, to *int64) int64 {
	if from == nil || to == nil {
		return 0
	}
	return max(0, *to-*from)
}

// findConsumers groups the report's partitions by owner, and finds when each owner committed.
func (s *sample) findConsumers() {
	s.consumers = map[string]*consumer{}
	for i := range s.report.Partitions {
		p := &s.report.Partitions[i]
		if s.consumers[p.Member] == nil {
			s.consumers[p.Member] = &consumer{member: p.Member, host: p.Host}
		}
		s.consumers[p.Member].partitions = append(s.consumers[p.Member].partitions, p)
	}
	for _, c := range s.consumers {
		for i, r := range s.readings[1:] {
			var step int64
			for _, p := range c.partitions {
				step += moved(s.readings[i].positions[p.id()].consumed(), r.positions[p.id()].consumed())
			}
			if step > 0 {
				c.commits, c.steps = append(c.commits, r.at), append(c.steps, step)
			}
		}
	}
}

// consumedIn returns how many records of a partition were consumed in the sample.
func (s *sample) consumedIn(p spillway.Partition) (n int64) {
	for i, r := range s.readings[1:] {
		n += moved(s.readings[i].positions[p].consumed(), r.positions[p].consumed())
	}
	return n
}

// rateOf returns a consumer's rate, or nil if the sample cannot tell. Offsets move in steps, and a step
// more or less in the sample would distort the rate, so it is taken from commit to commit where they are regular.
// Otherwise it is rough, unless the steps are small beside their sum.
func (s *sample) rateOf(c *consumer) (rate *float64, rough bool) {
	span, n := s.span(), len(c.commits)
	var counted, stepwise, waiting, backlog bool
	for _, p := range c.partitions {
		m := s.last().positions[p.id()]
		counted = counted || m.consumed() != nil
		stepwise = stepwise || m.extent != nil
		waiting = waiting || lo.FromPtr(p.Lag) > 0
		// A lag of 1 may be a transaction's marker, which no consumer commits past.
		backlog = backlog || lo.FromPtr(p.Lag) > 1 && lo.FromPtr(s.first().positions[p.id()].lag()) > 1
	}
	mean := new(float64(lo.Sum(c.steps)) / span.Seconds())
	if !counted {
		return nil, false
	}
	if n == 0 {
		if stepwise && waiting && span < minSample && c.member != "" {
			return nil, false
		}
		return mean, backlog && (c.member != "" || len(s.consumers) == 1 && lo.FromPtr(s.report.Consumers) > 0)
	}
	coarse := backlog && slices.Max(c.steps)*fewSteps > lo.Sum(c.steps)
	if !stepwise {
		return mean, coarse
	}
	longestGap := max(c.commits[0].Sub(s.first().at), s.last().at.Sub(c.commits[n-1]))
	if n == 1 {
		switch {
		case span < commitEvery && waiting:
			return nil, false
		case span >= goodSample || !waiting:
			return mean, coarse
		}
		return new(float64(c.steps[0]) / max(commitEvery, longestGap).Seconds()), true
	}
	between := c.commits[n-1].Sub(c.commits[0])
	if longestGap > between/time.Duration(n-1)*3/2 {
		return mean, coarse
	}
	return new(float64(lo.Sum(c.steps[1:])) / between.Seconds()), false
}

// longerSample returns a sample that is likely to see the commits that this one lacks.
func (s *sample) longerSample() string {
	if s.span() < 2*commitEvery {
		return text.Duration(goodSample)
	}
	return text.Duration(min(longestSample, max(2*time.Minute, 5*s.span().Round(time.Minute))))
}

// findRates fills in the rates of the partitions and of the group.
func (s *sample) findRates() {
	r, first, last := s.report, s.first(), s.last()
	if len(s.readings) == 1 || len(r.Partitions) == 0 {
		return
	}
	r.SampleSeconds = s.span().Round(time.Millisecond).Seconds()
	var growth int64
	for i := range r.Partitions {
		p := &r.Partitions[i]
		from, to := first.positions[p.id()], last.positions[p.id()]
		if from.produced() != nil && to.produced() != nil {
			p.ProduceRate = new(float64(moved(from.produced(), to.produced())) / last.endsAt.Sub(first.endsAt).Seconds())
			r.ProduceRate = new(lo.FromPtr(r.ProduceRate) + *p.ProduceRate)
		}
		if from.lag() != nil && to.lag() != nil {
			growth += *to.lag() - *from.lag()
		}
	}
	unmeasured := false
	for _, c := range s.consumers {
		c.rate, c.rough = s.rateOf(c)
		r.ConsumeRateRough = r.ConsumeRateRough || c.rough
		for _, p := range c.partitions {
			switch {
			case last.positions[p.id()].consumed() == nil:
			case c.rate == nil:
				unmeasured = true
			default:
				p.ConsumeRate = new(*c.rate * float64(s.consumedIn(p.id())) / float64(max(1, lo.Sum(c.steps))))
				r.ConsumeRate = new(lo.FromPtr(r.ConsumeRate) + *p.ConsumeRate)
			}
		}
	}
	r.ConsumeRateRough = r.ConsumeRateRough && !unmeasured
	if r.ConsumeRateRough {
		s.note("The consume rate is rough, and may be several times too high or too low: some consumers %s too seldom for a sample of %s, as they do when one batch takes long. For a better one, use --sample %s.",
			lo.Ternary(s.isLog(), "commit", "acknowledge"), s.length(), s.longerSample())
	}
	switch {
	case unmeasured:
		r.ConsumeRate = nil
		s.note("A sample of %s is too short to tell the consume rate, since commits usually come every %s. Use --sample %s.",
			s.length(), text.Duration(commitEvery), text.Duration(goodSample))
	case r.ProduceRate != nil && r.ConsumeRate != nil && s.group == "": // Messages also expire from a queue, or are rejected.
		r.GrowthRate = new(float64(growth) / s.span().Seconds())
	case r.ProduceRate != nil && r.ConsumeRate != nil:
		r.GrowthRate = new(*r.ProduceRate - *r.ConsumeRate)
	case slices.ContainsFunc(r.Partitions, func(p Partition) bool { return p.AtLeast }): // The growth of a lower bound says nothing.
	case slices.ContainsFunc(r.Partitions, func(p Partition) bool { return last.positions[p.id()].backlog != nil }):
		r.GrowthRate = new(float64(growth) / s.span().Seconds())
		s.note("This broker does not count both what is produced and what is consumed: the growth is that of the backlog itself.")
	}
}

// length returns how long the sample was, for people.
func (s *sample) length() string { return text.Duration(s.span().Round(time.Second / 2)) }
