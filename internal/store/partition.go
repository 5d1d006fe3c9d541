package store

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/samber/lo"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/database"
	"github.com/spillway/spillway/internal/store/ranges"
)

// Partition is a spill's row for one partition. What a [Tx] changes in it is
// saved at the commit.
type Partition struct {
	spillway.Partition
	ID int64
	Checkpoint
	// Revision rises when someone changes what is pending below Offered, which
	// tells a running replay to read the partition again.
	Revision int64
	// Offered is the offset after the last record that has ever been pending.
	Offered int64
	// Drainer and Replayer are the workers that hold the leases, or 0.
	Drainer, Replayer int64
	// Staged and Bytes count all that was ever staged, but for the copies that a watch has deleted.
	Staged, Bytes int64

	counts [len(states)]int64
	serial int64
}

// Checkpoint is how far a partition has been drained. It is stored as JSON.
type Checkpoint struct {
	TopicID string `json:"topic_id,omitempty"`
	// PartitionCount is how many partitions the topic had when this one joined the spill.
	PartitionCount int32 `json:"width,omitempty"`
	// Read holds the offsets that need not be read again: staged, empty or lost.
	Read ranges.Set `json:"read,omitempty"`
	// Lost holds the offsets that expired before they were read.
	Lost ranges.Set `json:"lost,omitempty"`
	// Origin is where a drain starts if the group has no offset: where the group
	// was last seen or left, or the lowest start that was asked for since.
	Origin *int64 `json:"origin,omitempty"`
	// Tail is the offset after the last staged record.
	Tail int64 `json:"tail,omitempty"`
	// Pruned is the settled records whose rows and states have been deleted. The counters still hold them.
	Pruned Pruned `json:"pruned,omitzero"`
	// SetAside holds the offsets whose records, while they are damaged, are read as if they were gone.
	SetAside ranges.Set `json:"set_aside,omitempty"`
	// Intent is a move of the group that may or may not have been made.
	Intent *Intent `json:"intent,omitempty"`
	// Claim is the last move of the group that was confirmed.
	Claim *Claim `json:"claim,omitempty"`
	// Protection is nil until a watch has protected the partition.
	Protection *Protection `json:"protection,omitempty"`
	LogMarks
}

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

// Count returns the number of the partition's records in any of the states.
func (p *Partition) Count(of ...spillway.State) (n int64) {
	for _, state := range of {
		n += p.counts[codeOf(state)]
	}
	return n
}

var partitionTable = func() database.Table {
	t := database.Table{
		Name: "spillway_partitions", Keys: []string{"spill", "topic", "number"},
		Columns: []string{"id", "checkpoint", "revision", "offered", "drainer", "replayer", "staged", "bytes"},
	}
	for _, state := range states[1:] {
		t.Columns = append(t.Columns, string(state))
	}
	return t
}()

// numbers returns the fields that follow id and checkpoint in partitionTable.
func (p *Partition) numbers() []*int64 {
	fields := []*int64{&p.Revision, &p.Offered, &p.Drainer, &p.Replayer, &p.Staged, &p.Bytes}
	for i := range p.counts[1:] {
		fields = append(fields, &p.counts[i+1])
	}
	return fields
}

func (p *Partition) row(spill int64) []any {
	row := []any{spill, p.Topic, p.Number, p.ID, toJSON(storedCheckpoint{&p.Checkpoint, p.serial})}
	for _, n := range p.numbers() {
		row = append(row, *n)
	}
	return row
}

// readPartitions returns the spill's partitions; rest follows the query's WHERE.
func (s *Spill) readPartitions(c *database.Conn, rest string) (parts []*Partition, err error) {
	var row Partition
	var checkpoint string
	dest := []any{&row.Topic, &row.Number, &row.ID, &checkpoint}
	for _, n := range row.numbers() {
		dest = append(dest, n)
	}
	var damaged error
	began := s.store.serials.now()
	query := "SELECT topic, number, " + strings.Join(partitionTable.Columns, ", ") + " FROM spillway_partitions WHERE spill = ?" + rest
	if err := c.Query(query, []any{s.ID}, dest, func() bool {
		p := row
		parts = append(parts, &p)
		stored := storedCheckpoint{Checkpoint: &p.Checkpoint}
		damaged = s.fromJSON("the checkpoint of "+p.String(), checkpoint, &stored)
		p.serial = stored.Serial
		return damaged == nil
	}); err != nil {
		return nil, err
	}
	slices.SortFunc(parts, func(a, b *Partition) int { return a.Compare(b.Partition) })
	if damaged != nil {
		return parts, damaged
	}
	return parts, s.checkSerials(parts, began)
}

// AddPartitions adds those that the spill lacks, and returns all that it has, in order.
func (s *Spill) AddPartitions(ctx context.Context, add []spillway.Partition) ([]*Partition, error) {
	return s.addPartitions(ctx, add, Checkpoint{})
}

func (s *Spill) addPartitions(ctx context.Context, add []spillway.Partition, first Checkpoint) (parts []*Partition, err error) {
	err = s.db.Write(ctx, func(c *database.Conn) error {
		if parts, err = s.readPartitions(c, ""); err != nil {
			return err
		}
		var rows [][]any
		for _, p := range add {
			if _, have := slices.BinarySearchFunc(parts, p, (*Partition).Compare); !have {
				rows = append(rows, []any{s.ID, p.Topic, p.Number, toJSON(first)})
			}
		}
		if len(rows) == 0 {
			return nil
		}
		table := database.Table{Name: partitionTable.Name, Keys: partitionTable.Keys, Columns: []string{"checkpoint"}, Keep: true}
		if err := c.Insert(table, rows); err != nil {
			return err
		}
		parts, err = s.readPartitions(c, "")
		return err
	})
	return parts, err
}

// PartitionOf returns the name of a record's partition.
func PartitionOf(id spillway.ID) spillway.Partition {
	return spillway.Partition{Topic: id.Topic, Number: id.Partition}
}

// CompareIDs orders records by topic, then partition, then offset.
func CompareIDs(a, b spillway.ID) int {
	return cmp.Or(PartitionOf(a).Compare(PartitionOf(b)), cmp.Compare(a.Offset, b.Offset))
}

// IDs returns the partitions' IDs.
func IDs(parts []*Partition) []int64 {
	return lo.Map(parts, func(p *Partition, _ int) int64 { return p.ID })
}

// toJSON is for this package's own types and for plain maps, which always encode.
func toJSON(v any) string {
	b, err := json.Marshal(v)
	if err != nil {
		panic(fmt.Sprintf("store: a %T has no JSON form: %v", v, err))
	}
	return string(b)
}

func (s *Spill) fromJSON(what, source string, into any) error {
	if err := json.Unmarshal([]byte(source), into); err != nil {
		return fmt.Errorf("store %s: %s in spill %s is damaged (%w). Restore the store from a backup", s.db.Location(), what, s.Name, err)
	}
	return nil
}
