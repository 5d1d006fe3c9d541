package status

// Control is something on the console's page that a step can be taken with.
type Control string

// The controls.
const (
	ResumeButton     Control = "resume"
	PrioritiesButton Control = "priorities"
	DeadLettersPage  Control = "dead_letters"
)

// PageStep is a [Step] as the console shows it.
type PageStep struct {
	Text    string  `json:"text"`
	Control Control `json:"control,omitempty"`
	// Terminal means that the page cannot take the step, or not all of it. Command is then the one to run, if it is known.
	Terminal bool   `json:"terminal"`
	Command  string `json:"command,omitempty"`
}

// onPage returns the step with what the console says in its place.
func (s Step) onPage(text string, c Control) Step {
	s.page = PageStep{Text: text, Control: c}
	return s
}

// inTerminal marks a step that needs a terminal, though it names no command.
func (s Step) inTerminal() Step {
	s.page = PageStep{Text: s.Why, Terminal: true}
	return s
}

// PageSteps returns the next steps for a console, which may be one that can change nothing.
func (s *Status) PageSteps(readOnly bool) []PageStep {
	steps := make([]PageStep, len(s.Next))
	for i, step := range s.Next {
		steps[i] = step.page
		if step.page.Text == "" || readOnly && step.page.Control != "" && !step.onlyLooks {
			steps[i] = PageStep{Text: step.Why, Terminal: step.Command != "" || step.page.Terminal, Command: step.Command}
		}
	}
	return steps
}

// toSee is onPage for a step that only looks at the dead letters.
func (s Step) toSee(text string) Step {
	s.onlyLooks = true
	return s.onPage(text, DeadLettersPage)
}
