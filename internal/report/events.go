package report

import (
	"cmp"
	"encoding/json"
	"fmt"
	"strings"

	"github.com/samber/lo"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/status"
	"github.com/spillway/spillway/internal/store"
	"github.com/spillway/spillway/internal/text"
	"github.com/spillway/spillway/replay"
)

// detail holds the fields of all the events that Describe has words for.
type detail struct {
	Resumed bool
	// Priorities is text in a tune, and an object in a replay.
	Priorities json.RawMessage
	status.ReplayEnd
	Group, Reason, Cause, Where, Key, Why, From string
	Rules                                       struct {
		Group string `json:"to_group"`
	}
	CauseText                           string `json:"cause_text"`
	Partitions, Records                 int64
	ID, At, State, Choice               string
	Topics, IDs                         []string
	Failed                              bool
	Claimed, Released, Letters, Freed   int64
	Delivered, Died, Workers, Corrected int64
	Expired, Restored                   int64
	Rate                                float64
	SlowCall                            float64 `json:"slow_call_seconds"`
	OpenSeconds                         float64 `json:"open_seconds"`
}

var describers = map[string]func(detail) string{
	"drain": func(d detail) string {
		return "A drain" + clause(" of ", text.List(d.Topics, 4)) + " began" + clause(", for group ", d.Group)
	},
	"claim": func(d detail) string {
		s := "Claimed " + text.Plural(d.Claimed, "record") + clause(" of group ", d.Group)
		if d.Released > 0 {
			s += ", and released " + text.Count(d.Released) + " that the application had consumed"
		}
		return s
	},
	"release": func(d detail) string {
		return "Released " + text.Plural(d.Released, "record") + " that the application had consumed"
	},
	"protect": func(d detail) string {
		return "A watch began to copy the backlog" + clause(" of group ", d.Group) + " against retention"
	},
	"missed": func(d detail) string {
		return lo.Ternary(d.Choice == "claim", "Claimed ", "Gave up ") + text.Plural(d.Records, "record") + " that the application may have missed"
	},
	"gap":      func(d detail) string { return "Records may be lost" + clause(". ", d.Why) },
	"receives": func(d detail) string { return d.Why },
	"stop":     func(detail) string { return "Ran the command that stops the application" },
	"start": func(d detail) string {
		if d.Failed {
			return "The command that starts the application failed"
		}
		return "Ran the command that starts the application"
	},
	"hand_back": func(detail) string { return "Handed the group back to the application" },
	"replay": func(d detail) string {
		return "A replay began" + clause(", forwarding to group ", d.Rules.Group) + d.withPriorities()
	},
	"replay_end": func(d detail) string {
		reason, what, _ := d.Explain()
		if reason == replay.StoppedMissingField {
			return "A replay " + what
		}
		left := text.Count(d.States[spillway.Pending]) + " pending"
		if n := d.States[spillway.Forwarded]; n > 0 {
			left += ", with " + text.Count(n) + " forwarded and not committed"
		}
		if d.Expired > 0 {
			left += ", and it filtered " + text.Count(d.Expired) + " for their age"
		}
		return fmt.Sprintf("A replay ended: it delivered %s, made %s and left %s%s", text.Plural(d.Delivered, "record"),
			text.Plural(d.Died, "dead letter"), left, clause(". It ", what))
	},
	"in_doubt": func(d detail) string {
		if d.Choice == replay.InDoubtResend {
			return "Made pending again " + text.Plural(d.Records, "record") + " in doubt, which gives up their order"
		}
		return "Counted as delivered, without proof, " + text.Plural(d.Records, "record") + " in doubt"
	},
	"recover": func(d detail) string {
		return fmt.Sprintf("A recovery %s, through group %s on %s, with %s%s", lo.Ternary(d.Resumed, "went on", "began"), d.Group, text.List(d.Topics, 4), text.Plural(d.Partitions, "partition"), text.Verb(int64(len(d.Topics)), "", " each"))
	},
	"catchup_start":  func(detail) string { return "Ran the command that starts the catch-up consumers" },
	"catchup_stop":   func(detail) string { return "Ran the command that stops the catch-up consumers" },
	"recover_end":    func(detail) string { return "The recovery ended, and compared the spill with the broker" },
	"breaker_open":   func(d detail) string { return "The breaker opened" + clause(": ", d.Why) },
	"breaker_closed": func(d detail) string { return "The breaker closed after " + text.Seconds(d.OpenSeconds) },
	"pause":          func(detail) string { return "Paused replay" },
	"resume":         func(detail) string { return "Resumed replay" },
	"tune": func(d detail) string {
		rate, workers := "no limit of rate", "automatic workers"
		if d.Rate > 0 {
			rate = text.Rate(d.Rate)
		}
		if d.Workers > 0 {
			workers = text.Plural(d.Workers, "worker")
		}
		return fmt.Sprintf("Tuned replay to %s, %s, and a slow call of %s%s", rate, workers, text.Seconds(d.SlowCall), d.withPriorities())
	},
	"undo_begin": func(d detail) string { return "Began to move group " + d.Group + " back" },
	"undo": func(d detail) string {
		return "Gave " + text.Plural(d.Released, "record") + " back to group " + d.Group
	},
	"skip_begin": func(d detail) string { return "Began to skip " + d.ID + " for group " + d.Group },
	"skip": func(d detail) string {
		return "Skipped " + d.ID + clause(", forwarded as ", d.At) + ": it is a dead letter, and group " + d.Group + " is not to handle it. Reason: " + text.Clip(d.Reason, 300)
	},
	"skip_commit": func(d detail) string {
		return "Moved group " + d.Group + " past " + cmp.Or(d.At, d.ID) + clause(", whose record is ", d.State)
	},
	"skip_stop": func(d detail) string { return "Ran the command that stops the catch-up consumers, to skip " + d.ID },
	"skip_start": func(d detail) string {
		if d.Failed {
			return "The command that starts the catch-up consumers failed"
		}
		return "Ran the command that starts the catch-up consumers"
	},
	"repair": func(d detail) string {
		s := "Repaired " + d.ID + ": read " + text.Plural(d.Restored, "record") + " from the broker again"
		if d.Letters+d.Freed > 0 || d.Restored == 0 {
			s += ", and set aside what could not be read, with " + d.letters()
		}
		return s
	},
	"import":  func(d detail) string { return "Imported " + d.letters() + clause(" from ", d.From) },
	"add":     func(d detail) string { return "Set aside " + d.letters() },
	"redrive": func(d detail) string { return "Redrove " + d.letters() },
	"discard": func(d detail) string { return "Discarded " + d.letters() },
}

// Describe says what an event was, on one line that is safe to print. An action
// that it has no words for is given as it is stored, so that no event is left out.
func Describe(e store.Event) string {
	var d detail
	if describe := describers[e.Action]; describe != nil && json.Unmarshal(e.Detail, &d) == nil {
		return text.Safe(strings.TrimSuffix(describe(d), ".") + ".")
	}
	return text.Safe(e.Action + ": " + text.Clip(string(e.Detail), 300))
}

func (d detail) withPriorities() string {
	var flags string
	if p := (store.Priorities{}); json.Unmarshal(d.Priorities, &flags) != nil && json.Unmarshal(d.Priorities, &p) == nil {
		flags = p.String()
	}
	return clause(", with ", text.Clip(flags, 300))
}

func (d detail) letters() string {
	s, cause := text.Plural(d.Letters, "dead letter"), d.Cause
	if d.CauseText != "" { // Earlier releases kept only the ID.
		cause = `"` + d.CauseText + `", ` + d.Cause + lo.Ternary(d.Key+d.Where != "", ",", "")
	}
	if which := cmp.Or(text.List(d.IDs, 3), strings.TrimSpace(clause("cause ", cause)+clause(" key ", text.Clip(d.Key, 100))+clause(" where ", text.Clip(d.Where, 200)))); which != "" {
		s += " (" + which + ")"
	}
	if d.Corrected > 0 {
		s += ", " + text.Count(d.Corrected) + " of them corrected"
	}
	if d.Freed > 0 {
		s += ", which freed " + text.Plural(d.Freed, "held record")
	}
	return s + clause(". Reason: ", d.Reason)
}

// clause returns s after lead, or nothing if s is empty.
func clause(lead, s string) string {
	if s == "" {
		return ""
	}
	return lead + s
}

const (
	serveCommand  = "spillway serve"
	consolePrefix = serveCommand + " # by "
)

// ConsoleCommand returns what the audit trail gives as the command of a change
// that came through the console from an address. The name is only what was typed there.
func ConsoleCommand(name, address string) string {
	return consolePrefix + cmp.Or(strings.TrimSpace(name), "someone") + " at " + address
}

// Who names whoever caused an event: the user and host of the process, and for a change through the console, who asked it.
func Who(e store.Event) string {
	if asker, ok := strings.CutPrefix(e.Command, consolePrefix); ok {
		return text.Safe(asker + ", through the console of " + e.Who)
	}
	return text.Safe(e.Who)
}

// Command returns the command that caused an event, without what Who has told.
func Command(e store.Event) string {
	if strings.HasPrefix(e.Command, consolePrefix) {
		return serveCommand
	}
	return text.Safe(e.Command)
}
