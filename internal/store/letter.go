package store

import (
	"context"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/samber/lo"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/database"
	"github.com/spillway/spillway/internal/record/jsonl"
	"github.com/spillway/spillway/internal/text"
)

// LetterState says whether a dead letter still needs a person.
type LetterState string

// The states of a dead letter. Where a redriven record stands now is in its block.
const (
	LetterDead      LetterState = "dead"
	LetterRedriven  LetterState = "redriven"
	LetterDiscarded LetterState = "discarded"
)

// Letter is a record's row in the dead-letter table. A record has one at most, however often it fails.
type Letter struct {
	Ref
	State LetterState
	// Class, Error and Cause are those of the last failure. Cause is Error with its IDs and numbers masked.
	Class spillway.Class
	Error string
	Cause string
	// Attempts is the sum over all its failures.
	Attempts int
	// Deaths counts how often a replay has made it dead, since a person last did. It is 0 where the store has no count.
	Deaths      int
	First, Last time.Time
	// History holds the latest failed calls, oldest first.
	History []Attempt
	// Published says that the dead-letter topic has it.
	Published bool
	// Redrive is the ID of the event of its last redrive, or 0.
	Redrive int64
	// Correction counts how often a person has replaced the value; Corrected is the latest.
	Correction int
	Corrected  []byte
	// Reason is why it was discarded.
	Reason string

	// deadSince is the serial that its partition got when the record last became dead: see [Mark].
	// It is 0 where the store has none, which is earlier than any mark.
	deadSince int64
	// wasDead means that its row says dead already.
	wasDead bool
}

// storedAttempt is the JSON of a letter's history, whose last attempt holds the letter's deadSince and Deaths.
type storedAttempt struct {
	Attempt
	Serial int64 `json:"serial,omitempty"`
	Deaths int   `json:"deaths,omitempty"`
}

// storedHistory writes []storedAttempt as encoding/json would, in a third of the time.
func (l *Letter) storedHistory() string {
	history := l.History
	if len(history) == 0 { // The serial needs a place all the same.
		history = []Attempt{{l.Last, l.Class, l.Error}}
	}
	b := append(make([]byte, 0, 256), '[')
	for _, a := range history {
		b = a.At.AppendFormat(append(b, `{"at":"`...), time.RFC3339Nano)
		b = jsonl.AppendString(append(b, `","class":`...), string(a.Class))
		b = append(jsonl.AppendString(append(b, `,"error":`...), a.Error), "},"...)
	}
	b = strconv.AppendInt(append(b[:len(b)-2], `,"serial":`...), l.deadSince, 10)
	if l.Deaths != 0 {
		b = strconv.AppendInt(append(b, `,"deaths":`...), int64(l.Deaths), 10)
	}
	return string(append(b, "}]"...))
}

// Attempt is one failed call.
type Attempt struct {
	At    time.Time      `json:"at"`
	Class spillway.Class `json:"class"`
	Error string         `json:"error"`
}

// NewAttempt returns an attempt whose text any database can hold and any terminal can show.
func NewAttempt(at time.Time, class spillway.Class, message string) Attempt {
	const longest = 2000
	return Attempt{at.UTC().Truncate(time.Millisecond), class, text.Clip(text.Safe(message[:min(len(message), 4*longest)]), longest)}
}

var letterTable = database.Table{
	Name: "spillway_dead_letters", Keys: []string{"part", "record_offset"},
	Columns: []string{
		"state", "class", "error", "cause", "attempts", "first_at", "last_at", "history",
		"published", "redrive", "correction", "corrected_value", "reason", "cause_id",
	},
}

// SaveLetters writes letters, in a transaction that has locked their partitions.
func (tx *Tx) SaveLetters(letters []*Letter) error { return tx.saveLetters(letterTable, letters) }

// addLetters is SaveLetters for new ones. SQLite keeps a journal for each statement that may overwrite, a fifth of the work.
func (tx *Tx) addLetters(letters []*Letter) error {
	table := letterTable
	table.Keep = true
	return tx.saveLetters(table, letters)
}

func (tx *Tx) saveLetters(table database.Table, letters []*Letter) error {
	rows := make([][]any, len(letters))
	for i, l := range letters {
		if l.State == LetterDead && !l.wasDead {
			l.deadSince = tx.Partition(l.Part).serial + 1 // A new dead letter changes the counters, so the commit raises the serial.
		}
		rows[i] = []any{
			l.Part, l.Offset, string(l.State), string(l.Class), l.Error, l.Cause, l.Attempts, l.First.UnixMilli(), l.Last.UnixMilli(),
			l.storedHistory(), flag(l.Published), l.Redrive, l.Correction, l.Corrected, l.Reason, CauseID(l.Cause),
		}
	}
	return tx.Conn.Insert(table, rows)
}

func flag(b bool) int {
	if b {
		return 1
	}
	return 0
}

// Letters returns the letters that the records have, in any state.
func (tx *Tx) Letters(refs []Ref) (map[Ref]*Letter, error) { return tx.spill.lettersOf(tx.Conn, refs) }

// LettersAt is [Tx.Letters] outside a transaction.
func (s *Spill) LettersAt(ctx context.Context, part int64, offsets []int64) (map[Ref]*Letter, error) {
	return database.Get(ctx, s.db.Read, func(c *database.Conn) (map[Ref]*Letter, error) {
		return s.lettersOf(c, Refs(part, offsets))
	})
}

func (s *Spill) lettersOf(c *database.Conn, refs []Ref) (map[Ref]*Letter, error) {
	found := map[Ref]*Letter{}
	for part, offsets := range byPart(refs) {
		for some := range slices.Chunk(offsets, 1000) {
			letters, err := s.readLetters(c, "part = ? AND "+database.Among("record_offset", some), part)
			if err != nil {
				return nil, err
			}
			for _, l := range letters {
				found[l.Ref] = l
			}
		}
	}
	return found, nil
}

// LetterQuery picks letters of one partition.
type LetterQuery struct {
	Part int64
	spillway.Range
	// State, if set, is the only one wanted.
	State LetterState
	// Unpublished leaves out those that the dead-letter topic has.
	Unpublished bool
	Limit       int
}

// Letters returns letters in order of offset.
func (s *Spill) Letters(ctx context.Context, q LetterQuery) ([]*Letter, error) {
	where, args := "part = ? AND record_offset >= ? AND record_offset < ?", []any{q.Part, q.From, q.To}
	if q.State != "" {
		where, args = where+" AND state = ?", append(args, string(q.State))
	}
	if q.Unpublished {
		where += " AND published = 0"
	}
	return database.Get(ctx, s.db.Read, func(c *database.Conn) ([]*Letter, error) {
		return s.readLetters(c, where+" ORDER BY record_offset LIMIT ?", append(args, q.Limit)...)
	})
}

// Redriven returns, by offset, the letters of those of the records that have ever been redriven. The offsets must ascend.
func (s *Spill) Redriven(ctx context.Context, part int64, offsets []int64) (map[int64]*Letter, error) {
	return s.lettersWhere(ctx, "redrive > 0", part, offsets)
}

func (s *Spill) lettersWhere(ctx context.Context, condition string, part int64, offsets []int64) (map[int64]*Letter, error) {
	found := map[int64]*Letter{}
	if len(offsets) == 0 {
		return found, nil
	}
	err := s.db.readUnchecked(ctx, func(c *database.Conn) error {
		where, args := atOffsets(part, offsets)
		letters, err := s.readLetters(c, condition+" AND "+where, lo.ToAnySlice(args)...)
		for _, l := range letters {
			found[l.Offset] = l
		}
		return err
	})
	return found, err
}

func (s *Spill) readLetters(c *database.Conn, where string, args ...any) (letters []*Letter, err error) {
	var row Letter
	var first, last, published, causeID int64
	var history string
	var corrected database.Blob
	var damaged error
	if err := c.Query("SELECT part, record_offset, "+strings.Join(letterTable.Columns, ", ")+" FROM spillway_dead_letters WHERE "+where, args,
		[]any{
			&row.Part, &row.Offset, &row.State, &row.Class, &row.Error, &row.Cause, &row.Attempts, &first, &last, &history,
			&published, &row.Redrive, &row.Correction, &corrected, &row.Reason, &causeID,
		}, func() bool {
			l := row
			l.First, l.Last, l.Published, l.Corrected = time.UnixMilli(first).UTC(), time.UnixMilli(last).UTC(), published != 0, corrected
			letters = append(letters, &l)
			var attempts []storedAttempt
			damaged = s.fromJSON("a dead letter's history", history, &attempts)
			for _, a := range attempts {
				l.History, l.deadSince, l.Deaths = append(l.History, a.Attempt), a.Serial, a.Deaths
			}
			l.wasDead = l.State == LetterDead
			return damaged == nil
		}); err != nil {
		return nil, err
	}
	return letters, damaged
}

// OffsetsOf returns the letters' offsets.
func OffsetsOf(letters []*Letter) []int64 {
	return lo.Map(letters, func(l *Letter, _ int) int64 { return l.Offset })
}

func byPart(refs []Ref) map[int64][]int64 {
	return lo.GroupByMap(refs, func(ref Ref) (int64, int64) { return ref.Part, ref.Offset })
}
