package main

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"time"

	"github.com/samber/lo"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/test/testserver"
	"github.com/spillway/spillway/staging"
)

// profiler is added to the binary under -profile, so that a release needs no such switch.
const profiler = `package main
import ("os"; "runtime/pprof")
func init() {
	if name := os.Getenv("BENCH_PROFILE"); name != "" {
		file, err := os.Create(name)
		if err != nil { panic(err) }
		pprof.StartCPUProfile(file)
	}
}
func exitProfiled(exit func(int), code int) { pprof.StopCPUProfile(); exit(code) }
`

func (b *bench) build(ctx context.Context) error {
	note("building spillway")
	source, err := filepath.Abs(filepath.Join("cmd", "spillway"))
	if err != nil {
		return err
	}
	main, err := os.ReadFile(filepath.Join(source, "main.go"))
	if err != nil {
		return fmt.Errorf("%w; run this from the top of the repository", err)
	}
	b.binary = b.path("spillway")
	args := []string{"build", "-o", b.binary}
	if b.profiles != "" {
		overlay, err1 := json.Marshal(map[string]any{"Replace": map[string]string{
			filepath.Join(source, "main.go"): b.path("main.txt"), filepath.Join(source, "profiler.go"): b.path("profiler.txt"),
		}})
		b.profiles, err = filepath.Abs(b.profiles)
		if err := errors.Join(err, err1, os.MkdirAll(b.profiles, 0o755), os.WriteFile(b.path("overlay.json"), overlay, 0o644),
			os.WriteFile(b.path("main.txt"), bytes.ReplaceAll(main, []byte("os.Exit("), []byte("exitProfiled(os.Exit, ")), 0o644),
			os.WriteFile(b.path("profiler.txt"), []byte(profiler), 0o644)); err != nil {
			return err
		}
		args = append(args, "-overlay", b.path("overlay.json"))
	}
	return tool(ctx, source, "go", args...)
}

func tool(ctx context.Context, dir, program string, args ...string) error {
	cmd := exec.CommandContext(ctx, program, args...)
	cmd.Dir, cmd.Env = dir, append(os.Environ(), "CGO_ENABLED=0", "GOWORK=off")
	if out, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("%s could not build it: %w\n%s", program, err, out[max(0, len(out)-3000):])
	}
	return nil
}

var notInName = regexp.MustCompile(`[^a-z0-9]+`)

func (b *bench) profileFile(name string) string {
	if b.profiles == "" {
		return ""
	}
	return filepath.Join(b.profiles, notInName.ReplaceAllString(strings.ToLower(name), "-")+".prof")
}

func (b *bench) spillway(ctx context.Context, t task, args ...string) (*process, error) {
	return b.start(ctx, []string{"BENCH_PROFILE=" + t.Profile}, b.binary, args...)
}

// command times the binary from its start to its exit.
func (b *bench) command(ctx context.Context, t task, args ...string) (sample, error) {
	p, err := b.spillway(ctx, t, args...)
	if err != nil {
		return sample{}, err
	}
	s, err := p.wait()
	s.Records = t.Want.Records
	return s, err
}

func newGroup() string { return fmt.Sprint("bench-", time.Now().UnixNano()) }

// packed has a runner's drains make packs.
func packed(run runner) runner {
	return func(ctx context.Context, t task) (sample, error) {
		t.Packed = true
		return run(ctx, t)
	}
}

// spill names what a drain of the task leaves in the store.
func (t task) spill() string { return t.topic() + lo.Ternary(t.Packed, " in packs", " in rows") }

// untimed returns the task for a step that only prepares a run.
func (t task) untimed() task {
	t.Profile = ""
	return t
}

// prepareDrain empties the store, and returns the arguments that drain and claim the task's topic.
func (b *bench) prepareDrain(ctx context.Context, at place, t task) ([]string, error) {
	if err := b.empty(ctx); err != nil {
		return nil, err
	}
	group, err := b.groupAtStart(ctx, t.data)
	b.pending = t.spill()
	args := []string{"drain", "-b", at.broker, "-g", group, "--store", at.store}
	if t.Packed {
		args = append(args, "--pack")
	}
	return args, err
}

// stage drains and claims a topic, into an empty store.
func (b *bench) stage(ctx context.Context, at place, t task, flags ...string) (sample, error) {
	args, err := b.prepareDrain(ctx, at, t)
	if err != nil {
		return sample{}, err
	}
	return b.command(ctx, t, append(args, flags...)...)
}

func (b *bench) drain(at func() place, flags ...string) runner {
	return func(ctx context.Context, t task) (sample, error) {
		s, err := b.stage(ctx, at(), t, flags...)
		if err != nil {
			return s, err
		}
		return s, b.checkStaged(ctx, at(), t)
	}
}

// drainAndCheckpoint also counts the writing that PostgreSQL has put off.
func (b *bench) drainAndCheckpoint(ctx context.Context, t task) (sample, error) {
	s, err := b.stage(ctx, b.near(), t)
	if err != nil {
		return s, err
	}
	err = b.addCheckpoint(ctx, &s)
	return s, errors.Join(err, b.checkStaged(ctx, b.near(), t))
}

func (b *bench) addCheckpoint(ctx context.Context, s *sample) error {
	began := time.Now()
	err := testserver.Execute(ctx, b.Postgres, "CHECKPOINT")
	s.Seconds += time.Since(began).Seconds()
	return err
}

func (b *bench) checkStaged(ctx context.Context, at place, t task) error {
	if isPostgres(at.store) {
		at = b.near()
	}
	if t.Packed {
		return errors.Join(checkPacks(ctx, at.store, t), checkLedger(ctx, at.store, spillway.Pending, t))
	}
	return errors.Join(checkTable(ctx, at.store, "spillway_staged", t), checkLedger(ctx, at.store, spillway.Pending, t))
}

func readLedger(ctx context.Context, address string) (staging.Ledger, error) {
	st, err := openStore(ctx, address)
	if err != nil {
		return staging.Ledger{}, err
	}
	defer st.Close()
	return st.Ledger(ctx, "")
}

// checkLedger fails unless the store has the task's records, all in one state.
func checkLedger(ctx context.Context, address string, state spillway.State, t task) error {
	ledger, err := readLedger(ctx, address)
	if err == nil && (ledger.Staged != t.Want.Records || ledger.States[state] != t.Want.Records) {
		err = fmt.Errorf("the ledger has %v, and should have %d %s", ledger.States, t.Want.Records, state)
	}
	return err
}

// staged runs next on a store in which the task's records are pending. It
// drains them again, untimed, unless the turn before has left them so.
func (b *bench) staged(next runner) runner {
	return func(ctx context.Context, t task) (sample, error) {
		if b.pending != t.spill() || checkLedger(ctx, b.near().store, spillway.Pending, t) != nil {
			if _, err := b.stage(ctx, b.near(), t.untimed()); err != nil {
				return sample{}, err
			}
		}
		if err := testserver.Execute(ctx, b.Postgres, "CHECKPOINT"); err != nil {
			return sample{}, err
		}
		return next(ctx, t)
	}
}

// counting times a command whose JSON must give the number of the task's records in a field.
func (b *bench) counting(ctx context.Context, t task, command, field string) (sample, error) {
	s, err := b.command(ctx, t, command, "--json", "--store", b.near().store)
	if out, _ := os.ReadFile(b.path("last.log")); err == nil && !regexp.MustCompile(fmt.Sprintf(`"%s":\s*%d\b`, field, t.Want.Records)).Match(out) {
		err = fmt.Errorf("%s does not show %d %s records\n%s", command, t.Want.Records, field, out)
	}
	return s, err
}

func (b *bench) status(ctx context.Context, t task) (sample, error) {
	s, err := b.counting(ctx, t, "status", "staged")
	s.Records = 0
	return s, err
}

func (b *bench) verify(ctx context.Context, t task) (sample, error) {
	return b.counting(ctx, t, "verify", "matched")
}
