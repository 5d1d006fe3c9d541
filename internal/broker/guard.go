package broker

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/samber/lo"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/broker/driver"
	"github.com/spillway/spillway/internal/errkind"
	"github.com/spillway/spillway/internal/store"
	"github.com/spillway/spillway/internal/text"
	"github.com/spillway/spillway/internal/text/naming"
	"github.com/spillway/spillway/replay/target"
	"github.com/spillway/spillway/source"
)

var errOwnTopic = fmt.Errorf("%w: the target is the source", spillway.ErrUsage)

// router is a target, such as an exchange, that may lead to other topics than its address names.
type router interface {
	Queues(ctx context.Context) ([]string, error)
}

// guardSource fails unless the target is known not to lead to a topic that the spill is drained from, or --force is given.
func (o *Opener) guardSource(ctx context.Context, d driver.Driver, sp *store.Spill, flag string, to driver.Endpoint, made target.Target) error {
	info := d.Info()
	if o.Force && !info.Guard.WarnsIfForced {
		return nil
	}
	addresses := []string{AddressOf(o.Address, sp)}
	if info.Guard.ChecksSpillAddress && sp.ID != 0 { // -b may name another broker, for the target's login.
		addresses = append(addresses, sp.Address)
	}
	for _, address := range slices.Compact(addresses) {
		c := driver.Check{Env: o.Env, To: to, Target: made, SpillAddress: sp.Address, FromFile: sp.Imported == store.FromFile}
		c.From, _ = parse(d, address, false) // MayBeSource and LogIn answer for an address of another kind.
		c.LogIn = func() (driver.Endpoint, error) {
			from, err := parse(d, address, false)
			if err == nil {
				err = o.applySourceLogin(d, &from, from)
			}
			return from, err
		}
		err := o.checkTarget(ctx, d, sp, flag, c)
		if o.Force && errors.Is(err, errOwnTopic) { // It may have been given only to change a filter.
			o.Notify(fmt.Sprintf("%s is the spill's own source %s %s, which --force allows.", flag, info.Topic, to.Topic))
		}
		if o.Force {
			return ctx.Err()
		} else if err != nil {
			return err
		}
	}
	return nil
}

// checkTarget compares the target with one address of the source. What cannot be told is refused.
func (o *Opener) checkTarget(ctx context.Context, d driver.Driver, sp *store.Spill, flag string, c driver.Check) error {
	info := d.Info()
	if possible, err := d.MayBeSource(ctx, c); err != nil {
		return cannotTell(info, flag, c.To.Topic, err)
	} else if !possible {
		return nil
	}
	topics := []string{c.To.Topic}
	var errUnlisted error
	if r, ok := c.Target.(router); ok {
		topics, errUnlisted = r.Queues(ctx)
	}
	own, err := o.ownTopic(ctx, d, sp, flag, c, topics)
	if err != nil || own == nil && errUnlisted == nil {
		return err
	}
	if own != nil {
		c.TopicID = own.id
	}
	same := true
	if info.Guard.AlwaysCompares || !lo.Some(c.From.Servers, c.To.Servers) {
		same, err = d.SameCluster(ctx, c)
	}
	failure, failed := errors.AsType[driver.Failure](err)
	switch {
	case failed:
		return failure.Err
	case err == nil && !same:
		return nil
	case errUnlisted != nil:
		return errkind.Usage("%s may lead to the spill's own source %s, and that cannot be checked: %v. %s. If it does not, or you want that, add --force",
			flag, info.Topic, cmp.Or(err, errUnlisted), info.Guard.Harm)
	case err != nil:
		return errkind.Usage("%s leads to a %s with the name of the spill's own, %s, and whether it is on another %s cannot be told: %v. If it is, add --force",
			flag, info.Topic, text.Safe(own.name), info.Cluster, err)
	}
	return errkind.Errorf(errOwnTopic, "%s %s the spill's own source %s %s. %s. Choose another %[3]s, or add --force",
		flag, info.Guard.Relation, info.Topic, text.Safe(own.name), info.Guard.Harm)
}

func cannotTell(info driver.Info, flag, topic string, err error) error {
	return errkind.Usage("whether %s is the spill's own source %s %s cannot be told: %v. If it is not, add --force", flag, info.Topic, text.Safe(topic), err)
}

// spillTopic is a topic of a spill, with its ID if the store knows it.
type spillTopic struct{ name, id string }

// ownTopic returns the first of the topics whose name the spill has, or that a relay is about to drain into it. It returns nil for none.
func (o *Opener) ownTopic(ctx context.Context, d driver.Driver, sp *store.Spill, flag string, c driver.Check, topics []string) (*spillTopic, error) {
	known, ids := slices.Clone(o.Topics), map[string]string{}
	if sp.ID != 0 { // A relay checks its targets before it makes the spill.
		snap, err := sp.Snapshot(ctx)
		if err != nil {
			return nil, err
		}
		for _, p := range slices.Backward(snap.Partitions) { // A topic's first partition gives its ID.
			known, ids[p.Topic] = append(known, p.Topic), p.TopicID
		}
	}
	matcher, hasSpellings := d.(driver.TopicMatcher)
	for _, topic := range topics {
		var own bool
		var err error
		switch {
		case hasSpellings:
			if own, err = matcher.Reads(ctx, c, known, sp.Group); err != nil {
				err = cannotTell(d.Info(), flag, topic, err)
			}
		case len(known) > 0:
			own = slices.Contains(known, topic)
		case sp.Group != "" || sp.ID == 0:
			own, err = o.groupReads(ctx, sp, d.Info().Topic, topic)
		}
		if err != nil || own {
			return &spillTopic{topic, ids[topic]}, err
		}
	}
	return nil, nil
}

// groupReads asks the broker whether the spill's group reads the topic.
func (o *Opener) groupReads(ctx context.Context, sp *store.Spill, noun, topic string) (bool, error) {
	src, err := o.OpenSource(ctx, sp)
	if err != nil {
		return false, err
	}
	defer src.Close()
	if log, ok := src.(source.Log); ok && sp.Group != "" {
		group, err := log.Group(ctx, sp.Group)
		return slices.Contains(naming.TopicsOf(group), topic), err
	} else if grouped, ok := src.(source.Grouped); ok && sp.ID == 0 {
		backlogs, err := grouped.Backlog(ctx, sp.Group, []string{topic})
		if errors.As(err, new(*source.UnknownTopicError)) {
			return false, nil
		} else if err != nil { // The topic may only lack the group, which a count of all topics shows.
			var all []string
			if all, err = src.Topics(ctx); err == nil {
				backlogs, err = grouped.Backlog(ctx, sp.Group, all)
			}
		}
		if err != nil {
			return false, fmt.Errorf("whether %s %s is among those to be drained cannot be told: %w", noun, text.Safe(topic), err)
		}
		return slices.ContainsFunc(lo.Keys(backlogs), func(p spillway.Partition) bool { return p.Topic == topic }), nil
	}
	return false, nil
}
