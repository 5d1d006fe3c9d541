//go:build unix

package e2e

import (
	"encoding/json"
	"io"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"reflect"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/spillway/spillway/internal/demo/orders"
	"github.com/spillway/spillway/internal/test/testserver"
)

// consoleGet returns the body of a console's answer, whatever its status.
func consoleGet(t *testing.T, address, token string) string {
	t.Helper()
	req, err := http.NewRequestWithContext(t.Context(), "GET", address, nil)
	must(t, err)
	req.Header.Set("Authorization", "Bearer "+token)
	resp, err := http.DefaultClient.Do(req)
	must(t, err)
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	must(t, err)
	return string(body)
}

func TestServeSaysWhenTheStoreIsAwayAndReportTellsTheStory(t *testing.T) {
	t.Parallel()
	direct := postgresStore(t)
	in := newIncident(t, direct, 300, orders.Spec{Keys: 50, Poison: []int64{consumed + 100}})
	in.run(0, in.drain()...)
	in.run(3, in.replay()...)
	must(t, in.topic.Produce(t.Context(), 25, nil))

	through, err := url.Parse(direct.address)
	must(t, err)
	proxy := testserver.Proxy(t, through.Host)
	through.Host = proxy.Addr
	proxy.SetDown(true)
	p, address := in.serve("--store", through.String())
	answers := func(route, part string) {
		t.Helper()
		p.until(part, func() bool { return strings.Contains(consoleGet(t, address+"api/v1/spills/"+in.group+route, ""), part) })
	}
	for range 2 { // At the start, and after it has been open.
		proxy.SetDown(true)
		answers("", `"code":"store_unavailable"`)
		proxy.SetDown(false)
		answers("", `"staged":300`)
	}
	answers("/lag", `"lag":25,`)
	answers("/report", "Incident report")

	in.run(0, "dlq", "discard", "--all", "--reason", "a test order")
	in.run(0, "report", "--out", "story.md")
	story, err := os.ReadFile(filepath.Join(in.dir, "story.md"))
	must(t, err)
	wantText(t, string(story), "began, for group", "Claimed 300 records", "A replay ended", "made 1 dead letter", "Discarded 1 dead letter",
		"```text", "| staged | 300 |", "unknown SKU", "| 1 | 0 | 0 | 1 |", "| discard | 1 |")
	wantText(t, in.run(2, "report", "--out", "story.md").text(), "--force")
	wantText(t, in.run(2, "report", "--out", "story.pdf").text(), ".html or .md")
	wantText(t, in.run(0, "report", "--json").text(), `"format":"html"`)
}

func TestServeGuardsAndCalculator(t *testing.T) {
	t.Parallel()
	s := newShell(t)
	wantText(t, s.run(2, "serve", "--listen", ":0").text(), "needs a token")
	wantText(t, s.run(2, "serve", "--listen", "127.0.0.1:0", "--allow-host", "console.test").text(), "needs a token")
	wantText(t, s.run(2, "serve", "--token", "short").text(), "at least 16")
	wantText(t, s.run(2, "serve", "--listen", "a:b:c").text(), "127.0.0.1:7745")

	const token = "0123456789abcdef"
	file := filepath.Join(t.TempDir(), "token.txt")
	must(t, os.WriteFile(file, []byte("\ufeff"+token+"\r\n"), 0o600))
	_, address := s.serve("--token-file", file)
	wantText(t, consoleGet(t, address+"api/v1/presets", ""), "unauthorized")
	wantText(t, consoleGet(t, address+"api/v1/plan?lag=many", token), "bad_request", "lag: ")
	var list struct {
		Presets []struct {
			Name    string
			Figures map[string]string
		}
	}
	if err := json.Unmarshal([]byte(consoleGet(t, address+"api/v1/presets", token)), &list); err != nil || len(list.Presets) == 0 {
		t.Fatal("no presets: ", err)
	}
	for _, preset := range list.Presets {
		query := url.Values{}
		for name, figure := range preset.Figures {
			query.Set(name, figure)
		}
		var got, want map[string]any
		must(t, json.Unmarshal([]byte(consoleGet(t, address+"api/v1/plan?"+query.Encode(), token)), &got))
		s.run(0, "plan", "--preset", preset.Name, "--json").decode(&want)
		for field := range want {
			if field != "assumptions" && !reflect.DeepEqual(got[field], want[field]) {
				t.Errorf("%s: %s is %v in the console, and %v in plan", preset.Name, field, got[field], want[field])
			}
		}
	}
	s.wantEmpty()
}

func TestDemoKeepServesTheConsole(t *testing.T) {
	t.Parallel()
	s := newShell(t)
	p := s.start("demo", "--records", "100", "--keep")
	p.until("the end of the story", func() bool { return strings.Contains(p.stdout.String(), "Press Ctrl-C") })
	found := regexp.MustCompile(`\nOpen (http://127\.0\.0\.1:\d+/)\n`).FindStringSubmatch(p.stdout.String())
	if found == nil {
		t.Fatalf("no address of a console: %s", p)
	}
	ledgers := regexp.MustCompile(`\n  delivered +([\d,]+)\n`).FindAllStringSubmatch(p.stdout.String(), -1)
	wantText(t, consoleGet(t, found[1]+"api/v1/spills", ""), `"delivered":`+strings.ReplaceAll(ledgers[len(ledgers)-1][1], ",", ""))
	p.signal(syscall.SIGTERM)
	p.wait(0)
	s.wantEmpty()
}
