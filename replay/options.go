package replay

import (
	"cmp"
	"context"
	"math"
	"slices"
	"sync"
	"time"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/breaker"
	"github.com/spillway/spillway/internal/concurrent"
	"github.com/spillway/spillway/internal/errkind"
	"github.com/spillway/spillway/internal/store"
	"github.com/spillway/spillway/internal/text"
	"github.com/spillway/spillway/replay/target"
)

// ErrUsage is [spillway.ErrUsage].
var ErrUsage = spillway.ErrUsage

// Order says which records are delivered one at a time, in order of offset.
type Order string

// The orders. None of them reaches across partitions.
const (
	OrderKey       Order = "key"       // Those of one key. A record without a key has no order.
	OrderPartition Order = "partition" // All of a partition's.
	OrderNone      Order = "none"
)

// The values that a zero in Options stands for.
const (
	DefaultBatch         = 1000
	DefaultAttempts      = 3
	DefaultTimeout       = 30 * time.Second
	DefaultMaxOutage     = 30 * time.Minute
	DefaultMaxDead       = 1000
	DefaultMaxDeadStreak = 20
)

// NoLimit turns off MaxOutage, MaxDead or MaxDeadStreak.
const NoLimit = -1

// MaxWorkers is the most that Options.Workers may be.
const MaxWorkers = 10_000

// Options say what to replay, and how. The zero value suits a store with one spill.
type Options struct {
	// Spill may be left out where the store holds one.
	Spill string
	// Workers is how many calls may be in flight. At 0 it is found from the target's latency and errors.
	Workers int
	// Batch is how many records are read from the store at a time: by default [DefaultBatch], or more from packs.
	Batch int
	// Rate is the most records a second, for all replays of the spill together.
	Rate float64
	// Limit ends the replay when so many records have been sent and settled.
	Limit int64

	// Order, OrderKey, Filter and UniqueKey are remembered by the spill: left
	// empty they stay as they were, and changing one needs Force. The last three
	// are expressions, and "none" removes one.
	Order Order
	// OrderKey stands in for the record's key.
	OrderKey string
	// Filter must be true for a record to be delivered.
	Filter string
	// UniqueKey has one record delivered for each of its values.
	UniqueKey string
	Force     bool

	// Include makes the spill's filtered, superseded, degraded or forwarded records pending again.
	Include []spillway.State
	// SkipSuperseded leaves out a record that a later one of its key and partition replaces. It is for topics that carry state.
	SkipSuperseded bool
	// Delay is a duration, or an expression that gives one: no record is sent until so long after
	// its timestamp. The spill remembers it, until "none".
	Delay string
	// Priorities say what goes first. They can be changed at any time, also by [Tune].
	Priorities Priorities
	// Fallback, if set, takes the records while the breaker is open. They count as degraded.
	Fallback target.Target
	// IfInDoubt decides about forwarded records that left their topic before a commit was seen
	// past them: [InDoubtResend] or [InDoubtAccept]. It holds for those found at the start. Otherwise the replay stops.
	IfInDoubt string
	// Feeding, if set, says that more records will be staged until it is closed. Until
	// then the replay does not end when nothing is pending, and waits where it would
	// stop for a budget or blame a record without evidence. MaxOutage has no default then.
	Feeding <-chan struct{}

	// Attempts is how many failed calls make a dead letter. Only calls that the
	// record is shown to be at fault for count.
	Attempts int
	// Backoff holds the waits before each retry, of which the last repeats. By default they are
	// 1 s, 2 s and 3 s, and grow to a quarter of the time for which the record has failed, up to 30 s.
	Backoff []time.Duration
	// Timeout bounds each call.
	Timeout time.Duration
	// AbandonAfter, if positive, is how long Run waits at its end for calls that go on although
	// their context is cancelled. It is for a process that then exits. At 0, Run waits until they return.
	AbandonAfter time.Duration
	// Breaker is lenient unless its Ratio is given. Without its SlowCall, a call is slow at four times the target's mean latency, and at least 1 s.
	Breaker breaker.Config
	// MaxOutage is how long to wait for a target that takes nothing, or for a group that commits nothing.
	MaxOutage time.Duration
	// MaxDead stops the replay when the spill has so many dead letters, and
	// MaxDeadStreak when so many die with no delivery between.
	MaxDead, MaxDeadStreak int64
	// ContinueAfterDead delivers the later records of a dead letter's key instead of holding them. It gives up order.
	ContinueAfterDead bool
	// DeadLetters, if set, also gets each dead letter once, after the store has
	// it, with the error in headers whose names begin with "spillway.".
	DeadLetters target.Target
	// Redrive, if set, is the ID of a redrive: only its dead letters and the other records of their keys are delivered.
	Redrive int64

	// Decoder reads values that are not JSON, for expressions.
	Decoder Decoder
	// Rewrite, if set, gives the value and headers that the target gets of a record,
	// after the rules have seen it. It must not change r. Its errors count as a Decoder's do.
	Rewrite func(ctx context.Context, r *spillway.Record) (value []byte, headers []spillway.Header, err error)
	// SendPointers delivers a record that only points to a payload in S3, as an extended client of SQS sends one.
	// Otherwise it is a dead letter, unless the target and any fallback are a [target.PointerKeeper].
	SendPointers bool
	// Progress, if set, is called a few times a second.
	Progress func(Progress)
	// Observe, if set, is called after each send of a record, from many goroutines at once.
	Observe func(Call)
	// Notify, if set, is told of what a person should know at once, such as an outage.
	// Calls of Progress and Notify never overlap, and should return quickly.
	Notify func(message string)
}

// Call is one send of one record.
type Call struct {
	ID   spillway.ID
	Took time.Duration
	// Err is nil if the record was taken.
	Err error
	// Retry means that the record had failed before, and Fallback that it went to Options.Fallback.
	Retry, Fallback bool
}

// Decoder decodes values that are not plain JSON.
type Decoder interface {
	// Decode returns the record's value as maps, slices and scalars, or ok false
	// to have it read as JSON. It is called from many goroutines at once.
	// An error keeps its [spillway.Class]: a plain one is retried, and makes a
	// dead letter after Options.Attempts if other records succeed meanwhile.
	Decode(ctx context.Context, r *spillway.Record) (value any, ok bool, err error)
}

// complete checks the options, and fills in the defaults. After it, 0 means no limit.
func (o *Options) complete() error {
	if err := checkControls(o.Rate, o.Workers); err != nil {
		return err
	}
	for _, state := range o.Include {
		if !slices.Contains([]spillway.State{spillway.Filtered, spillway.Superseded, spillway.Degraded, spillway.Forwarded}, state) {
			return errkind.Usage("--include takes filtered, superseded, degraded or forwarded, and not %s. For dead letters: spillway dlq redrive", text.ShellQuote(string(state)))
		}
	}
	switch {
	case o.SkipSuperseded && slices.Contains(o.Include, spillway.Superseded):
		return errkind.Usage("--skip-superseded would drop again what --include superseded brings back: leave one out")
	case o.IfInDoubt != "" && o.IfInDoubt != InDoubtResend && o.IfInDoubt != InDoubtAccept:
		return errkind.Usage("--if-in-doubt must be resend or accept")
	case o.Batch < 0 || o.Batch > 100_000:
		return errkind.Usage("--batch must be from 1 to 100000")
	case o.Limit < 0 || o.Attempts < 0 || o.Timeout < 0:
		return errkind.Usage("--limit, --attempts and --timeout cannot be negative")
	case o.Breaker.SlowCall < 0 || o.Breaker.Wait < 0:
		return errkind.Usage("--slow-call and --breaker-wait cannot be negative")
	case o.Breaker.Ratio < 0 || o.Breaker.Ratio > 1 || math.IsNaN(o.Breaker.Ratio):
		return errkind.Usage("--breaker-ratio must be above 0 and at most 1")
	case slices.ContainsFunc(o.Backoff, func(wait time.Duration) bool { return wait <= 0 }):
		return errkind.Usage("each wait in --backoff must be above 0, such as 1s,2s,3s")
	}
	if _, err := o.Priorities.applyTo(store.Priorities{}); err != nil {
		return err
	}
	if len(o.Backoff) == 0 {
		o.Backoff = []time.Duration{time.Second, 2 * time.Second, 3 * time.Second}
	}
	o.Batch = cmp.Or(o.Batch, DefaultBatch)
	o.Attempts = cmp.Or(o.Attempts, DefaultAttempts)
	o.Timeout = cmp.Or(o.Timeout, DefaultTimeout)
	if o.MaxOutage == 0 && o.Feeding == nil {
		o.MaxOutage = DefaultMaxOutage
	}
	o.MaxOutage = max(0, o.MaxOutage)
	o.MaxDead = max(0, cmp.Or(o.MaxDead, DefaultMaxDead))
	o.MaxDeadStreak = max(0, cmp.Or(o.MaxDeadStreak, DefaultMaxDeadStreak))
	var callbacks sync.Mutex
	o.Progress, o.Notify = concurrent.Serialized(&callbacks, o.Progress), concurrent.Serialized(&callbacks, o.Notify)
	return nil
}
