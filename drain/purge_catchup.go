package drain

import (
	"context"
	"errors"
	"fmt"

	"github.com/spillway/spillway/internal/store"
	"github.com/spillway/spillway/internal/text"
	"github.com/spillway/spillway/source"
)

// removeCatchup deletes the topics and the group that a recovery has made. It comes before the spill's removal, which forgets them.
func (r *PurgeResult) removeCatchup(ctx context.Context, spill *store.Spill, opts PurgeOptions) error {
	snap, err := spill.Snapshot(ctx) // The question may have waited long.
	if err != nil {
		return err
	}
	made := snap.Settings.Recovery
	if r.Blocked = purgeBlocker(snap); r.Blocked != "" || len(made.Topics) == 0 {
		return nil
	}
	if opts.OpenCatchup == nil {
		r.CatchupLeft = "the purge was given no way to reach their broker"
		return nil
	}
	switch err := deleteCatchup(ctx, made, opts); {
	case err == nil || ctx.Err() != nil:
		return ctx.Err()
	case opts.Force:
		r.CatchupLeft = text.Safe(err.Error())
	case errors.Is(err, source.ErrGroupActive):
		r.Blocked = BlockedLiveMembers
	default:
		return fmt.Errorf("the spill is not purged, since its catch-up topics and group could not be removed: %w. To leave them at the broker, add --force", err)
	}
	return nil
}

func deleteCatchup(ctx context.Context, made store.Recovery, opts PurgeOptions) error {
	src, err := opts.OpenCatchup(ctx, made.Address)
	if err != nil {
		return err
	}
	cluster, ok := src.(source.Creator)
	if !ok {
		return fmt.Errorf("the broker at %s cannot delete topics", src.Address())
	}
	var own []string
	for topic, id := range made.Topics {
		parts, err := cluster.Partitions(ctx, []string{topic})
		if errors.As(err, new(*source.UnknownTopicError)) {
			continue
		} else if err != nil {
			return err
		}
		if !made.Owns(id, parts) {
			return fmt.Errorf("topic %s at %s is another than the recovery made", text.Safe(topic), src.Address())
		}
		own = append(own, topic)
	}
	if len(own) == 0 && src.Address() != made.Address {
		return fmt.Errorf("they were made at %s, and the broker at %s has none of them", made.Address, src.Address())
	}
	if err := cluster.DeleteGroup(ctx, made.Group); err != nil {
		return err
	}
	for _, topic := range own {
		if err := cluster.DeleteTopic(ctx, topic); err != nil {
			return err
		}
	}
	return nil
}
