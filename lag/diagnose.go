package lag

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/samber/lo"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/text"
	"github.com/spillway/spillway/source"
)

// quickCatchUp is a catch-up time that is over before anyone could act.
const quickCatchUp = 30 * time.Second

// Diagnose measures one group, or a broker's queues, and returns what it finds, the likeliest
// cause first. There is always a finding. The report is nil if the broker can explain why it
// cannot be measured, as when a partition has no leader.
func Diagnose(ctx context.Context, src source.Source, o Options) ([]Finding, *Report, error) {
	s, err := measure(ctx, src, o)
	if errors.Is(err, source.ErrUnavailable) && len(s.topics) > 0 {
		s.report = &Report{}
		s.inspect(ctx, src)
		if slices.ContainsFunc(s.found, func(f source.Finding) bool { return f.Stops }) {
			return Rank(brokerFindings(s.found)), nil, nil
		}
	}
	if err != nil {
		return nil, nil, err
	}
	d := &diagnosis{sample: s, src: src, flags: cmp.Or(o.Flags, "-b "+text.ShellQuote(src.Address())), named: o.Topics, findings: brokerFindings(s.found)}
	d.classifyPartitions()
	d.readHistory(ctx)
	d.openTransaction(ctx)
	for _, rule := range []func(){
		d.dataLost, d.retentionRisk, d.rebalancing, d.noConsumers, d.stuck, d.oversized,
		d.producerRetries, d.hotPartition, d.producerSpike, d.slowHost, d.idleConsumers, d.verdict,
	} {
		rule()
	}
	s.report.Notes = s.notes
	return Rank(d.findings), s.report, ctx.Err()
}

func brokerFindings(found []source.Finding) (findings []Finding) {
	for _, f := range found {
		weight := WeightCause - 10
		if f.Stops {
			weight = WeightStopped + 8
		}
		findings = append(findings, Finding{Cause: f.Cause, Evidence: f.Evidence, Next: f.Next, Command: f.Command, Weight: weight})
	}
	return findings
}

// diagnosis is a sample under analysis. Each rule is a method that may add a finding.
type diagnosis struct {
	*sample
	src   source.Source
	flags string
	named []string

	// behind are the partitions in which the group does not keep up, the largest lag first.
	// unsure are those of which the sample cannot tell, and phantoms those whose lag holds no record.
	behind, unsure, phantoms []*Partition
	history
	findings []Finding
}

func (d *diagnosis) add(weight int, cause, evidence, next, command string) {
	d.findings = append(d.findings, Finding{Cause: cause, Evidence: evidence, Next: next, Command: command, Weight: weight})
}

// suggestPeek gives the last finding a command that counts the waiting records of the diagnosed topic.
func (d *diagnosis) suggestPeek(more ...string) {
	if _, isLog := d.src.(source.Log); isLog {
		d.findings[len(d.findings)-1].Peek = d.commandOn([]string{d.topic}, "peek", append(more, "--top", "key")...)
	}
}

func (d *diagnosis) has(causes ...string) bool {
	return slices.ContainsFunc(d.findings, func(f Finding) bool { return f.Weight >= WeightSymptom && slices.Contains(causes, f.Cause) })
}

func (d *diagnosis) partitionsWhere(keep func(*Partition) bool) (kept []*Partition) {
	for i := range d.report.Partitions {
		if p := &d.report.Partitions[i]; keep(p) {
			kept = append(kept, p)
		}
	}
	return kept
}

// command returns a spillway command on the same broker and group.
func (d *diagnosis) command(name string, more ...string) string {
	return d.commandOn(d.named, name, more...)
}

// drainOf returns the command that drains one partition.
func (d *diagnosis) drainOf(p *Partition, more ...string) string {
	return d.commandOn([]string{p.Topic}, "drain", slices.Concat([]string{"--partition", fmt.Sprint(p.Number)}, more, []string{"--wait", "5m"})...)
}

// skipOf returns the command that skips the first record that the group has not committed in a partition.
func (d *diagnosis) skipOf(p *Partition) string {
	id := spillway.ID{Topic: p.Topic, Partition: p.Number, Offset: *p.Committed}
	if head := d.heads[p.id()].Records; len(head) > 0 {
		id.Offset = head[0].Offset
	}
	return fmt.Sprintf("spillway skip %s %s -g %s --reason 'blocks its partition' --wait 5m", text.ShellQuote(id.String()), d.flags, text.ShellQuote(d.group))
}

func (d *diagnosis) commandOn(topics []string, name string, more ...string) string {
	words := []string{"spillway", name, d.flags}
	if d.group != "" {
		words = append(words, "-g", text.ShellQuote(d.group))
	}
	if len(topics) == 0 && name != "diagnose" && name != "lag" && (len(d.topics) > 1 || d.group == "") { // These guess no topic.
		for _, t := range d.report.Topics {
			if t.Lag > 0 {
				topics = append(topics, t.Name)
			}
		}
	}
	for _, topic := range topics {
		words = append(words, "-t", text.ShellQuote(topic))
	}
	return strings.Join(append(words, more...), " ")
}

// backlog says how much waits: "1,200 records wait, the oldest for 3m".
func (d *diagnosis) backlog() string {
	s := text.Plural(d.report.Lag, "record") + " " + text.Verb(d.report.Lag, "waits", "wait")
	if d.report.AtLeast {
		s = "At least " + s
	}
	if d.report.AgeSeconds != nil {
		s += ", the oldest for " + seconds(*d.report.AgeSeconds)
	}
	return s
}

// catchUp returns the seconds until the lag is gone, which is infinite if it does not fall.
func (d *diagnosis) catchUp() float64 {
	if growth := lo.FromPtr(d.report.GrowthRate); growth < 0 {
		return float64(d.report.Lag) / -growth
	}
	return math.Inf(1)
}

// staysBehind reports whether the group is behind, and not about to catch up.
func (d *diagnosis) staysBehind() bool {
	return len(d.behind) > 0 && (d.catchUp() > quickCatchUp.Seconds() || d.report.AtLeast)
}

func seconds(s float64) string {
	if s > 1 {
		s = math.Round(s)
	}
	return text.Seconds(s)
}

func perSecond(rate float64) string {
	if rate > 0 && rate < 9.95 {
		return fmt.Sprintf("%.2g/s", rate)
	}
	return text.Count(int64(math.Round(rate))) + "/s"
}

func percent(share float64) string { return fmt.Sprintf("%.0f%%", 100*share) }

func names(partitions []*Partition) string {
	all := lo.Map(partitions, func(p *Partition, _ int) string { return p.id().String() })
	return list(all)
}

func lagOf(partitions []*Partition) int64 {
	return lo.SumBy(partitions, func(p *Partition) int64 { return lo.FromPtr(p.Lag) })
}
