package store

import (
	"context"
	"maps"
	"slices"
	"strings"

	"github.com/samber/lo"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/database"
)

// Unique is a record's request for a value of the unique key.
//
// A record reserves the value before it is sent, and takes it by being
// delivered or forwarded. A reservation lapses when its record is no longer pending.
type Unique struct {
	Ref
	// Digest is a cryptographic hash of the expression and its value.
	Digest [16]byte
	// KeyID identifies the record's key, and Payload its value.
	KeyID, Payload uint64

	// Answer is set by [Worker.Reserve].
	Answer Answer
	// Taker is, for a duplicate whose payload differs, the record that took the value.
	Taker *Ref
}

// Answer is what becomes of a request.
type Answer uint8

// The answers to a request.
const (
	// Wait means that another record has reserved the value, and may yet fail.
	Wait Answer = iota
	// Reserved means that the record may be sent.
	Reserved
	// Taken means that the record is a duplicate.
	Taken
)

var (
	uniqueTable = database.Table{
		Name: "spillway_unique_keys", Keys: []string{"spill", "digest"},
		Columns: []string{"part", "record_offset", "lane", "payload", "taken"},
	}
	conflictTable = database.Table{
		Name: "spillway_conflicts", Keys: []string{"part", "record_offset"},
		Columns: []string{"taker_part", "taker_offset"},
	}
)

func (u *Unique) row(spill int64, taken bool) []any {
	return []any{spill, u.Digest[:], u.Part, u.Offset, int64(u.KeyID), int64(u.Payload), flag(taken)}
}

// Reserve answers the requests of records that are next for their keys, in partitions that the worker holds.
func (w *Worker) Reserve(ctx context.Context, requests []*Unique) error {
	parts := lo.UniqMap(requests, func(u *Unique, _ int) int64 { return u.Part })
	return w.spill.Update(ctx, Lock{Spill: true, Worker: w, Parts: parts}, func(tx *Tx) error {
		owners, err := tx.owners(requests)
		if err != nil {
			return err
		}
		reserved := map[[16]byte][]any{}
		for _, request := range requests {
			switch owner := owners[request.Digest]; {
			case owner != nil && owner.Ref == request.Ref:
				request.Answer = Reserved
			case owner != nil && owner.Answer == Taken:
				request.Answer = Taken
				if owner.Payload != request.Payload {
					request.Taker = &owner.Ref
				}
			// An owner that comes later for the same key could never be sent first.
			case owner == nil || owner.Part == request.Part && owner.KeyID == request.KeyID && owner.Offset > request.Offset:
				request.Answer = Reserved
				owners[request.Digest], reserved[request.Digest] = request, request.row(tx.spill.ID, false)
			default:
				request.Answer = Wait
			}
		}
		return tx.Conn.Insert(uniqueTable, slices.Collect(maps.Values(reserved)))
	})
}

// owners returns the records that have taken or still reserve the requested values, with Answer saying which.
func (tx *Tx) owners(requests []*Unique) (map[[16]byte]*Unique, error) {
	var found []*Unique
	var refs []Ref
	for some := range slices.Chunk(requests, 250) {
		args := []any{tx.spill.ID}
		for _, request := range some {
			args = append(args, request.Digest[:])
		}
		var digest []byte
		var ref Ref
		var keyID, payload, taken int64
		if err := tx.Conn.Query("SELECT digest, part, record_offset, lane, payload, taken FROM spillway_unique_keys WHERE spill = ? AND digest IN (?"+
			strings.Repeat(", ?", len(some)-1)+")", args, []any{&digest, &ref.Part, &ref.Offset, &keyID, &payload, &taken}, func() bool {
			owner := &Unique{Ref: ref, KeyID: uint64(keyID), Payload: uint64(payload), Answer: Reserved}
			copy(owner.Digest[:], digest)
			if taken != 0 {
				owner.Answer = Taken
			}
			found, refs = append(found, owner), append(refs, ref)
			return true
		}); err != nil {
			return nil, err
		}
	}
	states, err := tx.States(refs)
	if err != nil {
		return nil, err
	}
	owners := map[[16]byte]*Unique{}
	for i, owner := range found {
		if states[i] == spillway.Delivered {
			owner.Answer = Taken
		}
		if owner.Answer == Taken || states[i] == spillway.Pending {
			owners[owner.Digest] = owner
		}
	}
	return owners, nil
}

// settleUnique marks values as taken, which outlasts the delivered record's own row.
func (tx *Tx) settleUnique(outcomes []Outcome) error {
	taken := map[[16]byte][]any{}
	var conflicts [][]any
	for _, o := range outcomes {
		if u := o.Unique; o.State != spillway.Duplicate {
			taken[u.Digest] = u.row(tx.spill.ID, true)
		} else if u.Taker != nil {
			conflicts = append(conflicts, []any{u.Part, u.Offset, u.Taker.Part, u.Taker.Offset})
		}
	}
	if err := tx.Conn.Insert(uniqueTable, slices.Collect(maps.Values(taken))); err != nil {
		return err
	}
	return tx.Conn.Insert(conflictTable, conflicts)
}

// Conflict is a duplicate whose value differs from that of the record that took its unique key.
type Conflict struct{ Duplicate, Taker spillway.ID }

// Conflicts returns how many conflicts the spill has, and the first few.
func (s *Spill) Conflicts(ctx context.Context, limit int) (total int64, first []Conflict, err error) {
	const from = " FROM spillway_conflicts c JOIN spillway_partitions p ON p.id = c.part JOIN spillway_partitions t ON t.id = c.taker_part WHERE p.spill = ?"
	err = s.db.Read(ctx, func(c *database.Conn) error {
		if _, err := c.Row("SELECT count(*)"+from, []any{s.ID}, &total); err != nil || total == 0 {
			return err
		}
		first = nil
		var d, t spillway.ID
		return c.Query("SELECT p.topic, p.number, c.record_offset, t.topic, t.number, c.taker_offset"+from+" ORDER BY c.part, c.record_offset LIMIT ?",
			[]any{s.ID, limit}, []any{&d.Topic, &d.Partition, &d.Offset, &t.Topic, &t.Partition, &t.Offset}, func() bool {
				first = append(first, Conflict{d, t})
				return true
			})
	})
	return total, first, err
}
