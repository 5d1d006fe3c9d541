package cli

import (
	"slices"
	"strings"
	"time"

	"github.com/samber/lo"
	"github.com/spf13/pflag"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/dlq"
	"github.com/spillway/spillway/internal/broker"
	"github.com/spillway/spillway/internal/errkind"
	"github.com/spillway/spillway/internal/store"
	"github.com/spillway/spillway/internal/text/progress"
	"github.com/spillway/spillway/replay"
	"github.com/spillway/spillway/replay/target"
)

// replayFlags are those of every command that delivers.
type replayFlags struct {
	replay.Options
	to, toGroup, fallback, order, afterDead, deadLetterTopic, timestamp string
	include                                                             []string
	// redriven is what dlq redrive has changed before its replay.
	redriven *dlq.Result
}

// add adds the flags for how records are delivered.
func (o *replayFlags) add(s *settings, f *pflag.FlagSet) {
	f.SortFlags = false
	f.StringVar(&o.to, "to", "", "the `TARGET`: http(s)://..., kafka://host:port/topic ({topic} is the record's own) or another broker's, a database with --sql, exec:COMMAND or file:PATH")
	f.Var(workers(&o.Workers), "workers", "calls in flight: a number, or auto to find it from latency and errors")
	f.Var(perSecond(&o.Rate), "rate", "the most records a second, for all replays of the spill together")
	f.Var(count(&o.Batch, 0), "batch", "records read from the store at a time (default: 1000, or more from packs)")
	f.Var(count(&o.Attempts, replay.DefaultAttempts), "attempts", "failed calls that make a dead letter; an outage spends none")
	f.Var(durations(&o.Backoff, time.Second, 2*time.Second, 3*time.Second), "backoff", "the waits before each retry; the last repeats, and unless given grows to 30s")
	f.Var(duration(&o.Timeout, replay.DefaultTimeout), "timeout", "how long one call may take")
	f.Float64Var(&o.Breaker.Ratio, "breaker-ratio", 0.5, "the `SHARE` of failed or slow calls above which the breaker opens")
	f.Var(duration(&o.Breaker.SlowCall, 0), "slow-call", "a call that takes longer counts against the target (default: four times its mean latency, and at least 1s)")
	f.Var(duration(&o.Breaker.Wait, 5*time.Second), "breaker-wait", "how long the breaker stays open before each probe")
	f.Var(duration(&o.MaxOutage, replay.DefaultMaxOutage), "max-outage", "give up on a target that takes nothing, or a --to-group that commits nothing, for so long; 0 waits for ever")
	f.Var(count(&o.MaxDead, replay.DefaultMaxDead), "max-dead", "stop when the spill has so many dead letters; 0 is no limit")
	f.Var(count(&o.MaxDeadStreak, replay.DefaultMaxDeadStreak), "max-dead-streak", "stop when so many die with no delivery between; 0 is no limit")
	f.StringVar(&o.afterDead, "after-dead", "hold", "`hold` or continue the later records of a dead letter's key")
	f.StringVar(&o.deadLetterTopic, "dlq-topic", "", "also publish dead letters to this `TOPIC` on the spill's broker, or to kafka://host:port/topic")
	f.StringVar(&o.timestamp, "timestamp", "original", "a Kafka topic gets each record with its `original` timestamp, if it would keep it; with now, and the original in a header; or unchecked")
	f.BoolVar(&o.SendPointers, "send-pointers", false, "deliver SQS messages that only point to a payload in S3, to a target that fetches it itself")
	s.delivery.add(f)
	f.StringVar(&s.security.ToFile, "to-command-config", "", "the client.properties `FILE` for a kafka:// --to (default: the source's, if the address is)")
	f.StringVar(&s.security.FallbackFile, "fallback-command-config", "", "the same `FILE` for --fallback")
	f.StringVar(&s.security.DeadLetterFile, "dlq-command-config", "", "the same `FILE` for --dlq-topic")
	s.schemas.add(f)
	f.BoolVar(&s.schemas.decode, "decode", false, "send values that have a schema as JSON, and not as their bytes")
}

// addRules adds the flags for which records are delivered.
func (o *replayFlags) addRules(f *pflag.FlagSet) {
	f.StringVar(&o.toGroup, "to-group", "", "the `GROUP` that reads a kafka:// --to; a record is delivered only once that has committed it")
	f.StringVar(&o.IfInDoubt, "if-in-doubt", "", "the `CHOICE` for forwarded records that left their topic before a commit: resend or accept")
	f.StringVar(&o.order, "order", "", "deliver in order by `key`, by partition, or none (default: as before, or key)")
	f.StringVar(&o.OrderKey, "order-key", "", "order by this `EXPR` instead of the key, within a partition")
	f.StringVar(&o.Filter, "filter", "", "deliver only records for which `EXPR` is true")
	f.StringVar(&o.UniqueKey, "unique-key", "", "deliver one record for each value of `EXPR`")
	f.BoolVar(&o.SkipSuperseded, "skip-superseded", false, "leave out a record that a later one of its key replaces; for topics that carry state")
	f.StringSliceVar(&o.include, "include", nil, "make the records in a `STATE` pending again: filtered, superseded, degraded or forwarded")
	f.StringVar(&o.Delay, "delay", "", "send no record until this `DURATION` after its timestamp; may be an expression, and the spill remembers it")
	addPriorities(f, &o.Priorities)
	f.StringVar(&o.fallback, "fallback", "", "a `TARGET` that takes the records while the breaker is open; they count as degraded")
	f.BoolVar(&o.Force, "force", false, "change the order, filter or unique key that the spill remembers, or deliver into its own topic")
}

// onlyWrites reports whether the target is a broker whose consumers are not followed, so that a delivered record may not be handled yet.
func (o *replayFlags) onlyWrites() bool {
	return o.toGroup == "" && slices.Contains(broker.Schemes(), schemeOf(strings.TrimSpace(o.to)))
}

// prepareReplay makes the targets, and completes the options. It changes nothing.
func prepareReplay(op *opener, out *printer, sp *store.Spill, flags *replayFlags) (to target.Target, err error) {
	if flags.to == "" {
		return nil, errkind.Usage("say where to deliver, such as --to http://inventory/orders, --to %s or --to file:out.jsonl", broker.ExampleTarget)
	}
	if err := op.settings.positive("limit", "batch", "attempts", "timeout", "breaker-ratio", "slow-call", "breaker-wait"); err != nil {
		return nil, err
	}
	switch strings.ToLower(flags.afterDead) {
	case "hold":
	case "continue":
		flags.ContinueAfterDead = true
	default:
		return nil, errkind.Usage("--after-dead must be hold or continue")
	}
	if to, err = op.openDestination(sp, flags); err != nil {
		return nil, err
	}
	if flags.Decoder, err = op.decoder(); err != nil {
		return nil, err
	}
	if flags.fallback != "" {
		if flags.Fallback, err = op.openTarget(sp, "--fallback", flags.fallback, ""); err != nil {
			return nil, err
		}
	}
	for _, state := range flags.include {
		flags.Include = append(flags.Include, spillway.State(strings.ToLower(strings.TrimSpace(state))))
	}
	if flags.deadLetterTopic != "" {
		if flags.DeadLetters, err = op.openDeadLetterTopic(sp, flags.deadLetterTopic); err != nil {
			return nil, err
		}
	}
	if err := op.brokers().SetTimestamps(flags.timestamp, op.settings.given("timestamp"), to, flags.Fallback, flags.DeadLetters); err != nil {
		return nil, err
	}
	for _, limit := range []*int64{&flags.MaxDead, &flags.MaxDeadStreak, (*int64)(&flags.MaxOutage)} {
		if *limit == 0 {
			*limit = replay.NoLimit
		}
	}
	if !op.settings.given("breaker-ratio") { // The defaults of these two adapt, and what is given does not.
		flags.Breaker.Ratio = 0
	}
	if !op.settings.given("backoff") {
		flags.Backoff = nil
	}
	flags.Spill, flags.Order, flags.Notify = sp.Name, replay.Order(strings.ToLower(flags.order)), out.notify
	flags.IfInDoubt = strings.ToLower(strings.TrimSpace(flags.IfInDoubt))
	flags.AbandonAfter = 2 * time.Second // So a target whose client library ignores a cancellation cannot delay the exit.
	flags.Progress = func(p replay.Progress) {
		step := progress.Step{Verb: "Replaying", Done: p.Settled, Total: p.Settled + p.Pending, Note: p.Note, Pace: paceOf(p)}
		if p.Consumers != nil {
			step.Total += p.Consumers.Forwarded
		}
		if flags.Redrive != 0 || flags.Limit > 0 {
			step.Total = 0 // Not all that is pending will be sent.
		}
		out.meter.Update(step)
	}
	return to, nil
}

// paceOf has the progress line show the figures that status and the console show.
func paceOf(p replay.Progress) *progress.Pace {
	return &progress.Pace{Rate: p.Rate, SecondsLeft: lo.FromPtr(p.SecondsLeft), Measuring: p.Measuring}
}
