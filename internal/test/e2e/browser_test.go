//go:build unix

package e2e

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/chromedp/chromedp"
)

// browser is a tab of a headless Chromium that can reach nothing but loopback.
type browser struct {
	t   *testing.T
	ctx context.Context
}

func newBrowser(t *testing.T) *browser {
	var program string
	for _, name := range []string{cmp.Or(os.Getenv("SPILLWAY_TEST_CHROMIUM"), "chromium"), "chromium-browser", "google-chrome"} {
		if path, err := exec.LookPath(name); err == nil && program == "" {
			program = path
		}
	}
	if program == "" {
		t.Fatal("no Chromium on PATH: run scripts/setup.sh, or name one in SPILLWAY_TEST_CHROMIUM")
	}
	options := []chromedp.ExecAllocatorOption{
		chromedp.ExecPath(program), chromedp.Headless, chromedp.DisableGPU, chromedp.NoFirstRun, chromedp.WindowSize(1280, 900),
		chromedp.WSURLReadTimeout(patience()), chromedp.Flag("host-resolver-rules", "MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"),
		chromedp.Flag("no-sandbox", os.Geteuid() == 0), // As root it starts no other way.
	}
	for _, flag := range []string{"disable-quic", "disable-background-networking", "disable-component-update", "disable-sync", "disable-dev-shm-usage", "no-proxy-server"} {
		options = append(options, chromedp.Flag(flag, true))
	}
	ctx, cancel := context.WithTimeout(context.Background(), 2*patience())
	t.Cleanup(cancel)
	ctx, cancel = chromedp.NewExecAllocator(ctx, options...)
	t.Cleanup(cancel)
	ctx, cancel = chromedp.NewContext(ctx)
	t.Cleanup(cancel)
	return &browser{t, ctx}
}

func (b *browser) open(url string) {
	b.t.Helper()
	must(b.t, chromedp.Do(b.ctx, chromedp.Navigate(url)))
}

// eval returns a script's value as text.
func (b *browser) eval(script string) string {
	b.t.Helper()
	value, err := chromedp.Run(b.ctx, chromedp.Evaluate[string]("String("+script+")"))
	must(b.t, err)
	return value
}

func (b *browser) until(what, script string) {
	b.t.Helper()
	for deadline := time.Now().Add(patience()); b.eval(script) != "true"; time.Sleep(50 * time.Millisecond) {
		if time.Now().After(deadline) {
			b.t.Fatalf("gave up waiting for %s. The page reads:\n%s", what, b.eval("document.body.innerText"))
		}
	}
}

// see waits until the page shows all these texts.
func (b *browser) see(texts ...string) {
	b.t.Helper()
	for _, text := range texts {
		b.until(text, `document.body.innerText.replace(/\s+/g, ' ').includes(`+strconv.Quote(text)+")")
	}
}

// press works the first link or button that begins with a text as a keyboard does: focus, then Enter.
func (b *browser) press(text string) {
	b.t.Helper()
	b.until("the control "+text, fmt.Sprintf(`[...(document.querySelector('dialog') ?? document).querySelectorAll('a, button')]
		.some((c) => c.innerText.startsWith(%q) && (c.focus(), document.activeElement === c))`, text))
	must(b.t, chromedp.Do(b.ctx, chromedp.KeyEvent("\r")))
}

// fill types over what an input holds.
func (b *browser) fill(name, text string) {
	b.t.Helper()
	b.until("the input "+name, fmt.Sprintf(`[...document.getElementsByName(%q)].some((c) => (c.focus(), c.select(), true))`, name))
	must(b.t, chromedp.Do(b.ctx, chromedp.KeyEvent(text)))
}

// serve starts a console on a free port, and returns its address.
func (s *shell) serve(args ...string) (*process, string) {
	s.t.Helper()
	p := s.start(append([]string{"serve", "--listen", "127.0.0.1:0", "--json"}, args...)...)
	p.until("the console's address", func() bool { return strings.HasSuffix(p.stdout.String(), "\n") })
	var started struct{ URL string }
	p.decode(&started)
	return p, started.URL
}
