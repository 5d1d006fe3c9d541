package relay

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

// begin makes the spill, and notes the topics before they are created, so that a rerun knows them for its own.
func (r *recovery) begin(ctx context.Context) (err error) {
	s, err := store.Of(r.store).Packing(ctx, r.Drain.Pack, r.Drain.PackTo)
	if err != nil {
		return err
	}
	if r.spill, err = s.Create(ctx, r.Drain.Spill, r.Drain.Group, r.src.Address()); err != nil {
		return err
	}
	if err := r.spill.CheckLayout(); err != nil { // Another process may have made it since the plan.
		return err
	}
	return r.spill.Update(ctx, store.Lock{Spill: true}, r.notePlan)
}

// makeTopics makes the catch-up topics, and gives the catch-up group its first offsets.
func (r *recovery) makeTopics(ctx context.Context) (err error) {
	p := &r.result.Plan
	for _, t := range p.Topics {
		if grower, ok := r.cluster.(source.Grower); ok && t.Partitions > 0 && t.Partitions < p.Partitions {
			err = grower.Grow(ctx, t.Name, p.Partitions)
		} else if t.Partitions == 0 {
			err = r.cluster.CreateTopic(ctx, t.Name, p.Partitions, t.Shape, false)
		}
		if err != nil {
			return err
		}
	}
	parts, err := r.cluster.Partitions(ctx, p.names())
	if err != nil {
		return err
	}
	if err := r.save(ctx, "", func(s *store.Recovery) {
		for _, part := range parts {
			s.Topics[part.Topic] = part.TopicID
		}
	}); err != nil {
		return err
	}
	for _, t := range p.Topics {
		if err := r.to.CheckTopic(ctx, t.Name); err != nil {
			return err
		}
	}
	return r.commitStarts(ctx, parts)
}

// notePlan takes a new event, which fences earlier runs, and keeps an earlier hand-back from being taken for this one's.
func (r *recovery) notePlan(tx *store.Tx) (err error) {
	p, saved := &r.result.Plan, &tx.Settings.Recovery
	if saved.Event != r.saved.Event && saved.Event != r.event || tx.Settings.HandBack.Event != r.lastHandBack {
		return errors.New("another process has worked on this recovery since the plan was made, so nothing was changed. See where it stands with spillway status, then run the same command again")
	}
	ids := lo.SliceToMap(p.Topics, func(t CatchupTopic) (string, string) {
		return t.Name, lo.Ternary(t.Partitions == 0, store.Unmade, saved.Topics[t.Name])
	})
	r.event, err = tx.Audit("recover", map[string]any{"group": p.Group, "topics": p.names(), "partitions": p.Partitions, "resumed": p.Resumed})
	*saved = store.Recovery{Event: r.event, Group: p.Group, Address: p.Broker, Sources: r.Drain.Topics, Topics: ids, Partitions: p.Partitions, Consuming: saved.Consuming, Stopped: saved.Stopped}
	return err
}

// commitStarts gives the group an offset where it has none. The relay would too, but by then the consumers have joined.
func (r *recovery) commitStarts(ctx context.Context, parts []source.Partition) error {
	group, err := r.cluster.Group(ctx, r.to.Group())
	if err != nil {
		return err
	}
	snap, err := r.spill.Snapshot(ctx)
	if err != nil {
		return err
	}
	forwarded := snap.Count(spillway.Forwarded) > 0
	starts := lo.FilterSliceToMap(parts, func(p source.Partition) (spillway.Partition, int64, bool) {
		start := p.Start
		if t := snap.Settings.Forwarding.Topics[p.Topic]; t.ID == p.TopicID { // All that an earlier run has saved there is delivered.
			start = min(lo.NthOrEmpty(t.Written, p.Number), p.Written)
		}
		offset, has := group.Offsets[p.Partition]
		return p.Partition, start, !has || offset < start && !forwarded && len(group.Members) == 0 // A frozen process may have committed late.
	})
	if len(starts) > 0 && forwarded {
		return errkind.Usage("group %s has lost its offsets, with records forwarded to it. To put them back, run this with its consumers stopped, and start them once it waits: spillway replay --to %s --to-group %[1]s",
			text.ShellQuote(r.to.Group()), text.ShellQuote("kafka://"+r.cluster.Address()+"/"+r.to.Topic("{topic}")))
	}
	if err := r.cluster.Commit(ctx, r.to.Group(), starts); !errors.Is(err, source.ErrGroupActive) {
		return err
	}
	return r.errNoOffsets()
}
