// Package doctor checks whether a broker and a store can be used, and changes
// neither. What only one kind of broker or database can tell comes from its adapter.
package doctor

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spillway/spillway/internal/database"
	"github.com/spillway/spillway/internal/store"
	"github.com/spillway/spillway/internal/text"
	"github.com/spillway/spillway/source"
)

// GroupAndTopics returns those to check: the given ones, or else the spill's. sp may be nil.
func GroupAndTopics(ctx context.Context, sp *store.Spill, group string, topics []string) (string, []string) {
	if sp == nil {
		return group, topics
	}
	if snap, err := sp.Snapshot(ctx); err == nil && len(topics) == 0 { // Without it, the group's own topics are taken.
		topics = snap.Topics()
	}
	return cmp.Or(group, sp.Group), topics
}

// Unreachable returns the checks of a broker that could not be opened.
func Unreachable(ctx context.Context, err error, group string, topics []string) []source.Check {
	var checks []source.Check
	if examiner, ok := errors.AsType[interface {
		error
		source.Examiner
	}](err); ok {
		checks = examiner.Examine(ctx, group, topics)
	}
	if !slices.ContainsFunc(checks, func(c source.Check) bool { return c.Result == source.Failed }) { // Also where a second try has gone well.
		checks = append(checks, failed("Connection", err))
	}
	return append(checks, source.Check{Name: "Topics, group and rights", Result: source.Unchecked, Detail: "there is no connection"})
}

// Broker returns the checks of an open broker. Without topics, it takes those that the group has offsets for.
func Broker(ctx context.Context, src source.Source, group string, topics []string) []source.Check {
	var checks []source.Check
	log, isLog := src.(source.Log)
	if isLog && group != "" {
		check, consumed := checkGroup(ctx, log, group)
		checks = append(checks, check)
		if len(topics) == 0 {
			topics = consumed
		}
	} else if isLog {
		checks = append(checks, source.Check{Name: "Group", Result: source.Unchecked, Detail: "none is named", Fix: "Add -g to check what a claim needs"})
	}
	for _, topic := range topics {
		checks = append(checks, checkTopic(ctx, src, topic))
	}
	if len(topics) == 0 {
		checks = append(checks, source.Check{Name: "Topics", Result: source.Unchecked, Detail: "none is known", Fix: "Add -t to check what a drain needs"})
	}
	if examiner, ok := src.(source.Examiner); ok {
		return append(examiner.Examine(ctx, group, topics), checks...)
	}
	return slices.Concat([]source.Check{{Name: "Connection", Result: source.Passed, Detail: "connected to " + text.Safe(src.Address())}}, checks,
		[]source.Check{{Name: "Rights", Result: source.Unchecked, Detail: "this kind of broker is not asked whether a drain and a claim are allowed"}})
}

func checkGroup(ctx context.Context, log source.Log, name string) (check source.Check, topics []string) {
	check = source.Check{Name: "Group " + text.Safe(name), Result: source.Passed}
	group, err := log.Group(ctx, name)
	if err != nil {
		return failed(check.Name, err), nil
	}
	if !group.Exists {
		known, _ := log.Groups(ctx) // Without the list there is only no hint.
		check.Result, check.Detail = source.Failed, "it has no members, and no offsets in any topic that this user may see"
		check.Fix = suggestion(name, known) + "Check the name, and with -t the rights on its topic. If the group is new, drain it with -t and --from"
		return check, nil
	}
	for p := range group.Offsets {
		topics = append(topics, p.Topic)
	}
	check.Detail = "it has offsets for " + text.Plural(int64(len(group.Offsets)), "partition") + ", and no members"
	if n := int64(len(group.Members)); n > 0 {
		check.Result, check.Detail = source.Warning, "it has "+text.Plural(n, "live member")
		check.Fix = "A drain can copy meanwhile. Stop the application before the claim"
	}
	return check, slices.Compact(slices.Sorted(slices.Values(topics)))
}

func checkTopic(ctx context.Context, src source.Source, topic string) source.Check {
	check := source.Check{Name: "Topic " + text.Safe(topic), Result: source.Passed}
	var err error
	switch src := src.(type) {
	case source.Log:
		var partitions []source.Partition
		partitions, err = src.Partitions(ctx, []string{topic})
		check.Detail = "it has " + text.Plural(int64(len(partitions)), "partition")
	case source.Queue:
		var waiting int64
		waiting, err = src.Waiting(ctx, topic)
		check.Detail = "it holds " + text.Plural(waiting, "message")
		if errors.Is(err, errors.ErrUnsupported) {
			check.Detail, err = "it exists", nil
		}
		if _, grouped := src.(source.Grouped); !grouped { // Its count leaves out what consumers hold.
			check.Name, check.Detail = "Queue "+text.Safe(topic), "it has "+text.Plural(waiting, "waiting message")
		}
	}
	if err == nil {
		return check
	}
	check = failed(check.Name, err)
	if _, unknown := errors.AsType[*source.UnknownTopicError](err); unknown {
		known, _ := src.Topics(ctx) // Without the list there is only no hint.
		check.Fix = suggestion(topic, known) + "Check the name, and that this is the right cluster"
	}
	return check
}

func suggestion(name string, known []string) string {
	if near := text.Near(name, known); len(near) > 0 {
		return fmt.Sprintf("Did you mean %s? ", text.Safe(near[0]))
	}
	return ""
}

// failed is the check for an error, whose own words hold the next step.
func failed(name string, err error) source.Check {
	return source.Check{Name: name, Result: source.Failed, Detail: text.Safe(err.Error())}
}

// Store returns the checks of a store's database, or of the error with which it failed to open.
func Store(ctx context.Context, db *database.DB, err error) []source.Check {
	exists := false
	if err == nil {
		exists, err = db.Exists(ctx)
		err = db.Explain(err)
	}
	rest := source.Check{Name: "Rights and durability", Result: source.Unchecked, Detail: "the store cannot be opened"}
	if err != nil {
		check := failed("Access", err)
		if e, ok := errors.AsType[*database.Error](err); ok {
			check.Detail, check.Fix = strings.TrimSuffix(check.Detail, ". "+e.Advice), e.Advice
		}
		return []source.Check{check, rest}
	}
	access := source.Check{Name: "Access", Result: source.Passed, Detail: "the store exists"}
	if !exists {
		access.Detail = "there is no store yet; the first drain creates it"
	}
	if examiner, ok := db.Adapter.(database.Examiner); ok {
		return append([]source.Check{access}, examiner.Examine(ctx, exists)...)
	}
	rest.Detail = "this kind of database is not asked about them"
	return []source.Check{access, rest}
}
