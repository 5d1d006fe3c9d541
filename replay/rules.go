package replay

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"time"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/errkind"
	"github.com/spillway/spillway/internal/store"
	"github.com/spillway/spillway/internal/text"
)

// rulesFor returns the rules that the replay has on a spill that remembers old.
func (r *run) rulesFor(old *store.Rules) (store.Rules, error) {
	o, rules := &r.opts, *cmp.Or(old, &store.Rules{Order: string(OrderKey)})
	rules.Group = r.result.ToGroup
	var changes []string
	for _, field := range []struct {
		flag, given string
		value       *string
	}{
		{"--order", string(o.Order), &rules.Order},
		{"--order-key", o.OrderKey, &rules.OrderKey},
		{"--filter", o.Filter, &rules.Filter},
		{"--unique-key", o.UniqueKey, &rules.UniqueKey},
		{"--delay", o.Delay, &rules.Delay},
	} {
		given := strings.TrimSpace(field.given)
		if given == "" {
			continue
		}
		if given == "none" && field.flag != "--order" {
			given = ""
		}
		if given != *field.value && field.value != &rules.Delay { // It says only when, so it changes freely.
			changes = append(changes, field.flag+" "+text.ShellQuote(cmp.Or(*field.value, "none")))
		}
		*field.value = given
	}
	switch order := Order(rules.Order); {
	case order != OrderKey && order != OrderPartition && order != OrderNone:
		return rules, errkind.Usage("--order must be key, partition or none, and not %s", text.ShellQuote(rules.Order))
	case order != OrderKey && rules.OrderKey != "":
		return rules, errkind.Usage("--order-key works only with --order key. To remove the one that the spill remembers, add --order-key none")
	case o.SkipSuperseded && rules.UniqueKey != "":
		return rules, errkind.Usage("--skip-superseded cannot go with a unique key: a duplicate could supersede a record, and neither would be delivered")
	case old != nil && len(changes) > 0 && !o.Force:
		return rules, errkind.Usage("this spill has been replayed with %s, and records that are settled will not be judged again. Leave that out to go on as before, or add --force to change it",
			strings.Join(changes, " "))
	}
	return rules, nil
}

// saveRules stores the replay's rules and controls with the spill, and returns the rules.
func (r *run) saveRules(ctx context.Context) (rules store.Rules, err error) {
	o := &r.opts
	snap, err := r.spill.Snapshot(ctx)
	if err != nil {
		return rules, err
	}
	others := len(snap.Live(store.Replayer)) > 0
	var messages []string
	err = r.spill.Update(ctx, store.Lock{Spill: true, Parts: store.IDs(snap.Partitions)}, func(tx *store.Tx) error {
		s, old := tx.Settings, tx.Settings.Rules
		if rules, err = r.rulesFor(old); err != nil {
			return err
		}
		kept := rules
		if o.Redrive != 0 && old != nil { // A redrive's delay is for its own records alone.
			kept.Delay = old.Delay
		}
		if others && old != nil && *old != kept {
			return errkind.Usage("another replay of spill %s is running, and the two would follow different rules, or forward to different groups. Stop it before you change them", r.spill.Name)
		}
		reordered := old != nil && (old.Order != rules.Order || old.OrderKey != rules.OrderKey)
		if reordered && snap.Count(spillway.Forwarded) > 0 && !slices.Contains(o.Include, spillway.Forwarded) {
			return errkind.Usage("another order would put keys in other partitions than their forwarded records. First run it as before, until those are committed")
		}
		if reordered || o.ContinueAfterDead && o.Redrive == 0 {
			for _, p := range tx.Partitions {
				if _, err := tx.FreeAll(p); err != nil {
					return err
				}
			}
		}
		if messages, err = include(tx, o.Include, old != nil && rules.Filter != "" && rules.Filter == old.Filter, o.Priorities.MaxAge); err != nil {
			return err
		}
		if !others { // What tune has set lasts as long as the replays that it was meant for.
			s.Rate, s.Workers, s.SlowCall = 0, 0, 0
		}
		before := s.Priorities
		if s.Priorities, err = o.Priorities.applyTo(before); err != nil {
			return err
		}
		if news := o.Priorities.news(before, s.Priorities, old != nil); news != "" {
			messages = append(messages, news)
		}
		s.Rules, r.remembered = &kept, kept
		s.Rate, s.Workers, s.SlowCall = cmp.Or(o.Rate, s.Rate), cmp.Or(o.Workers, s.Workers), cmp.Or(o.Breaker.SlowCall, s.SlowCall)
		return tx.AuditReplay(s, store.ReplayStart{MaxDead: &o.MaxDead, ContinueAfterDead: o.ContinueAfterDead, Continuous: o.Feeding != nil, Redrive: o.Redrive})
	})
	if err != nil {
		return rules, err
	}
	if rules.Delay != "" && strings.TrimSpace(o.Delay) == "" {
		messages = append(messages, "The spill remembers --delay "+text.ShellQuote(rules.Delay)+". To go without it, add --delay none.")
	}
	for _, message := range messages {
		o.Notify(message)
	}
	return rules, nil
}

// include makes the records in the states pending again, and returns what a person should hear of that.
func include(tx *store.Tx, states []spillway.State, sameFilter bool, maxAge *time.Duration) (messages []string, err error) {
	for _, state := range slices.Compact(slices.Sorted(slices.Values(states))) {
		var moved, deleted int64
		if state == spillway.Forwarded { // Their places are forgotten too.
			if moved, err = tx.EndForwards(spillway.Pending, func(store.Forward) bool { return true }); err != nil {
				return nil, err
			}
		}
		for _, p := range tx.Partitions {
			n, err := tx.MoveRange(p, store.All, spillway.Pending, state)
			if err != nil {
				return nil, err
			}
			moved, deleted = moved+n, deleted+p.Pruned.States[state]
		}
		message := "Made " + text.Plural(moved, string(state)+" record") + " pending again."
		if moved == 0 {
			message = "The store has no " + string(state) + " record to include."
		} else if state == spillway.Filtered && sameFilter {
			message += " The filter that the spill remembers judges them again: to get them past it, add --filter none --force."
		}
		if age := cmp.Or(maxAge, &tx.Settings.Priorities.MaxAge); moved > 0 && state == spillway.Filtered && *age > 0 {
			message += " Those older than --max-age are filtered again, unless you give --max-age none."
		}
		if deleted > 0 {
			message += " Relay has deleted " + text.Plural(deleted, string(state)+" record") + " (--keep), which the ledger still counts."
		}
		messages = append(messages, message)
	}
	return messages, nil
}
