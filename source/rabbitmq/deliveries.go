package rabbitmq

import (
	"fmt"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/spillway/spillway/internal/text"
)

const (
	// aloneFrom is the count of requeues from which messages are taken one at a time.
	// One is not enough, or every crash would slow the next drain down for a whole batch.
	aloneFrom = 2
	// assumedLimit stands for the delivery limit of a queue that does not tell its own.
	assumedLimit = 3
	// maxFailedAlone is how many reads of one message may fail.
	maxFailedAlone = 2
	// returnsWithin outlasts the heartbeats by which a broker notices a lost connection, and takes its messages back.
	returnsWithin = 2 * time.Minute
)

// deliveries keeps our retries from using up a message's deliveries. A quorum queue counts each time that a
// message goes back, and past its delivery limit drops it, or dead-letters it. It delivers such messages first,
// so the count of one tells of those that follow, also where another process has requeued them.
type deliveries struct {
	// limit is how often a message may go back, if known is set. A classic queue is unlimited.
	limit            int64
	known, unlimited bool
	// requeues is how often the queue's next message is thought to have gone back.
	requeues int64
	// outstanding counts the messages that went back and have not come again. Until they have, or
	// outstandingUntil has passed, the fresh messages that overtake them tell nothing of their count.
	outstanding      int
	outstandingUntil time.Time
	// lastRequeued means that the last batch went back, and failedAlone counts the failed reads of one message.
	lastRequeued bool
	failedAlone  int
	// refusal is why no more is read.
	refusal error
}

// setLimit takes the limit from the management API's answer, which is empty where there was none.
func (d *deliveries) setLimit(q details) {
	d.unlimited, d.known = q.Type == "classic", false
	for _, setting := range append(q.Setting("delivery-limit"), q.DeliveryLimit) {
		if n, ok := setting.(float64); ok && n >= 0 && (!d.known || int64(n) < d.limit) {
			d.limit, d.known = int64(n), true
		}
	}
}

// alone reports whether the next message must be taken by itself, so that no other message's fault can send it back.
func (d *deliveries) alone() bool {
	return !d.unlimited && (d.lastRequeued || d.requeues >= aloneFrom || d.known && d.requeues >= d.limit)
}

// staged notes a batch that the store has.
func (d *deliveries) staged(b *batch, now time.Time) {
	d.lastRequeued = false
	if d.failedAlone > 0 && b.maxRequeues < d.requeues && now.Before(d.outstandingUntil) {
		return // These have overtaken the message that failed, which would have a higher count.
	}
	d.outstanding -= b.redelivered
	if b.redelivered > 0 {
		d.outstandingUntil, d.failedAlone = now.Add(returnsWithin), 0
	}
	if d.outstanding > 0 && now.Before(d.outstandingUntil) {
		d.requeues = max(d.requeues, b.lastRequeues)
		return
	}
	d.requeues, d.outstanding, d.failedAlone = b.lastRequeues, 0, 0
}

// requeued notes a batch that the broker has taken back, and sets the refusal if another try would be one too many.
func (d *deliveries) requeued(b *batch, cause string, now time.Time) {
	d.outstanding, d.outstandingUntil = max(d.outstanding, b.sent), now.Add(returnsWithin)
	d.requeues, d.lastRequeued = max(d.requeues, b.maxRequeues)+1, true
	if b.want == 1 {
		d.failedAlone++
	}
	atLimit := d.known && d.requeues >= d.limit || !d.known && b.want == 1 && d.requeues >= assumedLimit
	if d.unlimited || !atLimit && d.failedAlone < maxFailedAlone {
		return
	}
	message, limit := "its first message", "20 by default since RabbitMQ 4"
	if b.first != nil {
		message += ", with " + b.first.String() + ","
	}
	if d.known {
		limit = text.Count(d.limit) + " here"
	}
	fate := "The queue still holds it, and what is staged is safe"
	if d.known && d.requeues > d.limit {
		fate = "IT MAY BE LOST, unless the queue has a dead-letter exchange"
	}
	// The cause is only text, so that nobody takes this for an outage and tries again.
	d.refusal = fmt.Errorf("%s went back to the queue again (%s), and no more is tried: a quorum queue drops a message that goes back more often than its delivery limit (%s). %s. "+
		"Each new run spends more of its deliveries, so first mend the connection, or give the queue a policy with a dead-letter-exchange or a higher delivery-limit",
		message, cause, limit, fate)
}

// requeuesOf returns how often a quorum queue has taken a message back.
func requeuesOf(d *amqp.Delivery) int64 {
	if !d.Redelivered { // The header is then a copy from another queue.
		return 0
	}
	n, _ := d.Headers["x-delivery-count"].(int64)
	return n
}
