//go:build unix

package e2e

import (
	"net/http"
	"net/http/httptest"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/samber/lo"
	"github.com/stretchr/testify/require"

	"github.com/spillway/spillway"
	inner "github.com/spillway/spillway/internal/store"
	"github.com/spillway/spillway/internal/test/storetest"
	"github.com/spillway/spillway/replay"
)

// wantNever fails the test if any of the texts that a page has shown matches.
func wantNever(t *testing.T, seen []string, pattern string) {
	t.Helper()
	if i := slices.IndexFunc(seen, regexp.MustCompile(pattern).MatchString); i >= 0 {
		t.Errorf("the page has shown %s in: %s", pattern, seen[i])
	}
}

func TestSteeringASlowReplayInTheConsole(t *testing.T) {
	inConsole(t, hard, func(t *testing.T, c *consoleRig) {
		c.pending("billing", c.orders(0, 3)...)
		sp := c.pending("shop/eu", c.orders(0, 3000)...)
		target := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))
		t.Cleanup(target.Close)
		b := c.tab("spills/shop%2Feu")
		b.see("No replay is running", "This page cannot start a replay: that needs a terminal.", "Needs a terminal To deliver the 3,000 pending records: spillway replay")
		if c.live() {
			b.see("with staged work")
		}

		figures := b.record(".headline, .tiles")
		running := c.start("replay", "--spill", "shop/eu", "--to", target.URL, "--rate", "0.2")
		b.see("Held to a rate of 0.2 a second; Tune changes that.", "At the recent rate")
		// A busy machine blurs the figures, which package replay tests exactly.
		b.until("a third record", "/Pending\\s+2,99[0-7]/.test(document.body.innerText)")
		require.Regexp(t, `Time left [345]h( \d0m)? At the recent rate Throughput 0\.[12]\d?/s`, lo.LastOrEmpty(figures()))
		require.Regexp(t, `0\.[12]\d* records/s, about [345](\.\d)? h left`, c.run(0, "status", "--spill", "shop/eu").text())
		running.until("the rate in its progress", func() bool { return strings.Contains(running.text(), "0.2/s, 4h") })
		require.NotContains(t, running.text(), "stalled")
		wantNever(t, figures(), `Nothing gets through|Throughput 0/s|--rate|Time left ([0-26-9]|\d\d)`)
		b.picture("overview")

		tuneElsewhere := func(rate float64, workers int) {
			_, err := replay.Tune(t.Context(), c.staging(), sp.Name, replay.Tuning{Rate: &rate, Workers: &workers})
			must(t, err)
		}
		b.press("Tune")
		b.see("Tune shop/eu")
		tuneElsewhere(7, 3)
		b.fill("rate", "0.2") // The value that the dialog opened with.
		b.see("Someone else has changed this meanwhile. Rate is now 7, which Apply replaces. Workers is now 3, and stays so unless you edit it.")
		b.picture("tune")
		b.press("Apply")
		b.see("Tuned shop/eu: a rate of 0.2 a second, 3 workers.")
		require.Equal(t, 0.2, storetest.Must(sp.Snapshot(t.Context())).Settings.Rate)
		tuneElsewhere(20, 3)
		b.until("the notice to go, which is no longer true", "!document.querySelector('#done .notice')")

		b.press("Pause")
		b.press("Pause")
		b.see("Paused shop/eu.", "No replay sends anything until you press Resume.", "Replay is paused. To go on, resume it. Resume", "Throughput 0/s")
		b.lacks("spillway resume")
		b.picture("paused")
		b.press("Spills")
		b.see("shop/eu Paused", "billing No replay")
		b.lacks("Paused shop/eu.")
		b.press("billing")
		b.see("3 records to deliver")
		b.lacks("shop/eu")
		b.eval("history.go(-2)")
		b.see("shop/eu · ", "Paused shop/eu.")

		page := b.record("body")
		b.press("Resume")
		b.press("Resume")
		b.see("Resumed shop/eu.", "Held to a rate of 20 a second", "At the recent rate")
		wantNever(t, page(), `Replaying Paused|Resumed shop/eu\..*No replay sends anything|Nothing gets through`)
		b.press("Spills")
		b.see("shop/eu Replaying")
	})
}

func TestTheSpillsListAddsUpAndBannersSayWhereToAct(t *testing.T) {
	inConsole(t, hardWithHost, func(t *testing.T, c *consoleRig) {
		stage := func(name string, state spillway.State, from, to int64) {
			sp := c.pending(name, c.orders(0, 1)...)
			part := storetest.Partitions(t, sp)[0].ID
			must(t, sp.Update(t.Context(), inner.Lock{Parts: []int64{part}}, func(tx *inner.Tx) error {
				_, err := tx.Stage([]inner.Batch{{Part: part, Records: c.orders(from, to)}}, state)
				return err
			}))
			storetest.Kill(t, sp, "no stock", 0)
		}
		stage("copied", spillway.Unclaimed, 1, 41)
		stage("done", spillway.Released, 1, 8)
		c.pending("stopped", c.orders(0, 5)...)
		c.run(0, "replay", "--spill", "stopped", "--to", "file:out.jsonl", "--limit", "2")

		b := c.tab("spills")
		b.see("Spill Now Staged Delivered Released Dead Pending Unclaimed",
			"copied Dead letters Not claimed 41 0 0 1 0 40", "done Dead letters 8 0 7 1 0 0", "stopped Stopped 5 2 0 0 3 0")
		b.picture("spills")

		b.press("done")
		b.see("A person must act 1 dead letter. Open the dead letters to redrive or discard them.", "press Redrive on that page")
		b.lacks("spillway dlq")
		b.picture("dead")
		b.press("Open the dead letters")
		page := b.record("#done, main")
		b.press("Discard all")
		b.fill("reason", "a test order")
		b.press("Discard for good")
		b.see("done · ", "No dead letters")
		wantNever(t, page(), "now has 1 dead letter")
		b.press("Spills")
		b.see("done Settled 8")

		copied := storetest.Must(inner.Of(c.staging()).Spill(t.Context(), "copied"))
		part := storetest.Partitions(t, copied)[0].ID
		must(t, copied.Update(t.Context(), inner.Lock{Parts: []int64{part}}, func(tx *inner.Tx) error {
			var watched inner.Protection
			watched.Copies, watched.Skipped = watched.Copies.Add(spillway.Range{From: 1, To: 41}), watched.Skipped.Add(spillway.Range{From: 1, To: 11})
			p := tx.Partition(part)
			p.Protection, p.Read = &watched, watched.Copies
			return nil
		}))
		b.see("copied Dead letters Missed records Protected 41")
		b.press("copied")
		b.see("10 records kept that the application may never read")
		b.press("Spills")

		b.press("stopped")
		b.see("stopped at --limit. This page cannot start a replay", "Needs a terminal The last replay stopped")
		b.picture("stopped")
		b.eval("location.hash = '#/spills/nowhere'")
		b.see("This store has no spill nowhere. Pick one from the list.")
		b.lacks("--spill")

		storetest.Must(replay.Pause(t.Context(), c.staging(), "copied"))
		c.serveConsole("--read-only")
		b = c.tab("spills/copied")
		b.see("This console is read-only, so that needs a terminal.", "Needs a terminal Replay is paused. To go on: spillway resume",
			"See why there is 1 dead letter. Open the dead letters", "spillway dlq redrive --all")
	})
}

func TestBehindAProxyTheConsoleAsksForAToken(t *testing.T) {
	t.Parallel()
	_, url := newShell(t).serve()
	b := newBrowser(t)
	b.open(tlsProxy(t, url, false))
	b.see("behind a proxy, spillway serve needs a token")
}
