package source

// Throttler is a [Log] whose broker can limit reading with a quota.
type Throttler interface {
	Log
	// Throttled reports whether a quota is holding reads back. It makes no call to the broker.
	Throttled() bool
}
