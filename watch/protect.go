package watch

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/samber/lo"

	"github.com/spillway/spillway/drain"
	"github.com/spillway/spillway/internal/errkind"
	"github.com/spillway/spillway/internal/text"
	"github.com/spillway/spillway/source"
)

// DefaultMaxStore bounds the bytes of records that a watch keeps in its store.
const DefaultMaxStore = 10 << 30

const (
	// protectedAtOnce bounds the groups that are copied at one time, and passLimit how long one keeps the others waiting.
	protectedAtOnce = 2
	passLimit       = 10 * time.Second

	eventUnprotected = "not_protected"
	eventExpired     = "records_expired"
)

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

// inDanger reports whether a group's backlog is to be copied. One whose share of retention is not known is, once it is behind.
func (w *watcher) inDanger(g *group) bool {
	if g.RetentionUsed == nil {
		return g.Cause != "" || g.deleted > 0
	}
	return *g.RetentionUsed >= w.ProtectAt || g.deleted > 0
}

func (g *group) copiesRemain() bool {
	return g.hasCopies || g.Protection != nil && g.Protection.Remains
}

// recallCopies finds the groups whose copies an earlier watcher has left.
func (w *watcher) recallCopies(ctx context.Context) error {
	if w.ProtectAt == 0 {
		return nil
	}
	names, err := drain.Protecting(ctx, w.staging)
	for _, name := range names {
		if w.groups[name] == nil && w.chooser.takes(name) {
			w.groups[name] = w.newGroup(name)
			w.missing(w.groups[name], time.Now())
		}
		if g := w.groups[name]; g != nil {
			g.hasCopies = true
		}
	}
	return err
}

// protect begins a pass for the groups that are due for one: each once a round, and again at once while there is more to copy.
func (w *watcher) protect(ctx context.Context, worstFirst []*group) {
	if w.ProtectAt == 0 || w.round.Err != nil || !w.storeAway.IsZero() || !w.worker.Valid(time.Now()) {
		return
	}
	due := lo.Filter(worstFirst, func(g *group, _ int) bool {
		unfinished := g.passErr == nil && g.Protection != nil && g.Protection.Uncovered == drain.UncoveredCopying
		return g.Watched && !g.protecting && (g.passed < w.round.Number || unfinished) && (w.inDanger(g) || g.copiesRemain())
	})
	slices.SortStableFunc(due, func(a, b *group) int { return a.passEnded.Compare(b.passEnded) })
	for _, g := range due[:min(len(due), protectedAtOnce-w.protecting)] {
		o := drain.ProtectOptions{
			Group: g.Name, Topics: w.options(g).Topics, MaxStore: max(0, w.MaxStore), Limit: passLimit,
			CaughtUp: !w.inDanger(g) && (g.keepsUp || g.Report == nil),
		}
		g.protecting, g.passed = true, w.round.Number
		w.protecting++
		w.inBackground(func() func() {
			p, err := drain.Protect(ctx, w.src, w.staging, o)
			return func() {
				w.protecting--
				g.protecting, g.passEnded = false, time.Now()
				if ctx.Err() == nil {
					g.protected(p, err)
				}
			}
		})
	}
}

// protected takes in the result of a pass.
func (g *group) protected(p drain.Protection, err error) {
	g.passErr, g.passFailures, g.dirty = err, lo.Ternary(err == nil, 0, g.passFailures+1), true
	if err == nil {
		g.Protection, g.hasCopies = &p, false
	}
}

// judgeProtection tells when a backlog in danger cannot be copied, and when copies have become the only ones.
func (w *watcher) judgeProtection(g *group) {
	if w.ProtectAt == 0 || g.passEnded.IsZero() {
		return
	}
	p, why := lo.FromPtr(g.Protection), ""
	switch {
	case g.passFailures > 1:
		why = sentence("copying fails: " + text.Safe(g.passErr.Error()))
	case p.Uncovered != drain.UncoveredCopying && p.Uncovered != drain.UncoveredYielded:
		why = p.Why
	}
	switch open := g.problem(eventUnprotected) != nil; {
	case open && g.Report != nil && !w.inDanger(g), open && g.gone:
		w.end(g, eventUnprotected, eventUnprotected, "The backlog of "+w.subject(g)+" is no longer near the end of its retention.")
	case open && p.Uncovered == "" && g.passErr == nil && p.Remains:
		w.end(g, eventUnprotected, eventUnprotected, "The backlog of "+w.subject(g)+" is protected again.")
	case !open && why != "" && w.inDanger(g) && g.waited > 0:
		w.begin(g, eventUnprotected, Notice{Event: eventUnprotected, Urgent: true, Text: lines(
			"Spillway cannot protect all the backlog of "+w.subject(g)+", so records may expire.", why)})
	}

	if p.Missed == 0 {
		if p.Pending == 0 && g.passErr == nil {
			w.end(g, eventExpired, eventExpired, "No record that expired under "+w.subject(g)+" waits in its spill any more.")
		}
		return
	}
	all := []string{fmt.Sprintf("Records have expired under %s, and are safe in its spill.", w.subject(g))}
	for _, step := range p.Deliver {
		all = append(all, step.Why, asCommand(strings.Join(slices.Concat([]string{"spillway"}, step.Words, []string{w.Flags, "--spill", text.ShellQuote(p.Spill)}), " ")))
	}
	n := Notice{Event: eventExpired, Text: lines(all...)}
	if open := g.problem(eventExpired); open == nil {
		w.begin(g, eventExpired, n)
	} else if open.Text != n.Text {
		g.update(eventExpired, n)
	}
}

// lost returns how many offsets have expired uncommitted and uncopied, and whether more may have.
func (w *watcher) lost(g *group) (offsets int64, maybe bool) {
	switch p := g.Protection; {
	case w.ProtectAt > 0 && g.passEnded.IsZero() && w.inDanger(g):
		return 0, false // The first pass will say.
	case w.ProtectAt == 0 || p == nil || p.Spill == "" || g.passFailures > 1:
		return g.deleted, g.overtaken
	case g.keepsUp && g.problem(eventLost) != nil: // The spill's counts are of all time.
		g.LostBefore, g.MaybeLostBefore = p.Lost, p.MaybeLost
	}
	return max(0, g.Protection.Lost-g.LostBefore), g.Protection.MaybeLost > g.MaybeLostBefore
}

// copied says how far the backlog is protected, or nothing if it is not being copied.
func (w *watcher) copied(g *group) string {
	p := g.Protection
	switch {
	case w.ProtectAt == 0 || p == nil || p.Spill == "" || g.problem(eventUnprotected) != nil:
		return ""
	case p.Uncovered == "":
		return "Spillway has copied the backlog into spill " + text.Safe(p.Spill) + ", and goes on copying."
	case p.Uncovered == drain.UncoveredCopying:
		return "Spillway is copying the backlog into spill " + text.Safe(p.Spill) + ", and has " + text.Plural(p.Copies, "record") + " so far."
	}
	return ""
}
