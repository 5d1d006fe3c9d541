package cli

import (
	"cmp"
	"context"
	"io"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/samber/lo"
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/drain"
	"github.com/spillway/spillway/internal/broker"
	"github.com/spillway/spillway/internal/errkind"
	"github.com/spillway/spillway/internal/status"
	"github.com/spillway/spillway/internal/status/notify"
	"github.com/spillway/spillway/internal/text"
	"github.com/spillway/spillway/lag/plan"
	"github.com/spillway/spillway/relay"
	"github.com/spillway/spillway/replay/target"
	"github.com/spillway/spillway/source"
	"github.com/spillway/spillway/staging"
)

type recoverFlags struct {
	relay.RecoverOptions
	relayFlags
	topic, startCatchup, stopCatchup string
	yes                              bool
}

// recoverTakes are the flags of replay that recover has too.
var recoverTakes = []string{"rate", "filter", "unique-key", "order", "order-key", "skip-superseded", "force", "if-in-doubt", "timestamp", "to-command-config", "schema-registry", "schema-file"}

func newRecover(a *app) *cobra.Command {
	var flags recoverFlags
	cmd := &cobra.Command{
		Use: "recover", GroupID: groupRecover, Args: cobra.NoArgs,
		Short: "Clear a backlog through more copies of the application's own consumer",
		Long: `Work a Kafka group's backlog off with catch-up consumers: copies of the application that differ
only in their topic and group, and read a topic with many more partitions.
Recover shows its plan and asks. It makes that topic, waits for the catch-up consumers while it
copies the backlog, has the application stopped, and forwards each key's records in order. A record
is delivered once they have committed it. When they have caught up it hands back, has the
application started, and verifies.
Without one of the four commands, it says what to do. Each must be safe to repeat, and finds the
catch-up topic and group in its environment. After any interruption, run the same command again.`,
		Example: `  spillway recover -b kafka:9092 -g order-service --dry-run
  spillway recover -b kafka:9092 -g order-service --catchup-partitions 64 \
    --catchup-start-command 'kubectl scale deploy/orders-catchup --replicas=64' \
    --stop-command 'kubectl scale deploy/orders --replicas=0' \
    --catchup-stop-command 'kubectl scale deploy/orders-catchup --replicas=0' \
    --start-command 'kubectl scale deploy/orders --replicas=8'`,
		RunE: func(cmd *cobra.Command, _ []string) error { return runRecover(cmd.Context(), a, &flags) },
	}
	f, o := cmd.Flags(), &flags.RecoverOptions
	f.BoolVar(&o.DryRun, "dry-run", false, "make the checks, show the plan, and change nothing")
	f.BoolVar(&flags.yes, "yes", false, "do not ask first")
	f.Var(count(&o.Partitions, 0), "catchup-partitions", "the partitions of each catch-up topic, and so the most consumers (default: as spillway plan says)")
	f.StringVar(&flags.topic, "catchup-topic", "{topic}-catchup", "the catch-up topic's `NAME`, or kafka://host:port/NAME on another cluster")
	f.StringVar(&flags.replay.toGroup, "catchup-group", "{group}-catchup", "the catch-up consumers' `GROUP`")
	f.StringVar(&flags.startCatchup, "catchup-start-command", "", "a shell `COMMAND` that starts the catch-up consumers")
	f.StringVar(&flags.stopCatchup, "catchup-stop-command", "", "a shell `COMMAND` that stops them, once they have committed all")
	markSecret(f, "catchup-start-command", "catchup-stop-command")
	flags.drain.add(f)
	f.Lookup("stop-command").Usage = "a shell `COMMAND` that stops the application, once the catch-up consumers have joined"
	f.Lookup("start-command").Usage = "a shell `COMMAND` that starts the application, after the hand-back"
	f.Var(duration(&o.StartCatchup.Timeout, 0), "catchup-start-timeout", "how long the catch-up consumers may take to start and join")
	f.Var(duration(&o.Stop.Timeout, 0), "stop-timeout", "how long the application may take to stop")
	f.Var(duration(&o.StopCatchup.Timeout, 0), "catchup-stop-timeout", "how long --catchup-stop-command may take")
	f.Var(duration(&o.Start.Timeout, 0), "start-timeout", "how long the application may take to start")
	f.Var(duration(&o.Sample, 12*time.Second), "sample", "how long the plan watches the group for its rates")
	f.Var(perSecond(&o.ConsumerRate), "consumer-rate", "records that one consumer handles a second, for the plan (default: as measured)")
	f.Var(duration(&o.Within, plan.NewDraft().Within), "within", "the time in which the default number of partitions should catch up")
	replays := pflag.NewFlagSet("", pflag.ContinueOnError)
	toGroup := flags.replay.toGroup
	flags.replay.add(a.settings, replays)
	flags.replay.addRules(replays)
	flags.replay.toGroup, flags.replay.MaxOutage = toGroup, 0
	for _, name := range slices.Concat(recoverTakes, priorityFlags) {
		f.AddFlag(replays.Lookup(name))
	}
	f.Lookup("force").Usage = "change the order, filter or unique key that the spill remembers"
	f.Lookup("to-command-config").Usage = "the client.properties `FILE` for a --catchup-topic on another cluster"
	a.settings.addMetrics(f)
	a.settings.addNotices(f)
	return cmd
}

func runRecover(ctx context.Context, a *app, flags *recoverFlags) error {
	st, src, to, err := prepareRecover(ctx, a, flags)
	if err != nil {
		return err
	}
	opts := flags.RecoverOptions
	opts.Drain, opts.Replay = flags.Options.Drain, flags.Options.Replay
	opts.Drain.Stop, opts.Drain.Start = nil, nil
	opts.Progress = func(verb string, p drain.Progress) {
		a.notices.Drain(p)
		a.out.progressAs(verb)(p)
	}
	var agreed relay.RecoverPlan
	var began time.Time
	opts.Confirm = func(p relay.RecoverPlan) error {
		var shown strings.Builder
		writeRecoverPlan(&shown, p, st.Location())
		a.out.notify(shown.String())
		a.notices.Asking(true)
		defer a.notices.Asking(false)
		err := a.out.confirm(ctx, lo.Ternary(p.Resumed, "Go on with this recovery?", "Recover group "+text.Safe(p.Drain.Group)+"?"), flags.yes)
		agreed, began = p, time.Now()
		return err
	}
	general, consumers := func() []string { return catchupEnvironment(agreed) }, func() []string { return consumerEnvironment(agreed) }
	opts.Stop.Do, opts.Start.Do = hook(a.out, "--stop-command", flags.drain.stopCommand, general), hook(a.out, "--start-command", flags.drain.startCommand, general)
	opts.StartCatchup.Do, opts.StopCatchup.Do = hook(a.out, "--catchup-start-command", flags.startCatchup, general, consumers), hook(a.out, "--catchup-stop-command", flags.stopCatchup, general)
	a.notices.Describe(func(w *notify.Work) {
		w.HandBack, w.StartsCatchup, w.CatchupGroup = true, opts.StartCatchup.Do != nil, to.Group()
	})
	r, err := relay.Recover(ctx, src, st, to, opts)
	a.recoverEnded(r, flags, err)
	if err != nil && (began.IsZero() || r.Spill == "") {
		if r.ApplicationStopped {
			a.out.notify("THE APPLICATION MAY BE STOPPED, since this recovery has begun. Do not start it while spillway status shows undelivered records: finish the recovery.")
		}
		return err
	}
	sp, errSpill := a.open.findSpill(context.WithoutCancel(ctx), st, r.Plan.Drain.Spill) // A dry run may have none.
	steps := recoverSteps(a.open.suggester(r.Plan.Drain.Spill), r, flags, err)
	if errSpill == nil && r.States[spillway.Duplicate] > 0 {
		_, conflicts, errConflicts := status.ConflictSteps(context.WithoutCancel(ctx), sp)
		steps, err = append(conflicts, steps...), cmp.Or(err, errConflicts)
	}
	out := struct {
		relay.RecoverResult
		DryRun bool          `json:"dry_run"`
		Next   []status.Step `json:"next"`
		Error  string        `json:"error,omitempty"`
	}{RecoverResult: r, DryRun: opts.DryRun, Next: steps}
	if err != nil {
		out.Error = err.Error()
	}
	errPrint := a.out.print(out, func(w io.Writer) {
		if !began.IsZero() {
			writeRecovered(w, r, time.Since(began))
		} else if r.Blocked == "" && !r.Plan.Nothing {
			writeRecoverPlan(w, r.Plan, st.Location())
		}
		writeSteps(w, steps)
	})
	if r.Verified != nil && r.Verified.FaultCount > 0 {
		return errReported
	}
	stillRunning := opts.StopCatchup.Do != nil && !r.CatchupStopped && !r.Plan.HandedBack
	return cmp.Or(err, errPrint, actIf(r.Blocked != "" || !began.IsZero() && (relayMustAct(r.Result) || stillRunning || r.Overtaken)))
}

// prepareRecover opens the store, the source and the catch-up topics, as a relay to those would.
func prepareRecover(ctx context.Context, a *app, flags *recoverFlags) (*staging.Store, source.Source, target.Forwarder, error) {
	s := a.settings
	if err := s.positive("catchup-partitions", "consumer-rate", "within"); err != nil {
		return nil, nil, nil, err
	}
	if s.broker != "" && broker.NameOf(s.broker) != "" && !broker.Forwards(s.broker) {
		return nil, nil, nil, relay.ErrNotOffered
	}
	flags.drain.dryRun = flags.DryRun
	st, src, err := prepareDrain(ctx, a.open, a.out, &flags.drain)
	if err != nil {
		return nil, nil, nil, err
	}
	if sp, err := a.open.findSpill(ctx, st, s.spillName()); err == nil && s.group == "" {
		s.group, flags.drain.Group, flags.drain.Spill = sp.Group, sp.Group, sp.Name
		s.spill = sp.Name
	}
	switch {
	case !broker.Forwards(src.Address()):
		return nil, nil, nil, relay.ErrNotOffered
	case s.group == "":
		return nil, nil, nil, errkind.Usage("name the application's consumer group with -g. To see all groups: spillway lag %s", brokerFlags(s, src))
	case strings.TrimSpace(flags.replay.toGroup) == "" || strings.TrimSpace(flags.topic) == "":
		return nil, nil, nil, errkind.Usage("--catchup-topic and --catchup-group cannot be empty: give a name, or leave them out")
	}
	flags.replay.toGroup = strings.ReplaceAll(strings.TrimSpace(flags.replay.toGroup), "{group}", s.group)
	if flags.replay.to = strings.TrimSpace(flags.topic); !strings.Contains(flags.topic, "://") {
		flags.replay.to = broker.TopicAddress(src.Address(), flags.replay.to)
	}
	to, err := prepareRelay(ctx, a, st, src, &flags.relayFlags)
	if isUsage(err) { // The checks are those of replay's --to.
		err = errkind.Usage("%s", strings.NewReplacer("--to-command", "--to-command", "--to-group", "--catchup-topic", "--to", "--catchup-topic", ", or add --force", "").Replace(err.Error()))
	}
	if err != nil {
		return nil, nil, nil, err
	}
	return st, src, to.(target.Forwarder), nil
}

// catchupEnvironment is what each of the four commands gets.
func catchupEnvironment(p relay.RecoverPlan) []string {
	return []string{
		"SPILLWAY_CATCHUP_TOPIC=" + catchupTopics(p), "SPILLWAY_CATCHUP_GROUP=" + p.Group,
		"SPILLWAY_CATCHUP_PARTITIONS=" + strconv.Itoa(p.Partitions), "SPILLWAY_CATCHUP_BROKER=" + p.Broker,
	}
}

// consumerEnvironment is the group as Spring and Quarkus read it. It must not reach the application's own start command.
func consumerEnvironment(p relay.RecoverPlan) []string {
	return []string{"SPRING_KAFKA_CONSUMER_GROUP_ID=" + p.Group, "KAFKA_GROUP_ID=" + p.Group}
}

func catchupTopics(p relay.RecoverPlan) string {
	return strings.Join(showEach(p.Topics, func(t relay.CatchupTopic) string { return t.Name }), ",")
}
