package drain

import (
	"cmp"
	"context"
	"errors"
	"math"

	"golang.org/x/sync/errgroup"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/errkind"
	"github.com/spillway/spillway/internal/store"
	"github.com/spillway/spillway/internal/store/ranges"
	"github.com/spillway/spillway/source"
	"github.com/spillway/spillway/staging"
)

const (
	// sampleBytes is about how much a preview reads, at samplePlaces places in each partition.
	sampleBytes  = 64 << 20
	samplePlaces = 4
)

// Plan is what a drain would do.
type Plan struct {
	Spill  string   `json:"spill"`
	Group  string   `json:"group"`
	Topics []string `json:"topics"`
	// State is the broker's word for the group.
	State   string          `json:"group_state"`
	Members []source.Member `json:"members"`
	// Blocked is empty, or why a claim would not be made now: [BlockedLiveMembers] or [BlockedUnstagedGap].
	Blocked    string          `json:"blocked"`
	Partitions []PartitionPlan `json:"partitions"`
	// Records and Bytes add up the partitions. Room is about what this drain takes in the store, in its layout.
	Records int64 `json:"records"`
	Bytes   int64 `json:"bytes"`
	Room    int64 `json:"room_bytes"`
	Layouts
	// Estimated means that the counts come from a sample.
	Estimated bool `json:"estimated"`
	// Queue means that the source is one, of which only the number of waiting messages is known.
	Queue bool `json:"queue"`
	// AtLeast means that the broker counted only a part of them.
	AtLeast bool `json:"at_least,omitempty"`
}

// PartitionPlan is what a drain would do in one partition. Its Move is as it would be once the group is empty.
type PartitionPlan struct {
	Move
	// Records and Bytes are those that are not staged yet.
	Records int64 `json:"records"`
	Bytes   int64 `json:"bytes"`
	// Expired counts the offsets that would be reported as lost.
	Expired int64 `json:"expired"`

	sampled bool
}

// Preview makes the checks of [Run], and returns what it would do. It changes
// nothing. It counts a small backlog, and samples a large one.
func Preview(ctx context.Context, src source.Source, st *staging.Store, opts Options) (plan Plan, err error) {
	r := &run{opts: opts, store: store.Of(st), address: src.Address()}
	stored, err := r.findSpill(ctx)
	if err != nil {
		return plan, err
	}
	if opts.Missed != "" {
		return plan, errkind.Usage("--missed has no --dry-run: spillway status shows how many records it would settle")
	}
	plan = Plan{Members: []source.Member{}, Partitions: []PartitionPlan{}}
	var asPacks packedSize
	switch src := src.(type) {
	case source.Log:
		err = (&logRun{run: r, log: src}).preview(ctx, stored, &plan, &asPacks)
	case source.Queue:
		err = (&queueRun{run: r, queue: src}).preview(ctx, &plan)
	default:
		err = r.unsupported(src)
	}
	plan.Spill, plan.Group, plan.Topics = r.opts.Spill, r.opts.Group, r.opts.Topics
	for _, p := range plan.Partitions {
		plan.Records, plan.Bytes, plan.Estimated = plan.Records+p.Records, plan.Bytes+p.Bytes, plan.Estimated || p.sampled
	}
	r.estimateRoom(&plan, &asPacks)
	return plan, err
}

func (q *queueRun) preview(ctx context.Context, plan *Plan) error {
	if err := q.check(ctx); err != nil {
		return err
	}
	allowed := cmp.Or(q.opts.MaxRecords, math.MaxInt64)
	for _, s := range q.states {
		n := min(s.left, allowed)
		allowed -= n
		plan.Partitions = append(plan.Partitions, PartitionPlan{Move: Move{spillway.Partition{Topic: s.topic}, noOffset, noOffset}, Records: n, sampled: true})
	}
	plan.Queue, plan.AtLeast = true, q.uncounted && allowed > 0
	return nil
}

func (r *logRun) preview(ctx context.Context, stored []*store.Partition, plan *Plan, asPacks *packedSize) (err error) {
	if err := r.plan(ctx, stored); err != nil {
		return err
	}
	var group source.Group
	claims := r.opts.Group != "" && !r.opts.CopyOnly
	if r.opts.Group != "" {
		if group, err = r.log.Group(ctx, r.opts.Group); err != nil {
			return err
		}
	}
	plan.State, plan.Members = group.State, append(plan.Members, group.Members...)
	if claims && len(group.Members) > 0 {
		plan.Blocked = BlockedLiveMembers
	}
	rows := byName(stored)
	plan.Partitions = make([]PartitionPlan, len(r.spans))
	reading, ctx := errgroup.WithContext(ctx)
	reading.SetLimit(readers)
	for i, s := range r.spans {
		var read ranges.Set
		if row := rows[s.part.Partition]; row != nil {
			read = row.Read
		}
		p, offset := &plan.Partitions[i], offsetOf(group, s.part.Partition)
		p.Move = Move{s.part.Partition, offset, offset}
		if claims && s.want.To > max(s.origin, s.floor) {
			if read.Add(s.want).Reach(s.origin) >= s.want.To {
				p.After = s.want.To
			} else {
				plan.Blocked = BlockedUnstagedGap
			}
		}
		missing := read.Missing(s.want)
		p.Expired = missing.Within(spillway.Range{To: s.part.Start}).Len()
		reading.Go(func() error {
			return r.sample(ctx, s.part, missing.Within(spillway.Range{From: s.part.Start, To: s.part.End}), p, asPacks)
		})
	}
	return reading.Wait()
}

// sample reads the start of a few slices of each range, and takes the rest of a slice to be like it.
func (r *logRun) sample(ctx context.Context, part source.Partition, missing ranges.Set, p *PartitionPlan, asPacks *packedSize) error {
	share := int64(sampleBytes / samplePlaces / len(r.spans))
	for _, whole := range missing {
		width := whole.Len()/samplePlaces + 1
		for from := whole.From; from < whole.To; from += width {
			slice := spillway.Range{From: from, To: min(from+width, whole.To)}
			left, records, bytes, packed := slice, int64(0), int64(0), int64(0)
			for left.Len() > 0 && bytes+records <= share {
				if err := r.fetch(ctx, part, left, func(b source.Batch) error {
					left.From, records, packed = b.To, records+int64(len(b.Records)), packed+store.PackedBytes(b.Records)
					for i := range b.Records {
						bytes += int64(b.Records[i].Size())
					}
					if bytes+records > share {
						return errEnough
					}
					return nil
				}); err != nil && !errors.Is(err, errEnough) {
					return err
				}
			}
			scale := float64(slice.Len()) / float64(slice.Len()-left.Len())
			p.Records, p.Bytes = p.Records+int64(float64(records)*scale+0.5), p.Bytes+int64(float64(bytes)*scale+0.5)
			asPacks.offsets.Add(slice.Len())
			asPacks.bytes.Add(int64(float64(packed)*scale + 0.5))
			p.sampled = p.sampled || left.Len() > 0
		}
	}
	return nil
}
