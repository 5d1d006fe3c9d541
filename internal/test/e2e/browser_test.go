//go:build unix

package e2e

import (
	"cmp"
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/chromedp/chromedp"
)

var screenshots = flag.String("screenshots", "", "save pictures of the console's pages in this `folder`")

// closeChromium ends the browser, if a test has started it.
var closeChromium = func() {}

// chromium is the one headless browser of all tests. It can reach nothing but loopback.
var chromium = sync.OnceValues(func() (context.Context, error) {
	var program string
	for _, name := range []string{cmp.Or(os.Getenv("SPILLWAY_TEST_CHROMIUM"), "chromium"), "chromium-browser", "google-chrome"} {
		if path, err := exec.LookPath(name); err == nil && program == "" {
			program = path
		}
	}
	if program == "" {
		return nil, errors.New("no Chromium on PATH: run scripts/setup.sh, or name one in SPILLWAY_TEST_CHROMIUM")
	}
	options := []chromedp.ExecAllocatorOption{
		chromedp.ExecPath(program), chromedp.Headless, chromedp.DisableGPU, chromedp.NoFirstRun, chromedp.WindowSize(desktop, 900),
		chromedp.WSURLReadTimeout(patience()), chromedp.IgnoreCertErrors, // The proxy's certificate is of no authority.
		chromedp.Flag("host-resolver-rules", "MAP "+proxyName+" 127.0.0.1, MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"),
		// Each window would otherwise start a renderer for its toolbar, which nobody sees.
		chromedp.Flag("disable-features", "WebUIOmniboxPopup,WebUIOmniboxAimPopup,InitialWebUI,WebUIReloadButton,PreloadTopChromeWebUI,SpareRendererForSitePerProcess"),
		chromedp.Flag("no-sandbox", os.Geteuid() == 0), // As root it starts no other way.
	}
	for _, flag := range []string{
		"disable-quic", "disable-background-networking", "disable-component-update", "disable-sync", "disable-dev-shm-usage", "no-proxy-server",
		"disable-background-timer-throttling", "disable-backgrounding-occluded-windows", "disable-renderer-backgrounding",
	} {
		options = append(options, chromedp.Flag(flag, true))
	}
	ctx, stop := chromedp.NewExecAllocator(context.Background(), options...)
	ctx, cancel := chromedp.NewContext(ctx)
	closeChromium = func() { cancel(); stop() }
	return ctx, chromedp.Do(ctx)
})

// The widths of two screens, in pixels.
const desktop, phone = 1280, 390

// browser is a tab. It shares no storage with any other.
type browser struct {
	t   *testing.T
	ctx context.Context
}

func newBrowser(t *testing.T) *browser {
	t.Helper()
	ctx, err := chromium()
	must(t, err)
	ctx, cancel := context.WithTimeout(ctx, 2*patience())
	t.Cleanup(cancel)
	ctx, cancel = chromedp.NewContext(ctx, chromedp.WithNewBrowserContext())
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
	for deadline := time.Now().Add(patience()); b.eval(script) != "true"; time.Sleep(120 * time.Millisecond) {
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

// lacks fails the test if the page shows any of these texts now.
func (b *browser) lacks(texts ...string) {
	b.t.Helper()
	page := b.eval(`document.body.innerText.replace(/\s+/g, ' ')`)
	for _, text := range texts {
		if strings.Contains(page, text) {
			b.t.Errorf("the page shows %q:\n%s", text, page)
		}
	}
}

// record notes each text that the page shows from now on, however briefly. The result returns them.
func (b *browser) record(selector string) (seen func() []string) {
	b.t.Helper()
	id := b.eval(fmt.Sprintf(`(() => {
		const texts = [];
		const note = () => {
			const text = [...document.querySelectorAll(%q)].map((e) => e.innerText).join(' ').replace(/\s+/g, ' ');
			if (text !== texts.at(-1)) texts.push(text);
		};
		note();
		new MutationObserver(note).observe(document.body, { subtree: true, childList: true, characterData: true });
		return (window.recorded ??= []).push(texts) - 1;
	})()`, selector))
	return func() []string { return strings.Split(b.eval("recorded["+id+`].join('\n')`), "\n") }
}

func (b *browser) resize(width int64) {
	b.t.Helper()
	must(b.t, chromedp.Do(b.ctx, chromedp.EmulateViewport(width, 844)))
	b.until("the new width", fmt.Sprintf("innerWidth === %d", width))
}

// picture saves the page as a phone and a desktop show it, if -screenshots names a folder.
func (b *browser) picture(name string) {
	b.t.Helper()
	if *screenshots == "" {
		return
	}
	for _, width := range []int64{phone, desktop} {
		b.resize(width)
		time.Sleep(1200 * time.Millisecond) // The charts take their new width at the next drawing.
		image, err := chromedp.Run(b.ctx, chromedp.FullScreenshot(100))
		must(b.t, err)
		must(b.t, os.WriteFile(filepath.Join(*screenshots, fmt.Sprintf("%s-%d.png", name, width)), image, 0o600))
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
