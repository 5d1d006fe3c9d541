package drain

import (
	"context"
	"errors"
	"slices"

	"github.com/samber/lo"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/errkind"
	"github.com/spillway/spillway/internal/store"
	"github.com/spillway/spillway/internal/text"
	"github.com/spillway/spillway/internal/text/naming"
	"github.com/spillway/spillway/source"
)

// span is what a run wants of one partition.
type span struct {
	part source.Partition
	id   int64 // in the store
	// origin is where the group stood at the start, or is taken to have stood.
	origin int64
	want   spillway.Range
	// floor is how far down want may grow if the group is rewound.
	floor int64
	// first is where want began, from which progress is counted.
	first int64
	// exact forbids a claim that reaches outside want, wherever the group has moved meanwhile.
	exact bool
}

// plan checks the options against the broker and the spill, and works out the spans. It changes nothing.
func (r *logRun) plan(ctx context.Context, stored []*store.Partition) error {
	o := &r.opts
	if o.IfTruncated != "" && o.IfTruncated != TruncatedClaim && o.IfTruncated != TruncatedIgnore {
		return errkind.Usage("--if-truncated is %q: give claim or ignore", o.IfTruncated)
	}
	group, err := r.findGroup(ctx)
	if err != nil {
		return err
	}
	all, err := r.log.Partitions(ctx, o.Topics)
	if e, ok := errors.AsType[*source.UnknownTopicError](err); ok {
		return naming.Unknown(ctx, r.address, "topic", e.Topic, r.log.Topics)
	} else if err != nil {
		return err
	}
	if err := r.checkLog(ctx, stored, all, true); err != nil {
		return err
	}
	parts, err := choose(all, o.Partitions)
	if err != nil {
		return err
	}
	names := lo.Map(parts, func(p source.Partition, _ int) spillway.Partition { return p.Partition })
	if err := r.applyTruncations(ctx, group, names); err != nil {
		return err
	}
	from, err := o.From.resolve(ctx, r.log, o.Topics, parts)
	if err != nil {
		return err
	}
	until, err := o.Until.resolve(ctx, r.log, o.Topics, parts)
	if err != nil {
		return err
	}
	rows := byName(stored)
	r.partitionCounts = countPartitions(all)
	var unplaced []string
	for _, p := range parts {
		var known store.Checkpoint
		if row := rows[p.Partition]; row != nil && (!row.Vacant() || row.Protecting() && !otherTopic(row, p)) {
			known = row.Checkpoint
		}
		if known.Origin == nil && from == nil && addedSince(stored, p.Partition) {
			known.Origin = new(int64(0))
		}
		s := r.place(p, known, group.Offsets, from)
		if s == nil {
			unplaced = append(unplaced, p.String())
			continue
		}
		if end, ok := until[p.Partition]; ok {
			s.want.To = end
		}
		r.spans = append(r.spans, s)
	}
	switch {
	case len(unplaced) > 0 && o.Group == "":
		return errkind.Usage("a plain copy (a drain without --group) needs --from: earliest, an offset, a time, or a duration ago such as 2h")
	case len(unplaced) > 0:
		return errkind.Usage("group %s has no offset for %s. Say where to start there with --from (earliest, an offset or a time), or choose other partitions with --partition",
			text.Safe(o.Group), listOf(unplaced))
	}
	if group.ByHand, err = r.byHand(ctx, group); err != nil {
		return err
	}
	r.watch.begin(group, o.quiet)
	r.warn()
	r.tellOfUnusedPositions(group, from, until)
	r.tellOfUnusedOptions()
	r.warnOfMetadata(group, namesOf(slices.DeleteFunc(slices.Clone(r.spans), func(s *span) bool { return s.want.Len() == 0 })))
	return r.limit(ctx)
}

// warn names the partitions where a drain that ends well still leaves the group away from the end.
func (r *logRun) warn() {
	var beyond, open []string
	for _, s := range r.spans {
		if s.origin > s.part.Written {
			beyond = append(beyond, s.part.String())
		} else if s.want.To == s.part.End && s.part.End < s.part.Written {
			open = append(open, s.part.String())
		}
	}
	if len(beyond) > 0 {
		r.notify("The group's offset lies past the end of %s, so there is nothing to stage there. Check whether the topic was truncated.", listOf(beyond))
	}
	if len(open) > 0 {
		r.notify("A transaction is open in %s. The drain stops before it: run it again later for the rest.", listOf(open))
	}
}

// findGroup reads the group, if there is one, and fills in the topics from it.
func (r *logRun) findGroup(ctx context.Context) (group source.Group, err error) {
	o := &r.opts
	if o.Group == "" {
		if o.Stop != nil {
			return group, errkind.Usage("--stop-command stops the application for the claim, and a plain copy claims nothing: name the group with --group")
		}
		if len(o.Topics) == 0 {
			err = errkind.Usage("spill %s has no topic yet: name one with --topic", o.Spill)
		}
		return group, err
	}
	if group, err = r.fetchGroup(ctx); err != nil {
		return group, err
	}
	if !group.Exists && r.spill == nil { // The group of an existing spill may have expired.
		return group, naming.Unknown(ctx, r.address, "group", o.Group, r.log.Groups)
	}
	if len(o.Topics) > 0 {
		return group, nil
	}
	switch topics := naming.TopicsOf(group); len(topics) {
	case 0:
		err = errkind.Usage("group %s has no offsets: name its topic with --topic, and where to start with --from", text.Safe(o.Group))
	case 1:
		o.Topics = topics
	default:
		err = errkind.Usage("group %s reads %s: name each one to drain with --topic", text.Safe(o.Group), listOf(topics))
	}
	return group, err
}

func choose(all []source.Partition, numbers []int32) ([]source.Partition, error) {
	if len(numbers) == 0 {
		return all, nil
	}
	var last int32
	for _, p := range all {
		last = max(last, p.Number)
	}
	for _, n := range numbers {
		if n < 0 || n > last {
			return nil, errkind.Usage("there is no partition %d: give --partition a number from 0 to %d", n, last)
		} else if !slices.ContainsFunc(all, func(p source.Partition) bool { return p.Number == n }) {
			return nil, errkind.Usage("there is no partition %d: spillway lag lists those that there are", n)
		}
	}
	return slices.DeleteFunc(slices.Clone(all), func(p source.Partition) bool { return !slices.Contains(numbers, p.Number) }), nil
}

// place returns a partition's span up to its end, or nil where its start would be a guess.
func (r *logRun) place(p source.Partition, known store.Checkpoint, committed, from map[spillway.Partition]int64) *span {
	s := &span{part: p}
	offset, hasOffset := committed[p.Partition]
	asked, hasAsked := from[p.Partition]
	switch {
	case hasOffset:
		s.origin = offset
		if asked > p.Start { // Otherwise it leaves out only what has expired, which must show as lost.
			s.floor = asked
		}
	case hasAsked:
		s.origin = asked
		// Earliest and "2h ago" move on between runs, which must not open a gap.
		if known.Origin != nil && (r.opts.Group != "" || r.opts.From.kind == atEarliest) {
			s.origin = min(asked, *known.Origin)
		}
	case known.Origin != nil:
		s.origin = *known.Origin
	case p.Start == p.Written && (r.opts.Group != "" || r.spill != nil):
		s.origin = p.Start // It is empty, so every position is the same.
	default:
		return nil
	}
	s.want = spillway.Range{From: max(s.origin, s.floor), To: p.End}
	if known.Intent != nil && r.opts.MaxRecords > 0 { // A rerun finishes with those records, and does not take as many again.
		s.want.From = max(min(s.origin, known.Intent.From), s.floor)
	}
	s.first = s.want.From
	return s
}

var errEnough = errors.New("enough records were counted")

// limit ends the spans so that they hold MaxRecords between them. Offsets do
// not say how many records lie between them, so it reads ahead and counts.
func (r *logRun) limit(ctx context.Context) error {
	left := r.opts.MaxRecords
	if left == 0 {
		return nil
	}
	ends := map[*span]int64{}
	for _, s := range r.spans {
		ends[s] = s.want.To
		s.floor, s.want.To = s.want.From, min(s.want.From, s.want.To)
	}
	for open := slices.Clone(r.spans); left > 0; {
		open = slices.DeleteFunc(open, func(s *span) bool { return s.want.To >= ends[s] })
		if len(open) == 0 {
			break
		}
		even := max(1, left/int64(len(open)))
		for _, s := range open {
			for share := min(even, left); share > 0 && s.want.To < ends[s]; {
				err := r.fetch(ctx, s.part, spillway.Range{From: s.want.To, To: ends[s]}, func(b source.Batch) error {
					n := min(share, int64(len(b.Records)))
					share, left, s.want.To = share-n, left-n, b.To
					if share > 0 {
						return nil
					}
					s.want.To = b.Records[n-1].Offset + 1
					return errEnough
				})
				if err != nil && !errors.Is(err, errEnough) {
					return err
				}
			}
		}
	}
	return nil
}
