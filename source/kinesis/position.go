package kinesis

import (
	"cmp"
	"errors"
	"strings"
	"time"

	"github.com/spillway/spillway/internal/text"
)

// The checkpoints that are no sequence number.
const (
	trimHorizon = "TRIM_HORIZON"
	latest      = "LATEST"
	atTimestamp = "AT_TIMESTAMP"
	shardEnd    = "SHARD_END"
)

// startHint says how the command line sets [Config.Start].
const startHint = "set SPILLWAY_KINESIS_START to earliest, latest or a time such as 2026-01-31T03:00:00Z"

// position is a place in a shard. With a sequence number it is the last record
// that is done, and sub counts the user records within an aggregate.
type position struct {
	sequence string
	sub      int64
	// at goes with atTimestamp.
	at time.Time
}

func parseStart(start string) (position, error) {
	switch strings.ToLower(start) {
	case "":
		return position{}, nil
	case "earliest":
		return position{sequence: trimHorizon}, nil
	case "latest":
		return position{sequence: latest}, nil
	}
	at, ok := text.ParseMoment(start)
	if !ok || at.After(time.Now()) {
		return position{}, errors.New("the start is not a time in the past: " + startHint)
	}
	return position{sequence: atTimestamp, at: at}, nil
}

func (p position) numbered() bool {
	return p.sequence != "" && strings.Trim(p.sequence, "0123456789") == ""
}

// after reports whether the record at p is yet to be read by one who stands at o.
func (p position) after(o position) bool {
	if !o.numbered() {
		return o.sequence != shardEnd
	}
	return cmp.Or(compareDigits(p.sequence, o.sequence), cmp.Compare(p.sub, o.sub)) > 0
}

// compareDigits orders whole numbers of any length.
func compareDigits(a, b string) int {
	a, b = strings.TrimLeft(a, "0"), strings.TrimLeft(b, "0")
	return cmp.Or(cmp.Compare(len(a), len(b)), cmp.Compare(a, b))
}
