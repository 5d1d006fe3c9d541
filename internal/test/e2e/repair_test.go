//go:build unix

package e2e

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/demo/orders"
)

func TestLostPacksAreReadFromTheBrokerAgain(t *testing.T) {
	t.Parallel()
	n, folder := sized[int64](3000, 1_000_000), t.TempDir()
	in := newIncident(t, sqliteStore(t), n, orders.Spec{Keys: int(n / 20)})
	in.run(0, in.drain("--pack-to", folder)...)
	objects, err := filepath.Glob(filepath.Join(folder, "*", "*.packs"))
	must(t, err)
	for _, object := range objects {
		must(t, os.Remove(object))
	}

	wantText(t, in.run(1, "replay", "--to", in.service.URL).text(), "pack "+in.topic.Name, "is damaged", "spillway verify --repair")
	if applied := in.service.Counts().Orders; applied != consumed {
		t.Fatalf("%d orders were delivered from lost packs", applied-consumed)
	}
	in.run(0, "status")
	wantText(t, in.run(1, "verify").text(), "unreadable pack "+in.topic.Name, "still at the broker", "spillway verify --repair")
	in.run(2, "verify", "--repair", "--store-only")

	wantText(t, in.run(0, "verify", "--repair").measure().text(), "Repaired", "Verified")
	wantText(t, in.run(0, "audit").text(), " repair ", "restored=")
	in.run(0, in.replay()...).wantLedger(states{spillway.Delivered: n})
	if repeats := in.wantStock().Repeats; repeats != 0 {
		t.Errorf("%d calls were repeats", repeats)
	}
}
