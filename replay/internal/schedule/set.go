package schedule

import "github.com/spillway/spillway/internal/store"

// Set is a set of records, at a few bits each where they lie close together. Its zero value is empty.
type Set struct {
	// words has a bit for each of the 64 offsets from its key's.
	words map[store.Ref]uint64
}

func wordOf(r store.Ref) (word store.Ref, bit uint64) {
	return store.Ref{Part: r.Part, Offset: r.Offset &^ 63}, 1 << (r.Offset & 63)
}

// Has reports whether the set holds a record.
func (s *Set) Has(r store.Ref) bool {
	word, bit := wordOf(r)
	return s.words[word]&bit != 0
}

// Add puts a record in the set.
func (s *Set) Add(r store.Ref) {
	if s.words == nil {
		s.words = map[store.Ref]uint64{}
	}
	word, bit := wordOf(r)
	s.words[word] |= bit
}

func (s *Set) remove(r store.Ref) {
	word, bit := wordOf(r)
	if rest := s.words[word] &^ bit; rest != 0 {
		s.words[word] = rest
	} else {
		delete(s.words, word)
	}
}

// size returns about how much memory the set takes.
func (s *Set) size() int { return 40 * len(s.words) }
