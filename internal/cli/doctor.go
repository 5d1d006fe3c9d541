package cli

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/samber/lo"
	"github.com/spf13/cobra"

	"github.com/spillway/spillway/internal/cli/doctor"
	"github.com/spillway/spillway/internal/database"
	"github.com/spillway/spillway/internal/status/notify"
	"github.com/spillway/spillway/internal/store"
	"github.com/spillway/spillway/internal/store/objects"
	"github.com/spillway/spillway/internal/text"
	"github.com/spillway/spillway/source"
	"github.com/spillway/spillway/staging"
)

func newDoctor(a *app) *cobra.Command {
	var testNotice bool
	var packTo string
	cmd := &cobra.Command{
		Use: "doctor", GroupID: groupFind, Args: cobra.NoArgs,
		Short: "Check that the broker and the store can be used, and say how to fix what can't",
		Long: `Check each step of a connection (name, TCP, TLS, login, every advertised broker), the rights that
a drain and a claim need, and the store's rights and durability. Each fault comes with its fix.

It changes nothing: it moves or creates no group, and creates no store. It exits 1 if a check
fails. A warning, or a check that could not be made, is shown as such and leaves the exit at 0.

It also checks the bucket or folder of --pack-to, and those where the store's spills have their
packs: the rights, with a probe that it writes and deletes, and whether packs would last there.

With --notify, --notify-file or --test-notice on the command line, it also sends the hook a test
notice. In PagerDuty that is an alert, which it resolves at once.`,
		Example: `  spillway doctor -b kafka:9093 -g order-service --command-config client.properties
  spillway doctor -b kafka:9092 -t orders --store postgres://db/spillway
  spillway doctor --pack-to s3://backlogs/spillway
  spillway doctor --notify-file hook.url`,
		RunE: func(cmd *cobra.Command, _ []string) error {
			return runDoctor(cmd.Context(), a.open, a.hook, a.hook != nil && (testNotice || a.settings.typed["notify"] || a.settings.typed["notify-file"]), packTo)
		},
	}
	a.settings.addNotify(cmd.Flags())
	cmd.Flags().BoolVar(&testNotice, "test-notice", false, "send a test notice to the hook that the environment or --config names")
	cmd.Flags().StringVar(&packTo, "pack-to", "", "check this `ADDRESS` for packs too, s3://BUCKET/PREFIX or a folder")
	markShared(cmd.Flags(), "pack-to")
	return cmd
}

// examination is what doctor found.
type examination struct {
	// OK means that no check failed.
	OK     bool           `json:"ok"`
	Broker []source.Check `json:"broker"`
	Store  []source.Check `json:"store"`
	Packs  []doctor.Place `json:"packs,omitempty"`
	Hook   []source.Check `json:"hook,omitempty"`
}

func runDoctor(ctx context.Context, op *opener, hook *notify.Hook, testNotice bool, packTo string) error {
	// These are worth a run even if no broker is named.
	alone := testNotice || op.settings.typed["pack-to"]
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
			if errSpill != nil && op.settings.broker == "" && (op.settings.spill != "" || isUsage(errSpill) && !alone) {
				return errSpill
			}
		}
	}
	found := examination{Store: doctor.Store(ctx, db, err)}
	if err := found.examinePacks(ctx, op, st, sp, packTo); err != nil {
		return err
	}
	brokerTitle, err := found.examineBroker(ctx, op, sp, alone)
	if err == nil {
		found.Hook = examineHook(ctx, op.settings, hook, testNotice)
	}
	if err := cmp.Or(err, ctx.Err()); err != nil {
		return err
	}

	results := map[source.Result]int64{}
	packs := lo.FlatMap(found.Packs, func(p doctor.Place, _ int) []source.Check { return p.Checks })
	for _, c := range slices.Concat(found.Broker, found.Store, packs, found.Hook) {
		results[c.Result]++
	}
	found.OK = results[source.Failed] == 0
	err = op.out.print(found, func(w io.Writer) {
		writeChecks(w, brokerTitle, found.Broker)
		writeChecks(w, storeTitle, found.Store)
		for _, p := range found.Packs {
			writeChecks(w, "Packs in "+text.Safe(p.Address), p.Checks)
		}
		if hook != nil {
			writeChecks(w, "Hook ("+string(hook.Format())+")", found.Hook)
		}
		say(w, "%d passed, %d failed, %s, %d not checked. %s", results[source.Passed], results[source.Failed],
			text.Plural(results[source.Warning], "warning"), results[source.Unchecked], lo.Ternary(len(packs) == 0, "Nothing was changed.", "Nothing was written but a probe."))
	})
	if err == nil && !found.OK {
		return errReported
	}
	return err
}

// examinePacks checks the place of --pack-to, and those of the store's spills, or of the one that --spill names. st and sp may be nil.
func (found *examination) examinePacks(ctx context.Context, op *opener, st *staging.Store, sp *store.Spill, packTo string) (err error) {
	asked := strings.TrimSpace(packTo) != "" || op.settings.typed["pack-to"]
	if st == nil {
		if asked {
			found.Store = append(found.Store, source.Check{Name: "Packs", Result: source.Unchecked, Detail: "the store cannot be opened"})
		}
		return nil
	}
	var place objects.Place
	if asked {
		if place, err = store.Of(st).OpenPlace(ctx, packTo); err != nil {
			return err
		}
	}
	spills := []*store.Spill{sp}
	if sp == nil || op.settings.spill == "" {
		spills, err = store.Of(st).Spills(ctx)
	}
	if err != nil && !slices.ContainsFunc(found.Store, func(c source.Check) bool { return c.Result == source.Failed }) {
		found.Store = append(found.Store, source.Check{Name: "Packs", Result: source.Unchecked, Detail: "the spills cannot be listed: " + text.Safe(err.Error())})
	}
	found.Packs = doctor.Packs(ctx, place, spills)
	return nil
}

// examineBroker checks the broker in the flags, or else the spill's. sp may be nil.
func (found *examination) examineBroker(ctx context.Context, op *opener, sp *store.Spill, alone bool) (title string, err error) {
	if op.settings.brokerOf(sp) == "" && (op.settings.given("store") || alone) {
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
