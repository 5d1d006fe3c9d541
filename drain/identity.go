package drain

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/errkind"
	"github.com/spillway/spillway/internal/store"
	"github.com/spillway/spillway/internal/text"
	"github.com/spillway/spillway/source"
)

// checkLog refuses a spill whose offsets name other records now. With tails, it also compares each partition's last staged record.
func (r *logRun) checkLog(ctx context.Context, stored []*store.Partition, now []source.Partition, tails bool) error {
	if err := r.checkExtents(stored, now); err != nil {
		return err
	}
	verdicts, err := r.askEpochs(ctx, stored, now)
	if err != nil {
		return err
	}
	for _, row := range stored {
		if v := verdicts[row.Partition]; v.truncated {
			return r.replaced("%s was truncated to offset %d, after it was read up to %d", row.Partition, v.end, row.Read.End())
		}
	}
	if !tails {
		return nil
	}
	return r.checkTails(ctx, slices.DeleteFunc(slices.Clone(stored), func(p *store.Partition) bool { return verdicts[p.Partition].intact && p.TopicID != "" }), now)
}

// checkExtents refuses a spill whose topic was created again or cut back.
// stored must have been read before now, since other drains go on staging.
func (r *logRun) checkExtents(stored []*store.Partition, now []source.Partition) error {
	extents := extentsByName(now)
	for _, row := range stored {
		switch p, exists := extents[row.Partition]; {
		case !slices.Contains(r.opts.Topics, row.Topic) || row.Vacant():
		case !exists && row.TopicID == "": // Some clusters do not list a broker that is down.
			return fmt.Errorf("cannot go on with spill %s: %s does not list partition %s. What is staged is safe. If its broker is down, run the same command when that is back. "+
				"If it is gone for good, or the topic was deleted and created again, drain into a new spill with --spill", r.opts.Spill, r.address, text.Safe(row.String()))
		case !exists:
			return r.replaced("the broker no longer has partition %s, so its topic was deleted and created again", row.Partition)
		case otherTopic(row, p):
			return r.replaced("topic %s was deleted and created again, or %s is another cluster (the topic's ID was %s, and is %s)", row.Topic, r.address, row.TopicID, p.TopicID)
		case p.Written < row.Read.End():
			return r.replaced("%s was truncated or created again (it ends at offset %d, and was read up to %d)", row.Partition, p.Written, row.Read.End())
		}
	}
	return nil
}

// checkTails refuses a spill whose partition was cut back and has grown again:
// the last staged record is then no longer the broker's.
func (r *logRun) checkTails(ctx context.Context, stored []*store.Partition, now []source.Partition) error {
	rows := byName(stored)
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(readers)
	for _, p := range now {
		row := rows[p.Partition]
		if row == nil || row.Tail <= p.Start {
			continue
		}
		group.Go(func() error {
			if row.Tail > p.End { // What was committed once stays so, unless other records took its place.
				return r.replaced("%s was truncated or created again (its committed records end at offset %d, and were staged up to %d)", p.Partition, p.End, row.Tail)
			}
			staged, _, err := r.spill.Records(ctx, row, []int64{row.Tail - 1}, 1)
			damage, damaged := errors.AsType[*store.Damage](err)
			if damaged { // To refuse would leave the rest of the backlog to retention.
				r.passOver(damage, "Only its time shows that the last staged record of "+text.Safe(p.String())+" is still the broker's")
			} else if err != nil || len(staged) == 0 {
				return err
			}
			return r.fetch(ctx, p, spillway.Range{From: row.Tail - 1, To: row.Tail}, func(b source.Batch) error {
				if len(b.Records) == 0 { // Compaction may have removed it.
					return nil
				}
				if now := &b.Records[0]; damaged && !damage.MayHold(now) || !damaged && !now.Equal(&staged[0]) {
					return r.replaced("%s was truncated or created again (the broker's record %s is not the one that was staged)", p.Partition, now.ID())
				}
				return nil
			})
		})
	}
	return group.Wait()
}

func (r *logRun) replaced(format string, args ...any) error {
	return errkind.Errorf(errReplaced, "cannot go on with spill %s: %s. Its offsets name other records now. What is staged is safe; drain the topic into a new spill with --spill",
		r.opts.Spill, text.Safe(fmt.Sprintf(format, args...)))
}
