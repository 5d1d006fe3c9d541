// Package pulsartarget delivers records to an Apache Pulsar topic.
package pulsartarget

import (
	"context"
	"errors"
	"fmt"

	client "github.com/apache/pulsar-client-go/pulsar"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/pulsarconn"
	"github.com/spillway/spillway/internal/text"
	"github.com/spillway/spillway/replay/target"
	"github.com/spillway/spillway/source"
	"github.com/spillway/spillway/source/pulsar"
)

// Target publishes to one topic, which must exist and keep what it is sent.
type Target struct {
	settings pulsarconn.Settings
	admin    *pulsarconn.Admin
	topic    pulsarconn.Topic

	// turn guards the fields below it, with a wait that a context can end.
	turn     chan struct{}
	client   *pulsarconn.Client
	producer client.Producer
}

var _ target.Checker = (*Target)(nil)

// New returns a target for the topic. It does not connect yet.
func New(c pulsar.Connection, topic string) (*Target, error) {
	if topic == "" {
		return nil, errors.New("name the topic too, as in pulsar://host:6650/tenant/namespace/topic")
	}
	t := &Target{settings: pulsarconn.Settings(c), turn: make(chan struct{}, 1)}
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
	t.turn <- struct{}{}
	defer func() { <-t.turn }()
	if t.admin.Close(); t.client != nil {
		t.client.Close()
		t.client, t.producer = nil, nil
	}
	return nil
}

// Check fails unless the topic exists, and takes a producer.
func (t *Target) Check(ctx context.Context) error {
	_, _, err := t.connect(ctx)
	return t.failure(err)
}

func (t *Target) connect(ctx context.Context) (_ *pulsarconn.Client, _ client.Producer, err error) {
	select {
	case t.turn <- struct{}{}:
		defer func() { <-t.turn }()
	case <-ctx.Done():
		return nil, nil, ctx.Err()
	}
	if t.producer != nil {
		return t.client, t.producer, nil
	}
	if err := t.keeps(ctx); err != nil {
		return nil, nil, err
	}
	if t.client == nil {
		if t.client, err = pulsarconn.Dial(ctx, t.settings); err != nil {
			return nil, nil, err
		}
	}
	c := t.client
	// Without batches a Key_Shared subscription sees each message's own key, and a message too large for the broker can go in chunks.
	producer, err := pulsarconn.Call(ctx, c, func() (client.Producer, error) {
		return c.CreateProducer(client.ProducerOptions{Topic: t.topic.URL(), DisableBatching: true, EnableChunking: true})
	}, client.Producer.Close)
	if err == nil {
		t.producer = producer
	}
	return c, producer, err
}

// keeps asks the admin API, since a producer would create the topic, and a broker confirms a message that it keeps for nobody.
func (t *Target) keeps(ctx context.Context) error {
	partitions, err := t.admin.Partitions(ctx, t.topic)
	if err != nil {
		return err
	}
	path := t.topic.Path("stats")
	if partitions > 0 {
		path = t.topic.Path("partitioned-stats") + "?perPartition=false"
	}
	var stats struct{ Subscriptions map[string]struct{} }
	switch err := t.admin.Get(ctx, path, &stats); {
	case errors.Is(err, pulsarconn.ErrNotFound) && partitions == 0:
		return errors.New("there is no such topic: check the name, or create it and a subscription with pulsar-admin topics")
	case err != nil && !errors.Is(err, pulsarconn.ErrNotFound):
		return err
	case len(stats.Subscriptions) > 0:
		return nil
	}
	var retention struct{ RetentionTimeInMinutes, RetentionSizeInMB int64 }
	if err := t.admin.Get(ctx, t.topic.Whole().Path("retention")+"?applied=true", &retention); errors.Is(err, source.ErrUnavailable) || ctx.Err() != nil {
		return err
	}
	if retention.RetentionTimeInMinutes != 0 && retention.RetentionSizeInMB != 0 {
		return nil
	}
	return fmt.Errorf("it has no subscription, and no retention that this login can see, so the broker may discard what it is sent. First run: "+
		"pulsar-admin topics create-subscription --subscription NAME %s", text.Safe(text.ShellQuote(t.topic.URL())))
}

// Deliver returns once the broker has stored the message.
func (t *Target) Deliver(ctx context.Context, d *target.Delivery) error {
	c, producer, err := t.connect(ctx)
	if err != nil {
		return t.failure(err)
	}
	m := pulsarconn.Message(&d.Record)
	for name, value := range map[string]string{"spillway.id": d.ID().String(), "spillway.native-id": d.NativeID, "spillway.idempotency-key": d.IdempotencyKey} {
		if value != "" {
			m.Properties[name] = value
		}
	}
	sent := make(chan error, 1)
	producer.SendAsync(ctx, m, func(_ client.MessageID, _ *client.ProducerMessage, err error) { sent <- err })
	select {
	case err = <-sent:
	case <-ctx.Done():
		return t.failure(ctx.Err())
	}
	switch {
	case errors.Is(err, client.ErrMessageTooLarge), errors.Is(err, client.ErrMetaTooLarge):
		return spillway.Rejected.Wrap(fmt.Errorf("topic %s takes no message of %s: %w", text.Safe(string(t.topic)), text.Bytes(int64(d.Size())), err))
	case errors.Is(err, client.ErrProducerClosed), errors.Is(err, client.ErrProducerBlockedQuotaExceeded): // The library has given this producer up.
		t.turn <- struct{}{}
		if t.producer == producer {
			t.producer = nil
			go producer.Close()
		}
		<-t.turn
	}
	return t.failure(c.Explain(err))
}

func (t *Target) failure(err error) error {
	if err == nil {
		return nil
	}
	class := spillway.Misconfigured
	if errors.Is(err, source.ErrUnavailable) || errors.Is(err, context.Canceled) || errors.Is(err, context.DeadlineExceeded) {
		class = spillway.Unavailable
	}
	return class.Wrap(fmt.Errorf("cannot write to topic %s at %s: %w", text.Safe(string(t.topic)), t.settings.Address(), err))
}
