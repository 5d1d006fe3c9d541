package pulsarconn

import (
	"context"
	"crypto/rand"
	"math"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/apache/pulsar-client-go/pulsar"
	"github.com/apache/pulsar-client-go/pulsar/crypto"

	"github.com/spillway/spillway/internal/broker/adapter"
)

// Entry is what the broker stores and forgets as one: a message, or a batch of them.
type Entry struct {
	Ledger, Number int64
	// Messages leaves out those of a batch that the broker knows to be acknowledged.
	Messages []pulsar.Message

	size  int
	frame frame
	// unread is why the library could not read the entry, and empty what it says if it is an empty message.
	unread string
	empty  *Summary
	// compressedEmpty means that the payload is empty, whatever the library gives.
	compressedEmpty bool
}

// ID acknowledges the whole entry, whether or not the broker keeps track of the parts of batches.
func (e *Entry) ID() pulsar.MessageID {
	if len(e.Messages) > 0 && e.Messages[0].ID().BatchSize() <= 1 {
		return e.Messages[0].ID() // That of a chunked message covers every chunk.
	}
	return pulsar.NewMessageID(e.Ledger, e.Number, -1, 0)
}

// Receiver is a consumer of one partition that receives whole entries, and acknowledges nothing by itself.
// It does not reconnect: that could create a subscription, or join consumers that have come back.
// It gives messages back only by leaving, since a request to redeliver would count toward the application's dead-letter limit.
type Receiver struct {
	pulsar.Consumer
	client *Client
	name   string
	wake   chan struct{}
	// connected ends when the broker has dropped the consumer, or the connection is lost.
	connected context.Context
	drop      context.CancelFunc
	// held was received, and waits for the unread entries before it.
	held pulsar.Message
	// latest is the frame that the library is reading, or has read last.
	latest atomic.Pointer[frame]

	mu      sync.Mutex
	entries []*Entry
}

// Subscribe joins the subscription, and creates it and the topic if the broker allows that: make sure of them first.
func (c *Client) Subscribe(ctx context.Context, o pulsar.ConsumerOptions) (*Receiver, error) {
	r := &Receiver{client: c, name: "spillway-" + rand.Text()[:8], wake: make(chan struct{}, 1)}
	r.connected, r.drop = context.WithCancel(context.Background())
	o.Name, o.Interceptors, o.AckWithResponse, o.MaxReconnectToBroker = r.name, pulsar.ConsumerInterceptors{interceptor{r}}, true, new(uint(0))
	o.MessageChannel = make(chan pulsar.ConsumerMessage, min(o.ReceiverQueueSize, 100))
	// The library acknowledges the chunks that expire, even where the rest only wait for room in a consumer that is not being read.
	o.ExpireTimeOfIncompleteChunk = math.MaxInt64
	o.Decryption = &pulsar.MessageDecryptionInfo{ConsumerCryptoFailureAction: crypto.ConsumerCryptoFailureActionConsume}
	c.receivers.Store(r.name, r)
	var err error
	r.Consumer, err = Call(ctx, c, func() (pulsar.Consumer, error) {
		defer c.receivers.Delete(r.name)
		return c.Client.Subscribe(o)
	}, pulsar.Consumer.Close)
	if err != nil {
		r.drop()
	}
	return r, err
}

// Close leaves the subscription. Once dropped it does not wait, since the library may still await an answer that never comes.
func (r *Receiver) Close() {
	defer r.drop()
	if r.connected.Err() != nil {
		go r.Consumer.Close()
		return
	}
	r.Consumer.Close()
}

// interceptor sees all the messages of an entry before the first can be received, which is how the entry's end is known.
type interceptor struct{ *Receiver }

func (interceptor) OnAcknowledge(pulsar.Consumer, pulsar.MessageID)        {}
func (interceptor) OnNegativeAcksSend(pulsar.Consumer, []pulsar.MessageID) {}
func (i interceptor) BeforeConsume(m pulsar.ConsumerMessage) {
	e := Entry{Ledger: m.ID().LedgerID(), Number: m.ID().EntryID()}
	_, e.compressedEmpty = i.client.compressedEmpties.LoadAndDelete([2]int64{e.Ledger, e.Number})
	i.arrived(e)
}

func (r *Receiver) arrived(e Entry) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if n := len(r.entries); n == 0 || r.entries[n-1].Ledger != e.Ledger || r.entries[n-1].Number != e.Number {
		r.entries = append(r.entries, &Entry{Ledger: e.Ledger, Number: e.Number})
	}
	last := r.entries[len(r.entries)-1]
	last.size, last.unread, last.empty, last.compressedEmpty = last.size+1, e.unread, e.empty, e.compressedEmpty
	if f := r.latest.Load(); f != nil {
		last.frame = *f
	}
	select {
	case r.wake <- struct{}{}:
	default:
	}
}

// pop returns the oldest entry if the test passes.
func (r *Receiver) pop(test func(*Entry) bool) (e *Entry) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if len(r.entries) > 0 && test(r.entries[0]) {
		e, r.entries[0], r.entries = r.entries[0], nil, r.entries[1:]
	}
	return e
}

// Next returns the next entry, or nil if none comes within wait. After an error the receiver is of no more use.
func (r *Receiver) Next(ctx context.Context, wait time.Duration) (*Entry, error) {
	timeout := time.NewTimer(wait)
	defer timeout.Stop()
	for {
		if e := r.pop(func(e *Entry) bool { return e.unread != "" }); e != nil {
			return e, nil
		}
		if first := r.held; first != nil {
			r.held = nil
			return r.complete(ctx, first)
		}
		select {
		case m := <-r.Chan():
			r.held = m.Message
		case <-r.wake:
		case <-timeout.C:
			return nil, nil
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

// complete receives the rest of the entry that begins with a message.
func (r *Receiver) complete(ctx context.Context, first pulsar.Message) (*Entry, error) {
	if first.GetEncryptionContext() != nil { // The interceptor is not shown these.
		return &Entry{Ledger: first.ID().LedgerID(), Number: first.ID().EntryID(), unread: "end-to-end encryption"}, nil
	}
	e := r.pop(func(e *Entry) bool { return e.Ledger == first.ID().LedgerID() && e.Number == first.ID().EntryID() })
	if e == nil {
		return nil, adapter.Unavailable("the consumer lost its place")
	}
	ctx, cancel := context.WithTimeoutCause(ctx, time.Minute, adapter.Unavailable("the consumer stopped in the middle of a batch"))
	defer cancel()
	e.Messages = append(make([]pulsar.Message, 0, e.size), first)
	for len(e.Messages) < e.size {
		select {
		case m := <-r.Chan():
			e.Messages = append(e.Messages, m.Message)
		case <-ctx.Done():
			return nil, context.Cause(ctx)
		}
	}
	return e, nil
}

// Acknowledge returns once the broker has confirmed. A broker gives a consumer that it has dropped no answer.
func (r *Receiver) Acknowledge(ctx context.Context, ids []pulsar.MessageID) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(r.connected, cancel)()
	err := r.connected.Err()
	if err == nil {
		_, err = Call(ctx, r.client, func() (struct{}, error) { return struct{}{}, r.AckIDList(ids) }, nil)
	}
	if err != nil && r.connected.Err() != nil {
		return adapter.Unavailable("the broker has dropped the drain's consumer")
	}
	return err
}

// Return puts back an unread entry that Next has just returned.
func (r *Receiver) Return(e *Entry) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.entries = slices.Insert(r.entries, 0, e)
}
