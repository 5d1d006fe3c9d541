//go:build unix

package e2e

import (
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/spillway/spillway/internal/demo"
	"github.com/spillway/spillway/internal/test/testserver"
)

func TestDemoTellsTheWholeIncident(t *testing.T) {
	t.Parallel()
	s := newShell(t)
	// The user's own settings must not reach the demo's commands.
	s.env = append(s.env, "SPILLWAY_STORE=mine.db", "SPILLWAY_SPILL=mine", "SPILLWAY_REPLAY_LIMIT=1")
	p := s.run(0, "demo", "--records", sized("100", "1.2M"), "--json")
	t.Logf("demo: %.1f s", p.took.Seconds())
	var result demo.Result
	p.decode(&result)
	if result.Records != sized[int64](100, 1_200_000) || result.Applied.Orders <= result.Records || result.Refused == 0 || result.Applied.Rejected != 3 {
		t.Errorf("result: %+v", result)
	}
	if result.ByCatchup < result.Records/2 || result.ByApplication == 0 {
		t.Errorf("the application handled %d orders, and its catch-up consumers %d", result.ByApplication, result.ByCatchup)
	}
	story := p.stderr.String()
	if strings.Contains(story, "carry metadata") {
		t.Error("a member's ID in the offsets is taken for the consumer's state")
	}
	for _, part := range []string{"$ spillway diagnose", "Next: ", "$ spillway plan", "$ spillway recover", "64 consumers, reading orders-catchup", "Handed back.", "The stock matches.",
		"$ spillway drain", "$ spillway replay", "fails: each", "recovers.", "$ spillway dlq list", "unknown SKU", "$ spillway dlq redrive", "The stock matches.", "Which way"} {
		var found bool
		if _, story, found = strings.Cut(story, part); !found {
			t.Fatalf("%q is missing or out of place: %s", part, p)
		}
	}
	s.wantEmpty()
}

func TestDemoKeepsRunningForTheCommandsThatItSuggests(t *testing.T) {
	t.Parallel()
	s := newShell(t)
	p := s.start("demo", "--records", "1k", "--keep")
	p.until("the suggestions", func() bool { return strings.Contains(p.stdout.String(), "Press Ctrl-C") })
	_, suggestions, _ := strings.Cut(p.stdout.String(), "Your turn")
	script := ""
	for line := range strings.Lines(suggestions) {
		if strings.HasPrefix(line, "  ") && !strings.HasPrefix(line, "  curl") {
			script += line
		}
	}
	sh := exec.CommandContext(t.Context(), "/bin/sh", "-ec", script+"spillway status --store demo.db")
	sh.Env = s.env
	output, err := sh.CombinedOutput()
	if err != nil {
		t.Fatalf("%v:\n%s%s", err, script, output)
	}
	wantText(t, string(output), "Claimed 1,000", "Delivered 10 records", "Delivered 990 records")
	p.signal(syscall.SIGINT)
	p.wait(0)
	s.wantEmpty()
}

func TestDemoCleansUpWhenStopped(t *testing.T) {
	t.Parallel()
	for _, moment := range []string{"The backlog", "$ spillway plan", "The application: 0 consumers", "fails: each"} {
		s := newShell(t)
		p := s.start("demo", "--records", "100")
		p.until(moment, func() bool { return strings.Contains(p.stdout.String(), moment) })
		p.signal(syscall.SIGINT)
		p.wait(130)
		s.wantEmpty()
	}

	s := newShell(t)
	sh := exec.CommandContext(t.Context(), "/bin/sh", "-c", `"$0" demo --records 1k | { read -r line; echo "$line"; }`, testserver.Spillway(t))
	sh.Dir, sh.Env = filepath.Dir(s.dir), s.env
	output, err := sh.CombinedOutput()
	must(t, err)
	wantText(t, string(output), "Spillway demo")
	s.wantEmpty()
}

func TestDemoRefusesASizeThatItCannotPlay(t *testing.T) {
	t.Parallel()
	s := newShell(t)
	for records, want := range map[string]string{"0": "100 or more", "1": "100 or more", "50": "100 or more", "900M": "or fewer", "-1": "--records"} {
		wantText(t, s.run(2, "demo", "--records="+records).stderr.String(), want)
	}
	s.wantEmpty()
}
