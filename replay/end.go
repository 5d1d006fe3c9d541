package replay

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/store"
	"github.com/spillway/spillway/internal/text"
	"github.com/spillway/spillway/staging"
)

// finalTimeout is how long each piece of work on the store may take once the replay has ended.
const finalTimeout = 10 * time.Second

// readLedger completes the result. It returns err, or else its own error.
func (r *run) readLedger(ctx context.Context, err error) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), finalTimeout)
	defer cancel()
	var errRead error
	if r.result.Ledger, errRead = store.Wrap[staging.Store](r.spill.Store()).Ledger(ctx, r.spill.Name); errRead != nil {
		return cmp.Or(err, errRead)
	}
	if r.result.States[spillway.Forwarded] > 0 {
		snap, errSnap := r.spill.Snapshot(ctx)
		r.result.InDoubt, err = snap.Settings.Forwarding.InDoubt, cmp.Or(err, errSnap)
	}
	r.result.StillDead = min(r.result.Died, r.result.States[spillway.Dead])
	if r.result.StillDead > 0 {
		var n int64
		if n, errRead = r.stillDead(ctx); errRead == nil {
			r.result.StillDead = min(n, r.result.StillDead)
		}
	}
	return cmp.Or(err, errRead)
}

// stillDead counts the dead letters that this run made.
func (r *run) stillDead(ctx context.Context) (n int64, err error) {
	snap, err := r.spill.Snapshot(ctx)
	if err != nil {
		return 0, err
	}
	for _, p := range snap.Partitions {
		if err := r.scanOffsets(ctx, p, func(offsets []int64) error {
			for _, offset := range offsets {
				if r.died.Has(store.Ref{Part: p.ID, Offset: offset}) {
					n++
				}
			}
			return nil
		}, spillway.Dead); err != nil {
			return 0, err
		}
	}
	return n, nil
}

// recordEnd keeps the result and why the replay ended in the audit trail, where status finds them. It returns err, or else its own error.
func (r *run) recordEnd(ctx context.Context, err error) error {
	if r.result.Spill == "" {
		return err // The store has just failed to answer.
	}
	end := struct {
		Result
		// Ended is done, interrupted, error, or one of the Stopped constants.
		Ended string `json:"ended"`
		Error string `json:"error,omitempty"`
	}{Result: r.result, Ended: cmp.Or(r.result.Stopped, "done")}
	if ctx.Err() != nil && (errors.Is(err, ctx.Err()) || errors.Is(err, context.Cause(ctx))) {
		end.Ended = "interrupted"
	} else if err != nil {
		end.Ended, end.Error = "error", storable(err.Error())
	}
	end.LastError, end.Unpublished = storable(end.LastError), storable(end.Unpublished)
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), finalTimeout)
	defer cancel()
	_, errAudit := r.spill.Audit(ctx, "replay_end", end)
	return cmp.Or(err, errAudit)
}

// storable returns an error's text without the secrets that an address can hold.
// A target must keep them out itself, but an error of net/http, say, quotes the whole URL.
func storable(message string) string { return text.Clip(text.RedactMessage(message), 1000) }
