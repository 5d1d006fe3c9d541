package notify

import (
	"cmp"
	"errors"
	"os"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/samber/lo"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/status"
	"github.com/spillway/spillway/internal/store"
	"github.com/spillway/spillway/internal/text"
	"github.com/spillway/spillway/source"
	"github.com/spillway/spillway/staging"
)

// Outcome is how a piece of work has ended. Only Err may quote a record.
type Outcome struct {
	// Signal, if not nil, has stopped the work. Err is any other failure, and MustAct means exit code 3.
	Signal  os.Signal
	Err     error
	MustAct bool
	// Summary says what was done, in a sentence. Steps are those that the command prints.
	Summary string
	Steps   []status.Step
	// Reason is the engine's name for what stopped it, such as live_members or max_outage.
	Reason string
	// Event says why a person must act, where neither Reason nor Ledger does.
	Event  string
	Ledger staging.Ledger
	// Gaps means that records may be lost which the ledger cannot count.
	Gaps bool
	// ApplicationStopped means that the work has stopped the application, and has not started it again.
	ApplicationStopped bool
}

// Quotable marks an error whose text can hold nothing of a record, so that a notice may show it.
func Quotable(err error) error {
	if err == nil {
		return nil
	}
	return quotable{err}
}

type quotable struct{ error }

func (q quotable) Unwrap() error { return q.error }

// end returns the last notices.
func (r *run) end(now time.Time, o Outcome) []Notice {
	begun := r.drain != nil || r.replay != nil
	if r.Attended && !begun && !r.told("confirmation") && (o.Signal != nil || errors.Is(o.Err, spillway.ErrUsage)) {
		return nil // Whoever has just mistyped a flag must not be paged for it.
	}
	last, open := r.lastNotice(o), lo.Filter(r.problems(now), func(p problem, _ int) bool { return r.told(p.event) })
	// A drain stops waiting as it ends, whatever has become of what it waited for. A replay's last progress can be believed.
	over := lo.KeyBy(lo.Filter(r.deliveryProblems(now), func(p problem, _ int) bool { return !p.present && !p.unknown }), func(p problem) string { return p.event })
	settled := o.Ledger.States[spillway.Pending]+o.Ledger.States[spillway.Dead] == 0
	notices := []Notice{last}
	for _, p := range open {
		n := r.resolved(p)
		switch {
		case lo.HasKey(over, p.event), last.Event == "finished" && (!p.present || settled):
			notices = slices.Insert(notices, slices.Index(notices, last), n)
		case last.Severity != Info: // The problem may not be over, but the last notice's alert stands for it now.
			n.pagerOnly = true
			notices = append(notices, n)
		}
	}
	if last.Event == "finished" && r.HandBack && o.ApplicationStopped {
		notices = append(notices, r.notice("start_application", Critical, "it has stopped the application, and has no --start-command.", r.next("The backlog is handed back: start the application now.")))
	}
	return notices
}

func (r *run) lastNotice(o Outcome) Notice {
	event, severity, what := "finished", Info, "it has finished."
	lost := len(o.Ledger.Lost) > 0 || o.Gaps
	switch {
	case o.Signal != nil:
		// Ctrl-C is a person's own doing, and SIGTERM the only end of a relay, which each rolling update brings.
		event, what = "interrupted", "a signal has stopped it ("+o.Signal.String()+")."
		severity = lo.Ternary(o.Signal == os.Interrupt || o.Signal == syscall.SIGTERM && r.Endless, Info, Warning)
		o.Steps = lo.CoalesceSliceOrEmpty(o.Steps, r.next("Its progress is saved. To go on, run the same command again."))
	case errors.Is(o.Err, store.ErrHandedBack), errors.Is(o.Err, store.ErrTakenOver):
		event, what, o.ApplicationStopped = "taken_over", "it has ended, since another process has handed the spill back or taken it over.", false
	case o.Err != nil:
		event, severity, what = "error", Error, "it has stopped on an error. "+r.explain(o.Err)
		o.Steps = lo.CoalesceSliceOrEmpty(o.Steps, r.next("Fix that, then run the same command again."))
		if r.drain != nil || r.replay != nil {
			o.Steps = append(o.Steps, r.Suggest.Step("To see where the spill stands:", "status"))
		}
	case o.MustAct:
		event, severity, what = reasonOf(o), Warning, "it has ended, and a person must act."
		if o.Reason != "" {
			severity, what = Error, "it has stopped before its end ("+o.Reason+"), and a person must act."
		}
	}
	if o.Summary != "" {
		what += " " + o.Summary
	}
	if lost && severity != Info {
		severity, what = Critical, what+" RECORDS MAY BE LOST: the broker removed some before they were staged, as its log shows."
	}
	if o.ApplicationStopped && event != "finished" {
		severity, what = Critical, what+" THE APPLICATION MAY BE STOPPED."
	}
	n := r.notice(event, severity, what, o.Steps)
	if event == "finished" || severity != Info { // One alert for each command and spill, which the run that finishes resolves.
		n.Key = strings.TrimSuffix(n.Key, event) + "end"
	}
	return n
}

// reasonOf names why a person must act.
func reasonOf(o Outcome) string {
	switch states := o.Ledger.States; {
	case o.Reason != "":
		return o.Reason
	case len(o.Ledger.Lost) > 0 || o.Gaps:
		return "data_lost"
	case states[spillway.Dead]+states[spillway.Held] > 0:
		return "dead_letters"
	case states[spillway.Unclaimed] > 0:
		return "unclaimed"
	}
	return cmp.Or(o.Event, "needs_person")
}

// explain quotes an error only if it cannot hold a record's content. A target's answer, a decoder, an
// expression and a database can each put that into one. Of any other error it gives the kind.
func (r *run) explain(err error) string {
	const inLog = " The error is in its log, and not here, since it may quote a record."
	_, ofTarget := errors.AsType[*spillway.Failure](err)
	// A drain of a log reads no record before its first progress, and a relay's replay begins after that.
	early := r.drain == nil && r.replay == nil && (r.Command != "replay" && !r.OnQueue || errors.Is(err, spillway.ErrUsage))
	if q, ok := errors.AsType[quotable](err); ok {
		err = q
	} else if !early || ofTarget {
		switch code := regexp.MustCompile(`\bHTTP [1-5]\d\d\b`).FindString(err.Error()); {
		case errors.Is(err, spillway.ErrCommitsLost):
			return "The store has lost commits, so claimed records may be missing from it." + inLog
		case errors.Is(err, source.ErrUnavailable):
			return "The broker is unavailable." + inLog
		case spillway.ClassOf(err) == spillway.Misconfigured && code != "":
			return "The target answered " + code + ": check its address and the credentials." + inLog
		case spillway.ClassOf(err) == spillway.Misconfigured:
			return "The target or a setting is wrong, in a way that no retry cures." + inLog
		}
		return inLog[1:]
	}
	return "It was: " + strings.TrimSuffix(text.Clip(text.RedactMessage(err.Error()), 500), ".") + "."
}
