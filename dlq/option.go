package dlq

import (
	"context"

	"golang.org/x/time/rate"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/replay"
)

// Option changes how a redrive or a discard is made.
type Option func(*options)

type options struct {
	dryRun     bool
	rate       float64
	correction *Correction
	progress   func(letters int64)
	sendable   func(context.Context, *spillway.Record) error
	outlook    bool
	ownReplay  *replay.Options
}

// DryRun makes a call return what it would do, and change nothing.
func DryRun() Option { return func(o *options) { o.dryRun = true } }

// Rate changes at most so many letters a second; 0 is no limit. Letters named
// by ID are then checked together, but changed a few at a time.
func Rate(perSecond float64) Option { return func(o *options) { o.rate = perSecond } }

// Correct makes a redrive give each letter a new value.
func Correct(c Correction) Option { return func(o *options) { o.correction = &c } }

// Sendable makes a redrive ask check about each letter's record first. If the error's class is
// [spillway.Rejected], the letter stays dead. Any other error ends the redrive.
func Sendable(check func(context.Context, *spillway.Record) error) Option {
	return func(o *options) { o.sendable = check }
}

// WithOutlook fills in the result's Outlook, or its Resolved if no letter is found. That may read every dead
// letter of the partitions that are changed. own is the replay that the caller will run for the change, or nil.
func WithOutlook(own *replay.Options) Option {
	return func(o *options) { o.outlook, o.ownReplay = true, own }
}

// Progress has f called with the count so far, after each transaction.
func Progress(f func(letters int64)) Option { return func(o *options) { o.progress = f } }

// limiter spreads letters over time. Its burst is the letters in a transaction: a tenth of a second's worth.
func (o options) limiter() *rate.Limiter {
	if o.rate == 0 || o.dryRun {
		return rate.NewLimiter(rate.Inf, maxLetters)
	}
	return rate.NewLimiter(rate.Limit(o.rate), int(min(max(1, o.rate/10), pageLetters)))
}
