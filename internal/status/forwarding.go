package status

import (
	"slices"
	"strings"

	"github.com/samber/lo"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/text"
)

// recovering reports whether a recovery has begun, and has neither got the application started again nor been given up for an undo or another replay.
func (s *Status) recovering() bool {
	settings := s.Snapshot.Settings
	r := settings.Recovery
	if r.Stopped {
		return lo.FromPtr(settings.Rules).Group == r.Group
	}
	claimed := s.Staged - s.States[spillway.Unclaimed] - s.States[spillway.Released]
	return r.Event > settings.HandBack.Event && (claimed == 0 || lo.FromPtr(settings.Rules).Group == r.Group) && !settings.Forwarding.Undone
}

// recoveryStep says where a recovery stands. One that waits for consumers to join shows as no running process.
func (s *Status) recoveryStep() Step {
	r := s.Snapshot.Settings.Recovery
	switch {
	case !r.Stopped:
		return Step{Why: "A recovery has begun. It leaves the application running until consumers of group " + text.Safe(r.Group) + " have joined. If its process has ended, run the same spillway recover again."}.inTerminal()
	case len(s.Running) == 0:
		return Step{Why: "A recovery has stopped the application, or begun to, and has not ended. Unless its process is still waiting for you, run the same spillway recover again."}.inTerminal()
	}
	return Step{Why: "A recovery is under way. The application must be stopped until that hands back; its output says what it waits for."}
}

// stallSteps says what to do about partitions in which the consumers do not move.
func (s *Status) stallSteps(suggest Suggester) (steps []Step) {
	for _, w := range s.Running {
		c := lo.FromPtr(w.Progress).Consumers
		if c == nil || len(c.Stalled) == 0 || c.Error != "" {
			continue
		}
		step := Step{Why: c.Advice()}
		if c.Members > 0 {
			step = suggest.Step(step.Why+" To skip it, stop those consumers, or give --stop-command and --start-command:",
				"skip", text.ShellQuote(c.Stalled[0].ID), "-b", text.ShellQuote(s.Snapshot.Settings.Forwarding.Address), "-g", text.ShellQuote(c.Group), "--reason", "TEXT")
		}
		steps = append(steps, step)
	}
	return steps
}

// forwardingStep says how to go on with forwarded records, where no replay runs.
func (s *Status) forwardingStep(suggest Suggester) Step {
	f, forwarded := s.Snapshot.Settings.Forwarding, s.States[spillway.Forwarded]
	name := slices.Min(lo.Keys(f.Topics))
	if sources := f.Topics[name].Sources; len(f.Topics) > 1 {
		name = strings.Replace(name, sources[0], "{topic}", 1)
	}
	return suggest.Step("Nothing follows the commits of group "+text.Safe(f.Group)+" now, so "+text.Plural(forwarded, "record")+text.Verb(forwarded, " stays", " stay")+" forwarded. Run the relay again if it was one, or else:",
		"replay", "--to", text.ShellQuote("kafka://"+f.Address+"/"+name), "--to-group", text.ShellQuote(f.Group))
}
