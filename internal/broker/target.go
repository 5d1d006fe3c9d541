package broker

import (
	"context"
	"fmt"
	"io"
	"strings"

	"github.com/spillway/spillway/internal/broker/kafka"
	"github.com/spillway/spillway/internal/errkind"
	"github.com/spillway/spillway/internal/store"
	"github.com/spillway/spillway/replay/target"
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

// OpenOrigin returns the target that sends each of sp's imported dead letters to its original topic. It must be closed.
func (o *Opener) OpenOrigin(sp *store.Spill) (target.Target, error) {
	d := kafka.Driver{}
	to, err := parse(d, AddressOf(o.Address, sp), false)
	if err != nil {
		return nil, errkind.Usage("%v", err)
	}
	if err := o.secureTarget(d, "--to", to, &to); err != nil {
		return nil, err
	}
	return kafka.NewOrigin(to)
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
