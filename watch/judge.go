package watch

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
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

// The shares of retention at which a backlog is told of as at risk, and at which it may begin to expire.
const retentionWarning, retentionDanger = 0.6, 0.8

// judge tells of the problems of a group that have begun or ended.
func (w *watcher) judge(ctx context.Context, g *group, now time.Time) {
	w.judgeProtection(g)
	switch {
	case g.gone:
		w.judgeGone(g)
	case g.missed > 0 || w.round.Err != nil:
	case g.Error != "":
		if now.Sub(g.failingSince) >= w.patience(nil) && (g.Measured || w.chooser.names(g.Name)) && g.problem(eventCannotMeasure) == nil {
			w.begin(g, eventCannotMeasure, Notice{Event: eventCannotMeasure, Text: lines(
				fmt.Sprintf("Spillway has not been able to measure %s for %s, so it is not watched.", w.subject(g), since(g.failingSince, now)),
				sentence(g.Error), "To check the broker and this user's rights:", asCommand(w.command(g, "doctor")))})
		}
	default:
		w.end(g, eventCannotMeasure, eventCannotMeasure, "Spillway can measure "+w.subject(g)+" again.")
		w.judgeLag(ctx, g)
		w.judgeLoss(ctx, g)
	}
}

func (w *watcher) judgeLag(ctx context.Context, g *group) {
	found, open := g.found, g.problem(eventBehind)
	g.found = nil
	atRisk := lo.FromPtr(g.RetentionUsed) >= retentionWarning
	switch {
	case open != nil && len(g.marks) == 0:
		w.judgeGone(g)
	case open != nil && g.keepsUp:
		w.end(g, eventBehind, g.BeganAs, w.caughtUp(ctx, g))
		g.Cause = ""
	case g.keepsUp:
	case open == nil && found != nil:
		g.Cause, g.BeganAs = found.Cause, found.Cause
		w.begin(g, eventBehind, w.behind(g, found, atRisk))
	case open != nil && atRisk && !open.Urgent:
		g.diagnosed = time.Time{}
		w.begin(g, eventBehind, Notice{Event: eventRisk, Urgent: true, Text: lines(sentence(w.subject(g)+" is still behind, and may lose records: "+backlog(g.Report)), w.risk(g))})
	case found != nil:
		n := w.behind(g, found, atRisk)
		n.Urgent = open.Urgent // A share that wavers about the limit is told of once.
		g.Cause = found.Cause
		g.update(eventBehind, n)
	}
}

func (w *watcher) behind(g *group, cause *lag.Finding, atRisk bool) Notice {
	waiting := backlog(cmp.Or(g.measured, g.Report))
	headline := sentence(w.subject(g) + " is behind (" + cause.Cause + "): " + waiting)
	if time.Since(g.keptUp) > time.Second && lo.FromPtr(g.Lag) != g.lagBefore {
		headline += fmt.Sprintf(" %s ago its lag was %s.", since(g.keptUp, time.Now()), text.Count(g.lagBefore))
	}
	evidence := strings.TrimSpace(strings.Replace(cause.Evidence+" ", sentence(waiting)+" ", "", 1))
	risk := ""
	if atRisk {
		risk = w.risk(g)
	}
	return Notice{Event: cause.Cause, Urgent: atRisk, Text: lines(headline, evidence, cause.Next, asCommand(cause.Command), risk)}
}

// risk says how near the backlog is to expiring, and how to save it.
func (w *watcher) risk(g *group) string {
	used := fmt.Sprintf("Its oldest waiting record has used %.0f%% of the retention, after which the broker deletes it.", 100**g.RetentionUsed)
	if copied := w.copied(g); copied != "" {
		return used + " " + copied
	}
	if _, isLog := w.src.(source.Log); !isLog {
		return lines(used+" Raise the retention, or stage the backlog now:", asCommand(w.command(g, "drain")))
	}
	return lines(used+" Raise the retention, or copy the backlog now, which moves no offset:", asCommand(w.command(g, "drain", "--copy-only")))
}

// caughtUp says also what the broker no longer shows: a backlog that has gone may be lost, or wait in a spill.
func (w *watcher) caughtUp(ctx context.Context, g *group) string {
	began := g.problem(eventBehind).At
	all := []string{sentence(fmt.Sprintf("%s is no longer behind, after %s. Its lag is %s", w.subject(g), since(began, time.Now()), text.Count(lo.FromPtr(g.Lag))))}
	if lost := g.problem(eventLost); lost != nil {
		headline, _, _ := strings.Cut(lost.Text, "\n")
		all = append(all, "That does not mean that it has consumed everything. "+headline)
	}
	ctx, cancel := context.WithTimeout(ctx, storeTimeout)
	defer cancel()
	ledger, err := w.staging.Ledger(ctx, g.Name)
	status := w.onSpill(g.Name, "status")
	switch left := ledger.States[spillway.Pending] + ledger.States[spillway.Forwarded] + ledger.States[spillway.Held] + ledger.States[spillway.Dead]; {
	case err != nil && !errors.Is(err, staging.ErrNoSpill):
		all = append(all, "The store did not say whether drained records still wait there. To see that:", status)
	case lo.FromPtr(ledger.Protected).Missed > 0, g.problem(eventLost) != nil && ledger.Awaiting() > 0:
		all = append(all, "But records have expired under it, and it may never have seen some that its spill has kept. To deliver those:", status)
	case left > 0:
		all = append(all, "But "+text.Plural(left, "drained record")+" of it "+text.Verb(left, "has", "have")+" yet to be delivered from the store. For the next step:", status)
	}
	return lines(all...)
}

// judgeLoss tells of a loss once, and never of its end: the records stay lost.
func (w *watcher) judgeLoss(ctx context.Context, g *group) {
	n := Notice{Event: eventLost, Urgent: true}
	deleted, maybe := w.lost(g)
	switch told := g.problem(eventLost) != nil; {
	case told && g.keepsUp:
		g.forgetLoss()
	case deleted > 0:
		n.Text = w.loss(ctx, g, deleted)
		if told {
			g.update(eventLost, n)
		} else {
			w.begin(g, eventLost, n)
		}
	case g.pastEnd >= deletedToCount && !told:
		n.Text = lines(sentence("the offset of "+w.subject(g)+" is past the end of "+text.Safe(text.List(g.Report.PastEnd(), 5))+", so records that are written below it may never be consumed"),
			"The log was cut back or created again, or the offset was set by mistake. Stop the application, and reset its offsets to where it should go on. To see them:",
			asCommand(w.command(g, "lag")))
		w.begin(g, eventLost, n)
	case maybe && !told:
		n.Text = lines(sentence(w.subject(g)+" may have lost records: the broker has deleted some that still waited for it a round ago"),
			"Its offset has moved past them too, because it consumed them just in time, or was reset. Look for a reset of the offset in the consumer's log.")
		w.begin(g, eventLost, n)
	}
}

// loss says what the broker has deleted, and what can still be saved.
func (w *watcher) loss(ctx context.Context, g *group, deleted int64) string {
	const gone, jump = "Only their producer can send them again. ", "A consumer that finds its offset gone may jump to the end, and skip the rest too. "
	headline := fmt.Sprintf("The broker has deleted %s before %s had committed them.", text.Plural(deleted, "offset"), w.subject(g))
	if copied := w.copied(g); copied != "" {
		return lines(headline, gone+strings.Replace(copied, "the backlog", "the rest of the backlog", 1)+" To see which offsets are lost:", w.onSpill(g.Name, "status"))
	}
	if w.ProtectAt == 0 { // Otherwise the passes have left out what the spill has.
		switch staged, err := w.staged(ctx, g); {
		case err != nil:
			headline += " The store did not say whether it has copies of them."
		case staged > 0:
			return lines(fmt.Sprintf("%s Spill %s has copies of %s of them.", headline, text.Safe(g.Name), lo.Ternary(staged >= deleted, "all", text.Count(staged))),
				jump+"Stop the application and claim the backlog, then replay it:", asCommand(w.command(g, "drain", "--if-expired", drain.ExpiredClaim)))
		}
	}
	return lines(headline, gone+jump+"To copy what is left, which moves no offset:", asCommand(w.command(g, "drain", "--copy-only")))
}

func (w *watcher) judgeGone(g *group) {
	why := "The broker no longer has the offsets of " + w.subject(g) + ": they were deleted, or have expired."
	if g.Queue {
		why = "The broker no longer has " + w.subject(g) + "."
	}
	w.end(g, eventCannotMeasure, eventCannotMeasure, why)
	if !g.Queue {
		why += " It had not caught up, so a consumer that starts now may skip what waited. Set its offsets before you start one."
	}
	w.end(g, eventBehind, g.BeganAs, why)
	g.Cause = ""
	if g.problem(eventLost) != nil {
		g.forgetLoss()
	}
}

// judgeBroker tells when no group can be measured, in one notice for them all.
func (w *watcher) judgeBroker(now time.Time) {
	switch g := w.broker; {
	case !g.Watched:
	case g.Error == "":
		w.end(g, eventCannotMeasure, eventCannotMeasure, "Spillway can measure the broker at "+text.Safe(g.Broker)+" again.")
	case w.blind(now) && g.problem(eventCannotMeasure) == nil:
		w.begin(g, eventCannotMeasure, Notice{Event: eventCannotMeasure, Text: lines(
			fmt.Sprintf("Spillway has not been able to measure the broker at %s for %s, so its watcher (%s) looks after no %s.",
				text.Safe(g.Broker), since(g.failingSince, now), store.ThisProcess(), w.chooser.noun()),
			sentence(g.Error), "To check the broker and this user's rights:", asCommand(w.command(g, "doctor")))})
	}
}

// blind reports whether the rounds have been failing for long.
func (w *watcher) blind(now time.Time) bool {
	return w.broker.Error != "" && now.Sub(w.broker.failingSince) >= w.patience(nil)
}

// backlog says how much waits, in the words of a diagnosis.
func backlog(r *lag.Report) string {
	s := lo.Ternary(r.AtLeast, "at least ", "") + text.Plural(r.Lag, "record") + " " + text.Verb(r.Lag, "waits", "wait")
	if r.AgeSeconds != nil {
		s += ", the oldest for " + text.Seconds(math.Round(*r.AgeSeconds))
	}
	return s
}

func since(from, to time.Time) string { return text.Duration(to.Sub(from).Round(time.Second)) }

// sentence gives a text that begins with an ASCII letter its capital, and any text its full stop.
func sentence(s string) string {
	if s != "" && s[0] >= 'a' && s[0] <= 'z' {
		s = string(s[0]-'a'+'A') + s[1:]
	}
	return strings.TrimSuffix(s, ".") + "."
}
