package drain

import (
	"context"
	"errors"

	"github.com/samber/lo"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/errkind"
	"github.com/spillway/spillway/internal/store"
	"github.com/spillway/spillway/internal/text"
	"github.com/spillway/spillway/source"
)

// findSpill checks the options and names the spill. If that exists, it fills in
// the group and the topics, and returns the spill's partitions.
func (r *run) findSpill(ctx context.Context) ([]*store.Partition, error) {
	o := &r.opts
	if err := o.check(); err != nil {
		return nil, err
	}
	packing, err := r.store.Packing(ctx, o.Pack, o.PackTo)
	if err != nil {
		return nil, err
	}
	r.store = packing
	named, isNew := o.Spill != "", o.Group != "" || len(o.Topics) > 0
	o.Spill = store.NameFor(o.Spill, o.Group, o.Topics)
	if len(o.Spill) > 255 || text.Safe(o.Spill) != o.Spill {
		return nil, errkind.Usage(`"%s" cannot name a spill: give --spill a name of 1 to 255 printable characters`, text.Clip(text.Safe(o.Spill), 60))
	}
	spill, err := r.store.Spill(ctx, o.Spill)
	switch missing := errors.Is(err, store.ErrNoSpill); {
	case missing && isNew:
		return nil, nil
	case missing && !named:
		return nil, errkind.Usage("nothing says what to drain: name the application's consumer group with --group, or for a plain copy give --topic and --from. For a queue, give only --topic")
	case missing || errors.Is(err, store.ErrWhichSpill):
		return nil, errkind.Usage("%s", err)
	case err != nil:
		return nil, err
	}
	// A plain copy whose topic happens to name a group's spill must not move that group.
	if o.Group == "" && (named || !isNew) {
		o.Group = spill.Group
	}
	if err := r.adopt(spill); err != nil {
		return nil, err
	}
	snap, err := spill.Snapshot(ctx)
	if err != nil {
		return nil, err
	}
	if len(o.Topics) == 0 && o.Missed == "" {
		o.Topics = snap.DrainedTopics()
		// Of several topics that a watch has copied, a person must choose, as without the spill.
		if all := snap.AllTopics(); len(all) == 1 && (snap.Partitions[0].Protecting() || !snap.Partitions[0].Vacant()) {
			o.Topics = all
		}
	}
	return snap.Partitions, nil
}

func (r *run) adopt(spill *store.Spill) error {
	switch {
	case r.opts.Intake != nil: // It checks the spill itself.
	case spill.Imported != "":
		return errkind.Usage("spill %s holds imported dead letters, which a drain must not mix with: add to it with spillway dlq import, or name a new one with --spill", spill.Name)
	case spill.Group != r.opts.Group:
		return errkind.Usage("spill %s is for %s, not for %s: name a new one with --spill", spill.Name, purpose(spill.Group), purpose(r.opts.Group))
	}
	if err := spill.CheckLayout(); err != nil {
		return err
	}
	r.spill, r.opts.Spill = spill, spill.Name
	return nil
}

func purpose(group string) string {
	if group == "" {
		return "a plain copy"
	}
	return "group " + text.Safe(group)
}

// create makes the first change to the store, and returns the rows of the partitions.
func (r *run) create(ctx context.Context, parts []spillway.Partition) (map[spillway.Partition]*store.Partition, error) {
	spill, err := r.open(ctx)
	if err != nil {
		return nil, err
	}
	if err := r.adopt(spill); err != nil {
		return nil, err
	}
	if !r.started {
		r.started = true
		if r.opts.Intake == nil { // An import has an event of its own.
			if _, err := spill.Audit(ctx, "drain", map[string]any{"group": r.opts.Group, "topics": r.opts.Topics}); err != nil {
				return nil, err
			}
		}
	}
	rows, err := spill.AddPartitions(ctx, parts)
	return byName(rows), err
}

func (r *run) open(ctx context.Context) (*store.Spill, error) {
	if r.opts.Intake != nil {
		return r.opts.Intake.Open(ctx)
	}
	return r.store.Create(ctx, r.opts.Spill, r.opts.Group, r.address)
}

func byName(rows []*store.Partition) map[spillway.Partition]*store.Partition {
	return lo.KeyBy(rows, func(p *store.Partition) spillway.Partition { return p.Partition })
}

func extentsByName(parts []source.Partition) map[spillway.Partition]source.Partition {
	return lo.KeyBy(parts, func(p source.Partition) spillway.Partition { return p.Partition })
}

func listOf(names []string) string { return text.Safe(text.List(names, 10)) }
