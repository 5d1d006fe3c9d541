package peek

import (
	"cmp"
	"context"
	"fmt"
	"strings"

	"github.com/samber/lo"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/store"
	"github.com/spillway/spillway/internal/text"
)

// reasons are for the states in which all records stand for the same reason.
var reasons = map[spillway.State]string{
	spillway.Released:   "It was left to the application, which consumed it or got it back from an undo. Spillway did not send it.",
	spillway.Delivered:  "The target accepted it, or its consumers committed it.",
	spillway.Degraded:   "The fallback took it, and the target has not seen it.",
	spillway.Filtered:   "--filter or --max-age dropped it.",
	spillway.Duplicate:  "Another record with the same --unique-key was delivered.",
	spillway.Superseded: "--skip-superseded dropped it for a later record of its key.",
}

// movedOn is for a record whose holder, letter or place was gone by the time that it was looked up.
const movedOn = "It has moved on just now: look again."

func (sp *spillPlace) explain(ctx context.Context, records []Record) error {
	pending := "It is claimed, and waits for a replay. None is running."
	if sp.snap.Settings.Paused {
		pending = "It is claimed, and waits: the spill is paused."
	} else if len(sp.snap.Live(store.Replayer)) > 0 {
		pending = "It is claimed, and the running replay has yet to settle it."
	}
	failed, forwarded := map[*store.Partition][]*Record{}, map[store.Ref]*Record{}
	for i := range records {
		r := &records[i]
		r.Why = cmp.Or(reasons[r.State], movedOn)
		switch p := sp.partitionOf(r.ID()); r.State {
		case spillway.Unclaimed:
			r.Why, r.Missed = whyUnclaimed(p, r.Offset), p.Missed().Has(r.Offset)
		case spillway.Pending:
			r.Why = pending
		case spillway.Held, spillway.Dead, spillway.Discarded:
			failed[p] = append(failed[p], r)
		case spillway.Forwarded:
			forwarded[store.Ref{Part: p.ID, Offset: r.Offset}] = r
		}
	}
	for p, some := range failed {
		if err := sp.explainFailed(ctx, p, some); err != nil {
			return err
		}
	}
	if len(forwarded) == 0 {
		return nil
	}
	return sp.spill.EachForward(ctx, nil, func(to spillway.Partition, some []store.Forward) {
		for _, f := range some {
			if r := forwarded[f.Ref]; r != nil {
				r.ForwardedTo = idOf(to, f.At)
				what := lo.Ternary(f.InDoubt, "It was written to %s, and left that topic before group %s was seen to commit it, so it is in doubt.",
					"It was written to %s, and group %s has not been seen to commit it.")
				r.Why = text.Safe(fmt.Sprintf(what, r.ForwardedTo, sp.snap.Settings.Forwarding.Group))
			}
		}
	})
}

// explainFailed explains a partition's records that are dead letters, have been, or wait behind one.
func (sp *spillPlace) explainFailed(ctx context.Context, p *store.Partition, records []*Record) error {
	offsets := lo.Map(records, func(r *Record, _ int) int64 { return r.Offset })
	holders, err := sp.spill.Holders(ctx, p.ID, offsets)
	if err != nil {
		return err
	}
	holds, err := sp.spill.HeldCounts(ctx, p.ID, offsets)
	if err != nil {
		return err
	}
	letters, err := sp.spill.LettersAt(ctx, p.ID, lo.UniqMap(offsets, func(offset int64, _ int) int64 { return lo.ValueOr(holders, offset, offset) }))
	if err != nil {
		return err
	}
	for _, r := range records {
		holder, held := holders[r.Offset]
		l := letters[store.Ref{Part: p.ID, Offset: lo.Ternary(held, holder, r.Offset)}]
		switch {
		case l == nil || held != (r.State == spillway.Held):
		case held:
			r.HeldBy = idOf(p.Partition, holder)
			r.Why = fmt.Sprintf("It waits behind dead letter %s: %s", r.HeldBy, sentence(l.Error))
		case r.State == spillway.Discarded:
			r.Why = "It was a dead letter, and was discarded: " + sentence(cmp.Or(l.Reason, "no reason was given"))
		case holds[r.Offset] > 0:
			r.Why = fmt.Sprintf("It is a dead letter, and holds %s: %s", text.Plural(holds[r.Offset], "later record"), sentence(l.Error))
		default:
			r.Why = "It is a dead letter: " + sentence(l.Error)
		}
		r.Why = text.Safe(r.Why)
	}
	return nil
}

func sentence(s string) string { return strings.TrimSuffix(text.Clip(s, 200), ".") + "." }
