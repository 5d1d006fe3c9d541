package relay_test

import (
	"context"
	"errors"
	"testing"

	"github.com/spillway/spillway/drain"
	"github.com/spillway/spillway/internal/test/storetest"
	"github.com/spillway/spillway/relay"
	"github.com/spillway/spillway/replay/target"
)

var errNoFlush = errors.New("the disk takes no flush")

// unflushed is a target that interrupts the relay at its first record, and then cannot make it durable.
type unflushed struct {
	ctx       context.Context
	interrupt func()
}

func (u unflushed) Deliver(context.Context, *target.Delivery) error {
	u.interrupt()
	return nil
}

func (u unflushed) Sync(context.Context) error {
	if u.ctx.Err() != nil {
		return errNoFlush
	}
	return nil
}

func TestAnInterruptDoesNotHideUnsavedProgress(t *testing.T) {
	ctx, interrupt := context.WithCancel(t.Context())
	defer interrupt()
	_, err := relay.Run(ctx, backlog(t, 10), storetest.SQLite(t).Open(t), unflushed{ctx, interrupt}, relay.Options{Drain: drain.Options{Group: "order-service"}})
	if !errors.Is(err, errNoFlush) || errors.Is(err, context.Canceled) {
		t.Fatalf("the relay ended with: %v", err)
	}
}
