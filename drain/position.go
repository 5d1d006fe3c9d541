package drain

import (
	"context"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/errkind"
	"github.com/spillway/spillway/internal/text"
	"github.com/spillway/spillway/source"
)

// Position is a place in a partition, from [ParsePosition]. The zero value is none.
type Position struct {
	kind  positionKind
	value int64 // an offset, or milliseconds since 1970
}

type positionKind int

const (
	unset positionKind = iota
	atEarliest
	atOffset
	atTime
)

var offsetForm = regexp.MustCompile(`^(\d+|\d{1,3}(,\d{3})+)$`)

// ParsePosition reads earliest, an offset, a time, or a duration ago such as 2h.
// A time is RFC 3339, or like 2026-12-25 03:00, which is in the local zone.
func ParsePosition(s string) (Position, error) {
	s = strings.TrimSpace(s)
	shown := text.Clip(text.Safe(s), 60)
	if strings.EqualFold(s, "earliest") {
		return Position{kind: atEarliest}, nil
	}
	if n, err := strconv.ParseInt(strings.ReplaceAll(s, ",", ""), 10, 64); err == nil && offsetForm.MatchString(s) {
		return Position{atOffset, n}, nil
	}
	if _, err := text.ParseCount(s); err == nil && strings.HasSuffix(s, "M") {
		return Position{}, errkind.Usage(`"%s" could be an offset or minutes ago: write an offset in full, and minutes with a small m`, shown)
	}
	if t, ok := text.ParseMoment(s); ok {
		return Position{atTime, max(0, t.UnixMilli())}, nil // Brokers give times before 1970 other meanings.
	}
	return Position{}, errkind.Usage(`"%s" is not a position: write earliest, an offset, a time such as 2026-12-25T03:00:00Z, or a duration ago such as 2h`, shown)
}

// String returns text that ParsePosition reads back, or nothing for the zero value.
func (p Position) String() string {
	switch p.kind {
	case atEarliest:
		return "earliest"
	case atOffset:
		return strconv.FormatInt(p.value, 10)
	case atTime:
		return time.UnixMilli(p.value).UTC().Format(time.RFC3339Nano)
	}
	return ""
}

// resolve returns the position's offset in each partition, never past its End; nil for the zero value.
func (p Position) resolve(ctx context.Context, log source.Log, topics []string, parts []source.Partition) (map[spillway.Partition]int64, error) {
	if p.kind == unset {
		return nil, nil
	}
	var byTime map[spillway.Partition]int64
	if p.kind == atTime {
		var err error
		if byTime, err = log.OffsetsAt(ctx, topics, time.UnixMilli(p.value)); err != nil {
			return nil, err
		}
	}
	offsets := map[spillway.Partition]int64{}
	for _, part := range parts {
		offset := p.value
		switch p.kind {
		case atEarliest:
			offset = part.Start
		case atTime:
			offset = byTime[part.Partition]
		}
		offsets[part.Partition] = min(offset, part.End)
	}
	return offsets, nil
}
