package peek

import (
	"cmp"
	"context"
	"encoding/json"
	"slices"
	"sort"

	"github.com/samber/lo"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/expression"
	"github.com/spillway/spillway/internal/record/fetch"
	"github.com/spillway/spillway/internal/record/jsonl"
	"github.com/spillway/spillway/internal/store"
	"github.com/spillway/spillway/internal/text"
)

// listBytes bounds the records of a listing, which holds at least one.
const listBytes = 8 << 20

// Listing is the first of the records that a query picks, in order of ID: by topic, then partition, then offset.
type Listing struct {
	Coverage
	Records []Record `json:"records"`
	// States counts all the matches by state, listed or not.
	States map[spillway.State]int64 `json:"states"`
	// Truncated means that later matches were left out, for the limit or for their size.
	// Next is then the After of the next page, where records have offsets.
	Truncated bool        `json:"truncated"`
	Next      spillway.ID `json:"next_after,omitzero"`
	// Absent are the IDs of the query for which there is no record to show.
	Absent []Absent `json:"absent,omitempty"`
}

// Absent is an ID without a record. Why is a sentence that is safe for a terminal.
type Absent struct {
	ID  spillway.ID `json:"id"`
	Why string      `json:"why"`
}

// Record is a listed record. Its JSON is the JSON Lines form, with the fields of Standing beside it.
// At a broker that has no offsets, its Offset is -1 and its NativeID names it.
type Record struct {
	spillway.Record
	Standing
	// Corrections counts how often a person has given it a new value, and Corrected is the latest.
	Corrections int
	Corrected   []byte
	// Decoded is the value that would be sent, as JSON, if it has a schema. DecodeError says why that could not be made.
	Decoded     json.RawMessage
	DecodeError string

	// holder is the consumer that a queue has given it to.
	holder string
}

// Standing is where a record stands, and what holds it there.
type Standing struct {
	State spillway.State `json:"state"`
	// Why is a sentence that is safe for a terminal.
	Why string `json:"why"`
	// Missed means that an unclaimed record will not reach the application unless it is claimed and replayed.
	Missed bool `json:"missed,omitempty"`
	// HeldBy is the dead letter behind which a held record waits.
	HeldBy spillway.ID `json:"held_by,omitzero"`
	// ForwardedTo is the place to which a forwarded record was written.
	ForwardedTo spillway.ID `json:"forwarded_to,omitzero"`
}

// MarshalJSON writes one object.
func (r Record) MarshalJSON() ([]byte, error) {
	type decoded struct {
		Value json.RawMessage `json:"value,omitempty"`
		Error string          `json:"error,omitempty"`
	}
	rest := struct {
		Standing
		Correction *jsonl.Correction `json:"correction,omitempty"`
		Decoded    decoded           `json:"decoded,omitzero"`
	}{Standing: r.Standing, Decoded: decoded{r.Decoded, r.DecodeError}}
	if r.Corrections > 0 {
		rest.Correction = &jsonl.Correction{Number: r.Corrections, Value: r.Corrected}
	}
	b, err := json.Marshal(rest)
	if err != nil {
		return nil, err
	}
	line := jsonl.AppendRecord(nil, &r.Record)
	return append(append(line[:len(line)-1], ','), b[1:]...), nil
}

// Current returns the record with the value that would be sent.
func (r *Record) Current() *spillway.Record {
	now := r.Record
	if r.Corrections > 0 {
		now.Value = r.Corrected
	}
	return &now
}

func (r *Record) weight() int { return store.Weight(&r.Record) + len(r.Corrected) }

// List returns the first records that the query picks, and counts them all. At a broker, a
// query with neither Key nor Where reads no further than it lists.
func (b *Backlog) List(ctx context.Context, q Query) (*Listing, error) {
	s, err := b.newScan(q)
	if err != nil {
		return nil, err
	}
	s.list = &list{after: q.After, limit: cmp.Or(q.Limit, max(100, len(q.IDs))), records: []Record{}}
	from, err := s.run(ctx, b)
	if err == nil {
		err = from.explain(ctx, s.list.records)
	}
	if err != nil {
		return nil, err
	}
	l := &Listing{Coverage: s.Coverage, Records: s.list.records, States: s.states, Truncated: s.list.cut != nil}
	// A list that ran out of time may lack earlier records, which a next page would pass over for good.
	if l.Truncated && s.list.cut.Offset != noOffset && !s.outOfTime {
		l.Next = l.Records[len(l.Records)-1].ID()
	}
	for _, id := range lo.Uniq(q.IDs) {
		if !s.seen[id] && !s.outOfTime {
			l.Absent, l.Complete = append(l.Absent, Absent{id, text.Safe(from.whyAbsent(id))}), false
		}
	}
	b.decode(ctx, l.Records)
	return l, ctx.Err()
}

// decode never fails: records can be listed while their registry is away.
func (b *Backlog) decode(ctx context.Context, records []Record) {
	var away error
	for i := 0; i < len(records) && b.decoder != nil; i++ {
		r, err := &records[i], away
		if away == nil {
			r.Decoded, err = expression.NewView(ctx, r.Current(), b.decoder).Decoded()
		}
		if err != nil {
			r.DecodeError = text.Safe(err.Error())
		}
		if err != nil && spillway.ClassOf(err) == spillway.Unavailable {
			away = err
		}
	}
}

// list keeps the first matches in order of ID, in whatever order they come.
type list struct {
	after   spillway.ID
	limit   int
	records []Record
	bytes   int
	// cut is the first match that has been left out, if one has.
	cut *spillway.ID
}

func (l *list) hasRoomFor(first, last spillway.ID) bool {
	return (l.after == spillway.ID{} || store.CompareIDs(last, l.after) > 0) && (l.cut == nil || store.CompareIDs(first, *l.cut) < 0)
}

func (l *list) add(b *batch, i int) {
	id := b.records[i].ID()
	if !l.hasRoomFor(id, id) {
		return
	}
	own := []spillway.Record{b.records[i]}
	own[0].Headers = slices.Clone(own[0].Headers)
	fetch.Detach(own)
	r := Record{Record: own[0], Standing: Standing{State: b.state(i)}, holder: b.holders[own[0].NativeID]}
	if letter := b.corrected[id.Offset]; letter != nil {
		r.Corrections, r.Corrected = letter.Correction, letter.Corrected
	}
	at := sort.Search(len(l.records), func(i int) bool { return store.CompareIDs(l.records[i].ID(), id) > 0 })
	l.records, l.bytes = slices.Insert(l.records, at, r), l.bytes+r.weight()
	for n := len(l.records); n > l.limit || n > 1 && l.bytes > listBytes; n-- {
		last := &l.records[n-1]
		l.cut, l.bytes = new(last.ID()), l.bytes-last.weight()
		l.records = slices.Delete(l.records, n-1, n)
	}
}
