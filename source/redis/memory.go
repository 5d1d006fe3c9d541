package redis

import (
	"context"
	"fmt"
	"strconv"
	"strings"

	"github.com/spillway/spillway/internal/text"
	"github.com/spillway/spillway/source"
)

// nearlyFull is the share of maxmemory from which a server is reported.
const nearlyFull = 0.9

// memory returns a fact about the server's memory, and a finding if that is nearly used up.
func (n node) memory(ctx context.Context, topic string) (fact string, full *source.Finding) {
	info, err := n.client.Info(ctx, "memory")
	if err != nil {
		return "not measured: " + n.nodes.Explain(err).Error(), nil
	}
	used, errUsed := strconv.ParseInt(info["used_memory"], 10, 64)
	most, errMost := strconv.ParseInt(info["maxmemory"], 10, 64)
	if errUsed != nil || errMost != nil {
		return "not measured: INFO does not give it", nil
	} else if most == 0 {
		return text.Bytes(used) + ", without a limit", nil
	}
	fact = text.Bytes(used) + " of " + text.Bytes(most)
	if float64(used) < nearlyFull*float64(most) {
		return fact, nil
	}
	policy, then := info["maxmemory_policy"], "refuses new entries"
	if strings.HasPrefix(policy, "allkeys") {
		then = "evicts keys, and may evict the whole stream"
	} else if strings.HasPrefix(policy, "volatile") {
		then = "evicts keys that have a time to live, and then refuses new entries"
	}
	return fact, &source.Finding{
		Cause:    "maxmemory",
		Evidence: fmt.Sprintf("The server of stream %s uses %s (maxmemory). When it is full, it %s (%s).", text.Safe(topic), fact, then, text.Safe(policy)),
		Next:     "A drain works there, but frees no memory. Raise maxmemory, or after the drain remove what every group has finished with XTRIM MINID.",
	}
}

// fullServer returns a finding if the stream's server is nearly full. One that cannot be found is left for the next call to report.
func (s *Source) fullServer(ctx context.Context, topic string) (full *source.Finding) {
	if n, err := s.node(ctx, topic); err == nil {
		_, full = n.memory(ctx, topic)
	}
	return full
}

// Advice tells, at the first call for a stream, if its server is nearly full.
func (s *Source) Advice(ctx context.Context, topic string) []string {
	_, told := s.advised.LoadOrStore(topic, true)
	if told {
		return nil
	}
	if full := s.fullServer(ctx, topic); full != nil {
		return []string{full.Evidence + " " + full.Next}
	}
	return nil
}
