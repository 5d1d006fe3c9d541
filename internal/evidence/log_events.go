package evidence

import (
	"regexp"
	"strings"
	"time"
)

// together is the longest time between two lines of one event, unless the second is late.
const together = time.Minute

// event is one time-out, rebalance or the like, at the first line that tells of it.
type event struct {
	stamp
	line  int
	group *groupLog
	// writer is nil if the line does not show its client.
	writer *client
}

// events are those of one kind.
type events struct {
	count, untimed int
	// latest holds at least the last maxKinds.
	latest []event
}

func (e *events) add(ev event) {
	e.count++
	if !ev.known() {
		e.untimed++
	}
	if len(e.latest) == 2*maxKinds {
		e.latest = append(e.latest[:0], e.latest[maxKinds:]...)
	}
	e.latest = append(e.latest, ev)
}

func (e *events) last() event { return e.latest[len(e.latest)-1] }

// groupLog tells a group's new events from further lines about an earlier one.
type groupLog struct {
	// runs count the lines of each wording since a pause. The events are as many as the commonest wording's lines.
	runs [kinds]struct {
		lines  map[*wording]int
		events int
		last   stamp
	}
	// said holds the last line of each wording. The end of a rebalance clears those of errors.
	said        map[*wording]stamp
	generations map[string]bool
	hasSettled  bool
	// told holds who first told of each rebalance that has no generation.
	told map[telling]teller
}

// telling is a wording in one span of eachMember.
type telling struct {
	*wording
	span int64
}

// teller is one of the processes whose lines a log may mix, and the time of its line.
type teller struct {
	stamp
	// member is the container and the member's ID, as far as the line has them.
	member string
	// part counts how often the log's time has gone back, as it does where several logs were joined.
	part int
}

func newGroupLog() *groupLog {
	return &groupLog{said: map[*wording]stamp{}, generations: map[string]bool{}, told: map[telling]teller{}}
}

// echoes reports whether another member has told of the same rebalance, wherever in the log.
func (g *groupLog) echoes(w *wording, t teller) bool {
	span := t.at.Unix() / int64(eachMember/time.Second)
	for near := span - 1; near <= span+1; near++ {
		if first := g.told[telling{w, near}]; t.within(eachMember, first.stamp) && (first.member != t.member || first.part != t.part) {
			return true
		}
	}
	if len(g.told) == maxKinds {
		clear(g.told)
	}
	g.told[telling{w, span}] = t
	return false
}

var (
	groupName  = regexp.MustCompile(`group_?(?:id)?\\?"?(?:=|: ?)\\?"?([^\s\\",;\]}]+)|group \\?"([^\\"]+)|group '([^']+)' \(|group,? (\S+?)(?: as member| with generation|: \[)`)
	memberID   = regexp.MustCompile(`member_?id\\?"?[=:] ?\\?"?([\w-]+)`)
	generation = regexp.MustCompile(`generation(?:id)? (?:generation\{generationid=|<generation )?(-?\d+)|local epoch (\d+)|consumergroup/session/\S+/(\d+)`)
)

func submatch(pattern *regexp.Regexp, s string) string {
	if m := pattern.FindStringSubmatch(s); m != nil {
		return strings.Clone(strings.Join(m[1:], ""))
	}
	return ""
}

// isNew reports whether a line in lower case tells of an event that no earlier line has.
func (g *groupLog) isNew(w *wording, line string, by teller) bool {
	at, number := by.stamp, ""
	earlier, wasSaid := g.said[w]
	g.said[w] = at
	repeated := at.within(w.repeats, earlier)
	if w.settled {
		clear(g.said)
		g.said[w], g.hasSettled = at, true
		if number = submatch(generation, line); number != "" {
			if len(g.generations) == maxKinds {
				clear(g.generations)
			}
			// The broker answers a first request to join with generation -1, and the client asks again.
			repeated, g.generations[number] = g.generations[number] || number == "-1", true
		}
	} else if w.repeats > 0 && !at.known() {
		repeated = wasSaid && (g.hasSettled || w.beforeSettled)
	}
	if w.kind == rebalance && number == "" && !repeated {
		repeated = g.echoes(w, by)
	}
	run := &g.runs[w.kind]
	paused := at.known() && run.last.known() && !at.within(together, run.last)
	run.last = at
	if repeated {
		return false
	}
	if run.lines == nil || paused && !w.late {
		run.lines, run.events = map[*wording]int{}, 0
	}
	run.lines[w]++
	if run.lines[w] <= run.events {
		return false
	}
	run.events++
	return true
}

// busiest returns the events of the one group that has the most within the window.
func (e *events) busiest(window time.Duration) (most []event) {
	recent := map[*groupLog][]event{}
	for _, ev := range e.latest {
		if !ev.known() {
			continue
		}
		run := append(recent[ev.group], ev)
		for !ev.within(window+1, run[0].stamp) {
			run = run[1:]
		}
		recent[ev.group] = run
		if len(run) >= len(most) {
			most = run
		}
	}
	return most
}
