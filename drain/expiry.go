package drain

import (
	"context"
	"time"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/store"
	"github.com/spillway/spillway/source"
)

// exactWithin is how nearly a run must have seen the last member leave, for the offsets' expiry to count as known.
const exactWithin = 30 * time.Second

// emptyTime is when a run last saw the group with members, and when it next saw it without.
type emptyTime struct{ after, before time.Time }

// fetchGroup reads the group, and notes when it becomes empty.
func (r *logRun) fetchGroup(ctx context.Context) (source.Group, error) {
	asked := time.Now()
	group, err := r.log.Group(ctx, r.opts.Group)
	switch {
	case err != nil:
	case len(group.Members) > 0:
		r.becameEmpty = emptyTime{after: asked}
	case r.becameEmpty.before.IsZero():
		r.becameEmpty.before = time.Now()
	}
	return group, err
}

// claimOf describes a confirmed move of the group. justCommitted is false for a commit of unknown age.
func (e emptyTime) claimOf(group source.Group, p spillway.Partition, offset int64, justCommitted bool) *store.Claim {
	claim := &store.Claim{Offset: offset, At: time.Now().UTC(), ExpiresFrom: string(group.Expiry)}
	if c := group.Commits[p]; c.Offset == offset {
		claim.Epoch = c.Epoch
	}
	if group.OffsetRetention <= 0 {
		return claim
	}
	from := claim.At
	switch {
	case len(group.Members) > 0:
	case group.Expiry == source.ExpiryFromCommit:
		claim.ExpiresExact = justCommitted
	case group.Expiry == source.ExpiryFromEmpty && !e.after.IsZero() && !e.before.IsZero() && e.before.Sub(e.after) <= exactWithin:
		from, claim.ExpiresExact = e.after.UTC(), true
	}
	claim.Expires = from.Add(group.OffsetRetention)
	return claim
}
