package demo

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/spillway/spillway/internal/concurrent"
	"github.com/spillway/spillway/internal/text"
)

// The exit codes that the story expects.
const (
	exitDone    = 0
	exitMustAct = 3
)

// Command is one command that the demo showed and ran.
type Command struct {
	Line    string  `json:"command"`
	Exit    int     `json:"exit"`
	Seconds float64 `json:"seconds"`
}

func (in *incident) storePath() string { return filepath.Join(in.dir, storeFile) }

// command prepares a run on the demo's store. The user's own SPILLWAY_ settings
// are left out, since they may name a real broker, store or target. A context
// that ends kills the process: the store is about to be removed anyway.
func (in *incident) command(ctx context.Context, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, in.Executable, slices.Concat(args, []string{"--store", storeFile})...)
	cmd.Dir = in.dir
	cmd.Env = slices.DeleteFunc(cmd.Environ(), func(setting string) bool {
		return strings.HasPrefix(strings.ToUpper(setting), "SPILLWAY_")
	})
	return cmd
}

// run shows a command and its output, and fails unless it exits as the story expects.
func (in *incident) run(ctx context.Context, want int, args ...string) error {
	cmd := in.command(ctx, args...)
	cmd.Stdout, cmd.Stderr = in.narrator.output(in.Story), in.narrator.output(in.Log)
	line := "spillway " + text.ShellCommand(cmd.Args[1:]...)
	in.narrator.line("\n" + in.narrator.styled(green, "$ ") + in.narrator.styled(bold, fold(line, in.narrator.columns-len("$ "))))

	start := time.Now()
	if err := cmd.Run(); cmd.ProcessState == nil {
		return fmt.Errorf("run %s: %w", line, err)
	}
	exit := cmd.ProcessState.ExitCode()
	in.result.Commands = append(in.result.Commands, Command{line, exit, seconds(start)})
	if exit != want {
		_ = concurrent.Sleep(ctx, 250*time.Millisecond) // Ctrl-C may reach the command before it reaches the demo.
		return fmt.Errorf("the demo expected exit status %d of `%s`, but it ended with %s. Its output above says why", want, line, cmd.ProcessState)
	}
	return nil
}

// fold breaks a command line before flags, so that it fits the columns and a shell would still take it.
func fold(line string, columns int) string {
	const indent, more = "    ", " \\"
	parts := strings.Split(line, " --")
	lines := []string{parts[0]}
	for _, flag := range parts[1:] {
		if last := &lines[len(lines)-1]; len(*last+" --"+flag+more) <= columns {
			*last += " --" + flag
		} else {
			lines = append(lines, indent+"--"+flag)
		}
	}
	return strings.Join(lines, more+"\n")
}

// query runs a command without showing it, and decodes its JSON into answer.
func (in *incident) query(ctx context.Context, answer any, args ...string) error {
	output, err := in.command(ctx, append(args, "--json")...).Output()
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		err = fmt.Errorf("%w: %s", err, strings.TrimSpace(string(exit.Stderr)))
	} else if err == nil {
		err = json.Unmarshal(output, answer)
	}
	if err != nil {
		return fmt.Errorf("run %s: %w", "spillway "+text.ShellCommand(args...), err)
	}
	return nil
}

// onPath reports whether typing "spillway" runs this very binary.
func (in *incident) onPath() bool {
	path, err := exec.LookPath("spillway")
	if err != nil {
		return false
	}
	found, errFound := os.Stat(path)
	self, errSelf := os.Stat(in.Executable)
	return errFound == nil && errSelf == nil && os.SameFile(found, self)
}

// withConsole serves the demo's store on a free port of loopback, and says where, for as long as wait takes.
func (in *incident) withConsole(ctx context.Context, wait func(context.Context) error) error {
	serving, stop := context.WithCancel(ctx)
	defer stop()
	var stderr bytes.Buffer
	cmd := in.command(serving, "serve", "--listen", "127.0.0.1:0", "--json")
	cmd.Stderr = &stderr
	output, err := cmd.StdoutPipe()
	if err == nil {
		err = cmd.Start()
	}
	if err != nil {
		return fmt.Errorf("start the console: %w", err)
	}
	var started struct{ URL string }
	_ = json.NewDecoder(output).Decode(&started) // Without an address, its standard error says why.
	if started.URL != "" {
		in.narrator.heading("The console")
		in.narrator.say("The incident's charts, timeline and dead letters are there, and it follows what you do next.")
		in.narrator.line("\nOpen " + in.narrator.styled(bold, started.URL))
		err = wait(ctx)
	}
	stop()
	_ = cmd.Wait() // It has been killed, and must be gone before its store is removed.
	if started.URL == "" {
		return fmt.Errorf("start the console: %s", strings.TrimSpace(stderr.String()))
	}
	return err
}
