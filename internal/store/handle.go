package store

import "sync"

// Handle is all that a staging.Store holds. Its methods are unexported, so that
// only [Of] and [Wrap] get between that public type and a [Store].
type Handle struct {
	_     [0]sync.Mutex // So that go vet reports a copy.
	store *Store
}

type holder interface{ handle() *Handle }

func (h *Handle) handle() *Handle { return h }

// Of returns the store behind a *staging.Store.
func Of(public holder) *Store { return public.handle().store }

// Wrap[staging.Store] returns the public face of s, or nil if s is nil.
func Wrap[T any, P interface {
	*T
	holder
}](s *Store) P {
	if s == nil {
		return nil
	}
	public := P(new(T))
	public.handle().store = s
	return public
}
