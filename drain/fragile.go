package drain

import (
	"context"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/errkind"
	"github.com/spillway/spillway/internal/text"
	"github.com/spillway/spillway/source"
)

// checkFragile keeps a drain from having the application stopped, unless the backlog is known to outlive that.
func (r *run) checkFragile(ctx context.Context, queue source.Queue) error {
	fragile, ok := queue.(source.Fragile)
	if !ok {
		return nil
	}
	backlogs, err := fragile.Backlog(ctx, "", r.opts.Topics)
	if err != nil {
		return err
	}
	stops := r.opts.Stop != nil || r.opts.Wait > 0
	for _, topic := range r.opts.Topics {
		backlog, name := backlogs[spillway.Partition{Topic: topic}], text.Safe(topic)
		consumed := backlog.Consumers == nil || *backlog.Consumers > 0
		outlives, unknown := fragile.OutlivesConsumers(ctx, topic)
		danger := "queue " + name + " is auto-delete, so the broker deletes it with its messages when its last consumer leaves"
		switch {
		case ctx.Err() != nil:
			return ctx.Err()
		case unknown != nil && (r.opts.Stop != nil || stops && consumed):
			return errkind.Usage("nothing was stopped or taken: if queue %s is auto-delete, stopping the application deletes it with its messages, and that cannot be checked: %v. "+
				"If you know that it is not, stop the application yourself and leave out --stop-command. Or drain while it runs, without --stop-command or --wait", name, unknown)
		case unknown == nil && !outlives && stops:
			return errkind.Usage("%s. Drain it while the application runs, without --stop-command or --wait", danger)
		case unknown == nil && !outlives:
			r.notify("DO NOT STOP THE APPLICATION until the drain has ended: %s.", danger)
		case stops && consumed && backlog.InFlight == nil:
			r.notify("The unacknowledged messages of queue %s are not measured, so the drain waits only for its consumers to unsubscribe. What they give back later is staged after newer messages.", name)
		}
	}
	return nil
}

// orderAdvice says how to keep the order of a queue that has consumers, and never advises a stop that could delete it.
func orderAdvice(ctx context.Context, queue source.Queue, topic string) string {
	if fragile, ok := queue.(source.Fragile); ok {
		outlives, unknown := fragile.OutlivesConsumers(ctx, topic)
		if unknown != nil {
			return "Before you stop the application, see that the queue is not auto-delete: " + unknown.Error() + "."
		}
		if !outlives {
			return "Leave the application running."
		}
	}
	return "If order matters, stop the application and give --wait."
}

// tellAdvice passes on what the source has newly learned of the queues.
func (r *run) tellAdvice(ctx context.Context, queue source.Queue) {
	warner, ok := queue.(source.Warner)
	if !ok {
		return
	}
	for _, topic := range r.opts.Topics {
		for _, sentence := range warner.Advice(ctx, topic) {
			r.notify("%s", sentence)
		}
	}
}
