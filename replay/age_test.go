package replay_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/replay"
	"github.com/spillway/spillway/replay/target"
)

// The look-ahead sees every record young, and most have aged by the time that they are read again.
func TestAFilterOnAgeDropsWhatAgesWhileItWaits(t *testing.T) {
	simulate(t, stamped(orders(2, 2000, 500), fakeStart), func(t *testing.T, r *rig) {
		result := r.run(replay.Options{Rate: 100, Batch: 100, Filter: `age < "5s"`, Priorities: replay.Priorities{First: []string{`age < "1s" && offset >= 1990`}}})
		delivered := len(r.accepted())
		require.Greater(t, delivered, 400)
		require.Less(t, delivered, 2000)
		require.EqualValues(t, 4000-delivered, result.States[spillway.Filtered])
		r.wantOnceInOrder(delivered)
		within(t, "the urgent", r.lastOf(20, from(1990)), 0, 2*time.Second)
	})
}

// forwarder panics if it is asked for anything but its group.
type forwarder struct{ target.Forwarder }

func (forwarder) Group() string { return "catchup" }

func TestAgeIsRefusedWhereAResultMustNotChange(t *testing.T) {
	simulate(t, orders(1, 3, 3), func(t *testing.T, r *rig) {
		age := new(`age > "1h"`)
		for _, o := range []replay.Options{{OrderKey: *age}, {UniqueKey: *age}, {Delay: "age"}, {Priorities: replay.Priorities{Tenant: age}}} {
			_, err := r.try(r, o)
			require.ErrorIs(t, err, spillway.ErrUsage)
			require.ErrorContains(t, err, "use timestamp")
		}
		_, err := r.try(forwarder{}, replay.Options{Filter: *age})
		require.ErrorContains(t, err, "cannot read age where records are forwarded")
		r.want(counts{spillway.Pending: 3})
	})
}
