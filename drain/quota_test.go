package drain

import "testing"

type throttledLog struct{ *fakeLog }

func (throttledLog) Throttled() bool { return true }

func TestProgressNamesAQuota(t *testing.T) {
	t.Parallel()
	named := false
	mustRun(t, throttledLog{newFake(100, 10)}, newStore(t), Options{Group: "app", Progress: func(p Progress) {
		named = named || p.Note == "held to the broker's quota"
	}})
	if !named {
		t.Error("no progress names the quota")
	}
}
