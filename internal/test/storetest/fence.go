package storetest

import (
	"context"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/spillway/spillway/internal/store"
)

func handBackFences(t *testing.T, open Opener) {
	sp, p := empty(t, open)
	change := func(ctx context.Context) error {
		return sp.Update(ctx, store.Lock{Parts: []int64{p.ID}}, func(*store.Tx) error { return nil })
	}
	begin := func() context.Context {
		ctx := store.WithFence(t.Context())
		check(t, change(ctx))
		return ctx
	}
	early := begin()
	handed, err := sp.HandBack(begin(), func(*store.Snapshot, int64) (bool, error) { return false, nil })
	check(t, err)
	want(t, "a hand-back that is not ready", handed, false)
	check(t, change(early))

	var handBacks atomic.Int32
	var racing sync.WaitGroup
	for _, ctx := range []context.Context{begin(), begin(), begin(), begin()} {
		racing.Go(func() {
			if handed, _ := sp.HandBack(ctx, func(*store.Snapshot, int64) (bool, error) { return true, nil }); handed {
				handBacks.Add(1)
			}
		})
	}
	racing.Wait()
	want(t, "hand-backs of four at once", handBacks.Load(), 1)

	wantError(t, change(early), store.ErrHandedBack, "handed spill "+sp.Name+" back")
	wantError(t, change(store.WithFence(early)), store.ErrHandedBack)
	check(t, change(begin()))
	check(t, change(t.Context()))
}
