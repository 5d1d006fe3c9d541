package watch

import (
	"context"
	"maps"
	"regexp"
	"slices"
	"strings"
	"sync"

	"github.com/samber/lo"

	"github.com/spillway/spillway/internal/concurrent"
	"github.com/spillway/spillway/internal/errkind"
	"github.com/spillway/spillway/source"
)

// chooser says which groups are watched; on a broker without groups, which queues.
type chooser struct {
	// queues means that the broker has no groups.
	queues bool
	// patterns are as they were given, and never none.
	patterns     []string
	take, except *regexp.Regexp
	topics       []string
}

func newChooser(src source.Source, o Options) (chooser, error) {
	_, isLog := src.(source.Log)
	_, grouped := src.(source.Grouped)
	_, lists := src.(source.Subscriber)
	c := chooser{queues: !isLog && !grouped, patterns: tidy(o.Groups), topics: tidy(o.Topics)}
	if c.queues {
		if len(c.patterns) > 0 && !slices.Equal(c.patterns, []string{"*"}) {
			return c, errkind.Usage("this broker has no groups: leave out -g, and choose its queues with -t, such as -t 'orders*'")
		}
		c.patterns, c.topics = c.topics, nil
	}
	if len(c.patterns) == 0 {
		c.patterns = []string{"*"}
	}
	switch {
	case grouped && !lists && !c.allNamed():
		return c, errkind.Usage("this broker cannot list its groups: name each with -g, without a *")
	case slices.ContainsFunc(c.topics, isPattern):
		return c, errkind.Usage("-t takes whole names here: a * works in -g and --except")
	}
	c.take, c.except = compile(c.patterns), compile(tidy(o.Except))
	return c, nil
}

func tidy(names []string) []string {
	return slices.Sorted(slices.Values(lo.Uniq(lo.Compact(lo.Map(names, func(name string, _ int) string { return strings.TrimSpace(name) })))))
}

func isPattern(name string) bool { return strings.Contains(name, "*") }

func compile(patterns []string) *regexp.Regexp {
	quoted := lo.Map(patterns, func(p string, _ int) string {
		return strings.ReplaceAll(regexp.QuoteMeta(strings.ToValidUTF8(p, "\uFFFD")), `\*`, ".*")
	})
	return regexp.MustCompile(`(?s)^(` + strings.Join(quoted, "|") + `)$`)
}

func (c chooser) takes(name string) bool {
	return c.take.MatchString(name) && !c.except.MatchString(name)
}

// names reports whether a group was asked for by its own name.
func (c chooser) names(name string) bool { return slices.Contains(c.patterns, name) }

func (c chooser) allNamed() bool { return !slices.ContainsFunc(c.patterns, isPattern) }

// noun is what is watched.
func (c chooser) noun() string { return lo.Ternary(c.queues, "queue", "group") }

// list returns what is to be watched on a broker that is no log, each with its topics.
func (c chooser) list(ctx context.Context, src source.Source) (_ map[string][]string, err error) {
	found := map[string][]string{}
	topics := c.topics
	if c.queues && c.allNamed() {
		topics = c.patterns
	}
	subscriber, lists := src.(source.Subscriber)
	if len(topics) == 0 && (c.queues || lists) {
		if topics, err = src.Topics(ctx); err != nil {
			return nil, err
		}
	}
	switch {
	case c.queues:
		for _, queue := range topics {
			found[queue] = []string{queue}
		}
	case lists:
		var mu sync.Mutex
		err = concurrent.Each(atOnce, topics, func(_ int, topic string) error {
			groups, err := subscriber.Subscriptions(ctx, topic)
			mu.Lock()
			defer mu.Unlock()
			for _, name := range groups {
				found[name] = append(found[name], topic)
			}
			return err
		})
	default:
		for _, name := range c.patterns {
			found[name] = topics
		}
	}
	maps.DeleteFunc(found, func(name string, _ []string) bool { return !c.takes(name) })
	return found, err
}
