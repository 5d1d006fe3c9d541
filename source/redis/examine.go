package redis

import (
	"cmp"
	"context"
	"fmt"

	"github.com/spillway/spillway/internal/broker/redis/redisconn"
	"github.com/spillway/spillway/internal/text"
	"github.com/spillway/spillway/source"
)

// Examine checks the group, and asks whether the user may run the commands of a claim.
func (s *Source) Examine(ctx context.Context, group string, topics []string) []source.Check {
	checks := []source.Check{{Name: "Connection", Result: source.Passed, Detail: "connected to " + text.Safe(s.Address())}}
	if clustered, err := s.nodes.Connect(ctx); err == nil && clustered {
		checks[0].Detail += ", a node of a cluster"
	} else if primary, err := s.nodes.For(ctx, ""); err == nil && s.nodes.Master != "" {
		checks[0].Detail += ", whose primary is " + text.Safe(primary.Server)
	}
	if group == "" {
		return append(checks, source.Check{Name: "Group", Result: source.Unchecked, Detail: "none is named", Fix: "Add -g to check what a claim needs"})
	}
	found := source.Check{Name: "Group " + text.Safe(group), Result: source.Passed}
	var err error
	named := len(topics) > 0
	if !named {
		topics, err = s.Topics(ctx)
	}
	if err != nil {
		return append(checks, source.Check{Name: found.Name, Result: source.Failed, Detail: err.Error()})
	}
	backlogs, err := s.Backlog(ctx, group, topics)
	var live int64
	var streamChecks []source.Check
	for _, topic := range topics {
		for p, b := range backlogs {
			if p.Topic == topic {
				live, streamChecks = live+int64(*b.Consumers), append(streamChecks, s.checkRights(ctx, group, topic))
				if full := s.fullServer(ctx, topic); full != nil {
					streamChecks = append(streamChecks, source.Check{Name: "Memory for stream " + text.Safe(topic), Result: source.Warning, Detail: full.Evidence, Fix: full.Next})
				}
			}
		}
	}
	found.Detail = "it reads " + text.Plural(int64(len(backlogs)), "stream") + ", and has no live consumer"
	switch {
	case err != nil:
		found.Result, found.Detail = source.Failed, text.Safe(err.Error())
	case named && len(backlogs) < len(topics):
		found.Result, found.Detail, found.Fix = source.Failed, "some of the streams lack it", "Leave out -t to use those that have it"
	case live > 0:
		found.Result, found.Detail, found.Fix = source.Warning, "it has "+text.Plural(live, "live consumer"), "Stop the application before a drain"
	}
	return append(append(checks, found), streamChecks...)
}

func (s *Source) checkRights(ctx context.Context, group, topic string) source.Check {
	check := source.Check{Name: "Claim on stream " + text.Safe(topic), Result: source.Passed, Detail: "the user may read, claim and acknowledge"}
	n, err := s.node(ctx, topic)
	if err != nil {
		check.Result, check.Detail = source.Failed, err.Error()
		return check
	}
	user := cmp.Or(s.nodes.User, "default")
	commands := []redisconn.Command{
		{"XREADGROUP", "GROUP", group, drainConsumer, "STREAMS", topic, ">"}, {"XPENDING", topic, group}, {"XRANGE", topic, "-", "+"},
		{"XCLAIM", topic, group, drainConsumer, 0, "0-1"}, {"XACK", topic, group, "0-1"},
	}
	if n.client.NeedsWait() {
		commands = append(commands, redisconn.Command{"WAIT", 0, 0})
	}
	for _, command := range commands {
		reply, err := n.client.Do(ctx, append([]any{"ACL", "DRYRUN", user}, command...)...)
		if err != nil {
			check.Result, check.Detail = source.Unchecked, fmt.Sprintf("the server would not say: %v", s.nodes.Explain(err))
			break
		} else if answer := redisconn.Text(reply); answer != "OK" {
			check.Result, check.Detail, check.Fix = source.Failed, text.Safe(answer), "Grant the user +@stream on the key, and +wait, with ACL SETUSER"
			break
		}
	}
	return check
}
