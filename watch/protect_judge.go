package watch

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/samber/lo"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/drain"
	"github.com/spillway/spillway/internal/store"
	"github.com/spillway/spillway/internal/text"
)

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
		if p.Behind && p.Pending == 0 && g.problem(eventExpired) != nil {
			g.update(eventExpired, Notice{Event: eventExpired, Text: lines(
				sentence(w.subject(g)+" still stands before expired records, so it will jump when it next reads"), "What it skips then is kept, and told of. For the next step:", w.onSpill(p.Spill, "status"))})
		} else if p.Pending == 0 && g.passErr == nil {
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
	if p.Behind {
		all = append(all, "That count grows as more expire.")
	}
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
