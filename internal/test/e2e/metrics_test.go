//go:build unix

package e2e

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/spillway/spillway/internal/demo/orders"
	"github.com/spillway/spillway/internal/test/testserver"
)

func fetchPage(address string) (status int, body string) {
	response, err := http.Get(address)
	if err != nil {
		return 0, err.Error()
	}
	defer response.Body.Close()
	b, _ := io.ReadAll(response.Body)
	return response.StatusCode, string(b)
}

// promQuery returns the values that Prometheus has for a query, without those that are not a number.
func promQuery(prometheus, query string) (values []string) {
	var answer struct {
		Data struct{ Result []struct{ Value [2]any } }
	}
	_, body := fetchPage(prometheus + "/api/v1/query?query=" + url.QueryEscape(query))
	_ = json.Unmarshal([]byte(body), &answer)
	for _, r := range answer.Data.Result {
		if r.Value[1] != "NaN" {
			values = append(values, fmt.Sprint(r.Value[1]))
		}
	}
	return values
}

func TestPrometheusScrapesARelay(t *testing.T) {
	t.Parallel()
	in := newIncident(t, sqliteStore(t), 1000, orders.Spec{Keys: 2000, Poison: []int64{consumed + 500}})
	stopProducing := in.keepProducing(50)
	address := fmt.Sprint("127.0.0.1:", testserver.FreePort(t))
	relay := in.start(in.relay("--metrics", address, "--log-format", "json", "--log-level", "debug")...)
	prometheus := testserver.Prometheus(t, address)

	var dashboard struct {
		Panels []struct{ Targets []struct{ Expr string } }
	}
	source, err := os.ReadFile(filepath.Join("..", "..", "..", "deploy", "grafana", "dashboard.json"))
	must(t, err)
	must(t, json.Unmarshal(source, &dashboard))
	queries := 0
	for _, panel := range dashboard.Panels {
		for _, target := range panel.Targets {
			query := strings.NewReplacer("$spill", in.group, "$__rate_interval", "1m").Replace(target.Expr)
			relay.until("data for "+query, seldom(func() bool { return len(promQuery(prometheus, query)) > 0 }))
			queries++
		}
	}
	if queries < 15 {
		t.Fatalf("the dashboard has only %d queries", queries)
	}

	want := func(query string, value any) {
		t.Helper()
		relay.until(fmt.Sprint(query, " = ", value), seldom(func() bool { return fmt.Sprint(promQuery(prometheus, query)) == fmt.Sprint([]any{value}) }))
	}
	in.service.SetDown(503)
	want(`spillway_breaker_state{state="closed"}`, 0)
	in.service.SetDown(0)
	stopProducing()
	want(`spillway_staged_records_total`, in.topic.Orders.Tally().Orders-consumed)
	want(`spillway_records{state="pending"}`, 0)
	want(`spillway_records{state="dead"}`, 1)
	want(`spillway_sends_total{outcome="rejected"}`, 1)
	want(`spillway_sends_total{outcome="delivered"}`, in.service.Counts().Orders-consumed)
	want(`spillway_retries_total`, in.service.Refused())
	want(`sum(spillway_lag_records)`, 0)

	// The rules and the manual name no metric that is not there, and the manual leaves none out.
	_, page := fetchPage("http://" + address + "/metrics")
	manual, err := os.ReadFile(filepath.Join("..", "..", "..", "docs", "reference", "monitoring.md"))
	must(t, err)
	rules, err := os.ReadFile(filepath.Join("..", "..", "..", "deploy", "prometheus", "alerts.yml"))
	must(t, err)
	elsewhere := regexp.MustCompile(`^spillway_(forward_|tenants|watch_|missed_|group_behind|group_cause)`) // This relay has no group to forward to and no tenants, and does not watch.
	for _, name := range regexp.MustCompile(`spillway_\w+`).FindAllString(string(rules)+string(manual), -1) {
		if !strings.Contains(page, "# TYPE "+name+" ") && !elsewhere.MatchString(name) {
			t.Errorf("the relay has no metric %s", name)
		}
	}
	for _, match := range regexp.MustCompile(`# TYPE (spillway_\w+)`).FindAllStringSubmatch(page, -1) {
		if !strings.Contains(string(manual), "`"+match[1]+"`") {
			t.Errorf("docs/reference/monitoring.md lacks %s", match[1])
		}
	}
	for _, path := range []string{"/healthz", "/readyz"} {
		if status, body := fetchPage("http://" + address + path); status != http.StatusOK {
			t.Errorf("%s: %d %s", path, status, body)
		}
	}

	relay.signal(syscall.SIGTERM)
	var sends int64
	for line := range strings.Lines(relay.wait(143).stderr.String()) {
		var entry struct {
			Msg, ID string
			Seconds float64
		}
		must(t, json.Unmarshal([]byte(line), &entry))
		if entry.Msg == "sent" && entry.ID != "" && entry.Seconds > 0 {
			sends++
		}
	}
	if counts := in.service.Counts(); sends != counts.Orders-consumed+counts.Rejected+in.service.Refused() {
		t.Errorf("the log has %d sends; the service applied %d, rejected %d and refused %d", sends, counts.Orders-consumed, counts.Rejected, in.service.Refused())
	}
}
