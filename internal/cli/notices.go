package cli

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/samber/lo"
	"github.com/spf13/pflag"

	"github.com/spillway/spillway/drain"
	"github.com/spillway/spillway/internal/errkind"
	"github.com/spillway/spillway/internal/status"
	"github.com/spillway/spillway/internal/status/notify"
	"github.com/spillway/spillway/internal/store"
	"github.com/spillway/spillway/internal/text"
	"github.com/spillway/spillway/relay"
	"github.com/spillway/spillway/replay"
	"github.com/spillway/spillway/staging"
)

// addNotices is addNotify for a command whose own work is told of. It must call [app.noticesAbout], and fill in [app.outcome].
func (s *settings) addNotices(f *pflag.FlagSet) {
	s.addNotify(f)
	f.Var(duration(&s.notify.after, notify.DefaultAfter), "notify-after", "how long an outage lasts before it is told; the times for other problems follow from it")
	markShared(f, "notify-after")
}

// beginNotices comes before all that can fail, so that an error at the start is told too.
func (a *app) beginNotices() error {
	s := a.settings
	if a.hook == nil || s.cmd.Flags().Lookup("notify-after") == nil {
		return nil
	}
	if s.notify.after < 100*time.Millisecond || s.notify.after > 24*time.Hour {
		return errkind.Usage("--notify-after must be from 100ms to 24h")
	}
	if dryRun, _ := s.cmd.Flags().GetBool("dry-run"); dryRun {
		a.out.notify("A dry run sends no notice. To try the hook: spillway doctor --test-notice" + lo.Ternary(s.typed["notify"] || s.typed["notify-file"], ", with the same --notify flags", ""))
		return nil
	}
	host, _ := os.Hostname()
	a.notices = notify.Report(a.hook, notify.Work{
		Command: s.cmd.Name(), Host: host, Group: s.group, Suggest: a.noticeSuggester(s.drainName()),
		After: s.notify.after, Attended: isTerminal(a.out.stdin) && isTerminal(a.out.stderr),
	})
	return nil
}

// noticeSuggester always names the spill, since a notice is read later, when the store may hold others.
func (a *app) noticeSuggester(spill string) status.Suggester {
	suggest := a.open.suggester(spill)
	suggest.OnlySpill = spill == ""
	return suggest
}

// noticesAbout names the spill and its group, where the flags did not.
func (a *app) noticesAbout(sp *store.Spill) {
	a.notices.Describe(func(w *notify.Work) { w.Group, w.Suggest = sp.Group, a.noticeSuggester(sp.Name) })
}

// noticeDrain has a drain's progress heard. It follows prepareDrain.
func (a *app) noticeDrain(ctx context.Context, st *staging.Store, flags *drainFlags, opts *drain.Options) {
	if a.notices == nil {
		return
	}
	if sp, err := a.open.findSpill(ctx, st, a.settings.drainName()); err == nil { // A new one is as the flags say.
		a.noticesAbout(sp)
	}
	a.notices.Describe(func(w *notify.Work) {
		w.OnQueue, w.Stops, w.Starts = flags.onQueue, opts.Stop != nil, opts.Start != nil
	})
	show, stop, start := opts.Progress, opts.Stop, opts.Start
	opts.Progress = func(p drain.Progress) {
		a.notices.Drain(p)
		show(p)
	}
	if stop != nil {
		opts.Stop = func(ctx context.Context) error {
			a.outcome.ApplicationStopped = true
			return stop(ctx)
		}
	}
	if start != nil {
		opts.Start = func(ctx context.Context) error {
			err := start(ctx)
			a.outcome.ApplicationStopped = err != nil
			return err
		}
	}
}

// noticeReplay has a replay's progress heard.
func (a *app) noticeReplay(opts *replay.Options) {
	a.notices.Describe(func(w *notify.Work) { w.CallTimeout = opts.Timeout })
	show := opts.Progress
	opts.Progress = func(p replay.Progress) {
		a.notices.Replay(p)
		show(p)
	}
}

// withoutContent returns r without the texts that can quote a record, for the steps in a notice.
func withoutContent(r replay.Result) replay.Result {
	r.LastError = ""
	if r.MissingField != "" {
		r.MissingField = "A rule reads a field that no record has, so nothing was sent. Its log names the field: correct the expression, and run it again."
	}
	if r.Unpublished != "" {
		r.Unpublished = "its log says why"
	}
	return r
}

func (a *app) drainEnded(r drain.Result, flags *drainFlags, err error) {
	o, suggest := &a.outcome, a.noticeSuggester(r.Spill)
	if r.Spill == "" {
		return
	}
	o.Ledger, o.Reason, o.Gaps = r.Ledger, r.Blocked, len(r.Gaps) > 0
	o.Summary = fmt.Sprintf("It staged %s and claimed %s.", text.Plural(r.Added, "record"), text.Count(r.Claimed))
	if err == nil {
		o.Steps = drainSteps(suggest, r, flags, func(o drain.Options, more ...string) string { return sameDrain(suggest, o, more...) })
	}
}

func (a *app) replayEnded(r replay.Result, flags *replayFlags, err error) {
	o := &a.outcome
	o.Ledger, o.Reason = r.Ledger, lo.Ternary(r.Stopped == replay.StoppedLimit, "", r.Stopped)
	o.Summary, o.Steps = deliveredSummary(r), replaySteps(a.noticeSuggester(r.Spill), withoutContent(r), flags, err)
}

func (a *app) relayEnded(r relay.Result, flags *relayFlags, err error) {
	o := &a.outcome
	r.Result = withoutContent(r.Result)
	o.Ledger, o.Reason, o.Gaps = r.Ledger, lo.CoalesceOrEmpty(r.Drain.Blocked, r.Stopped), len(r.Drain.Gaps) > 0
	o.Summary, o.Steps = deliveredSummary(r.Result), relaySteps(a.noticeSuggester(r.Spill), r, flags, err)
	o.ApplicationStopped = o.ApplicationStopped && flags.HandBack // Otherwise it is meant to stay stopped.
}

func (a *app) recoverEnded(r relay.RecoverResult, flags *recoverFlags, err error) {
	o := &a.outcome
	o.ApplicationStopped = r.ApplicationStopped
	if err != nil && r.Spill == "" {
		return
	}
	r.Result.Result = withoutContent(r.Result.Result)
	o.Ledger, o.Reason, o.Gaps = r.Ledger, lo.CoalesceOrEmpty(r.Blocked, r.Drain.Blocked, r.Stopped), len(r.Drain.Gaps) > 0
	o.Summary, o.Steps = deliveredSummary(r.Result.Result), recoverSteps(a.noticeSuggester(r.Plan.Drain.Spill), r, flags, err)
	if r.Overtaken {
		o.Event = "overtaken"
	}
	if r.Verified != nil && r.Verified.FaultCount > 0 {
		o.Err = notify.Quotable(errors.New("the backlog is handed back, but the store and the broker do not agree, as spillway verify shows"))
	}
}

func deliveredSummary(r replay.Result) string {
	if r.Died > 0 {
		return fmt.Sprintf("It delivered %s, and made %s.", text.Plural(r.Delivered, "record"), text.Plural(r.Died, "dead letter"))
	}
	return "It delivered " + text.Plural(r.Delivered, "record") + "."
}

// endNotices tells how the command has ended.
func (a *app) endNotices(ctx context.Context, err error) {
	o := a.outcome
	switch signal, stopped := stoppedBy(ctx, err); {
	case errors.Is(err, errAct):
		o.MustAct = true
	case stopped:
		o.Signal = signal.signal
	case o.Err == nil:
		o.Err = err
	}
	a.notices.End(o)
}
