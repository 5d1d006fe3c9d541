package store

import (
	"slices"

	"github.com/spillway/spillway/source"
)

// Recovery is how far a recovery through catch-up consumers has come.
type Recovery struct {
	// Event is the ID of the event with which it was last run, so that a later hand-back is its own.
	Event int64  `json:"event"`
	Group string `json:"group"`
	// Address is that of the catch-up topics' cluster, without secrets.
	Address string `json:"address"`
	// Sources are the topics that it recovers.
	Sources []string `json:"sources"`
	// Topics has the ID of each topic that it made. One that it was about to make is [Unmade].
	Topics     map[string]string `json:"topics"`
	Partitions int               `json:"partitions"`
	// Consuming means that it has started the catch-up consumers and not stopped them.
	Consuming bool `json:"consuming,omitempty"`
	// Stopped means that it has begun to stop the application, and has not seen to its start.
	Stopped bool `json:"stopped,omitempty"`
	// Ended means that it has also verified the spill.
	Ended bool `json:"ended,omitempty"`
}

// Unmade stands for the ID of a topic that may not have been created yet.
const Unmade = "?"

// Owns reports whether a topic's partitions are those of one that the recovery made, and noted with this ID.
// A process that was killed before it could note the ID has left the topic empty.
func (r Recovery) Owns(id string, parts []source.Partition) bool {
	if id == Unmade {
		return len(parts) == r.Partitions && !slices.ContainsFunc(parts, func(p source.Partition) bool { return p.Written > 0 })
	}
	return parts[0].TopicID == id
}
