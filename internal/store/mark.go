package store

import (
	"context"
	"encoding/base64"
	"encoding/binary"
	"errors"
	"hash/crc32"
	"maps"
	"slices"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/database"
)

// Mark is a moment in a spill's history, which tells the dead letters that there
// were from those that came later. It holds the serial of each partition that
// had any. A time would not do: a dead letter is committed after its failure, by another clock.
type Mark map[int64]int64

// ErrOtherMark is the error of [Spill.ParseMark] for the mark of another spill.
var ErrOtherMark = errors.New("the mark is of another spill")

var errBadMark = errors.New("the mark is not whole")

// MarkOf returns the moment at which the partitions were read.
func MarkOf(parts []*Partition) Mark {
	m := Mark{}
	for _, p := range parts {
		if p.Count(spillway.Dead) > 0 {
			m[p.ID] = p.serial
		}
	}
	return m
}

// Mark returns the moment at which the letter last became dead, in its partition alone.
func (l *Letter) Mark() Mark { return Mark{l.Part: l.deadSince} }

// Covers reports whether the letter last became dead no later than the mark.
func (m Mark) Covers(l *Letter) bool {
	serial, had := m[l.Part]
	return had && l.deadSince <= serial
}

// markHead is the bytes of a mark's two checksums: of the rest, and of the spill's UUID.
const markHead = 8

// FormatMark returns a mark as one word that needs no quotes, and is of use only with this spill.
func (s *Spill) FormatMark(m Mark) string {
	b := binary.BigEndian.AppendUint32(make([]byte, 4), crc32.ChecksumIEEE([]byte(s.UUID)))
	for _, part := range slices.Sorted(maps.Keys(m)) {
		b = binary.AppendUvarint(binary.AppendUvarint(b, uint64(part)), uint64(m[part]))
	}
	binary.BigEndian.PutUint32(b, crc32.ChecksumIEEE(b[4:]))
	return "m" + base64.RawURLEncoding.EncodeToString(b) // Without the letter it could begin as a flag does.
}

// ParseMark reads what [Spill.FormatMark] wrote.
func (s *Spill) ParseMark(word string) (Mark, error) {
	m, owner, err := parseMark(word)
	if err == nil && owner != crc32.ChecksumIEEE([]byte(s.UUID)) {
		return nil, ErrOtherMark
	}
	return m, err
}

// IsMark reports whether a word is the whole mark of any spill.
func IsMark(word string) bool {
	_, _, err := parseMark(word)
	return err == nil
}

func parseMark(word string) (m Mark, owner uint32, err error) {
	b, err := base64.RawURLEncoding.DecodeString(word[min(1, len(word)):])
	if err != nil || len(b) < markHead || binary.BigEndian.Uint32(b) != crc32.ChecksumIEEE(b[4:]) {
		return nil, 0, errBadMark
	}
	var numbers []int64
	for rest := b[markHead:]; len(rest) > 0; {
		number, size := binary.Uvarint(rest)
		if size <= 0 {
			return nil, 0, errBadMark
		}
		numbers, rest = append(numbers, int64(number)), rest[size:]
	}
	m = Mark{}
	for i := 1; i < len(numbers); i += 2 {
		m[numbers[i-1]] = numbers[i]
	}
	return m, binary.BigEndian.Uint32(b[4:]), nil
}

// CountByCause counts a partition's dead letters by cause, and moves the mark to the moment of that count.
func (s *Spill) CountByCause(ctx context.Context, part int64, m Mark) (counts []CauseCount, err error) {
	err = s.db.Snapshot(ctx, func(c *database.Conn) error {
		var checkpoint string
		if _, err := c.Row("SELECT checkpoint FROM spillway_partitions WHERE id = ?", []any{part}, &checkpoint); err != nil {
			return err
		}
		stored := storedCheckpoint{Checkpoint: new(Checkpoint)}
		if err := s.fromJSON("a checkpoint", checkpoint, &stored); err != nil {
			return err
		}
		m[part] = stored.Serial
		counts, err = readCauseCounts(c, part)
		return err
	})
	return counts, err
}
