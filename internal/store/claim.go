package store

import "time"

// Intent is a commit that moves the group from one offset to another: forward for a claim, back for an undo.
type Intent struct {
	From int64 `json:"from"`
	To   int64 `json:"to"`
}

// Claim is where and when Spillway left the group.
type Claim struct {
	Offset int64     `json:"offset"`
	At     time.Time `json:"at"`
	// Epoch is the leader epoch that was committed with the offset, if one was.
	Epoch *int32 `json:"epoch,omitempty"`
	// Expires is the latest time at which the broker forgets the offset if the group stays empty; zero if unknown.
	Expires time.Time `json:"expires,omitzero"`
	// ExpiresExact means that the broker forgets it no sooner either.
	ExpiresExact bool `json:"expires_exact,omitempty"`
	// ExpiresFrom is the broker's source.Expiry. It is empty where offsets do not expire, and in older stores.
	ExpiresFrom string `json:"expires_from,omitempty"`
}

// LogMarks is the part of a [Checkpoint] that only a log fills in.
type LogMarks struct {
	// LastEpoch is the epoch of the highest offset that was read. With it the broker can tell whether its log was truncated since.
	LastEpoch *Epoch `json:"last_epoch,omitempty"`
	// Replaced holds the last few commits with metadata that claims have overwritten, oldest first.
	Replaced []Replaced `json:"replaced,omitempty"`
	// Truncated is the offset from which a drain or an undo last found the broker's log to be another.
	Truncated *int64 `json:"truncated,omitempty"`
}

// Epoch says that the leader with that epoch wrote the offset before End.
type Epoch struct {
	Number int32 `json:"number"`
	End    int64 `json:"end"`
}

// Replaced is a consumer's commit. Its metadata has a meaning only together with its offset.
type Replaced struct {
	Offset   int64  `json:"offset"`
	Metadata []byte `json:"metadata"`
	// Incidental means that the metadata holds none of the consumer's state.
	Incidental bool `json:"incidental,omitempty"`
}
