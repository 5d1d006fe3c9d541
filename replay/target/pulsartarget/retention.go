package pulsartarget

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spillway/spillway/internal/broker/pulsar/pulsarconn"
	"github.com/spillway/spillway/internal/text"
	"github.com/spillway/spillway/source"
)

// checkRetention asks the admin API, since a producer would create the topic, and a broker confirms a message that it keeps for nobody.
func (t *Target) checkRetention(ctx context.Context) error {
	partitions, err := t.admin.Holdings(ctx, t.topic)
	if errors.Is(err, pulsarconn.ErrNotFound) {
		return errors.New("there is no such topic: check the name, or create it and a subscription with pulsar-admin topics")
	} else if err != nil {
		return err
	}
	unsubscribed := slices.IndexFunc(partitions, func(p pulsarconn.Holding) bool { return len(p.Subscriptions) == 0 })
	if unsubscribed < 0 {
		return t.warnOfLimits(ctx)
	}
	var retention struct{ RetentionTimeInMinutes, RetentionSizeInMB int64 }
	if err := t.admin.Get(ctx, t.topic.Whole().Path("retention")+"?applied=true", &retention); retriable(ctx, err) {
		return err
	}
	name := text.Safe(string(partitions[unsubscribed].Topic))
	subscribe := "pulsar-admin topics create-subscription --messageId earliest --subscription NAME " + text.Safe(text.ShellQuote(t.topic.URL()))
	if retention.RetentionTimeInMinutes == 0 || retention.RetentionSizeInMB == 0 {
		return fmt.Errorf("%s has no durable subscription (a reader's is none), and no retention that this login can see, so the broker may discard what it is sent. First run: %s", name, subscribe)
	}
	var limits []string
	if retention.RetentionTimeInMinutes > 0 {
		limits = append(limits, text.Duration(time.Duration(retention.RetentionTimeInMinutes)*time.Minute))
	}
	if retention.RetentionSizeInMB > 0 {
		limits = append(limits, text.Bytes(retention.RetentionSizeInMB<<20))
	}
	if len(limits) > 0 {
		t.warnings.Add("Topic %s has no durable subscription, so it keeps what it is sent only for its retention of %s. To keep it until it is consumed, run: %s", name, strings.Join(limits, " and "), subscribe)
	}
	return nil
}

// warnOfLimits tells how a subscription can lose messages. A copy is published anew, so a record's age does not count against it.
func (t *Target) warnOfLimits(ctx context.Context) error {
	name := text.Safe(string(t.topic))
	limits, err := t.admin.Limits(ctx, t.topic)
	var idleMinutes int64
	if err == nil {
		err = t.admin.Get(ctx, t.topic.NamespacePath("subscriptionExpirationTime"), &idleMinutes)
	}
	if retriable(ctx, err) {
		return err
	} else if err != nil {
		t.warnings.Add("Cannot tell whether topic %s drops messages that wait too long: %s. Have a tenant's administrator check its message TTL and backlog quota before you purge the spill.", name, err)
	}
	const next = "Keep its consumers running, or raise the limit, and purge the spill only once they have caught up."
	if limits.Seconds > 0 {
		t.warnings.Add("Topic %s drops messages that are not acknowledged within %s of their replay, by its message TTL or backlog quota. %s", name, text.Duration(time.Duration(limits.Seconds)*time.Second), next)
	}
	if limits.Bytes > 0 {
		t.warnings.Add("Topic %s drops the oldest messages of a backlog that passes %s, by its backlog quota. Slow the replay with --rate. %s", name, text.Bytes(limits.Bytes), next)
	}
	if idleMinutes > 0 {
		t.warnings.Add("Topic %s loses a subscription, and its messages, once that has been without a consumer for %s. %s", name, text.Duration(time.Duration(idleMinutes)*time.Minute), next)
	}
	return nil
}

// retriable reports whether the question is worth asking again.
func retriable(ctx context.Context, err error) bool {
	return errors.Is(err, source.ErrUnavailable) || err != nil && ctx.Err() != nil
}
