package faulttest

import (
	"regexp"
	"strconv"
	"strings"
)

// Phrase is something that a command says at its end.
type Phrase string

// The phrases that the checker understands.
const (
	SaysStaged     Phrase = "Staged N"
	SaysClaimed    Phrase = "Claimed N"
	SaysDelivered  Phrase = "Delivered N"
	SaysLedger     Phrase = "the ledger's line of delivered records"
	SaysSettled    Phrase = "Every staged record is settled"
	SaysHandedBack Phrase = "Handed back"
	SaysCommitted  Phrase = "committed N"
	SaysEnded      Phrase = "This recovery has ended"
	SaysGave       Phrase = "Gave N"
	SaysTwice      Phrase = "see N twice"
)

// Each pattern is as short as it can be, so that the rest of a message is free to change. A line may be folded at any space.
var patterns = map[Phrase]*regexp.Regexp{
	SaysStaged:     regexp.MustCompile(`(?m)^Staged ([\d,]+)\s`),
	SaysClaimed:    regexp.MustCompile(`\bClaimed\s+([\d,]+)`),
	SaysDelivered:  regexp.MustCompile(`(?m)(?:^Delivered|^Staged .* and delivered) ([\d,]+)\s`),
	SaysLedger:     regexp.MustCompile(`(?m)^  delivered +([\d,]+)`),
	SaysSettled:    regexp.MustCompile(`Every\s+staged\s+record\s+is\s+settled()`),
	SaysHandedBack: regexp.MustCompile(`(?m)^Handed back\b()`),
	SaysCommitted:  regexp.MustCompile(`(?m)^Group\s+\S+\s+committed\s+([\d,]+)\s`),
	SaysEnded:      regexp.MustCompile(`(?m)^This recovery has ended\b()`),
	SaysGave:       regexp.MustCompile(`(?m)^Gave ([\d,]+)\s`),
	SaysTwice:      regexp.MustCompile(`will\s+see\s+(?:none|up\s+to\s+([\d,]+)\s+records?)\s+twice`),
}

// phrases holds the phrases of a command's output, each with its number, or 0.
type phrases map[Phrase]int64

func findPhrases(output string) phrases {
	s := phrases{}
	for phrase, pattern := range patterns {
		if match := pattern.FindStringSubmatch(output); match != nil {
			s[phrase], _ = strconv.ParseInt(strings.ReplaceAll(match[1], ",", ""), 10, 64) // No number is 0.
		}
	}
	return s
}

func (s phrases) has(p Phrase) bool {
	_, ok := s[p]
	return ok
}
