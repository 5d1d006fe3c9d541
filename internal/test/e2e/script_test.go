//go:build unix

package e2e

import (
	"errors"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/rogpeppe/go-internal/testscript"

	"github.com/spillway/spillway/internal/demo/orders"
	"github.com/spillway/spillway/internal/test/testserver"
)

// TestScripts runs each script in testdata on an incident of its own: a backlog
// of 100 orders on four keys, of which the 51st is poison. A script has $BROKER,
// $TOPIC, $GROUP and $SERVICE, and these commands beside testscript's own:
//
//	spillway EXIT ARGS...  run spillway, which must end with that exit code
//	fix                    make the service accept the poison order
//	stock                  the service must have every order once, in key order
func TestScripts(t *testing.T) {
	t.Parallel()
	scripts, err := filepath.Glob("testdata/*.txtar")
	if err != nil || len(scripts) == 0 {
		t.Fatalf("no scripts in testdata: %v", err)
	}
	for _, script := range scripts {
		t.Run(strings.TrimSuffix(filepath.Base(script), ".txtar"), func(t *testing.T) {
			t.Parallel()
			onEachStore(t, func(t *testing.T, s store) {
				in := newIncident(t, s, 100, orders.Spec{Keys: 4, Poison: []int64{consumed + 50}})
				program := testserver.Spillway(t)
				testscript.Run(t, testscript.Params{
					Files: []string{script},
					Setup: func(env *testscript.Env) error {
						env.Vars = append(env.Vars, "SPILLWAY_STORE="+s.address,
							"BROKER="+in.kafka.Addr, "TOPIC="+in.topic.Name, "GROUP="+in.group, "SERVICE="+in.service.URL)
						return nil
					},
					Cmds: map[string]func(*testscript.TestScript, bool, []string){
						"spillway": func(ts *testscript.TestScript, _ bool, args []string) {
							code, err := 0, ts.Exec(program, args[1:]...)
							if exit, ok := errors.AsType[*exec.ExitError](err); ok {
								code, err = exit.ExitCode(), nil
							}
							if ts.Check(err); strconv.Itoa(code) != args[0] {
								ts.Fatalf("exit %d, want %s", code, args[0])
							}
						},
						"fix": func(*testscript.TestScript, bool, []string) { in.service.Fix() },
						"stock": func(ts *testscript.TestScript, _ bool, _ []string) {
							ts.Check(in.service.Counts().Check(in.topic.Orders.Tally()))
						},
					},
				})
			})
		})
	}
}
