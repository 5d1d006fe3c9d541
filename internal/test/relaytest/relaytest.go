// Package relaytest checks a relay on a broker's adapter.
package relaytest

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/drain"
	"github.com/spillway/spillway/internal/test/sourcetest"
	"github.com/spillway/spillway/lag"
	"github.com/spillway/spillway/relay"
	"github.com/spillway/spillway/replay/target"
	"github.com/spillway/spillway/source"
	"github.com/spillway/spillway/staging"
)

// Run relays a backlog and what arrives after it, interrupts that, and hands a second backlog back. It wants every
// message once and in order, and no lag. produce sends messages of one key to the topic, which is empty at first.
func Run(t *testing.T, src source.Source, st *staging.Store, opts drain.Options, produce func(values []string)) {
	var mu sync.Mutex
	var sent, got []string
	to := target.Func(func(_ context.Context, d *target.Delivery) error {
		mu.Lock()
		defer mu.Unlock()
		got = append(got, string(d.Value))
		return nil
	})
	delivered := func() []string {
		mu.Lock()
		defer mu.Unlock()
		return slices.Clone(got)
	}
	send := func() {
		const n = 30
		for range n {
			sent = append(sent, fmt.Sprint(len(sent)))
		}
		produce(sent[len(sent)-n:])
	}
	noLag := func() bool {
		report, err := lag.Measure(t.Context(), src, lag.Options{Group: opts.Group, Topics: opts.Topics})
		require.NoError(t, err)
		return report.Lag == 0
	}

	send()
	ctx, interrupt := context.WithCancel(t.Context())
	defer interrupt()
	ended := make(chan error, 1)
	go func() {
		_, err := relay.Run(ctx, src, st, to, relay.Options{Drain: opts})
		ended <- err
	}()
	caughtUp := func() bool {
		select {
		case err := <-ended:
			t.Fatalf("the relay ended: %v", err)
		default:
		}
		ledger, _ := st.Ledger(t.Context(), "") // At first there is no spill.
		return ledger.States[spillway.Delivered] >= int64(len(sent)) && noLag()
	}
	sourcetest.Await(t, "the backlog", caughtUp)
	send()
	sourcetest.Await(t, "what came after it", caughtUp)
	interrupt()
	require.ErrorIs(t, <-ended, context.Canceled)

	send()
	var hooks []string
	opts.Stop = func(context.Context) error { hooks = append(hooks, "stop"); return nil }
	opts.Start = func(context.Context) error {
		hooks = append(hooks, fmt.Sprint("start after ", len(delivered())))
		return nil
	}
	result, err := relay.Run(t.Context(), src, st, to, relay.Options{Drain: opts, HandBack: true})
	require.NoError(t, err)
	require.True(t, result.HandedBack)
	require.Equal(t, sent, delivered())
	require.Equal(t, []string{"stop", fmt.Sprint("start after ", len(sent))}, hooks)
	sourcetest.Await(t, "no lag", noLag)
}
