package replay

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/samber/lo"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/breaker"
	"github.com/spillway/spillway/internal/concurrent"
	"github.com/spillway/spillway/internal/expression"
	"github.com/spillway/spillway/internal/store"
	"github.com/spillway/spillway/internal/text"
	"github.com/spillway/spillway/replay/internal/schedule"
)

const (
	// enoughRecords is how many records must lack a field before that is told, where not all can be or need be read.
	enoughRecords = 10_000
	// firstRecords is how long a fed replay lets records arrive before it judges by them.
	firstRecords = 3 * time.Second
)

// fieldCheck looks through a spill for the fields that its rules read. A mistyped
// field is null, and would have every record filtered, taken for a duplicate,
// or sent out of order or too soon. With fields that exist it ends in the first read.
type fieldCheck struct {
	*run
	rules []*ruleCheck
	// next has, for each partition, the first offset that has not been looked at.
	next    map[int64]int64
	outline expression.Outline
	// looked counts records, and passed those that the filter lets through.
	looked, passed int64
	// unreadable counts the values that could not be decoded, and errValue is why the last could not.
	unreadable int64
	errValue   error
}

// ruleCheck is what the records so far have shown of one rule.
type ruleCheck struct {
	flag       string
	program    *expression.Program
	remembered bool
	// optional means that it says only what goes first, so a missing field is no reason to refuse.
	optional bool
	missing  []expression.Field
	// works means that it has passed a record, or given a key or a duration. delays means a duration above zero.
	works, delays bool
}

func (r *run) newFieldCheck(snap *store.Snapshot) *fieldCheck {
	c := &fieldCheck{run: r, next: map[int64]int64{}}
	old := cmp.Or(snap.Settings.Rules, &store.Rules{})
	// The records that showed a remembered rule's fields may since have been deleted.
	proven := r.opts.Redrive != 0 || snap.Count(spillway.Forwarded, spillway.Delivered, spillway.Degraded) > 0
	add := func(flag string, p *expression.Program, old string) {
		if p != nil && len(p.Fields()) > 0 && (p.String() != old || !proven) {
			c.rules = append(c.rules, &ruleCheck{flag: flag, program: p, remembered: p.String() == old, missing: p.Fields()})
		}
	}
	add("--filter", r.evaluator.filter, old.Filter)
	add("--unique-key", r.evaluator.uniqueKey, old.UniqueKey)
	add("--order-key", r.evaluator.orderKey, old.OrderKey)
	add("--delay", r.evaluator.delayBy, old.Delay)
	c.addPriorities(&r.opts.Priorities)
	return c
}

func (c *fieldCheck) addPriorities(priorities *Priorities) {
	given, _ := priorities.applyTo(store.Priorities{})
	if ranks, _ := newRanking(given, nil); ranks != nil { // The options have been checked.
		for _, p := range append(ranks.first, ranks.tenant) {
			if p != nil && len(p.Fields()) > 0 {
				c.rules = append(c.rules, &ruleCheck{flag: lo.Ternary(p == ranks.tenant, "--tenant", "--first"), program: p, optional: true, missing: p.Fields()})
			}
		}
	}
}

// missingFields returns warnings of the fields that priorities read, and the spill's first records lack.
func missingFields(ctx context.Context, spill *store.Spill, snap *store.Snapshot, p *Priorities) ([]string, error) {
	c := &fieldCheck{run: &run{spill: spill, evaluator: &evaluator{}}, next: map[int64]int64{}}
	c.addPriorities(p)
	if err := cmp.Or(c.opts.complete(), c.read(ctx, snap)); err != nil {
		return nil, err
	}
	return c.warnings(), nil
}

// checkFields returns why the replay must not begin, or "". It warns of a missing
// field that a rule can do without. A fed replay waits here for records to judge by.
func (r *run) checkFields(ctx context.Context, snap *store.Snapshot) (refusal string, err error) {
	c := r.newFieldCheck(snap)
	var first time.Time
	for told := false; len(c.rules) > 0; {
		fed := r.feeding() // Before the snapshot, which then has all that was fed.
		if snap, err = r.spill.Snapshot(ctx); err != nil {
			return "", err
		}
		if err := c.read(ctx, snap); err != nil {
			return "", err
		}
		if first.IsZero() && c.looked > 0 {
			first = time.Now()
		}
		rule := c.broken()
		if !fed || rule == nil && c.looked > 0 {
			break
		}
		if rule != nil && time.Since(first) >= firstRecords {
			finding, near := c.finding(rule)
			if near || c.looked >= enoughRecords {
				break
			}
			if !told {
				r.opts.Notify(finding + " Nothing is sent or dropped until one has it. " + rule.remedy())
			}
			told = true
		}
		c.report(snap)
		if err := concurrent.Sleep(ctx, saveEvery); err != nil {
			return "", err
		}
	}
	if rule := c.broken(); rule != nil {
		finding, _ := c.finding(rule)
		return finding + " No record was sent or changed. " + rule.remedy(), nil
	}
	for _, warning := range c.warnings() {
		r.opts.Notify(warning)
	}
	return "", nil
}

func (c *fieldCheck) warnings() (warnings []string) {
	for _, rule := range c.rules {
		if len(rule.missing) > 0 && c.passed > 0 && c.unreadable < c.looked {
			finding, _ := c.finding(rule)
			warnings = append(warnings, finding+" It is read as null.")
		}
	}
	return warnings
}

func (c *fieldCheck) report(snap *store.Snapshot) {
	p := Progress{Pending: snap.Count(spillway.Pending), Breaker: breaker.Closed}
	if c.looked > 0 {
		p.Note = "looking for the fields that the rules read, in " + text.Plural(c.looked, "record") + " so far"
	}
	c.opts.Progress(p)
}

// read looks at the records that it has not seen, from each partition in turn, until they can show no more.
func (c *fieldCheck) read(ctx context.Context, snap *store.Snapshot) error {
	plain := &run{opts: c.opts, spill: c.spill, evaluator: &evaluator{order: OrderNone}}
	reported := time.Now()
	for parts := slices.Clone(snap.Partitions); len(parts) > 0 && !c.done(); parts = parts[1:] {
		p := parts[0]
		err := plain.scan(ctx, p, spillway.Range{From: c.next[p.ID], To: store.All.To}, func(batch []*schedule.Item) error {
			if len(batch) == 0 {
				return nil
			}
			c.next[p.ID], parts = batch[len(batch)-1].Offset+1, append(parts, p)
			if err := c.waitForDecoder(ctx, func() error { return c.inspectBatch(ctx, batch) }); err != nil {
				return fmt.Errorf("look for the fields of %s: %w", c.rules[0].flag, err)
			}
			return errEnough
		}, spillway.States()...)
		if err != nil && !errors.Is(err, errEnough) {
			return err
		}
		if time.Since(reported) > saveEvery {
			c.report(snap)
			reported = time.Now()
		}
	}
	return nil
}

// inspectBatch takes in some records. An error is the decoder's, and they may then be given again.
func (c *fieldCheck) inspectBatch(ctx context.Context, items []*schedule.Item) error {
	var looked, unreadable, failed int64
	for _, it := range items {
		if c.allFound() {
			break
		}
		switch err := c.inspect(expression.NewView(ctx, &it.Record, c.evaluator.decoder)); {
		case err == nil:
		case spillway.ClassOf(err) == spillway.Rejected:
			unreadable, c.errValue = unreadable+1, err
		case spillway.ClassOf(err) == spillway.Failed:
			unreadable, failed, c.errValue = unreadable+1, failed+1, err
		default:
			return err
		}
		looked++
	}
	if failed == looked && failed > schedule.FewRecords {
		return spillway.Unavailable.Wrap(c.errValue)
	}
	c.looked, c.unreadable = c.looked+looked, c.unreadable+unreadable
	return nil
}

// inspect returns why the value cannot be decoded, if it was needed.
func (c *fieldCheck) inspect(view *expression.View) (errValue error) {
	passes := true
	if c.evaluator.filter != nil {
		passes, _ = c.evaluator.filter.Bool(view) // A record on which it fails does not pass.
	}
	if passes {
		c.passed++
	}
	inValue := false
	for _, rule := range c.rules {
		rule.missing = slices.DeleteFunc(rule.missing, func(f expression.Field) bool {
			found, err := f.In(view)
			if err != nil {
				errValue = err
			}
			inValue = inValue || !found && !f.IsHeader()
			return found
		})
		switch {
		case !passes || len(rule.missing) == 0:
		case rule.program == c.evaluator.filter:
			rule.works = true
		case rule.program == c.evaluator.delayBy:
			delay, err := rule.program.Duration(view)
			rule.works, rule.delays = rule.works || err == nil, rule.delays || delay > 0
		default:
			key, _ := rule.program.Bytes(view) // An error gives no key.
			rule.works = rule.works || key != nil
		}
	}
	if c.looked < enoughRecords {
		c.outline.Add(view, inValue)
	}
	return errValue
}

func (c *fieldCheck) allFound() bool {
	return !slices.ContainsFunc(c.rules, func(rule *ruleCheck) bool { return len(rule.missing) > 0 })
}

// done reports whether more records need not be read. Only a refusal needs them all.
func (c *fieldCheck) done() bool {
	return c.allFound() || c.looked >= enoughRecords && c.broken() == nil
}

// broken returns the first rule that cannot do its job for want of a field, or nil.
func (c *fieldCheck) broken() *ruleCheck {
	if c.looked == 0 || c.unreadable == c.looked && spillway.ClassOf(c.errValue) == spillway.Failed {
		return nil // A few records on which the decoder fails are retried as records, and show nothing of their fields.
	}
	for _, rule := range c.rules {
		needed := slices.ContainsFunc(rule.missing, func(f expression.Field) bool { return !f.Optional })
		broken := false
		switch {
		case len(rule.missing) == 0 || rule.optional:
		case rule.program == c.evaluator.filter:
			broken = !rule.works
		case c.passed == 0: // Only the records that the filter passes need have the field.
			_, broken = c.finding(rule)
		default:
			broken = !rule.works || needed && !rule.delays
		}
		if broken {
			return rule
		}
	}
	return nil
}

// finding names a rule's missing field, one with a near name if there is any.
func (c *fieldCheck) finding(rule *ruleCheck) (finding string, near bool) {
	field := rule.missing[0]
	advice, near := c.outline.Advice(field)
	for _, other := range rule.missing[1:] {
		if otherAdvice, otherNear := c.outline.Advice(other); otherNear && !near {
			field, advice, near = other, otherAdvice, true
		}
	}
	if c.unreadable == c.looked {
		advice = "No value could be read (" + text.Clip(text.Safe(c.errValue.Error()), 200) + "). For Avro or Protobuf, give --schema-registry or --schema-file."
	}
	lack := "none of the " + text.Count(c.looked) + " records has"
	if c.looked == 1 {
		lack = "the only record lacks"
	} else if c.looked >= enoughRecords {
		lack = "none of the " + text.Count(c.looked) + " records that were read has"
	}
	return strings.TrimSpace(fmt.Sprintf("%s reads %s, which %s. %s", rule.flag, field, lack, advice)), near
}

func (rule *ruleCheck) remedy() string {
	way := "Correct " + rule.flag + ", and run the command again"
	if rule.remembered && rule.flag != "--delay" {
		way += " with --force, since the spill remembers this one"
	}
	return way + `. A field that may rightly be in no record is written get(value, "name") or get(headers, "name").`
}
