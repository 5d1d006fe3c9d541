package kinesis

import (
	"cmp"
	"context"
	"fmt"
	"strings"

	"github.com/spillway/spillway/internal/broker/adapter"
	"github.com/spillway/spillway/internal/text"
	"github.com/spillway/spillway/source"
)

// Inspect says how the backlog was counted and who holds the leases, and finds stopped workers, expired records and shards that wait for a parent.
func (s *Source) Inspect(ctx context.Context, group string, topics []string) (in source.Inspection, err error) {
	if topics, err = s.readBy(ctx, group, topics); err != nil {
		return in, err
	}
	for _, topic := range topics {
		g := s.group(group, topic)
		if g.countState.shardCounts == nil {
			err = g.count(ctx)
		}
		if err == nil {
			g.inspect(&in, len(topics) > 1)
		}
		g.stateMu.Unlock()
		if err != nil {
			return in, err
		}
		if why := cmp.Or(s.keyOrder(ctx, topic), s.describeMisplacedKeys(topic)); why != "" {
			in.Facts = append(in.Facts, source.Fact{Name: "key order", Value: why})
		}
	}
	in.Facts = append(in.Facts, source.Fact{Name: "counted", Value: "by reading from the checkpoints, for up to " + text.Duration(s.countFor) + "; each partition is a shard"})
	return in, nil
}

func (g *group) inspect(in *source.Inspection, several bool) {
	fact := adapter.Facts(in, g.stream, several)
	var closed, blocked, gaps, throttled []string
	for _, job := range g.countState.todo {
		t := g.countState.shardCounts[job.id]
		if job.closed {
			closed = append(closed, job.id)
		}
		if job.blocked && len(t.waiting) > 0 {
			blocked = append(blocked, job.id)
		}
		if t.head.gap != "" {
			gaps = append(gaps, t.head.gap)
		}
		if t.head.throttled {
			throttled = append(throttled, job.id)
		}
	}
	for _, l := range g.countState.expired {
		gaps = append(gaps, g.describeExpired(l))
	}
	list := func(names []string) string { return text.Safe(text.List(names, 3)) }
	shards := fmt.Sprint(len(g.countState.todo)-len(closed), " open")
	if len(closed) > 0 {
		shards += fmt.Sprintf(", %d closed and not finished (%s)", len(closed), list(closed))
	}
	fact("shards", shards)
	live, _, stopped := g.workers.classify(g.watchFor())
	if len(live) > 0 {
		fact("workers", list(live))
	}
	if len(stopped) > 0 {
		fact("stopped", list(stopped)+": no lease renewed in "+text.Duration(g.watchFor()))
		in.Findings = append(in.Findings, source.Finding{
			Cause:    "A worker does not renew its leases",
			Evidence: fmt.Sprintf("No lease owned by %s was renewed in %s. By default a KCL worker renews each about every 3s.", list(stopped), text.Duration(g.watchFor())),
			Next:     "Look for that worker's process and its log. If the application's failoverTimeMillis is over 10s, set SPILLWAY_KINESIS_IDLE to twice that, and look again.",
		})
	}
	if len(gaps) > 0 {
		fact("expired", "records may have expired unread in "+text.Plural(int64(len(gaps)), "shard"))
		in.Findings = append(in.Findings, source.Finding{
			Cause: "Records may have expired unread", Evidence: strings.Join(gaps[:min(len(gaps), 3)], " "),
			Next: "A shard that was idle for the whole retention period looks the same. Otherwise only the producer can send those records again: raise the retention, or drain the rest now.",
		})
	}
	if len(blocked) > 0 {
		in.Findings = append(in.Findings, source.Finding{
			Cause:    "Shards wait for their parents",
			Evidence: fmt.Sprintf("Records wait in %s, which no worker reads before it has finished %s.", list(blocked), list(closed)),
			Next:     "More shards or workers do not help until then. If a parent has nothing waiting, check that the application checkpoints in shardEnded.",
		})
	}
	if len(throttled) > 0 {
		in.Findings = append(in.Findings, source.Finding{
			Cause:    "Reads are throttled",
			Evidence: fmt.Sprintf("Kinesis refused reads of %s. A shard gives 5 calls and 2 MiB a second to all who poll it, this count included.", list(throttled)),
			Next:     "See whether ReadProvisionedThroughputExceeded in CloudWatch was high before this look. If so, poll less often, or use enhanced fan-out.",
		})
	}
	for _, note := range g.describeLatest(g.countState.todo) {
		fact("LATEST", "shards without a checkpoint are counted only from now on")
		in.Findings = append(in.Findings, source.Finding{Cause: "A shard has no checkpoint", Evidence: note, Next: "If records have arrived there, check that the application checkpoints."})
	}
}
