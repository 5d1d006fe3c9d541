package replay_test

import (
	"context"
	"database/sql"
	"errors"
	"testing"

	"github.com/spillway/spillway/internal/database"
	"github.com/spillway/spillway/internal/store"
	"github.com/spillway/spillway/internal/test/storetest"
	"github.com/spillway/spillway/replay"
	"github.com/spillway/spillway/replay/internal/once"
	"github.com/spillway/spillway/replay/target"
	"github.com/spillway/spillway/staging"
)

// joiner delivers by a function of the store's commit.
type joiner func(ctx context.Context, commit once.Commit, batch []*target.Delivery) error

func (joiner) Deliver(context.Context, *target.Delivery) error { return errRejected }

func (j joiner) Join(_ context.Context, _ *database.DB, commit once.Commit) (target.Target, string, error) {
	return target.Func(func(ctx context.Context, d *target.Delivery) error { return j(ctx, commit, []*target.Delivery{d}) }), "", nil
}

func TestCommitRunsARecordOnce(t *testing.T) {
	storetest.Each(t, func(t *testing.T, s *staging.Store) {
		r := newRig(t, s, orders(1, 3, 1))
		runs := 0
		_, err := r.try(joiner(func(ctx context.Context, commit once.Commit, batch []*target.Delivery) error {
			if err := commit(ctx, batch, func(*sql.Conn, []int) error { return errFailed }); !errors.Is(err, errFailed) {
				t.Errorf("a failed commit gave %v", err)
			}
			count := func(*sql.Conn, []int) error { runs++; return nil }
			return errors.Join(commit(ctx, batch, count), commit(ctx, batch, count))
		}), replay.Options{})
		r.check(err)
		equal(t, "runs", runs, 3)
		r.want(counts{delivered: 3})
	})
}

func TestCommitIsFencedByTheLease(t *testing.T) {
	storetest.Each(t, func(t *testing.T, s *staging.Store) {
		r := newRig(t, s, orders(1, 1, 1))
		ctx, cancel := context.WithTimeout(t.Context(), r.patience())
		defer cancel()
		fenced := make(chan error, 1)
		_, _ = replay.Run(ctx, s, joiner(func(ctx context.Context, commit once.Commit, batch []*target.Delivery) error {
			defer cancel()
			storetest.Exec(t, r.spill.Store(), "UPDATE spillway_partitions SET replayer = replayer + 100")
			err := commit(ctx, batch, func(*sql.Conn, []int) error { return nil })
			select {
			case fenced <- err:
			default:
			}
			return errUnavailable
		}), replay.Options{})
		if err := <-fenced; !errors.Is(err, store.ErrLeaseLost) {
			t.Fatalf("got %v, want a lost lease", err)
		}
		r.want(counts{pending: 1})
	})
}
