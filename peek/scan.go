package peek

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/samber/lo"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/expression"
	"github.com/spillway/spillway/internal/store"
	"github.com/spillway/spillway/internal/text"
)

// fieldSearchLimit is how many records must lack a field for that to be told.
const fieldSearchLimit = 10_000

var (
	errOutOfTime = errors.New("the time to read has run out")
	// errEnough ends a fetch early.
	errEnough = errors.New("enough records were read")
)

// batch is records of one partition, in order.
type batch struct {
	records []spillway.Record
	// states has one for each record, unless all are Waiting.
	states []spillway.State
	// corrected holds, by offset, the letters of the records that have a new value.
	corrected map[int64]*store.Letter
	// holders is [source.Browsed.Holders].
	holders map[string]string
}

func (b *batch) state(i int) spillway.State {
	if b.states == nil {
		return Waiting
	}
	return b.states[i]
}

// match is a record of a batch that the query picks, with its value if it is to be counted by one.
type match struct {
	index int
	value value
}

// scan is one query on its way through the records.
type scan struct {
	Query
	decoder    Decoder
	where, top *expression.Program
	// share is the part of the records to read: 1, unless it samples.
	share float64
	// searching means that lacking may have fields, so that no lock is taken once all have been seen.
	searching atomic.Bool

	mu sync.Mutex
	Coverage
	// One of list and counts is set.
	list   *list
	counts *counter
	states map[spillway.State]int64
	// partial means that some records were not read, for a reason that Coverage has no count of.
	partial, outOfTime bool
	// seen holds the query's IDs that have a record.
	seen        map[spillway.ID]bool
	firstFailed spillway.ID
	// lacking are the fields that the expressions name, and that none of the searched records has.
	lacking  []expression.Field
	searched int64
	outline  expression.Outline
}

func (b *Backlog) newScan(q Query) (*scan, error) {
	where, err := q.compile()
	return &scan{
		Query: q, decoder: b.decoder, where: where, share: 1, Coverage: Coverage{Notes: []string{}},
		states: map[spillway.State]int64{}, seen: map[spillway.ID]bool{},
	}, err
}

// run reads the records and completes the coverage.
func (s *scan) run(ctx context.Context, b *Backlog) (place, error) {
	from, err := b.open(ctx, &s.Query)
	if err != nil {
		return nil, err
	}
	s.Source, s.Total = from.extent()
	if total := lo.FromPtr(s.Total); s.Sample > 0 && total > s.Sample {
		s.share, s.Sampled = float64(s.Sample)/float64(total), true
	}
	for _, p := range lo.Compact([]*expression.Program{s.where, s.top}) {
		s.lacking = append(s.lacking, lo.Reject(p.Fields(), func(f expression.Field, _ int) bool { return f.Optional })...)
	}
	s.lacking = lo.UniqBy(s.lacking, expression.Field.String)
	s.searching.Store(len(s.lacking) > 0)

	reading, cancel := ctx, context.CancelFunc(func() {})
	if s.Within > 0 {
		reading, cancel = context.WithTimeoutCause(ctx, s.Within, errOutOfTime)
	}
	defer cancel()
	if err := from.read(reading, s); err != nil && !errors.Is(context.Cause(reading), errOutOfTime) {
		return nil, err
	} else if err != nil {
		s.outOfTime = true
		s.leftOut("It stopped after %s, with %s read. The rest was not looked at.", text.Duration(s.Within), text.Plural(s.Read, "record"))
	}
	if err := from.finish(ctx, s); err != nil {
		return nil, err
	}
	s.Complete = !s.Sampled && !s.partial && s.Pruned+s.Missing+s.Expired == 0
	s.addNotes()
	return from, nil
}

// take applies the query to a batch. Its error is not the fault of a record, as when the schema registry is away.
func (s *scan) take(ctx context.Context, b batch) error {
	matches := make([]match, 0, len(b.records))
	var failed int64
	var first *spillway.Record
	var firstErr error
	for i := range b.records {
		r := &b.records[i]
		if s.Key != nil && (r.Key == nil || !bytes.Equal(r.Key, s.Key)) {
			continue
		}
		if l := b.corrected[r.Offset]; l != nil {
			r = new(*r)
			r.Value = l.Corrected
		}
		switch v, picked, err := s.evaluate(ctx, r); {
		case err != nil && spillway.ClassOf(err) != spillway.Rejected:
			return fmt.Errorf("record %s: %w", text.Safe(nameOf(r)), err)
		case err != nil:
			if failed++; failed == 1 {
				first, firstErr = r, err
			}
		case picked:
			matches = append(matches, match{i, v})
		}
	}

	s.mu.Lock()
	defer s.mu.Unlock()
	if failed > 0 && (s.Failed.Count == 0 || store.CompareIDs(first.ID(), s.firstFailed) < 0) {
		s.firstFailed, s.Failed.First, s.Failed.Error = first.ID(), nameOf(first), text.Safe(firstErr.Error())
	}
	s.Failed.Count += failed
	s.Matched += int64(len(matches))
	for _, m := range matches {
		if s.counts != nil {
			s.counts.add(m.value, b.records[m.index].Timestamp.UnixMilli())
		} else {
			s.states[b.state(m.index)]++
			s.list.add(&b, m.index)
		}
	}
	for i := 0; len(s.IDs) > 0 && i < len(b.records); i++ {
		s.seen[b.records[i].ID()] = true
	}
	s.advance(int64(len(b.records)))
	return ctx.Err()
}

// takeStates counts matches that there is no room to list.
func (s *scan) takeStates(states []spillway.State) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, state := range states {
		s.states[state]++
	}
	s.Matched += int64(len(states))
	s.advance(int64(len(states)))
}

func (s *scan) evaluate(ctx context.Context, r *spillway.Record) (v value, picked bool, err error) {
	if s.where == nil && s.top == nil {
		return v, true, nil
	}
	view := expression.NewView(ctx, r, s.decoder)
	if s.searching.Load() {
		s.searchFields(view)
	}
	if s.where != nil {
		if picked, err = s.where.Bool(view); err != nil || !picked {
			return v, false, err
		}
	}
	if s.top != nil {
		v, err = valueOf(s.top, view)
	}
	return v, true, err
}

// searchFields looks in a record for the fields that have not been seen. A misspelt one is null, and so fails nothing.
func (s *scan) searchFields(view *expression.View) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.searching.Load() {
		return
	}
	readable := true
	s.lacking = slices.DeleteFunc(s.lacking, func(f expression.Field) bool {
		found, err := f.In(view)
		readable = readable && err == nil
		return found
	})
	if readable {
		s.outline.Add(view, slices.ContainsFunc(s.lacking, func(f expression.Field) bool { return !f.IsHeader() }))
		s.searched++
	}
	s.searching.Store(len(s.lacking) > 0 && s.searched < fieldSearchLimit)
}

// advance counts records as read. The caller holds the lock.
func (s *scan) advance(n int64) {
	if s.Read += n; s.Progress != nil {
		s.Progress(s.Read, max(0, int64(float64(lo.FromPtr(s.Total))*s.share)))
	}
}

// update changes the coverage while records are being read.
func (s *scan) update(change func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	change()
}

// lists reports whether a record with an ID from first to last could still be listed.
func (s *scan) lists(first, last spillway.ID) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.list.hasRoomFor(first, last)
}

// onlyLists reports whether the query lists records whatever they hold, so that none past the list's end need be read.
func (s *scan) onlyLists() bool {
	return s.list != nil && s.where == nil && s.Key == nil && len(s.IDs) == 0
}

func (s *scan) note(format string, args ...any) {
	s.update(func() { s.Notes = append(s.Notes, text.Safe(fmt.Sprintf(format, args...))) })
}

// leftOut is note for records that were not read.
func (s *scan) leftOut(format string, args ...any) {
	s.note(format, args...)
	s.update(func() { s.partial = true })
}

func (s *scan) addNotes() {
	if s.Sampled && s.Total != nil {
		s.note("This is a sample of %s, spread evenly over about %s. Counts are those in the sample, and a rare value may be missing. To read all, give --sample 0.",
			text.Plural(s.Read, "record"), text.Count(*s.Total))
	}
	if s.Failed.Count > 0 {
		hint := ""
		if s.decoder == nil && strings.Contains(s.Failed.Error, "schema registry") {
			hint = " To decode such values, give --schema-registry URL or --schema-file PATH."
		}
		s.note("The expression failed on %s, which the counts leave out. The first is %s: %s.%s",
			text.Plural(s.Failed.Count, "record"), s.Failed.First, strings.TrimSuffix(text.Clip(s.Failed.Error, 300), "."), hint)
	}
	for _, field := range s.lacking {
		if advice, _ := s.outline.Advice(field); s.searched > 0 {
			s.note("%s", strings.TrimSpace(fmt.Sprintf("%s is not in the %s checked for it, and is null there. %s", field, text.Plural(s.searched, "record"), advice)))
		}
	}
}

// nameOf returns what a person knows a record by.
func nameOf(r *spillway.Record) string {
	if r.Offset == noOffset {
		return r.NativeID + " of " + r.Topic
	}
	return r.ID().String()
}

func idOf(p spillway.Partition, offset int64) spillway.ID {
	return spillway.ID{Topic: p.Topic, Partition: p.Number, Offset: offset}
}
