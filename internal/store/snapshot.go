package store

import (
	"context"
	"slices"
	"time"

	"github.com/samber/lo"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/database"
	"github.com/spillway/spillway/internal/errkind"
)

// Settings are what a spill remembers for its replays. They are stored as JSON.
type Settings struct {
	// Imported is [FromTopic], [FromQueue] or [FromFile] in a spill of imported dead letters. It never changes.
	Imported string `json:"imported,omitempty"`
	// Layout never changes either.
	Layout Layout `json:"layout,omitzero"`
	// ErrorFrom and OriginFrom are the expressions, if any, that give an imported letter's error and origin.
	ErrorFrom  string `json:"error_from,omitempty"`
	OriginFrom string `json:"origin_from,omitempty"`
	// Rules is nil before the first replay.
	Rules *Rules `json:"rules,omitempty"`
	// Paused stops every replay from sending, also one that starts later.
	Paused bool `json:"paused,omitempty"`
	// Rate is the records a second of all replays together; 0 is no limit.
	Rate float64 `json:"rate,omitempty"`
	// Workers is for each replay; 0 is automatic.
	Workers    int           `json:"workers,omitempty"`
	SlowCall   time.Duration `json:"slow_call,omitempty"`
	Priorities Priorities    `json:"priorities,omitzero"`
	// HandBack is zero until a relay has handed the spill back. See [WithFence].
	HandBack HandBack `json:"hand_back,omitzero"`
	// Overtaken means that, since the last hand-back, a relay has seen the application run ahead of undelivered records.
	Overtaken bool `json:"overtaken,omitempty"`
	// Forwarding is zero until a replay has forwarded, and Recovery until a recovery has begun.
	Forwarding Forwarding `json:"forwarding,omitzero"`
	Recovery   Recovery   `json:"recovery,omitzero"`
}

// Rules decide which records are delivered, when and in what order. All replays of a spill share them.
type Rules struct {
	Order     string `json:"order"`
	OrderKey  string `json:"order_key,omitempty"`
	Filter    string `json:"filter,omitempty"`
	UniqueKey string `json:"unique_key,omitempty"`
	Delay     string `json:"delay,omitempty"`
	// Group is the one that the last replay forwarded to, if it did.
	Group string `json:"to_group,omitempty"`
}

// Snapshot is a spill as it stands.
type Snapshot struct {
	// Now is the database's clock.
	Now        time.Time
	Settings   Settings
	Partitions []*Partition
	// Workers are those that have not ended, oldest first. Some may have expired.
	Workers []WorkerInfo
}

// Snapshot reads the spill's partitions and workers. Its cost does not depend on the number of records.
func (s *Spill) Snapshot(ctx context.Context) (*Snapshot, error) {
	var snap Snapshot
	err := s.db.readUnchecked(ctx, func(c *database.Conn) (err error) { // Reading the settings checks.
		if snap.Settings, snap.Now, err = s.readSettings(c, ""); err != nil {
			return err
		}
		return s.readRows(c, &snap, "")
	})
	return &snap, err
}

// readRows fills in a snapshot's partitions and workers. lock ends the query for the partitions.
func (s *Spill) readRows(c *database.Conn, snap *Snapshot, lock string) (err error) {
	// Partitions first: a worker that holds one of them is then surely among the workers, or has ended.
	if snap.Partitions, err = s.readPartitions(c, lock); err != nil {
		return err
	}
	snap.Workers, err = s.readWorkers(c, " AND ended = 0 ORDER BY id")
	return err
}

// Topics returns the names of the topics that the spill is for, in order: those that were drained, or else all.
func (s *Snapshot) Topics() []string {
	if drained := s.DrainedTopics(); len(drained) > 0 {
		return drained
	}
	return s.AllTopics()
}

// DrainedTopics leaves out the topics that only a watch has added, which must not widen what a person has asked for.
func (s *Snapshot) DrainedTopics() []string {
	drained := lo.Reject(s.Partitions, func(p *Partition, _ int) bool { return p.OnlyWatched() })
	return (&Snapshot{Partitions: drained}).AllTopics()
}

// AllTopics returns the topics of all the spill's partitions, in order.
func (s *Snapshot) AllTopics() (topics []string) {
	for _, p := range s.Partitions {
		topics = append(topics, p.Topic)
	}
	return slices.Compact(topics)
}

// Count returns the number of the spill's records in any of the states.
func (s *Snapshot) Count(of ...spillway.State) int64 {
	return lo.SumBy(s.Partitions, func(p *Partition) int64 { return p.Count(of...) })
}

// Untaken counts the unclaimed records but for those in partitions that a watch looks after, which no running drain need claim.
func (s *Snapshot) Untaken() int64 {
	return lo.SumBy(s.Partitions, func(p *Partition) int64 { return lo.Ternary(p.Protecting(), 0, p.Count(spillway.Unclaimed)) })
}

// Live returns the workers in a role that have not expired.
func (s *Snapshot) Live(role Role) []WorkerInfo {
	return lo.Filter(s.Workers, func(w WorkerInfo, _ int) bool { return w.Role == role && w.Live })
}

// readSettings also checks that this is still the spill.
func (s *Spill) readSettings(c *database.Conn, lock string) (settings Settings, now time.Time, err error) {
	var uuid, source string
	var millis int64
	found, err := c.Row("SELECT uuid, settings, {now} FROM spillway_spills WHERE id = ?"+lock, []any{s.ID}, &uuid, &source, &millis)
	if err == nil && (!found || uuid != s.UUID) {
		err = s.whyGone(c, found)
	}
	if err == nil {
		err = s.fromJSON("the settings", source, &settings)
	}
	return settings, time.UnixMilli(millis), err
}

func (s *Spill) purged() error {
	return errkind.Errorf(ErrNoSpill, "spill %s has been purged from store %s meanwhile", s.Name, s.db.Location())
}
