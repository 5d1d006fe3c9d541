package status

import (
	"slices"
	"strings"

	"github.com/spillway/spillway/internal/text"
)

// Step is something for a person to do, or to know.
type Step struct {
	Why     string `json:"why"`
	Command string `json:"command,omitempty"`
}

// Suggester builds commands on one spill, ready to paste into a shell.
type Suggester struct {
	Spill string
	// OnlySpill means that the store holds no other spill, so a command need not name this one.
	OnlySpill bool
	// Flags end every command, so that it reaches the same store and broker. They are already quoted.
	Flags []string
}

// Command returns the command line: words, and then the flags that find the spill.
func (s Suggester) Command(words ...string) string {
	var spill []string
	if !s.OnlySpill {
		spill = []string{"--spill", text.ShellQuote(s.Spill)}
	}
	return strings.Join(slices.Concat([]string{"spillway"}, words, spill, s.Flags), " ")
}

// Step returns a step that suggests the command of these words.
func (s Suggester) Step(why string, words ...string) Step {
	return Step{Why: why, Command: s.Command(words...)}
}
