package status

import (
	"fmt"
	"time"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/store"
	"github.com/spillway/spillway/source"
)

// offsetsExpiry is the part of a status that says how long the broker keeps the claim.
type offsetsExpiry struct {
	// OffsetsExpire is when the broker forgets the claim at the latest, if the group stays empty until then.
	OffsetsExpire time.Time `json:"offsets_expire,omitzero"`
	// OffsetsExpireExact says whether it also keeps the claim until then. It is nil without OffsetsExpire.
	OffsetsExpireExact *bool `json:"offsets_expire_exact,omitempty"`
	// unknown means that the offsets expire, and that the broker would not say after how long.
	unknown bool
}

func offsetsExpiryOf(snap *store.Snapshot) (e offsetsExpiry) {
	exact, unclaimed, fromCommit := true, false, false
	for _, p := range snap.Partitions {
		c := p.Claim
		if c == nil {
			unclaimed = unclaimed || p.Origin != nil && *p.Origin > 0
			continue
		}
		exact, fromCommit = exact && c.ExpiresExact, fromCommit || c.ExpiresFrom == string(source.ExpiryFromCommit)
		e.unknown = e.unknown || c.ExpiresFrom != "" && c.Expires.IsZero()
		if !c.Expires.IsZero() && (e.OffsetsExpire.IsZero() || c.Expires.Before(e.OffsetsExpire)) {
			e.OffsetsExpire = c.Expires.UTC()
		}
	}
	if !e.OffsetsExpire.IsZero() { // Where each commit has its own time, an offset that no claim moved is older.
		e.OffsetsExpireExact = new(exact && (!unclaimed || !fromCommit))
	}
	return e
}

// expirySteps warns of the expiry of the group's offsets, while records wait that may keep the application stopped.
func (s *Status) expirySteps(suggest Suggester) []Step {
	if s.OffsetsExpire.IsZero() && !s.unknown || s.States[spillway.Pending]+s.States[spillway.Forwarded]+s.States[spillway.Held]+s.States[spillway.Dead] == 0 {
		return nil
	}
	at := s.OffsetsExpire.Format(time.RFC3339)
	var when string
	switch {
	case s.OffsetsExpire.IsZero():
		when = "The broker did not say when the offsets of an empty group expire: by default, seven days after its last member left."
	case *s.OffsetsExpireExact:
		when = fmt.Sprintf("If the group stays empty, its offsets expire at %s.", at)
	default:
		when = fmt.Sprintf("If the group stays empty, its offsets expire by %s at the latest, and possibly much sooner: Kafka may count from when the last member left, and does not say when that was.", at)
	}
	return []Step{suggest.Step(when+" Without them the application skips or repeats records. Just before you start it, drain again, which restores expired offsets and claims what has arrived:", "drain")}
}
