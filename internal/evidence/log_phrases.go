package evidence

import (
	"slices"
	"strings"
)

// phrase is a client's mark, or one of a wording's phrases.
type phrase struct {
	// parts are what stands around each *.
	parts []string
	// rank is its place in logClients.
	rank   int
	client *client
	// wording is nil for a mark.
	wording *wording
}

// phrases are indexed by a hash of their first four bytes, so that one pass over a line finds them all.
var phrases = func() (index [1 << 12][]*phrase) {
	rank := 0
	add := func(c *client, w *wording, texts []string) {
		for _, s := range texts {
			rank++
			index[hashStart(s)] = append(index[hashStart(s)], &phrase{strings.Split(s, "*"), rank, c, w})
		}
	}
	for _, c := range logClients {
		add(c, nil, c.marks)
		for _, w := range c.wordings {
			add(c, w, w.phrases)
		}
	}
	return index
}()

func hashStart(s string) uint32 {
	return (uint32(s[0]) | uint32(s[1])<<8 | uint32(s[2])<<16 | uint32(s[3])<<24) * 2654435761 >> 20
}

// hasRest reports whether s, which begins with the first part, has the others in order.
func (p *phrase) hasRest(s string) (ok bool) {
	for _, part := range p.parts {
		if _, s, ok = strings.Cut(s, part); !ok {
			return false
		}
	}
	return true
}

// recognize returns the client that wrote a line in lower case, and its wording. Either may be nil.
func recognize(line string) (writer *client, found *wording) {
	var mark, said *phrase
	var tried []*phrase
	for i := 0; i+4 <= len(line); i++ {
		for _, p := range phrases[hashStart(line[i:])] {
			if !strings.HasPrefix(line[i:], p.parts[0]) || slices.Contains(tried, p) {
				continue
			}
			tried = append(tried, p)
			switch {
			case !p.hasRest(line[i:]):
			case p.wording == nil && (mark == nil || p.rank < mark.rank):
				mark = p
			case p.wording != nil && (said == nil || p.rank < said.rank):
				said = p
			}
		}
	}
	if said != nil {
		found = said.wording
		if said.client != unknownClient {
			writer = said.client
		}
	}
	if mark != nil {
		writer = mark.client
	}
	return writer, found
}
