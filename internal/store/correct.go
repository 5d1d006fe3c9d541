package store

import "fmt"

// Correction is a new value for a dead letter.
type Correction struct {
	Ref
	// After is the letter's count of corrections when Value was made from it.
	After int
	Value []byte
}

// Correct gives new values to those of the letters that are dead, and returns
// how many that is. Their staged rows stay as they are.
func (tx *Tx) Correct(corrections []Correction) (int64, error) {
	refs := make([]Ref, len(corrections))
	for i, c := range corrections {
		refs[i] = c.Ref
	}
	letters, err := tx.Letters(refs)
	if err != nil {
		return 0, err
	}
	var changed []*Letter
	for _, c := range corrections {
		l := letters[c.Ref]
		if l == nil || l.State != LetterDead {
			continue
		}
		if l.Correction != c.After {
			return 0, fmt.Errorf("someone else has just corrected %s:%d. See it with spillway dlq show, and then try again", tx.Partition(c.Part).Partition, c.Offset)
		}
		l.Correction, l.Corrected = l.Correction+1, c.Value
		changed = append(changed, l)
	}
	return int64(len(changed)), tx.SaveLetters(changed)
}
