package drain

import (
	"context"
	"slices"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/store"
	"github.com/spillway/spillway/internal/text"
	"github.com/spillway/spillway/source"
)

// keptCommits bounds the replaced commits of a partition, whose checkpoint is written in every transaction.
const keptCommits = 4

// keepMetadata notes the metadata of a commit that is about to be replaced.
func keepMetadata(p *store.Partition, group source.Group) {
	c, ok := group.Commits[p.Partition]
	if !ok {
		return
	}
	p.Replaced = slices.DeleteFunc(slices.Clone(p.Replaced), func(old store.Replaced) bool { return old.Offset == c.Offset })
	if c.Metadata != "" {
		p.Replaced = append(p.Replaced, store.Replaced{Offset: c.Offset, Metadata: []byte(c.Metadata), Incidental: c.Incidental})
	}
	if len(p.Replaced) > keptCommits { // The first stays, for an undo of all.
		p.Replaced = slices.Delete(p.Replaced, 1, 2)
	}
}

// warnOfMetadata names, once, those of the partitions whose commits hold metadata.
func (r *logRun) warnOfMetadata(group source.Group, parts []spillway.Partition) {
	var names []string
	for _, p := range parts {
		if c := group.Commits[p]; c.Metadata != "" && !c.Incidental {
			names = append(names, p.String())
		}
	}
	if len(names) > 0 {
		r.notifyOnce("metadata", "The offsets of group %s carry metadata in %s, which a claim replaces. If the consumer keeps there which later records it has finished, "+
			"as Parallel Consumer does, a replay delivers those again. The store keeps the metadata, and undo restores it if it moves the group back to the same offset.",
			text.Safe(r.opts.Group), listOf(names))
	}
}

// planMetadata finds the replaced commit that a rewind restores. That may lie a little before the
// first undelivered record, where only offsets without a record are between them.
func (u *undoRun) planMetadata(ctx context.Context, p *store.Partition, w *Rewind, start int64) error {
	for _, old := range slices.Backward(p.Replaced) {
		between := spillway.Range{From: old.Offset, To: w.After}
		if old.Offset > w.After || old.Offset < min(start, w.After) || len(p.Read.Without(p.Lost).Without(p.Pruned.Offsets).Missing(between)) > 0 {
			continue
		}
		records, err := u.r.spill.Offsets(ctx, p.ID, between, 1, spillway.States()...)
		if err != nil {
			return err
		}
		if len(records) == 0 {
			w.After, w.metadata = old.Offset, string(old.Metadata)
			return nil
		}
	}
	return nil
}

// tellOfMetadata says where an undo restores metadata, and where it cannot.
func (u *undoRun) tellOfMetadata(group source.Group, rows map[spillway.Partition]*store.Partition) {
	var restored, lost []string
	for _, w := range u.Partitions {
		now := group.Commits[w.Partition]
		had := now.Metadata != "" && !now.Incidental || slices.ContainsFunc(rows[w.Partition].Replaced, func(old store.Replaced) bool { return !old.Incidental })
		switch {
		case !had || w.After == w.Before:
		case w.metadata != "":
			restored = append(restored, w.String())
		default:
			lost = append(lost, w.String())
		}
	}
	if len(restored) > 0 {
		u.r.notify("The undo restores the offset's metadata that the claim replaced in %s.", listOf(restored))
	}
	if len(lost) > 0 {
		u.r.notify("The undo leaves the offset without metadata in %s: the consumer's belongs to another offset. A consumer that kept there which records it had finished will handle those again.", listOf(lost))
	}
}
