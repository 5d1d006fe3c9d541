package source

import (
	"context"

	"github.com/spillway/spillway"
)

// EpochLog is a [Log] that numbers each partition's leaders, and keeps such an
// epoch and some metadata with a group's offset. A consumer that finds an epoch
// with its offset notices when the log was truncated below it.
//
// A claim and an undo call CommitWithEpochs in the place of Commit.
type EpochLog interface {
	Log
	// CommitWithEpochs is Commit, with each offset's epoch and metadata.
	CommitWithEpochs(ctx context.Context, group string, commits map[spillway.Partition]Commit) error
	// EpochAt returns the epoch of the leader that wrote the offset, which must be
	// before the partition's End, or else of the next that is left. It is nil if the log has none.
	EpochAt(ctx context.Context, p Partition, offset int64) (*int32, error)
	// EpochEnds returns where each partition's log leaves the given epoch. It leaves out those for which the broker cannot say.
	EpochEnds(ctx context.Context, epochs map[spillway.Partition]int32) (map[spillway.Partition]EpochEnd, error)
}

// Commit is all that a broker keeps with a group's offset in one partition.
type Commit struct {
	Offset int64
	// Epoch is that of the leader that wrote the offset before, or nil.
	Epoch *int32
	// Metadata is the consumer's own, and is empty for most.
	Metadata string
	// Incidental means that Metadata is known to hold none of the consumer's state.
	Incidental bool
}

// EpochEnd is the first offset that a leader later than Epoch wrote, or the end of the log.
type EpochEnd struct {
	// Epoch is lower than the one asked for where the log has nothing of that one.
	Epoch int32
	End   int64
}

// Expiry says from when a broker counts the retention of a group's offsets.
type Expiry string

// The values of an Expiry. It is empty where offsets are not known to expire.
const (
	// ExpiryFromCommit starts again with each commit of the offset.
	ExpiryFromCommit Expiry = "commit"
	// ExpiryFromEmpty starts when the last member leaves, whatever is committed later. The broker does not say when that was.
	ExpiryFromEmpty Expiry = "empty"
)
