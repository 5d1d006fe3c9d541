package cli

import (
	"context"
	"errors"

	"github.com/spillway/spillway/internal/broker"
	"github.com/spillway/spillway/internal/broker/driver"
	"github.com/spillway/spillway/internal/status"
	"github.com/spillway/spillway/internal/store"
	"github.com/spillway/spillway/source"
	"github.com/spillway/spillway/staging"
)

// brokers returns what opens sources and brokers' targets, as the settings are now.
func (op *opener) brokers() *broker.Opener {
	s := op.settings
	return &broker.Opener{
		Env:     driver.Env{Topics: s.topics, Fetch: op.fetch, Notify: op.out.notify, NotifyOnce: op.out.notifyOnce},
		Address: s.broker, AddressTyped: s.typed["broker"], Security: s.security,
	}
}

// openSource connects to the broker in the flags, or else to the spill's. sp may be nil.
func (op *opener) openSource(ctx context.Context, sp *store.Spill) (source.Source, error) {
	src, err := op.brokers().OpenSource(ctx, sp)
	if err != nil {
		return nil, err
	}
	op.keep(src)
	return src, nil
}

// sourceOpener returns a function that connects to the broker of any spill of a store, unless the address or the
// login given may be another broker's. It is safe for concurrent use beside the command. Its caller closes the source.
func (op *opener) sourceOpener() func(context.Context, *store.Spill) (source.Source, error) {
	brokers, named := op.brokers(), op.settings.drainName()
	return func(ctx context.Context, sp *store.Spill) (source.Source, error) {
		if err := brokers.CheckMeantFor(ctx, sp, named); err != nil {
			return nil, err
		}
		return brokers.OpenSource(ctx, sp)
	}
}

// openSourceFor is openSource for a command that may begin a spill, or go on with one.
func (op *opener) openSourceFor(ctx context.Context, st *staging.Store) (source.Source, error) {
	if op.settings.broker != "" {
		return op.openSource(ctx, nil)
	}
	sp, err := op.findSpill(ctx, st, op.settings.spillName())
	if err != nil && (op.settings.spill != "" || !errors.Is(err, store.ErrNoSpill)) {
		return nil, err
	}
	return op.openSource(ctx, sp)
}

// openForLag opens the broker, and the store if it can: st is nil otherwise. A spill may stand for -b and -g.
func (op *opener) openForLag(ctx context.Context) (src source.Source, st *staging.Store, err error) {
	if st, err = op.openStore(ctx); err != nil {
		if op.settings.broker == "" || isUsage(err) {
			return nil, nil, err
		}
		op.out.notify(status.StagedUnknown(err))
	}
	if st != nil && op.settings.spill != "" && op.settings.group == "" {
		sp, err := op.findSpill(ctx, st, op.settings.spill)
		if err != nil {
			return nil, nil, err
		}
		op.settings.group = sp.Group
	}
	src, err = op.openSourceFor(ctx, st)
	return src, st, err
}
