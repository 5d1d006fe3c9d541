package spillway

import "errors"

// ErrUsage is in the chain of an error that other options would cure, such as an unknown group. Nothing has been changed.
var ErrUsage = errors.New("wrong usage")

// ErrCommitsLost is in the chain of the error for a store that has gone back in
// time, as after a failover to a standby that lagged. Claimed records may be missing from it.
var ErrCommitsLost = errors.New("the store has lost commits")
