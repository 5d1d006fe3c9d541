package replay

import (
	"context"
	"maps"
	"slices"

	"github.com/samber/lo"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/errkind"
	"github.com/spillway/spillway/internal/store"
	"github.com/spillway/spillway/internal/text"
	"github.com/spillway/spillway/replay/internal/pace"
	"github.com/spillway/spillway/replay/internal/schedule"
	"github.com/spillway/spillway/replay/target"
	"github.com/spillway/spillway/source"
)

// targetPartition is a partition that records are forwarded to. The session's lock guards it.
type targetPartition struct {
	spillway.Partition
	schedule.Window
	pace  pace.Pace
	proof store.Proof
	// committed is where the group stands. The log is known to reach written, and the group must reach awaited.
	committed, written, awaited int64
	// stalledOn names the record at committed, once the partition has stalled.
	stalledOn string
}

// routes say which partition each record is forwarded to.
type routes struct {
	to       target.Forwarder
	topics   map[string]store.ForwardTopic
	bySource map[string][]*targetPartition
	all      []*targetPartition
	// extents are the partitions as they were found.
	extents map[spillway.Partition]source.Partition
	// isNew has the topics that the spill has not forwarded to for this group.
	isNew map[string]bool
}

// place gives an item its partition. Records that keep an order share one, and the others go where a producer would put them.
func (rt *routes) place(it *schedule.Item, order Order, orderKey []byte) {
	partitions := rt.bySource[it.Topic]
	if orderKey == nil {
		orderKey = it.Key
	}
	var p *targetPartition
	switch n := len(partitions); {
	case n == 0: // The topic is new, and the session starts again before it sends any of it.
		return
	case order == OrderPartition:
		p = partitions[int(it.Partition)%n]
	case orderKey != nil:
		p = partitions[rt.to.PartitionOf(orderKey, n)]
	default:
		p = partitions[(it.Offset+int64(it.Partition))%int64(n)]
	}
	it.To, it.Window = &p.Partition, &p.Window
}

// checkTopics makes sure that a target which routes by topic has each that it needs. It returns those, each with its sources.
func checkTopics(ctx context.Context, to target.Target, snap *store.Snapshot) (sources map[string][]string, err error) {
	if router, ok := to.(target.Router); ok {
		sources = lo.GroupBy(snap.Topics(), router.Topic)
		for _, topic := range slices.Sorted(maps.Keys(sources)) {
			if err := router.CheckTopic(ctx, topic); err != nil {
				return nil, err
			}
		}
	}
	return sources, nil
}

// findRoutes checks the target's topics, and returns nil unless it is a [target.Forwarder].
// It refuses a target that would overtake records which are forwarded. It changes nothing.
func (r *run) findRoutes(ctx context.Context, snap *store.Snapshot) (*routes, error) {
	old := snap.Settings.Forwarding
	waiting := lo.Filter(snap.Partitions, func(p *store.Partition, _ int) bool {
		return p.Count(spillway.Forwarded) > 0 && !slices.Contains(r.opts.Include, spillway.Forwarded)
	})
	to, forwards := r.target.(target.Forwarder)
	if len(waiting) > 0 && (!forwards || to.Group() != old.Group) {
		return nil, errOvertakes(snap)
	}
	sources, err := checkTopics(ctx, r.target, snap)
	if err != nil || !forwards {
		return nil, err
	}
	log, err := to.Log(ctx)
	if err != nil {
		return nil, err
	}
	extents, err := log.Partitions(ctx, lo.Keys(sources))
	if err != nil {
		return nil, err
	}
	rt := &routes{to: to, topics: map[string]store.ForwardTopic{}, bySource: map[string][]*targetPartition{}, isNew: map[string]bool{}}
	rt.extents = lo.KeyBy(extents, func(p source.Partition) spillway.Partition { return p.Partition })
	for _, p := range extents {
		t := rt.topics[p.Topic]
		rt.topics[p.Topic] = store.ForwardTopic{ID: p.TopicID, Sources: sources[p.Topic], Written: append(t.Written, p.Written)}
	}
	inUse := map[string]bool{}
	for _, p := range waiting {
		name := to.Topic(p.Topic)
		was, now := old.Topics[name], rt.topics[name]
		// A topic with another ID at the same address has been made again, which puts its records in doubt.
		if !slices.Contains(was.Sources, p.Topic) || log.Address() != old.Address && (now.ID == "" || now.ID != was.ID) {
			return nil, errOvertakes(snap)
		}
		inUse[name] = true
	}
	for _, name := range slices.Sorted(maps.Keys(rt.topics)) {
		was, known := old.Topics[name]
		t := rt.topics[name]
		switch {
		case inUse[name]: // Keys must stay in their partitions, even if it has gained some.
			t.ID, t.Written = was.ID, was.Written
		case known && was.ID == t.ID && old.Group == to.Group():
			copy(t.Written, was.Written)
		default:
			rt.isNew[name] = true
		}
		rt.add(name, t)
	}
	return rt, nil
}

func (rt *routes) add(name string, t store.ForwardTopic) {
	partitions := lo.Map(t.Written, func(written int64, number int) *targetPartition {
		return &targetPartition{Partition: spillway.Partition{Topic: name, Number: int32(number)}, written: written, proof: store.Proof{Kept: store.All}}
	})
	for _, from := range t.Sources {
		rt.bySource[from] = partitions
	}
	rt.topics[name], rt.all = t, append(rt.all, partitions...)
}

func errOvertakes(snap *store.Snapshot) error {
	f := snap.Settings.Forwarding
	return errkind.Usage("this replay could overtake %s that group %s has yet to commit in %s, at %s. Go on with the same --to and --to-group. "+
		"Or stop those consumers and add --include forwarded, which sends the records again and may repeat them",
		text.Plural(snap.Count(spillway.Forwarded), "forwarded record"), text.Safe(f.Group), text.Safe(text.List(slices.Sorted(maps.Keys(f.Topics)), 4)), text.Safe(f.Address))
}
