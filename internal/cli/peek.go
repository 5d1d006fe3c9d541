package cli

import (
	"cmp"
	"context"
	"io"
	"slices"
	"strconv"
	"strings"

	"github.com/samber/lo"
	"github.com/spf13/cobra"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/broker"
	"github.com/spillway/spillway/internal/errkind"
	"github.com/spillway/spillway/internal/status"
	"github.com/spillway/spillway/internal/text"
	"github.com/spillway/spillway/internal/text/progress"
	"github.com/spillway/spillway/peek"
)

// topSample is how many records --top reads unless it is told otherwise.
const topSample = 5_000_000

type peekFlags struct {
	peek.Query
	top, key, after string
	states          []string
}

func newPeek(a *app) *cobra.Command {
	var o peekFlags
	cmd := &cobra.Command{
		Use: "peek [ID...]", GroupID: groupFind, Annotations: traits{printsOnly: ""},
		Short: "See what is in a backlog: count its records by a value, or find some",
		Long: `With -b and -g, read the records that wait for the group at the broker, and use no store. Otherwise
read a spill's records, in any state. --top counts them by a value. Without it, they are listed,
each with its state and what holds it. An ID is topic:partition:offset.

It only reads: it joins no group, commits nothing and spends no delivery. So at the broker it works
on Kafka, RocketMQ and Redis, and for the others only in the store.`,
		Example: `  spillway peek -b kafka:9092 -g order-service --top value.customer
  spillway peek -b kafka:9092 -g order-service --where 'age > "1h" && value.total < 5'
  spillway peek --key A17
  spillway peek --state held,dead --top key
  spillway peek orders:3:1042 --json`,
		RunE: func(cmd *cobra.Command, args []string) error {
			if err := o.parse(a.settings, args); err != nil {
				return errkind.Usage("%v", err)
			}
			return runPeek(cmd.Context(), a.open, o)
		},
	}
	f := cmd.Flags()
	f.SortFlags = false
	f.StringVar(&o.top, "top", "", "count the records by the value of `EXPR`, such as key, value.customer or headers.source")
	f.StringVar(&o.key, "key", "", "only the records with this `KEY`")
	f.StringVar(&o.Where, "where", "", "only those for which `EXPR` is true, as for --filter; it says how many match")
	f.StringSliceVar(&o.states, "state", nil, "only those of the store in this `STATE`, such as pending, held or dead; may repeat")
	f.Int32SliceVar(&o.Partitions, "partition", nil, "only this `PARTITION`; may repeat")
	f.Var(count(&o.Limit, 0), "limit", "show so many records or values, at most 10,000 (default 100 records, or 20 values)")
	f.StringVar(&o.after, "after", "", "begin the list after this `ID`")
	f.Var(count(&o.Sample, 0), "sample", "read about so many records, spread evenly; 0 reads all (default 5M with --top, and otherwise all)")
	a.settings.schemas.add(f)
	return cmd
}

// parse completes the query, and checks it before anything is opened.
func (o *peekFlags) parse(s *settings, args []string) (err error) {
	for flag, empty := range map[string]bool{"top": o.top == "", "key": o.key == "", "where": o.Where == "", "state": len(o.states) == 0} {
		if s.typed[flag] && empty { // As an unset shell variable gives.
			return errkind.Usage("--%s is empty: give it a value, or leave it out", flag)
		}
	}
	if o.IDs, err = parseIDs(args); err != nil {
		return errkind.Usage("%v. To look for a key, use --key", err)
	}
	if o.after != "" {
		if o.After, err = spillway.ParseID(o.after); err != nil {
			return errkind.Usage("--after: %v", err)
		}
	}
	if o.key != "" {
		o.Key = []byte(o.key)
	}
	o.Topics = s.topics
	o.States = lo.Map(o.states, func(name string, _ int) spillway.State {
		return spillway.State(strings.ToLower(strings.TrimSpace(name)))
	})
	if o.top == "" {
		return cmp.Or(s.positive("limit"), o.Validate())
	}
	if !s.given("sample") && len(o.IDs) == 0 {
		o.Sample = topSample
	}
	return cmp.Or(s.positive("limit"), o.ValidateTop(o.top))
}

// atBroker reports whether the flags mean the broker. One that is only in the environment yields to a flag that means the store.
func (o *peekFlags) atBroker(s *settings) bool {
	if s.typed["broker"] {
		return s.broker != "" && (s.group != "" || s.spill == "")
	}
	meansStore := s.typed["store"] || s.spill != "" || len(lo.Without(o.States, peek.Waiting)) > 0
	return s.broker != "" && s.group != "" && !meansStore && broker.NoPeek(s.broker) == ""
}

// peeked is a backlog, and how to speak of it.
type peeked struct {
	*peek.Backlog
	peekFlags
	settings *settings
	// name is such as "spill orders". place holds the flags that find it again, and suggest those of its spill.
	name    string
	place   []string
	suggest status.Suggester
}

func openPeek(ctx context.Context, op *opener, o peekFlags) (p *peeked, err error) {
	s := op.settings
	p = &peeked{peekFlags: o, settings: s}
	if !o.atBroker(s) {
		st, sp, err := op.openSpill(ctx)
		if err != nil {
			return nil, err
		}
		if s.typed["broker"] && s.broker != "" {
			op.out.notify("Reading the store, for which -b is not needed. To read at the broker, give -g too.")
		}
		p.name, p.suggest = "spill "+sp.Name, op.suggester(sp.Name)
		p.suggest.OnlySpill = p.suggest.OnlySpill && s.broker == "" // Or a broker in the environment would be read.
		p.place = []string{strings.TrimSpace(strings.TrimPrefix(p.suggest.Command(), "spillway"))}
		p.Backlog, err = peek.InStore(ctx, st, sp.Name)
		return p, err
	}
	if why := broker.NoPeek(s.broker); why != "" {
		return nil, errkind.Usage("nothing was read: %s. Stage the backlog with spillway drain, and then run peek without -b, to read the store", why)
	}
	src, err := op.openSource(ctx, nil)
	if err != nil {
		return nil, err
	}
	if s.typed["spill"] || s.typed["store"] {
		op.out.notify("Reading at the broker, because of -b and -g. To read the store, leave out -b.")
	}
	p.name, p.suggest = "group "+text.Safe(s.group), op.suggester(s.spillName())
	p.place = []string{brokerFlags(s, src), "-g", text.ShellQuote(s.group)}
	p.Backlog, err = peek.AtBroker(src, s.group)
	return p, err
}

func runPeek(ctx context.Context, op *opener, o peekFlags) error {
	decoder, err := op.decoder()
	if err != nil {
		return err
	}
	p, err := openPeek(ctx, op, o)
	if err != nil {
		return err
	}
	collectLessOften()
	q, backlog := o.Query, p.WithDecoder(decoder)
	q.Notify = op.out.notify
	q.Progress = func(read, total int64) { op.out.meter.Update(progress.Step{Verb: "Reading", Done: read, Total: total}) }
	if o.top != "" {
		ranking, err := backlog.Top(ctx, o.top, q)
		if err != nil {
			return err
		}
		next := p.topSteps(ranking)
		return op.out.print(struct {
			*peek.Ranking
			Next []status.Step `json:"next"`
		}{ranking, next}, func(w io.Writer) { p.writeTop(w, ranking); writeSteps(w, next) })
	}
	listing, err := backlog.List(ctx, q)
	if err != nil {
		return err
	}
	next := p.listSteps(listing)
	return op.out.print(struct {
		*peek.Listing
		Steps []status.Step `json:"next"`
	}{listing, next}, func(w io.Writer) { p.writeList(w, listing); writeSteps(w, next) })
}

// words returns the flags that pick the same records again, with where as their expression.
func (p *peeked) words(where string) (words []string) {
	add := func(flag string, values ...string) {
		for _, value := range lo.Compact(values) {
			words = append(words, flag, text.ShellQuote(value))
		}
	}
	words = showEach(p.IDs, quoteID)
	add("-t", p.Topics...)
	add("--partition", showEach(p.Partitions, func(n int32) string { return strconv.Itoa(int(n)) })...)
	add("--state", strings.Join(p.states, ","))
	add("--key", p.key)
	add("--where", where)
	return append(words, p.settings.schemas.words()...)
}

// again suggests another peek at the same backlog.
func (p *peeked) again(why string, words ...string) status.Step {
	return status.Step{Why: why, Command: strings.Join(lo.Compact(slices.Concat([]string{"spillway", "peek"}, p.place, words)), " ")}
}

func (p *peeked) topSteps(r *peek.Ranking) []status.Step {
	if len(r.Top) == 0 || r.Top[0].Where == "" {
		return []status.Step{}
	}
	where := r.Top[0].Where
	if p.Where != "" {
		where = "(" + p.Where + ") && " + where
	}
	return []status.Step{p.again("To list the records of the first value:", p.words(where)...)}
}

func (p *peeked) listSteps(l *peek.Listing) []status.Step {
	steps := []status.Step{}
	if l.Next != (spillway.ID{}) {
		words := append(p.words(p.Where), "--after", quoteID(l.Next))
		for _, flag := range []string{"limit", "sample"} {
			if p.settings.typed[flag] {
				words = append(words, "--"+flag, p.settings.cmd.Flags().Lookup(flag).Value.String())
			}
		}
		steps = append(steps, p.again("For the next page:", words...))
	}
	if r, found := lo.Find(l.Records, func(r peek.Record) bool { return r.State == spillway.Dead || r.HeldBy != spillway.ID{} }); found {
		words := append([]string{"dlq", "show", quoteID(cmp.Or(r.HeldBy, r.ID()))}, p.settings.schemas.words()...)
		steps = append(steps, p.suggest.Step("To see the dead letter, and how to go on:", words...))
	}
	if lo.SomeBy(l.Records, func(r peek.Record) bool { return r.Missed }) {
		steps = append(steps, p.suggest.Step("To see how to deliver the missed records:", "status"))
	}
	if l.Source == "broker" && l.Matched == 0 {
		steps = append(steps, p.suggest.Step("Records that a drain has claimed no longer wait at the broker. If one has run, look in the store:", append([]string{"peek"}, p.words(p.Where)...)...))
	}
	return steps
}
