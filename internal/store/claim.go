package store

import "time"

// Intent is a move of the group from one offset to another: forward for a claim, back for an undo.
type Intent struct {
	From int64 `json:"from"`
	To   int64 `json:"to"`
}

// Claim is where and when Spillway left the group.
type Claim struct {
	Offset int64     `json:"offset"`
	At     time.Time `json:"at"`
	// Expires is when the broker forgets the offset if the group stays empty; zero if unknown.
	Expires time.Time `json:"expires,omitzero"`
}
