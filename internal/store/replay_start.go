package store

import "context"

// ReplayStart is what the audit trail keeps, beside the spill's settings, of how a replay was started.
type ReplayStart struct {
	// MaxDead is 0 for no limit, and nil where it is not on record.
	MaxDead           *int64 `json:"max_dead,omitempty"`
	ContinueAfterDead bool   `json:"continue_after_dead,omitempty"`
	// Continuous means that a drain feeds it, so that no budget stops it.
	Continuous bool `json:"continuous,omitempty"`
	// Redrive, unless it is 0, is the event of the one redrive that it delivers.
	Redrive int64 `json:"redrive,omitempty"`
}

// AuditReplay adds the event of a replay's start.
func (tx *Tx) AuditReplay(settings *Settings, start ReplayStart) error {
	_, err := tx.Audit("replay", struct {
		*Settings
		ReplayStart
	}{settings, start})
	return err
}

// LastReplayStart returns the start of the latest replay. It is zero before the first.
func (s *Spill) LastReplayStart(ctx context.Context) (start ReplayStart, err error) {
	e, err := s.LastEvent(ctx, "replay", "replay")
	if err == nil && e != nil {
		err = s.fromJSON("a replay's event", string(e.Detail), &start)
	}
	return start, err
}
