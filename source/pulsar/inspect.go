package pulsar

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/spillway/spillway/internal/text"
	"github.com/spillway/spillway/source"
)

const (
	// stuckAfter is how long a consumer may hold messages and acknowledge none.
	stuckAfter = time.Minute
	// keySample is how many entries are looked at for a hot key.
	keySample = 24
)

// Inspect gives the broker's own counts, and finds consumers that are capped or stuck, hot keys and expired messages.
func (s *Source) Inspect(ctx context.Context, group string, topics []string) (in source.Inspection, _ error) {
	all, err := s.countAll(ctx, group, topics)
	if err != nil {
		return in, err
	}
	var entries, messages, unacknowledged int64
	var types []string
	var unknown bool
	for _, topic := range slices.Sorted(maps.Keys(all)) {
		for _, c := range all[topic] {
			entries, messages, unacknowledged = entries+c.sub.MsgBacklog, messages+c.messages, unacknowledged+c.sub.UnackedMessages
			types, unknown = append(types, c.sub.Type), unknown || c.unknown
			for _, f := range c.findings(time.Now()) {
				if !slices.ContainsFunc(in.Findings, func(other source.Finding) bool { return other.Cause == f.Cause }) {
					f.Command = "pulsar-admin --admin-url " + text.ShellQuote(s.admin.URL()) + " topics stats " + text.Safe(text.ShellQuote(c.topic.URL()))
					in.Findings = append(in.Findings, f)
				}
			}
		}
		longest := slices.MaxFunc(all[topic], func(a, b count) int { return cmp.Compare(a.sub.due(), b.sub.due()) })
		in.Findings = append(in.Findings, s.hotKey(ctx, group, longest)...)
	}
	backlog := text.Count(entries) + " in msgBacklog, of one message each as far as the broker shows"
	if unknown {
		backlog = text.Count(entries) + " in msgBacklog, which may be batches: the lag may be far more messages than is shown"
	} else if messages > entries {
		backlog = fmt.Sprintf("%s in msgBacklog: batches of about %g messages, so the lag is an estimate", text.Count(entries), math.Round(10*float64(messages)/float64(entries))/10)
	}
	slices.Sort(types)
	types = slices.Compact(types)
	in.Facts = []source.Fact{{Name: "type", Value: describeTypes(types)}, {Name: "entries", Value: backlog}}
	if slices.Contains(types, shared) || slices.Contains(types, keyShared) {
		in.Facts = append(in.Facts, source.Fact{Name: "unacked", Value: text.Plural(unacknowledged, "message")})
	}
	return in, nil
}

func describeTypes(types []string) string {
	var words []string
	for _, t := range types {
		switch t {
		case exclusive, failover:
			t += " (one active consumer a partition)"
		case shared, keyShared:
		default:
			t = "unknown (no consumer since the topic was loaded)"
		}
		words = append(words, t)
	}
	return strings.Join(words, ", ")
}

func (c count) findings(now time.Time) (found []source.Finding) {
	topic := text.Safe(string(c.topic))
	const capped = "The cap on unacknowledged messages is reached"
	const acknowledge = "Find what the application receives and never acknowledges. Raising %s only postpones this."
	if c.sub.BlockedSubscriptionOnUnackedMsgs {
		found = append(found, source.Finding{
			Cause: capped, Stops: true, Next: fmt.Sprintf(acknowledge, "maxUnackedMessagesPerSubscription"),
			Evidence: fmt.Sprintf("The broker sends the subscription nothing more of %s: %s are unacknowledged.", topic, text.Count(c.sub.UnackedMessages)),
		})
	}
	stops := func(is func(consumer) bool) bool {
		return !slices.ContainsFunc(c.sub.Consumers, func(other consumer) bool { return !is(other) })
	}
	blocked := func(one consumer) bool { return one.BlockedConsumerOnUnackedMsgs }
	stuck := func(one consumer) bool {
		// A message may be only a moment old, however long ago the last was acknowledged.
		return one.UnackedMessages > 0 && !c.oldest.IsZero() && min(one.sinceLastAck(now), now.Sub(c.oldest)) > stuckAfter
	}
	for _, one := range c.sub.Consumers {
		who := fmt.Sprintf("Consumer %s (%s) holds %s of %s", text.Safe(one.ConsumerName), text.Safe(one.host()), text.Plural(one.UnackedMessages, "unacknowledged message"), topic)
		if blocked(one) {
			found = append(found, source.Finding{
				Cause: capped, Stops: stops(blocked), Evidence: who + ", and the broker sends it no more.", Next: fmt.Sprintf(acknowledge, "maxUnackedMessagesPerConsumer"),
			})
		} else if stuck(one) {
			found = append(found, source.Finding{
				Cause: "A consumer is stuck", Stops: stops(stuck), Evidence: fmt.Sprintf("%s, and has acknowledged none for %s.", who, text.Duration(one.sinceLastAck(now))),
				Next: "Take a thread dump of it, then restart it: the broker gives what it held, and under Key_Shared its keys, to the others.",
			})
		}
	}
	if c.sub.TotalMsgExpired > 0 {
		found = append(found, source.Finding{
			Cause:    "Messages expired unacknowledged",
			Evidence: fmt.Sprintf("Since %s was loaded, the broker has expired %s of the subscription's entries (messages or batches).", topic, text.Count(c.sub.TotalMsgExpired)),
			Next:     "Raise the message TTL, or drain the subscription before more expire.",
		})
	}
	return found
}

// sinceLastAck is how long the consumer has acknowledged nothing.
func (c consumer) sinceLastAck(now time.Time) time.Duration {
	return min(now.Sub(time.UnixMilli(c.LastAckedTimestamp)), now.Sub(c.ConnectedSince))
}

// hotKey looks for a key that has half of a Key_Shared backlog. The broker names no keys, so entries are sampled.
func (s *Source) hotKey(ctx context.Context, group string, c count) []source.Finding {
	if c.sub.Type != keyShared || c.sub.due() < keySample {
		return nil
	}
	sample, _ := s.peek(ctx, group, c.partition, c.sub.MsgBacklog, keySample) // Too short a sample finds nothing.
	seen := map[string]int{}
	for _, entry := range sample {
		seen[cmp.Or(entry.OrderingKey, entry.Key)]++
	}
	for key, n := range seen {
		if n <= keySample/2 {
			continue
		}
		have := "have the same key.\nkey  " + text.Clip(text.Safe(key), 60)
		if key == "" {
			have = "have no key, which counts as one key."
		}
		return []source.Finding{{
			Cause:    "A hot key holds up the Key_Shared subscription",
			Evidence: fmt.Sprintf("Of %d entries sampled from the backlog of %s, %d %s", len(sample), text.Safe(string(c.topic)), n, have),
			Next:     "One consumer gets all of a key, so more consumers will not help. Give the messages a finer ordering key, or drain them and replay with --order-key.",
		}}
	}
	return nil
}
