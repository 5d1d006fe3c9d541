package adapter

import (
	"fmt"
	"slices"
	"sync"

	"github.com/spillway/spillway/internal/text"
	"github.com/spillway/spillway/source"
)

// Notices are a target's warnings or a source's advice, each sentence once. Any goroutine may use them.
type Notices struct {
	mu   sync.Mutex
	all  []string
	read int
}

// Add adds a sentence, unless it is there already.
func (n *Notices) Add(format string, args ...any) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if sentence := fmt.Sprintf(format, args...); !slices.Contains(n.all, sentence) {
		n.all = append(n.all, sentence)
	}
}

// Set replaces the sentences.
func (n *Notices) Set(sentences ...string) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.all, n.read = sentences, 0
}

// All returns the sentences, oldest first.
func (n *Notices) All() []string {
	n.mu.Lock()
	defer n.mu.Unlock()
	return slices.Clone(n.all)
}

// Unread returns the sentences that no earlier call of it has returned.
func (n *Notices) Unread() (unread []string) {
	n.mu.Lock()
	defer n.mu.Unlock()
	unread, n.read = append(unread, n.all[n.read:]...), len(n.all)
	return unread
}

// Facts returns a function that adds a fact about a topic to in. Among several topics, the fact's name says which.
func Facts(in *source.Inspection, topic string, several bool) func(name, value string) {
	return func(name, value string) {
		if several {
			name += " of " + text.Safe(topic)
		}
		in.Facts = append(in.Facts, source.Fact{Name: name, Value: text.Safe(value)})
	}
}
