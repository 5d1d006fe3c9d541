package drain

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/samber/lo"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/errkind"
	"github.com/spillway/spillway/internal/text"
	"github.com/spillway/spillway/internal/text/naming"
	"github.com/spillway/spillway/source"
)

// check checks the options against the broker, and adds each queue with the number of messages that wait in it.
func (q *queueRun) check(ctx context.Context) error {
	if q.opts.IfExpired != "" || q.opts.IfTruncated != "" {
		return errkind.Usage("--if-expired and --if-truncated decide about records that are staged and not claimed, and at %s a drain claims each as it stages it: leave them out", q.address)
	}
	if grouped, ok := q.queue.(source.Grouped); ok {
		return q.checkGrouped(ctx, grouped)
	}
	o := q.opts
	cannotWait, errWait := q.cannotWait(ctx)
	for _, option := range []struct {
		flag string
		set  bool
	}{
		{"--group", o.Group != ""}, {"--from", o.From.kind != unset}, {"--until", o.Until.kind != unset},
		{"--partition", len(o.Partitions) > 0}, {"--copy-only", o.CopyOnly}, {"--wait", cannotWait},
	} {
		if option.set {
			return errkind.Usage("%s does not work with %s: a queue has no groups or offsets, and reading a message takes it. Leave it out", option.flag, q.address)
		}
	}
	if len(o.Topics) == 0 {
		return errkind.Usage("spill %s has no queue yet: name one with --topic", o.Spill)
	}
	known, unlisted := q.queue.Topics(ctx) // Some brokers count a queue that they cannot list.
	for _, topic := range o.Topics {
		if unlisted == nil && !slices.Contains(known, topic) {
			return naming.Unknown(ctx, q.address, "topic", topic, q.queue.Topics)
		}
		n, err := q.queue.Waiting(ctx, topic)
		if err != nil {
			return err
		}
		q.addQueue(topic, n)
	}
	if errWait != nil { // Only here, since the checks above say more of a queue that is not there.
		return errWait
	}
	if err := q.checkAutoDelete(ctx); err != nil {
		return err
	}
	q.tellAdvice(ctx)
	return q.checkLender(ctx)
}

// tellOfConsumers warns that a drain does not get what the application takes meanwhile.
func (q *queueRun) tellOfConsumers(ctx context.Context) {
	counter, ok := q.queue.(source.Counter)
	if _, grouped := q.queue.(source.Grouped); grouped || !ok { // Nothing is taken while a group has a consumer.
		return
	}
	backlogs, err := counter.Backlog(ctx, "", q.opts.Topics)
	if err != nil && ctx.Err() == nil {
		q.notify("Whether the application still consumes %s was not checked: %s.", listOf(q.opts.Topics), err)
	}
	for _, topic := range q.opts.Topics {
		if n := lo.FromPtr(backlogs[spillway.Partition{Topic: topic}].Consumers); n > 0 {
			q.notify("Queue %s has %s. The drain shares the messages with the application, and cannot take those that it holds. %s",
				text.Safe(topic), text.Plural(int64(n), "live consumer"), q.orderAdvice(ctx, topic))
		}
	}
}

// checkGrouped is check for a queue with groups. Without topics, it takes those that have the group.
func (q *queueRun) checkGrouped(ctx context.Context, queue source.Grouped) (err error) {
	o := &q.opts
	if o.Group == "" || o.CopyOnly || o.From.kind != unset || o.Until.kind != unset || len(o.Partitions) > 0 {
		return errkind.Usage("at %s, a drain takes a group's messages from the oldest on, and cannot copy without consuming. Give --group, and leave out --copy-only, --from, --until and --partition", q.address)
	}
	topics, named := o.Topics, len(o.Topics) > 0
	if !named {
		if topics, err = queue.Topics(ctx); err != nil {
			return err
		}
	}
	backlogs, err := queue.Backlog(ctx, o.Group, topics)
	if missing, ok := errors.AsType[*source.UnknownTopicError](err); ok {
		return naming.Unknown(ctx, q.address, "topic", missing.Topic, queue.Topics)
	} else if err != nil {
		return err
	}
	for _, topic := range topics {
		c, ok := sumBacklogs(topic, backlogs)
		if !ok && named {
			return errkind.Usage("%s has no group %s: leave out that --topic", text.Safe(topic), text.Safe(o.Group))
		} else if !ok {
			continue
		}
		s := q.addQueue(topic, c.ready+c.inFlight)
		if c.consumers == 0 && o.Stop == nil {
			s.precounted = &c
		}
		if c.partial {
			q.uncounted = true
			q.notify("At least %s wait in %s. The rest were not counted, since that takes reading them.", text.Plural(c.ready, "record"), text.Safe(topic))
		}
		if c.consumers > 0 && s.left > 0 && o.Stop == nil {
			q.notify("The group has %s on %s. Nothing is taken until it has none.", text.Plural(int64(c.consumers), "live consumer"), text.Safe(topic))
		}
		if !named {
			o.Topics = append(o.Topics, topic)
		}
	}
	q.tellAdvice(ctx)
	return nil
}

// checkLender passes on a lender's warnings. It refuses a spill from another address, since queues have only names to tell them apart.
func (q *queueRun) checkLender(ctx context.Context) error {
	lender, ok := q.queue.(source.Lender)
	if !ok {
		return nil
	}
	if q.spill != nil && q.spill.Address != q.address {
		return errkind.Usage("spill %s came from %s, not from %s: name a new one with --spill", q.spill.Name, text.Safe(q.spill.Address), text.Safe(q.address))
	}
	for _, topic := range q.opts.Topics {
		terms, err := lender.Terms(ctx, topic)
		if err != nil {
			return err
		}
		for _, warning := range terms.Warnings {
			q.notify("%s", warning)
		}
	}
	return nil
}

// inUse reports whether the application has a consumer on the queues, or holds messages of
// theirs. counted is false for a broker that does not count consumers, or has groups to do so by.
func (q *queueRun) inUse(ctx context.Context) (inUse, counted bool, err error) {
	counter, ok := q.queue.(source.Counter)
	if _, grouped := q.queue.(source.Grouped); grouped || !ok {
		return false, false, nil
	}
	backlogs, err := counter.Backlog(ctx, "", q.opts.Topics)
	for _, b := range backlogs {
		if _, lends := q.queue.(source.Lender); lends || b.Consumers != nil { // A lender's consumers show only by what they hold.
			inUse, counted = inUse || lo.FromPtr(b.Consumers) > 0 || lo.FromPtr(b.InFlight) > 0, true
		}
	}
	return inUse, counted, err
}

// cannotWait reports whether Wait is set, and there is no telling when the consumers have left.
func (q *queueRun) cannotWait(ctx context.Context) (bool, error) {
	if q.opts.Wait == 0 {
		return false, nil
	}
	_, counted, err := q.inUse(ctx)
	return !counted && err == nil, err
}

// awaitConsumers waits, for as long as Wait allows, until the application has left the queues, and counts
// them again. What it held goes back to their heads then, and would be staged after any message taken sooner.
func (q *queueRun) awaitConsumers(ctx context.Context) (gone bool, err error) {
	if q.opts.Wait == 0 {
		return true, nil
	}
	for ends, told := time.Now().Add(q.opts.Wait), false; ; told = true {
		var inUse, counted bool
		if err := q.retry(ctx, func() (err error) {
			inUse, counted, err = q.inUse(ctx)
			return err
		}); err != nil || !counted {
			return err == nil, err
		}
		switch {
		case !inUse:
			return true, q.retry(ctx, func() error { return q.recount(ctx) })
		case !time.Now().Before(ends):
			q.blocked = BlockedLiveMembers
			return false, nil
		case !told:
			q.notify("Waiting up to %s for the application to leave %s.", text.Duration(q.opts.Wait), listOf(q.opts.Topics))
		}
		q.note(WaitingForMembers, "waiting for the consumers to leave")
		if err := sleep(ctx, poll); err != nil {
			return false, err
		}
	}
}

func (q *queueRun) recount(ctx context.Context) (err error) {
	for _, s := range q.states {
		if s.left, err = q.queue.Waiting(ctx, s.topic); err != nil {
			return err
		}
	}
	return nil
}

// tellAdvice passes on what the source has newly learned of the queues.
func (q *queueRun) tellAdvice(ctx context.Context) {
	warner, ok := q.queue.(source.Warner)
	if !ok {
		return
	}
	for _, topic := range q.opts.Topics {
		for _, sentence := range warner.Advice(ctx, topic) {
			q.notify("%s", sentence)
		}
	}
}
