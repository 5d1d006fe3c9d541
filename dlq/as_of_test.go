package dlq_test

import (
	"testing"

	"github.com/spillway/spillway/dlq"
	"github.com/spillway/spillway/internal/test/storetest"
	"github.com/spillway/spillway/staging"
)

func TestAChangeTakesOnlyWhatWasCounted(t *testing.T) {
	t.Parallel()
	storetest.Each(t, func(t *testing.T, s *staging.Store) {
		ctx, earlier := t.Context(), ""
		for _, way := range []string{"all", "cause", "where", "dry run"} {
			sp := storetest.Pending(t, s, way, storetest.Orders(0, 0, 10)...)
			storetest.Kill(t, sp, "no stock", 2, 4, 6)
			desk := storetest.Must(dlq.Open(ctx, s, way))
			which := dlq.Selection{All: true}
			switch way {
			case "cause":
				which = dlq.Selection{Filter: dlq.Filter{Cause: storetest.Must(desk.Summary(ctx, dlq.SummaryOptions{})).Causes[0].ID}}
			case "where":
				which = dlq.Selection{Filter: where("value.n < 100")}
			}
			which.AsOf = storetest.Must(desk.Summary(ctx, dlq.SummaryOptions{Filter: which.Filter})).AsOf
			if way == "dry run" {
				which.AsOf = storetest.Must(desk.Redrive(ctx, dlq.Selection{All: true}, dlq.DryRun())).AsOf
			}
			seen := dlq.Selection{IDs: ids("orders:0:4"), AsOf: storetest.Must(desk.Get(ctx, ids("orders:0:4")[0])).AsOf}

			storetest.Must(desk.Redrive(ctx, seen))
			storetest.Kill(t, sp, "no stock", 0, 4, 9)
			_, err := desk.Discard(ctx, seen, "")
			refused(t, err, dlq.ErrWrongState, "orders:0:4 has died since")
			_, err = desk.Redrive(ctx, dlq.Selection{All: true, AsOf: which.AsOf[:len(which.AsOf)-2]})
			refused(t, err, nil, "not what a count gave")
			if earlier != "" {
				_, err = desk.Redrive(ctx, dlq.Selection{All: true, AsOf: earlier})
				refused(t, err, dlq.ErrWrongState, "another spill")
			}
			done := storetest.Must(desk.Redrive(ctx, which))
			same(t, way+": changed and left", []any{done.Letters, done.Newer}, "[2 3]")
			same(t, way+": still dead", listed(storetest.Must(desk.List(ctx, dlq.ListOptions{}))), "[orders:0:0 orders:0:4 orders:0:9]")
			earlier = which.AsOf
		}
	})
}
