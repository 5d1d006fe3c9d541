package drain

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/samber/lo"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/errkind"
	"github.com/spillway/spillway/internal/store"
	"github.com/spillway/spillway/internal/store/ranges"
	"github.com/spillway/spillway/internal/text"
	"github.com/spillway/spillway/staging"
)

// Step is a command for a person to run on a spill.
type Step struct {
	Why string `json:"why"`
	// Words follow "spillway", and are quoted for a shell. The flags that find the spill and its store must be added.
	Words []string `json:"words"`
}

// MissedSteps returns, in order, the commands that deliver the records that a watch has kept, or that the group
// is about to jump over. Before the jump, the first two are alternatives. It is nil if there are none.
func MissedSteps(l staging.Ledger) []Step {
	p := lo.FromPtr(l.Protected)
	const jump = "the group will jump when it next reads, by default over its whole backlog. "
	safe := fmt.Sprintf("%s that the application may never read %s safe in spill %s.", text.Plural(p.Missed, "record"), text.Verb(p.Missed, "is", "are"), text.Safe(l.Spill))
	claim := Step{Words: []string{"drain", "-g", text.ShellQuote(l.Spill)}} // A protected spill has its group's name.
	for _, topic := range p.Topics {
		claim.Words = append(claim.Words, "-t", text.ShellQuote(topic))
	}
	claim.Words = append(claim.Words, "--if-expired", ExpiredClaim)
	missed, deliver := Step{Words: []string{"drain", "--missed", ExpiredClaim}}, Step{Why: "Then deliver them:", Words: []string{"replay", "--to", "URL"}}
	switch {
	case p.Missed > 0 && p.Behind:
		claim.Why = safe + " They have expired at the broker, and " + jump + "To keep each key's order, stop the application and claim the whole backlog:"
		missed.Why = "Or, if the application has to run, claim just these now, and run this again after its jump, for what it skips then:"
	case p.Missed > 0:
		missed.Why = safe + " The group passed them from an offset that was gone, as a reset does, or their log was replaced. The application may run meanwhile, but gets them after newer ones. To claim them:"
		return []Step{missed, deliver}
	case p.Behind:
		claim.Why = "The jump is still to come: the group's offset has expired, and " + jump + "What it skips will need a claim of its own. "
		if p.Spare > 0 {
			claim.Why += fmt.Sprintf("Spill %s has copies of %s that it may yet skip. ", text.Safe(l.Spill), text.Plural(p.Spare, "record"))
		}
		claim.Why += "To prevent the jump, stop the application and claim the whole backlog now:"
		missed.Why = "Or, if the application has to run, claim what it has skipped after its jump:"
	default:
		return nil
	}
	return []Step{claim, missed, deliver}
}

// checkMissed refuses the options that mean nothing beside Missed.
func (o *Options) checkMissed() error {
	if o.Missed == "" {
		return nil
	}
	if o.Missed != ExpiredClaim && o.Missed != ExpiredRelease {
		return errkind.Usage("--missed is %q: give claim or release", o.Missed)
	}
	if o.From.kind != unset || o.Until.kind != unset || o.MaxRecords > 0 || o.CopyOnly || o.IfExpired != "" || o.IfTruncated != "" || o.Wait > 0 || o.Follow || o.Stop != nil {
		return errkind.Usage("--missed settles what a watch has kept, and leaves the backlog and the application alone: only --topic and --partition narrow it, so leave the drain's other flags out")
	}
	return nil
}

// lookAsWatch makes a watch's look in its place, and copies what the group has jumped over. The watch may have ended long ago.
// Beside another drain it does nothing, since that one judges the group's moves.
func (r *logRun) lookAsWatch(ctx context.Context, stored []*store.Partition) (err error) {
	if !slices.ContainsFunc(stored, (*store.Partition).Protecting) {
		return nil
	}
	own := &run{store: r.store, address: r.address, spill: r.spill, opts: Options{Spill: r.opts.Spill, Group: r.opts.Group, WriteBatch: r.opts.WriteBatch, Notify: r.opts.Notify}}
	defer func() { r.added.Add(own.added.Load()) }()
	for range 3 { // A watch that looks at the same moment makes it yield too.
		p := &protector{logRun: &logRun{run: own, log: r.log}, ProtectOptions: ProtectOptions{Group: r.opts.Group, CaughtUp: true}, trusted: len(r.spans) > 0}
		if err = p.look(ctx); err == nil && p.spill == nil {
			return errkind.Usage("spill %s is from %s, and %s may be another cluster: run this without --broker", r.opts.Spill, text.Safe(r.spill.Address), r.address)
		} else if err == nil {
			err = p.copyMissing(ctx)
		}
		if !errors.Is(err, errYield) {
			return err
		}
	}
	return nil
}

// blockBeforeStop ends a run at once that would stop the application, and then leave it stopped for want of a choice about a jump that a watch has kept.
func (r *logRun) blockBeforeStop(ctx context.Context) (blocked bool, err error) {
	if o := r.opts; o.Stop == nil || o.Start != nil || o.Follow || o.IfExpired != "" {
		return false, nil
	}
	snap, err := r.spill.Snapshot(ctx)
	if err != nil {
		return false, err
	}
	rows := byName(snap.Partitions)
	for _, s := range r.spans {
		if row := rows[s.part.Partition]; row != nil && row.Protection != nil {
			if n, err := r.spill.CountUnclaimed(ctx, row, row.Protection.Skipped.Within(spillway.Range{To: *row.Origin})); err != nil {
				return false, err
			} else if n > 0 {
				r.blocked = BlockedExpired
				r.notify("The application has not been stopped, and nothing is claimed: first decide about the records that a watch has kept.")
				return true, nil
			}
		}
	}
	return false, nil
}

// settleMissed is a run under [Options.Missed].
func (r *logRun) settleMissed(ctx context.Context, stored []*store.Partition) error {
	if !slices.ContainsFunc(stored, func(p *store.Partition) bool { return p.Protection != nil }) {
		return errkind.Usage("--missed is for what spillway watch --protect-at has kept, and no watch has protected spill %s. For other records that may have been skipped, see --if-expired", r.opts.Spill)
	}
	var parts []int64
	for _, p := range stored {
		if (len(r.opts.Topics) == 0 || slices.Contains(r.opts.Topics, p.Topic)) && (len(r.opts.Partitions) == 0 || slices.Contains(r.opts.Partitions, p.Number)) {
			parts = append(parts, p.ID)
		}
	}
	if len(parts) == 0 {
		return errkind.Usage("spill %s has no such partition: check --topic and --partition", r.opts.Spill)
	}
	if len(r.opts.Topics) == 0 {
		r.opts.Topics = (&store.Snapshot{Partitions: stored}).AllTopics()
	}
	if err := r.lookAsWatch(ctx, stored); err != nil {
		return err
	}
	r.started = true
	var done int64
	err := r.spill.Update(ctx, store.Lock{Parts: parts}, func(tx *store.Tx) error {
		var total int64
		for _, p := range tx.Partitions {
			n, err := settleMissedIn(tx, p, r.opts.Missed)
			if err != nil {
				return err
			}
			total += n
		}
		if total == 0 { // Also when the transaction runs again after its commit.
			return nil
		}
		done = total
		_, err := tx.Audit("missed", map[string]any{"group": r.opts.Group, "choice": r.opts.Missed, "records": total})
		return err
	})
	if err == nil {
		*lo.Ternary(r.opts.Missed == ExpiredClaim, &r.claimed, &r.released) = done
	}
	return err
}

// settleMissedIn makes a partition's missed records pending, or gives them up.
func settleMissedIn(tx *store.Tx, p *store.Partition, choice string) (total int64, err error) {
	g, missed := p.Protection, p.Missed()
	if len(missed) == 0 {
		return 0, nil
	}
	to := spillway.Pending
	if choice == ExpiredRelease {
		// Released rows would count toward --max-store until a purge.
		for own := g.Copies.Intersect(missed); len(own) > 0; own = g.Copies.Intersect(missed) {
			n, err := deleteCopies(tx, p, own, batchFor(p))
			if err != nil {
				return 0, err
			}
			total += n
		}
		to, g.Skipped = spillway.Released, nil
	}
	for _, r := range missed {
		n, err := tx.MoveRange(p, r, to, spillway.Unclaimed)
		if err != nil {
			return 0, err
		}
		total += n
	}
	settled(p, missed)
	g.Added = g.Added && (choice == ExpiredRelease || total == 0)
	return total, dropEmptySkips(tx, p)
}

// settleProtected is [ledgerChanges.settlePassed] for a partition that a watch has protected.
func (c *ledgerChanges) settleProtected(p *store.Partition, behind spillway.Range, start int64, ifExpired string) (inDoubt bool, err error) {
	g := p.Protection
	for _, r := range g.Skipped.Missing(behind) {
		doubt, err := c.settlePassed(p, r, lo.Ternary(g.Tracking, proven, unknown), start, ifExpired)
		if err != nil {
			return false, err
		}
		inDoubt = inDoubt || doubt
	}
	if err := dropEmptySkips(c.tx, p); err != nil {
		return false, err
	}
	for _, r := range g.Skipped.Within(behind) {
		doubt, err := c.settlePassed(p, r, doubted, start, ifExpired)
		if err != nil {
			return false, err
		}
		if inDoubt = inDoubt || doubt; ifExpired == ExpiredRelease {
			g.Skipped = g.Skipped.Without(ranges.Of(r))
		}
	}
	endTracking(p)
	return inDoubt, dropEmptySkips(c.tx, p)
}
