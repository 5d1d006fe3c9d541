package lag

import (
	"cmp"
	"slices"
)

// Finding is one cause of lag, or one danger.
type Finding struct {
	// Cause is a name for scripts, such as stuck_partition.
	Cause string `json:"cause"`
	// Evidence and Next are whole sentences, safe for a terminal. Further lines
	// of Evidence are quotations, such as a record or a stack, and are not folded.
	Evidence string `json:"evidence"`
	Next     string `json:"next"`
	// Command, if there is one, takes the next step.
	Command string `json:"command,omitempty"`
	// Peek, where there is one, is a command that shows which keys the waiting records have.
	Peek string `json:"peek,omitempty"`
	// Weight orders findings of any origin. Add a little to a constant to order those of one kind.
	Weight int `json:"-"`
}

// The weights of findings.
const (
	// WeightClear is for a finding that all is well. It is dropped beside a symptom, or worse.
	WeightClear = 10
	// WeightNote is for what is worth knowing, and raises no alarm.
	WeightNote = 20
	// WeightSymptom is for what is wrong, without the reason: the consumers are slow.
	WeightSymptom = 40
	// WeightCause is for what explains a symptom: their threads wait for a database.
	WeightCause = 60
	// WeightStopped is for what stops consumption altogether: a deadlock.
	WeightStopped = 80
	// WeightLoss is for records that are lost, or about to be.
	WeightLoss = 100
)

// Rank returns the findings with the likeliest first. One that all is well comes before
// mere notes, and is left out where something is wrong.
func Rank(findings []Finding) []Finding {
	ranked := append([]Finding{}, findings...)
	if slices.ContainsFunc(ranked, func(f Finding) bool { return f.Weight >= WeightSymptom }) {
		ranked = slices.DeleteFunc(ranked, func(f Finding) bool { return f.Weight == WeightClear })
	}
	place := func(f Finding) int {
		if f.Weight == WeightClear {
			return WeightSymptom
		}
		return f.Weight
	}
	slices.SortStableFunc(ranked, func(a, b Finding) int { return cmp.Compare(place(b), place(a)) })
	return ranked
}
