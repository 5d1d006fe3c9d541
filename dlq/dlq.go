// Package dlq reads and resolves a spill's dead letters: the records that its
// target would not take, and that wait for a person.
//
// It changes only the store, and may be used while replays run. Every change is
// in the spill's audit trail.
package dlq

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/samber/lo"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/errkind"
	"github.com/spillway/spillway/internal/expression"
	"github.com/spillway/spillway/internal/store"
	"github.com/spillway/spillway/internal/text"
	"github.com/spillway/spillway/staging"
)

// ErrWrongState is in the chain of the error for an ID whose record is not
// staged, or is not in the state that the call needs. Nothing has been changed.
var ErrWrongState = errors.New("the record is in the wrong state")

// Desk is the dead letters of one spill. It is safe for concurrent use.
type Desk struct {
	spill   *store.Spill
	decoder Decoder
}

// Decoder decodes values that are not plain JSON. It is the same as replay's.
type Decoder = expression.Decoder

// WithDecoder returns the same desk, whose expressions see values as decoder gives them.
func (d *Desk) WithDecoder(decoder Decoder) *Desk { return &Desk{d.spill, decoder} }

// Open returns the desk of a spill; an empty name means the store's only one.
func Open(ctx context.Context, s *staging.Store, spill string) (*Desk, error) {
	sp, err := store.Of(s).Spill(ctx, spill)
	if err != nil {
		return nil, err
	}
	return &Desk{spill: sp}, nil
}

func idOf(p *store.Partition, offset int64) spillway.ID {
	return spillway.ID{Topic: p.Topic, Partition: p.Number, Offset: offset}
}

// locate returns the partition in which a record would be.
func (d *Desk) locate(parts []*store.Partition, id spillway.ID) (*store.Partition, error) {
	i, found := slices.BinarySearchFunc(parts, store.PartitionOf(id), (*store.Partition).Compare)
	if found && id.Offset >= 0 {
		return parts[i], nil
	}
	names := lo.Map(parts, func(p *store.Partition, _ int) string { return text.Safe(p.String()) })
	hint := "Check the ID and --spill"
	if len(names) > 0 {
		hint += ": its partitions are " + text.List(names, 8)
	}
	return nil, errkind.Errorf(ErrWrongState, "spill %s has no record %s. %s", d.spill.Name, text.Safe(id.String()), hint)
}

// require returns an error that names the records which are in none of the wanted states.
func (d *Desk) require(ids []spillway.ID, states []spillway.State, next string, wanted ...spillway.State) error {
	var wrong []string
	for i, id := range ids {
		if !slices.Contains(wanted, states[i]) {
			wrong = append(wrong, describeState(id, states[i]))
		}
	}
	if len(wrong) == 0 {
		return nil
	}
	return errkind.Errorf(ErrWrongState, "nothing was changed: in spill %s, %s. %s", d.spill.Name, text.List(wrong, 5), next)
}

func describeState(id spillway.ID, state spillway.State) string {
	return fmt.Sprintf("%s is %s", text.Safe(id.String()), cmp.Or(state, "not staged"))
}

const maxReason = 1000

// cleanReason returns a reason that any database can hold and any terminal can show.
func cleanReason(reason string) (string, error) {
	if len(reason) > maxReason {
		return "", fmt.Errorf("the reason has %s bytes: shorten it to %s", text.Count(int64(len(reason))), text.Count(maxReason))
	}
	return text.Safe(strings.TrimSpace(reason)), nil
}
