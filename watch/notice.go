package watch

import (
	"slices"
	"strings"
	"time"

	"github.com/samber/lo"

	"github.com/spillway/spillway/internal/text"
)

// The events that are not the cause of a diagnosis, or that the rounds find by themselves.
const (
	eventBehind        = "behind"
	eventRisk          = "retention_risk"
	eventLost          = "data_lost"
	eventCannotMeasure = "cannot_measure"
	eventNoStore       = "store_unavailable"
)

// longestOutbox bounds the notices of one group that wait for a hook. The oldest give way.
const longestOutbox = 10

// Notice tells of a problem, or of its end. It holds nothing of any record's key, value or headers.
type Notice struct {
	// Event is the cause of a group that is behind, such as no_consumers, or else the kind of problem.
	Event string `json:"event"`
	// Group and Spill are empty in a notice about the broker or the store. A queue has only a Spill.
	Group string `json:"group"`
	Spill string `json:"spill"`
	// Text is plain, and safe for a terminal. Its first line makes sense alone. A line that begins with two spaces is a command.
	Text string `json:"text"`
	// Key is the same for a problem, its worsening and its end.
	Key string `json:"key"`
	// Urgent means that records are lost, or soon may be.
	Urgent   bool      `json:"urgent,omitempty"`
	Resolved bool      `json:"resolved,omitempty"`
	At       time.Time `json:"at"`
}

// lines joins the lines of a text that are not empty.
func lines(all ...string) string { return strings.Join(lo.Compact(all), "\n") }

// asCommand is a command as a line of a text.
func asCommand(command string) string {
	return lo.Ternary(command == "", "", "  "+text.Safe(command))
}

// key is that of one kind of problem of a group.
func (g *group) key(kind string) string {
	return "spillway/watch/" + text.Clip(text.Safe(g.Name), 100) + "/" + g.id[:12] + "/" + kind
}

// problem returns the group's problem of a kind, or nil.
func (g *group) problem(kind string) *Notice {
	if i := slices.IndexFunc(g.Problems, func(n Notice) bool { return n.Key == g.key(kind) }); i >= 0 {
		return new(g.Problems[i])
	}
	return nil
}

// complete fills in what a notice of a kind takes from its group.
func (g *group) complete(kind string, n Notice) Notice {
	n.Group, n.Spill, n.Key, n.At = lo.Ternary(g.Queue, "", g.Name), g.Name, g.key(kind), time.Now().UTC()
	return n
}

// update sets how a problem stands, and tells nobody. It keeps the time at which that began.
func (g *group) update(kind string, n Notice) {
	n = g.complete(kind, n)
	if before := g.problem(kind); before != nil {
		n.At = before.At
	}
	g.forget(kind)
	g.Problems = append(g.Problems, n)
}

// forget ends a problem, and tells nobody. It leaves the old slice as it is, since a [Round] may have that.
func (g *group) forget(kind string) {
	g.Problems, g.dirty = lo.Reject(g.Problems, func(n Notice, _ int) bool { return n.Key == g.key(kind) }), true
}

// begin tells of a problem, or that it has become worse.
func (w *watcher) begin(g *group, kind string, n Notice) {
	if kind != eventBehind { // The last diagnosis may point to a record that is gone now.
		g.diagnosed = time.Time{}
	}
	g.update(kind, n)
	w.tell(g, g.complete(kind, n))
}

// end tells that a problem has ended, if there is one.
func (w *watcher) end(g *group, kind, event, why string) {
	if g.problem(kind) != nil {
		g.forget(kind)
		w.tell(g, g.complete(kind, Notice{Event: event, Text: why, Resolved: true}))
	}
}

func (w *watcher) tell(g *group, n Notice) {
	if w.Noticed != nil {
		w.Noticed(n)
	}
	if g.Tells {
		g.Outbox = append(g.Outbox[max(0, len(g.Outbox)+1-longestOutbox):], n)
	}
}
