package dlq_test

import (
	"context"
	"errors"
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/dlq"
	"github.com/spillway/spillway/internal/store"
	"github.com/spillway/spillway/internal/test/storetest"
	"github.com/spillway/spillway/replay"
	"github.com/spillway/spillway/replay/target"
	"github.com/spillway/spillway/staging"
)

var takesAll = target.Func(func(context.Context, *target.Delivery) error { return nil })

func TestTheOutlookHoldsWhatAReplayThenHolds(t *testing.T) {
	t.Parallel()
	for want, rules := range map[string]replay.Options{
		"1 1 [{orders:0:5 orders:0:4 stays} {orders:0:3 orders:0:2 stays}]":                               {},
		"2 2 [{orders:0:5 orders:0:2 stays} {orders:0:3 orders:0:2 stays} {orders:0:7 orders:0:2 stays}]": {Order: replay.OrderPartition},
		"1 0 [{orders:0:7 orders:0:4 stays}]":                                                             {OrderKey: "value.n % 3"},
		"0 0 []":                                                                                          {Order: replay.OrderNone},
	} {
		ctx, s := t.Context(), storetest.SQLite(t).Open(t)
		records := storetest.Orders(0, 0, 8)
		for i, key := range "abaabbb" {
			records[i].Key = []byte{byte(key)}
		}
		records[2].Key, records[3].Key, records[6].Key, records[7].Key = []byte("c"), []byte("c"), []byte("a"), nil
		sp := storetest.Pending(t, s, "spill", records...)
		storetest.Kill(t, sp, "goes", 0, 1, 3, 7)
		storetest.Kill(t, sp, "stays", 2, 4)
		storetest.Must(replay.Run(ctx, s, takesAll, rules))

		desk, which := storetest.Must(dlq.Open(ctx, s, "")), dlq.Selection{Filter: where(`error == "goes"`)}
		dry := storetest.Must(desk.Redrive(ctx, which, dlq.WithOutlook(nil), dlq.DryRun())).Outlook
		o := storetest.Must(desk.Redrive(ctx, which, dlq.WithOutlook(nil))).Outlook
		require.Equal(t, dry, o)
		heldBefore := storetest.Must(s.Ledger(ctx, "spill")).States[spillway.Held]
		held := storetest.Must(replay.Run(ctx, s, takesAll, replay.Options{})).States[spillway.Held]
		require.Equal(t, held-heldBefore, o.HeldLetters+o.HeldRecords, "%+v", rules)
		same(t, fmt.Sprint(rules.Order, rules.OrderKey), fmt.Sprint(o.HeldLetters, o.HeldRecords, o.Waits), want)
	}
}

func TestTheOutlookKnowsTheReplay(t *testing.T) {
	t.Parallel()
	ctx, s := t.Context(), storetest.SQLite(t).Open(t)
	records := storetest.Orders(0, 0, 6)
	records[1].Key = records[0].Key
	sp := storetest.Pending(t, s, "spill", records...)
	storetest.Kill(t, sp, "no stock", 0, 1, 2, 3)
	desk := storetest.Must(dlq.Open(ctx, s, ""))
	outlook := func(own *replay.Options) string {
		o := storetest.Must(desk.Redrive(ctx, dlq.Selection{IDs: ids("orders:0:1", "orders:0:2")}, dlq.WithOutlook(own), dlq.DryRun())).Outlook
		return fmt.Sprint(o.Replaying, o.Paused, o.HeldLetters, o.Budget)
	}
	same(t, "before any replay", outlook(nil), "false false 1 <nil>")
	storetest.Must(replay.Run(ctx, s, takesAll, replay.Options{MaxDead: 3, ContinueAfterDead: true}))
	same(t, "after one", outlook(nil), "false false 1 &{3 2 false}")
	same(t, "with the caller's own", outlook(&replay.Options{Order: replay.OrderNone}), "true false 0 <nil>")
	w := storetest.Replayer(t, sp)
	same(t, "while it runs, and holds nothing", outlook(nil), "true false 0 &{3 2 false}")
	w.Leave()

	storetest.Must(desk.Redrive(ctx, dlq.Selection{IDs: ids("orders:0:2", "orders:0:3")}))
	rejects := target.Func(func(context.Context, *target.Delivery) error { return spillway.Rejected.Wrap(errors.New("no")) })
	same(t, "the budget does stop it", storetest.Must(replay.Run(ctx, s, rejects, replay.Options{MaxDead: 3})).Stopped, replay.StoppedMaxDead)

	require.NoError(t, sp.Update(ctx, store.Lock{}, func(tx *store.Tx) error {
		return tx.AuditReplay(nil, store.ReplayStart{Redrive: 7, MaxDead: new(int64(1))})
	}))
	storetest.Replayer(t, sp)
	storetest.Must(replay.Pause(ctx, s, ""))
	o := storetest.Must(desk.Redrive(ctx, dlq.Selection{All: true}, dlq.WithOutlook(nil))).Outlook
	same(t, "the replay of another redrive takes nothing of this one", fmt.Sprint(o.Replaying, o.Paused, o.Budget), "false true <nil>")
}

func TestPagesKnowTheirPlaceAndAnEmptyChangeItsReason(t *testing.T) {
	t.Parallel()
	storetest.Each(t, func(t *testing.T, s *staging.Store) {
		ctx := t.Context()
		desk, _ := incident(t, s)
		for after, want := range map[string]string{"orders:2:0": "{0 :0:0}", "orders:2:1": "{1 :0:0}", "orders:10:3": "{2 orders:2:1}", "orders:11:0": "{3 orders:10:1}"} {
			same(t, "after "+after, storetest.Must(desk.Place(ctx, dlq.ListOptions{After: ids(after)[0], Limit: 1})), want)
		}
		same(t, "keys", string(storetest.Must(desk.List(ctx, dlq.ListOptions{Keys: true})).Keys[ids("orders:10:4")[0]]), "k4")

		storetest.Must(desk.Redrive(ctx, dlq.Selection{IDs: ids("orders:2:1", "orders:10:4")}, dlq.WithOutlook(nil)))
		storetest.Must(desk.Discard(ctx, dlq.Selection{All: true}, ""))
		for filter, want := range map[dlq.Filter]string{where("true"): "&{2 1}", {Cause: "9f5b0dadc9c5"}: "&{1 1}", {Key: "k4"}: "&{1 0}", where("offset == 9"): "<nil>"} {
			same(t, fmt.Sprint(filter), storetest.Must(desk.Discard(ctx, dlq.Selection{Filter: filter}, "", dlq.WithOutlook(nil))).Resolved, want)
		}
	})
}
