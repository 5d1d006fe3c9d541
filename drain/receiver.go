package drain

import (
	"context"
	"time"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/store"
	"github.com/spillway/spillway/source"
)

// consumersEvery is how often a drain looks for a consumer that has come since its start.
const consumersEvery = time.Second

// receiver gives the batches of one queue. There is one implementation for each
// protocol: [source.Queue], [source.Grouped] and [source.Lender].
type receiver interface {
	// beginTurn is called each time that the drain starts to take from the queue.
	beginTurn(ctx context.Context)
	// next returns up to limit messages that are not staged yet. Unless the run follows,
	// none means the end. The batch's leftAtLeast holds even with an error.
	next(ctx context.Context, p *store.Partition, limit int) (batch, error)
	// count asks the broker how many messages the queue holds.
	count(ctx context.Context) (brokerCount, error)
	// release lets the application, or another drain, at the queue until the next batch.
	release()
	// endByCount is called if the drain has taken as many as were counted, and ends without finding the queue empty.
	endByCount()
	// close is called once, as the run ends.
	close(ctx context.Context)
}

// batch is messages that the broker delivers again unless they are acknowledged.
type batch struct {
	records []spillway.Record
	// acknowledge must be called only once the records are committed to the store.
	acknowledge func(context.Context) error
	// leftAtLeast raises the number of messages that are still to take, these included, where the broker's count is too low.
	leftAtLeast int64
}

// openReceivers chooses the protocol. resumed means that the spill is older than this run.
func (q *queueRun) openReceivers(ctx context.Context, resumed bool) (err error) {
	shared := new(groupShared)
	for _, s := range q.states {
		switch queue := q.queue.(type) {
		case source.Grouped:
			s.receiver = newGroupReceiver(s, queue, shared)
		case source.Lender:
			if s.receiver, err = newLenderReceiver(ctx, s, queue, resumed); err != nil {
				return err
			}
		default:
			s.receiver = &plainReceiver{baseReceiver: baseReceiver{s}}
		}
	}
	return nil
}

func (q *queueRun) releaseReceivers() {
	for _, s := range q.states {
		s.receiver.release()
	}
}

func (q *queueRun) closeReceivers(ctx context.Context) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), grace)
	defer cancel()
	for _, s := range q.states {
		s.receiver.close(ctx)
	}
	q.releaseReceivers()
}

// baseReceiver has the defaults of a [receiver].
type baseReceiver struct{ *queueState }

func (b baseReceiver) beginTurn(ctx context.Context) { b.countBefore(ctx) }
func (baseReceiver) release()                        {}
func (baseReceiver) endByCount()                     {}
func (baseReceiver) close(context.Context)           {}

// plainReceiver receives from a [source.Queue] that is no more than that.
type plainReceiver struct {
	baseReceiver
	// retrying means that the last Receive failed, so that a look for consumers would only delay the next.
	retrying bool
}

func (r *plainReceiver) next(ctx context.Context, _ *store.Partition, limit int) (batch, error) {
	if !r.retrying {
		r.lookForConsumers(ctx)
	}
	records, acknowledge, err := r.queue.Receive(ctx, r.topic, limit)
	r.retrying = err != nil
	return r.track(records, acknowledge), err
}

func (r *plainReceiver) count(ctx context.Context) (brokerCount, error) {
	c, err := r.countBacklog(ctx)
	if err == nil { // What is in flight may come from statistics that are seconds older.
		c.held, err = r.queue.Waiting(ctx, r.topic)
	}
	return c, err
}

// lookForConsumers finds an application that comes and goes between the two counts, as one does that keeps crashing.
// It looks twice, since the first look may find the drain's own last subscription.
func (r *plainReceiver) lookForConsumers(ctx context.Context) {
	if _, counts := r.queue.(source.Counter); !counts || r.shared || time.Since(r.consumersCounted) < consumersEvery {
		return
	}
	if r.countNow(ctx).consumers > 0 && sleep(ctx, poll) == nil {
		r.shared = r.countNow(ctx).consumers > 0
	}
	r.consumersCounted = time.Now()
}
