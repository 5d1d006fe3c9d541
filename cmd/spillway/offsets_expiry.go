package main

import (
	"fmt"
	"time"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/store"
)

// offsetsExpiry is the part of a status that says how long the broker keeps the claim.
type offsetsExpiry struct {
	// OffsetsExpire is when the broker forgets the claim, if the group stays empty until then.
	OffsetsExpire time.Time `json:"offsets_expire,omitzero"`
}

func offsetsExpiryOf(snap *store.Snapshot) (e offsetsExpiry) {
	for _, p := range snap.Partitions {
		if c := p.Claim; c != nil && !c.Expires.IsZero() && (e.OffsetsExpire.IsZero() || c.Expires.Before(e.OffsetsExpire)) {
			e.OffsetsExpire = c.Expires.UTC()
		}
	}
	return e
}

// expirySteps warns of the expiry of the group's offsets.
func (a *app) expirySteps(s *status) []step {
	if s.OffsetsExpire.IsZero() || s.States[spillway.Pending] == 0 {
		return nil
	}
	return []step{{Why: fmt.Sprintf("If the group stays empty, its offsets expire at %s.", s.OffsetsExpire.Format(time.RFC3339))}}
}
