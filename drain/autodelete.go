package drain

import (
	"context"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/errkind"
	"github.com/spillway/spillway/internal/text"
	"github.com/spillway/spillway/source"
)

// checkAutoDelete keeps a drain from having the application stopped, unless the backlog is known to outlive that.
func (q *queueRun) checkAutoDelete(ctx context.Context) error {
	queue, ok := q.queue.(source.Fragile)
	if !ok {
		return nil
	}
	backlogs, err := queue.Backlog(ctx, "", q.opts.Topics)
	if err != nil {
		return err
	}
	stops := q.opts.Stop != nil || q.opts.Wait > 0
	for _, topic := range q.opts.Topics {
		backlog, name := backlogs[spillway.Partition{Topic: topic}], text.Safe(topic)
		consumed := backlog.Consumers == nil || *backlog.Consumers > 0
		outlives, unknown := queue.OutlivesConsumers(ctx, topic)
		danger := "queue " + name + " is auto-delete, so the broker deletes it with its messages when its last consumer leaves"
		switch {
		case ctx.Err() != nil:
			return ctx.Err()
		case unknown != nil && (q.opts.Stop != nil || stops && consumed):
			return errkind.Usage("nothing was stopped or taken: if queue %s is auto-delete, stopping the application deletes it with its messages, and that cannot be checked: %v. "+
				"If you know that it is not, stop the application yourself and leave out --stop-command. Or drain while it runs, without --stop-command or --wait", name, unknown)
		case unknown == nil && !outlives && stops:
			return errkind.Usage("%s. Drain it while the application runs, without --stop-command or --wait", danger)
		case unknown == nil && !outlives:
			q.notify("DO NOT STOP THE APPLICATION until the drain has ended: %s.", danger)
		case stops && consumed && backlog.InFlight == nil:
			q.notify("The unacknowledged messages of queue %s are not measured, so the drain waits only for its consumers to unsubscribe. What they give back later is staged after newer messages.", name)
		}
	}
	return nil
}

// orderAdvice says how to keep the order of a queue that has consumers, and never advises a stop that could delete it.
func (q *queueRun) orderAdvice(ctx context.Context, topic string) string {
	if queue, ok := q.queue.(source.Fragile); ok {
		outlives, unknown := queue.OutlivesConsumers(ctx, topic)
		if unknown != nil {
			return "Before you stop the application, see that the queue is not auto-delete: " + unknown.Error() + "."
		}
		if !outlives {
			return "Leave the application running."
		}
	}
	return "If order matters, stop the application and give --wait."
}
