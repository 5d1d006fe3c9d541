package rabbitmqtarget

import (
	"context"
	"errors"
	"fmt"
	"net/url"

	"github.com/spillway/spillway/internal/broker/rabbitmq/rabbitconn"
	"github.com/spillway/spillway/internal/text"
)

const wouldBeLost = "A REJECTED MESSAGE WOULD BE LOST"

// Warnings returns what [Target.Check] has found of where messages could go astray.
func (t *Target) Warnings() []string { return t.warnings.All() }

// queueWarnings tells whether a message that the application rejects would reach a dead-letter queue.
// The broker dead-letters it with the routing key that it came with, which here is the queue's name.
func (t *Target) queueWarnings(ctx context.Context) []string {
	name := text.Safe(t.queue)
	fix := "To keep the routing keys, send to an exchange: amqp://HOST/VHOST?exchange=NAME."
	unchecked := func(why error) []string {
		return []string{fmt.Sprintf("Messages reach queue %s with its name as their routing key. If it has a dead-letter exchange that is bound by other keys, the broker drops those that are rejected. That cannot be checked: %s. %s",
			name, text.Safe(why.Error()), fix)}
	}
	var q rabbitconn.QueueSettings
	// Without statistics the answer has the policy at once, also for a queue that was just declared.
	if err := t.client.Ask(ctx, "queues", "/"+url.PathEscape(t.queue)+"?disable_stats=true", &q); err != nil {
		return unchecked(err)
	}
	if q.Policy == nil {
		if err := t.client.Ask(ctx, "queues", "/"+url.PathEscape(t.queue), &q); err != nil {
			return unchecked(err)
		}
	}
	setting := func(name string) (string, bool) {
		for _, value := range q.Setting(name) {
			if s, set := value.(string); set {
				return s, true
			}
		}
		return "", false
	}
	deadLetters, set := setting("dead-letter-exchange")
	_, fixed := setting("dead-letter-routing-key")
	switch {
	case fixed:
		return nil
	case !set && q.Policy == nil:
		return unchecked(errors.New("the management API does not give the queue's policy yet"))
	case !set:
		return nil
	case deadLetters == "":
		return []string{fmt.Sprintf("Messages reach queue %s with its name as their routing key, and it dead-letters to the default exchange, so those that are rejected come back to it. %s", name, fix)}
	}
	routes, err := readRoutes(ctx, t.client)
	if err != nil {
		return unchecked(err)
	}
	switch queues, certain := routes.queues(deadLetters, &t.queue); {
	case len(queues) == 0:
		return []string{fmt.Sprintf(wouldBeLost+": messages reach queue %s with its name as their routing key, and its dead-letter exchange %s sends that key to no queue. Bind a queue to it with the key %s. %s",
			name, text.Safe(deadLetters), name, fix)}
	case !certain:
		return unchecked(fmt.Errorf("exchange %s does not route by the key alone", deadLetters))
	}
	return nil
}

// exchangeWarnings tells who gets the messages besides the application that they are meant for.
func (t *Target) exchangeWarnings(ctx context.Context) (warnings []string) {
	name := text.Safe(t.exchange)
	routes, err := readRoutes(ctx, t.client)
	if err != nil {
		return []string{fmt.Sprintf("Every queue that is bound to exchange %s gets the messages whose keys match, also one that has had them before, and an alternate exchange gets the rest. Which those are cannot be checked: %s.", name, text.Safe(err.Error()))}
	}
	if queues, _ := routes.queues(t.exchange, nil); len(queues) > 1 {
		warnings = append(warnings, fmt.Sprintf("Exchange %s leads to %s (%s). Each gets the messages whose keys match, also one that has had them before. If only one should, give it an exchange of its own.",
			name, text.Plural(int64(len(queues)), "queue"), text.Safe(text.List(queues, 5))))
	}
	if alternate := routes.exchange(t.exchange).alternate; alternate != "" {
		warnings = append(warnings, fmt.Sprintf("A message whose key no binding of exchange %s matches goes to its alternate exchange %s, and counts as delivered if a queue takes it there. Look there after the replay.", name, text.Safe(alternate)))
	}
	return warnings
}
