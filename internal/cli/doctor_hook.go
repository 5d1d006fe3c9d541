package cli

import (
	"cmp"
	"context"
	"os"

	"github.com/spillway/spillway/internal/status/notify"
	"github.com/spillway/spillway/internal/text"
	"github.com/spillway/spillway/source"
)

// examineHook checks a hook, which may be nil. It posts only if send is set: a doctor in a script must not page anyone for a variable.
func examineHook(ctx context.Context, s *settings, hook *notify.Hook, send bool) []source.Check {
	if hook == nil {
		return nil
	}
	check := source.Check{Name: "Test notice", Result: source.Unchecked, Detail: "a hook is set, and nothing was sent to it", Fix: "To send one, add --test-notice"}
	if !send {
		return []source.Check{check}
	}
	host, _ := os.Hostname()
	n := notify.Notice{
		Event: "test", Group: s.group, Spill: s.spillName(), Severity: notify.Info,
		Text: "Spillway doctor on " + text.Safe(cmp.Or(host, "this host")) + ": this is a test, and nothing is wrong. Notices will arrive here.",
	}
	detail := "the hook accepted it; see that it has arrived where you expect it"
	var err error
	if hook.Format() == notify.PagerDuty { // Only an alert shows that the key leads to the right service.
		n.Severity, detail = notify.Warning, "PagerDuty accepted an alert and its resolve; see that the service shows a resolved test alert"
		err = hook.Post(ctx, n)
		n.Resolved = true
	}
	if err == nil {
		err = hook.Post(ctx, n)
	}
	if err != nil {
		return []source.Check{{Name: check.Name, Result: source.Failed, Detail: err.Error()}}
	}
	return []source.Check{{Name: check.Name, Result: source.Passed, Detail: detail}}
}
