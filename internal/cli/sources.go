package cli

import (
	"context"
	"errors"

	"github.com/spf13/pflag"

	"github.com/spillway/spillway/internal/broker"
	"github.com/spillway/spillway/internal/broker/driver"
	"github.com/spillway/spillway/internal/store"
	"github.com/spillway/spillway/source"
	"github.com/spillway/spillway/staging"
)

// fetchFlags tune how a broker is read. The zero value gives the defaults.
type fetchFlags driver.Fetch

func (o *fetchFlags) add(f *pflag.FlagSet) {
	f.Var(size(&o.MinBytes, broker.DefaultFetch.MinBytes), "fetch-min-bytes", "how much the broker gathers before it answers")
	f.Var(size(&o.MaxBytes, broker.DefaultFetch.MaxBytes), "fetch-max-bytes", "the most that one fetch asks for; more helps with a distant broker")
	f.Var(duration(&o.MaxWait, broker.DefaultFetch.MaxWait), "fetch-max-wait", "how long the broker waits for --fetch-min-bytes")
}

// brokers returns what opens sources and brokers' targets, as the settings are now.
func (op *opener) brokers() *broker.Opener {
	s := op.settings
	return &broker.Opener{
		Env:     driver.Env{Topics: s.topics, Notify: op.out.notify, NotifyOnce: op.out.notifyOnce},
		Address: s.broker, AddressTyped: s.typed["broker"], Security: broker.Security(s.security),
	}
}

// brokerOf returns the address in the flags, or else the one that the spill remembers. sp may be nil.
func (s *settings) brokerOf(sp *store.Spill) string { return broker.AddressOf(s.broker, sp) }

// openSource connects to the broker in the flags, or else to the spill's. sp may be nil.
func (op *opener) openSource(ctx context.Context, sp *store.Spill, fetch fetchFlags) (source.Source, error) {
	brokers := op.brokers()
	brokers.Fetch = driver.Fetch(fetch)
	src, err := brokers.OpenSource(ctx, sp)
	if err != nil {
		return nil, err
	}
	op.keep(src)
	return src, nil
}

// openSourceOf connects to the broker of any spill of a store, unless the address or the login given may be another broker's.
func (op *opener) openSourceOf(ctx context.Context, sp *store.Spill) (source.Source, error) {
	if err := op.brokers().CheckMeantFor(ctx, sp, store.NameFor(op.settings.spill, op.settings.group, op.settings.topics)); err != nil {
		return nil, err
	}
	return op.openSource(ctx, sp, fetchFlags{})
}

// openSourceFor is openSource for a command that may begin a spill, or go on with one.
func (op *opener) openSourceFor(ctx context.Context, st *staging.Store, fetch fetchFlags) (source.Source, error) {
	if op.settings.broker != "" {
		return op.openSource(ctx, nil, fetch)
	}
	sp, err := op.findSpill(ctx, st, op.settings.spillName())
	if err != nil && (op.settings.spill != "" || !errors.Is(err, store.ErrNoSpill)) {
		return nil, err
	}
	return op.openSource(ctx, sp, fetch)
}
