package cli

import (
	"io"
	"strings"
	"testing"

	"github.com/spf13/cobra"
	"github.com/stretchr/testify/require"

	"github.com/spillway/spillway/internal/broker"
)

// configured reads a command line and a --config file, and runs nothing.
func configured(t *testing.T, file string, args ...string) (*app, error) {
	t.Helper()
	a := newApp(nil, nil, io.Discard, io.Discard)
	t.Cleanup(a.open.close)
	root := a.root()
	cmd, _, err := root.Find(args)
	require.NoError(t, err)
	cmd.RunE = func(*cobra.Command, []string) error { return nil }
	root.SetArgs(append(args, "--config", tempFile(t, "spillway.yaml", file)))
	return a, root.Execute()
}

func TestConfigComesAfterTheCommandLineAndTheEnvironment(t *testing.T) {
	t.Setenv("SPILLWAY_GROUP", "environment")
	t.Setenv("SPILLWAY_SPILL", "environment")
	a, err := configured(t, "\ufeff"+strings.ReplaceAll(`---
bootstrap-server: [a:1, b:2]
group: file
spill: file
Store: 007
json: yes
topic:
  - x
  - no
drain:
replay:
  max_dead: 1,500  # a comment
  backoff: [1s, 5s]
  header: ['A: b,c', 'D: e']
replay.attempts: 7
dlq:
  redrive: {to: "file:other"}
`, "\n", "\r\n"), "replay", "--spill", "typed")
	require.NoError(t, err)
	for flag, want := range map[string]string{
		"broker": "a:1,b:2", "group": "environment", "spill": "typed", "store": "007", "json": "true", "topic": "[x,no]",
		"max-dead": "1500", "backoff": "1s,5s", "header": `["A: b,c",D: e]`, "attempts": "7", "to": "",
	} {
		if got := a.settings.cmd.Flags().Lookup(flag).Value.String(); got != want {
			t.Errorf("--%s is %s, want %s", flag, got, want)
		}
	}
	if got := a.open.suggester("s").Command("status"); !strings.Contains(got, " --config ") || strings.Contains(got, "--store") {
		t.Errorf("it suggests %s", got)
	}
}

func TestConfigIsRefusedWithItsCause(t *testing.T) {
	for file, want := range map[string]string{
		"brokr: x":                             "line 1: brokr is no setting. Did you mean broker?",
		"max-dead: 5":                          "replay.max-dead",
		"drain:\n  wiat: 5m":                   "line 2: drain.wiat is no setting. Did you mean drain.wait?",
		"yes: true":                            "only on the command line",
		"replay:\n  force: true":               "only on the command line",
		"dlq.redrive.all: true":                "only on the command line",
		"config: other.yaml":                   "only on the command line",
		"group: a\nGROUP: b":                   "line 2: GROUP is given twice",
		"group: [a, b]":                        "not a list",
		"json: maybe":                          "true or false",
		"replay:\n  max-dead: many":            "line 2: replay.max-dead",
		"replay:\n  filter: !hunter":           "single quotes",
		"replay:\n  header:\n  - A: hunter":    "single quotes",
		"store: *hunter":                       "not valid YAML",
		"replay:\n\tto: hunter":                "near line 2",
		"sasl.password=hunter":                 "--command-config",
		"postgres://a:hunter@db: x":            "no flag's name",
		"group: a\n---\ngroup: b":              "second document",
		"group: \xe9":                          "UTF-8",
		"dlq: &a\n  list: *a":                  "no setting",
		"group: " + strings.Repeat("[", 1e5):   "nested too deeply",
		"group: " + strings.Repeat("x", 1<<20): "limit",
	} {
		_, err := configured(t, file, "replay")
		if !isUsage(err) || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "hunter") {
			t.Errorf("%.40q: got %v, want %q and no secret", file, err, want)
		}
	}
}

func TestSecuritySettingsReachTheBrokers(t *testing.T) {
	a, err := configured(t, "tls: true\nsasl-mechanism: plain\nsasl-user: me", "replay")
	require.NoError(t, err)
	if got, want := a.open.brokers().Security, (broker.Security{TLS: true, Mechanism: "plain", User: "me"}); got != want {
		t.Errorf("got %+v, want %+v", got, want)
	}
}

func TestAFlagThatIsOverriddenIsNamed(t *testing.T) {
	for args, named := range map[string]string{
		"lag -g A -g B":                       "--group",
		"lag -g A --group=B":                  "--group",
		"plan --lag 1 --lag 2":                "--lag",
		"replay --to file:a --to file:secret": "--to",
		"lag -g A -g A":                       "",
		"lag -t a -t b":                       "",
		"replay --header a:1 --header b:2 --ok-status 409 --ok-status 410": "",
	} {
		t.Chdir(t.TempDir())
		var out strings.Builder
		run(t.Context(), strings.Fields(args), nil, &out, &out)
		if told := strings.Contains(out.String(), named+" is given more than once"); told != (named != "") || strings.Contains(out.String(), "secret") {
			t.Errorf("%s:\n%s", args, &out)
		}
	}
}
