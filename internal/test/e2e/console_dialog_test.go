//go:build unix

package e2e

import (
	"os"
	"testing"

	"github.com/spillway/spillway"
	inner "github.com/spillway/spillway/internal/store"
	"github.com/spillway/spillway/internal/test/storetest"
)

func TestADialogKeepsToItsCountAndItsSpill(t *testing.T) {
	inConsole(t, plain, aDialogKeeps)
}

func aDialogKeeps(t *testing.T, c *consoleRig) {
	c.pending("billing", c.orders(0, 3)...)
	sp := c.pending("shop", c.orders(0, 40)...)
	var next int64
	die := func(n int) {
		for range n {
			storetest.Kill(t, sp, "no stock", next)
			next++
		}
	}
	b := c.tab("spills/billing")
	discard := func(question string, more int) {
		t.Helper()
		b.see(question, "in spill shop?")
		die(more)
		b.fill("reason", "test orders")
		b.press("Discard for good")
	}

	die(8)
	b.see("3 records to deliver")
	b.eval(`location.hash = '#/spills/shop/dead-letters'`)
	b.press("Discard all")
	b.see("Discard for good")
	b.eval("history.back()")
	b.see("3 records to deliver")
	if b.eval("document.querySelector('dialog')") != "null" {
		t.Fatal("the dialog of one spill is open over the page of another")
	}

	b.eval("history.forward()")
	b.press("Discard all")
	discard("Discard the 8 dead letters counted at", 17)
	b.see("Discarded 8 dead letters. Left out 17 dead letters", "17 dead letters, 1 cause")
	b.fill("where", "value.n >= 20\r")
	b.press("Discard matches")
	discard("Discard the 5 matching dead letters", 2)
	b.see("Discarded 5 dead letters. Left out 2 dead letters", "14 dead letters, 1 cause")
	b.until("the cause's button", `[...document.querySelectorAll('.causes button')].some((c) => c.innerText === 'Discard' && !c.disabled && (c.click(), true))`)
	discard("Discard the 14 dead letters of this cause", 1)
	b.see("Discarded 14 dead letters. Left out 1 dead letter")
	storetest.WantLedger(t, sp, storetest.Counts{spillway.Discarded: 27, spillway.Dead: 1, spillway.Pending: 12})

	b.press("Overview")
	b.see("of 40 staged")
	if c.live() { // Only a file can be deleted under those who have it open.
		sp = c.pending("shop-2", c.orders(0, 7)...)
		b.eval(`location.hash = '#/spills/shop-2'`)
	} else {
		watch := c.start("status", "--watch", "--spill", "shop")
		watch.until("the first look", func() bool { return watch.stdout.String() != "" })
		must(t, c.staging().Close())
		must(t, os.Remove(c.store.address))
		c.opened = nil
		sp = c.pending("shop", c.orders(0, 7)...)
		b.see("deleted and made again", "of 7 staged", "Live")
		wantText(t, watch.wait(1).text(), "spillway: store "+c.store.address)
	}

	var degraded []inner.Outcome
	w, part := storetest.Replayer(t, sp), storetest.Partitions(t, sp)[0].ID
	for offset := range int64(7) {
		degraded = append(degraded, inner.Outcome{Ref: inner.Ref{Part: part, Offset: offset}, State: spillway.Degraded})
	}
	must(t, w.Settle(t.Context(), degraded, 0))
	w.Leave()
	b.see("The fallback took some", "7 records that the target has not seen")
}
