// Package watch looks after many consumer groups, for good. It measures them at intervals, diagnoses one that
// falls behind, tells of that once and of its end once, and can copy a backlog into the store before it expires.
// It changes nothing at the broker.
//
// Any number of watchers may share a store. Each measures, and one at a time tells about a group and protects it.
package watch

import (
	"cmp"
	"context"
	"sync"
	"time"

	"github.com/spillway/spillway/internal/errkind"
	"github.com/spillway/spillway/internal/store"
	"github.com/spillway/spillway/internal/text"
	"github.com/spillway/spillway/source"
	"github.com/spillway/spillway/staging"
)

// DefaultEvery is the time between two rounds.
const DefaultEvery = 30 * time.Second

const (
	shortestEvery = 100 * time.Millisecond
	longestEvery  = time.Hour
	// behindRounds is how many rounds a record may wait, unless [Options.Behind] is set.
	behindRounds = 4
	// A record may wait for at least rareCommits, which is more than the 30 s between the commits of
	// Kafka Streams; or for usualCommits where the group has no consumer.
	rareCommits, usualCommits = 40 * time.Second, 10 * time.Second
)

// Options say what to watch, and whom to tell. The functions may be nil.
type Options struct {
	// Groups are names in which * stands for any text. None means all. Those that match Except are left out.
	Groups, Except []string
	// Topics narrow each group to those of its topics. On a broker without groups they are the queues
	// to watch, and take the place of Groups.
	Topics []string
	// Every is the time from the start of one round to that of the next; zero for [DefaultEvery].
	Every time.Duration
	// Behind is how long a record may wait before its group is behind. Zero is four rounds, but at
	// least 40 s, or 10 s for a group without consumers.
	Behind time.Duration
	// ProtectAt, if above 0, is the share of retention at which a backlog is copied into the group's
	// spill: 0.6 is 60%. See [drain.Protect].
	ProtectAt float64
	// MaxStore bounds the bytes of those copies, for all groups together. Zero is [DefaultMaxStore], and a negative value no limit.
	MaxStore int64
	// Pack and PackTo keep those copies in packs, as in [drain.Options]. A spill that exists keeps its own layout.
	Pack   bool
	PackTo string
	// Flags end each spillway command that a notice suggests, as in [lag.Options].
	Flags string
	// Tell delivers a notice to a person. It is called for one notice at a time, beside the
	// watching, and again until it succeeds, also after a restart.
	Tell func(context.Context, Notice) error
	// Noticed is called once for each notice, when that is made.
	Noticed func(Notice)
	// Progress is called after each round, and whenever a group's state has changed.
	Progress func(Round)
	// Notify hears of the watcher's own troubles, and of what it cannot measure.
	Notify func(message string)

	// sample replaces how long a diagnosis watches a group.
	sample time.Duration
}

// Round is the state of all the groups after a round.
type Round struct {
	// Number counts the rounds from 1, and Took is how long the last one took to measure.
	Number int
	Took   time.Duration
	// Err is why it measured no group.
	Err error
	// Groups are in order, the worst first.
	Groups []Group
}

func (o *Options) check(src source.Source) error {
	o.Every = cmp.Or(o.Every, DefaultEvery)
	o.Flags = cmp.Or(o.Flags, "-b "+text.ShellQuote(src.Address()))
	o.sample = cmp.Or(o.sample, diagnosisSample)
	switch {
	case o.Every < shortestEvery || o.Every > longestEvery:
		return errkind.Usage("--every must be from %s to %s", text.Duration(shortestEvery), text.Duration(longestEvery))
	case o.Behind < 0:
		return errkind.Usage("--behind must be above 0")
	}
	return o.checkProtection(src)
}

// patience is how long a record of a group may wait. consumers is nil if not known.
func (o *Options) patience(consumers *int) time.Duration {
	least := rareCommits
	if consumers != nil && *consumers == 0 {
		least = usualCommits
	}
	return cmp.Or(o.Behind, max(behindRounds*o.Every, least))
}

// watcher is one run. Only the goroutine of Run touches its fields: what takes time runs
// in the background, and hands back a function that applies its result.
type watcher struct {
	Options
	src     source.Source
	staging *staging.Store
	store   *store.Store
	chooser chooser
	cluster string

	// groups is by name. broker stands for the broker itself, so that one watcher tells when that is away.
	groups map[string]*group
	broker *group
	round  Round

	sharing
	sending
	measuring bool
	// diagnosing and protecting count the groups for which that is under way.
	diagnosing, protecting int
	// said holds the last message on each subject, so that none is repeated.
	said map[string]string

	results chan func()
	tasks   sync.WaitGroup
}

// Run watches until ctx ends, and returns its error. It fails only at the start: after that it
// waits for a broker or a store that is away, and tells of that.
func Run(ctx context.Context, src source.Source, st *staging.Store, o Options) error {
	w, err := newWatcher(ctx, src, st, o)
	if err != nil {
		return err
	}
	ctx, stop := context.WithCancel(ctx)
	defer w.leave()
	defer stop()
	if err := w.firstRound(ctx); err != nil {
		return err
	}
	ticker := time.NewTicker(w.Every)
	defer ticker.Stop()
	for {
		w.act(ctx)
		for changed := false; !changed; {
			select {
			case <-ctx.Done():
				return ctx.Err()
			case <-ticker.C:
				w.startRound(ctx)
			case apply := <-w.results:
				apply()
				changed = len(w.results) == 0
			}
		}
	}
}

func newWatcher(ctx context.Context, src source.Source, st *staging.Store, o Options) (w *watcher, err error) {
	if err := o.check(src); err != nil {
		return nil, err
	}
	w = &watcher{Options: o, src: src, staging: st, store: store.Of(st), groups: map[string]*group{}, said: map[string]string{}, results: make(chan func(), 64)}
	if w.chooser, err = newChooser(src, o); err != nil {
		return nil, err
	}
	if err := w.checkPlace(ctx); err != nil {
		return nil, err
	}
	if cluster, ok := src.(source.Cluster); ok {
		if w.cluster, err = cluster.ClusterID(ctx); err != nil {
			return nil, err
		}
	}
	w.cluster = cmp.Or(w.cluster, src.Address())
	w.broker = w.newGroup("")
	return w, w.join(ctx)
}

// inBackground runs work, and then the function that it returns in the goroutine of Run.
func (w *watcher) inBackground(work func() (apply func())) {
	w.tasks.Go(func() { w.results <- work() })
}

// act does all that follows from what is known now.
func (w *watcher) act(ctx context.Context) {
	now := time.Now()
	w.take(ctx)
	w.judgeBroker(now)
	groups := w.worstFirst()
	w.protect(ctx, groups)
	for _, g := range groups {
		if g.Watched {
			w.diagnose(ctx, g, now)
			w.judge(ctx, g, now)
		}
	}
	w.save(ctx)
	w.send(ctx)
	if w.Progress != nil && ctx.Err() == nil {
		round := w.round
		for _, g := range w.worstFirst() {
			if !g.gone {
				round.Groups = append(round.Groups, g.Group)
			}
		}
		w.Progress(round)
	}
}

// sayOver ends a subject with a last message, if anything has been said on it.
func (w *watcher) sayOver(subject, message string) {
	if w.said[subject] != "" {
		w.say(subject, message)
		w.say(subject, "")
	}
}

// say passes a message on, unless it was the last one on its subject. An empty one only ends the subject.
func (w *watcher) say(subject, message string) {
	if w.Notify != nil && message != "" && w.said[subject] != message {
		w.Notify(message)
	}
	w.said[subject] = message
	if message == "" {
		delete(w.said, subject)
	}
}
