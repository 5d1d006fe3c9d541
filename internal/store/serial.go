package store

import (
	"sync"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/errkind"
)

// storedCheckpoint is the JSON of a partition's row.
type storedCheckpoint struct {
	*Checkpoint
	// Serial rises with each change of the row, so a row that is older than one seen before proves a loss.
	Serial int64 `json:"serial,omitempty"`
}

// serials remembers the highest serial that this process has seen committed in each partition.
type serials struct {
	mu    sync.Mutex
	clock int64
	seen  map[serialKey]seenSerial
	// lost is kept for good: later commits would soon hide the gap.
	lost error
}

type serialKey struct {
	spill string
	part  int64
}

type seenSerial struct{ serial, clock int64 }

func (m *serials) now() int64 {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.clock
}

// checkSerials remembers the serials of committed rows. It fails if one is older than a row that was
// seen before began, the time at which the query for them was sent.
func (s *Spill) checkSerials(parts []*Partition, began int64) error {
	m := s.store.serials
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.seen == nil {
		m.seen = map[serialKey]seenSerial{}
	}
	m.clock++
	for _, p := range parts {
		key := serialKey{s.UUID, p.ID}
		if last := m.seen[key]; p.serial > last.serial {
			m.seen[key] = seenSerial{p.serial, m.clock}
		} else if p.serial < last.serial && last.clock <= began && m.lost == nil {
			m.lost = errkind.Errorf(spillway.ErrCommitsLost, "store %s has lost commits: %s of spill %s is older than it was, as after a failover to a standby that lagged. "+
				"Claimed records may be missing, and delivered ones may be sent again. Before you run anything else, follow \"After a failover\" in docs/reference/store.md",
				s.db.Location(), p.Partition, s.Name)
		}
	}
	return m.lost
}
