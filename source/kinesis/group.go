package kinesis

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/aws/aws-sdk-go-v2/aws"

	"github.com/spillway/spillway/internal/text"
)

// group is one application on one stream.
type group struct {
	*Source
	table, stream string

	stateMu sync.Mutex // It guards the rest.
	// prefix comes before a shard's ID in the key of its lease.
	prefix     string
	workers    workers
	countState countState
	takeState  takeState
}

// group returns the application's state on a stream, locked.
func (s *Source) group(table, stream string) *group {
	s.mu.Lock()
	g := s.groups[[2]string{table, stream}]
	if g == nil {
		g = &group{Source: s, table: table, stream: stream, workers: workers{}, takeState: takeState{reported: map[string]bool{}}}
		s.groups[[2]string{table, stream}] = g
	}
	s.mu.Unlock()
	g.stateMu.Lock()
	return g
}

var errNotRead = errors.New("the application has no lease for that stream")

// streamOf returns the stream that a multi-stream lease names, and its key's prefix. Other leases name none.
func streamOf(l lease) (stream, prefix string) {
	if parts := strings.Split(l.key, ":"); len(parts) == 4 {
		return parts[1], strings.TrimSuffix(l.key, parts[3])
	}
	return "", ""
}

// readLeases returns the stream's leases by shard, and notes which of them were renewed.
func (g *group) readLeases(ctx context.Context) (map[string]lease, error) {
	all, err := g.leases(ctx, g.table)
	if err != nil {
		return nil, err
	}
	prefixes := map[string]bool{}
	for _, l := range all {
		if stream, prefix := streamOf(l); stream == g.stream || stream == "" {
			prefixes[prefix] = true
		}
	}
	switch {
	case len(prefixes) == 0:
		return nil, fmt.Errorf("table %s, stream %s: %w. Check -t", text.Safe(g.table), text.Safe(g.stream), errNotRead)
	case prefixes[""] && slices.ContainsFunc(all, func(l lease) bool { return strings.Contains(l.key, ":") }):
		return nil, fmt.Errorf("table %s has both single-stream and multi-stream leases, so it is not clear which the application uses. Delete those that it does not", text.Safe(g.table))
	case prefixes[""]:
		g.prefix = ""
	case !prefixes[g.prefix]:
		if g.prefix, err = g.choosePrefix(ctx, slices.Sorted(maps.Keys(prefixes))); err != nil {
			return nil, err
		}
	}
	own := map[string]lease{}
	for _, l := range all {
		if id, ok := strings.CutPrefix(l.key, g.prefix); ok {
			own[id] = l
		}
	}
	g.workers.note(own)
	return own, nil
}

// choosePrefix tells the stream from those of its name in other accounts, and from earlier ones.
// An application may give any number as the epoch, so that decides only among several.
func (g *group) choosePrefix(ctx context.Context, prefixes []string) (string, error) {
	summary, err := g.describe(ctx, g.stream)
	if err != nil {
		return "", err
	}
	ours := slices.DeleteFunc(slices.Clone(prefixes), func(prefix string) bool {
		account, _, _ := strings.Cut(prefix, ":")
		return !strings.Contains(aws.ToString(summary.StreamARN), ":"+account+":stream/")
	})
	if len(ours) > 1 {
		epoch := ":" + strconv.FormatInt(aws.ToTime(summary.StreamCreationTimestamp).Unix(), 10) + ":"
		ours = slices.DeleteFunc(ours, func(prefix string) bool { return !strings.HasSuffix(prefix, epoch) })
	}
	if len(ours) != 1 {
		return "", fmt.Errorf("table %s has leases that begin %s, and none is clearly for %s. Log in to the stream's own account, or delete the leases of an earlier stream",
			text.Safe(g.table), text.Safe(text.List(prefixes, 3)), text.Safe(aws.ToString(summary.StreamARN)))
	}
	return ours[0], nil
}

// mismatch is the error for a lease that does not fit the stream. A single-stream table does not name its own.
func (g *group) mismatch(shardID, why string) error {
	return fmt.Errorf("the lease of %s in table %s is not for stream %s (%s). Check -g and -t, and whether the stream was deleted and created again",
		text.Safe(shardID), text.Safe(g.table), text.Safe(g.stream), why)
}

// task is a shard that the application has not finished.
type task struct {
	shard
	// lease is nil if the shard has none yet.
	lease *lease
	from  position
	// blocked means that a parent is not finished.
	blocked bool
}

// tasks returns the unfinished shards, each after its parents, and the unfinished leases whose shards have expired.
func (g *group) tasks(shards []shard, leases map[string]lease) (todo []task, expired []lease, err error) {
	// The KCL creates a child's lease when the parent ends, and deletes the parent's once the children have begun.
	below, above := map[string]bool{}, map[string]bool{}
	for _, sh := range slices.Backward(shards) {
		if _, leased := leases[sh.id]; leased || above[sh.id] {
			for _, parent := range sh.parents {
				above[parent] = true
			}
		}
	}
	listed, unfinished := map[string]bool{}, map[string]bool{}
	for _, sh := range shards {
		t := task{shard: sh}
		for _, parent := range sh.parents {
			_, leased := leases[parent]
			below[sh.id], t.blocked = below[sh.id] || leased || below[parent], t.blocked || unfinished[parent]
		}
		listed[sh.id] = true
		if l, leased := leases[sh.id]; leased {
			if l.lowKey != "" && (l.lowKey != sh.lowKey || l.highKey != sh.highKey) {
				return nil, nil, g.mismatch(sh.id, "their hash keys differ")
			}
			t.lease, t.from = &l, l.checkpoint
		} else if below[sh.id] {
			t.from.sequence = trimHorizon
		} else if above[sh.id] {
			t.from.sequence = shardEnd
		}
		switch unknown := t.from.sequence == "" || t.from.sequence == atTimestamp; {
		case (unknown || t.from.sequence == latest) && g.start.sequence != "":
			t.from = g.start
		case unknown && t.lease == nil:
			return nil, nil, fmt.Errorf("%s of %s has no lease in table %s, nor has a shard before or after it. Check -g and -t. If they are right, say where the application would begin: %s",
				text.Safe(sh.id), text.Safe(g.stream), text.Safe(g.table), startHint)
		case unknown:
			return nil, nil, fmt.Errorf("the lease of %s is at AT_TIMESTAMP, and only the application's settings say which time that is: %s", text.Safe(sh.id), startHint)
		}
		unfinished[sh.id] = t.from.sequence != shardEnd
		if unfinished[sh.id] {
			todo = append(todo, t)
		}
	}
	for _, id := range slices.Sorted(maps.Keys(leases)) {
		switch l := leases[id]; {
		case listed[id]:
		case len(shards) == 0 || id > shards[len(shards)-1].id:
			return nil, nil, g.mismatch(id, "the stream has never had that shard")
		case l.checkpoint.sequence != shardEnd:
			expired = append(expired, l)
		}
	}
	// Any stream that was resharded long ago looks so, and to finish these leases would stop the application on its own stream.
	if len(expired) > 0 && g.prefix == "" && g.start.sequence == "" && !slices.ContainsFunc(shards, func(sh shard) bool { _, leased := leases[sh.id]; return leased }) {
		return nil, nil, fmt.Errorf("stream %s has none of the shards in table %s. Check -g and -t. If they are right, those shards have expired, and any unread records with them: to go on with the rest, set SPILLWAY_KINESIS_START to earliest",
			text.Safe(g.stream), text.Safe(g.table))
	}
	return todo, expired, nil
}

func (g *group) describeExpired(l lease) string {
	return fmt.Sprintf("%s has expired from stream %s before the application finished it. Any records after its checkpoint expired unread: Kinesis cannot say whether there were any.",
		text.Safe(strings.TrimPrefix(l.key, g.prefix)), text.Safe(g.stream))
}

// describeLatest says what a lease at LATEST leaves out.
func (g *group) describeLatest(todo []task) []string {
	var ids []string
	for _, t := range todo {
		if t.from.sequence == latest && g.start.sequence == "" {
			ids = append(ids, t.id)
		}
	}
	if len(ids) == 0 {
		return nil
	}
	return []string{fmt.Sprintf("The application has no checkpoint yet in %s, and starts at LATEST. It would skip the records that are there now, and so does Spillway. To include them, %s.",
		text.Safe(text.List(ids, 3)), strings.Replace(startHint, ", latest", "", 1))}
}
