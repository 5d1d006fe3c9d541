package broker

import (
	"context"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/samber/lo"

	"github.com/spillway/spillway/internal/broker/adapter"
	"github.com/spillway/spillway/internal/broker/driver"
	"github.com/spillway/spillway/internal/broker/kafka"
	"github.com/spillway/spillway/internal/errkind"
	"github.com/spillway/spillway/internal/store"
	"github.com/spillway/spillway/internal/text"
	"github.com/spillway/spillway/internal/text/naming"
	"github.com/spillway/spillway/replay/target"
	"github.com/spillway/spillway/source"
)

// OpenTarget returns the target at the address that a flag has given, unless that is where sp is drained from.
// The address must have one of [Schemes]. A spill that a relay is about to make has no ID.
func (o *Opener) OpenTarget(ctx context.Context, sp *store.Spill, flag, address string) (target.Target, error) {
	d := driverOf(address)
	to, err := parse(d, address, true)
	if err != nil {
		return nil, FlagError(flag, err)
	}
	from, _ := parse(d, AddressOf(o.Address, sp), false) // A source of another kind has no servers.
	if err := o.secureTarget(d, flag, from, &to); err != nil {
		return nil, FlagError(flag, err)
	}
	var router target.Router
	if forwarder, ok := d.(driver.Forwarder); ok {
		if router, err = forwarder.NewRouter(to, o.ToGroup); err != nil {
			return nil, FlagError(flag, err)
		}
	}
	if router == nil {
		return o.newGuarded(ctx, d, sp, flag, from, to)
	}
	sources, err := o.sourceTopics(ctx, sp)
	if err != nil {
		return nil, err
	}
	for _, to.Topic = range lo.UniqMap(sources, func(from string, _ int) string { return router.Topic(from) }) {
		one, err := o.newGuarded(ctx, d, sp, flag, from, to)
		if err != nil {
			return nil, err
		}
		_ = one.(io.Closer).Close() // It was made only for the guard.
	}
	return router, nil
}

// sourceTopics returns the topics that the spill has, or that a relay is about to drain into it.
func (o *Opener) sourceTopics(ctx context.Context, sp *store.Spill) ([]string, error) {
	topics := slices.Clone(o.Topics)
	if sp.ID != 0 {
		snap, err := sp.Snapshot(ctx)
		if err != nil {
			return nil, err
		}
		topics = append(topics, snap.Topics()...)
	}
	if len(topics) > 0 || sp.Group == "" {
		return topics, nil
	}
	src, err := o.OpenSource(ctx, sp)
	if err != nil {
		return nil, err
	}
	defer src.Close()
	log, ok := src.(source.Log)
	if !ok { // It is of another kind than the target, which therefore is not the source.
		return nil, nil
	}
	group, err := log.Group(ctx, sp.Group)
	return naming.TopicsOf(group), err
}

// newGuarded returns the target for one topic, unless that is the source.
func (o *Opener) newGuarded(ctx context.Context, d driver.Driver, sp *store.Spill, flag string, from, to driver.Endpoint) (target.Target, error) {
	made, err := d.NewTarget(ctx, o.Env, from, to)
	if err != nil {
		return nil, FlagError(flag, err)
	}
	err = o.guardSource(ctx, d, sp, flag, to, made)
	if err == nil {
		return made, nil
	}
	if c, ok := made.(io.Closer); ok {
		_ = c.Close() // Nothing has been written.
	}
	if d.Info().Guard.KeepsErrors {
		return nil, err
	}
	return nil, FlagError(flag, err)
}

// FlagError makes err a usage error of a target's flag, unless it names a flag of its own.
func FlagError(flag string, err error) error {
	if strings.HasPrefix(err.Error(), "--") {
		return errkind.Usage("%v", err)
	}
	return errkind.Usage("%s: %v", flag, err)
}

// OpenOrigin returns the target that sends each of sp's imported dead letters back to where it came from. It must be closed.
func (o *Opener) OpenOrigin(sp *store.Spill) (target.Origin, error) {
	address := AddressOf(o.Address, sp)
	d, to, err := parseSource(address)
	if err != nil {
		return nil, err
	}
	if err := o.secureTarget(d, "--to", to, &to); err != nil {
		return nil, err
	}
	if returner, ok := d.(driver.Returner); ok {
		return returner.NewOrigin(to)
	}
	return &adapter.Origin{Pointers: d.Info().KeepsPointers, Open: func(ctx context.Context, at adapter.Way) (target.Target, error) {
		if at.Topic == "" || strings.ContainsAny(at.Topic, "?#&@%") { // It comes from a header, and must not add options to the address.
			return nil, fmt.Errorf("%q cannot name a %s at %s", text.Clip(at.Topic, 80), d.Info().Topic, text.RedactURL(address))
		}
		one := to
		one.Address, one.Topic = TopicAddress(address, at.Topic), at.Topic
		return d.NewTarget(ctx, o.Env, to, one)
	}}, nil
}

// OpenCatchup connects to the cluster at an address on which a recovery of sp has made topics. It must be closed.
func (o *Opener) OpenCatchup(ctx context.Context, sp *store.Spill, address string) (source.Source, error) {
	if address == sp.Address && o.Security.ToFile == "" {
		return o.OpenSource(ctx, sp)
	}
	d := driverOf(withScheme(address))
	to, err := parse(d, address, false)
	if err != nil {
		return nil, err
	}
	from, _ := parse(d, AddressOf(o.Address, sp), false)
	if err := o.secureTarget(d, "--to", from, &to); err != nil {
		return nil, err
	}
	return d.OpenSource(ctx, o.Env, to)
}

// TopicAddress returns the address, as a target, of a topic at a source.
func TopicAddress(source, topic string) string {
	scheme, rest, _ := strings.Cut(withScheme(source), "://")
	place, query, _ := strings.Cut(rest, "?")
	return strings.TrimSuffix(scheme+"://"+strings.TrimSuffix(place, "/")+"/"+topic+"?"+query, "?")
}

// SetTimestamps gives --timestamp to each target that takes it. If it was given, it names those that do not. The last two may be nil.
func (o *Opener) SetTimestamps(mode string, given bool, to, fallback, deadLetters target.Target) error {
	mode = strings.ToLower(strings.TrimSpace(mode))
	var reached, others []string
	flags := []string{"--to", "--fallback", "--dlq-topic"}
	for i, t := range []target.Target{to, fallback, deadLetters} {
		taken, err := kafka.SetTimestamps(t, mode)
		switch {
		case err != nil:
			return err
		case taken:
			reached = append(reached, flags[i])
		case t != nil:
			others = append(others, flags[i])
		}
	}
	switch {
	case !given || len(others) == 0:
	case len(reached) == 0:
		return errkind.Usage("--timestamp is for a Kafka topic, and none is named by %s: leave it out", strings.Join(others, " or "))
	default:
		o.Notify(fmt.Sprintf("--timestamp %s applies to %s. It is for Kafka topics, so it changes nothing for %s.", mode, strings.Join(reached, " and "), strings.Join(others, " or ")))
	}
	return nil
}
