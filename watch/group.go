package watch

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/samber/lo"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/drain"
	"github.com/spillway/spillway/internal/store"
	"github.com/spillway/spillway/internal/text"
	"github.com/spillway/spillway/lag"
	"github.com/spillway/spillway/source"
	"github.com/spillway/spillway/staging"
)

// Group is what is known of a watched group, or of a queue on a broker without groups. What was not measured is nil.
type Group struct {
	// Name is also that of its spill, if it has one or gets one.
	Name  string `json:"name"`
	Queue bool   `json:"queue,omitempty"`
	// Broker is the address that its watcher was given, without secrets.
	Broker string `json:"broker"`
	// At is when it was last measured, or when that last failed. Error then says why.
	At    time.Time `json:"at"`
	Error string    `json:"error,omitempty"`

	Lag        *int64   `json:"lag"`
	AtLeast    bool     `json:"at_least,omitempty"`
	AgeSeconds *float64 `json:"age_seconds"`
	// RetentionUsed is the largest share of its retention that a waiting record has used.
	RetentionUsed *float64 `json:"retention_used"`
	Consumers     *int     `json:"consumers"`
	// Notes say what was not measured, and why.
	Notes []string `json:"notes,omitempty"`

	// KeepsUp means that it has lately been seen to consume in time. Without that or a Cause, it is too early to say.
	KeepsUp bool `json:"keeps_up"`
	// Cause is why it is behind, as a [lag.Finding] names it. It is empty while it is not.
	Cause string `json:"cause,omitempty"`
	// Problems are those that have not ended, each as it stands now.
	Problems []Notice `json:"problems"`
	// Protection is set once its backlog has been in danger under [Options.ProtectAt].
	Protection *drain.Protection `json:"protection,omitempty"`
	// Watched means that a live watcher tells about it. In a [Round], that is this watcher: of a
	// group that another holds it has only the figures.
	Watched bool `json:"watched"`

	// Report and Rebalances are set only in a [Round]. Rebalances counts the changes that were seen in its members.
	Report     *lag.Report `json:"-"`
	Rebalances int         `json:"-"`
}

// Groups returns all that watchers have saved in a store, the worst first. One that is no longer Watched has its last figures.
func Groups(ctx context.Context, st *staging.Store) ([]Group, error) {
	list, err := store.Of(st).Watchlist(ctx)
	if err != nil {
		return nil, err
	}
	groups := []Group{}
	for _, row := range list.Groups {
		if g := readSaved(row).Group; g.Name != "" {
			g.Watched = list.Watchers[row.Worker].Live
			groups = append(groups, g)
		}
	}
	slices.SortFunc(groups, worseFirst)
	return groups, nil
}

func worseFirst(a, b Group) int {
	trouble := func(g Group) int {
		return min(1, len(g.Problems)) + min(1, lo.CountBy(g.Problems, func(n Notice) bool { return n.Urgent }))
	}
	return cmp.Or(
		cmp.Compare(trouble(b), trouble(a)),
		cmp.Compare(lo.FromPtr(b.RetentionUsed), lo.FromPtr(a.RetentionUsed)),
		cmp.Compare(lo.FromPtr(b.AgeSeconds), lo.FromPtr(a.AgeSeconds)),
		cmp.Compare(lo.FromPtr(b.Lag), lo.FromPtr(a.Lag)),
		cmp.Compare(a.Name, b.Name), cmp.Compare(a.Broker, b.Broker))
}

// saved is a group as the store keeps it, so that a restart, or another watcher, goes on where this one was.
type saved struct {
	Group
	// Outbox holds the notices that have yet to be delivered.
	Outbox []Notice `json:"outbox,omitempty"`
	// BeganAs is the cause that was told when it fell behind, which the end repeats. Cause may have changed since.
	BeganAs string `json:"began_as,omitempty"`
	// Tells means that a watcher with [Options.Tell] has held it, so that its problems were not only printed.
	Tells bool `json:"tells,omitempty"`
	// Measured means that it could once be measured. Some groups never can, such as those of Kafka Connect's workers.
	Measured bool   `json:"measured,omitempty"`
	ToldOf   toldOf `json:"told_of,omitzero"`
}

// readSaved takes a row that is damaged for one that is new. At worst a problem is told again.
func readSaved(row store.Watched) (s saved) {
	if json.Unmarshal([]byte(row.State), &s) != nil {
		return saved{}
	}
	return s
}

// group is one group as a watcher knows it.
type group struct {
	saved
	history
	diagnosis
	guard
	id string
	// failingSince is zero while it can be measured.
	failingSince time.Time
	// missed counts the rounds in a row in which the broker did not list it. It is gone once that has lasted.
	missed int
	gone   bool
	// dirty means that the store does not have its state. delivered are the notices that the store still has in its outbox.
	dirty     bool
	delivered []string
	// failures counts the attempts in a row to deliver its first notice.
	failures    int
	saidUnknown bool
	// staged is what [watcher.staged] found in the round stagedIn.
	staged   int64
	stagedIn int
}

// newGroup gives a group the same ID in every watcher that reads the same topics of the same cluster.
// The broker's own entry has no name, and is shared by the watchers of the same groups.
func (w *watcher) newGroup(name string) *group {
	parts := [][]string{{w.cluster, name}, w.chooser.topics}
	if name == "" {
		parts = append(parts, w.chooser.patterns)
	}
	g := &group{id: fmt.Sprintf("%x", sha256.Sum256(fmt.Appendf(nil, "%q", parts)))}
	g.Group = Group{Name: name, Queue: w.chooser.queues, Broker: w.src.Address(), Problems: []Notice{}}
	return g
}

func (w *watcher) worstFirst() []*group {
	return slices.SortedFunc(slices.Values(lo.Values(w.groups)), func(a, b *group) int { return worseFirst(a.Group, b.Group) })
}

// show sets the figures.
func (g *group) show(r *lag.Report, now time.Time) {
	g.At, g.Report, g.Measured, g.dirty = now.UTC(), r, true, true
	g.Lag, g.AtLeast, g.AgeSeconds, g.Consumers, g.Notes, g.RetentionUsed = nil, r.AtLeast, r.AgeSeconds, r.Consumers, r.Notes, nil
	if len(g.marks) > 0 && (r.Lag > 0 || len(r.PastEnd()) == 0) {
		g.Lag = &r.Lag
	}
	if lo.FromPtr(g.Protection).Spill != "" { // Its problems say which of the deleted records are safe.
		g.Notes = lo.Reject(g.Notes, func(note string, _ int) bool { return strings.HasPrefix(note, "LOST:") })
	}
	g.KeepsUp = g.keepsUp
	unknown := false
	for _, t := range r.Topics {
		used := r.RetentionUsed(t)
		unknown = unknown || used == nil && t.Lag > 0 || g.lacksAge(t)
		if used != nil && *used >= lo.FromPtr(g.RetentionUsed) {
			g.RetentionUsed = used
		}
	}
	if unknown && lo.FromPtr(g.RetentionUsed) < retentionWarning { // Another partition's share says nothing of that one's.
		g.RetentionUsed = nil
	}
}

// lacksAge reports whether records of unknown age have been waiting in a topic that expires by time.
func (g *group) lacksAge(t lag.Topic) bool {
	return lo.FromPtr(t.RetentionSeconds) > 0 && slices.ContainsFunc(g.Report.Partitions, func(p lag.Partition) bool {
		return p.Topic == t.Name && p.AgeSeconds == nil && g.marks[spillway.Partition{Topic: p.Topic, Number: p.Number}].waited > 0
	})
}

// failed notes whether a round could measure the group. Its marks stay.
func (g *group) failed(err error, now time.Time) {
	if err == nil {
		g.Error, g.failingSince = "", time.Time{}
		return
	}
	if g.failingSince.IsZero() {
		g.failingSince = now
	}
	g.At, g.Error, g.KeepsUp, g.dirty = now.UTC(), text.Safe(err.Error()), false, true
	g.Lag, g.AtLeast, g.AgeSeconds, g.RetentionUsed, g.Consumers, g.Notes, g.Report = nil, false, nil, nil, nil, nil, nil
}

// subject names a group in a sentence.
func (w *watcher) subject(g *group) string { return w.chooser.noun() + " " + text.Safe(g.Name) }

// options are those that measure one group.
func (w *watcher) options(g *group) lag.Options {
	o := lag.Options{Group: g.Name, Topics: w.chooser.topics, Flags: w.Flags}
	if g.Queue {
		o.Group, o.Topics = "", []string{g.Name}
	} else if _, isLog := w.src.(source.Log); g.Report != nil && (len(o.Topics) > 0 || !isLog) {
		o.Topics = lo.Map(g.Report.Topics, func(t lag.Topic, _ int) string { return t.Name })
	}
	return o
}

// command returns a spillway command on a group, or on the broker.
func (w *watcher) command(g *group, name string, more ...string) string {
	o, words := w.options(g), []string{"spillway", name, w.Flags}
	if o.Group != "" {
		words = append(words, "-g", text.ShellQuote(o.Group))
	}
	if name == "drain" && len(o.Topics) == 0 && g.Report != nil && len(g.Report.Topics) > 1 { // It guesses no topic.
		o.Topics = lo.FilterMap(g.Report.Topics, func(t lag.Topic, _ int) (string, bool) { return t.Name, t.Lag > 0 })
	}
	for _, topic := range lo.Compact(o.Topics) {
		words = append(words, "-t", text.ShellQuote(topic))
	}
	return strings.Join(append(words, more...), " ")
}
