package relay

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"

	"github.com/samber/lo"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/database"
	"github.com/spillway/spillway/internal/errkind"
	"github.com/spillway/spillway/internal/expression"
	"github.com/spillway/spillway/internal/store"
	"github.com/spillway/spillway/internal/text"
	"github.com/spillway/spillway/internal/text/naming"
	"github.com/spillway/spillway/replay"
	"github.com/spillway/spillway/replay/target"
	"github.com/spillway/spillway/source"
)

func (r *recovery) errOtherRecovery() error {
	return errkind.Usage("spill %s has a recovery of %s through %s, for group %s at %s. Give the same --topic, --catchup-topic (kafka://%[5]s/NAME if that is another cluster) and --catchup-group. "+
		"To give it up, run spillway undo and spillway purge", r.Drain.Spill, text.Safe(text.List(r.saved.Sources, 5)),
		text.Safe(text.List(slices.Sorted(maps.Keys(r.saved.Topics)), 5)), text.Safe(r.saved.Group), text.Safe(r.saved.Address))
}

// checkTopics refuses a catch-up topic that exists, unless this recovery made it.
func (r *recovery) checkTopics(ctx context.Context, snap *store.Snapshot) (err error) {
	p := &r.result.Plan
	for i := range p.Topics {
		t := &p.Topics[i]
		if t.Shape, err = r.src.ShapeLike(ctx, t.Source); err != nil {
			return err
		}
		parts, err := r.cluster.Partitions(ctx, []string{t.Name})
		if errors.As(err, new(*source.UnknownTopicError)) {
			if id, noted := r.saved.Topics[t.Name]; noted && id != store.Unmade && p.Broker != r.saved.Address {
				return r.errOtherRecovery()
			}
			continue
		} else if err != nil {
			return err
		}
		if id, noted := r.saved.Topics[t.Name]; !noted || !r.saved.Owns(id, parts) {
			return errkind.Usage("topic %s exists at %s, and this spill did not make it. Choose another --catchup-topic. If an earlier recovery made it, give that one's --store; "+
				"if consumers that were started too soon did, stop them and delete it", text.Safe(t.Name), p.Broker)
		}
		t.Partitions = len(parts)
		switch {
		case p.Partitions < t.Partitions:
			return errkind.Usage("topic %s has %d partitions, and a topic cannot lose any: give --catchup-partitions %[2]d", text.Safe(t.Name), t.Partitions)
		case p.Partitions > t.Partitions && snap.Count(spillway.Forwarded) > 0:
			return errkind.Usage("more partitions would part keys from their %s. Run it as before, with spillway pause, until nothing is forwarded; then stop it and the catch-up consumers, run spillway resume, and widen",
				text.Plural(snap.Count(spillway.Forwarded), "forwarded record"))
		}
	}
	return nil
}

// checkGroup refuses a catch-up group that is another's, or whose members would start where they like.
func (r *recovery) checkGroup(ctx context.Context, _ *store.Snapshot) error {
	p := &r.result.Plan
	group, err := r.cluster.Group(ctx, p.Group)
	switch {
	case err != nil:
		return err
	case r.saved.Event == 0 && len(group.Offsets) > 0:
		return errkind.Usage("group %s has offsets for %s, and this spill did not make it. Choose another --catchup-group", text.Safe(p.Group), text.Safe(text.List(naming.TopicsOf(group), 5)))
	case len(group.Members) > 0 && slices.ContainsFunc(p.Topics, func(t CatchupTopic) bool { return t.Partitions == 0 || t.Partitions < p.Partitions }):
		return r.errNoOffsets()
	}
	return nil
}

func (r *recovery) errNoOffsets() error {
	return &blocked{replay.StoppedNoOffsets, "Group " + text.Safe(r.to.Group()) + " has members before it has offsets, so they could start at the end and skip records. " +
		"Stop them, and run the same command again: it says when to start them."}
}

// checkOptions makes the replay's checks, as far as they need no topic that is still to be made.
func (r *recovery) checkOptions(ctx context.Context, snap *store.Snapshot) error {
	remembered := lo.FromPtr(lo.FromPtr(snap).Settings.Rules)
	if err := expression.CheckForwardedFilter(cmp.Or(r.Replay.Filter, remembered.Filter)); err != nil { // The check below may have no forwarder yet.
		return err
	}
	opts, to := r.Replay, target.Target(r.to)
	opts.Feeding = make(chan struct{})
	if slices.ContainsFunc(r.result.Plan.Topics, func(t CatchupTopic) bool { return t.Partitions == 0 }) {
		if r.saved.Event != 0 {
			return nil
		}
		opts.IfInDoubt, to = "", target.Func(nil)
	}
	return replay.Check(ctx, r.store, to, opts)
}

func (r *recovery) checkRights(ctx context.Context, _ *store.Snapshot) error {
	p := &r.result.Plan
	var checks []source.Check
	if e, ok := r.src.(source.Examiner); ok {
		checks = e.Examine(ctx, r.Drain.Group, r.Drain.Topics)
	}
	if e, ok := r.cluster.(source.Examiner); ok {
		checks = append(checks, e.Examine(ctx, p.Group, nil)...)
	}
	for _, c := range lo.Uniq(checks) {
		if c.Result == source.Failed && c.Command != "" { // One broker that is away has no command, and need not stop a recovery.
			return fmt.Errorf("%s: %s. %s %s", c.Name, c.Detail, c.Fix, c.Command)
		} else if c.Result == source.Failed || c.Result == source.Unchecked {
			p.note("%s is %s: %s.", c.Name, c.Result, c.Detail)
		}
	}
	for _, t := range p.Topics {
		if t.Partitions == 0 {
			if err := r.cluster.CreateTopic(ctx, t.Name, p.Partitions, t.Shape, true); err != nil {
				return err
			}
		}
	}
	if r.DryRun && !p.Resumed {
		p.note("A dry run cannot check the rights on topics that are still to be made, nor the fields that an expression reads. The real run does, before it stops the application.")
	}
	return nil
}

func (r *recovery) checkRoom(ctx context.Context, snap *store.Snapshot) error {
	p := &r.result.Plan
	if file, ok := store.Of(r.store).DB().Adapter.(database.File); ok && file.Free() < math.MaxInt64 {
		if p.StoreFree = new(file.Free()); *p.StoreFree < p.Drain.Room {
			return fmt.Errorf("the backlog needs about %s in store %s, whose disk has %s free. Make room, %sor give another --store", text.Bytes(p.Drain.Room), r.store.Location(), text.Bytes(*p.StoreFree),
				lo.Ternary(p.Drain.LayoutFixed || p.Drain.PackTo != "", "", lo.Ternary(!p.Drain.Packed && *p.Drain.PacksRoom < *p.StoreFree, "add --pack, ", "add --pack-to, ")))
		}
	} else {
		p.note("The room in the store is not checked: make sure that it has %s free.", text.Bytes(p.Drain.Room))
	}
	if p.Drain.PackTo != "" {
		p.note("The room for the packs is not checked: make sure that %s has %s free.", text.Safe(p.Drain.PackTo), text.Bytes(*p.Drain.ObjectBytes))
	}
	staged := lo.SumBy(snap.Partitions, func(p *store.Partition) int64 {
		return p.Bytes / max(1, p.Staged) * p.Count(spillway.Unclaimed, spillway.Pending)
	})
	need := (p.Drain.Bytes + staged) * int64(p.Topics[0].Shape.Replicas)
	free, err := r.cluster.FreeBytes(ctx)
	if err != nil {
		p.note("The room on the brokers' disks is not checked (%s): the catch-up topics take up to %s until the purge.", text.Safe(err.Error()), text.Bytes(need))
		return ctx.Err()
	}
	if p.BrokerFree = &free; free < need {
		return fmt.Errorf("the catch-up topics may take %s with their replicas, and the disks at %s have %s free. Make room, or put them on another cluster with --catchup-topic kafka://host:port/{topic}-catchup",
			text.Bytes(need), p.Broker, text.Bytes(free))
	}
	return nil
}
