// Package concurrent runs calls side by side, and waits as long as a context lasts.
package concurrent

import (
	"context"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
)

// Each calls f for all items, up to limit at once, and returns the first error. A failure stops no other call.
func Each[T any](limit int, items []T, f func(i int, item T) error) error {
	var g errgroup.Group
	g.SetLimit(limit)
	for i, item := range items {
		g.Go(func() error { return f(i, item) })
	}
	return g.Wait()
}

// Map is like [Each], but returns the results in order, and the first failure cancels the other calls.
func Map[T, R any](ctx context.Context, limit int, items []T, f func(ctx context.Context, i int, item T) (R, error)) ([]R, error) {
	results := make([]R, len(items))
	g, ctx := errgroup.WithContext(ctx)
	g.SetLimit(limit)
	for i, item := range items {
		g.Go(func() (err error) {
			results[i], err = f(ctx, i, item)
			return err
		})
	}
	return results, g.Wait()
}

// Sleep waits for d, or until ctx ends, and returns the context's error.
func Sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-ctx.Done():
	case <-time.After(d):
	}
	return ctx.Err()
}

// PerKey has one V for each key, which is zero at first. Its own zero value is ready for use.
type PerKey[K comparable, V any] struct{ values sync.Map }

// Get returns the key's value. The caller guards what is in it.
func (p *PerKey[K, V]) Get(key K) *V {
	value, _ := p.values.LoadOrStore(key, new(V))
	return value.(*V)
}

// Serialized returns f, which may be nil, as a function that any goroutine may call.
func Serialized[T any](mu *sync.Mutex, f func(T)) func(T) {
	return func(v T) {
		if f != nil {
			mu.Lock()
			defer mu.Unlock()
			f(v)
		}
	}
}
