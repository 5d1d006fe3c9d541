package drain

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"sync/atomic"

	"golang.org/x/sync/errgroup"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/ranges"
	"github.com/spillway/spillway/internal/store"
	"github.com/spillway/spillway/source"
	"github.com/spillway/spillway/staging"
)

// VerifyOptions says what to verify.
type VerifyOptions struct {
	// Spill may be left out where the store holds one.
	Spill string
	// Progress counts records. Notify hears of outages. Their calls never overlap.
	Progress func(Progress)
	Notify   func(message string)
}

// VerifyResult is the spill's ledger, and how the store compares with the broker.
type VerifyResult struct {
	staging.Ledger
	// Matched counts the records that are the broker's, byte for byte.
	Matched int64 `json:"matched"`
	// FaultCount is 0 if the spill has passed. Faults names at most 1,000 for each partition.
	FaultCount int64       `json:"fault_count"`
	Faults     []Fault     `json:"faults"`
	Unchecked  []Unchecked `json:"unchecked"`
}

// Fault is something wrong in the store.
type Fault struct {
	// Kind is missing, altered or extra, for a record; or ledger, for a partition's counters.
	Kind string `json:"kind"`
	// ID names the record or the partition.
	ID string `json:"id"`
	// State is the record's, if it has one.
	State  spillway.State `json:"state,omitempty"`
	Detail string         `json:"detail"`
}

// Unchecked counts the records of a partition that could not be compared with the broker's.
type Unchecked struct {
	spillway.Partition
	// Reason is expired, compacted, replaced (the topic is another now), pruned (the store
	// has deleted them), or no_log (they came from a queue or a file).
	Reason  string `json:"reason"`
	Records int64  `json:"records"`
}

const namedFaults = 1000

// Verify compares every staged record with the broker's, and the ledger with the
// rows. It changes nothing, and may run beside a drain or a replay. Where src
// is nil or a queue, it can check only the store against itself.
func Verify(ctx context.Context, src source.Source, st *staging.Store, opts VerifyOptions) (VerifyResult, error) {
	result := VerifyResult{Faults: []Fault{}, Unchecked: []Unchecked{}}
	r, snap, err := reopen(ctx, (*store.Store)(st), src, Options{Spill: opts.Spill, Progress: opts.Progress, Notify: opts.Notify})
	if err != nil {
		return result, err
	}
	extents, err := r.extents(ctx)
	if err != nil {
		return result, err
	}
	if result.Ledger, err = st.Ledger(ctx, r.spill.Name); err != nil {
		return result, err
	}
	var done atomic.Int64
	checks := make([]*inspection, len(snap.Partitions))
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(readers)
	for i, p := range snap.Partitions {
		checks[i] = &inspection{p: p, unchecked: map[string]int64{}, advance: func(n int64) {
			r.report(Progress{Done: min(done.Add(n), result.Staged), Total: result.Staged})
		}}
		group.Go(func() error { return checks[i].run(ctx, r, extents) })
	}
	if err := group.Wait(); err != nil {
		return result, err
	}
	for _, c := range checks {
		result.Matched, result.FaultCount, result.Faults = result.Matched+c.matched, result.FaultCount+c.faultCount, append(result.Faults, c.faults...)
		for _, reason := range []string{"expired", "compacted", "replaced", "pruned", "no_log"} {
			if n := c.unchecked[reason]; n > 0 {
				result.Unchecked = append(result.Unchecked, Unchecked{c.p.Partition, reason, n})
			}
		}
	}
	return result, nil
}

// extents returns the partitions that the broker has of the spill's topics.
func (r *logRun) extents(ctx context.Context) (map[spillway.Partition]source.Partition, error) {
	extents := map[spillway.Partition]source.Partition{}
	if r.log == nil {
		return extents, nil
	}
	for _, topic := range r.opts.Topics {
		parts, err := r.log.Partitions(ctx, []string{topic})
		if _, gone := errors.AsType[*source.UnknownTopicError](err); err != nil && !gone {
			return nil, err
		}
		for _, p := range parts {
			extents[p.Partition] = p
		}
	}
	return extents, nil
}

// inspection is the verifying of one partition.
type inspection struct {
	p       *store.Partition
	advance func(records int64)
	// unasked is why the broker has no say in the range at hand. Where it is
	// empty the range was unread when the inspection began, and a drain may be filling it.
	unasked string

	seen, matched, bytes, faultCount int64
	faults                           []Fault
	unchecked                        map[string]int64
}

func (c *inspection) run(ctx context.Context, r *logRun, extents map[spillway.Partition]source.Partition) error {
	extent, exists := extents[c.p.Partition]
	var shared ranges.Set
	reason := "expired"
	switch {
	case r.log == nil:
		reason = "no_log"
	case !exists || r.checkExtents([]*store.Partition{c.p}, []source.Partition{extent}) != nil:
		reason = "replaced"
	default:
		shared = c.p.Read.Without(c.p.Lost).Without(c.p.Pruned.Offsets).Within(spillway.Range{From: extent.Start, To: extent.End})
	}
	c.unasked = reason
	for _, want := range shared {
		if err := r.compare(ctx, extent, c.p.ID, want, c.see); err != nil {
			return err
		}
	}
	for i, rest := range []ranges.Set{c.p.Read.Without(shared), c.p.Read.Missing(store.All)} {
		if i > 0 && r.log != nil {
			c.unasked = ""
		}
		for _, want := range rest {
			if err := r.scan(ctx, c.p.ID, source.Batch{Range: want, Lost: true}, c.see); err != nil {
				return err
			}
		}
	}
	c.advance(c.seen % progressEvery)
	return c.recount(ctx, r.spill)
}

func (c *inspection) recount(ctx context.Context, spill *store.Spill) error {
	faults, err := spill.Recount(ctx, c.p.ID)
	if err != nil {
		return err
	}
	snap, err := spill.Snapshot(ctx)
	if err != nil {
		return err
	}
	if now := byName(snap.Partitions)[c.p.Partition]; now != nil {
		for _, n := range now.Pruned.States {
			c.unchecked["pruned"] += n
		}
		// Where the broker has no say, this is all that shows a record of another length.
		steady := now.Staged == c.p.Staged && now.Pruned.Bytes == c.p.Pruned.Bytes
		if counted := now.Bytes - now.Pruned.Bytes; steady && c.faultCount == 0 && counted != c.bytes {
			faults = append(faults, fmt.Sprintf("the ledger counts %d bytes, and the rows hold %d", counted, c.bytes))
		}
	}
	for _, fault := range faults {
		c.faultCount, c.faults = c.faultCount+1, append(c.faults, Fault{Kind: "ledger", ID: c.p.String(), Detail: fault})
	}
	return nil
}

const progressEvery = 1000

func (c *inspection) see(s sighting) {
	if c.seen++; c.seen%progressEvery == 0 {
		c.advance(progressEvery)
	}
	if s.row != nil {
		c.bytes += int64(s.row.Size())
	}
	switch {
	case s.row == nil && s.original != nil:
		c.fault(s, "missing", "the broker has it, and the store has no row")
	case s.row == nil:
		c.fault(s, "missing", "the ledger counts it, and the store has no row")
	case s.state == "" && s.original != nil:
		c.fault(s, "missing", "its row has no state, so no replay will deliver it")
	case s.state == "":
		c.fault(s, "extra", "no drain staged this row")
	case s.damaged:
		c.fault(s, "altered", "its headers cannot be read")
	case !s.asked:
		c.unchecked[c.unasked]++
	case s.original == nil:
		c.unchecked["compacted"]++
	case !s.original.Equal(s.row):
		c.fault(s, "altered", difference(s.original, s.row))
	default:
		c.matched++
	}
}

func (c *inspection) fault(s sighting, kind, detail string) {
	if c.faultCount++; len(c.faults) < namedFaults {
		c.faults = append(c.faults, Fault{kind, spillway.ID{Topic: c.p.Topic, Partition: c.p.Number, Offset: s.offset}.String(), s.state, detail})
	}
}

func difference(original, row *spillway.Record) string {
	differ := func(a, b []byte) bool { return (a == nil) != (b == nil) || !bytes.Equal(a, b) }
	switch {
	case differ(original.Key, row.Key):
		return "its key is not the broker's"
	case differ(original.Value, row.Value):
		return "its value is not the broker's"
	case !original.Timestamp.Equal(row.Timestamp):
		return "its timestamp is not the broker's"
	case original.NativeID != row.NativeID:
		return "its native ID is not the broker's"
	}
	return "its headers are not the broker's"
}
