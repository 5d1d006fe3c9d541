package watch

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/samber/lo"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/drain"
	"github.com/spillway/spillway/internal/errkind"
	"github.com/spillway/spillway/internal/store"
	"github.com/spillway/spillway/internal/text"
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
			Group: g.Name, Topics: w.options(g).Topics, MaxStore: max(0, w.MaxStore), Limit: passLimit,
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

// judgeProtection tells when a backlog in danger cannot be copied, and when copies have become the only ones.
func (w *watcher) judgeProtection(g *group) {
	p := lo.FromPtr(g.Protection)
	if g.problem(eventUnprotected) != nil {
		w.endUnprotected(g, p)
	} else if !g.passEnded.IsZero() {
		w.beginUnprotected(g, p)
	}
	if !g.passEnded.IsZero() {
		w.judgeMissed(g, p)
	}
	if !g.protecting && !w.inDanger(g) && !g.copiesRemain() { // How its passes went says nothing of the next incident.
		g.guard = guard{passed: g.passed}
	}
}

func (w *watcher) beginUnprotected(g *group, p drain.Protection) {
	why := ""
	switch {
	case g.passFailures > 1:
		why = sentence("copying fails: " + text.Safe(g.passErr.Error()))
	case p.Uncovered != drain.UncoveredCopying && p.Uncovered != drain.UncoveredYielded:
		why = p.Why
	}
	noRoomForJump := lacksRoom(p) && !g.copying
	if why != "" && (w.inDanger(g) && g.waited > 0 || noRoomForJump) {
		w.begin(g, eventUnprotected, Notice{Event: eventUnprotected, Urgent: true, Text: lines(
			"Spillway cannot protect all the backlog of "+w.subject(g)+", so records may expire.", why)})
	}
}

func (w *watcher) endUnprotected(g *group, p drain.Protection) {
	switch {
	case lacksRoom(p): // A group that has jumped shows no lag, and what it has skipped is still in danger.
	case g.gone:
		w.end(g, eventUnprotected, eventUnprotected, "The broker no longer has the offsets of "+w.subject(g)+", so it has no backlog to protect.")
	case g.Report != nil && !w.inDanger(g) && (g.keepsUp || lo.FromPtr(g.RetentionUsed) < wellBelow*w.ProtectAt):
		w.end(g, eventUnprotected, eventUnprotected, "The backlog of "+w.subject(g)+" is no longer near the end of its retention.")
	case g.copying && p.Uncovered == "" && g.passErr == nil && p.Remains:
		w.end(g, eventUnprotected, eventUnprotected, "The backlog of "+w.subject(g)+" is protected again.")
	}
}

func lacksRoom(p drain.Protection) bool { return p.Uncovered == drain.UncoveredFull && p.Remains }

// judgeMissed tells when copies have become the only ones. It tells again once the group has jumped, which
// changes the count and the command, and after that each time that the count has doubled.
func (w *watcher) judgeMissed(g *group, p drain.Protection) {
	if p.Missed == 0 {
		g.ToldOf.Jumped = 0
		if p.Pending == 0 && g.passErr == nil {
			w.end(g, eventExpired, eventExpired, "No record that expired under "+w.subject(g)+" waits in its spill any more.")
		} else if g.problem(eventExpired) != nil && p.Pending > 0 {
			g.update(eventExpired, Notice{Event: eventExpired, Text: lines(
				"The records that expired under "+w.subject(g)+" have been claimed, and its spill has more to deliver. For the next step:", w.onSpill(p.Spill, "status"))})
		}
		return
	}
	headline := "Records have expired under %s, and Spillway has kept %s that it has yet to consume."
	if !p.Behind {
		headline = "The application of %s may have skipped records, and Spillway has kept %s."
	}
	all := []string{fmt.Sprintf(headline, w.subject(g), text.Count(p.Missed))}
	for _, step := range p.Deliver {
		all = append(all, step.Why, w.onSpill(p.Spill, step.Words...))
	}
	n := Notice{Event: eventExpired, Text: lines(all...)}
	switch open := g.problem(eventExpired); {
	case open == nil || !p.Behind && p.Missed >= 2*g.ToldOf.Jumped:
		g.ToldOf.Jumped = lo.Ternary(p.Behind, 0, p.Missed)
		w.begin(g, eventExpired, n)
	case open.Text != n.Text:
		g.update(eventExpired, n)
	}
}

// onSpill returns a command on a spill, as a line of a notice.
func (w *watcher) onSpill(spill string, words ...string) string {
	return asCommand(strings.Join(slices.Concat([]string{"spillway"}, words, []string{w.Flags, "--spill", text.ShellQuote(spill)}), " "))
}

// lost returns how many offsets have expired uncommitted and uncopied, and whether more may have.
func (w *watcher) lost(g *group) (offsets int64, maybe bool) {
	p := g.Protection
	switch {
	case g.passEnded.IsZero() && w.inDanger(g):
		return 0, false // The first pass will say.
	case w.ProtectAt == 0:
		return g.deleted, g.overtaken
	case p == nil || p.Spill == "":
		if g.passFailures == 1 || g.protecting && !g.copying {
			return 0, false // The next pass will say.
		}
		return g.deleted, g.overtaken
	}
	offsets = p.Lost - g.ToldOf.Lost
	if g.passFailures > 1 || slices.Contains([]string{drain.UncoveredYielded, drain.UncoveredReplaced, drain.UncoveredOpenIntent}, p.Uncovered) {
		offsets = max(offsets, g.deleted-p.Copies-p.Pending) // No pass has counted, and the spill cannot hold more than these.
	}
	return max(0, offsets), p.MaybeLost > g.ToldOf.MaybeLost
}

// forgetLoss ends an incident's loss, and tells nobody. The spill's counts are of all time.
func (g *group) forgetLoss() {
	if p := g.Protection; p != nil && p.Spill != "" {
		g.ToldOf.Lost, g.ToldOf.MaybeLost = p.Lost, p.MaybeLost
	}
	g.forget(eventLost)
}

// staged returns how many of the offsets that the broker has deleted ahead of the group its spill has, as after a drain --copy-only.
// The store is asked once a round.
func (w *watcher) staged(ctx context.Context, g *group) (int64, error) {
	if g.stagedIn == w.round.Number {
		return g.staged, nil
	}
	if !w.mayUseStore() {
		return 0, errors.New("the store is away")
	}
	ctx, cancel := context.WithTimeout(ctx, storeTimeout)
	defer cancel()
	snap := &store.Snapshot{}
	spill, err := w.store.Spill(ctx, g.Name)
	if err == nil && spill.Group == g.Name && spill.Address == g.Broker {
		snap, err = spill.Snapshot(ctx)
	}
	if err != nil && !errors.Is(err, store.ErrNoSpill) {
		return 0, err
	}
	rows := lo.KeyBy(snap.Partitions, func(row *store.Partition) spillway.Partition { return row.Partition })
	g.staged, g.stagedIn = 0, w.round.Number
	for _, p := range g.Report.Partitions {
		if row := rows[spillway.Partition{Topic: p.Topic, Number: p.Number}]; row != nil && g.marks[row.Partition].deleted >= deletedToCount {
			g.staged += row.Read.Without(row.Lost).Within(spillway.Range{From: *p.Committed, To: *p.Start}).Len()
		}
	}
	return g.staged, nil
}

// copied says how far the backlog is protected, or nothing if it is not being copied.
func (w *watcher) copied(g *group) string {
	p := g.Protection
	switch {
	case w.ProtectAt == 0 || g.passErr != nil || g.problem(eventUnprotected) != nil:
		return ""
	case !g.copying && w.inDanger(g):
		return "Spillway is beginning to copy the backlog into spill " + text.Safe(g.Name) + ", and tells if it cannot."
	case !g.copying || p == nil || p.Spill == "":
		return ""
	case p.Uncovered == "":
		return "Spillway has copied the backlog into spill " + text.Safe(p.Spill) + ", and goes on copying."
	case p.Uncovered == drain.UncoveredCopying:
		return "Spillway is copying the backlog into spill " + text.Safe(p.Spill) + ", and has " + text.Plural(p.Copies, "record") + " so far."
	}
	return ""
}
