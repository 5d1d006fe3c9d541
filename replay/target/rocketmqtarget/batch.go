package rocketmqtarget

import (
	"context"
	"slices"
	"sync"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/replay/target"
)

const (
	batchSize = 500
	// requestBytes keeps a request of several messages well within a broker's usual limit of 4 MiB.
	requestBytes = 256 << 10
	// A message with more properties than batchedProperties goes alone, since the broker adds its own.
	batchedProperties = 16 << 10
)

// BatchSize is how many records a call should hold.
func (*Target) BatchSize() int { return batchSize }

// outgoing is a message, and where its outcome goes.
type outgoing struct {
	message
	err *error
}

// DeliverBatch sends each queue's messages in as few requests as it can, and to all the queues at once.
func (t *Target) DeliverBatch(ctx context.Context, batch []*target.Delivery) []error {
	routes, err := t.routes(ctx)
	if err != nil {
		return slices.Repeat([]error{t.failure(err)}, len(batch))
	}
	errs, queues := make([]error, len(batch)), map[destination][]outgoing{}
	for i, d := range batch {
		m, err := encode(d)
		if err != nil {
			errs[i] = spillway.Rejected.Wrap(err)
			continue
		}
		to, err := routes.destination(m.hash)
		if err != nil {
			errs[i] = t.failure(err)
			continue
		}
		queues[to] = append(queues[to], outgoing{m, &errs[i]})
	}
	var sending sync.WaitGroup
	for to, messages := range queues {
		sending.Go(func() { t.sendAll(ctx, to, messages) })
	}
	sending.Wait()
	return errs
}

// sendAll keeps the messages' order: after a failure that is not one message's own, it sends no more.
func (t *Target) sendAll(ctx context.Context, to destination, messages []outgoing) {
	for alone := 0; len(messages) > 0; {
		var body []byte
		n := 0
		for _, m := range messages { // A batch has one system flag.
			if alone > 0 || m.system != 0 || len(m.properties) > batchedProperties || len(body)+m.size() > requestBytes {
				break
			}
			body, n = m.appendTo(body), n+1
		}
		var err error
		if n > 1 {
			err = t.send(ctx, to, message{body: body}, true)
		} else {
			n, alone, err = 1, max(0, alone-1), t.send(ctx, to, messages[0].message, false)
		}
		switch rejected := err != nil && spillway.ClassOf(err) == spillway.Rejected; {
		case rejected && n > 1: // The broker has stored none, and may take each by itself.
			n, alone = 0, n
		case err != nil && !rejected:
			n = len(messages)
		}
		for _, m := range messages[:n] {
			*m.err = err
		}
		messages = messages[n:]
	}
}
