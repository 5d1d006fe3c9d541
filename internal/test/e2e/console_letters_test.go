//go:build unix

package e2e

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	cdpbrowser "github.com/chromedp/cdproto/browser"
	"github.com/chromedp/chromedp"
	"github.com/stretchr/testify/require"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/test/storetest"
	"github.com/spillway/spillway/replay"
	"github.com/spillway/spillway/replay/target"
)

func TestTheDeadLetterPages(t *testing.T) {
	inConsole(t, hard, func(t *testing.T, c *consoleRig) {
		registry := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			fmt.Fprintf(w, `{"schema":%q}`, `{"type":"record","name":"O","fields":[{"name":"sku","type":"string"},{"name":"qty","type":"int"}]}`)
		}))
		t.Cleanup(registry.Close)
		c.limit = 2 * patience() // One console serves all the checks, for as long as a tab lasts.
		c.serveConsole("--schema-registry", registry.URL)
		b := c.tab("spills")
		keepsThePlace(c, b)
		saysWhatAChangeComesTo(c, b)
		showsAndCorrectsARecord(c, b)
	})
}

func (b *browser) goTo(page string) { b.eval("location.hash = " + strconv.Quote("#/"+page)) }

// pressInCause works a control in the row of a cause.
func (b *browser) pressInCause(cause, control string) {
	b.t.Helper()
	b.until(control+" of "+cause, fmt.Sprintf(`[...document.querySelectorAll('.causes li')].filter((li) => li.innerText.includes(%q))
		.flatMap((li) => [...li.querySelectorAll('a, button')]).some((c) => c.innerText.startsWith(%q) && !c.disabled && (c.click(), true))`, cause, control))
}

// told waits until the dialog has closed, and the page shows these texts.
func (b *browser) told(texts ...string) {
	b.t.Helper()
	b.until("the dialog to close", "!document.querySelector('dialog')")
	b.see(texts...)
}

// download presses a control, and returns the file of this name that the browser then saves.
func (b *browser) download(control, name string) string {
	b.t.Helper()
	folder := b.t.TempDir()
	_, err := chromedp.CallBrowser(b.ctx, cdpbrowser.SetDownloadBehavior, cdpbrowser.SetDownloadBehaviorParams{
		Behavior: cdpbrowser.SetDownloadBehaviorBehaviorAllow, DownloadPath: folder, BrowserContextID: chromedp.FromContext(b.ctx).BrowserContextID,
	})
	must(b.t, err)
	b.press(control)
	var content []byte
	for deadline := time.Now().Add(patience()); len(content) == 0; time.Sleep(50 * time.Millisecond) {
		if refused := b.eval("document.querySelector('#done .bad')?.innerText ?? ''"); refused != "" || time.Now().After(deadline) {
			saved, _ := os.ReadDir(folder)
			b.t.Fatalf("the browser saved %v, and not %s. The page reads:\n%s", saved, name, b.eval("document.body.innerText"))
		}
		content, _ = os.ReadFile(filepath.Join(folder, name))
	}
	return string(content)
}

func keepsThePlace(c *consoleRig, b *browser) {
	records := c.orders(0, 130)
	records[75].Key = []byte(" A17  b ")
	sp := c.pending("list", records...)
	var noStock []int64
	for offset := range int64(125) {
		noStock = append(noStock, offset)
	}
	storetest.Kill(c.t, sp, "no stock for order 7", noStock...)
	storetest.Kill(c.t, sp, "bad address", 125, 126, 127)

	b.goTo("spills/list/dead-letters")
	b.see("128 dead letters, 2 causes", "Record Key Class", c.id(0)+" k0 rejected", "1 to 50 of 128")
	b.lacks("Previous")
	b.fill("where", "value.n >= 10\r")
	b.see("118 of 128 dead letters match", "115 with the filter")
	b.pressInCause("no stock", "no stock")
	b.see("One cause", "115 of 128 dead letters match", "1 to 50 of 115")
	b.press("Next page")
	b.see("51 to 100 of 115")
	b.press("Next page")
	b.see("101 to 115 of 115")
	b.picture("letters")
	b.press("Previous page")
	b.see("51 to 100 of 115")

	const row = `document.querySelector('tr:has([aria-current])')`
	for _, back := range []func(){func() { b.eval("history.back()") }, func() { b.press("Back to the dead letters") }} {
		b.press(c.id(75))
		b.see("Why it died")
		back()
		b.see("One cause", "51 to 100 of 115")
		b.until("the row that was opened", row+`?.innerText.startsWith(`+strconv.Quote(c.id(75))+`) && scrollY > 0 && `+row+`.getBoundingClientRect().bottom < innerHeight`)
	}
	require.Equal(c.t, " A17  b ,4", b.eval(`[`+row+`.cells[1].innerText, [...`+row+`.querySelectorAll('.space')].filter((s) => s.offsetWidth > 3).length]`))
	b.press("Previous page")
	b.see("1 to 50 of 115")
	b.fill("key", " A17  b \r")
	b.see("1 of 128 dead letters matches")
	b.press("Discard matches")
	b.see("Discard the 1 matching dead letter in spill list?", "Cause no stock for order # Key A17 b Where value.n >= 10")
	b.picture("discard-matches")
	b.press("Cancel")
}

func saysWhatAChangeComesTo(c *consoleRig, b *browser) {
	records := c.orders(0, 6)
	records[1].Key = records[0].Key
	sp := c.pending("shop", records...)
	storetest.Kill(c.t, sp, "bad address", 0, 5)
	storetest.Kill(c.t, sp, "no stock for order 7", 1, 2, 3)
	takesAll := target.Func(func(context.Context, *target.Delivery) error { return nil })
	storetest.Must(replay.Run(c.t.Context(), c.staging(), takesAll, replay.Options{Spill: "shop", MaxDead: 3}))

	other := c.tab("spills/shop/dead-letters")
	other.pressInCause("no stock", "Discard")
	other.fill("reason", "test orders")
	other.see("Discard the 3 dead letters of this cause")
	other.until("the count", "!document.querySelector('dialog .danger').disabled")

	outlook := []string{
		"No replay is running", "1 redriven letter will stay held", c.id(1) + " behind " + c.id(0) + " (bad address)",
		"--max-dead will stop the replay as soon as another record dies: its limit is 3, and 2 other dead letters stay",
	}
	b.goTo("spills/shop/dead-letters")
	b.see("5 dead letters, 2 causes")
	b.pressInCause("no stock", "Redrive")
	b.see(outlook...)
	b.picture("redrive")
	b.fill("by", "on call")
	b.press("Redrive")
	b.told(append(outlook, "Redrove 3 dead letters.")...)
	b.picture("redriven")

	const cause = `Redrove 3 dead letters (cause "no stock for order #", `
	other.press("Discard for good")
	other.told("Nothing was changed. Of the records that match, 3 have already been redriven.", "by on call at", cause, "2 dead letters, 1 cause")
	require.Equal(c.t, "notice warn", other.eval("document.querySelector('#done .notice').className"))
	other.picture("nothing-changed")

	other.pressInCause("bad address", "Discard")
	other.fill("reason", "test orders")
	other.press("Discard for good")
	other.told("Discarded 2 dead letters.")
	b.pressInCause("bad address", "Redrive")
	b.see("Nothing can be changed. Of the records that match, 2 have already been discarded.")
	b.picture("nothing-to-change")
	b.press("Cancel")
	b.press("Timeline")
	b.see(cause, `Discarded 2 dead letters (cause "bad address", `)
	b.picture("timeline")
}

func showsAndCorrectsARecord(c *consoleRig, b *browser) {
	const trace = "java.lang.IllegalStateException: no stock\n\tat shop.Stock.take(Stock.java:17)\n\tat shop.Orders.handle(Orders.java:40)"
	const avro = "\x00\x00\x00\x00\x07\x04A1"
	large := strings.Repeat("€", 30_000) + "\r\n"
	records := c.orders(0, 5)
	for i, value := range []string{large, "{\r\n\"qty\": 0}\r\n", avro + "\x00", "\xff\x00", "{}"} {
		records[i].Value = []byte(value)
	}
	records[0].Key, records[0].Headers = []byte("A17 "), []spillway.Header{{Key: "kafka_dlt-exception-stacktrace", Value: []byte(trace)}, {Key: "note", Value: []byte(large)}}
	sp := c.pending("mend", records...)
	storetest.Kill(c.t, sp, trace, 0)
	storetest.Kill(c.t, sp, strings.Join(strings.Fields(trace), " "), 1, 2, 3, 4) // As an HTTP target's answer is kept.
	open := func(offset int64) {
		b.goTo("spills/mend/dead-letters/" + c.id(offset))
		b.see(c.id(offset)+"dead", "Why it died")
	}
	traces := fmt.Sprintf(`[...document.querySelectorAll('pre.lines')].filter((p) => p.innerText === %q).length`, trace)
	file := func(offset int64) string { return strings.ReplaceAll(c.id(offset), ":", "-") }

	open(0)
	require.Equal(c.t, "3", b.eval(traces))
	b.see("This is only its start")
	b.lacks(`\x`, "\ufffd")
	b.resize(phone)
	require.Equal(c.t, "true", b.eval("document.documentElement.scrollWidth <= innerWidth"), "a stack trace widens the page")
	b.resize(desktop)
	b.picture("letter")
	require.Equal(c.t, large, b.download("Download", file(0)+".bin"))
	require.Contains(c.t, b.download("Save the whole record", file(0)+".jsonl"), `"key":"A17 "`)

	open(1)
	require.Equal(c.t, "2", b.eval(traces))
	b.press("Correct")
	b.see("Its lines end with CRLF")
	b.press("Correct and redrive")
	b.see("The value is as it was")
	b.fill("text", "{\r\"qty\": 1")
	b.press("Correct and redrive")
	b.see("cannot be read as the old one can")
	b.picture("correct")
	b.fill("text", "{\r\"qty\": 1}\r")
	b.press("Correct and redrive")
	b.told("Redrove 1 dead letter with a corrected value", "Correction 1")
	b.picture("corrected")
	require.Equal(c.t, "{\r\n\"qty\": 1}\r\n", b.download("Download", file(1)+"-corrected.bin"))

	open(2)
	b.press("Correct")
	b.see("encoded again with its schema")
	b.fill("text", `{"sku":"A1","qty":2}`)
	b.press("Correct and redrive")
	b.told("Correction 1")

	open(3)
	b.press("Correct")
	b.see("cannot be edited here. It is binary")
	mended := filepath.Join(c.t.TempDir(), "mended.bin")
	must(c.t, os.WriteFile(mended, []byte("\xfe\r\x00\n"), 0o600))
	must(c.t, chromedp.Do(b.ctx, chromedp.SetUploadFiles(chromedp.CSS("dialog [name=file]"), []string{mended})))
	b.picture("correct-binary")
	b.press("Correct and redrive")
	b.told("Correction 1")

	var sent sync.Map
	storetest.Must(replay.Run(c.t.Context(), c.staging(), target.Func(func(_ context.Context, d *target.Delivery) error {
		sent.Store(d.Offset, string(d.Value))
		return nil
	}), replay.Options{Spill: "mend"}))
	for offset, want := range map[int64]string{1: "{\r\n\"qty\": 1}\r\n", 2: avro + "\x04", 3: "\xfe\r\x00\n"} {
		got, _ := sent.Load(offset)
		require.Equal(c.t, want, got)
	}
	b.press("Timeline")
	b.see("Redrove 1 dead letter (" + c.id(3) + "), 1 of them corrected")

	c.serveConsole("--read-only")
	c.tab("spills/mend/dead-letters/"+c.id(4)).until("Correct to be off",
		`[...document.querySelectorAll('button')].some((c) => c.innerText === 'Correct' && c.disabled && c.title.includes('read-only'))`)
}
