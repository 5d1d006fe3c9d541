package cli

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/spillway/spillway/internal/cli/doctor"
	"github.com/spillway/spillway/internal/database"
	"github.com/spillway/spillway/internal/status/notify"
	"github.com/spillway/spillway/internal/store"
	"github.com/spillway/spillway/internal/text"
	"github.com/spillway/spillway/source"
)

func newDoctor(a *app) *cobra.Command {
	var testNotice bool
	cmd := &cobra.Command{
		Use: "doctor", GroupID: groupFind, Args: cobra.NoArgs,
		Short: "Check that the broker and the store can be used, and say how to fix what can't",
		Long: `Check each step of a connection (name, TCP, TLS, login, every advertised broker), the rights that
a drain and a claim need, and the store's rights and durability. Each fault comes with its fix.

It changes nothing: it moves or creates no group, and creates no store. It exits 1 if a check
fails. A warning, or a check that could not be made, is shown as such and leaves the exit at 0.

With --notify, --notify-file or --test-notice on the command line, it also sends the hook a test
notice. In PagerDuty that is an alert, which it resolves at once.`,
		Example: `  spillway doctor -b kafka:9093 -g order-service --command-config client.properties
  spillway doctor -b kafka:9092 -t orders --store postgres://db/spillway
  spillway doctor --notify-file hook.url`,
		RunE: func(cmd *cobra.Command, _ []string) error {
			return runDoctor(cmd.Context(), a.open, a.hook, a.hook != nil && (testNotice || a.settings.typed["notify"] || a.settings.typed["notify-file"]))
		},
	}
	a.settings.addNotify(cmd.Flags())
	cmd.Flags().BoolVar(&testNotice, "test-notice", false, "send a test notice to the hook that the environment or --config names")
	return cmd
}

// examination is what doctor found.
type examination struct {
	// OK means that no check failed.
	OK     bool           `json:"ok"`
	Broker []source.Check `json:"broker"`
	Store  []source.Check `json:"store"`
	Hook   []source.Check `json:"hook,omitempty"`
}

func runDoctor(ctx context.Context, op *opener, hook *notify.Hook, testNotice bool) error {
	var db *database.DB
	var sp *store.Spill
	storeTitle := "Store"
	st, err := op.openStore(database.WhileExamining(ctx))
	if isUsage(err) {
		return err
	} else if err == nil {
		db, storeTitle = store.Of(st).DB(), "Store "+st.Location()
		if op.settings.broker == "" || op.settings.spill != "" {
			var errSpill error
			sp, errSpill = op.findSpill(ctx, st, op.settings.spillName())
			if errSpill != nil && op.settings.broker == "" && (op.settings.spill != "" || isUsage(errSpill) && !testNotice) {
				return errSpill
			}
		}
	}
	found := examination{Store: doctor.Store(ctx, db, err)}
	brokerTitle, err := found.examineBroker(ctx, op, sp, testNotice)
	if err == nil {
		found.Hook = examineHook(ctx, op.settings, hook, testNotice)
	}
	if err := cmp.Or(err, ctx.Err()); err != nil {
		return err
	}

	results := map[source.Result]int64{}
	for _, c := range slices.Concat(found.Broker, found.Store, found.Hook) {
		results[c.Result]++
	}
	found.OK = results[source.Failed] == 0
	err = op.out.print(found, func(w io.Writer) {
		writeChecks(w, brokerTitle, found.Broker)
		writeChecks(w, storeTitle, found.Store)
		if hook != nil {
			writeChecks(w, "Hook ("+string(hook.Format())+")", found.Hook)
		}
		say(w, "%d passed, %d failed, %s, %d not checked. Nothing was changed.", results[source.Passed], results[source.Failed],
			text.Plural(results[source.Warning], "warning"), results[source.Unchecked])
	})
	if err == nil && !found.OK {
		return errReported
	}
	return err
}

// examineBroker checks the broker in the flags, or else the spill's. sp may be nil.
func (found *examination) examineBroker(ctx context.Context, op *opener, sp *store.Spill, testNotice bool) (title string, err error) {
	if op.settings.brokerOf(sp) == "" && (op.settings.given("store") || testNotice) {
		found.Broker = []source.Check{{Name: "Connection", Result: source.Unchecked, Detail: "no broker is named", Fix: "Add -b and -g"}}
		return "Broker", nil
	}
	group, topics := doctor.GroupAndTopics(ctx, sp, op.settings.group, op.settings.topics)
	src, err := op.openSource(ctx, sp)
	switch {
	case isUsage(err):
		return "", err
	case err != nil:
		found.Broker = doctor.Unreachable(ctx, err, group, topics)
		return "Broker", nil
	}
	found.Broker = doctor.Broker(ctx, src, group, topics)
	return "Broker " + text.Safe(src.Address()), nil
}

var resultLabels = map[source.Result]string{
	source.Passed: "ok", source.Warning: "warning", source.Failed: "FAILED", source.Unchecked: "not checked",
}

func writeChecks(w io.Writer, title string, checks []source.Check) {
	const margin = 15
	fmt.Fprintln(w, title)
	for _, c := range checks {
		lines := text.Wrap(c.Name+": "+c.Detail, 80-margin)
		if c.Fix != "" {
			lines += "\n" + text.Wrap("Fix: "+c.Fix, 80-margin)
		}
		if c.Command != "" {
			lines += "\n  " + c.Command
		}
		fmt.Fprintf(w, "  %-*s%s\n", margin-2, resultLabels[c.Result], strings.ReplaceAll(lines, "\n", "\n"+strings.Repeat(" ", margin)))
	}
	fmt.Fprintln(w)
}
