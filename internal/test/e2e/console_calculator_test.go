//go:build unix

package e2e

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestTheCalculatorKeepsSharesAndExplainsItsFigures(t *testing.T) {
	inConsole(t, hard, func(t *testing.T, c *consoleRig) {
		c.pending("shop", c.orders(0, 3)...)
		b := c.tab("spills/shop")
		b.see("3 records to deliver")
		b.press("Calculator")
		b.press("payments")
		b.see("Catches up in 20m 50s")
		b.fill("rebalance-pause", "1m") // 12,000 arrive in it, and take 5 min at 40 a second.
		b.see("Catches up in 21m 50s 26m 50s with what arrives during the pause")
		b.fill("retention", "30m")
		b.see("Danger", "Why: The backlog's age (4.2 min) and its catch-up (21.8 min) take 86% of retention (30 min by time). Danger begins at 80%.")
		b.picture("calculator")

		b.press("Overview")
		b.see("3 records to deliver")
		b.press("Calculator")
		b.see("Catches up in 21m 50s", "take 86% of retention")

		b.resize(phone)
		const inSight = `(({ top, bottom }) => top >= 0 && bottom <= innerHeight)(document.querySelector('.headline').getBoundingClientRect())`
		b.until("the answer on a phone's first screen", inSight)
		b.fill("consumers", "4")
		b.see("The consumers handle 160/s, and 200/s arrive, so the lag grows by 40/s.")
		b.eval("document.getElementsByName('rebalance-pause')[0].scrollIntoView()")
		b.until("the answer beside the last field", "scrollY > 300 && "+inSight+" && document.documentElement.scrollWidth <= innerWidth")

		b.press("Measure")
		if !c.live() {
			b.see("Not measured, so these figures are not those of shop. It has no group.")
			return
		}
		b.see("Measured at the broker for shop")
		const figures = "[...new FormData(document.querySelector('form.inputs'))].join(' ')"
		measured := b.eval(figures)
		require.Regexp(t, `^system,kafka lag,\d{1,3} produce-rate,[\d.]+ .* consumers,1 partitions,1 `, measured)
		b.picture("measured")
		other := c.tab(b.eval("location.hash.slice(2)"))
		other.until("the shared figures", "document.getElementsByName('lag')[0]?.value > ''")
		require.Equal(t, measured, other.eval(figures))

		b.eval("document.getElementsByName('consumer-rate')[0].value = ''")
		b.fill("lag", "777")
		b.see("No plan. Give a figure for Consumer rate.")
		require.Contains(t, b.eval("location.hash"), "lag=777", "the address follows figures that make no plan, too")
	})
}
