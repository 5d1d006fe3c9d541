// Package pulsartarget delivers records to an Apache Pulsar topic.
package pulsartarget

import (
	"context"
	"errors"
	"fmt"
	"maps"

	client "github.com/apache/pulsar-client-go/pulsar"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/broker/adapter"
	"github.com/spillway/spillway/internal/broker/pulsar/pulsarconn"
	"github.com/spillway/spillway/internal/record/envelope"
	"github.com/spillway/spillway/internal/text"
	"github.com/spillway/spillway/replay/target"
	"github.com/spillway/spillway/source/pulsar"
)

// Target publishes to one topic, which must exist and keep what it is sent.
type Target struct {
	settings pulsarconn.Settings
	admin    *pulsarconn.Admin
	topic    pulsarconn.Topic

	// assumed is what AssumeSchema was given.
	assumed string

	// lock guards the fields below it, with a wait that a context can end.
	lock   chan struct{}
	client *pulsarconn.Client
	// producers has one for each schema. Those of several origins may be the same.
	producers map[origin]*pulsarconn.Producer

	warnings adapter.Notices
}

var _ interface {
	target.Checker
	target.Warner
} = (*Target)(nil)

// New returns a target for the topic. It does not connect yet.
func New(c pulsar.Connection, topic string) (*Target, error) {
	if topic == "" {
		return nil, errors.New("name the topic too, as in pulsar://host:6650/tenant/namespace/topic")
	}
	t := &Target{settings: pulsarconn.Settings(c), lock: make(chan struct{}, 1), producers: map[origin]*pulsarconn.Producer{}}
	var err error
	if t.topic, err = t.settings.Topic(topic); err != nil {
		return nil, err
	}
	if t.admin, err = pulsarconn.NewAdmin(t.settings); err != nil {
		return nil, err
	}
	return t, nil
}

// Close ends the connections.
func (t *Target) Close() error {
	t.lock <- struct{}{}
	defer func() { <-t.lock }()
	t.admin.Close()
	if t.client != nil {
		t.client.Close()
		t.client = nil
		clear(t.producers)
	}
	return nil
}

// Check fails unless the topic exists, keeps what it is sent, and takes a producer.
func (t *Target) Check(ctx context.Context) error {
	err := t.withProducer(ctx, plain, func(*pulsarconn.Producer) {})
	if errors.Is(err, pulsarconn.ErrSchema) { // The records may bring a schema that it takes.
		return nil
	}
	return t.failure(err)
}

// Warnings says how the topic can lose messages before they are consumed, and what was done about schemas.
func (t *Target) Warnings() []string { return t.warnings.All() }

// withProducer calls use under t.lock, which keeps sends from overlapping.
func (t *Target) withProducer(ctx context.Context, o origin, use func(*pulsarconn.Producer)) (err error) {
	select {
	case t.lock <- struct{}{}:
		defer func() { <-t.lock }()
	case <-ctx.Done():
		return ctx.Err()
	}
	if t.producers[o] == nil {
		if err := t.checkRetention(ctx); err != nil {
			return err
		}
	}
	if t.client == nil {
		if t.client, err = pulsarconn.Dial(ctx, t.settings); err != nil {
			return err
		}
	}
	p, err := t.producer(ctx, o)
	if err == nil {
		use(p)
	}
	return err
}

// producer returns the one for an origin, and creates it at first. The caller holds t.lock.
func (t *Target) producer(ctx context.Context, o origin) (*pulsarconn.Producer, error) {
	if p := t.producers[o]; p != nil {
		return p, nil
	}
	p, err := t.produce(ctx, o)
	if err == nil {
		t.producers[o] = p
	}
	return p, err
}

// Deliver returns once the broker has stored the message, with the version that the topic gives its schema.
func (t *Target) Deliver(ctx context.Context, d *target.Delivery) error {
	m := pulsarconn.Message(&d.Record)
	for name, value := range map[string]string{envelope.HeaderID: d.ID().String(), "spillway.native-id": d.NativeID, envelope.HeaderIdempotencyKey: d.IdempotencyKey} {
		if value != "" {
			m.Properties[name] = value
		}
	}
	sent := make(chan error, 1)
	var c *pulsarconn.Client
	var producer *pulsarconn.Producer
	err := t.withProducer(ctx, originOf(&d.Record), func(p *pulsarconn.Producer) {
		c, producer = t.client, p
		p.SendAsync(ctx, m, func(_ client.MessageID, _ *client.ProducerMessage, err error) { sent <- err })
	})
	if err != nil {
		return t.failure(err)
	}
	select {
	case err = <-sent:
	case <-ctx.Done():
		return t.failure(ctx.Err())
	}
	switch {
	case errors.Is(err, client.ErrMessageTooLarge), errors.Is(err, client.ErrMetaTooLarge):
		return spillway.Rejected.Wrap(fmt.Errorf("topic %s takes no message of %s: %w", text.Safe(string(t.topic)), text.Bytes(int64(d.Size())), err))
	case errors.Is(err, client.ErrProducerClosed), errors.Is(err, client.ErrProducerBlockedQuotaExceeded): // The library has given this producer up.
		t.lock <- struct{}{}
		before := len(t.producers)
		maps.DeleteFunc(t.producers, func(_ origin, p *pulsarconn.Producer) bool { return p == producer })
		if len(t.producers) < before {
			go producer.Close()
		}
		<-t.lock
	}
	return t.failure(c.Explain(err))
}

func (t *Target) failure(err error) error {
	return adapter.ClassOf(err).Wrap(adapter.Cannot("write to topic "+string(t.topic), t.settings.Address(), err))
}
