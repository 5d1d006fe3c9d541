package watch

import (
	"context"
	"slices"
	"time"

	"github.com/samber/lo"

	"github.com/spillway/spillway/drain"
	"github.com/spillway/spillway/internal/errkind"
	"github.com/spillway/spillway/internal/text"
	"github.com/spillway/spillway/lag"
	"github.com/spillway/spillway/source"
)

// DefaultMaxStore bounds the bytes of records that a watch keeps in its store.
const DefaultMaxStore = 10 << 30

const (
	// protectedAtOnce bounds the groups that are copied at one time, and passLimit how long one keeps the others waiting.
	protectedAtOnce = 2
	passLimit       = 10 * time.Second
	// wellBelow is the part of ProtectAt under which a backlog is out of danger, so that one that wavers about it is told of once.
	wellBelow = 0.9

	eventUnprotected = "not_protected"
	eventExpired     = "records_expired"
)

// toldOf holds the counts of a spill's protection that notices have told of.
type toldOf struct {
	SpillID string `json:"spill_id"`
	// Lost and MaybeLost are those of earlier incidents.
	Lost      int64 `json:"lost,omitempty"`
	MaybeLost int64 `json:"maybe_lost,omitempty"`
	// Jumped is the missed records in the last notice since the group's jump, or 0 before that.
	Jumped int64 `json:"jumped,omitempty"`
}

// guard is the state of one group's protection.
type guard struct {
	protecting bool
	// passed is the round in which the last pass began, and passEnded when that ended.
	passed    int
	passEnded time.Time
	// passErr is the last pass's error, and passFailures how many in a row have had one.
	passErr      error
	passFailures int
	// hasCopies means that the store has said that its copies need looking after.
	hasCopies bool
	// copying means that the last pass was to copy the backlog, and not only to look after earlier copies.
	copying bool
}

func (o *Options) checkProtection(src source.Source) error {
	_, isLog := src.(source.Log)
	switch {
	case o.ProtectAt < 0 || o.ProtectAt >= 1:
		return errkind.Usage("--protect-at is a share of the retention, above 0 and below 100%%: write it like 60%%")
	case o.ProtectAt > 0 && !isLog:
		return errkind.Usage("--protect-at needs a broker that can be read without consuming, such as Kafka or RocketMQ. Here a copy would take the application's messages: leave it out, and watch still tells of the risk")
	case o.MaxStore == 0:
		o.MaxStore = DefaultMaxStore
	}
	return nil
}

// sayIfTooSlow warns of the groups whose records can go from ProtectAt to the end of their retention in under two rounds.
func (w *watcher) sayIfTooSlow(names []string) {
	short := lo.Filter(names, func(name string, _ int) bool {
		return w.ProtectAt > 0 && slices.ContainsFunc(lo.FromPtr(w.groups[name].Report).Topics, func(t lag.Topic) bool {
			retention := lo.FromPtr(t.RetentionSeconds)
			return retention > 0 && retention*(1-w.ProtectAt) < 2*w.Every.Seconds()
		})
	})
	w.say("too slow", lo.Ternary(len(short) == 0, "", "The topics of "+text.Safe(text.List(short, 5))+
		" have so short a retention that records may expire between two rounds, uncopied. Lower --every or --protect-at."))
}

// inDanger reports whether a group's backlog is to be copied. One whose share of retention is not known is, once it is behind.
func (w *watcher) inDanger(g *group) bool {
	if w.ProtectAt == 0 || g.gone {
		return false
	}
	if g.RetentionUsed == nil {
		return g.Cause != "" || g.deleted > 0
	}
	return *g.RetentionUsed >= w.ProtectAt || g.deleted > 0
}

// copiesRemain reports whether a group needs passes though it is out of danger. Only a pass sees that missed records have been delivered.
func (g *group) copiesRemain() bool {
	return g.hasCopies || g.Protection != nil && g.Protection.Remains || g.problem(eventExpired) != nil
}

// recallCopies finds the groups whose copies an earlier watcher has left.
func (w *watcher) recallCopies(ctx context.Context) error {
	if w.ProtectAt == 0 {
		return nil
	}
	names, err := drain.Protecting(ctx, w.staging)
	for _, name := range names {
		if g := w.groups[name]; g != nil { // Any other may be of another cluster.
			g.hasCopies = true
		}
	}
	return err
}

// protect begins a pass for the groups that are due for one: each once a round, and again at once while there is more to copy.
// Without ProtectAt it only looks after the copies of the group's last watcher.
func (w *watcher) protect(ctx context.Context, worstFirst []*group) {
	if w.round.Err != nil || !w.mayUseStore() || !w.worker.Valid(time.Now()) {
		return
	}
	due := lo.Filter(worstFirst, func(g *group, _ int) bool {
		unfinished := g.passErr == nil && g.Protection != nil && g.Protection.Uncovered == drain.UncoveredCopying
		return g.Watched && !g.protecting && (g.passed < w.round.Number || unfinished) && (w.inDanger(g) || g.copiesRemain())
	})
	slices.SortStableFunc(due, func(a, b *group) int { return a.passEnded.Compare(b.passEnded) })
	for _, g := range due[:min(len(due), protectedAtOnce-w.protecting)] {
		o := drain.ProtectOptions{
			Group: g.Name, Topics: w.options(g).Topics, MaxStore: max(0, w.MaxStore), Limit: passLimit, Pack: w.Pack, PackTo: w.PackTo,
			CaughtUp: !w.inDanger(g) && (g.keepsUp || g.Report == nil || w.ProtectAt == 0),
		}
		g.protecting, g.passed = true, w.round.Number
		w.protecting++
		w.inBackground(func() func() {
			p, err := drain.Protect(ctx, w.src, w.staging, o)
			return func() {
				w.protecting--
				g.protecting, g.passEnded = false, time.Now()
				if ctx.Err() == nil {
					g.copying = !o.CaughtUp
					g.protected(p, err)
					w.sayIfOtherLayout(p)
				}
			}
		})
	}
}

// protected takes in the result of a pass.
func (g *group) protected(p drain.Protection, err error) {
	g.passErr, g.passFailures, g.dirty = err, lo.Ternary(err == nil, 0, g.passFailures+1), true
	if err != nil {
		return
	}
	if p.Spill != "" && p.SpillID != g.ToldOf.SpillID {
		g.ToldOf = toldOf{SpillID: p.SpillID}
	}
	g.Protection, g.hasCopies = &p, false
}
