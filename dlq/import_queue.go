package dlq

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/samber/lo"

	"github.com/spillway/spillway/drain"
	"github.com/spillway/spillway/internal/errkind"
	"github.com/spillway/spillway/internal/store"
	"github.com/spillway/spillway/internal/text"
	"github.com/spillway/spillway/internal/text/naming"
	"github.com/spillway/spillway/source"
	"github.com/spillway/spillway/staging"
)

// ownGroup is the group that an import creates where a topic has none.
const ownGroup = "spillway"

// QueueOptions are those of [ImportQueues].
type QueueOptions struct {
	ImportOptions
	// Group is the one whose messages are taken, at a [source.Grouped]. A [source.Subscriber]
	// needs none if the topics have one between them; if they have none, it gets one named spillway.
	Group string
	// Confirm, if set, is told in whole sentences what would be taken, before anything is changed. Its error ends the import.
	Confirm func(what string) error
	// Notify hears what a person should know meanwhile.
	Notify func(message string)
}

// ImportQueues makes a dead letter of each message that waits in dead-letter queues, and so takes it from its
// queue. As in a drain, whose result it also returns, a message is acknowledged only once the store has it.
// Whatever an interruption leaves in doubt is imported twice, and is never lost.
func ImportQueues(ctx context.Context, queue source.Queue, s *staging.Store, names []string, opts QueueOptions) (Imported, drain.Result, error) {
	if len(names) == 0 {
		return Imported{}, drain.Result{}, errors.New("no queue is named: give the dead-letter queue with --topic")
	}
	names = slices.Compact(slices.Sorted(slices.Values(names)))
	opts.Spill = store.NameFor(opts.Spill, "", names)
	im, err := newImporter(opts.ImportOptions, text.Safe(text.List(names, 0)))
	if err != nil {
		return Imported{}, drain.Result{}, err
	}
	in := &intake{importer: im, store: store.Of(s), queue: queue, names: names, group: opts.Group}
	if err := in.prepare(ctx, opts.Confirm); err != nil {
		if unknown, ok := errors.AsType[*source.UnknownTopicError](err); ok {
			err = errkind.Errorf(err, "%s", naming.Unknown(ctx, queue.Address(), "topic", unknown.Topic, queue.Topics))
		}
		return Imported{}, drain.Result{}, err
	}
	drained, err := drain.Run(ctx, queue, s, drain.Options{Spill: opts.Spill, Group: in.group, Topics: names, Notify: opts.Notify, Intake: in})
	return im.result, drained, err
}

// intake is a [store.Intake].
type intake struct {
	*importer
	store *store.Store
	queue source.Queue
	names []string
	group string
}

// prepare checks the spill, asks, and then creates the group if there is none.
func (in *intake) prepare(ctx context.Context, confirm func(string) error) error {
	switch sp, err := in.store.Spill(ctx, in.opts.Spill); {
	case errors.Is(err, store.ErrNoSpill):
	case err != nil:
		return err
	case sp.Imported == store.FromQueue && sp.Address != in.queue.Address(): // Its letters go back to the one address that it has.
		return errkind.Errorf(ErrOtherKind, "spill %s came from %s, not from %s: name a new one with --spill", sp.Name, text.Safe(sp.Address), text.Safe(in.queue.Address()))
	default:
		if err := sp.CheckImported(store.FromQueue); err != nil {
			return err
		}
	}
	create, err := in.findGroup(ctx)
	if err != nil {
		return err
	}
	what := fmt.Sprintf("This creates the group %s on %s, and takes through it the messages that the broker still has.", ownGroup, in.detail.From)
	if !create {
		if what, err = in.describe(ctx); err != nil {
			return err
		}
	}
	if confirm != nil {
		if err := confirm(what + lo.Ternary(in.group == "", " Afterwards only the store has them.", " The group will not get them again.")); err != nil {
			return err
		}
	}
	for _, name := range lo.Ternary(create, in.names, nil) {
		if err := in.queue.(source.Subscriber).Subscribe(ctx, ownGroup, name); err != nil {
			return err
		}
	}
	return nil
}

// findGroup fills in the group where the broker can tell, and reports whether it is still to be created.
func (in *intake) findGroup(ctx context.Context) (create bool, err error) {
	subscriber, lists := in.queue.(source.Subscriber)
	switch _, grouped := in.queue.(source.Grouped); {
	case !grouped && in.group != "":
		return false, errkind.Usage("the queues at %s have no groups: leave out --group", in.queue.Address())
	case grouped && !lists && in.group == "":
		return false, errkind.Usage("at %s, an import takes the messages of a group: name it with --group", in.queue.Address())
	case !lists || in.group != "":
		return false, nil
	}
	var groups []string
	for _, name := range in.names {
		some, err := subscriber.Subscriptions(ctx, name)
		if err != nil {
			return false, err
		}
		groups = lo.Union(groups, some)
	}
	if len(groups) > 1 && !slices.Contains(groups, ownGroup) {
		return false, errkind.Usage("%s has the groups %s: name the one whose messages to take with --group", in.detail.From, text.Safe(text.List(groups, 10)))
	}
	if in.group = ownGroup; len(groups) == 1 {
		in.group = groups[0]
	}
	return len(groups) == 0, nil
}

func (in *intake) describe(ctx context.Context) (string, error) {
	var waiting int64
	from := in.detail.From
	if grouped, ok := in.queue.(source.Grouped); ok {
		backlogs, err := grouped.Backlog(ctx, in.group, in.names)
		if err != nil {
			return "", err
		}
		waiting = lo.SumBy(lo.Values(backlogs), func(b source.Backlog) int64 { return b.Ready + lo.FromPtr(b.InFlight) })
		from = "the backlog of " + text.Safe(in.group) + " on " + from
	} else {
		for _, name := range in.names {
			n, err := in.queue.Waiting(ctx, name)
			if err != nil {
				return "", err
			}
			waiting += n
		}
	}
	return fmt.Sprintf("This takes about %s out of %s at %s.", text.Plural(waiting, "message"), from, text.Safe(in.queue.Address())), nil
}

func (in *intake) Open(ctx context.Context) (*store.Spill, error) {
	if in.Desk == nil {
		if err := in.open(ctx, in.store, store.FromQueue, in.queue.Address()); err != nil {
			return nil, err
		}
	}
	return in.spill, nil
}

func (in *intake) Add(ctx context.Context, lock store.Lock, batches []store.Batch, also func(*store.Tx)) (int64, error) {
	before := in.result.Letters
	if err := in.add(ctx, lock.Worker, batches, nil, also); err != nil {
		return 0, err
	}
	for _, b := range batches {
		if b.Lost {
			in.result.Lost += b.Len()
		}
	}
	return in.result.Letters - before, nil
}
