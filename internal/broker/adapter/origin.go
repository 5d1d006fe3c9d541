package adapter

import (
	"context"
	"errors"
	"fmt"
	"io"
	"sync"

	"github.com/samber/lo"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/record/envelope"
	"github.com/spillway/spillway/replay/target"
)

// Way is how a letter gets back to its origin.
type Way struct {
	envelope.Origin
	// KeepsKey means that it goes straight to a queue at RabbitMQ, with a routing key that is not the queue's name.
	KeepsKey bool
}

// Origin is a [target.Origin] that has a target for each origin, made at its first use.
type Origin struct {
	// Open does not connect yet. Its error is the record's fault.
	Open func(ctx context.Context, at Way) (target.Target, error)
	// Choose, if set, picks among several ways to a letter's origin.
	Choose func(ctx context.Context, e envelope.Envelope) (Way, error)
	// Shared, if set, is the connection that all the targets use.
	Shared io.Closer
	// Pointers means that every target is a [target.PointerKeeper].
	Pointers bool

	mu      sync.Mutex
	targets map[Way]*originTarget
	// checked are those whose check has passed.
	checked []target.Target
}

type originTarget struct {
	target.Target
	mu      sync.Mutex
	checked bool
}

// MaxWorkers keeps the calls within what one connection to any broker allows.
func (o *Origin) MaxWorkers() int { return 256 }

// KeepsPointers returns o.Pointers.
func (o *Origin) KeepsPointers() bool { return o.Pointers }

// CheckOrigin runs the check of the origin's target, unless that has passed already.
func (o *Origin) CheckOrigin(ctx context.Context, d *target.Delivery) error {
	_, _, err := o.route(ctx, d)
	return err
}

// Deliver sends the record without the headers of its death.
func (o *Origin) Deliver(ctx context.Context, d *target.Delivery) error {
	to, bare, err := o.route(ctx, d)
	if err != nil {
		return err
	}
	return to.Deliver(ctx, bare)
}

func (o *Origin) route(ctx context.Context, d *target.Delivery) (target.Target, *target.Delivery, error) {
	bare := *d
	e := envelope.Unwrap(&bare.Record)
	if e.Origin == (envelope.Origin{}) {
		return nil, nil, envelope.ErrNoOrigin
	}
	way, err := Way{Origin: e.Origin}, error(nil)
	if o.Choose != nil {
		if way, err = o.Choose(ctx, e); err != nil {
			return nil, nil, err
		}
	}
	t, err := o.get(ctx, way)
	if err != nil {
		return nil, nil, err
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if !t.checked {
		if checker, ok := t.Target.(target.Checker); ok {
			if err := checker.Check(ctx); err != nil {
				return nil, nil, err
			}
		}
		o.mu.Lock()
		defer o.mu.Unlock()
		t.checked, o.checked = true, append(o.checked, t.Target)
	}
	return t.Target, &bare, nil
}

func (o *Origin) get(ctx context.Context, at Way) (*originTarget, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if t := o.targets[at]; t != nil {
		return t, nil
	} else if len(o.targets) == envelope.MaxOrigins {
		return nil, envelope.ErrManyOrigins
	}
	made, err := o.Open(ctx, at)
	if err != nil {
		return nil, spillway.Rejected.Wrap(fmt.Errorf("its origin: %w", err))
	}
	o.targets = lo.Assign(o.targets, map[Way]*originTarget{at: {Target: made}})
	return o.targets[at], nil
}

// Warnings returns those of each origin so far.
func (o *Origin) Warnings() (all []string) {
	o.mu.Lock()
	defer o.mu.Unlock()
	for _, t := range o.checked {
		if warner, ok := t.(target.Warner); ok {
			all = append(all, warner.Warnings()...)
		}
	}
	return all
}

// Close ends the connections.
func (o *Origin) Close() (err error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.Shared != nil {
		return o.Shared.Close()
	}
	for _, t := range o.targets {
		if c, ok := t.Target.(io.Closer); ok {
			err = errors.Join(err, c.Close())
		}
	}
	return err
}
