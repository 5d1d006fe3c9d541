package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"sync"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/spillway/spillway/internal/progress"
	"github.com/spillway/spillway/internal/store"
	"github.com/spillway/spillway/internal/text"
	"github.com/spillway/spillway/staging"
)

const defaultStore = "spillway.db"

// app is one run of the program: the flags that every command has, and what it has opened.
type app struct {
	args           []string
	stdin          io.Reader
	stdout, stderr io.Writer

	broker, group string
	topics        []string
	store, spill  string
	config        string
	json          bool
	security      securityFlags
	delivery      targetFlags
	observer      observer
	schemas       schemaFlags

	cmd *cobra.Command
	// typed holds the flags that were on the command line, and not only in the environment.
	typed map[string]bool
	// began means that the command line has been understood, and printed that the JSON document is out.
	began, printed bool
	// alone means that the store holds one spill, which a suggested command need not name.
	alone   bool
	meter   *progress.Meter
	closers []io.Closer
	// told holds the messages of notifyOnce. Copies of the app share it.
	told *sync.Map
}

func (a *app) globalFlags(f *pflag.FlagSet) {
	f.SortFlags = false
	f.StringVarP(&a.broker, "broker", "b", "", "the broker's `ADDRESS`: host:port[,...] for Kafka, or rocketmq://, pulsar://, amqp://, redis://, sqs:// or kinesis:// (also --bootstrap-server)")
	f.StringVarP(&a.group, "group", "g", "", "the application's consumer `GROUP`")
	f.StringSliceVarP(&a.topics, "topic", "t", nil, "a `TOPIC`; may repeat, and may be left out where the group has one")
	f.StringVar(&a.store, "store", defaultStore, "the `STORE`: a SQLite file, postgres://user@host/database or mysql://user@host/database")
	f.StringVar(&a.spill, "spill", "", "the spill's `NAME`: by default the group, or the store's only spill")
	f.BoolVar(&a.json, "json", false, "print one JSON document")
	f.StringVar(&a.config, "config", "", "a YAML `FILE` of settings; the environment and the command line override it")
	a.observer.addLogs(f)
	a.security.add(f)
}

// begin runs between the parsing of the command line and the command.
func (a *app) begin(cmd *cobra.Command) error {
	a.cmd, a.typed, a.told = cmd, map[string]bool{}, new(sync.Map)
	cmd.Flags().Visit(func(f *pflag.Flag) { a.typed[f.Name] = true })
	if err := readEnvironment(cmd); err != nil {
		return err
	}
	if err := readConfig(cmd, a.config); err != nil {
		return err
	}
	if err := cmd.ValidateFlagGroups(); err != nil {
		return err
	}
	a.began = true
	outlastReader(cmd)
	if err := a.beginObserving(); err != nil {
		return err
	}
	a.tellRepeatedFlags()
	return nil
}

// given reports whether a flag has been set, in any way.
func (a *app) given(flag string) bool { return a.cmd.Flags().Changed(flag) }

// keep closes c when the command has ended.
func (a *app) keep(c io.Closer) { a.closers = append(a.closers, c) }

func (a *app) close() {
	if a.meter != nil {
		a.meter.Close()
	}
	for _, c := range slices.Backward(a.closers) {
		_ = c.Close() // All that had to be durable was made so before it was reported.
	}
}

// notify tells the person of something while the command runs.
func (a *app) notify(message string) { a.meter.Log("%s", message) }

// notifyOnce is notify for what a command may come across again.
func (a *app) notifyOnce(message string) {
	if _, told := a.told.LoadOrStore(message, true); !told {
		a.notify(message)
	}
}

// print writes the command's result: v with --json, and otherwise what human writes.
func (a *app) print(v any, human func(w io.Writer)) error {
	if a.meter != nil {
		a.meter.Close()
	}
	a.printed = true
	if !a.json {
		human(a.stdout)
		return nil
	}
	b, err := json.Marshal(v)
	if err == nil {
		_, err = fmt.Fprintf(a.stdout, "%s\n", b)
	}
	return err
}

// spillName returns the spill that the flags name, or "" for the store's only one.
func (a *app) spillName() string {
	if a.spill != "" {
		return a.spill
	}
	return a.group
}

// openSpill opens the store, and finds the spill that the flags name.
func (a *app) openSpill(ctx context.Context) (*staging.Store, *store.Spill, error) {
	st, err := a.openStore(ctx)
	if err != nil {
		return nil, nil, err
	}
	sp, err := a.findSpill(ctx, st, a.spillName())
	if errors.Is(err, store.ErrWhichSpill) && len(a.topics) > 0 { // A plain copy bears the name of its topics.
		if copied, errCopy := a.findSpill(ctx, st, store.NameFor("", "", a.topics)); !errors.Is(errCopy, store.ErrNoSpill) {
			return st, copied, errCopy
		}
	}
	if err == nil {
		err = a.checkWholeSpill(ctx, sp)
	}
	return st, sp, err
}

// checkWholeSpill refuses a -t that leaves out one of the spill's topics, where the
// command would send, discard, give back or delete that topic's records all the same.
func (a *app) checkWholeSpill(ctx context.Context, sp *store.Spill) error {
	advice, changes := map[string]string{
		"replay":  `, or choose with --filter 'topic == "NAME"'`,
		"redrive": `, or choose with --where 'topic == "NAME"'`,
		"discard": `, or choose with --where 'topic == "NAME"'`,
		"undo":    "",
		"purge":   "",
	}[a.cmd.Name()]
	if !changes || !a.typed["topic"] || sp.Name == store.NameFor("", "", a.topics) && sp.Group == "" {
		return nil
	}
	snap, err := sp.Snapshot(ctx)
	if err != nil {
		return err
	}
	for _, p := range snap.Partitions {
		if !slices.Contains(a.topics, p.Topic) {
			return usage("spill %s holds records of %s, and -t does not choose among a spill's topics. Leave it out to take them all%s", sp.Name, text.Safe(p.Topic), advice)
		}
	}
	return nil
}

func (a *app) findSpill(ctx context.Context, st *staging.Store, name string) (*store.Spill, error) {
	names, err := st.Spills(ctx)
	if err != nil {
		return nil, err
	}
	a.alone = len(names) == 1
	sp, err := (*store.Store)(st).Spill(ctx, name)
	if err == nil {
		a.security.spill = sp
	}
	return sp, err
}

// suggest returns a command on the spill, ready to paste: words, and then the flags that find the spill.
func (a *app) suggest(spill string, words ...string) string {
	line := append([]string{"spillway"}, words...)
	if !a.alone {
		line = append(line, "--spill", text.ShellQuote(spill))
	}
	if a.typed["store"] {
		line = append(line, "--store", pasteable("store", a.store))
	}
	return strings.Join(append(line, a.typedSettings()...), " ")
}
