package dlq

import (
	"cmp"
	"context"
	"strings"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/store"
	"github.com/spillway/spillway/internal/text"
	"github.com/spillway/spillway/replay"
)

// Outlook is what stands between the records that a change makes pending and their delivery.
type Outlook struct {
	// Replaying means that a replay runs which will take them. Paused keeps it, and any later one, from sending.
	Replaying bool `json:"replaying"`
	Paused    bool `json:"paused"`
	// HeldLetters counts the redriven letters that a replay will hold behind an earlier dead
	// letter of their key, and HeldRecords the freed records that it will. Waits names the first few.
	HeldLetters int64  `json:"held_letters"`
	HeldRecords int64  `json:"held_records"`
	Waits       []Wait `json:"waits,omitempty"`
	// Unknown, if not empty, is why some of the above could not be worked out. It is safe to print.
	Unknown string `json:"unknown,omitempty"`
	// Budget is nil unless the spill has reached --max-dead, or will if the redriven letters die again.
	Budget *Budget `json:"budget,omitempty"`
}

// Wait is a record that will be held, the dead letter that will hold it, and that letter's cause.
type Wait struct {
	ID     spillway.ID `json:"id"`
	Behind spillway.ID `json:"behind"`
	Cause  string      `json:"cause"`
}

// Budget is the --max-dead of the replay that began last, or the default before any has.
type Budget struct {
	MaxDead int64 `json:"max_dead"`
	// Dead counts the dead letters that the change leaves.
	Dead int64 `json:"dead"`
	// Continuous means that the replay is a relay's, which does not stop there, but makes no more dead letters.
	Continuous bool `json:"continuous,omitempty"`
}

// Resolved counts the records that match a filter, and were dead letters once.
type Resolved struct {
	Redriven  int64 `json:"redriven"`
	Discarded int64 `json:"discarded"`
}

// explain adds to a result its Outlook, or why it is empty. The snapshot is from before the change.
func (c *change) explain(ctx context.Context, snap *store.Snapshot, r *Result) (err error) {
	if r.Letters == 0 {
		r.Resolved, err = c.countResolved(ctx, snap.Partitions)
		return err
	}
	if c.action != "redrive" && r.Freed == 0 {
		return nil
	}
	o := &Outlook{Paused: snap.Settings.Paused}
	r.Outlook = o
	next, rules, err := c.nextReplay(ctx, snap, o)
	if err == nil && !next.ContinueAfterDead {
		err = c.findWaits(ctx, snap.Partitions, rules, o)
	}
	if err != nil { // The change has been made, so this is no failure of it.
		o.Unknown = text.Safe(err.Error())
	}
	budget, atRisk := Budget{*next.MaxDead, max(0, snap.Count(spillway.Dead)-r.Letters), next.Continuous}, int64(0)
	if c.action == "redrive" {
		atRisk = r.Letters - o.HeldLetters
	}
	if budget.MaxDead > 0 && budget.Dead+atRisk >= budget.MaxDead {
		o.Budget = &budget
	}
	return nil
}

// nextReplay returns how the replay that takes the records will run, as far as that is known. Its MaxDead is never nil.
func (c *change) nextReplay(ctx context.Context, snap *store.Snapshot, o *Outlook) (next store.ReplayStart, rules store.Rules, err error) {
	rules = *cmp.Or(snap.Settings.Rules, &store.Rules{})
	if own := c.ownReplay; own != nil {
		o.Replaying = true
		rules.Order, rules.OrderKey = cmp.Or(string(own.Order), rules.Order), cmp.Or(strings.TrimSpace(own.OrderKey), rules.OrderKey)
		if rules.OrderKey == "none" {
			rules.OrderKey = ""
		}
		return store.ReplayStart{MaxDead: new(cmp.Or(own.MaxDead, replay.DefaultMaxDead)), ContinueAfterDead: own.ContinueAfterDead}, rules, nil
	}
	next, err = c.spill.LastReplayStart(ctx)
	live := len(snap.Live(store.Replayer))
	if next.Redrive != 0 { // That replay delivers only its own redrive, and under a budget of its own.
		next, live = store.ReplayStart{}, live-1
	}
	if o.Replaying = live > 0; !o.Replaying {
		next.ContinueAfterDead, next.Continuous = false, false
	}
	next.MaxDead = cmp.Or(next.MaxDead, new(int64(replay.DefaultMaxDead)))
	return next, rules, err
}

// countResolved returns nil where no record that matches the change's filter has been a dead letter.
func (c *change) countResolved(ctx context.Context, parts []*store.Partition) (*Resolved, error) {
	inSQL, where, err := c.detail.compile()
	if err != nil || len(c.detail.IDs) > 0 {
		return nil, err
	}
	var resolved Resolved
	for _, p := range parts {
		for from := int64(0); ; {
			letters, next, err := c.spill.ResolvedFrom(ctx, p, from, inSQL, pageLetters)
			if err == nil {
				letters, err = c.filter(ctx, p, letters, c.detail.Key, where, new(Skipped))
			}
			if err != nil {
				return nil, err
			}
			for _, l := range letters {
				if l.State == store.LetterDiscarded {
					resolved.Discarded++
				} else {
					resolved.Redriven++
				}
			}
			if next == from {
				break
			}
			from = next
		}
	}
	if resolved == (Resolved{}) {
		return nil, nil
	}
	return &resolved, nil
}
