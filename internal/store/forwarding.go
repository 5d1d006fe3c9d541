package store

import (
	"cmp"
	"context"
	"slices"

	"github.com/samber/lo"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/database"
	"github.com/spillway/spillway/internal/store/ranges"
)

// Forwarding is where a spill's records are written for a consumer group to handle.
type Forwarding struct {
	Group string `json:"group"`
	// Address is the cluster's, without secrets.
	Address string                  `json:"address"`
	Topics  map[string]ForwardTopic `json:"topics"`
	// Worker is the replay that forwards. It writes as Writer in Epoch, and the broker refuses an earlier epoch after it.
	Worker int64 `json:"worker"`
	Writer int64 `json:"writer"`
	Epoch  int16 `json:"epoch"`
	// Serial numbers the rows of spillway_forwards.
	Serial int64 `json:"serial"`
	// InDoubt counts the forwarded records that left the topic before a commit was seen past them.
	InDoubt int64 `json:"in_doubt,omitempty"`
	// Undone means that an undo has given back records that are still in the topics.
	Undone bool `json:"undone,omitempty"`
}

// ForwardTopic is a topic that records are forwarded to.
type ForwardTopic struct {
	ID string `json:"id,omitempty"`
	// Sources are the topics whose records go there.
	Sources []string `json:"sources"`
	// Written has, for each partition, the offset below which the store knows of all that the spill has written.
	Written []int64 `json:"written"`
}

// Lead makes the worker the spill's one forwarder, unless a live one is that already. snap must be newer than the worker.
func (w *Worker) Lead(ctx context.Context, snap *Snapshot) (leads bool, err error) {
	present, err := w.spill.expireWorkers(ctx, snap.Workers, func(other WorkerInfo) bool { return other.ID == w.ID })
	last := snap.Settings.Forwarding.Worker
	if err = cmp.Or(err, w.Err()); err != nil || present[last] && last != w.ID {
		return false, err
	}
	err = w.spill.Update(ctx, Lock{Spill: true}, func(tx *Tx) error {
		f := &tx.Settings.Forwarding
		if leads = f.Worker == last || f.Worker == w.ID; leads {
			f.Worker = w.ID
		}
		return nil
	})
	return leads && err == nil, err
}

// SettleFound is Settle for forwarded records that were found at the target, and whose unique keys are not at hand.
func (w *Worker) SettleFound(ctx context.Context, outcomes []Outcome) error {
	if len(outcomes) == 0 {
		return nil
	}
	refs := lo.Map(outcomes, func(o Outcome, _ int) Ref { return o.Ref })
	offsets := byPart(refs)
	return w.spill.Update(ctx, Lock{Spill: true, Worker: w, Parts: lo.Keys(offsets)}, func(tx *Tx) error {
		if lo.FromPtr(tx.Settings.Rules).UniqueKey != "" {
			for part, some := range offsets {
				if _, err := tx.Conn.Exec("UPDATE spillway_unique_keys SET taken = 1 WHERE spill = ? AND taken = 0 AND part = ? AND "+database.Among("record_offset", some), tx.spill.ID, part); err != nil {
					return err
				}
			}
		}
		if err := load(tx.Conn, tx.blocks, refs); err != nil {
			return err
		}
		return tx.forward(outcomes)
	})
}

// forward saves the outcomes of records that have been written.
func (tx *Tx) forward(outcomes []Outcome) error {
	byPartition := map[*spillway.Partition][]Forward{}
	for _, o := range outcomes {
		written := &tx.Settings.Forwarding.Topics[o.To.Topic].Written[o.To.Number]
		*written = max(*written, o.At+1)
		if b := tx.blocks[keyOf(o.Part, o.Offset)]; states[b.cells[o.Offset%blockSize]&stateMask] == spillway.Pending {
			tx.Partition(o.Part).set(b, o.Offset, codeOf(spillway.Forwarded))
			byPartition[o.To] = append(byPartition[o.To], Forward{Ref: o.Ref, At: o.At})
		}
	}
	var rows []*forwardRow
	for to, list := range byPartition {
		slices.SortFunc(list, func(a, b Forward) int { return cmp.Compare(a.At, b.At) })
		for some := range slices.Chunk(list, rowForwards) {
			rows = append(rows, &forwardRow{to: *to, forwards: some})
		}
	}
	return tx.insertForwards(rows)
}

// Proof is what has been seen of a partition that records were forwarded to.
type Proof struct {
	// Committed holds the offsets that the group had passed while the log still had them.
	Committed ranges.Set
	// Kept is the offsets that the log still has as they were written.
	Kept spillway.Range
}

// Confirm makes delivered the forwarded records that the proofs show committed, and puts
// in doubt those that are neither committed nor kept. It returns how many were delivered.
func (w *Worker) Confirm(ctx context.Context, parts []*Partition, proofs map[spillway.Partition]Proof) (delivered int64, err error) {
	for after, more := int64(0), true; more; {
		var n, last int64
		if err := w.spill.Update(ctx, Lock{Spill: true, Worker: w, Parts: IDs(parts)}, func(tx *Tx) error {
			rows, err := tx.spill.listForwards(tx.Conn)
			if err != nil {
				return err
			}
			rows = lo.Filter(rows, func(r *forwardRow, _ int) bool {
				p, seen := proofs[r.to]
				return seen && r.serial > after && !r.inDoubt && (r.first < p.Kept.From || p.Committed.Has(r.first) || p.Kept.To < All.To)
			})
			if more = len(rows) > pageRows; more {
				rows, last = rows[:pageRows], rows[pageRows-1].serial
			}
			for to, p := range proofs {
				if written := tx.Settings.Forwarding.Topics[to.Topic].Written; !more && int(to.Number) < len(written) {
					written[to.Number] = min(written[to.Number], p.Kept.To)
				}
			}
			n, err = tx.confirm(rows, proofs)
			return err
		}); err != nil {
			return delivered, err
		}
		delivered, after = delivered+n, last
	}
	return delivered, nil
}

func (tx *Tx) confirm(rows []*forwardRow, proofs map[spillway.Partition]Proof) (delivered int64, err error) {
	var committed []Ref
	var doubted []*forwardRow
	if err := tx.rewriteForwards(rows, func(r *forwardRow) {
		p, doubt := proofs[r.to], &forwardRow{to: r.to, inDoubt: true}
		r.forwards = slices.DeleteFunc(r.forwards, func(f Forward) bool {
			switch {
			case p.Committed.Has(f.At):
				committed = append(committed, f.Ref)
			case f.At < p.Kept.From || f.At >= p.Kept.To:
				doubt.forwards = append(doubt.forwards, f)
			default:
				return false
			}
			return true
		})
		if len(doubt.forwards) > 0 {
			doubted = append(doubted, doubt)
			tx.Settings.Forwarding.InDoubt += int64(len(doubt.forwards))
		}
	}); err != nil {
		return 0, err
	}
	moved, err := tx.Move(committed, spillway.Delivered, spillway.Forwarded)
	if err != nil {
		return 0, err
	}
	return int64(len(moved)), tx.insertForwards(doubted)
}

// EndForwards puts the chosen forwarded records into another state, and returns how many they are. All the spill must be locked.
func (tx *Tx) EndForwards(to spillway.State, chosen func(Forward) bool) (int64, error) {
	refs, err := tx.dropForwards(chosen)
	if err != nil {
		return 0, err
	}
	moved, err := tx.Move(refs, to, spillway.Forwarded)
	return int64(len(moved)), err
}

// dropForwards forgets where the chosen records were written, so that no later commit counts for them, and returns them.
func (tx *Tx) dropForwards(chosen func(Forward) bool) (refs []Ref, err error) {
	rows, err := tx.spill.listForwards(tx.Conn)
	if err != nil {
		return nil, err
	}
	err = tx.rewriteForwards(rows, func(r *forwardRow) {
		r.forwards = slices.DeleteFunc(r.forwards, func(f Forward) bool {
			if !chosen(f) {
				return false
			}
			refs = append(refs, f.Ref)
			if f.InDoubt {
				tx.Settings.Forwarding.InDoubt--
			}
			return true
		})
	})
	return refs, err
}
