package cli

import (
	"context"
	"encoding/json"
	"fmt"
	"path/filepath"
	"strings"
	"time"

	"github.com/samber/lo"
	"github.com/spf13/cobra"

	"github.com/spillway/spillway/internal/concurrent"
	"github.com/spillway/spillway/internal/errkind"
	"github.com/spillway/spillway/internal/status/notify"
	"github.com/spillway/spillway/internal/text"
	"github.com/spillway/spillway/source"
	"github.com/spillway/spillway/watch"
)

func newWatch(a *app) *cobra.Command {
	var o watch.Options
	cmd := &cobra.Command{
		Use: "watch", GroupID: groupSteer,
		Args: func(_ *cobra.Command, args []string) error {
			if len(args) > 0 { // As an unquoted * gives, where the folder has files.
				return errkind.Usage("watch takes no argument, such as %s: name each group with -g, and put a * in quotes", text.ShellQuote(args[0]))
			}
			return nil
		},
		Short: "Look after many groups for good, and tell when one falls behind",
		Long: `Measure the lag of many groups, its age and the share of retention that it has used. When a group
falls behind, diagnose it and tell once, with the cause and the next command, and once when that
ends. It runs until it is interrupted, and changes nothing at the broker.

With --protect-at it copies a backlog into the group's spill before that can expire. It never
claims: if records do expire, it says how to deliver them.

It keeps what it knows in the store, where the console shows it. Of several watchers on one store,
one tells about each group, and another takes over if that one stops. Notices go to standard
output too; with --json, as one object a line.`,
		Example: `  spillway watch -b kafka:9092
  spillway watch -b kafka:9092 -g 'order-*' --every 30s --protect-at 60% --notify "$HOOK" --metrics :9464`,
		RunE: func(cmd *cobra.Command, _ []string) error { return runWatch(cmd.Context(), a, o) },
	}
	f := cmd.Flags()
	f.SortFlags = false
	f.StringSliceVarP(&o.Groups, "group", "g", nil, "a `GROUP` to watch, in which * stands for any text; may repeat (default: all)")
	f.StringSliceVar(&o.Except, "except", nil, "a `GROUP` to leave out, such as 'console-consumer-*'; may repeat")
	f.Var(duration(&o.Every, watch.DefaultEvery), "every", "how often to measure")
	f.Var(duration(&o.Behind, 0), "behind", "how long a record may wait before its group is behind (default: four rounds, but at least 40s, or 10s without consumers)")
	f.Var(fraction(&o.ProtectAt), "protect-at", "copy a backlog into its group's spill once it has used this share of retention, such as 60%")
	f.Var(size(&o.MaxStore, watch.DefaultMaxStore), "max-store", "with --protect-at, copy no more while the copies of all groups hold so much, before any compression; 0 is no limit")
	addPackFlags(f, &o.Pack, &o.PackTo)
	a.settings.addNotify(f)
	a.settings.addMetrics(f)
	return cmd
}

func runWatch(ctx context.Context, a *app, o watch.Options) error {
	s := a.settings
	if err := s.positive("every", "behind", "protect-at"); err != nil {
		return err
	}
	if err := a.open.settlePackFlags(&o.Pack, &o.PackTo); err != nil {
		return err
	}
	switch {
	case s.typed["spill"]:
		return errkind.Usage("watch looks after many groups, and each one's spill bears its name: leave out --spill")
	case s.typed["group"] && len(lo.Compact(o.Groups)) == 0:
		return errkind.Usage("-g is empty: name a group, or leave it out to watch all")
	case s.typed["max-store"] && o.ProtectAt == 0:
		return errkind.Usage("--max-store bounds the copies of --protect-at: add that, or leave it out")
	case (s.typed["pack"] || s.typed["pack-to"]) && o.ProtectAt == 0:
		return errkind.Usage("--pack and --pack-to say how the copies of --protect-at are kept: add that, or leave them out")
	case o.MaxStore == 0:
		o.MaxStore = -1
	}
	export := func(watch.Round) {}
	if a.exporter != nil {
		export = a.exporter.Watch()
	}
	st, err := a.open.openStore(ctx)
	if err != nil {
		return err
	}
	if o.ProtectAt > 0 && a.open.checkStoreLasts(ctx, st) != nil { // A copy that may not last is better than none.
		a.out.notify("The default store " + defaultStore + " may not last here, and the copies with it. Give --store a database, or a file on a volume that lasts.")
	}
	if o.ProtectAt > 0 {
		a.open.sayWhichFolder(ctx, st, o.PackTo)
	}
	src, err := a.open.openSource(ctx, nil)
	if err != nil {
		return err
	}
	o.Topics, o.Flags, o.Notify, o.Noticed = s.topics, flagsFromAfar(s, src), a.out.notify, a.out.printNotice
	if a.hook != nil {
		o.Tell = func(ctx context.Context, n watch.Notice) error { return postNotice(ctx, a.hook, n) }
	}
	shown := 0
	o.Progress = func(r watch.Round) {
		export(r)
		if r.Number > shown && r.Err == nil {
			a.out.showRound(r, o, shown == 0)
			shown = r.Number
		}
	}
	defer func() { a.out.printed = a.out.printed || shown > 0 }() // An interrupt is its only end, and no error.
	return watch.Run(ctx, src, st, o)
}

// flagsFromAfar are brokerFlags for the reader of a notice, who is in another folder and has other variables.
// A command that missed the store would begin a second spill, without the copies.
func flagsFromAfar(s *settings, src source.Source) string {
	store := strings.TrimSpace(s.store)
	if stores[schemeOf(store)] == nil {
		if whole, err := filepath.Abs(store); err == nil {
			store = whole
		}
	}
	others := *s
	others.typed = lo.OmitByKeys(s.typed, []string{"store"})
	return brokerFlags(&others, src) + " --store " + pasteable("store", store)
}

func postNotice(ctx context.Context, hook *notify.Hook, n watch.Notice) error {
	if time.Since(n.At) > time.Minute {
		n.Text += "\nThis notice is late: it is from " + n.At.Format(time.DateTime) + " UTC."
	}
	err := hook.Post(ctx, notify.Notice{
		Event: n.Event, Group: n.Group, Spill: n.Spill, Text: n.Text, Key: n.Key, Resolved: n.Resolved, Severity: lo.Ternary(n.Urgent, notify.Critical, notify.Error),
	})
	_ = concurrent.Sleep(ctx, notify.RetryAfter(err)) // The hook's error is the one that matters.
	return err
}

// showRound speaks of the first round, and of the others only in a debug log.
func (p *printer) showRound(r watch.Round, o watch.Options, first bool) {
	var groups, partitions int64
	noun := "group"
	for _, g := range r.Groups {
		if g.Report != nil {
			groups, partitions, noun = groups+1, partitions+int64(len(g.Report.Partitions)), lo.Ternary(g.Queue, "queue", "group")
		}
	}
	if p.log != nil {
		p.log.Debug("round", "number", r.Number, "groups", groups, "partitions", partitions, "seconds", r.Took.Seconds())
	}
	if first {
		p.notify(fmt.Sprintf("Watching %s with %s, every %s. The first round took %s. %s", text.Plural(groups, noun), text.Plural(partitions, "partition"),
			text.Duration(o.Every), text.Duration(r.Took.Round(time.Millisecond)), lo.Ternary(o.Tell == nil, "Notices go only to this output: to be told, add --notify URL.", "Notices go to the hook too.")))
	}
	if r.Took > o.Every {
		p.notifyOnce("A round took longer than --every, so some are left out. Raise it, or watch fewer groups.")
	}
}

func (p *printer) printNotice(n watch.Notice) {
	if p.json {
		_ = json.NewEncoder(p.stdout).Encode(n) // The watching goes on without a reader.
		return
	}
	fmt.Fprintf(p.stdout, "\n%s UTC  %s%s\n", n.At.Format(time.DateTime), text.Safe(n.Event), lo.Ternary(n.Resolved, " has ended", ""))
	for line := range strings.SplitSeq(n.Text, "\n") {
		if strings.HasPrefix(line, "  ") {
			fmt.Fprintln(p.stdout, line)
		} else {
			say(p.stdout, "%s", line)
		}
	}
}
