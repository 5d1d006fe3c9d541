package storetest

import (
	"fmt"
	"sync"
	"testing"

	"github.com/samber/lo"

	"github.com/spillway/spillway/internal/store"
)

func watchersShareGroups(t *testing.T, open Opener) {
	ctx, never := t.Context(), func(store.WorkerInfo) bool { return false }
	stores := []*store.Store{store.Of(open.Open(t)), store.Of(open.Open(t))}
	want(t, "groups before there is a store", len(Must(stores[0].Watchlist(ctx)).Groups), 0)
	watchers := lo.Map(stores, func(s *store.Store, _ int) *store.Worker {
		w := Must(s.JoinWatchers(ctx))
		t.Cleanup(w.Leave)
		return w
	})
	ids := lo.Times(600, func(i int) string { return fmt.Sprint("group-", i) })
	take := func(i int, givesWay func(store.WorkerInfo) bool) store.Watchlist {
		return Must(watchers[i].TakeWatched(ctx, Must(stores[i].Watchlist(ctx)), ids, givesWay))
	}
	save := func(i int, state string) int {
		return len(Must(watchers[i].SaveWatched(ctx, lo.SliceToMap(ids, func(id string) (string, string) { return id, state }))))
	}

	var both sync.WaitGroup
	for i := range watchers {
		both.Go(func() { take(i, never) })
	}
	both.Wait()
	want(t, "groups held after a race for them", save(0, `"é"`)+save(1, `"é"`), len(ids))

	take(0, func(store.WorkerInfo) bool { return true })
	want(t, "groups that a watcher saves after it gave way", save(1, "late"), 0)
	check(t, watchers[0].ReleaseWatched(ctx, ids[:5]))
	want(t, "the state of a released group", take(1, never).Groups[ids[0]].State, `"é"`)
	want(t, "groups taken from a live watcher", save(1, "{}"), 5)

	watchers[0].Leave()
	take(1, never)
	want(t, "groups that a watcher saves after it left", save(0, "late"), 0)
	Exec(t, stores[1], "UPDATE spillway_watched SET saved_at = 0 WHERE id = ?", ids[0])
	check(t, watchers[1].ForgetUnwatched(ctx))
	want(t, "groups that are not forgotten", save(1, ""), len(ids)-1)
	want(t, "groups left after they were deleted", len(Must(stores[0].Watchlist(ctx)).Groups), 0)
	want(t, "spills", len(Must(stores[0].Spills(ctx))), 0)
}
