//go:build unix

package e2e

import (
	"encoding/json"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/spillway/spillway"
	inner "github.com/spillway/spillway/internal/store"
	"github.com/spillway/spillway/internal/test/storetest"
)

func TestConsoleInABrowser(t *testing.T) {
	inConsole(t, hard, consoleInABrowser)
}

func consoleInABrowser(t *testing.T, c *consoleRig) {
	const markup = `<script>window.ran = 1</script><img src=x onerror="window.ran = 2">`
	k, s := c.kafka, c.shell
	topic := k.Topic(t, 1, nil)
	must(t, k.Client(t).ProduceSync(t.Context(),
		&kgo.Record{Topic: topic, Key: []byte("a"), Value: []byte("fine")},
		&kgo.Record{Topic: topic, Key: []byte(markup), Value: []byte(markup), Headers: []kgo.RecordHeader{{Key: markup, Value: []byte(markup)}}},
		&kgo.Record{Topic: topic, Key: []byte(markup), Value: []byte("waits behind it")},
		&kgo.Record{Topic: topic, Key: []byte("b"), Value: []byte("stale")},
	).FirstErr())
	var fixed, arrived atomic.Bool
	target := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch body, _ := io.ReadAll(r.Body); {
		case string(body) == "stale":
			http.Error(w, "too old", http.StatusGone)
		case string(body) == markup && !fixed.Load():
			http.Error(w, "no markup please: "+markup, http.StatusUnprocessableEntity)
		case string(body) == markup:
			arrived.Store(true)
		}
	}))
	t.Cleanup(target.Close)

	s.env = append(s.env, "SPILLWAY_SERVE_TOKEN="+consoleToken)
	c.serveConsole()
	server, b := c.server, newBrowser(t)
	b.open(c.url)
	b.fill("token", "not-the-token\r")
	b.see("That is not the token")
	b.fill("token", consoleToken+"\r")
	b.see("This store does not exist yet")

	s.run(0, "drain", "-b", k.Addr, "-t", topic, "--from", "earliest", "--spill", "shop/eu")
	s.run(3, "replay", "--to", target.URL)
	b.see("A person must act", "2 dead letters, holding 1 later record", "This spill has no group")
	b.until("a chart", "document.querySelector('.plot .line.pending') !== null")
	wantOnlyText := func() {
		t.Helper()
		if got := b.eval("[window.ran, document.querySelectorAll('body script, main img').length]"); got != ",0" {
			t.Fatalf("a record became markup: ran and elements are %s", got)
		}
	}

	b.press("Dead letters")
	b.see("2 dead letters, 2 causes")
	b.until("the cause", `[...document.querySelectorAll('a.cause')].some((a) => a.innerText.includes('no markup please') && (a.click(), true))`)
	b.see("Records with this cause", topic+":0:1")
	if page := b.eval("document.body.innerText"); strings.Contains(page, "too old") {
		t.Errorf("the other cause is listed too:\n%s", page)
	}
	wantOnlyText()
	b.press(topic + ":0:1")
	b.see("Why it died", "Key "+markup, "Header "+markup+": "+markup)
	if got := b.eval("document.querySelector('pre.value').textContent"); got != markup {
		t.Errorf("the value is shown as %s", got)
	}
	wantOnlyText()

	b.press("Redrive")
	b.press("Cancel")
	b.until("the dialog to close", "!document.querySelector('dialog')")
	s.run(0, "status", "--json").wantLedger(states{spillway.Delivered: 1, spillway.Dead: 2, spillway.Held: 1})
	b.press("Redrive")
	b.fill("by", "on call")
	b.press("Redrive")
	b.see("Redrove 1 dead letter, which frees 1 held record. No replay is running")
	fixed.Store(true)
	s.run(3, "replay", "--to", target.URL, "--json").wantLedger(states{spillway.Delivered: 3, spillway.Dead: 1})
	if b.until("the record's new state", "document.querySelector('.state').innerText === 'delivered'"); !arrived.Load() {
		t.Error("the target did not get the record")
	}

	b.press("Overview")
	b.press("Pause")
	b.press("Pause")
	b.see("No replay sends anything")
	b.press("Timeline")
	b.see("Redrove 1 dead letter ("+topic+":0:1)", "on call at 127.0.0.1", "Paused replay")

	b.press("Calculator")
	b.press("payments")
	b.see("20m 50s") // 50,000 at 6 x 40 less 200 a second.
	b.fill("consumers", "4")
	b.see("never catches up")

	b.press("Overview")
	b.see("Pending 0 of 4 staged")
	server.signal(syscall.SIGINT)
	server.wait(130)
	b.see("No connection to the console’s server", "Not live", "Pending – Not known")
	wantOnlyText()

	written := server.text()
	events, err := storetest.Must(inner.Of(c.staging()).Spill(t.Context(), "shop/eu")).Events(t.Context(), 0, 1000)
	must(t, err)
	written += string(storetest.Must(json.Marshal(events)))
	if !c.live() {
		for _, name := range storetest.Must(filepath.Glob(c.store.address + "*")) {
			written += string(storetest.Must(os.ReadFile(name)))
		}
	}
	if strings.Contains(written, consoleToken) || !strings.Contains(written, "on call") {
		t.Error("want the name, and not the token, in the store and the output")
	}
}
