//go:build unix

package e2e

import (
	"fmt"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	inner "github.com/spillway/spillway/internal/store"
	"github.com/spillway/spillway/internal/test/storetest"
	"github.com/spillway/spillway/internal/test/testserver"
)

func TestConsoleRecords(t *testing.T) {
	inConsole(t, hard, func(t *testing.T, c *consoleRig) {
		const markup = `<img src=x onerror="window.ran = 1">`
		records := c.orders(0, 200)
		for i := range records {
			records[i].Value = fmt.Appendf(nil, `{"customer":%q,"total":%d}`, []string{"acme", "acme", "acme", markup}[i%4], i)
		}
		records[199].Value = []byte("not JSON")
		storetest.Kill(t, c.pending("shop", records...), "no stock", 4)

		storetest.Must(inner.Of(c.staging()).Create(t.Context(), "queue", "", fmt.Sprint("amqp://127.0.0.1:", testserver.FreePort(t))))
		storetest.Pending(t, c.staging(), "queue", c.orders(0, 2)...)

		b := c.tab("spills/queue/records")
		b.see("Only the store can be read: RabbitMQ shows a message only by delivering it", "Read 2 records")
		b.lacks("Waiting at the broker")

		b.goTo("spills/shop")
		b.see("199 records to deliver")
		b.press("Records")
		b.see("Read 200 records", "199 pending", "1 dead", "It is a dead letter: no stock")
		b.fill("by", "value.customer\r")
		b.see("acme 150 75.4%", markup, "The expression failed on 1 record")
		b.picture("records-top")

		b.press("acme")
		b.see("150 of the 200 records read match")
		b.press("Next page")
		b.see("after " + c.id(65))
		b.picture("records-list")
		b.resize(phone)
		b.until("a page that fits a phone", "document.documentElement.scrollWidth <= innerWidth")
		last := c.id(132)
		b.eval(fmt.Sprintf("scrollTo(0, 1e6), [...document.links].find((a) => a.innerText === %q).click()", last)) // With no frame between.
		b.see(`"total": 132`, "waits for a replay")
		b.eval("history.back()")
		b.see("after "+c.id(65), last)
		b.until("the place in the list", fmt.Sprintf(
			"scrollY > 1000 && [...document.links].find((a) => a.innerText === %q).getBoundingClientRect().top < innerHeight", last))

		b.fill("where", "value.total = 1\r")
		b.see("Only where: expression", "Compare with ==")
		if got := b.eval("[window.ran, document.querySelectorAll('main img').length]"); got != ",0" {
			t.Fatalf("a record became markup: ran and elements are %s", got)
		}
		b.fill("where", "offset == 4\r")
		b.press(c.id(4))
		b.see("Open the dead letter")
		b.picture("records-one")
		b.eval("URL.createObjectURL = (blob) => (blob.text().then((text) => { window.saved = text; }), 'blob:none')")
		b.press("Download")
		b.until("the value's bytes", fmt.Sprintf("window.saved === %q", records[4].Value))

		b.press("All records")
		if !c.live() {
			b.see("Only the store can be read: this spill has no group")
			b.lacks("Waiting at the broker")
			return
		}
		// The group's member reads only the scene's topic, so what is written to a second one waits.
		other := c.kafka.Topic(t, 1, nil)
		records[0].Topic = other
		c.pending("shop", records[0])
		must(t, c.producer.ProduceSync(t.Context(), c.records(300, func(_ int, r *kgo.Record) { r.Topic, r.Key = other, []byte("flood") })...).FirstErr())
		b.press("Waiting at the broker")
		b.see("Of shop at the broker")
		b.press("Count by key")
		b.see("flood 300")
		b.press("flood")
		b.see("300 of the", "no member is known to have the partition")
		b.picture("records-broker")
	})
}
