package main

import (
	"context"
	"errors"
	"fmt"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/dlq"
	"github.com/spillway/spillway/internal/test/testserver"
	"github.com/spillway/spillway/replay"
	"github.com/spillway/spillway/replay/target"
	"github.com/spillway/spillway/staging"
)

// replayValues replays the job's store to a function, after first if that is set.
func replayValues(ctx context.Context, j job, first func(*staging.Store) error, take func(value []byte) error) error {
	st, err := openStore(ctx, j.Store)
	if err != nil {
		return err
	}
	defer st.Close()
	if first != nil {
		if err := first(st); err != nil {
			return err
		}
	}
	_, err = replay.Run(ctx, st, target.Func(func(_ context.Context, d *target.Delivery) error { return take(d.Value) }), replay.Options{})
	return err
}

// replayToNothing only ticks each record off.
func replayToNothing(ctx context.Context, j job, begin func()) error {
	c := newTally(j.Task.Orders, false)
	begin()
	err := replayValues(ctx, j, nil, func(value []byte) error {
		c.add(value)
		return nil
	})
	return errors.Join(err, c.check(j.Task.Want))
}

// replayChecked also checks every byte, and each key's order. If rejects is set, it picks the orders that are not taken.
func replayChecked(ctx context.Context, j job, begin func(), first func(*staging.Store) error, rejects func(key int) bool) error {
	c, order := newTally(j.Task.Orders, true), newKeyOrder(j.Task.Keys)
	begin()
	err := replayValues(ctx, j, first, func(value []byte) error {
		key, sequence := order.begin(value)
		if rejects != nil && rejects(key) {
			return spillway.Rejected.Wrap(errors.New("the key is blocked"))
		}
		c.add(value)
		order.end(key, sequence)
		return nil
	})
	return errors.Join(err, order.check(), c.check(j.Task.Want))
}

func replayInOrder(ctx context.Context, j job, begin func()) error {
	return replayChecked(ctx, j, begin, nil, nil)
}

func isHot(key int) bool { return key == 0 }

// holdHotKey makes a dead letter of the hot key's first order.
func holdHotKey(ctx context.Context, j job, begin func()) error {
	return replayChecked(ctx, j, begin, nil, isHot)
}

func redriveHotKey(ctx context.Context, j job, begin func()) error {
	return replayChecked(ctx, j, begin, func(st *staging.Store) error {
		desk, err := dlq.Open(ctx, st, "")
		if err == nil {
			_, err = desk.Redrive(ctx, dlq.Selection{All: true})
		}
		return err
	}, nil)
}

// replayToFunction runs a job that must deliver all.
func (b *bench) replayToFunction(at func() place, kind string) runner {
	return b.staged(func(ctx context.Context, t task) (sample, error) {
		s, err := b.child(ctx, job{Kind: kind, Task: t, Store: at().store})
		if err != nil {
			return s, err
		}
		return s, checkLedger(ctx, b.near().store, spillway.Delivered, t)
	})
}

// held names the store that hold leaves.
func (t task) held() string { return t.spill() + ", held" }

// hold times a replay that delivers the other keys, and holds the hot one behind a dead letter.
func (b *bench) hold(ctx context.Context, t task) (sample, error) {
	return b.staged(func(ctx context.Context, t task) (sample, error) {
		others := t.only(func(key, _ int) bool { return !isHot(key) })
		s, err := b.child(ctx, job{Kind: "hold", Task: others, Store: b.near().store})
		if err != nil {
			return s, err
		}
		s.Records = t.Want.Records
		ledger, err := readLedger(ctx, b.near().store)
		if held := t.Want.Records - others.Want.Records - 1; err == nil && (ledger.States[spillway.Dead] != 1 || ledger.States[spillway.Held] != held) {
			err = fmt.Errorf("the ledger has %v, and should have 1 dead and %d held", ledger.States, held)
		}
		if err == nil {
			b.pending = t.held()
		}
		return s, err
	})(ctx, t)
}

// redrive times from the redrive of hold's dead letter until all is delivered. It runs hold, untimed, unless the turn before has.
func (b *bench) redrive(ctx context.Context, t task) (sample, error) {
	if b.pending != t.held() {
		if _, err := b.hold(ctx, t.untimed()); err != nil {
			return sample{}, err
		}
	}
	b.pending = ""
	hot := t.only(func(key, _ int) bool { return isHot(key) })
	if err := testserver.Execute(ctx, b.Postgres, "CHECKPOINT"); err != nil {
		return sample{}, err
	}
	s, err := b.child(ctx, job{Kind: "redrive", Task: hot, Store: b.near().store})
	if err != nil {
		return s, err
	}
	return s, checkLedger(ctx, b.near().store, spillway.Delivered, t)
}
