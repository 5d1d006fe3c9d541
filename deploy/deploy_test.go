package deploy_test

import (
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/spillway/spillway/internal/test/testserver"
)

func read(t *testing.T, path string) string {
	t.Helper()
	b, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return string(b)
}

func TestPromtoolPassesTheRules(t *testing.T) {
	testserver.Run(t, "promtool", "check", "config", "prometheus/prometheus.yml")
	testserver.Run(t, "promtool", "test", "rules", "prometheus/alerts_test.yml")
}

func TestEachAlertHasATestAndARunbookSection(t *testing.T) {
	rules, tests, runbook := read(t, "prometheus/alerts.yml"), read(t, "prometheus/alerts_test.yml"), strings.ToLower(read(t, "../docs/runbook.md"))
	alerts := strings.Split(rules, "- alert: ")[1:]
	if len(alerts) == 0 {
		t.Fatal("no alerts")
	}
	for _, alert := range alerts {
		name, _, _ := strings.Cut(alert, "\n")
		if !strings.Contains(tests, "alertname: "+name+"\n") {
			t.Errorf("%s is never seen to fire", name)
		}
		link := regexp.MustCompile(`runbook\.md#(\S+)`).FindStringSubmatch(alert)
		if link == nil || !strings.Contains(runbook, "# "+strings.ReplaceAll(link[1], "-", " ")+"\n") {
			t.Errorf("%s points to no section of the runbook", name)
		}
	}
}
