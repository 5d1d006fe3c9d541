package drain

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"sync/atomic"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/concurrent"
	"github.com/spillway/spillway/internal/store"
	"github.com/spillway/spillway/internal/store/ranges"
	"github.com/spillway/spillway/source"
	"github.com/spillway/spillway/staging"
)

// VerifyOptions says what to verify.
type VerifyOptions struct {
	// Spill may be left out where the store holds one.
	Spill string
	// Repair reads the records that are unreadable or missing from the broker again, and stores them.
	// It changes no state, dead letter or counter, and nothing that can be read.
	Repair bool
	// SetAside repairs too, and lets work go on without the records that it cannot restore. Those that are pending or
	// held become dead letters of the class "unreadable". Their keys are not known, so they hold no later record.
	SetAside bool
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
	// Unreadable adds up the records whose content is damaged or missing, whether or not Faults names them.
	Unreadable Unreadable `json:"unreadable,omitzero"`
	// Repair is set if one was asked for. All else is as it has left the spill.
	Repair *Repair `json:"repair,omitempty"`
	// Truncations name the partitions whose log has lost staged records. That is no fault of the store's.
	Truncations []Truncation `json:"truncations,omitempty"`
	// Unmeasured names the partitions whose rows' lengths could not be checked against the ledger: an
	// earlier release has pruned them and only estimated the bytes, or they changed meanwhile.
	Unmeasured []spillway.Partition `json:"unmeasured,omitempty"`
}

// Truncation is where a partition's log stops being the one that was staged. The store holds the only copy of the rest.
type Truncation struct {
	spillway.Partition
	Offset int64 `json:"offset"`
	// Undelivered counts the pending, forwarded, held, dead and degraded records from there on.
	Undelivered int64 `json:"undelivered"`
	// Unclaimed counts those that were left or given back to the application, which can no longer read them. [TruncatedClaim] makes them pending.
	Unclaimed int64 `json:"unclaimed"`
}

// Fault is something wrong in the store.
type Fault struct {
	// Kind is missing, altered or extra, for a record; unreadable, for a range that was stored as one; or ledger, for a partition's counters.
	Kind string `json:"kind"`
	// ID names the record, the partition, or the range, as in orders:3:1024-2047.
	ID string `json:"id"`
	// State is the record's, if it has one.
	State  spillway.State `json:"state,omitempty"`
	Detail string         `json:"detail"`
	// Unreadable counts the records of a range.
	Unreadable *Unreadable `json:"unreadable,omitempty"`
}

// Unchecked counts the records of a partition that could not be compared with the broker's.
type Unchecked struct {
	spillway.Partition
	// Reason is expired, compacted, replaced (the topic is another now, or was truncated), pruned (the store
	// has deleted them), or no_log (they came from a queue or a file).
	Reason  string `json:"reason"`
	Records int64  `json:"records"`
}

const namedFaults = 1000

// Verify compares every staged record with the broker's, and the ledger with the
// rows. Unless it is to repair, it changes nothing. It may run beside a drain
// or a replay. Where src is nil or a queue, it can check only the store against itself.
func Verify(ctx context.Context, src source.Source, st *staging.Store, opts VerifyOptions) (VerifyResult, error) {
	result := VerifyResult{Faults: []Fault{}, Unchecked: []Unchecked{}}
	r, snap, err := reopen(ctx, store.Of(st), src, Options{Spill: opts.Spill, Progress: opts.Progress, Notify: opts.Notify})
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
	repair := opts.Repair || opts.SetAside
	checks, err := concurrent.Map(ctx, readers, snap.Partitions, func(ctx context.Context, _ int, p *store.Partition) (*inspection, error) {
		check := newInspection(p, func(n int64) {
			r.report(Progress{Done: min(done.Add(n), result.Staged), Total: result.Staged})
		})
		if err := check.run(ctx, r, extents); err != nil || !repair || check.unreadable.Records == 0 {
			return check, err
		}
		return check.repairAndInspect(ctx, r, opts.SetAside)
	})
	if err == nil && repair {
		result.Repair = new(Repair)
		result.Ledger, err = st.Ledger(ctx, r.spill.Name)
	}
	if err != nil {
		return result, err
	}
	for _, c := range checks {
		result.Matched, result.FaultCount, result.Faults = result.Matched+c.matched, result.FaultCount+c.faultCount, append(result.Faults, c.faults...)
		result.Unreadable.add(c.unreadable)
		if sum := result.Repair; sum != nil {
			*sum = Repair{sum.Restored + c.repaired.Restored, sum.DeadLetters + c.repaired.Letters, sum.Freed + c.repaired.Freed}
		}
		if c.truncation != nil {
			result.Truncations = append(result.Truncations, *c.truncation)
		}
		if c.unmeasured {
			result.Unmeasured = append(result.Unmeasured, c.p.Partition)
		}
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
		maps.Copy(extents, extentsByName(parts))
	}
	return extents, nil
}

// inspection is the verifying of one partition.
type inspection struct {
	p       *store.Partition
	advance func(records int64)
	// whyUncompared is why the current range cannot be compared with the broker. Where it is
	// empty the range was unread when the inspection began, and a drain may be filling it.
	whyUncompared string

	seen, matched, bytes, faultCount int64
	faults                           []Fault
	unchecked                        map[string]int64
	truncation                       *Truncation
	unmeasured                       bool
	// lastMatched is the highest offset whose record is the broker's.
	lastMatched int64
	losses
	repaired repairEvent
}

func newInspection(p *store.Partition, advance func(int64)) *inspection {
	return &inspection{p: p, advance: advance, unchecked: map[string]int64{}, losses: losses{damages: map[[2]int64]*namedDamage{}}}
}

func (c *inspection) run(ctx context.Context, r *logRun, extents map[spillway.Partition]source.Partition) error {
	extent, exists := extents[c.p.Partition]
	var shared ranges.Set
	// Records before the log's start cannot be compared for one reason, and those from replaced on for another.
	reason, replaced := "expired", store.All.To
	switch {
	case r.log == nil:
		reason = "no_log"
	case !exists || otherTopic(c.p, extent):
		replaced = 0
	default:
		kept, truncated, err := r.sameLog(ctx, c.p, extent)
		if err == nil && truncated != nil {
			err = c.countTruncated(ctx, r, *truncated)
		}
		if err != nil {
			return err
		}
		replaced, shared = kept.To, c.p.Read.Without(c.p.Lost).Without(c.p.Pruned.Offsets).Within(kept)
	}
	c.whyUncompared = reason
	for _, want := range shared {
		if err := r.compare(ctx, extent, c.p.ID, want, c.see); err != nil {
			return err
		}
	}
	unshared, unread := c.p.Read.Without(shared), ""
	if r.log == nil {
		unread = reason
	}
	for _, rest := range []struct {
		reason  string
		offsets ranges.Set
	}{
		{reason, unshared.Within(spillway.Range{To: replaced})},
		{"replaced", unshared.Within(spillway.Range{From: replaced, To: store.All.To})},
		{unread, c.p.Read.Missing(store.All)},
	} {
		c.whyUncompared = rest.reason
		for _, want := range rest.offsets {
			if err := r.scan(ctx, c.p.ID, source.Batch{Range: want, Lost: true}, c.see); err != nil {
				return err
			}
		}
	}
	c.advance(c.seen % progressEvery)
	c.nameDamages()
	return c.recount(ctx, r.spill)
}

// sameLog returns the offsets at which the broker still has the log that was staged, and where that was truncated, if it was.
func (r *logRun) sameLog(ctx context.Context, p *store.Partition, extent source.Partition) (kept spillway.Range, truncated *int64, err error) {
	if truncated, err = r.findTruncation(ctx, p, extent); err != nil {
		return kept, nil, err
	}
	kept = spillway.Range{From: extent.Start, To: min(extent.End, *cmp.Or(truncated, &extent.End))}
	if kept.To < kept.From { // No record is left to show where the logs part.
		kept = spillway.Range{}
	}
	return kept, truncated, nil
}

func (c *inspection) countTruncated(ctx context.Context, r *logRun, from int64) error {
	counts, err := r.spill.CountIn(ctx, c.p.ID, spillway.Range{From: from, To: store.All.To})
	if err != nil {
		return err
	}
	c.truncation = &Truncation{Partition: c.p.Partition, Offset: from, Undelivered: undelivered(counts)}
	c.truncation.Unclaimed, err = countStoreOnly(ctx, r.spill, c.p, from)
	return err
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
		// Where records cannot be compared with the broker's, this is all that shows a record of another length.
		steady := now.Staged == c.p.Staged && now.Bytes == c.p.Bytes && now.Pruned.Bytes == c.p.Pruned.Bytes
		counted := now.Kept()
		switch {
		case c.faultCount > 0:
		case !steady || now.Pruned.Estimated():
			c.unmeasured = c.matched < c.seen
		case counted != c.bytes:
			faults = append(faults, fmt.Sprintf("the ledger counts %d bytes, and the rows hold %d", counted, c.bytes))
		}
	}
	for _, fault := range faults {
		c.faultCount, c.faults = c.faultCount+1, append(c.faults, Fault{Kind: "ledger", ID: c.p.String(), Detail: fault})
	}
	return nil
}

const progressEvery = 1000

func (c *inspection) see(s comparison) {
	c.seen++
	if c.seen%progressEvery == 0 {
		c.advance(progressEvery)
	}
	if s.row != nil {
		c.bytes += int64(s.row.Size())
	}
	if s.lacksContent() {
		c.noteUnreadable(s)
	}
	switch {
	case s.unreadable != nil:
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
		c.unchecked[c.whyUncompared]++
	case s.original == nil:
		c.unchecked["compacted"]++
	case !s.original.Equal(s.row):
		c.fault(s, "altered", difference(s.original, s.row))
	default:
		c.matched, c.lastMatched = c.matched+1, s.offset
	}
}

func (c *inspection) fault(s comparison, kind, detail string) {
	c.faultCount++
	if len(c.faults) < namedFaults {
		c.faults = append(c.faults, Fault{Kind: kind, ID: spillway.ID{Topic: c.p.Topic, Partition: c.p.Number, Offset: s.offset}.String(), State: s.state, Detail: detail})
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
